"""A CSV file as typed columns, however it was saved, with errors that name a row and a column."""

import csv
import mmap
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, import_extra
from .layout import REWARD, STATE
from .naming import Renaming, count_needed, how_to_rename, layout_names
from .room import check_limits, check_room_to_read, check_room_to_start
from .table import ROW, Kinds, Table, from_text

_HEADER_WITHIN, _LONGEST_HEADER = 50, 4 * 2**20
_SEPARATORS = ",;\t| "
_COULD_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


class _Header(NamedTuple):
    lines_before: int
    separator: str
    line_end: str
    names: list[str]


class CsvTable(Table):
    """`load` reads the columns once, streaming, so that their text is never all in memory."""

    def __init__(self, path: Path, renaming: Renaming) -> None:
        self.size = path.stat().st_size
        check_limits(size=self.size)
        check_room_to_start(self.size)
        self.pl = pl = import_extra("polars", "data")
        header = _find_header(path, renaming)
        names = self._read_header(header.names, renaming)
        self.names, self.separator = Counter(filter(None, names)), header.separator
        self.positions = {name: str(index) for index, name in enumerate(names)}
        self.overflow = str(len(names))  # a last column that no header names catches the rows with too many cells
        self.text = pl.scan_csv(
            path.resolve(),
            has_header=False,
            skip_lines=header.lines_before,
            separator=self.separator,
            eol_char=header.line_end,
            quote_char='"' if _has_quoted_cells(path, header) else None,
            schema={str(index): pl.String for index in range(len(names) + 1)},
            missing_columns="insert",
            truncate_ragged_lines=True,
            encoding="utf8-lossy",
            glob=False,
        )
        self.rows = self._collect(self.text.select(pl.len())).item() - 1
        check_limits(rows=self.rows)
        self.text = self.text.with_row_index(ROW, header.lines_before + 1).filter(pl.col(ROW) > header.lines_before + 1)

    def cell(self, name: str) -> Any:
        return self.pl.col(self.positions[name]).str.strip_chars()

    def given(self, name: str) -> np.ndarray:
        return self.frame[f"{name} given"].to_numpy()

    def _load(self, kinds: Kinds) -> None:
        pl = self.pl
        check_room_to_read(self.rows, kinds.values(), pl.thread_pool_size(), self.size)
        numeric = [name for name, kind in kinds.items() if kind.startswith("Float")]
        columns = self._typed(kinds)
        columns += [self.cell(name).ne("").fill_null(False).alias(f"{name} given") for name in numeric]
        columns.append(pl.col(self.overflow).str.strip_chars().ne("").fill_null(False).alias("too long"))
        if self.separator != ",":
            for mark in ".,":
                has = [self.cell(name).str.contains(mark, literal=True) for name in numeric]
                plain = [~self.cell(name).str.contains(_COULD_BE_THOUSANDS) for name in numeric]
                columns.append(pl.any_horizontal(has).fill_null(False).alias(mark))
                certain = pl.any_horizontal(a & b for a, b in zip(has, plain, strict=True))
                columns.append(certain.fill_null(False).alias(f"decimal {mark}"))
        filled = pl.any_horizontal(self.cell(name).ne("") for name in kinds)
        self.frame = self._collect(self.text.filter(filled).select(ROW, *columns))
        if not len(self.frame):
            raise InputError("it has a header but no rows.")
        if (long := self.frame["too long"]).any():
            problem = f"row {self.frame[ROW][long.arg_max()]} has more cells than the header."
            raise InputError(f"{problem} Put quotes around any cell that holds {self.separator!r}.")
        if self.separator != ",":
            self._check_decimal_mark(numeric)

    def _read(self, kinds: Kinds) -> Any:
        return self._collect(self.text.select(ROW, *self._typed(kinds)))

    def _typed(self, kinds: Kinds) -> list[Any]:
        return [from_text(self.cell(name), kind, self.separator != ",").alias(name) for name, kind in kinds.items()]

    def _text(self, row: int, name: str) -> str | None:
        return self._texts(row, [name])[0]

    def _place(self, row: int) -> str:
        return f"row {row}"

    def _check_decimal_mark(self, names: list[str]) -> None:
        """A file has one decimal mark, and some number must show that it does not separate thousands."""
        used = [mark for mark in ".," if self.frame[mark].any()]
        if len(used) == 2 or (used and not self.frame[f"decimal {used[0]}"].any()):
            mark = min(used, key=lambda mark: self.frame[mark].sum())
            texts = self._texts(self.frame[ROW][self.frame[mark].arg_max()], names)
            name = next(name for name, text in zip(names, texts, strict=True) if mark in (text or ""))
            problem = f"is ambiguous: its {mark!r} could mark decimals or thousands"
            fix = "Save the file with one decimal mark, no thousands separators, and commas between cells."
            self.refuse(self.frame[mark].to_numpy(), name, problem, fix)

    def _texts(self, row: int, names: list[str]) -> tuple[str | None, ...]:
        return self._collect(self.text.filter(self.pl.col(ROW) == row).select(map(self.cell, names))).row(0)

    def _collect(self, query: Any) -> Any:
        try:
            return query.collect(engine="streaming")
        except self.pl.exceptions.PolarsError as error:
            cause = str(error).partition("\n")[0]
            fix = 'Look for a quote left open. A cell that holds a quote is written as "12"" pipe".'
            raise InputError(f"it is not well-formed CSV: {cause:.200}. {fix}") from error


def _find_header(path: Path, renaming: Renaming) -> _Header:
    """Among the first lines, and the ways to split each, the one that names most of the needed columns."""
    best, most = None, 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        for index, line in enumerate(islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _HEADER_WITHIN)):
            text = line.rstrip("\r\n").removeprefix("# ")  # as numpy.savetxt begins a header
            for separator in _SEPARATORS:
                with suppress(csv.Error):  # a cell is too long to be a name
                    names = next(csv.reader([text], delimiter=separator, skipinitialspace=separator != " "))
                    count = count_needed(layout_names(names, renaming)) if len(names) > 1 else 0
                    if count > most and (separator != " " or STATE in "".join(layout_names(names, renaming))):
                        best, most = _Header(index, separator, "\r" if line.endswith("\r") else "\n", names), count
            if most > 2:
                break
    if best is None:
        raise InputError(
            f"none of its first {_HEADER_WITHIN} lines is a header with columns such as 'action' and {REWARD!r}."
            f" If they have other names, {how_to_rename('NAME', REWARD)}. Otherwise add a header, or save the file as"
            " Parquet or as CSV in UTF-8."
        )
    return best


def _has_quoted_cells(path: Path, header: _Header) -> bool:
    """Polars takes any quote for the start of a quoted text, even an inch mark within a cell."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = -1
        for _ in range(header.lines_before + 1):
            start = content.find(header.line_end.encode(), start + 1)
        quote = content.find(b'"', max(start, 0))
        openings = (header.separator + '"', header.separator + ' "', header.line_end + '"')
        return quote >= 0 and any(content.find(opening.encode(), max(quote - 2, 0)) >= 0 for opening in openings)
