"""Logged episodes as arrays, in the environment's own terms: no filter has touched them."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..spaces import Spaces

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class LoggedData:
    """Episodes end to end. Fields have a row for each step unless they say otherwise."""

    spaces: Spaces
    observation: Arrays
    action: np.ndarray
    """As `ActionSpace` lays it out."""
    reward: np.ndarray
    lengths: np.ndarray
    """The steps of each episode."""
    terminated: np.ndarray
    """For each episode, whether it really ended rather than being cut off."""
    final_observation: Arrays
    """For each episode, what its last step led to, where `has_final` says that this is known."""
    has_final: np.ndarray
    probability: np.ndarray | None = None
    """The chance that the logging policy had of taking the action that it took."""
    all_probabilities: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out, for the user."""

    def __len__(self) -> int:
        return len(self.reward)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def last(self) -> np.ndarray:
        """The last row of each episode."""
        return self.lengths.cumsum() - 1

    @property
    def ages(self) -> np.ndarray:
        return ages_of(self.lengths)

    @property
    def returns(self) -> np.ndarray:
        """The undiscounted return of each episode."""
        return np.add.reduceat(self.reward, self.starts, dtype=np.float64)

    def select(self, episodes: np.ndarray, lengths: np.ndarray | None = None) -> "LoggedData":
        """These episodes, cut off after `lengths` steps if given."""
        lengths = self.lengths[episodes] if lengths is None else lengths
        rows, cut = self.starts[episodes].repeat(lengths) + ages_of(lengths), lengths < self.lengths[episodes]
        finals = {key: array[episodes] for key, array in self.final_observation.items()}
        for key, array in finals.items():
            array[cut] = self.observation[key][(self.starts[episodes] + lengths)[cut]]
        return replace(
            self,
            observation={key: array[rows] for key, array in self.observation.items()},
            action=self.action[rows],
            reward=self.reward[rows],
            lengths=lengths,
            terminated=self.terminated[episodes] & ~cut,
            final_observation=finals,
            has_final=self.has_final[episodes] | cut,
            probability=None if self.probability is None else self.probability[rows],
            all_probabilities=None if self.all_probabilities is None else self.all_probabilities[rows],
        )

    def split(self, ratio: float) -> tuple["LoggedData", "LoggedData"]:
        """Episodes to learn from, and the others. The draw is fixed, so all runs on a data set hold out the same."""
        order = np.random.default_rng(0).permutation(len(self.lengths))
        count = max(1, round(ratio * len(order)))
        return self.select(np.sort(order[:count])), self.select(np.sort(order[count:]))

    def learnable(self) -> "LoggedData":
        """Without the steps whose successor is needed but unknown. Their observations end their episodes instead."""
        lengths = self.lengths - (~self.terminated & ~self.has_final)
        return self if (lengths == self.lengths).all() else self.select(np.flatnonzero(lengths), lengths[lengths > 0])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        steps = (*self.observation.values(), self.action, self.reward, self.probability)
        for array in (*steps, self.lengths, self.terminated, *self.final_observation.values()):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()


def joined(parts: list[LoggedData]) -> LoggedData:
    """The episodes of data sets with the same spaces, in order. Probabilities are kept only if all have them."""

    def column(name: str) -> Any:
        pieces = [getattr(part, name) for part in parts]
        if isinstance(pieces[0], dict):
            return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
        return None if any(piece is None for piece in pieces) else np.concatenate(pieces)

    columns = {field.name: column(field.name) for field in fields(LoggedData) if field.name not in ("spaces", "notes")}
    notes = tuple(note for part in parts for note in part.notes)
    return LoggedData(parts[0].spaces, notes=notes, **columns)


def ages_of(lengths: np.ndarray) -> np.ndarray:
    """For each step of episodes with these lengths, how many came before it in its episode."""
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)


def action_offsets(spaces: Spaces) -> np.ndarray:
    """What to add to an action row to get the environment's values, since a Discrete space may start anywhere."""
    starts = [leaf.low.ravel() for leaf in spaces.action_leaves.values() if leaf.categorical]
    return np.concatenate([np.zeros(spaces.actions.dimensions), *starts])
