"""Reads logged episodes from CSV files."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from ..errors import InputError
from ..parameters import Count
from .base import DataContext, Dataset, PathText, is_frame
from .logged import LoggedData
from .table_sources import read_tables


def _no_frame(given: Any) -> Any:
    """Pydantic would take a DataFrame for the list of its columns' names."""
    if is_frame(given):
        raise InputError("must name files. For a DataFrame, give TableDataset(frame).")
    return given


class CsvDataset(Dataset):
    """A table with a row for each step: `episode_id`, `state_feature_*`, `action` and `reward`."""

    path = "read_csv"

    filepath: Annotated[PathText | list[PathText], BeforeValidator(_no_frame)]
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
