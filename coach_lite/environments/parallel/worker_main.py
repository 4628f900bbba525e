"""What runs in a worker process: it makes its environments, and then answers calls."""

import mmap
import os
import pickle
import signal
import threading
import time
import traceback
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ...errors import RunError
from ...system.processes import STOP_SIGNALS, kill_group, wait_for_death
from ..buffers import StepBuffers
from ..capabilities import describe
from ..games.groups import allocate
from ..games.runner import GamePlan
from ..games.shard import GameShard
from .channel import Channel
from .shard import Shard
from .worker_payload import WorkerPayload

CLOSING_SECONDS = 2.0
"""How long a worker has to close its environments."""


def serve(connection: Connection, memory: int, parent: int) -> None:
    """The worker's main function. It ends when told to, or when the connection closes."""
    for number in STOP_SIGNALS:  # job schedulers signal every process
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    channel = Channel(connection)
    shard = None
    try:
        while True:
            channel.wait()
            method, arguments = channel.connection.recv()
            if method == "exit":
                break
            result = problem = None
            try:
                if method == "make":
                    shard = _make_shard(memory, *arguments)
                else:
                    result = getattr(shard, method)(*arguments)
            except Exception as error:
                problem = describe(error), traceback.format_exc(), isinstance(error, RunError)
            channel.connection.send_bytes(_answer(result, problem))
    except (EOFError, OSError):
        pass
    finally:
        if shard:
            shard.close()


def _answer(result: Any, problem: Any) -> bytes:
    try:
        return pickle.dumps((result, problem))
    except Exception:  # the method of an environment can return anything
        details = traceback.format_exc()
        return pickle.dumps((None, ("a result cannot leave its process. Return plain data.", details, False)))


def _make_shard(memory: int, payload: WorkerPayload, num_envs: int, indices: range) -> Shard | GameShard:
    plan, mapped = payload.unpack(), partial(mmap.mmap, memory)
    if isinstance(plan, GamePlan):
        return GameShard(plan, allocate(plan.groups, num_envs, mapped), indices)
    return Shard(plan, StepBuffers.allocate(plan.spaces, num_envs, mapped), indices)


def _die_with(parent: int) -> None:
    """End this worker and what it started once the main process is gone, even if an environment hangs."""
    wait_for_death(parent)
    time.sleep(CLOSING_SECONDS / 2)
    kill_group(os.getpid())
