"""What may differ when a run is resumed, and what must be said about it."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..loop.counters import unit_of
from ..loop.role import unit_prefix
from ..loop.settings import USUAL_EVALUATION_ENVS, RunParameters
from ..loop.trainer import Trainer
from ..parameters import as_json, as_untyped_json
from ..secrets.settings import anonymous, filled_from, placeholders, stands_for
from .run_directory import PARAMETERS, read_facts, read_json

PLATFORM = "manner"
"""The key under which a checkpoint names the device, the threads, the execution and the version of torch."""
_MOST_LISTED = 16
_FREE_SETTINGS = (
    "name",
    "schedule_params.improve_steps.num_steps",
    "env_params.num_workers",
    "evaluation_env_params.num_workers",
    "checkpoint_params",
    "preset_validation_params",
    "vis_params.tensorboard",
    "vis_params.wandb",
    "vis_params.mlflow",
    "vis_params.print_networks_summary",
)


def check_same_run(path: Path, params: RunParameters, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse settings other than the run's own, and any difference between `before` and `now`. Secrets may differ."""
    changed = changed_settings(read_json(path / PARAMETERS), params, is_untyped=read_facts(path)["format"] == 1)
    if changes := [*_differences(before, now, ""), *changed]:
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(f"cannot resume {path} with other settings:{listed}\nUndo them, or start a new run.")


def changed_settings(stored: dict[str, Any], params: RunParameters, is_untyped: bool) -> list[str]:
    """A line for each setting that may not differ and does. One added since `stored` was written had its default.

    A run from when evaluation always opened copies of its own goes on doing so, which is noted in `params`.
    """
    schedule = params.schedule_params
    if stored["schedule_params"].get("num_evaluation_envs") == USUAL_EVALUATION_ENVS:
        schedule.num_evaluation_envs = schedule.num_evaluation_envs or USUAL_EVALUATION_ENVS
    if "batch_next_step" not in stored["env_params"]:
        params.env_params.model_fields_set.discard("batch_next_step")
        params.env_params.keep_stored_behaviour()
    present = as_json(params)
    stored = filled_from(stored, present)
    changed = _changes_in_form(stored, present, as_json)
    if changed and is_untyped:
        changed = _changes_in_form(stored, as_untyped_json(params), as_untyped_json)
        changed = [change for change in changed if ".flatten_input:" not in change]  # most often it has no effect
    return changed


def _changes_in_form(stored: Any, present: Any, form: Callable[[RunParameters], Any]) -> list[str]:
    with suppress(InputError):  # a tree that these classes cannot read has differences to show anyway
        stored = form(RunParameters.from_stored(stored))
    return list(_differences(anonymous(stored), anonymous(present), ""))


def doubtful_secrets(stored: Any, present: Any) -> Iterator[str]:
    """A notice for each new value that is hidden only because an environment variable held it."""
    before = {path: found["check"] for path, found in placeholders(stored)}
    for path, found in placeholders(present):
        if found["check"] and before.get(path) not in (None, found["check"]):
            yield f"{path} has another value than before. It comes from {found['variable']}, and is taken for a key."


def _differences(before: Any, now: Any, location: str) -> Iterator[str]:
    if location in _FREE_SETTINGS:
        return
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, dict) and isinstance(now, dict):
        shared = [key for key in before if key in now]
        if before.get("type") != now.get("type"):
            yield f"{location or 'type'}: {before.get('type')} before, {now.get('type')} now"
            return
        if shared != [key for key in now if key in before]:  # filters run in their order
            yield f"{location}: in the order {list(before)} before, {list(now)} now"
        for key in before | now:
            yield from _differences(before.get(key, ...), now.get(key, ...), f"{location}.{key}".lstrip("."))
    elif before != now and not (stands_for(before, now) or stands_for(now, before)):
        old, new = ("absent" if value is ... else json.dumps(value) for value in (before, now))
        yield f"{location}: {old:.100} before, {new:.100} now"


def check_length(path: Path, params: RunParameters, notes: dict[str, Any]) -> None:
    """Refuse a length that the checkpoint is already past. The last step of a run may overshoot its own length."""
    length, counters = params.schedule_params.improve_steps, notes["trainer"]["counters"]
    unit = unit_of(length)
    if not counters["heating_up"] and length.num_steps < min(counters[unit], notes["length"]):
        heatup = counters.get(f"heatup_{unit}", 0)
        raise InputError(
            f"{path} has already done {heatup + counters[unit]:,} {unit}, so it cannot end at"
            f" {heatup + length.num_steps:,}. Ask for at least as many, or start a new run."
        )


def caveats(trainer: Trainer, notes: dict[str, Any], platform: dict[str, Any], restarted: list[int]) -> Iterator[str]:
    """Every way in which the restored trainer will depart from an unbroken run."""
    reasons = [
        f"{name} was {notes[PLATFORM][name]}, and is now {value}"
        for name, value in platform.items()
        if notes[PLATFORM].get(name, value) != value
    ]
    which = f"the environments {restarted}" if len(restarted) <= _MOST_LISTED else f"{len(restarted):,} environments"
    reasons += [f"the episodes of {which} had to restart"] * bool(restarted)
    if unsaved := notes["trainer"].get("unsaved"):
        reasons.append(f"checkpoints do not hold what had changed in Python: {', '.join(unsaved)}")
    if reasons:
        yield f"The resume is not exact: {'; '.join(reasons)}."
    step = 0 if trainer.counters.heating_up else trainer.counters.steps
    for unit in trainer.units.values():
        total = unit.schedules.total
        for name, part in unit.schedules.by_path.items() if total is not None else ():
            before, now = part.schedule.value(step, notes["length"]), part.schedule.value(step, total)
            if before != now:
                setting, jump = unit_prefix(unit.name) + name.rpartition(".")[2], f"from {before:.3g} to {now:.3g}"
                yield f"The schedule of {setting} stretches over the new length: it jumps {jump}."
