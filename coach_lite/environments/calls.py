"""Calls of the environments' own methods, kept as text so that a checkpoint can hold them and a resume repeat them."""

import base64
import json
import warnings
from array import array
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, RunError
from .capabilities import describe

_PLAIN_TYPES = (type(None), bool, int, float, str)
_ARRAY_KINDS = "biufcmMSU"  # all but objects and records
_RESERVED_METHODS = ("step", "reset", "close")


class Outcome(NamedTuple):
    """What came of a call in one environment."""

    result: Any = None
    problem: str | None = None


def encode_call(method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    """One line of JSON, from which `make_call` gets the same values of the same types."""
    if not isinstance(method, str):
        raise InputError(f"give the name of the environments' method as text, not {method!r:.80}.")
    if method in _RESERVED_METHODS:
        raise InputError(f"only the run may call the environments' {method!r}. Call a method of your own.")
    try:
        return json.dumps([method, _encode(arguments), _encode(keywords)], separators=(",", ":"))
    except TypeError as error:
        raise InputError(
            f"cannot call {method!r} with {error}, because a checkpoint could not hold it. Give numbers, text, None,"
            " NumPy scalars and arrays, or tuples, lists and dicts of them."
        ) from None


def make_call(call: str, find_method: Callable[[str], Callable[..., Any]]) -> Any:
    """Make an encoded call. As in another process, the method shares neither arguments nor result with the caller."""
    method, arguments, keywords = json.loads(call)
    return deepcopy(find_method(method)(*_decode(arguments), **_decode(keywords)))


def call_batch(call: str, find_method: Callable[[str], Callable[..., Any]], count: int) -> list[Outcome]:
    """Make a call whose method answers for `count` environments at once. If it fails, it has failed in all."""
    try:
        return [Outcome(result) for result in make_call(call, find_method)]
    except Exception as error:
        return [Outcome(problem=describe(error))] * count


def results_of(method: str, outcomes: list[Outcome]) -> list[Any]:
    """Each environment's result, unless the call has failed in one."""
    for index, (_, problem) in enumerate(outcomes):
        if problem:
            raise RunError(f"environment {index}, in the call of {method!r}: {problem}")
    return [outcome.result for outcome in outcomes]


def warn_of_failed_repeat(call: str, problem: str) -> None:
    """A method may depend on episodes that are not replayed. That must not make the run impossible to resume."""
    method = json.loads(call)[0]
    warnings.warn(f"resuming could not repeat a call of the environments' {method!r}: {problem}", stacklevel=1)


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN_TYPES:
        return value
    if kind in (list, tuple):
        return [kind.__name__, *map(_encode, value)]
    if kind is dict:
        return ["dict", *map(_encode, value.items())]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in _ARRAY_KINDS:
        values = np.asarray(value)
        content = base64.b64encode(values.tobytes()).decode()
        return ["array" if kind is np.ndarray else "scalar", values.dtype.str, values.shape, content]
    raise TypeError(f"an array of dtype {value.dtype}" if kind is np.ndarray else f"a value of type {kind.__name__}")


def _decode(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    kind, *parts = data
    if kind in ("array", "scalar"):
        dtype, shape, content = parts
        values = np.frombuffer(base64.b64decode(content), dtype).reshape(shape).copy()
        return values if kind == "array" else values[()]
    return {"list": list, "tuple": tuple, "dict": dict}[kind](map(_decode, parts))


class CallLog:
    """Every call so far, in order. A call that was made before takes four bytes."""

    def __init__(self, calls: Iterable[str] = ()) -> None:
        self._numbers: dict[str, int] = {}
        self._lines = bytearray()
        self._order = array("I")
        for call in calls:
            self.add(call)

    def add(self, call: str) -> None:
        if call not in self._numbers:
            self._numbers[call] = len(self._numbers)
            self._lines += f"{call}\n".encode()
        self._order.append(self._numbers[call])

    def __len__(self) -> int:
        return len(self._order)

    def state(self) -> dict[str, np.ndarray]:
        return {"calls": np.array(self._lines, np.uint8), "call_order": np.array(self._order, np.uint32)}


def saved_calls(state: dict[str, np.ndarray]) -> list[str]:
    """The calls of a `CallLog.state`, in order. Older checkpoints have none."""
    if "calls" not in state:
        return []
    lines = state["calls"].tobytes().decode().splitlines()
    return [lines[number] for number in state["call_order"].tolist()]
