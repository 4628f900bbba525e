"""Unpacks a compressed CSV file, since the reader maps its file into memory and goes through it more than once."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ..errors import InputError, import_extra
from .room import check_limits

_CHUNK = 2**20
_SPARE_LINES = 1000  # for titles and empty lines; the rows are counted exactly once the file is unpacked


def _open_zstd(path: Path) -> Any:
    return import_extra("pyarrow", "data").input_stream(str(path), compression="zstd")


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # its member stays open
        # macOS adds hidden files to an archive.
        files = [
            file for file in archive.infolist() if not (file.is_dir() or PurePosixPath(file.filename).name[0] == ".")
        ]
        if len(files) != 1:
            raise InputError(f"it holds {len(files)} files, not one. Unpack it, and give a list of the tables.")
        return archive.open(files[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zip": _open_zip,
}


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a temporary one with its contents if its suffix is that of a compression."""
    if {".tar", ".tgz"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        raise InputError("it is a tar archive. Unpack it, and give the tables in it.")
    if path.suffix.lower() not in _OPENERS:
        yield path
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        plain = Path(folder, path.stem)
        try:
            _unpack(path, plain)
        except OSError as error:
            fix = "Set the environment variable TMPDIR to a folder with more room, or unpack the file."
            raise InputError(f"cannot unpack it into {plain.parent.parent}: {error}. {fix}") from error
        yield plain


def _unpack(path: Path, plain: Path) -> None:
    """The limits are checked on the way, since a small file can expand to any size."""
    lines = 0
    with plain.open("wb") as file:
        for chunk in _chunks(path):
            lines += chunk.count(b"\n")
            check_limits(size=file.tell() + len(chunk), rows=lines - _SPARE_LINES, subject="unpacked, it")
            file.write(chunk)


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        with _OPENERS[path.suffix.lower()](path) as file:
            while chunk := file.read(_CHUNK):
                yield chunk
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        fix = f"If it is cut short, copy it again. If it is not a {path.suffix} file, correct its suffix."
        raise InputError(f"it cannot be unpacked: {error}. {fix}") from error
