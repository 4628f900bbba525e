"""What the reader of columns needs from a table in any format: typed columns, and errors that name a row."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, import_extra
from .layout import STATE, Routes, normalised
from .naming import Renaming, how_to_rename, layout_names

NOT_UTF8 = "\ufffd"
"""What any byte that is not UTF-8 is read as, so that different texts can become equal."""
Kinds = Mapping[str, str]
"""For each column to read, "Float32", "Float64", "flag", "list" or "text"."""
ROW = "row"
"""The column of a loaded table that says where each row was in its source."""

_TRUTH = {"true": 1, "yes": 1, "t": 1, "false": 0, "no": 0, "f": 0}


class Table(ABC):
    """The names are known at once, and `load` then reads the columns that are wanted into `frame`."""

    frame: Any
    part_starts: tuple[int, ...] = ()
    """In a table of several files, the `ROW` at which each later file begins."""
    names: Counter[str]
    """Those of the layout, with how many columns have each."""
    header: Sequence[str]
    """The source's own names."""
    routes: Routes

    def _read_header(self, header: Sequence[str], renaming: Renaming) -> list[str]:
        """The name under which each column of the source is read."""
        self.header, self.routes, self._read_as = header, {}, layout_names(header, renaming)
        self._own_names = dict(zip(self._read_as, header, strict=True))
        return self._read_as

    def own_name(self, name: str) -> str:
        """What the source calls a column."""
        return self._own_names.get(name, name).strip()

    def load(self, kinds: Kinds) -> None:
        """What cannot be read as its kind becomes null. Empty rows are left out."""
        if garbled := [name for name in kinds if NOT_UTF8 in name]:
            raise InputError(f"the name of the column {garbled[0]!r} is not UTF-8. Save the file as CSV in UTF-8.")
        if twice := [name for name in kinds if self.names[name] > 1]:
            raise InputError(f"there are two columns {twice[0]!r}. {self._fix_for_double(twice[0])}")
        self._load(kinds)

    def _fix_for_double(self, name: str) -> str:
        owners = [own for own, read_as in zip(self.header, self._read_as, strict=True) if read_as == name]
        if len(set(map(normalised, owners))) < 2:
            return "Remove or rename one."
        both = f"Both {owners[0]!r} and {owners[1]!r} are read under that name."
        if name == STATE:
            return f"{both} Number their new names, as in '{STATE}_0' and '{STATE}_1'."
        displaced = next((own for own in owners if normalised(own) == name), owners[0])
        return f"{both} To leave one out, also {how_to_rename(displaced, None)}."

    def numbers(self, name: str, optional: bool = False) -> np.ndarray:
        """A column of finite numbers. Where it is `optional`, an empty cell is NaN."""
        values = self.frame[name].to_numpy()
        wrong = ~np.isfinite(values)
        if optional:
            wrong &= self.given(name)
        if wrong.any():
            self.refuse(wrong, name, "is not a finite number", _fix_for_number(self._text_at(wrong, name)))
        return values

    def flags(self, name: str) -> np.ndarray:
        values = self.frame[name].to_numpy()
        self.refuse((values != 0) & (values != 1), name, "is not true or false", "Write true or false, or 1 or 0.")
        return values == 1

    def unrounded(self, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Loaded columns again, as float64. Reading the source twice halves the memory that `load` needs."""
        if names:
            frame = self._read(dict.fromkeys(names, "Float64"))
            rows = frame[ROW].search_sorted(self.frame[ROW])
            yield from ((name, frame[name].gather(rows).to_numpy()) for name in names)

    def refuse(self, wrong: np.ndarray, name: str, problem: str, fix: str = "Correct it.") -> None:
        """Raise for the first row that `wrong` marks, if there is one."""
        if wrong.any():
            text, place = self._text_at(wrong, name), self._place(self.frame[ROW][int(wrong.argmax())])
            if text.strip() == self.own_name(name):
                problem = "repeats the header, as where files were joined"
                fix = "Remove the row, or give the files as a list."
            missing = "the value is missing. Fill it in, or remove the row if it is no step."
            said = f"{text!r:.80} {problem}. {fix}" if text else missing
            others = f" {wrong.sum() - 1:,} more rows have a fault of this kind." * int(wrong.sum() > 1)
            raise InputError(f"{place}, column {self.own_name(name)!r}: {said}{others}")

    def _text_at(self, wrong: np.ndarray, name: str) -> str:
        return self._text(self.frame[ROW][int(wrong.argmax())], name) or ""

    @abstractmethod
    def given(self, name: str) -> np.ndarray:
        """Which cells of a loaded column of numbers are not empty."""

    @abstractmethod
    def _load(self, kinds: Kinds) -> None:
        """Set `frame`."""

    @abstractmethod
    def _read(self, kinds: Kinds) -> Any:
        """These columns and `ROW`, in the source's order."""

    @abstractmethod
    def _text(self, row: int, name: str) -> str | None:
        """A cell as the source has it."""

    @abstractmethod
    def _place(self, row: int) -> str:
        """Where the user finds a row."""


def from_text(cell: Any, kind: str, decimal_comma: bool = False) -> Any:
    """A Polars expression for a column of text as one of the `Kinds`."""
    pl = import_extra("polars", "data")
    if kind == "list":  # as Python, NumPy or JSON print one
        entries = cell.str.replace_all(r"np\.float\d+", "").str.extract_all(r"[^\s,;\[\]()]+")
        return entries.cast(pl.List(pl.Float64), strict=False)
    if kind == "text":
        return cell.fill_null("")
    number = cell.str.replace(",", ".", literal=True) if decimal_comma else cell
    if kind == "flag":
        word = cell.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float32)
        return word.fill_null(number.cast(pl.Float32, strict=False))
    return number.cast(getattr(pl, kind), strict=False)


def _fix_for_number(text: str) -> str:
    if text.startswith(("[", "array(", "tensor(")):
        return "Give each entry a column of its own, or keep the lists as lists, in Parquet or a DataFrame."
    if text.isidentifier() and text.lower() not in ("nan", "inf", "na", "none", "null"):
        return "If it is a category, number the categories from 0."
    return "Correct it."
