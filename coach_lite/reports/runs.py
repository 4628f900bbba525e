"""Find run directories and read them as data: JSON and CSV only."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from ..errors import InputError
from ..secrets.messages import redacted
from ..secrets.settings import anonymous
from .change_log import CALLED, ChangeLog, read_changes
from .files import json_object, read_file
from .logged_runs import data_level, is_estimated, without_data_level
from .metrics_file import read_metrics
from .outcomes import Outcome, read_outcome
from .settings import Settings, read_settings
from .users_code import CodeChange, Source, code_settings

NO_RUNS = "holds no coach_lite run."


class Options(BaseModel):
    callbacks: list[str] = []


class Identity(BaseModel, strict=True):
    """run.json"""

    format: Literal[1, 2]
    name: str
    level: str
    seed: int
    label: str | None = None
    start_from: str | None = None
    device: str = ""
    versions: dict[str, Any] = {}
    graph: str = ""
    options: Options = Options()
    source: Source = Source()
    code_changes: list[CodeChange] = []


@dataclass(eq=False)
class Run:
    directory: Path
    identity: Identity
    settings: Settings
    """All that makes it the method that it is."""
    untyped_settings: Settings
    """What format 1 would have stored of them."""
    changes: ChangeLog
    metrics: dict[str, np.ndarray]
    outcome: Outcome

    @property
    def sample(self) -> tuple[str, int]:
        return self.identity.level, self.identity.seed

    def reached(self, axis: str) -> float:
        return float(self.metrics[axis].max()) if axis in self.metrics else 0.0


class LeftOut(NamedTuple):
    directory: Path
    reason: str


def read_runs(directories: Iterable[Path], skip: Path | None = None) -> tuple[list[Run], list[LeftOut]]:
    """The runs in or below `directories`, in the order found, and what could not be used.

    `skip` is a folder that is known not to be a run, and so needs no mention.
    """
    seen: set[Path] = set()
    found = []
    for directory in directories:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory. Give a run, or a folder with runs below it.")
        found += _search(directory, seen)
    runs = [item for item in found if isinstance(item, Run)]
    for run in runs:  # only now, since one run's settings may show that a text of another is secret
        _hide_secrets(run)
    left_out = [item._replace(reason=redacted(item.reason)) for item in found if isinstance(item, LeftOut)]
    if skip:
        left_out = [item for item in left_out if not (_empty(item) and item.directory.resolve() == skip.resolve())]
    return runs, left_out


def _hide_secrets(run: Run) -> None:
    texts = anonymous(run.identity.model_dump(include={"name", "level", "label"}))
    run.identity = run.identity.model_copy(update=texts | {"graph": redacted(run.identity.graph)})
    if run.outcome.cause:
        run.outcome = replace(run.outcome, cause=redacted(run.outcome.cause))


def _search(directory: Path, seen: set[Path]) -> list[Run | LeftOut]:
    if directory.resolve() in seen:
        return []
    seen.add(directory.resolve())
    try:
        if (directory / "run.json").exists():
            return [read_run(directory)]
        folders = sorted(path for path in directory.iterdir() if path.is_dir() and not _hidden(path))
    except (InputError, OSError) as error:
        return [LeftOut(directory, str(error))]
    found = [item for folder in folders for item in _search(folder, seen)]
    if (directory / "metrics.csv").exists():
        foreign = LeftOut(directory, "run.json is missing, so this is damaged or not a coach_lite run.")
        return [foreign, *(item for item in found if not _empty(item))]
    # A tree without runs is named once, at its top.
    return [LeftOut(directory, NO_RUNS)] if not folders or (found and all(map(_empty, found))) else found


def _empty(item: Run | LeftOut) -> bool:
    return isinstance(item, LeftOut) and item.reason == NO_RUNS


def _hidden(path: Path) -> bool:
    return path.name.startswith((".", "__"))


def read_run(directory: Path, with_metrics: bool = True) -> Run:
    identity = read_file(directory / "run.json", lambda path: Identity.model_validate(json_object(path)))
    (settings, untyped), changes = read_settings(directory), read_changes(directory)
    if fingerprint := identity.source.fingerprint:
        has_calls = any(change.path.startswith(CALLED) for change in changes)
        settings |= code_settings(fingerprint, identity.code_changes, has_calls)
    if estimated := is_estimated(settings):
        identity.level = data_level(settings)
        settings, untyped = without_data_level(settings), without_data_level(untyped)
    outcome = read_outcome(directory, estimated)  # before the metrics: once there is a result, they are complete
    metrics = {}
    if with_metrics and (outcome.finished or (directory / "metrics.csv").exists()):
        metrics = read_file(directory / "metrics.csv", lambda path: read_metrics(path, growing=not outcome.finished))
    return Run(directory, identity, settings, untyped, changes, metrics, outcome)
