"""A JSON form of Python values that keeps their types. Reading it imports nothing, and runs no constructor of a user.

What JSON cannot say is a dict with a key that starts with `$`, such as `{"$tuple": [2, 3]}`.
"""

import dataclasses
import json
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel, SecretBytes, SecretStr

from .errors import InputError
from .references import reference

TAG = "type"
"""The key that names the class of a parameter object."""
CLASS = "$class"
OBJECT = "$object"
"""The key of a description that stands for an object which is not stored."""
_MOST_ELEMENTS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Unloaded:
    """A stored value that cannot be made yet, because its class, its secret or the object itself is not given."""

    stored: dict[str, Any]


def _latin(value: bytes) -> str:
    return value.decode("latin-1")


def _pairs(value: dict[Any, Any]) -> list[Any]:
    return [[encode(key), encode(item)] for key, item in value.items()]


def _items(value: Any) -> list[Any]:
    return [encode(item) for item in value]


def _members(value: Any) -> list[Any]:
    return sorted(_items(value), key=json.dumps)


def _moment(value: datetime | time) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None)]


def _from_moment(kind: Any) -> Callable[[Any], Any]:
    def read(stored: list[Any]) -> Any:
        value = kind.fromisoformat(stored[0])
        return value.replace(tzinfo=ZoneInfo(stored[1])) if stored[1] else value

    return read


def _array(value: Any) -> list[Any]:
    if value.dtype.kind not in "biufcSU" or value.size > _MOST_ELEMENTS:
        raise InputError(f"an array of {value.size:,} {value.dtype} values cannot be stored. Give the path of a file")
    return [value.dtype.str, list(value.shape), _items(value.ravel().tolist())]


def _from_array(stored: list[Any]) -> Any:
    return np.array(stored[2], stored[0]).reshape(stored[1])


# By name: the type, how it is written, and how it is made from that once the values within it are.
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, _items, tuple),
    "set": (set, _members, set),
    "frozenset": (frozenset, _members, frozenset),
    "dict": (dict, _pairs, dict),
    "OrderedDict": (OrderedDict, _pairs, OrderedDict),
    "Counter": (Counter, _pairs, lambda pairs: Counter(dict(pairs))),
    "defaultdict": (defaultdict, lambda value: _items([value.default_factory, dict(value)]), lambda s: defaultdict(*s)),
    "deque": (deque, lambda value: [_items(value), value.maxlen], lambda stored: deque(*stored)),
    "range": (range, lambda value: [value.start, value.stop, value.step], lambda stored: range(*stored)),
    "slice": (slice, lambda value: _items([value.start, value.stop, value.step]), lambda stored: slice(*stored)),
    "int": (int, str, int),
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "Decimal": (Decimal, str, Decimal),
    "Fraction": (Fraction, str, Fraction),
    "bytes": (bytes, _latin, lambda text: text.encode("latin-1")),
    "bytearray": (bytearray, _latin, lambda text: bytearray(text, "latin-1")),
    "Path": (type(Path()), Path.as_posix, Path),
    "PurePosixPath": (PurePosixPath, str, PurePosixPath),
    "PureWindowsPath": (PureWindowsPath, str, PureWindowsPath),
    "UUID": (UUID, str, UUID),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, _moment, _from_moment(time)),
    "datetime": (datetime, _moment, _from_moment(datetime)),
    "timedelta": (timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda s: timedelta(*s)),
    "SecretStr": (SecretStr, SecretStr.get_secret_value, SecretStr),
    "SecretBytes": (SecretBytes, lambda s: _latin(s.get_secret_value()), lambda s: SecretBytes(s.encode("latin-1"))),
    "array": (np.ndarray, _array, _from_array),
    "scalar": (np.generic, _array, lambda stored: _from_array(stored)[()]),
}
_NAMES = {kind: name for name, (kind, _, _) in _KINDS.items()}


def is_plain(value: Any) -> bool:
    """Whether JSON holds the value as it is."""
    if type(value) is list:
        return all(map(is_plain, value))
    if type(value) is dict:
        return _has_plain_keys(value) and all(map(is_plain, value.values()))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _has_plain_keys(value: dict[Any, Any]) -> bool:
    return all(type(key) is str and not key.startswith("$") for key in value)


def encode(value: Any) -> Any:
    """The JSON form of a value. Raises `InputError` for one that would not come back the same."""
    if type(value) is list:
        return _items(value)
    if type(value) is dict and _has_plain_keys(value) and (TAG not in value or is_plain(value)):
        return {key: encode(item) for key, item in value.items()}
    if is_plain(value):
        return value
    if isinstance(value, Unloaded):
        return value.stored
    if name := _NAMES.get(np.generic if isinstance(value, np.generic) else type(value)):
        return {f"${name}": _KINDS[name][1](value)}
    if isinstance(value, BaseModel) and hasattr(value, "_stored"):
        return {"$parameters": value._stored()}
    if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
        return {CLASS: _name_of(value)}
    return _instance(value)


def _instance(value: Any) -> dict[str, Any]:
    if isinstance(value, Enum):
        is_named = value.name in type(value).__members__  # a combination of flags is not
        form = {"$member": value.name} if is_named else {"$flags": value.value}
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        form = {"$fields": encode(dict(zip(value._fields, value, strict=True)))}
    elif isinstance(value, BaseModel):
        form = {"$fields": encode(dict(value))}
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        form = {"$fields": encode(fields | getattr(value, "__dict__", {}))}
    else:
        raise InputError(f"a {type(value).__name__} cannot be stored. Give the values that it is made from")
    return {CLASS: _name_of(type(value))} | form


def _name_of(target: Any) -> str:
    name = reference(target)
    if getattr(_loaded(name), "__qualname__", None) != target.__qualname__ or hasattr(target, "__func__"):
        raise InputError(f"{name} cannot be found again by its name. Define it at the top level of a file")
    return name


def _loaded(name: str) -> Any:
    """The object of this name if its module is imported already. `getattr` could import more."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def decode(stored: Any, read_parameters: Callable[[dict[str, Any]], Any]) -> Any:
    """The value of a JSON form. A dict that names its type is left to the parameter class that it names."""
    if type(stored) is list:
        return [decode(item, read_parameters) for item in stored]
    if type(stored) is not dict or TAG in stored:
        return stored
    if OBJECT in stored:
        return Unloaded(stored)
    if "$parameters" in stored:
        try:
            return read_parameters(stored["$parameters"])
        except InputError:
            return Unloaded(stored)
    content = {key: decode(item, read_parameters) for key, item in stored.items()}
    marker = next(iter(stored), "")
    try:
        if marker == CLASS:
            return _from_class(_loaded(stored[CLASS]), content)
        if len(stored) == 1 and isinstance(marker, str) and marker.startswith("$") and marker[1:] in _KINDS:
            return _KINDS[marker[1:]][2](content[marker])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return Unloaded(stored)
    return content


def _from_class(kind: Any, content: dict[str, Any]) -> Any:
    if len(content) == 1 and callable(kind):
        return kind
    if issubclass(kind, Enum):
        return kind[content["$member"]] if "$member" in content else kind(content["$flags"])
    fields = content["$fields"]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [fields[name] for name in kind._fields])
    if issubclass(kind, BaseModel):
        return kind.model_construct(**fields)
    if not dataclasses.is_dataclass(kind):
        raise TypeError
    made = object.__new__(kind)  # type: ignore[arg-type]
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


def unloaded_in(value: Any) -> list[Unloaded]:
    if isinstance(value, Unloaded):
        return [value]
    if isinstance(value, dict):
        value = list(value.items())
    elif isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        value = list(getattr(value, "__dict__", {}).values())
    is_container = isinstance(value, list | tuple | set | frozenset | deque)
    return [found for item in value for found in unloaded_in(item)] if is_container else []


def dotted_leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in a tree of settings, after its dotted path. A list that holds no dict is one value."""
    if isinstance(tree, list | tuple) and any(isinstance(item, dict) for item in tree):
        tree = dict(enumerate(tree))
    if isinstance(tree, dict) and tree:
        for key, item in tree.items():
            yield from dotted_leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, tree
