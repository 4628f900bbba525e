"""The view of a whole game that central critics and mixers get."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from ...errors import InputError
from ...spaces import GLOBAL_STATE, Leaf, flatten_space
from ..codec import encode_leaf
from .roster import Roster


class StateMethod:
    """The environment's own `state()`."""

    needs_observations = False

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf

    def read(self, env: Any, observations: Mapping[Any, Any]) -> np.ndarray:
        """The present state."""
        state = env.state()
        is_usual = type(state) is np.ndarray and state.shape == self.leaf.shape and state.dtype == self.leaf.dtype
        return state if is_usual else encode_leaf("state()", self.leaf, state)


class JoinedObservations:
    """All agents' observations end to end, with categories one-hot, and zeros for an agent that is not in the game."""

    needs_observations = True

    def __init__(self, roster: Roster) -> None:
        self._parts: list[tuple[Any, Leaf, int, np.ndarray | None]] = []
        """For each array: its agent, its leaf, where it begins, and what is added to a category to find its place."""
        size = 0
        for member in roster.members.values():
            for leaf in member.spaces.observations.values():
                widths = leaf.categories if leaf.categorical else [leaf.size]
                starts = size + np.cumsum([0, *widths[:-1]])
                offsets = starts - leaf.low.ravel().astype(int) if leaf.categorical else None
                self._parts.append((member.id, leaf, size, offsets))
                size += sum(widths)
        self.leaf = Leaf.box([size])

    def read(self, env: Any, observations: Mapping[Any, Any]) -> np.ndarray:
        """The present state, from the observations of the agents that are in the game."""
        state = np.zeros(self.leaf.shape, np.float32)
        for agent, leaf, start, offsets in self._parts:
            if agent in observations:
                values = np.ravel(leaf.pick(observations[agent]))
                if offsets is None:
                    state[start : start + leaf.size] = values
                else:
                    state[offsets + values.astype(int)] = 1
        return state


GlobalState = StateMethod | JoinedObservations


def find_global_state(env: Any, roster: Roster, use_method: bool) -> GlobalState:
    """How to read the state of an environment that has just been reset."""
    try:
        state = env.state() if use_method else None
    except NotImplementedError:
        state = None
    if state is None:
        return JoinedObservations(roster)
    space = getattr(env, "state_space", None)
    if isinstance(space, gymnasium.spaces.Box) and space.shape == np.shape(state):
        return StateMethod(flatten_space(space, GLOBAL_STATE)[GLOBAL_STATE])
    if np.asarray(state).dtype.kind not in "biuf":
        fix = "Return one array of numbers, or set use_state_method=False to join the agents' observations."
        raise InputError(f"its state() gives a {type(state).__name__}. {fix}")
    return StateMethod(Leaf.box(np.shape(state)))
