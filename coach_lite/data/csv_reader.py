"""Reads logged episodes from CSV files."""

from ..parameters import Count
from .base import DataContext, Dataset, PathText
from .logged import LoggedData
from .table_sources import read_tables


class CsvDataset(Dataset):
    """A table with a row for each step: `episode_id`, `state_feature_*`, `action` and `reward`."""

    path = "read_csv"

    filepath: PathText | list[PathText]
    """The file, relative to the working directory, or several whose episodes are put together. It may be compressed."""
    is_episodic: bool = True
    """Where no column says how an episode's last row came about: whether the task ended there, or only the log."""
    max_episode_steps: Count | None = None
    """The log's time limit. An unmarked episode with this many rows was cut off."""
    columns: dict[str, str | None] = {}
    """The names to read columns under, as in `{"gain": "reward"}`. None leaves a column out."""


def read_csv(params: CsvDataset, context: DataContext) -> LoggedData:
    files = [params.filepath] if isinstance(params.filepath, str) else params.filepath
    if not files:
        raise params.error("filepath", "must name at least one file.")
    return read_tables(params, files, context)
