"""Finds the settings and members of a user's agent that its code never mentions, and that so have no effect.

The code is searched rather than watched, since a setting may first be read late in a run.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn

from ..heads.distributional import ReturnDistributionParameters
from ..introspection import members_of
from ..parameters import Parameters
from .settings import AgentParameters, TargetNetworkParameters

_OWN_PACKAGE = "coach_lite"
_FOUNDATIONS = {"torch", "pydantic", *sys.stdlib_module_names}
_BY_COMPUTED_NAME = {"getattr", "attrgetter", "vars", "__dict__", "model_dump"}
_NEARLY_THE_SAME = 0.8
_CHECKED_ELSEWHERE = {
    *AgentParameters.model_fields,
    *TargetNetworkParameters.model_fields,
    *ReturnDistributionParameters.model_fields,
}


def unread_settings(agent: nn.Module, params: AgentParameters) -> list[tuple[Parameters, str]]:
    """Each such setting after its owner. There are none if the code may read settings by a computed name."""
    if _package(type(agent)) == _OWN_PACKAGE:
        return []  # each of its settings has a test
    users_names = names_in_users_code(agent, params)
    if users_names is None:
        return []
    classes = _classes(agent, params)
    library = [function for function in _functions_in_reach(classes) if _package(function) == _OWN_PACKAGE]
    library_names = {name for function in library for name in _names_in(function.__code__)}
    # A base's own attribute, such as `epochs`, may share its name with a setting that the base does not know.
    mentioned = _CHECKED_ELSEWHERE | users_names | (library_names & _settings_known_to(classes))
    mentioned |= set(params.algorithm.hierarchy_settings)  # its collector reads them
    owners = [params, params.algorithm]
    return [(owner, field) for owner in owners for field in type(owner).model_fields if field not in mentioned]


def misspelt_members(agent: nn.Module, params: AgentParameters) -> list[tuple[str, str]]:
    """Each member of a user's agent that nothing uses, with the member of a base that it nearly overrides."""
    classes = [kind for kind in type(agent).__mro__ if _package(kind) not in _FOUNDATIONS]
    defined = {name for kind in classes if _package(kind) != _OWN_PACKAGE for name in vars(kind)}
    if not defined or (mentioned := names_in_users_code(agent, params)) is None:
        return []
    inherited = {name for kind in classes if _package(kind) == _OWN_PACKAGE for name in vars(kind)}
    unused = sorted(name for name in defined - inherited - mentioned if not name.startswith("_"))
    left_alone = sorted(name for name in inherited - defined if not name.startswith("_"))
    return [(name, meant) for name in unused for meant in get_close_matches(name, left_alone, 1, _NEARLY_THE_SAME)]


def names_in_users_code(agent: nn.Module, params: AgentParameters) -> set[str] | None:
    """The names that the user's part of an agent mentions, or None if it may also reach others by a computed name."""
    functions = [item for item in _functions_in_reach(_classes(agent, params)) if _package(item) != _OWN_PACKAGE]
    names = {name for function in functions for name in _names_in(function.__code__)}
    return None if names & _BY_COMPUTED_NAME else names


def _classes(agent: nn.Module, params: AgentParameters) -> list[type]:
    classes = {kind for part in (*agent.modules(), params, params.algorithm) for kind in type(part).__mro__}
    return [kind for kind in classes if _package(kind) not in _FOUNDATIONS]


def _settings_known_to(classes: list[type]) -> set[str]:
    """The settings of the parameter classes that stand beside the built-in ones among `classes`."""
    modules = {kind.__module__ for kind in classes if _package(kind) == _OWN_PACKAGE}
    neighbours = [value for module in modules for value in vars(sys.modules[module]).values()]
    settings = [kind for kind in neighbours if isinstance(kind, type) and issubclass(kind, Parameters)]
    return {field for kind in settings for field in kind.model_fields}


def _functions_in_reach(classes: list[type]) -> Iterator[FunctionType]:
    """The methods of these classes, and the functions and classes that those refer to, short of other libraries."""
    packages = {_package(kind) for kind in classes}
    pending: list[Any] = list(classes)
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, type):
            pending += filter(None, map(_function_of, members_of(item).values()))
            continue
        yield item
        for value in _referred_to_by(item):
            if function := _function_of(value):
                if not _is_library(function, packages):
                    pending.append(function)
            elif isinstance(value, type) and _OWN_PACKAGE not in (_package(item), _package(value)):
                pending += [kind for kind in value.__mro__ if not _is_library(kind, packages)]


def _referred_to_by(function: FunctionType) -> Iterable[Any]:
    """What the function's closure, its globals and the modules among those hold under the names that it uses."""
    names = set(_names_in(function.__code__))
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    values += [sys.modules[name] for name in names & sys.modules.keys()]  # it may import them itself
    values += [cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)()]
    for value in values:
        if isinstance(value, ModuleType):
            members = [vars(value)[name] for name in names & vars(value).keys()]
            values += [member for member in members if not any(member is known for known in values)]
    return values


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant


def _function_of(member: Any) -> FunctionType | None:
    """The function behind a method, a property or a decorator."""
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if not callable(member) and not isinstance(member, classmethod):
        return None
    member = inspect.unwrap(member)
    return member if isinstance(member, FunctionType) else None


def _is_library(definition: type | FunctionType, packages: set[str]) -> bool:
    """Whether it is installed, and lies outside the packages that the agent comes from."""
    module = sys.modules.get(definition.__module__)
    file = getattr(module, "__file__", None) or ""
    is_installed = file.startswith((sys.prefix, sys.base_prefix)) or _package(definition) in sys.stdlib_module_names
    return is_installed and _package(definition) not in packages


def _package(definition: type | FunctionType) -> str:
    return str(definition.__module__).partition(".")[0]
