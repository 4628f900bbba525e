"""Tries a variant before any run starts, in a process of its own, and finds out what its runs will need."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...loading import blaming_users_code
from ...training.run_directory import PARAMETERS, RESULT, RUN, check_unused, read_facts, read_json
from .forking import Emit
from .jobs import Variant
from .user_files import used_files, watching_reads

_LONGEST_NAME = 100


@dataclass
class Checked:
    name: str
    level: str
    settings: str
    """The resolved settings, as JSON."""
    graph: str
    """Equal for variants that differ only in real numbers, which most likely share their compiled steps."""
    folders: dict[int, Path]
    """The run directory of each seed."""
    results: dict[int, dict[str, Any]]
    """Those of the seeds that are finished."""
    files: dict[str, bytes]


def check(emit: Emit, variant: Variant, out: Path | None, seeds: range, caption: str) -> None:
    """Emits `Checked`, or raises. Without `out` it is for a study, which has no earlier runs but needs scores."""
    from ...training.trainer import Trainer

    with watching_reads() as opened:
        manager = variant.manager()
    name, level, settings = manager.name or "run", manager.env_params.level, manager.model_dump_json()
    if out is None and not (level and manager.schedule_params.final_evaluation_episodes):
        raise InputError("a trial would have no score. It needs a level, and final_evaluation_episodes above 0.")
    method = folder_name(", ".join(filter(None, [name, caption])))
    folders = {seed: out / method / folder_name(level) / f"seed_{seed}" for seed in seeds} if out else {}
    results = {seed: result for seed, folder in folders.items() if (result := _earlier(folder, manager, seed))}
    files = {}
    if not out or len(results) < len(seeds):
        with watching_reads() as also, blaming_users_code(), Trainer(manager, seeds[0], variant.device, threads=1):
            files = used_files(variant.preset.parent, opened | also) if variant.preset else {}
    graph = json.dumps(json.loads(settings, parse_float=lambda _: None) | {"name": None})
    emit(Checked(name, level, settings, graph, folders, results, files))


def check_values(emit: Emit, variant: Variant, alternatives: list[dict[str, str]]) -> None:
    """Raises unless the settings take each of the alternatives. They may still not work together."""
    from ...training.overrides import parse_value

    manager = variant.manager()
    for settings in alternatives:
        manager.override({path: parse_value(text) for path, text in settings.items()})


def folder_name(text: str) -> str:
    """The text itself where it is a harmless name, and otherwise the nearest one with a checksum."""
    text = text.replace(", ", ",")
    name = re.sub(r"^[.-]+|[^\w.,=+-]+", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    return name if name == text else f"{name.rstrip('_')}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _earlier(folder: Path, manager: Any, seed: int) -> dict[str, Any] | None:
    """The result of a finished run. Raises if the folder holds anything that this run could not continue."""
    from ...training.resuming import check_same_run

    check_unused(folder, resume=True)
    if not ((folder / RUN).exists() and (folder / PARAMETERS).exists()):
        return None
    check_same_run(folder, manager, {"seed": read_facts(folder)["seed"]}, {"seed": seed})
    before = read_json(folder / PARAMETERS)["schedule_params"]["improve_steps"]["num_steps"]
    if before != (now := manager.schedule_params.improve_steps.num_steps):
        # Schedules stretch over the length, so an extended run is not a sample of the longer one.
        raise InputError(f"{folder} has improve_steps of {before:,}, not {now:,}. Undo that, or use another --out.")
    return read_json(folder / RESULT) if (folder / RESULT).exists() else None
