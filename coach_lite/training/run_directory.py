"""The files of one run. No other process may use them meanwhile, and an existing run is never overwritten."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ..errors import InputError
from .metrics import Row, as_csv, columns_of

FORMAT = 1
RUN, PARAMETERS, METRICS, RESULT, LOCK = "run.json", "parameters.json", "metrics.csv", "result.json", ".lock"
# These do not change what is learned, so a resumed run may change them.
_FREE_SETTINGS = ("schedule_params.improve_steps.num_steps", "checkpoint_params", "preset_validation_params", "name")


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def new_run_path(name: str) -> Path:
    """Claims an unused folder under runs/."""
    stem = Path("runs") / re.sub(r"[^\w-]", "_", name) / time.strftime("%Y-%m-%d_%H-%M-%S")
    stem.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = stem if number == 1 else stem.with_name(f"{stem.name}_{number}")
        try:
            path.mkdir()
            break
        except FileExistsError:
            continue
    return path


def check_unused(path: Path, resume: bool) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder for the run.")
    if (path / RUN).exists():
        if not resume:
            raise InputError(f"{path} already holds a run. Choose another folder, or continue it with --resume.")
    elif path.exists() and any(item.name not in (LOCK, f".{RUN}.partial") for item in path.iterdir()):
        raise InputError(f"{path} holds files that are not a run. Choose a new or empty folder.")


class RunDirectory:
    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path
        check_unused(path, resume)
        self._lock = FileLock(path / LOCK, blocking=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another process is using {path}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}.") from error
        self._columns: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def write_json(self, name: str, content: Any) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=2) + "\n")

    def write_metrics(self, rows: list[Row]) -> None:
        self._columns = columns_of(rows)
        write_atomically(self.path / METRICS, as_csv(self._columns, rows))

    def append_metrics(self, rows: list[Row]) -> None:
        """Add the last of `rows` to the file, which is written anew only if that brings a new column."""
        if rows[-1].keys() - self._columns:
            self.write_metrics(rows)
        else:
            with (self.path / METRICS).open("a", encoding="utf-8", newline="") as file:
                file.write(as_csv(self._columns, rows[-1:], header=False))


def check_same_settings(path: Path, settings: dict[str, Any], seed: int) -> None:
    """Refuse to resume with settings other than the run's own."""
    run = read_json(path / RUN)
    if run.get("format", 0) > FORMAT:
        raise InputError(
            f"{path} has format {run['format']}, but this version reads up to {FORMAT}. Upgrade coach_lite."
        )
    changes = [f"seed: {run['seed']} before, {seed} now"] * (run["seed"] != seed)
    if (path / PARAMETERS).exists():
        changes += _differences(read_json(path / PARAMETERS), settings, "")
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(f"cannot resume {path} with other settings:{listed}\nUndo them, or start a new run.")


def _differences(before: Any, now: Any, location: str) -> Iterator[str]:
    if location in _FREE_SETTINGS:
        return
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, dict) and isinstance(now, dict) and list(before) == list(now):
        for key in before:
            yield from _differences(before[key], now[key], f"{location}.{key}".lstrip("."))
    elif before != now or isinstance(before, dict):
        yield f"{location}: {json.dumps(before):.100} before, {json.dumps(now):.100} now"
