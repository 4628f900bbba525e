"""The files of one run. No other process may use them meanwhile, and an existing run is never overwritten."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..sb3_names import HOW_TO_IMPORT
from ..system.files import move, portable_name

FORMAT = 2
UNITS = "units"
"""The entry of run.json that describes each policy, in a run whose policies have names."""
RUN, PARAMETERS, METRICS, RESULT, LOCK = "run.json", "parameters.json", "metrics.csv", "result.json", ".lock"
FAILURE = "failure.json"
_BYSTANDER = re.compile(
    r".*\.(log|out|err)|(log|stdout|stderr).*\.txt|\.git(ignore|keep)|lost\+found|\.DS_Store|desktop\.ini|Thumbs\.db"
)
"""What a shell, a job scheduler or the system may put in the folder before the run starts."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    move(partial, path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}. Restore the file, or use another run.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object. Restore the file, or use another run.")
    return content


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, but this version reads up to {FORMAT}. Upgrade coach_lite.")


def read_facts(path: Path) -> dict[str, Any]:
    """The run.json of a run that this version can read."""
    if not (path / RUN).is_file():
        if path.suffix == ".zip" or Path(f"{path}.zip").is_file():  # Stable-Baselines3 adds the ending by itself
            raise InputError(f"{path} is not a run's folder. Unpack a run that was zipped. {HOW_TO_IMPORT}")
        raise InputError(f"{path} is not a run: it has no {RUN}. Give the folder that --out named.")
    facts = read_json(path / RUN)
    if isinstance(facts.get("format"), int):
        check_format(path, facts["format"])
    policies = UNITS if UNITS in facts else "spaces"
    for name, kind in {"format": int, "seed": int, "threads": int, "device": str, policies: dict}.items():
        if not isinstance(facts.get(name), kind):
            raise InputError(f"{path / RUN} has no valid {name!r}. Restore the file, or use another run.")
    return facts


def new_run_path(name: str) -> Path:
    """Claims an unused folder under runs/."""
    stem = Path("runs") / portable_name(re.sub(r"[^\w-]", "_", name)) / time.strftime("%Y-%m-%d_%H-%M-%S")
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
    elif path.exists() and (others := sorted(item.name for item in path.iterdir() if not _may_precede_run(item.name))):
        raise InputError(f"{path} holds files that are not a run, such as {others[0]}. Choose a new or empty folder.")


def _may_precede_run(name: str) -> bool:
    return name in (LOCK, f".{RUN}.partial") or bool(_BYSTANDER.fullmatch(name))


@contextmanager
def locked(path: Path, name: str = LOCK) -> Iterator[None]:
    """Hold the folder. The system lets go of it when this process ends, however it ends."""
    lock = FileLock(path.absolute() / name, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is using {path}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}. Choose another folder.") from error
    try:
        yield
    finally:
        lock.release()
