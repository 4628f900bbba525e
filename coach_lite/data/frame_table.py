"""A table whose columns have types, as in Parquet and DataFrames. A column of lists or structs becomes several."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, import_extra
from .layout import ALL_PROBABILITIES, EPISODE, STATE, is_read, is_vector, normalised, numbered
from .naming import Renaming
from .room import check_limits, check_room_to_read, size_of
from .table import ROW, Kinds, Table, from_text


class _Column(NamedTuple):
    """A column of the source, or a field of a struct in it."""

    name: str
    cells: Any
    """Its Polars expression."""
    dtype: Any
    """That of its innermost entries, if it has a shape."""
    shape: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        """Those of the layout's columns that it holds."""
        return numbered(self.name, math.prod(self.shape)) if self.shape and is_vector(self.name) else [self.name]


class FrameTable(Table):
    def __init__(self, parts: Mapping[str, Any], renaming: Renaming) -> None:
        """`parts` are LazyFrames, whose rows follow each other. If there are several, each has its file's name."""
        self.pl = pl = import_extra("polars", "data")
        counts = [frame.item() for frame in pl.collect_all(part.select(pl.len()) for part in parts.values())]
        self._part_names, self._rows = list(parts), sum(counts)
        self.part_starts = tuple(accumulate(counts[:-1]))
        check_limits(rows=self._rows)
        if not self._rows:
            raise InputError("it has no rows.")
        self._source = pl.concat(parts.values(), how="diagonal_relaxed")
        schema = self._source.collect_schema()
        names = self._read_header(schema.names(), renaming)
        self._columns = [
            column
            for index, (name, dtype) in enumerate(zip(names, schema.dtypes(), strict=True))
            for column in self._columns_in(name, pl.nth(index), dtype)
        ]
        self.names = Counter(name for column in self._columns for name in column.names if name)

    def _columns_in(self, name: str, cells: Any, dtype: Any, route: tuple[str, ...] = ()) -> Iterator[_Column]:
        pl = self.pl
        if not is_read(name) or (name == ALL_PROBABILITIES and dtype != pl.Struct):
            yield _Column(name, cells, dtype)
        elif dtype == pl.Struct and is_vector(name):
            for index, field in enumerate(dtype.fields):  # deeper keys are dotted, as in a space
                inner = name + ("." if route else "_") + normalised(field.name)
                yield from self._columns_in(inner, cells.struct[index], field.dtype, (*route, field.name))
        else:
            if route and name == f"{STATE}_{normalised('.'.join(route))}":
                self.routes[".".join(route)] = route
            yield self._with_shape(name, cells, dtype)

    def _with_shape(self, name: str, cells: Any, dtype: Any) -> _Column:
        """The first list that is filled in gives the shape."""
        pl = self.pl
        shape: tuple[int, ...] = ()
        if dtype == pl.List:
            cells = pl.when(cells.list.len() > 0).then(cells)
        if dtype in (pl.List, pl.Array):
            first = self._source.select(cells).drop_nulls().head(1).collect(engine="streaming").to_series()
            while dtype in (pl.List, pl.Array):
                first, dtype = first[0] if len(first) and first[0] is not None else [None], dtype.inner
                shape += (len(first),)
        if dtype.is_nested() or (shape and not self._is_number(dtype)):
            raise InputError(
                f"the column {self.own_name(name)!r} holds entries of the type {dtype!s:.80}. Convert them to numbers."
            )
        if (math.prod(shape) > 1 and not is_vector(name)) or (shape and name == EPISODE):
            fix = "If each row is a whole episode, give each step a row, as `explode` does in pandas and Polars."
            raise InputError(f"the column {self.own_name(name)!r} holds lists, but a step has one value. {fix}")
        return _Column(name, cells, dtype, shape)

    def given(self, name: str) -> np.ndarray:
        """NaN is how pandas marks an empty cell, whereas null stands for what could not be read."""
        return self.frame[name].is_not_nan().fill_null(True).to_numpy()

    def _load(self, kinds: Kinds) -> None:
        check_limits(size=size_of(self._rows, kinds.values()), subject="as numbers, it")
        # Decoding a list takes up to as much memory again as its entries do.
        entries = [kinds[name] for column in self._columns if column.shape for name in column.names if name in kinds]
        check_room_to_read(self._rows, [*kinds.values(), *entries], self.pl.thread_pool_size())
        self.frame = self._read(kinds)
        filled = np.zeros(self._rows, bool)
        for name, kind in kinds.items():
            if kind.startswith("Float") and not filled.all():
                filled |= self.given(name)
        if filled.any() and not filled.all():
            self.frame = self.frame.filter(filled)

    def _read(self, kinds: Kinds) -> Any:
        wanted = [(column, kinds[name]) for column in self._columns if (name := self._first_in(column, kinds))]
        typed = [self._typed(column, kind).alias(column.name) for column, kind in wanted]
        frame = self._source.select(typed).with_row_index(ROW).collect(engine="streaming")
        series = [frame[ROW]]
        for column, _ in wanted:
            cells = frame.drop_in_place(column.name)
            series += self._entries(column, cells) if column.shape else [cells]
        return self.pl.DataFrame(series)

    @staticmethod
    def _first_in(column: _Column, kinds: Kinds) -> str | None:
        return next((name for name in column.names if name in kinds), None)

    def _is_number(self, dtype: Any) -> bool:
        return bool(dtype.is_numeric() or dtype in (self.pl.Boolean, self.pl.Null))

    def _typed(self, column: _Column, kind: str) -> Any:
        pl, cells = self.pl, column.cells
        number = pl.Float32 if kind in ("Float32", "flag") else pl.Float64
        if kind == "list" and column.dtype in (pl.List, pl.Array):
            return cells.cast(pl.List(pl.Float64), strict=False)
        if column.shape:
            for _ in column.shape:
                number = pl.List(number)
            return cells.cast(number)
        if self._is_number(column.dtype) and kind not in ("text", "list"):
            return cells.cast(number).fill_null(np.nan)
        text = self._as_text(column)
        if kind.startswith("Float"):
            return pl.when(text.ne("")).then(from_text(text, kind)).otherwise(np.nan)
        return from_text(text, kind)

    def _as_text(self, column: _Column) -> Any:
        pl, cells = self.pl, column.cells
        if column.dtype == pl.Binary:  # as a UUID is
            return cells.bin.encode("hex")
        if column.dtype.is_temporal():
            return cells.dt.to_string()
        return (cells.fill_nan(None) if column.dtype.is_float() else cells).cast(pl.String).str.strip_chars()

    def _entries(self, column: _Column, lists: Any) -> list[Any]:
        """A series for each entry of the lists. An empty cell gives NaN in each."""
        given = lists.is_not_null()
        values, rows = lists.drop_nulls(), given.arg_true()
        for depth, size in enumerate(column.shape):
            if (wrong := values.list.len().fill_null(0) != size).any():
                place = self._place(rows[wrong.arg_max() // math.prod(column.shape[:depth])])
                problem = f"the list has another shape than the first, which has {column.shape}"
                raise InputError(f"{place}, column {self.own_name(column.name)!r}: {problem}. Pad them to one shape.")
            values = values.explode()
        entries = values.to_numpy().reshape(len(rows), math.prod(column.shape)).T
        whole = np.full((len(entries), len(lists)), np.nan, entries.dtype)
        whole[:, slice(None) if given.all() else rows.to_numpy()] = entries
        return [self.pl.Series(name, entry) for name, entry in zip(column.names, whole, strict=True)]

    def _text(self, row: int, name: str) -> str | None:
        column = next(column for column in self._columns if name in column.names)
        cell = self._source.slice(row, 1).select(column.cells).collect().item()
        if isinstance(cell, self.pl.Series):
            cell = np.ravel(cell.to_list())[column.names.index(name)] if column.shape else cell.to_list()
        return None if cell is None else str(cell)

    def _place(self, row: int) -> str:
        part = bisect_right(self.part_starts, row)
        within = f" of {self._part_names[part]}" * bool(self.part_starts)
        return f"row {row - (0, *self.part_starts)[part]} (counted from 0){within}"
