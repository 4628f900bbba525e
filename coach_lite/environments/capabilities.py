"""Finds out what an environment offers: its spaces, action masks, rewards and episode metrics."""

import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

import gymnasium
import numpy as np

from ..errors import InputError, RunError, suggest
from ..references import users_line
from ..spaces import ACTION, MASK, OBSERVATION, Spaces, covers, flatten_space
from .arrays import as_numbers
from .returns import read_info

MaskSource = Literal["observation", "info", "method"] | None
LARGEST_REWARD = float(np.finfo(np.float32).max)
SUCCESS_KEYS = ("success", "is_success")
_PLAIN_NUMBERS = (float, int, np.floating, np.integer)


def attribute(env: gymnasium.Env, name: str) -> Any:
    """An attribute of an environment or of one of its wrappers, or None."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def find_method(env: gymnasium.Env, name: str) -> Callable[..., Any]:
    """A method of an environment or of the outermost wrapper that has it."""
    method = attribute(env, name)
    if callable(method):
        return method
    if env.has_wrapper_attr(name):
        raise InputError(
            f"the environment's {name!r} is not a method. Call 'get_wrapper_attr' or 'set_wrapper_attr' with its name."
        )
    raise missing_method(name, layers(env))


def missing_method(name: str, owners: list[Any]) -> InputError:
    methods = {key for owner in owners for key in dir(owner) if callable(getattr(type(owner), key, None))}
    own = sorted(key for key in methods - {*dir(gymnasium.Wrapper)} if not key.startswith("_"))
    hint = suggest(name, own) if own else "Define it on the environment or on a wrapper."
    return InputError(f"the environment {type(owners[-1]).__name__} has no method {name!r}. {hint}")


def layers(env: Any) -> list[Any]:
    """The wrappers of an environment or of a vector environment, outermost first, and then that itself."""
    wrapped = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *layers(env.env)] if wrapped else [env]


def read_spaces(
    observation_space: Any, action_space: Any, ignored: Collection[str], info: Any, has_method: bool, use_masks: bool
) -> tuple[Spaces, MaskSource]:
    """The spaces, and where the action masks come from. `info` is that of a reset."""
    leaves = flatten_space(observation_space, OBSERVATION, ignored)
    observations = {key: leaf for key, leaf in leaves.items() if not covers(MASK, key)}
    if not observations:
        raise InputError(f"the observation holds nothing but the {MASK!r}. Add a key that describes the state.")
    actions = flatten_space(action_space, ACTION)
    source: MaskSource = None
    if use_masks and any(leaf.categorical for leaf in actions.values()):
        if len(observations) < len(leaves):
            source = "observation"
        elif MASK in info:
            source = "info"
        elif has_method:
            source = "method"
    elif use_masks and len(observations) < len(leaves):
        raise InputError(f"the observation has an {MASK!r}, but no action is discrete. Set use_action_masks=False.")
    return Spaces(observations, actions, masked=source is not None), source


def mask_reader(env: Any, source: MaskSource) -> Callable[[Any, Any], Any]:
    """A function from an observation and its info to the mask."""
    if source == "method":
        method = attribute(env, "action_masks")
        return lambda observation, info: method()
    return lambda observation, info: (read_info(info) if source == "info" else observation).get(MASK)


def read_number(name: str, value: Any, advice: str = "") -> float:
    array = as_numbers(value)
    if array is None or array.size != 1:
        raise InputError(f"{name} is {value!r:.80}, but must be one number.{advice * (array is not None)}")
    return float(array.item())


def read_reward(value: Any) -> float:
    if isinstance(value, _PLAIN_NUMBERS):
        reward = float(value)
    else:
        reward = read_number("the reward", value, " Weigh its parts into one, in the environment or in a wrapper.")
    if not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
        raise InputError(f"the reward is {reward}, but must be a finite float32.")
    return reward


def usable_reward(value: Any) -> float | None:
    """The reward, or None if a wrapper has yet to repair it. The runner refuses what no wrapper repairs."""
    if isinstance(value, float) and -LARGEST_REWARD <= value <= LARGEST_REWARD:
        return float(value)
    try:
        return read_reward(value)
    except InputError:
        return None


def read_metrics(info: Mapping[str, Any], logged: Collection[str]) -> dict[str, float]:
    """The metrics of an episode, from the info of its last step."""
    metrics = {}
    for key in SUCCESS_KEYS:
        if key in info:
            with suppress(ValueError):  # nobody asked for it, so it may be anything
                metrics["success"] = read_number(key, info[key])
    for key in logged:
        if key in info:
            metrics[key] = read_number(f"the info {key!r}", info[key])
        else:  # some environments report a key in some episodes only
            hint = info_hint(key, info)
            warnings.warn(f"logged_info: an episode ended without {key!r} in its info. {hint}", stacklevel=1)
    return metrics


def info_hint(key: str, present: Collection[Any]) -> str:
    """A sentence on the keys that an info has, for one that it lacks."""
    return suggest(key, map(str, present)) if present else "It is empty."


def describe(error: BaseException) -> str:
    """Our own message, or an environment's exception with the user's line."""
    if isinstance(error, InputError | RunError):
        return str(error)
    line = users_line(error)
    return f"it raised {type(error).__name__}: {error}" + (f"\n{line}" if line else "")


def failure(index: int, step: int, error: BaseException) -> RunError:
    moment = f"step {step} of its episode" if step else "reset"
    return RunError(f"environment {index}, {moment}: {describe(error)}")
