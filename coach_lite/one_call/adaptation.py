"""Adapts a preset, which was written for one task and one length, to another."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium

from ..agents.settings import AgentParameters
from ..environments.games.settings import PettingZooEnvironment
from ..environments.gym import GymVectorEnvironment
from ..errors import InputError
from ..loop.settings import PresetValidationParameters
from ..offline.batch_graph_manager import BatchRLGraphManager
from ..overrides import set_setting, settings_in
from ..references import SHIPPED_PRESETS
from ..runs.graph_manager import BasicRLGraphManager, GraphManager
from ..runs.presets import load_preset
from ..schedules import LinearSchedule
from ..units import EnvironmentSteps

_HEATUP = "schedule_params.heatup_steps.num_steps"
_EVALUATION_PERIOD = "schedule_params.steps_between_evaluation_periods.num_steps"
_MOST_EVALUATIONS = 25  # at ten episodes of 1,000 steps each, a quarter as many steps as a million of training


def on_environment(preset: Any, env: Any) -> GraphManager:
    """The preset's graph manager with `env` as its environment, and without what was only true of its own."""
    manager = _graph_manager(preset, env)
    if env is None or (isinstance(env, str) and env == manager.env_params.level):
        return manager
    manager.preset_validation_params = PresetValidationParameters()
    is_shipped = manager._preset is not None and manager._preset.parent == SHIPPED_PRESETS.resolve()
    has_wrappers = GymVectorEnvironment | PettingZooEnvironment
    if is_shipped and isinstance(preset, str | Path) and isinstance(manager.env_params, has_wrappers):
        manager.env_params.wrappers, manager.env_params.additional_simulator_parameters = [], {}
    return manager.override(level=env)


def _graph_manager(preset: Any, env: Any) -> GraphManager:
    if isinstance(preset, str) and preset in gymnasium.registry and not Path(preset).is_file():
        raise InputError(f"the preset comes first and the environment second, as in cl.train('ppo_trl', {preset!r}).")
    if isinstance(preset, str | Path):
        return load_preset(preset)
    if isinstance(preset, GraphManager):
        return preset.revalidated()
    if isinstance(preset, type) and issubclass(preset, AgentParameters):
        raise InputError(f"the preset is the class {preset.__name__}. Give an instance: {preset.__name__}().")
    if not isinstance(preset, AgentParameters):
        raise InputError(
            "the first argument must be a preset's name or file, a graph manager or agent parameters, but got a"
            f" {type(preset).__name__}. The environment comes second, as in cl.train('ppo_trl', env)."
        )
    if preset.dataset() and (env is None or preset.component().needs_logged_data):
        return BatchRLGraphManager(agent_params=preset).revalidated()
    if env is None:
        raise InputError("agent parameters name no environment. Give one, as in cl.train(agent, 'CartPole-v1').")
    return BasicRLGraphManager(agent_params=preset, env_params=GymVectorEnvironment()).revalidated()


def with_length(
    manager: GraphManager, settings: dict[str, Any], steps: int | None, stored: dict[str, Any] | None
) -> tuple[GraphManager, list[str]]:
    """A copy with these settings and this total of steps, and a line on each count that was fitted to the total.

    A count that `settings` gives is left alone. A run that is resumed keeps those of its `stored` settings.
    """
    manager, notes = manager.override(settings), []
    if any("improve_steps" in path.split(".") for path in settings) and steps is not None:
        raise InputError("steps and improve_steps both set the length. Give only one.")
    for path, count in _counts(manager):
        if any(f".{given}." in f".{path}." for given in settings):
            continue
        if stored:
            set_setting(manager, path, _stored_count(stored, path, count))
        elif steps and steps > 0 and (fitted := _fitted(manager, path, count, steps)) != count:
            set_setting(manager, path, fitted)
            notes.append(f"To fit {steps:,} steps, {path.removesuffix('.num_steps')} is {fitted:,}, not {count:,}.")
    return manager.override(steps=steps), notes


def _counts(manager: GraphManager) -> Iterator[tuple[str, int]]:
    """The counts of steps that were chosen for the preset's own length. The heat-up comes first."""
    schedule = manager.schedule_params
    if isinstance(schedule.heatup_steps, EnvironmentSteps):
        yield _HEATUP, schedule.heatup_steps.num_steps
    if type(period := schedule.steps_between_evaluation_periods) is type(schedule.improve_steps):
        assert period is not None
        if isinstance(period, EnvironmentSteps) or isinstance(manager, BatchRLGraphManager):
            yield _EVALUATION_PERIOD, period.num_steps
    for path, value in list(settings_in(getattr(manager, manager.agents_setting), manager.agents_setting)):
        is_piece = ".schedules." in path  # a piece of a longer schedule, with a duration of its own
        if isinstance(value, LinearSchedule) and value.decay_steps and not is_piece:
            yield f"{path}.decay_steps", value.decay_steps


def _fitted(manager: GraphManager, path: str, count: int, steps: int) -> int:
    """The count, changed only as far as it would not fit the run."""
    heatup, own_length = manager.schedule_params.heatup_steps, manager.schedule_params.improve_steps
    if path == _HEATUP:
        return min(count, max(steps // 2, manager.shortest_heatup))
    length = max(steps - heatup.num_steps if isinstance(heatup, EnvironmentSteps) else steps, 1)
    if path == _EVALUATION_PERIOD:
        return max(count, length // _MOST_EVALUATIONS) if length > own_length.num_steps else count
    was_meant_to_end = count <= own_length.num_steps or not isinstance(own_length, EnvironmentSteps)
    return min(count, length) if was_meant_to_end else count


def _stored_count(tree: Any, path: str, default: int) -> int:
    """The count that the run had, if fitting can have made it from the preset's."""
    try:
        for key in path.split("."):
            tree = tree[int(key) if isinstance(tree, list) else key]
    except (LookupError, TypeError, ValueError):
        return default  # the run had other settings, which resuming reports
    if not isinstance(tree, int):
        return default
    return max(tree, default) if path == _EVALUATION_PERIOD else min(tree, default)
