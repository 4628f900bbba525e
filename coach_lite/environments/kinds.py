"""Gives an environment's settings another level, and another class where that level needs one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from ..introspection import parameters_of
from .base import EnvironmentParameters
from .given_objects import ARGUMENTS, is_instance, label, level_setting
from .gym import GymVectorEnvironment, with_level
from .levels import find, names_code
from .tensors.classic_control import TWINS
from .tensors.environment import TensorEnvironment, converted
from .tensors.task import TensorEnv


def with_any_level(params: EnvironmentParameters, level: Any, is_trusted: bool = True) -> EnvironmentParameters:
    """A copy of `params` for this level. Only a trusted `module:Name` is imported, to see what it names."""
    if params.has_several_agents or getattr(level, "has_several_agents", False):
        return with_level(params, level)
    target = level.func if isinstance(level, partial) else level
    if isinstance(level, str) and names_code(level) and is_trusted:
        with suppress(Exception):  # building it says what is wrong
            target = find(level)
    if isinstance(params, TensorEnvironment):
        if _is_for_gymnasium(target):
            params = converted(params, GymVectorEnvironment)
    elif _is_a(target, TensorEnv):
        if isinstance(params, GymVectorEnvironment):
            params.refuse_changed("wrappers", "frame_skip", "logged_info", because="the level is a cl.TensorEnv")
        params = converted(params, TensorEnvironment)
    copy = params.with_level(level) if _is_a(target, TensorEnv) else with_level(params, level)
    if callable(level) and not _is_given_again(params.level, level) and (arguments := getattr(copy, ARGUMENTS, None)):
        setattr(copy, ARGUMENTS, _arguments_left_to(level, arguments))
    return copy


def _is_given_again(earlier: Any, level: Any) -> bool:
    return earlier is level or earlier == label(level_setting(level))


def _arguments_left_to(level: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of another level's arguments that this one has not settled. They would replace its data unnoticed."""
    try:
        parameters = parameters_of(level.func if isinstance(level, partial) else level)
    except (TypeError, ValueError):  # some extensions have no signature
        parameters = None
    settled: set[str] = set()
    if isinstance(level, partial):
        settled = {*level.keywords, *list(parameters or ())[: len(level.args)]}
    elif isinstance(level, FunctionType) and parameters is not None:
        takes_any = any(item.name in arguments or item.kind is item.VAR_KEYWORD for item in parameters.values())
        if not takes_any:
            return {}
        if level.__name__ == "<lambda>":  # a default is the usual way to bind a value there
            settled = {name for name, item in parameters.items() if item.default is not item.empty}
            if settled == set(parameters):
                return {}
    return {name: value for name, value in arguments.items() if name not in settled}


def _is_a(target: Any, kind: type) -> bool:
    return issubclass(target if isinstance(target, type) else type(target), kind)


def _is_for_gymnasium(target: Any) -> bool:
    """A function might make either kind, and is taken to make the preset's."""
    if isinstance(target, str):
        return target not in TWINS and not names_code(target)
    has_step = hasattr(target, "step") if isinstance(target, type) else is_instance(target)
    return has_step and not _is_a(target, TensorEnv)
