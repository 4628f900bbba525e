"""Find run directories and read them as data: JSON and CSV only."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from ...errors import InputError
from .metrics_file import read_metrics

MOST_MEGABYTES = {".json": 16, ".csv": 1000}
NO_RUNS = "holds no coach_lite run."
Content = TypeVar("Content")
JSON_OBJECT = TypeAdapter(dict[str, JsonValue])


class Identity(BaseModel, strict=True):
    """run.json"""

    format: Literal[1]
    name: str
    level: str
    seed: int
    label: str | None = None
    device: str = ""
    versions: dict[str, Any] = {}
    graph: str = ""


class Result(BaseModel):
    """result.json"""

    evaluation_return: float | None


@dataclass(eq=False)
class Run:
    directory: Path
    identity: Identity
    settings: dict[str, str]
    """Every setting but the level, as text by dotted path."""
    metrics: dict[str, np.ndarray]
    finished: bool
    score: float | None
    """The final evaluation return. No value from the middle of training stands in for it."""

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
    left_out = [item for item in found if isinstance(item, LeftOut)]
    if skip:
        left_out = [item for item in left_out if not (_empty(item) and item.directory.resolve() == skip.resolve())]
    return [item for item in found if isinstance(item, Run)], left_out


def _search(directory: Path, seen: set[Path]) -> list[Run | LeftOut]:
    if directory.resolve() in seen:
        return []
    seen.add(directory.resolve())
    try:
        if (directory / "run.json").exists():
            return [_read_run(directory)]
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


def _read_run(directory: Path) -> Run:
    identity = _read(directory / "run.json", lambda path: Identity.model_validate(_json(path)))
    settings = dict(_flatten(_read(directory / "parameters.json", _json), ""))
    if "agent_params.type" not in settings:
        raise InputError("parameters.json: there are no agent_params, so these are not a run's settings.")
    settings.pop("env_params.level", None)

    # The result is looked for first: once it exists, the metrics are complete.
    finished, score = (directory / "result.json").exists(), None
    if finished:
        score = _read(directory / "result.json", lambda path: Result.model_validate(_json(path))).evaluation_return
    metrics = {}
    if finished or (directory / "metrics.csv").exists():
        metrics = _read(directory / "metrics.csv", lambda path: read_metrics(path, growing=not finished))
    return Run(directory, identity, settings, metrics, finished, score if math.isfinite(score or 0) else None)


def _read(path: Path, parse: Callable[[Path], Content]) -> Content:
    if not path.is_file():
        raise InputError(f"{path.name} is missing.")
    if path.stat().st_size > MOST_MEGABYTES[path.suffix] * 1e6:
        raise InputError(f"{path.name} is over the limit of {MOST_MEGABYTES[path.suffix]} MB.")
    try:
        return parse(path)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join([path.name, *map(str, problem["loc"][:1]), problem["msg"]])) from None
    except ValueError as error:
        raise InputError(f"{path.name}: {str(error).strip()}") from None


def _json(path: Path) -> dict[str, JsonValue]:
    return JSON_OBJECT.validate_json(path.read_text(encoding="utf-8-sig"))


def _flatten(value: JsonValue, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flatten(item, f"{path}.{key}" if path else key)
    else:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
