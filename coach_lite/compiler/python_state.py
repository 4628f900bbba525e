"""Notices Python state that a step changes. A compiled step would freeze it, and be silently wrong."""

import copy
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import nn

_SET_BEFORE_EACH_USE = ("training", "noisy", "mode")
_MUTABLE = (np.random.Generator, np.random.RandomState, random.Random, np.ndarray)


class PythonState:
    """A snapshot of the global random streams, and of what the modules and their users' files hold."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._streams = random.getstate(), np.random.get_state()
        self._saved = [(name, owner, _contents(owner)) for name, owner in _owners(modules)]

    def undo_changes(self) -> list[str]:
        """Put back what has changed since the snapshot, and name it."""
        changed = []
        if pickle.dumps(self._streams) != pickle.dumps((random.getstate(), np.random.get_state())):
            changed.append("NumPy's or Python's random stream")
            random.setstate(self._streams[0])
            np.random.set_state(self._streams[1])
        for name, owner, before in self._saved:
            now = _contents(owner)
            for key in sorted(before.keys() | now.keys()):
                if key not in before:
                    delattr(owner, key)
                elif key not in now or not _same(before[key], now[key]):
                    setattr(owner, key, before[key])
                else:
                    continue
                changed.append(f"{name}.{key}")
        return changed


def _owners(modules: Iterable[nn.Module]) -> Iterator[tuple[str, Any]]:
    for module in modules:
        kind = type(module)
        yield kind.__name__, module
        if kind.__module__.partition(".")[0] not in ("coach_lite", "torch") and kind.__module__ in sys.modules:
            yield kind.__name__, kind
            yield f"the file of {kind.__name__}", sys.modules[kind.__module__]


def _contents(owner: Any) -> dict[str, Any]:
    own = vars(owner)
    if isinstance(owner, nn.Module):
        own = {key: value for key, value in own.items() if key not in _MODULE_INTERNALS} | owner._buffers
    return {key: _copier(value)(value) for key, value in own.items() if not key.startswith("__")}


def _copier(value: Any) -> Callable[[Any], Any]:
    if isinstance(value, _MUTABLE):
        return copy.deepcopy
    return copy.copy if isinstance(value, list | dict | set) else lambda value: value


def _same(before: Any, now: Any) -> bool:
    if type(before) is not type(now):
        return False
    if isinstance(before, _MUTABLE):
        return pickle.dumps(before) == pickle.dumps(now)
    if isinstance(before, dict):
        return before.keys() == now.keys() and all(_same(before[key], now[key]) for key in before)
    if isinstance(before, list):
        return len(before) == len(now) and all(map(_same, before, now))
    return before is now or (isinstance(before, int | float | str | set) and before == now)


_MODULE_INTERNALS = {*vars(nn.Module()), *_SET_BEFORE_EACH_USE}
