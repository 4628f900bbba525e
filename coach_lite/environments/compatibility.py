"""Makes a Gymnasium environment of one from old Gym, and of one whose `reset` lacks arguments."""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from ..errors import import_extra
from ..introspection import parameters_of
from .capabilities import layers
from .returns import read_reset
from .wrappers import Step, Transparent

_RESET_ARGUMENTS = ("seed", "options")


def compatible(env: Any) -> Any:
    """The environment, such that any wrapper can reset it. One that follows Gymnasium's API is left as it is."""
    if (gym := sys.modules.get("gym")) and gym is not gymnasium and isinstance(env, gym.Env):
        return import_extra("shimmy", "gym").GymV26CompatibilityV0(env=_OldGym(env))
    if not isinstance(env, gymnasium.Env):
        return env
    for wrapper in layers(env)[:-1]:
        if not isinstance(wrapper, FullReset):
            wrapper.env = _with_full_reset(wrapper.env)
    return _with_full_reset(env)


def _with_full_reset(env: gymnasium.Env) -> gymnasium.Env:
    return env if _reset_arguments(env.reset) == _RESET_ARGUMENTS else FullReset(env)


def _reset_arguments(reset: Callable[..., Any]) -> tuple[str, ...]:
    """Those of Gymnasium's arguments that it takes."""
    try:
        parameters = parameters_of(reset)
    except ValueError:  # a method written in C may have no signature
        return _RESET_ARGUMENTS
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    return tuple(name for name in _RESET_ARGUMENTS if takes_any or name in parameters)


def _reset(env: Any, taken: tuple[str, ...], /, *arguments: Any, **keywords: Any) -> Any:
    """Reset without the keywords that are not `taken`. Real options are never dropped, so the call then fails."""
    if "seed" not in taken and (seed := keywords.pop("seed", None)) is not None:
        if isinstance(env, gymnasium.Env):
            gymnasium.Env.reset(env.unwrapped, seed=seed)
        if callable(getattr(env, "seed", None)):
            env.seed(seed)  # how Gym seeded before 0.22
    if "options" not in taken and not keywords.get("options"):
        keywords.pop("options", None)
    return env.reset(*arguments, **keywords)


class FullReset(Transparent):
    """Takes `seed` and `options`, and passes on those that the environment takes. Steps go straight past it."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._arguments = _reset_arguments(env.reset)
        self.step = env.step  # type: ignore[method-assign]

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        return _reset(self.env, self._arguments, *arguments, **keywords)


class _OldGym:
    """An environment of any version of Gym, with the `reset` and `step` of 0.26, which shimmy converts."""

    def __init__(self, env: Any) -> None:
        self.env, self.render_mode = env, getattr(env, "render_mode", None)
        self._arguments = _reset_arguments(env.reset)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return read_reset(_reset(self.env, self._arguments, seed=seed, options=options))

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        if len(result) == 4:  # in Gym, `done` terminates unless the info has "TimeLimit.truncated"
            return convert_to_terminated_truncated_step_api((*result[:3], result[3] or {}))  # type: ignore
        return result
