"""Chooses the kind of data set for a path or a DataFrame that is given without one."""

from pathlib import Path
from typing import Any

from .base import Dataset
from .minari_reader import MinariDataset
from .table_reader import TableDataset


def as_dataset(data: Any) -> Dataset:
    if isinstance(data, Dataset):
        return data
    is_minari = isinstance(data, str | Path) and Path(data, "data", "metadata.json").expanduser().is_file()
    return MinariDataset(dataset_id=str(data)) if is_minari else TableDataset(source=data)
