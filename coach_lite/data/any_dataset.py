"""Reads a data set, or a path or a DataFrame that is given without one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..parameters import decoded
from ..spaces import Spaces
from ..typed_json import TAG
from .base import DataContext, Dataset
from .csv_reader import CsvDataset
from .logged import LoggedData
from .minari_reader import MinariDataset
from .table_reader import TableDataset

_HOW_TO_READ = ("is_episodic", "max_episode_steps", "columns", "ignored_observations")


def read_like(data: Any, stored: Mapping[str, Any], spaces: Spaces) -> LoggedData:
    """A path or a DataFrame is read with the settings of a run's `stored` data set, where they apply to it."""
    if isinstance(data, Dataset):
        return data.build(DataContext(spaces))
    is_minari = isinstance(data, str | Path) and Path(data, "data", "metadata.json").expanduser().is_file()
    dataset = MinariDataset(dataset_id=str(data)) if is_minari else TableDataset(source=data)
    kin = [MinariDataset.tag()] if is_minari else [CsvDataset.tag(), TableDataset.tag()]
    settings = {name: decoded(stored[name]) for name in _HOW_TO_READ if name in stored and stored[TAG] in kin}
    borrowed = {name: value for name, value in settings.items() if value != getattr(dataset, name)}
    logged = dataset.model_copy(update=borrowed).build(DataContext(spaces, has_borrowed_settings=True))
    note = f"The data is read with the run's own {' and '.join(borrowed)}. For other settings, give a data set."
    return replace(logged, notes=(note, *logged.notes)) if borrowed else logged
