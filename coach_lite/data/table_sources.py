"""Opens each table of a data set by its format, and puts their episodes together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, SettingError, import_extra
from .base import DataContext, TableSettings
from .column_reader import read_columns
from .compression import unpacked
from .csv_table import CsvTable
from .frame_table import FrameTable
from .given_frame import GivenFrame
from .logged import LoggedData, joined
from .naming import Renaming
from .parquet_parts import is_parquet, scan_parts
from .room import ADVICE, check_room_to_start
from .table import Table


def read_tables(params: TableSettings, sources: Sequence[str | GivenFrame], context: DataContext) -> LoggedData:
    """Without an environment, the first table decides the spaces."""
    parts: list[LoggedData] = []
    for index, source in enumerate(sources):
        name = source if isinstance(source, str) else "the DataFrame" + f" at index {index}" * (len(sources) > 1)
        try:
            with _opened(source, params.columns) as table:
                parts.append(read_columns(params, context, table))
        except SettingError:
            raise
        except (InputError, OSError) as error:
            raise InputError(f"cannot use {name}: {error}") from error
        except MemoryError:
            raise InputError(f"cannot use {name}: it does not fit into memory. {ADVICE}") from None
        if context.spaces is None:
            is_declared = context.definition and context.definition.action
            context = replace(context, spaces=parts[0].spaces, has_counted_actions=not is_declared)
    return joined(parts) if len(parts) > 1 else parts[0]


@contextmanager
def _opened(source: str | GivenFrame, renaming: Renaming) -> Iterator[Table]:
    if isinstance(source, GivenFrame):
        with _explaining_polars():
            yield FrameTable({"": source.frame.lazy()}, renaming)
        return
    path = Path(source).expanduser()
    if not (path.is_file() or path.is_dir()):
        fix = " For several files, give a list of them, or a folder of Parquet files." * ("*" in source)
        raise InputError(f"there is no such file{'' if path.is_absolute() else f' in {Path.cwd()}'}.{fix}")
    if is_parquet(path):
        check_room_to_start(0)
        with _explaining_polars():
            yield FrameTable(scan_parts(path), renaming)
    else:
        with unpacked(path) as plain:
            yield CsvTable(plain, renaming)


@contextmanager
def _explaining_polars() -> Iterator[None]:
    """Polars reads lazily, so a damaged page or parts of clashing types can show in any query."""
    try:
        yield
    except import_extra("polars", "data").exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        fix = "Check that no file is damaged, and that each column holds one type throughout."
        raise InputError(f"it cannot be read: {cause:.200}. {fix}") from error
