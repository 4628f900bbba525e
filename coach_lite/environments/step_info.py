"""The entries of each step's info that an agent learns from, such as a cost, and their sums over an episode."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from .capabilities import LARGEST_REWARD, info_hint, read_number
from .returns import read_info


class InfoRequest(NamedTuple):
    """The keys to read, and whether a step must have them. A policy may be scored on a task that lacks one."""

    keys: tuple[str, ...] = ()
    is_required: bool = True


_request: ContextVar[InfoRequest] = ContextVar("info_request")


@contextmanager
def reading_info(keys: Sequence[str], is_required: bool = True) -> Iterator[None]:
    """The environments that are built in the block read these keys, if their steps have an info each."""
    token = _request.set(InfoRequest(tuple(keys), is_required))
    try:
        yield
    finally:
        _request.reset(token)


def info_request() -> InfoRequest:
    """What environments that are being built should read."""
    return _request.get(InfoRequest())


def sum_name(key: str) -> str:
    """The name of a key's sum among an episode's metrics."""
    return f"episode_{key}"


def sum_metrics(sums: Mapping[str, float]) -> dict[str, float]:
    """An episode's sums as metrics. A sum is NaN, and left out, if a step lacked its key."""
    return {sum_name(key): total for key, total in sums.items() if not math.isnan(total)}


def read_entry(info: Mapping[str, Any], key: str) -> float:
    """One finite number from a step's info."""
    value = info[key]
    number = value if type(value) is float else read_number(f"the info {key!r}", value)
    if not -LARGEST_REWARD <= number <= LARGEST_REWARD:
        raise InputError(f"the info {key!r} is {number}, but must be a finite float32.")
    return number


class InfoReader:
    """Writes one environment's entries into its row of the buffers, and adds them up."""

    def __init__(self, columns: dict[str, np.ndarray], index: int, is_required: bool) -> None:
        self._columns, self._index, self._is_required = columns, index, is_required
        self.begin()

    def begin(self) -> None:
        """Start the sums of a new episode."""
        self._sums = dict.fromkeys(self._columns, 0.0)

    def add(self, info: Any) -> None:
        """Read a step's info."""
        info = read_info(info)
        for key, column in self._columns.items():
            if key in info:
                number = read_entry(info, key)
            elif self._is_required:
                hint = info_hint(key, info)
                raise InputError(
                    f"the agent learns from info[{key!r}], but this step's info has no such key. {hint}"
                    " Give it in every step, also where it is 0, from the environment or from a wrapper."
                )
            else:
                number = math.nan
            column[self._index] = number
            self._sums[key] += number

    def metrics(self) -> dict[str, float]:
        """The episode's sum of each key that all its steps had."""
        return sum_metrics(self._sums)
