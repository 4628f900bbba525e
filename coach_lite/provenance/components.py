"""Finds the classes and functions that a run's settings name, and says what part each has in the run."""

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium

from ..environments.base import EnvironmentParameters
from ..environments.levels import find
from ..errors import InputError
from ..parameters import Parameters, as_json, home_of
from ..typed_json import TAG
from .object_values import ObjectValues
from .sources import Sources

_REFERENCE = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[A-Za-z_][\w.]*)")
_ONLY_IN_TRAINING = re.compile(r"\.(memory|reward_filters|projection)(\.|$)")


class Role(Enum):
    """The part that a component has in a run."""

    POLICY = auto()
    ENVIRONMENT = auto()
    LEARNING = auto()


class Component(NamedTuple):
    """A class or function that the settings name, and where it is defined."""

    role: Role
    target: Any
    """A class, a function, or a Gymnasium registration."""
    module: ModuleType | None
    name: str


def components(params: Parameters, parts: list[str], sources: Sources) -> Iterator[Component]:
    """Those of the named `parts` of the settings. Only trusted settings may be given, as it imports what they name."""
    for location, node in params.walk():
        if location.partition(".")[0] not in parts:
            continue
        role = Role.LEARNING if getattr(node, "is_fixed_policy", False) else _role_at(location)
        if not type(node).__module__.startswith("coach_lite."):
            yield from _with_bases(role, type(node), home_of(type(node)))
            with suppress(InputError):  # building it says what is wrong
                yield from _with_bases(role, node.component(), home_of(type(node)))
        if location:
            for text in _own_texts(node):
                yield from _named_by(text, role, sources)
        if role is Role.ENVIRONMENT and isinstance(level := getattr(node, "level", None), str):
            yield from _registered(level, sources)
    for target in ObjectValues(given_objects(params, parts), reads_data=False).code:
        yield from _with_bases(Role.ENVIRONMENT, target, None)


def given_objects(params: Parameters, parts: list[str]) -> dict[str, Any]:
    """By their dotted paths, the objects in those parts that a run can only describe."""
    return {
        f"{location}.{path}": value
        for location, node in params.walk()
        if isinstance(node, EnvironmentParameters) and location.partition(".")[0] in parts
        for path, value in node.given_objects().items()
    }


def _role_at(location: str) -> Role:
    if location.startswith(("env_params", "evaluation_env_params")):
        return Role.ENVIRONMENT
    acts = location.startswith(("agent_params", "agents_params")) and not _ONLY_IN_TRAINING.search(location)
    return Role.POLICY if acts else Role.LEARNING


def _own_texts(node: Parameters) -> Iterator[str]:
    pending = [item for key, item in as_json(node).items() if key != TAG]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, dict) and not _is_parameters(item):
            pending += item.values()


def _is_parameters(tree: dict[str, Any]) -> bool:
    try:
        return isinstance(tree.get(TAG), str) and bool(Parameters.subclass(tree[TAG]))
    except InputError:
        return False


def _named_by(text: str, role: Role, sources: Sources) -> Iterator[Component]:
    """Any text might only look like a name, so nothing is imported for it but a user's module that has that name."""
    if not (found := _REFERENCE.fullmatch(text)):
        return
    module, name = found["module"], found["name"]
    if not module.endswith(".py") and module not in sys.modules:
        file = sources.named(module)
        if not (file and re.search(rf"\b{name.partition('.')[0]}\b|import \*", ast.unparse(file.tree))):
            return
    try:
        target = find(text)
    except Exception:  # building it says what is wrong
        return
    yield Component(role, target, None if module.endswith(".py") else sys.modules.get(module), name)
    yield from _with_bases(role, target, None)


def _registered(level: str, sources: Sources) -> Iterator[Component]:
    package, _, name = level.rpartition(":")
    if package and not _REFERENCE.fullmatch(level) and sources.named(package):
        with suppress(Exception):  # building it says what is wrong
            importlib.import_module(package)
        yield Component(Role.ENVIRONMENT, None, sys.modules.get(package), "")
    if spec := gymnasium.registry.get(name):
        yield Component(Role.ENVIRONMENT, spec, None, name)
        for entry in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
            if isinstance(entry, str):
                yield from _named_by(entry, Role.ENVIRONMENT, sources)
            else:
                yield from _with_bases(Role.ENVIRONMENT, entry, None)


def _with_bases(role: Role, target: Any, home: ModuleType | None) -> Iterator[Component]:
    target = inspect.unwrap(target.func if isinstance(target, partial) else target)
    for item in target.__mro__ if isinstance(target, type) else [target]:
        name = getattr(item, "__module__", None) or ""
        module = home if home and home.__name__ == name else sys.modules.get(name)
        yield Component(role, item, module, getattr(item, "__qualname__", ""))
