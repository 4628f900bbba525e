"""Steps a shard of the environments on a machine that shares no memory: its rows travel with each call."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..buffers import StepBuffers
from ..runner import Plan
from .shard import Shard
from .workers import Worker

remote_workers: ContextVar[Callable[[Plan, StepBuffers], list[Worker]] | None] = ContextVar("remote", default=None)
"""While set, this starts the workers of new environments: one for each shard but the first, in order."""


class ShardRows:
    """A shard's part of the buffers, as bytes."""

    def __init__(self, buffers: StepBuffers, indices: range) -> None:
        outcomes = (*buffers.observation.values(), *buffers.next_observation.values(), *buffers.info.values())
        arrays = (buffers.action, *outcomes, buffers.reward, buffers.terminated, buffers.truncated)
        self._views = [array[indices.start : indices.stop].reshape(-1).view(np.uint8) for array in arrays]

    def read(self, only_actions: bool = False) -> list[bytes]:
        return [view.tobytes() for view in self._views[: 1 if only_actions else None]]

    def write(self, contents: list[bytes]) -> None:
        for view, content in zip(self._views, contents, strict=False):
            view[:] = np.frombuffer(content, np.uint8)


class RemoteShard:
    """The worker's end."""

    def __init__(self, plan: Plan, num_envs: int, indices: range) -> None:
        buffers = StepBuffers.allocate(plan.spaces, num_envs)
        self._shard, self._rows = Shard(plan, buffers, indices), ShardRows(buffers, indices)

    def call(self, method: str, arguments: tuple[Any, ...], rows: list[bytes]) -> tuple[Any, list[bytes]]:
        self._rows.write(rows)
        return getattr(self._shard, method)(*arguments), self._rows.read()
