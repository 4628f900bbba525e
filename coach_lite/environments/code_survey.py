"""Follows an environment's code, to learn whose it is, what it imports and which variables its copies share."""

import dis
import gc
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..introspection import members_of
from .capabilities import layers

_KNOWN_CODE = ("gymnasium", "ale_py", "envpool", "coach_lite.environments")
"""Their environments and wrappers draw from no global generator."""
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_DATA = (type(None), int, float, str, bytes, np.generic, np.ndarray)
_MOST_ITEMS = 128  # a long container holds data, or more of the same


class CodeSurvey:
    """All that can be reached from an environment, its wrappers, and `makers`, the functions that made them.

    It follows the user's code and the libraries that the environment comes from. Others are only noted by name.
    """

    def __init__(self, env: Any, makers: Iterable[Any] = ()) -> None:
        self.has_users_code = False
        self.has_unknown_code = False
        """Whether some of it is the user's, or from a library other than the known ones."""
        self.packages: set[str] = set()
        """The libraries that it uses."""
        self.may_sample_spaces = False
        """Whether any of that unknown code calls a method named `sample`."""
        self.classes: list[type] = []
        self.globals: dict[str, tuple[dict[str, Any], str]] = {}
        """For each global that the code names, its namespace and its name there."""
        self.cells: dict[str, CellType] = {}

        self._modules = {_module_of(base) for layer in layers(env) for base in type(layer).__mro__}
        self._libraries = {_package(name) for name in self._modules if not is_known(name)} - sys.stdlib_module_names
        seen: dict[int, Any] = {}
        waiting = [env, *makers]
        while waiting:
            item = waiting.pop()
            if not issubclass(type(item), _DATA) and id(item) not in seen:
                seen[id(item)] = item
                waiting += self._parts(item)

    def _parts(self, item: Any) -> Iterable[Any]:
        kind = type(item)  # `isinstance` would run the code of a proxy
        if issubclass(kind, dict):
            return [kind, *islice(dict.values(item), _MOST_ITEMS)]
        if kind in (list, tuple, set, frozenset):
            return islice(item, _MOST_ITEMS)
        if kind is partial:
            return item.func, item.args, item.keywords
        if kind is MethodType:
            return item.__func__, item.__self__
        if kind in (staticmethod, classmethod):
            return [item.__func__]
        if kind is property:
            return item.fget, item.fset
        if kind is FunctionType:
            return self._parts_of_function(item)
        if kind is BuiltinFunctionType:
            return item.__self__, sys.modules.get(item.__module__)
        if issubclass(kind, ModuleType):
            self._follows(vars(item))
            return ()
        if issubclass(kind, type):
            if not self._follows(_namespace(_module_of(item))):
                return ()
            self.classes.append(item)
            return *item.__bases__, *members_of(item).values()
        if kind is SimpleNamespace or is_known(_module_of(kind)) or self._follows(_namespace(_module_of(kind))):
            return kind, *gc.get_referents(item)  # once its `__dict__` is read, an object's attributes are slower
        return [attributes_of(item).get("__wrapped__")]  # as under `functools.cache`

    def _parts_of_function(self, function: FunctionType) -> Iterator[Any]:
        follows = self._follows(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
                if follows:
                    self.cells[f"{function.__qualname__}.{name}"] = cell
        if not follows:
            return
        yield function.__defaults__
        code = function.__code__
        names, global_names, imports = (_names(code, kind) for kind in ("", "_GLOBAL", "IMPORT_NAME"))
        namespaces = [function.__globals__]
        known = is_known(function.__globals__.get("__name__", ""))
        if not known:
            self.may_sample_spaces |= "sample" in names
            namespaces += filter(self._follows, map(_namespace, imports))
        for namespace in namespaces:  # it grows, for `module.name`
            for name in namespace.keys() & (global_names if namespace is function.__globals__ else names):
                value = namespace[name]
                if not issubclass(type(value), ModuleType):
                    self.globals[f"{namespace.get('__name__')}.{name}"] = namespace, name
                    yield value
                elif not known and self._follows(vars(value)) and all(vars(value) is not old for old in namespaces):
                    namespaces.append(vars(value))

    def _follows(self, namespace: dict[str, Any]) -> bool:
        """Note the module of these globals, and say whether its code is to be followed."""
        name = str(namespace.get("__name__"))
        if is_known(name):
            return name in self._modules
        users = is_users_module(namespace)
        if users or _package(name) in self._libraries:
            self.has_users_code |= users
            self.has_unknown_code = True
            return True
        self.packages.add(_package(name))
        return False


def attributes_of(item: Any) -> dict[str, Any]:
    """An object's own attributes, read without running its `__getattr__`."""
    try:
        return dict(object.__getattribute__(item, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def is_users_class(kind: type) -> bool:
    return is_users_module(_namespace(_module_of(kind)))


def _module_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "builtins"))  # some classes of extensions have none


def is_users_module(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a script, a notebook or a file that is not installed."""
    file = namespace.get("__file__")
    if namespace.get("__name__") == "__main__":
        return True
    return isinstance(file, str) and not (file.startswith(_LIBRARY_FOLDERS) or "-packages" in file)


def _namespace(module: str) -> dict[str, Any]:
    return vars(sys.modules[module]) if sys.modules.get(module) else {"__name__": module}


def _package(module: str) -> str:
    return module.partition(".")[0]


def is_known(module: str) -> bool:
    return any(f"{module}.".startswith(f"{known}.") for known in _KNOWN_CODE)


def _names(code: CodeType, operation: str) -> set[str]:
    """The names in those instructions of a function whose operation ends in this way."""
    return {name for used_by, name in _named_operations(code) if used_by.endswith(operation)}


@cache
def _named_operations(code: CodeType) -> set[tuple[str, str]]:
    found = {(step.opname, step.argval) for step in dis.get_instructions(code) if step.opcode in dis.hasname}
    return found.union(*(_named_operations(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
