"""Keeps one compiled library for each recording in a cache on disk, and loads it."""

import atexit
import ctypes
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from ..recording import Recording, Step
from .builder_process import LIBRARY, PROGRAM, Job
from .head_start import take_builder
from .toolchain import Toolchain, find_toolchain
from .variables import cache_directory, inductor_variables

_BUILDER = (
    "compiler/cpu/**/*.py",
    "compiler/draws.py",
    "compiler/mutations.py",
    "compiler/recording.py",
    "torch_internals/*.py",
)
_PASSING_TROUBLE = re.compile(
    r"No space left on device|Disk quota exceeded|Input/output error|Too many open files"
    r"|Resource temporarily unavailable|\b[Kk]illed\b|Terminated signal|terminated abruptly"
    r"|MemoryError|out of memory|Cannot allocate memory|can't allocate memory|memory exhausted"
)


def compile_recordings(recordings: Mapping[str, Recording], say: Callable[[str], None]) -> dict[str, Step]:
    """A program for each recording that compiles. `say` is told why the others do not.

    Raises `NoCompilerError` where nothing can be compiled.
    """
    toolchain = find_toolchain()
    threads = torch.get_num_threads() if toolchain.has_openmp else 1
    setting = [threads, toolchain.identity, *_builder_identity()]
    entries = {name: cache_directory() / _key(recording, setting) for name, recording in recordings.items()}
    passing_trouble = ""
    if missing := [name for name, entry in entries.items() if not _is_settled(entry)]:
        folder = _folder_for_new_entries(say)
        if threads < torch.get_num_threads():
            say(f"Compiled steps use one thread, since {toolchain.compiler} has no OpenMP that torch can share.")
        entries |= {name: folder / entries[name].name for name in missing}
        try:
            passing_trouble = _build({entries[name]: recordings[name] for name in missing}, threads, toolchain, folder)
        except OSError as error:
            passing_trouble = str(error)
    compiled: dict[str, Step] = {}
    for name, entry in entries.items():
        recording = recordings[name]
        failure = f"The {name} step is replayed, which is slower, because it did not compile"
        if _is_whole(entry):
            compiled[name] = recording.replaying(load((entry / PROGRAM).read_text(), entry / LIBRARY, recording.inputs))
        elif _log(entry).exists():
            say(f"{failure}. See {_log(entry)}, and delete that file to try again.")
        else:
            say(f"{failure} this time ({passing_trouble}). The next run tries again.")
    return compiled


def load(program: str, library: Path, inputs: list[Tensor]) -> Callable[[], None]:
    names: dict[str, Any] = {}
    exec(program, names)
    return names["bind"](inputs, ctypes.CDLL(str(library)))


def _key(recording: Recording, setting: list[object]) -> str:
    """Covers all that shapes a library. Leaving something out would allow a stale entry."""
    return hashlib.sha256(json.dumps([recording.source, recording.signature, setting]).encode()).hexdigest()[:32]


def _builder_identity() -> list[object]:
    package = Path(__file__).parents[2]
    code = b"".join(file.read_bytes() for pattern in _BUILDER for file in sorted(package.glob(pattern)))
    return [hashlib.sha256(code).hexdigest(), inductor_variables()]


def _checksum(entry: Path) -> str:
    return hashlib.sha256((entry / LIBRARY).read_bytes() + (entry / PROGRAM).read_bytes()).hexdigest()


def _is_whole(entry: Path) -> bool:
    """An entry names its checksum, since loading a library that a crash cut short would kill the process."""
    return all((entry / name).exists() for name in (LIBRARY, PROGRAM)) and (entry / _checksum(entry)).exists()


def _log(entry: Path) -> Path:
    """Exists if the entry failed to compile, and would do so again."""
    return entry.with_suffix(".log")


def _is_settled(entry: Path) -> bool:
    return _is_whole(entry) or _log(entry).exists()


def _folder_for_new_entries(say: Callable[[str], None]) -> Path:
    try:
        cache_directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_directory()).close()
    except OSError as error:
        problem = f"The cache {cache_directory()} cannot be written: {error.strerror}."
        say(f"Compiling, which takes about ten seconds. {problem} Set COACH_LITE_CACHE to keep the result.")
        return _temporary_cache()
    say(f"Compiling, which takes about ten seconds. Later runs reuse the result from {cache_directory()}.")
    return cache_directory()


@cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="coach_lite_")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _build(recordings: Mapping[Path, Recording], threads: int, toolchain: Toolchain, cache_folder: Path) -> str:
    """Give each entry its library or its log. If passing trouble, such as a full disk, prevents that, name it."""
    with ExitStack() as stack:
        for entry in sorted(recordings):  # runs that need the same library wait for one another, and compile it once
            stack.enter_context(FileLock(entry.with_suffix(".lock")))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder)))
        jobs = {
            entry: Job(recording.source, recording.signature, threads, scratch / entry.name)
            for entry, recording in recordings.items()
            if not _is_settled(entry)
        }
        if not jobs:
            return ""
        output = _run_builder(list(jobs.values()), toolchain, cache_folder)
        trouble = _PASSING_TROUBLE.search(output)
        for entry, job in jobs.items():
            if (job.folder / PROGRAM).exists():
                (job.folder / _checksum(job.folder)).touch()
                shutil.rmtree(entry, ignore_errors=True)
                job.folder.rename(entry)
            elif not trouble:
                _log(entry).write_text(output)
        return trouble[0] if trouble else ""


def _run_builder(jobs: list[Job], toolchain: Toolchain, cache_folder: Path) -> str:
    """Returns what the builder has printed."""
    for job in jobs:
        job.folder.mkdir()
    with ThreadPoolExecutor(1) as beside, closing(take_builder()) as builder:
        # If this fails, the builder meets the same error and reports it.
        beside.submit(toolchain.precompile_header, cache_folder)
        builder.send(jobs, toolchain, cache_folder)
        return builder.wait()
