"""Reads a Minari data set that is already on this machine."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..environments.capabilities import read_spaces
from ..environments.codec import encode_mask, encode_observation
from ..environments.precision import LARGE
from ..errors import InputError, import_extra
from ..spaces import MASK, Spaces, covers
from .base import DataContext, Dataset, PathText
from .logged import LoggedData, action_offsets, joined
from .rounding import check_rounding


class MinariDataset(Dataset):
    """Nothing is downloaded: fetch a data set first with `minari download`."""

    path = "read_minari"

    dataset_id: PathText
    """The id of a local data set, or its folder."""
    ignored_observations: list[str] = []
    """Keys of the observation to leave out, such as a mission in words."""


def read_minari(params: MinariDataset, context: DataContext) -> LoggedData:
    if context.definition:
        raise context.definition.error("", "a Minari data set describes its own spaces. Leave this out.")
    ignored = params.ignored_observations
    for key in context.spaces.observations if context.spaces else ():
        if any(covers(name, key) for name in ignored):
            fix = "Leave it out of the environment instead, with that one's ignored_observations."
            raise params.error("ignored_observations", f"the task has the observation {key!r}. {fix}")
    minari = import_extra("minari", "minari")
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = [Path(params.dataset_id).expanduser() / "data", root / params.dataset_id / "data"]
    if (folder := next((place for place in places if place.is_dir()), None)) is None:
        raise params.error("dataset_id", f"is neither a data set's folder nor in {root}. Run `minari download` first.")
    try:  # `load_dataset` would download a damaged one
        return _read(minari.MinariDataset(folder), context.spaces, ignored)
    except (ValueError, LookupError, OSError, ImportError) as error:
        raise InputError(f"cannot use the Minari data set {params.dataset_id}: {error}") from error


def _read(source: Any, wanted: Spaces | None, ignored: list[str]) -> LoggedData:
    parts: list[LoggedData] = []
    for episode in source.iterate_episodes():
        if not len(episode.rewards):
            continue
        try:
            spaces = wanted or _own_spaces(source, episode, ignored)
            if parts and spaces.masked != parts[0].spaces.masked:
                raise InputError(f"the {MASK!r} is in some episodes only. Record it in all or in none.")
            parts.append(_episode(parts[0].spaces if parts else spaces, episode))
        except InputError as error:
            raise InputError(f"in episode {episode.id}, {error}") from None
    if not parts:
        raise InputError("it has no steps.")
    data, notes = joined(parts), []
    _check_rounding(source, data)
    images = any(leaf.dtype == np.uint8 and len(leaf.shape) > 1 for leaf in data.spaces.observations.values())
    if images and source.storage.metadata.get("jpeg_encoding", True):
        notes.append("Minari may have stored these images as JPEG, which changes their pixels.")
    if inner := len(data.lengths) - len(parts):
        notes.append(f"{inner:,} steps end an episode before its last step. What follows each is a new episode.")
    return replace(data, notes=tuple(notes))


def _own_spaces(source: Any, episode: Any, ignored: list[str]) -> Spaces:
    return read_spaces(source.observation_space, source.action_space, ignored, episode.infos or {}, False, True)[0]


def _episode(spaces: Spaces, episode: Any) -> LoggedData:
    """One of Minari's episodes, which is several if a step before its last is marked as an end."""
    steps, terminated = len(episode.rewards), np.asarray(episode.terminations, bool)
    ends = terminated | np.asarray(episode.truncations, bool)
    ends[-1] = True
    last = np.flatnonzero(ends)
    observation = encode_observation(replace(spaces, masked=False), episode.observations, None, (steps + 1,))
    action = _action_rows(spaces, episode.actions, steps)
    if spaces.masked:
        observation[MASK] = _masks(spaces, episode, action, ends)
    if not np.isfinite(episode.rewards).all():
        raise InputError(f"the reward of step {np.isfinite(episode.rewards).argmin()} is not finite.")
    return LoggedData(
        spaces,
        observation={key: array[:-1] for key, array in observation.items()},
        action=action,
        reward=np.asarray(episode.rewards, np.float32),
        lengths=np.diff(last, prepend=-1),
        terminated=terminated[last],
        final_observation={key: array[last + 1] for key, array in observation.items()},
        has_final=last == steps - 1,  # after an earlier end, the next observation may come from a reset
    )


def _action_rows(spaces: Spaces, actions: Any, steps: int) -> np.ndarray:
    leaves = sorted(spaces.action_leaves.values(), key=lambda leaf: leaf.categorical)
    rows = np.concatenate([np.reshape(leaf.pick(actions), (steps, -1)) for leaf in leaves], 1, dtype=np.float64)
    if rows.shape[1] != spaces.actions.width:
        raise InputError(f"an action has {rows.shape[1]} entries, but the task's are {spaces.actions}.")
    rows -= action_offsets(spaces)
    choices = rows[:, spaces.actions.dimensions :]
    inside = (choices >= 0) & (choices < spaces.actions.choices) & (choices == choices.round())
    if not (valid := np.isfinite(rows).all(1) & inside.all(1)).all():
        raise InputError(f"the action of step {valid.argmin()} is not among the task's, which are {spaces.actions}.")
    return rows


def _masks(spaces: Spaces, episode: Any, action: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """One for each observation: its own entry, as in an environment, or else that of the step's info."""
    observed = isinstance(episode.observations, Mapping) and MASK in episode.observations
    recorded = (episode.observations if observed else episode.infos or {}).get(MASK)
    masks = encode_mask(spaces, recorded, (len(action) + 1,), final=np.r_[False, ends])
    firsts = np.cumsum((0, *spaces.actions.choices[:-1]))
    legal = np.take_along_axis(masks[:-1], action[:, spaces.actions.dimensions :].astype(np.int64) + firsts, 1).all(1)
    if not legal.all():
        raise InputError(
            f"the action of step {legal.argmin()} is forbidden by its {MASK!r}. Correct the data, or give an"
            " environment with use_action_masks=False."
        )
    return masks


def _check_rounding(source: Any, data: LoggedData) -> None:
    """Large numbers are read again as they were stored. They are rare, and keeping all would double the memory."""

    def episodes() -> Iterator[Any]:
        return (episode for episode in source.iterate_episodes() if len(episode.rewards))

    if np.abs(data.reward).max() > LARGE:
        exact = np.concatenate([episode.rewards for episode in episodes()], dtype=np.float64)
        check_rounding("the reward", exact, data.lengths)
    for key, leaf in data.spaces.observations.items():
        values = data.observation[key]
        if not leaf.categorical and (values.max() > LARGE or values.min() < -LARGE):
            exact = np.concatenate([leaf.pick(episode.observations)[:-1] for episode in episodes()], dtype=np.float64)
            for index, entries in enumerate(exact.reshape(len(data), -1).T):
                check_rounding(f"entry {index} of the observation {key!r}", entries, data.lengths)
