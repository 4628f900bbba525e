"""Reads logged episodes from Parquet files and DataFrames."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from ..errors import InputError
from ..parameters import Count, Parameters
from ..typed_json import OBJECT, Unloaded
from .base import DataContext, Dataset
from .given_frame import GivenFrame
from .logged import LoggedData
from .table_sources import read_tables


def _one_source(given: Any) -> str | GivenFrame:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if isinstance(given, Unloaded) and OBJECT in given.stored:
        return GivenFrame(description=given.stored[OBJECT])
    return given if isinstance(given, GivenFrame) else GivenFrame.of(given)


def _source(given: Any) -> Any:
    if not isinstance(given, list | tuple | Iterator):
        return _one_source(given)
    if not (sources := [_one_source(item) for item in given]):
        raise InputError("must hold at least one table.")
    return sources


class TableDataset(Dataset):
    """A Parquet file or a DataFrame, with the columns of a `CsvDataset`. A column may also hold lists or structs."""

    path = "read_table"

    source: Annotated[Any, BeforeValidator(_source)]
    """A Parquet or CSV file, a folder of Parquet parts, a DataFrame of pandas or Polars, or a list of such tables.

    A DataFrame is copied when it is given, and a run stores only its checksum.
    """
    is_episodic: bool = True
    """As in `CsvDataset`."""
    max_episode_steps: Count | None = None
    """As in `CsvDataset`."""
    columns: dict[str, str | None] = {}
    """As in `CsvDataset`."""

    def __setattr__(self, name: str, value: Any) -> None:
        """A list is converted first, since it would be compared with the one given, which DataFrames do not allow."""
        super().__setattr__(name, _source(value) if name == "source" and isinstance(value, list) else value)

    def _stored(self) -> dict[str, Any]:
        def described(source: Any) -> Any:
            if isinstance(source, list):
                return [described(_one_source(item)) for item in source]
            return Unloaded({OBJECT: source.describe(self.columns)}) if isinstance(source, GivenFrame) else source

        return Parameters._stored(self.model_copy(update={"source": described(self.source)}))


def read_table(params: TableDataset, context: DataContext) -> LoggedData:
    sources = params.source if isinstance(params.source, list) else [params.source]
    for source in sources:
        if isinstance(source, GivenFrame) and source.frame is None:
            raise params.error(
                "source",
                f"was a {source.describe(params.columns)}, which a run does not store. Give it again, as in"
                " cl.resume(run, settings={'source': frame}), or resume with the preset or the graph manager that"
                " holds it.",
            )
    return read_tables(params, _source(sources), context)
