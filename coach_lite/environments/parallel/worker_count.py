"""Decides how many processes step the environments, and which of them each one takes."""

import time
from collections.abc import Callable
from contextlib import closing
from itertools import pairwise

import numpy as np

from ...resources import allowed_cores
from ...spaces import MASK, Spaces
from ..buffers import StepBuffers
from ..runner import Plan
from .shard import Shard

_SMALLEST_SHARD_SECONDS = 1e-4  # several times what one exchange with a worker costs
_TIMED_STEPS = 15
_TIMED_SECONDS = 0.2


def choose_workers(time_a_step: Callable[[], float], num_envs: int) -> int:
    """As many as the cores allow, while each process keeps enough work to repay the exchange."""
    most = min(allowed_cores(), num_envs)
    if most == 1:
        return 0
    try:
        seconds = time_a_step()
    except Exception:  # the run itself will meet the fault, and say where
        return 0
    return max(1, min(most, int(num_envs * seconds / _SMALLEST_SHARD_SECONDS))) - 1


def step_seconds(plan: Plan) -> float:
    """The time of a step, on a spare copy so that the run's own are untouched."""
    buffers = StepBuffers.allocate(plan.spaces, 1)
    with closing(Shard(plan, buffers, range(1))) as shard:
        shard.start([0])
        return median_step_seconds(shard.step, [(plan.spaces, buffers)])


def median_step_seconds(step: Callable[[], object], parts: list[tuple[Spaces, StepBuffers]]) -> float:
    """The median time of `step`, with a legal action in each row of these buffers."""
    times: list[float] = []
    while len(times) < _TIMED_STEPS and sum(times) < _TIMED_SECONDS:
        for spaces, buffers in parts:
            _write_legal_actions(spaces, buffers)
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _write_legal_actions(spaces: Spaces, buffers: StepBuffers) -> None:
    actions = spaces.actions
    buffers.action[:, : actions.dimensions] = np.clip(0, actions.low, actions.high)
    if spaces.masked:
        masks = np.split(buffers.observation[MASK], np.cumsum(actions.choices[:-1], dtype=int), axis=1)
        buffers.action[:, actions.dimensions :] = np.column_stack([mask.argmax(1) for mask in masks])


def divide(num_envs: int, processes: int) -> list[range]:
    """Even, consecutive shards. The first is the main process's, and is never the smaller."""
    edges = [-(-num_envs * part // processes) for part in range(processes + 1)]
    return [range(start, stop) for start, stop in pairwise(edges)]
