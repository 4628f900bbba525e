"""Refuses a table that is past the limits, or that memory cannot hold. Polars ends the process when it runs out.

The figures are the peaks of Polars 2.2 on files of 0.1 to 350 MB with 1 to 16 threads, rounded up.
"""

import os
from collections.abc import Iterable

from ..errors import InputError
from ..resources import address_limits, allowed_cores, free_memory

MOST_ROWS, MOST_BYTES = 20_000_000, 8 * 10**9
ADVICE = "Keep fewer episodes or columns, or give the run more memory."
_CELL_BYTES = {"Float32": 4, "Float64": 8, "flag": 4, "text": 20, "list": 64}
_COPIES = 3  # the pieces that the threads parse, the table, and the arrays made from it
_BUFFER_OF_A_THREAD = 12e6
_LIBRARY = 3e8
_HEAP_OF_A_THREAD = 64 * 2**20  # reserved by glibc, for at most eight threads a core
_RESERVED_FOR_EACH_BYTE = 1.6


def check_limits(size: int = 0, rows: int = 0, subject: str = "it") -> None:
    if size > MOST_BYTES:
        raise InputError(f"{subject} is over the limit of {MOST_BYTES / 1e9:g} GB. Keep fewer episodes.")
    if rows > MOST_ROWS:
        raise InputError(f"{subject} is over the limit of {MOST_ROWS:,} rows. Keep fewer episodes.")


def size_of(rows: int, kinds: Iterable[str]) -> int:
    """The bytes of a loaded table with columns of these kinds."""
    return rows * sum(_CELL_BYTES[kind] for kind in kinds)


def check_room_to_start(file_size: int) -> None:
    """Refuse a `ulimit` that leaves too little to start the reader's threads and map the file."""
    heaps = min(10 + 3 * allowed_cores(), 8 * (os.cpu_count() or 1))
    needed = _LIBRARY + heaps * _HEAP_OF_A_THREAD + file_size
    for room in address_limits():
        if needed > room.size:
            raise InputError(f"opening it reserves about {needed / 1e9:,.1f} GB, but {room}. Raise that limit.")


def check_room_to_read(rows: int, kinds: Iterable[str], threads: int, file_size: int = 0) -> None:
    """Refuse a table whose columns, of these kinds, do not fit. `file_size` is that of a file that is mapped."""
    buffers = min(threads * _BUFFER_OF_A_THREAD, file_size)
    filled = _COPIES * size_of(rows, kinds) + buffers
    reserved = _RESERVED_FOR_EACH_BYTE * filled + file_size
    for needed, room in [*((reserved, room) for room in address_limits()), (filled, free_memory())]:
        if needed > room.size:
            raise InputError(f"reading its {rows:,} rows needs about {needed / 1e9:,.1f} GB, but {room}. {ADVICE}")
