"""Keeps the questions to a set of workers and their answers in step, even after a failure."""

from contextlib import suppress
from typing import Any

from ...errors import RunError
from .workers import Worker


class WorkerGroup:
    """The workers of one vector environment. Their answers are read in their order."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self._busy: list[Worker] = []
        """Those whose answer has not been read."""

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call in every worker."""
        while self._busy:  # an earlier failure left these answers unread
            with suppress(RunError):
                self.receive()
        for worker in self.workers:
            worker.send(method, *arguments)
            self._busy.append(worker)

    def receive(self) -> Any:
        """The next worker's answer. If Ctrl-C ends the wait, that answer is still to come."""
        try:
            answer = self._busy[0].receive()
        except RunError:
            del self._busy[0]
            raise
        del self._busy[0]
        return answer

    def everywhere(self, own_shard: Any, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every shard at once, and join the results in the order of the environments."""
        self.send(method, *arguments)
        results = list(getattr(own_shard, method)(*arguments))
        for _ in self.workers:
            results += self.receive()
        return results

    def close(self) -> None:
        self._busy.clear()
        for worker in self.workers:
            worker.send("exit")  # so that they wind down together
        while self.workers:
            self.workers.pop().close()
