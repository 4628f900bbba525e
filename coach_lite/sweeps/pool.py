"""Keeps a number of cores busy with jobs, and stops them in good order."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any

from ..cluster.connection import cluster_cores, connected
from ..errors import InputError, RunError
from ..resources import allowed_cores, usable_cores
from ..runs.signals import DeferredSignals
from .cores import cores_to_pin
from .events import Event
from .job_process import train
from .jobs import Job
from .launcher import Launcher
from .supervisor import Command


class Pool(ExitStack):
    """Runs jobs on this machine's cores or, given an address in `ray`, on a cluster's."""

    def __init__(self, cores: int | None, ray: str | None, device: str) -> None:
        super().__init__()
        if cores is not None and cores < 1:
            raise InputError(f"the number of cores must be at least 1, but got {cores}.")
        if cores and ray is None and cores > usable_cores():
            raise InputError(f"{cores} cores are more than the {usable_cores()} that this process may use. Give fewer.")
        if ray is not None and device != "cpu":
            raise InputError(f"runs on Ray train on the CPU, not on {device!r}. Leave --device out.")
        self.stopping = False
        self.size, self.local_size = cores or allowed_cores(), min(cores or usable_cores(), allowed_cores())
        self._thread = threading.local()
        self._cluster = None
        with ExitStack() as stack:
            self._launcher = stack.enter_context(closing(Launcher()))
            if ray is not None:
                stack.enter_context(connected(ray))
                from .ray_tasks import RayRunner

                self._cluster, self.size = RayRunner(), cores or cluster_cores()
            self.push(stack.pop_all())

    def ask(self, function: Callable[..., None], *arguments: Any) -> list[Any]:
        """All that a function emits, in a process on this machine."""
        return list(self._launcher.call(function, *arguments))

    def train(self, job: Job) -> "closing[Generator[Event, None, None]]":
        """The job's events, for use within `each`. Leaving the block ends the run at once."""
        if self.stopping:
            raise RunError("it was stopped.")
        return closing(self._events(job))

    def _events(self, job: Job) -> Generator[Event, None, None]:
        try:
            yield from self._cluster.train(job) if self._cluster else self._launcher.call(train, job, self._thread.core)
        except RunError as error:
            if not self.stopping:
                job.note_failure(str(error))
            raise

    def each[Item](self, work: Callable[[Item], None], items: Iterable[Item], count: int, local: bool = False) -> None:
        """Call `work` on the `count` items, from one thread for each core. Only one thread at a time draws an item."""
        remaining, lock = iter(items), threading.Lock()

        def serve(core: int | None) -> None:
            self._thread.core = core
            while not self.stopping:
                with lock:
                    item = next(remaining, None)
                if item is None:
                    return
                work(item)

        cores = cores_to_pin(min(self.local_size if local else self.size, count))
        with ThreadPoolExecutor(max(len(cores), 1)) as threads, DeferredSignals() as signals:
            running = {threads.submit(serve, core) for core in cores}
            try:
                while running:
                    done, running = wait(running, 0.2, FIRST_EXCEPTION)
                    if signals.received and not self.stopping:
                        self._stop(Command.STOP)
                    if not signals.received:
                        for future in done:
                            future.result()
            except BaseException:
                self._stop(Command.KILL)
                raise
        if signals.received:
            raise RunError("stopped. Repeat the command to continue.")

    def _stop(self, command: Command) -> None:
        self.stopping = True
        self._launcher.send_to_all(command)
        if self._cluster:
            self._cluster.cancel_all()
