"""Writes logged episodes in the layout that `CsvDataset` reads."""

from pathlib import Path

import numpy as np

from ..errors import import_extra
from . import layout
from .logged import LoggedData, action_offsets


def write_csv(data: LoggedData, path: Path) -> None:
    pl = import_extra("polars", "data")
    episode, spaces = np.arange(len(data.lengths)).repeat(data.lengths), data.spaces
    is_last = data.ages == data.lengths[episode] - 1
    columns, successors = {layout.EPISODE: episode, layout.STEP: data.ages}, {}
    known = pl.Series(episode).scatter(np.flatnonzero(~(is_last & data.has_final[episode])), None)
    for key, array in data.observation.items():
        names = layout.state_names(key, array[0].size)
        columns |= zip(names, _entries(array), strict=True)
        for name, finals in zip(names, _entries(data.final_observation[key]), strict=True):
            successors[layout.NEXT + name] = pl.Series(finals).gather(known)
    for index, name in enumerate(layout.action_names(spaces)):
        values = data.action[:, index] + action_offsets(spaces)[index]
        columns[name] = values if index < spaces.actions.dimensions else values.astype(np.int64)
    columns[layout.REWARD] = data.reward
    columns[layout.TERMINATED] = is_last & data.terminated[episode]
    columns[layout.TRUNCATED] = is_last & ~data.terminated[episode]
    if data.all_probabilities is not None:
        lists = pl.Series(data.all_probabilities).arr.to_list().cast(pl.List(pl.String))
        columns[layout.ALL_PROBABILITIES] = "[" + lists.list.join(", ") + "]"
    elif data.probability is not None:
        columns[layout.PROBABILITY] = data.probability
    pl.DataFrame(columns | successors).write_csv(path)


def _entries(array: np.ndarray) -> np.ndarray:
    return (array.view(np.uint8) if array.dtype == bool else array).reshape(len(array), -1).T
