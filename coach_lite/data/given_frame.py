"""A DataFrame as it was when it was given, and the description that a run stores in its place."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ..errors import InputError, import_extra
from .base import is_frame
from .layout import is_read
from .naming import Renaming, layout_names
from .room import check_limits


class GivenFrame:
    """It never changes, so copies of the settings share it. One from stored settings has only its description."""

    def __init__(self, frame: Any = None, description: str = "") -> None:
        self.frame, self._description = frame, description
        self._checksums: dict[str, int] = {}

    @classmethod
    def of(cls, given: Any) -> Self:
        libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
        if "pandas" in libraries and is_frame(given):
            check_limits(rows=len(given))
            return cls(_from_pandas(given))
        if "polars" in libraries and hasattr(given, "lazy"):
            return cls(given.lazy().collect())
        raise InputError(
            f"must be a path or a DataFrame of pandas or Polars, but got a {type(given).__name__}."
            " For a dict of arrays or an Arrow table, give polars.DataFrame(data)."
        )

    def describe(self, renaming: Renaming) -> str:
        """A text that differs if any column that may be read does."""
        if self.frame is None:
            return self._description
        names = layout_names(self.frame.columns, renaming)
        used = {name: column for name, column in zip(names, self.frame.columns, strict=True) if is_read(name)}
        for column in used.values():
            if column not in self._checksums:
                self._checksums[column] = _checksum(self.frame[column])
        checksum = zlib.crc32(repr([(name, self._checksums[used[name]]) for name in sorted(used)]).encode())
        return f"DataFrame of {len(self.frame):,} rows with checksum {checksum:08x}"

    def __repr__(self) -> str:
        return f"<{self._description or f'DataFrame of shape {self.frame.shape}'}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _from_pandas(frame: Any) -> Any:
    """A copy in Polars, in which each level of the index that has a name is a column."""
    pl = import_extra("polars", "data")
    columns: dict[str, Any] = {}
    for label, cells in frame.items():
        name = "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        if name in columns:
            raise InputError(f"there are two columns {name!r}. Remove or rename one.")
        columns[name] = _series(cells)
    for level, label in enumerate(frame.index.names):
        if label is not None and str(label) not in columns:
            columns[str(label)] = _series(frame.index.get_level_values(level).to_series())
    return pl.DataFrame(columns)


def _series(cells: Any) -> Any:
    """Arrow takes neither matrices nor mixed types. The latter become text, which is a fault only where it is read."""
    pl, arrow = import_extra("polars", "data"), import_extra("pyarrow", "data")
    with suppress(arrow.ArrowException, TypeError, OverflowError):
        converted = arrow.array(cells.copy(), from_pandas=True)  # Arrow would share pandas' memory
        if not isinstance(converted.type, arrow.BaseExtensionType):
            return pl.Series(converted)
    given = cells.notna().to_numpy()
    with suppress(ValueError, TypeError, RuntimeError):
        stacked = np.stack(cells.to_numpy()[given])
        if stacked.dtype.kind in "biuf":
            return pl.Series(stacked).gather(pl.Series(given.cumsum() - 1).scatter(np.flatnonzero(~given), None))
    return pl.Series([str(cell) if known else None for cell, known in zip(cells, given, strict=True)], dtype=pl.String)


def _checksum(series: Any) -> int:
    """Of the values, since Polars' own hashes change with its version."""
    checksum = 0
    for block in _blocks(series):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _blocks(series: Any) -> Iterator[Any]:
    pl = import_extra("polars", "data")
    if series.dtype == pl.Struct:
        for field in series.struct.unnest():
            yield from _blocks(field)
    elif series.dtype in (pl.List, pl.Array):
        yield from _blocks(series.explode())
    elif series.dtype.is_numeric() or series.dtype == pl.Boolean:
        for chunk in series.to_frame().iter_slices(2**20):
            yield chunk.to_series().cast(pl.Float64).fill_null(np.nan).to_numpy().data
    elif series.dtype in (pl.String, pl.Categorical, pl.Enum):
        yield series.cast(pl.String).fill_null("").str.join("\n").item().encode()
    else:
        yield repr(series.to_physical().to_list()).encode()
