"""Puts an environment, however it is given, in the place of a preset's."""

from typing import Any

from ..environments.base import EnvironmentParameters
from ..environments.given_objects import ARGUMENTS, is_description
from ..environments.kinds import with_any_level
from ..loop.settings import RunParameters


def replace_level(params: RunParameters, level: Any) -> None:
    """Give `params` another level. An evaluation that had the same level as training keeps doing so."""
    before, evaluation = params.env_params, params.evaluation_env_params
    params.env_params = now = with_any_level(before, level)
    if evaluation is not None and _is_same(evaluation.level, before.level):
        following = with_any_level(evaluation, level if callable(level) else now.level)
        if _own_arguments(evaluation, before) <= _arguments(following).keys():  # or it would be scored as it trains
            params.evaluation_env_params = following


def _is_same(first: Any, second: Any) -> bool:
    """Two objects may have the same description, as instances for training and for testing do."""
    return not is_description(first) and (first is second or (isinstance(first, str) and first == second))


def _arguments(env: EnvironmentParameters) -> dict[str, Any]:
    return getattr(env, ARGUMENTS, {})


def _own_arguments(evaluation: EnvironmentParameters, training: EnvironmentParameters) -> set[str]:
    """The names of the arguments in which evaluation differs from training."""
    shared = _arguments(training)
    return {name for name, value in _arguments(evaluation).items() if not _is_equal(value, shared.get(name, ...))}


def _is_equal(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except (ValueError, RuntimeError):  # arrays, tables and tensors have no one answer
        return False
