"""Notices changes to Python state. A compiled step would keep the first value, and be silently wrong."""

import copy
import inspect
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import nn

_SET_BEFORE_EACH_USE = ("training", "noisy", "mode")
_MODULE_INTERNALS = {*vars(nn.Module()), *_SET_BEFORE_EACH_USE}
_OPAQUE = (np.random.Generator, np.random.RandomState, random.Random, np.ndarray)


def is_users(thing: object) -> bool:
    return type(thing).__module__.partition(".")[0] not in ("coach_lite", "torch")


class PythonState:
    """A snapshot of what modules hold, with the helper objects, class attributes and globals of users' modules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._saved = [(name, owner, keys, _copied(_contents(owner, keys))) for name, owner, keys in _owners(modules)]

    def changes(self, undo: bool = False) -> list[str]:
        """The names of what has changed since the snapshot."""
        changed = []
        for name, owner, keys, before in self._saved:
            now = _contents(owner, keys)
            for key in sorted(before.keys() | now.keys()):
                if key in before and key in now and _same(before[key], now[key]):
                    continue
                changed.append(f"{name}.{key}")
                if undo and key in before:
                    setattr(owner, key, before[key])
                elif undo:
                    delattr(owner, key)
        return changed


def _owners(modules: Iterable[nn.Module]) -> Iterator[tuple[str, Any, set[str] | None]]:
    """Each object to watch, and which of its attributes if not all."""
    seen: set[int] = set()
    for module in modules:
        kind = type(module)
        yield kind.__name__, module, None
        if is_users(module):
            yield kind.__name__, kind, None
            reachable = _contents(module, None)
            if file := sys.modules.get(kind.__module__):
                used = _names_used_by(kind)  # a preset's other globals may change freely
                yield f"the file of {kind.__name__}", file, used
                reachable |= _contents(file, used)
            for key, value in reachable.items():
                yield from _helpers(f"{kind.__name__}.{key}", value, seen)


def _helpers(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any, None]]:
    if id(value) in seen or isinstance(value, (type, ModuleType, nn.Module, *_OPAQUE)) or inspect.isroutine(value):
        return
    seen.add(id(value))
    if hasattr(value, "__dict__") and is_users(value) and not hasattr(value, "model_fields_set"):
        yield name, value, None
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _helpers(f"{name}.{key}", item, seen)


def _names_used_by(kind: type) -> set[str]:
    """The names in a class's methods, and in the functions of its file that they call."""
    names: set[str] = set()
    own = [base for base in kind.__mro__ if base.__module__ == kind.__module__]
    pending = [item.__code__ for base in own for item in vars(base).values() if isinstance(item, FunctionType)]
    while pending:
        code = pending.pop()
        called = [getattr(sys.modules[kind.__module__], name, None) for name in set(code.co_names) - names]
        names |= set(code.co_names)
        pending += [item for item in code.co_consts if isinstance(item, CodeType)]
        pending += [item.__code__ for item in called if isinstance(item, FunctionType)]
    return names


def _contents(owner: Any, keys: set[str] | None) -> dict[str, Any]:
    own = dict(vars(owner))
    if isinstance(owner, nn.Module):
        own = {key: value for key, value in own.items() if key not in _MODULE_INTERNALS} | owner._buffers
    return {key: value for key, value in own.items() if not key.startswith("__") and (keys is None or key in keys)}


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    if isinstance(value, set | deque):
        return copy.copy(value)
    return copy.deepcopy(value) if isinstance(value, _OPAQUE) else value


def _same(before: Any, now: Any) -> bool:
    if type(before) is not type(now):
        return False
    if isinstance(before, _OPAQUE):
        return pickle.dumps(before) == pickle.dumps(now)
    if type(before) is dict:
        return before.keys() == now.keys() and all(_same(before[key], now[key]) for key in before)
    if type(before) in (list, deque):
        return len(before) == len(now) and all(map(_same, before, now))
    return before is now or (isinstance(before, int | float | str | set) and before == now)
