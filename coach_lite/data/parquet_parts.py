"""Finds the Parquet files of a table, with the columns that pandas and partitioned folders keep outside them."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..errors import InputError, import_extra

_SUFFIXES = (".parquet", ".parq", ".pq")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(path: Path) -> bool:
    """Whether it is a folder, or a file with Parquet's suffix or its first bytes."""
    if path.is_dir() or path.suffix.lower() in _SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def scan_parts(path: Path) -> dict[str, Any]:
    """A LazyFrame for the file, or for each file below the folder, in order and by name."""
    if not path.is_dir():
        return {path.name: _scan(path, ())}
    files = [file.relative_to(path) for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file()]
    files = [file for file in files if not any(part.startswith((".", "_")) for part in file.parts)]  # writers' own
    if not files:
        raise InputError("the folder holds no file whose name ends in .parquet. For other tables, give a list of them.")
    return {file.as_posix(): _scan(path / file, file.parent.parts) for file in sorted(files, key=_natural_order)}


def _natural_order(file: Path) -> list[str]:
    """So that part-10 comes after part-9."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts]


def _scan(file: Path, folders: tuple[str, ...]) -> Any:
    pl = import_extra("polars", "data")
    try:
        frame = pl.scan_parquet(file.resolve(), glob=False, hive_partitioning=False)
        names = frame.collect_schema().names()
        pandas_notes = json.loads(pl.read_parquet_metadata(file.resolve()).get("pandas", "{}"))
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        fix = "If it is cut short, copy it again, or wait until its writer has closed it."
        raise InputError(f"{file.name} is not a whole Parquet file: {cause:.200}. {fix}") from error
    outside = {}
    for index in pandas_notes.get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:  # of evenly spaced numbers, pandas stores only the range
            outside[str(index["name"])] = pl.int_range(pl.len()) * index["step"] + index["start"]
    for key, _, value in (folder.partition("=") for folder in folders if "=" in folder):
        outside[unquote(key)] = pl.lit(None if value == _NO_VALUE else unquote(value), pl.String)
    frame = frame.drop(name for name in names if name.startswith("__index_level_"))
    return frame.with_columns(cells.alias(name) for name, cells in outside.items() if name not in names)
