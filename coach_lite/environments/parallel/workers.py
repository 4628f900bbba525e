"""Worker processes: each steps a `Shard` of the environments in memory that it shares with the main process.

A worker is a fresh interpreter. A fork is unsafe beside threads and CUDA, and multiprocessing's spawn runs the main
script again, which would import torch in every worker and start an unguarded script's training anew.
"""

import mmap
import os
import subprocess
import tempfile
from contextlib import suppress
from typing import Any, Protocol

from ...errors import RunError
from ...system.processes import describe_exit, kill_group, start_interpreter
from .channel import Channel
from .worker_main import CLOSING_SECONDS, serve
from .worker_payload import WorkerPayload

_WORKER_FLAG = "COACH_LITE_WORKER"


class DeadWorkerError(RunError):
    """A worker process has ended, and its environments with it."""


class Worker(Protocol):
    """Runs the methods of a `Shard` elsewhere. One on another machine also carries its rows of the buffers."""

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call without waiting for it. The call "exit" has no result."""

    def receive(self) -> Any:
        """The result of the call. The first, which needs no `send`, says that the environments are made."""

    def close(self) -> None:
        """Give the worker a moment to exit, and then end it."""


def can_start_workers() -> bool:
    """False within a worker."""
    return _WORKER_FLAG not in os.environ


class SharedMemory:
    """A file without a name, so nothing is left of it however the processes end."""

    def __init__(self) -> None:
        in_memory = hasattr(os, "memfd_create")
        self.file = os.fdopen(os.memfd_create("coach_lite"), "r+b") if in_memory else tempfile.TemporaryFile()  # noqa: SIM115

    def allocate(self, size: int) -> mmap.mmap:
        """Give the file this many bytes, and map them."""
        self.file.truncate(size)
        return mmap.mmap(self.file.fileno(), size)


class ProcessWorker:
    """A `Worker` on this machine, for the environments at `indices`."""

    def __init__(self, payload: WorkerPayload, memory: SharedMemory, num_envs: int, indices: range) -> None:
        self._name = f"the worker for environment {', '.join(map(str, indices))}"
        self._steps = 0
        environment = {"OMP_NUM_THREADS": "1", **os.environ, _WORKER_FLAG: "1"}
        files = [memory.file.fileno()]
        self.process, connection = start_interpreter(serve, os.getpid(), environment=environment, files=files)
        self._channel = Channel(connection)
        self.send("make", payload, num_envs, indices)

    def send(self, method: str, *arguments: Any) -> None:
        self._steps += method == "step"
        with suppress(OSError):  # `receive` reports a dead worker
            self._channel.send((method, arguments))

    def receive(self) -> Any:
        try:
            while not self._channel.wait():
                if self.process.poll() is not None:  # a process that it forked may keep the connection open
                    raise EOFError
            result, problem = self._channel.connection.recv()
        except (EOFError, OSError):
            self.close()
            cause = describe_exit(self.process.returncode)
            raise DeadWorkerError(
                f"{self._name} {cause} at step {self._steps} since it started. Set num_workers=0 to debug it."
            ) from None
        if problem:
            message, details, named = problem
            raise RunError(message if named else f"{self._name}: {message}") from RuntimeError(details)
        return result

    def close(self) -> None:
        self._channel.connection.close()
        try:
            self.process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            kill_group(self.process.pid)
            self.process.wait()
