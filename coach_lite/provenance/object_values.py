"""Digests of the objects that an environment was given as, or with: instances, closures and data.

They cover what makes the task and leave out what playing alters, so an instance is the same before and after use.
"""

import dataclasses
import re
import sys
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
import torch

from ..environments.code_survey import is_users_class, is_users_module
from ..environments.compatibility import FullReset
from ..environments.given_objects import is_instance, is_vector
from ..secrets import recognition
from ..secrets.settings import hidden
from ..typed_json import is_plain
from . import bytecode
from .data_digests import data_digest
from .reach import digest
from .state_names import altered_by, methods_of, names_in, state_names
from .values import WORD

_MOST_LEVELS, _MOST_ITEMS, _MOST_VALUES = 6, 1000, 10_000
_NO_PART_OF_THE_TASK = re.compile(r"render_mode|metadata|.*(clock|t_start|start_time|start_at|_pid|^pid)$|__.*")
_IDLE_WRAPPERS = (gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker, FullReset)
_SECONDS_OF_A_MONTH = 30 * 24 * 3600


class ObjectValues:
    """Reads `objects`, which are named by their settings, as they are now. It runs no code of the user's.

    Without `reads_data` it is quicker, and serves only to find their code and their secrets.
    """

    def __init__(self, objects: dict[str, Any], reads_data: bool = True) -> None:
        self._reads_data = reads_data
        self.digests: dict[str, str] = {}
        """By a name such as `prices of env_params.level`."""
        self.code: list[Any] = []
        """The user's classes and functions that the objects are made of."""
        self._namespaces: dict[str, dict[str, str]] = {}
        self._mentioned: set[str] = set()
        self._open: set[int] = set()
        for path, value in objects.items():
            self._left, self._path = _MOST_VALUES, path
            self._add(path, value)

    def with_namespaces(self, mentioned: set[str]) -> dict[str, str]:
        """The digests, and those of a namespace's entries that the code names. Others are such as the run's length."""
        found = dict(self.digests)
        for owner, entries in self._namespaces.items():
            named = entries.keys() & (mentioned | self._mentioned) or entries.keys()
            found |= {f"{name} of {owner}": digest(entries[name]) for name in sorted(named) if entries[name]}
        return found

    def _add(self, path: str, value: Any) -> None:
        if not is_instance(value):
            self.digests[path] = digest(self._text(path.rpartition(".")[2], value, _MOST_LEVELS))
            return
        layers = _layers(value)
        self.digests[path] = digest(repr([type(layer).__name__ for layer in layers]))
        for layer in layers:
            if is_vector(layer):  # its other attributes are buffers and pipes
                self._note(type(layer))
                for index, member in enumerate(vars(layer).get("envs", ())):
                    self._add(f"{path}[{index}]", member)
                continue
            for name, item in self._configuration(layer).items():
                if not is_instance(item) and (text := self._text(name, item, _MOST_LEVELS, in_instance=True)):
                    self.digests[f"{type(layer).__name__}.{name} of {path}"] = digest(text)

    def _text(self, name: str, value: Any, levels: int, in_instance: bool = False) -> str:
        """A text that is the same in every process. It is empty for a secret, and for what cannot be compared."""
        self._left -= 1
        if _NO_PART_OF_THE_TASK.fullmatch(name) or not levels or self._left < 0 or id(value) in self._open:
            return ""
        if isinstance(value, PurePath | str) and not isinstance(value, Enum):
            is_secret = hidden(str(value), name) != str(value)  # from now on, messages hide it too
            # An instance's other texts are such as the names of its logs, which change with each start.
            return "" if is_secret or (in_instance and not WORD.fullmatch(str(value))) else str(value)
        if recognition.names_password(name) or recognition.names_group(name):
            if is_plain(value):
                hidden(value, name)
            return ""
        if in_instance and isinstance(value, float) and abs(value - time.time()) < _SECONDS_OF_A_MONTH:
            return ""
        if isinstance(value, Number | Enum | range | timedelta | None) or (isinstance(value, date) and not in_instance):
            return str(value)
        if self._reads_data and (data := data_digest(value)):
            return data
        self._open.add(id(value))
        in_instance = in_instance or is_instance(value)
        parts = {key: self._text(key, item, levels - 1, in_instance) for key, item in self._parts(value).items()}
        self._open.remove(id(value))
        if type(value).__name__.endswith("Namespace"):
            self._namespaces[self._path if self._path.endswith(f".{name}") else f"{name} of {self._path}"] = parts
            parts = {}
        return repr([_name_of(value), sorted(item for item in parts.items() if item[1])])

    def _parts(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            return {_key(key): item for key, item in islice(value.items(), _MOST_ITEMS)}
        if isinstance(value, set | frozenset):
            value = sorted(map(_key, value))
        if isinstance(value, list | tuple | deque):
            if len(value) > _MOST_ITEMS and all(isinstance(item, Number) for item in islice(value, _MOST_ITEMS)):
                with suppress(ValueError):  # later items are not numbers
                    return {"items": np.asarray(value)}
            spaced = islice(enumerate(value), 0, None, len(value) // _MOST_ITEMS + 1)
            return {"length": len(value)} | {str(index): item for index, item in spaced}
        if isinstance(value, partial):
            return {"function": value.func, "arguments": value.args} | value.keywords
        if isinstance(value, MethodType):
            return {"function": value.__func__, "self": value.__self__}
        if isinstance(value, FunctionType):
            return self._read_by(value)
        if isinstance(value, type):
            self._note(value)
            return {}
        if isinstance(value, torch.nn.Module):
            return dict(value.named_parameters())
        attributes = {} if isinstance(value, ModuleType) else self._configuration(value)
        is_record = dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace")
        if is_record or is_instance(value) or isinstance(value, gymnasium.Space) or is_users_class(type(value)):
            return attributes
        # The rest of a library's object may be handles and addresses.
        return {name: item for name, item in attributes.items() if isinstance(item, np.ndarray)}

    def _read_by(self, function: FunctionType) -> dict[str, Any]:
        """The closure, defaults and globals of a function, and its code if it has no name to be found by."""
        code, values = function.__code__, {"defaults": function.__defaults__} | (function.__kwdefaults__ or {})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                values[name] = cell.cell_contents
        if is_users_module(function.__globals__):
            self._mentioned |= names_in(code)
            values |= {name: function.__globals__[name] for name in bytecode.globals_of(code) & {*function.__globals__}}
            if function.__name__ == "<lambda>":
                self._add_lambda(function)
            elif function not in self.code:
                self.code.append(function)
        altered = set(altered_by(code))
        return {name: values[name] for name in sorted(values) if name not in altered}

    def _add_lambda(self, function: FunctionType) -> None:
        """One digest for all the lambdas of a setting. Only the same version of Python can compare it."""
        name = f"the lambda of {self._path} ({sys.implementation.cache_tag})"
        self.digests[name] = digest(self.digests.get(name, "") + bytecode.digest_of(function.__code__))

    def _configuration(self, value: Any) -> dict[str, Any]:
        """An object's attributes, without those that its own methods alter."""
        kind: type = type(value)
        self._note(kind)
        state: Any = None
        with suppress(TypeError):  # it is an extension's
            state = object.__getstate__(value)
        parts = state if isinstance(state, tuple) else [state]  # a class with slots gives two
        attributes = {name: item for part in parts for name, item in (part or {}).items()}
        if isinstance(spec := attributes.pop("spec", None), gymnasium.envs.registration.EnvSpec):
            attributes["spec"] = spec.kwargs
        return {name: item for name, item in attributes.items() if name not in state_names(kind)}

    def _note(self, kind: type) -> None:
        if is_users_class(kind) and kind not in self.code:
            self.code.append(kind)
            self._mentioned |= {name for codes in methods_of(kind).values() for one in codes for name in names_in(one)}


def _layers(env: Any) -> list[Any]:
    inner = vars(env).get("venv" if "venv" in vars(env) else "env")
    return [env] * (not isinstance(env, _IDLE_WRAPPERS)) + (_layers(inner) if is_instance(inner) else [])


def _name_of(value: Any) -> str:
    return value.__name__ if isinstance(value, type | FunctionType | ModuleType) else type(value).__name__


def _key(key: Any) -> str:
    return type(key).__name__ if " at 0x" in str(key) else str(key)
