"""Reads a Minari data set that is already on this machine."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..environments.codec import encode_observation
from ..environments.reading import read_spaces
from ..errors import InputError, import_extra
from ..spaces import MASK, Spaces
from .base import DataContext, Dataset
from .csv_reading import PathText
from .logged import LoggedData, action_offsets


class MinariDataset(Dataset):
    """Nothing is downloaded: fetch a data set first with `minari download`."""

    path = "read_minari"

    dataset_id: PathText
    """The id of a local data set, or its folder."""


def read_minari(params: MinariDataset, context: DataContext) -> LoggedData:
    if context.definition:
        raise context.definition.error("", "a Minari data set describes its own spaces. Leave this out.")
    minari = import_extra("minari", "minari")
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = [Path(params.dataset_id).expanduser() / "data", root / params.dataset_id / "data"]
    if (folder := next((place for place in places if place.is_dir()), None)) is None:
        raise params.error("dataset_id", f"is neither a data set's folder nor in {root}. Run `minari download` first.")
    try:
        return _read(minari.MinariDataset(folder), context.spaces)  # `load_dataset` would download a damaged one
    except (ValueError, LookupError, OSError, ImportError) as error:
        raise InputError(f"cannot use the Minari data set {params.dataset_id}: {error}") from error


def _read(source: Any, wanted: Spaces | None) -> LoggedData:
    spaces = wanted or read_spaces(source.observation_space, source.action_space, (), {}, False, True)[0]
    observations, actions, rewards, terminated = [], [], [], []
    for episode in source.iterate_episodes():
        if not (steps := len(episode.rewards)):
            continue
        try:
            mask = (episode.infos or {}).get(MASK)
            observations.append(encode_observation(spaces, episode.observations, mask, (steps + 1,)))
            actions.append(_action_rows(spaces, episode.actions, steps))
            if not np.isfinite(episode.rewards).all():
                raise InputError(f"the reward of step {np.isfinite(episode.rewards).argmin()} is not finite.")
        except InputError as error:
            raise InputError(f"in episode {episode.id}, {error}") from None
        rewards.append(np.asarray(episode.rewards, np.float32))
        terminated.append(bool(episode.terminations[-1]))
    if not rewards:
        raise InputError("it has no steps.")
    images = any(leaf.dtype == np.uint8 and len(leaf.shape) > 1 for leaf in spaces.observations.values())
    lossy = images and source.storage.metadata.get("jpeg_encoding", True)
    return LoggedData(
        spaces,
        observation={key: np.concatenate([each[key][:-1] for each in observations]) for key in observations[0]},
        action=np.concatenate(actions),
        reward=np.concatenate(rewards),
        lengths=np.array([len(each) for each in rewards]),
        terminated=np.array(terminated),
        final_observation={key: np.stack([each[key][-1] for each in observations]) for key in observations[0]},
        has_final=np.ones(len(rewards), bool),
        notes=("Minari may have stored these images as JPEG, which changes their pixels.",) * bool(lossy),
    )


def _action_rows(spaces: Spaces, actions: Any, steps: int) -> np.ndarray:
    leaves = sorted(spaces.action_leaves.values(), key=lambda leaf: leaf.categorical)
    rows = np.concatenate([np.reshape(leaf.pick(actions), (steps, -1)) for leaf in leaves], 1, dtype=np.float64)
    if rows.shape[1] != spaces.actions.width:
        raise InputError(f"an action has {rows.shape[1]} entries, but the task's are {spaces.actions}.")
    return rows - action_offsets(spaces)
