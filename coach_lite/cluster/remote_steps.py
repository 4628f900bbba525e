"""Trains one run here, while Ray workers step its environments."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..environments.buffers import StepBuffers
from ..environments.parallel.remote import remote_workers
from ..environments.parallel.worker_count import divide
from ..environments.parallel.worker_payload import WorkerPayload
from ..environments.parallel.workers import Worker
from ..environments.runner import Plan
from ..errors import InputError
from ..provenance.user_files import used_files, watching_reads
from ..runs.callbacks import Callback
from .connection import RETRIES, cluster_cores, connected
from .ray_workers import EnvironmentActor, LostWorkerError, RayWorker

if TYPE_CHECKING:
    from ..runs.graph_manager import GraphManager

_SECONDS_FOR_CORES = 60


def improve_on_ray(manager: "GraphManager", address: str, **launch: Any) -> dict[str, Any]:
    """Train as `manager.improve(**launch)` does, while a Ray cluster steps the environments.

    `address` is the HOST:PORT of a running cluster's head, or "auto". Learning stays in this process. If a worker is
    lost, the run resumes from its last checkpoint with new workers, up to three times.
    """
    wanted = _wanted_workers(manager)
    with connected(address):
        for _ in range(RETRIES):
            with _Attempt(manager, wanted) as attempt, suppress(LostWorkerError):
                return attempt.improve(launch)
            launch |= {"out": attempt.path, "resume": True} if attempt.path else {}
            if not launch.get("quiet"):
                print("A worker was lost. Resuming with new ones.", flush=True)
        with _Attempt(manager, wanted) as attempt:
            return attempt.improve(launch)


def _wanted_workers(manager: "GraphManager") -> int | None:
    from ..environments.batched import BatchedEnvironment
    from ..environments.gym import GymVectorEnvironment

    params = manager.env_params
    with manager.naming_settings():
        if not isinstance(params, GymVectorEnvironment):
            raise params.error("", "has no workers, so it cannot be stepped on Ray. Leave --ray out.")
        if params.num_envs == 1:
            raise params.error("num_envs", "must be at least 2 on Ray, because the main process takes a share too.")
        if params.num_workers == 0 or (params.num_workers is None and isinstance(params, BatchedEnvironment)):
            raise params.error("num_workers", "starts no workers, so Ray would have nothing to do. Set it above 0.")
    return params.num_workers


class _Attempt(ExitStack, Callback):
    """The cores of one attempt. Training and evaluation take turns, so their workers share them."""

    def __init__(self, manager: "GraphManager", wanted: int | None) -> None:
        import ray

        super().__init__()
        self.manager = manager
        self.path: Path | None = None
        self.size = min(wanted or cluster_cores(), manager.env_params.num_envs - 1)
        self.cores = ray.util.placement_group([{"CPU": 1}] * self.size)
        self.callback(ray.util.remove_placement_group, self.cores)
        self.callback(remote_workers.reset, remote_workers.set(self._start))
        self.opened = self.enter_context(watching_reads())
        self.files: dict[str, bytes] | None = None
        script = Path(getattr(sys.modules["__main__"], "__file__", "notebook"))
        self.home = (manager._preset or script).resolve().parent

    def improve(self, launch: dict[str, Any]) -> dict[str, Any]:
        if not self.cores.wait(_SECONDS_FOR_CORES):
            fix = "Lower env_params.num_workers, or add nodes."
            raise InputError(f"the cluster has not had {self.size} free cores for {_SECONDS_FOR_CORES} s. {fix}")
        launch = launch | {"callbacks": [*launch.get("callbacks", ()), self]}
        return self.manager.improve(**launch)

    def on_start(self, run: Any) -> None:
        self.path = run.path

    def _start(self, plan: Plan, buffers: StepBuffers) -> list[Worker]:
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        if self.files is None:  # one environment has been made by now, and has opened its files
            self.files = used_files(self.home, self.opened)
        payload, count = WorkerPayload.pack(plan), len(buffers.action)
        payload.files = [file.relative_to(self.home) for file in payload.files if file.is_relative_to(self.home)]
        files = ray.put(self.files | {file.as_posix(): (self.home / file).read_bytes() for file in payload.files})
        workers: list[Worker] = []
        with ExitStack() as on_failure:
            for core, indices in enumerate(divide(count, min(self.size + 1, count))[1:]):
                place = PlacementGroupSchedulingStrategy(self.cores, core)
                actor: Any = ray.remote(num_cpus=0, scheduling_strategy=place)(EnvironmentActor).remote()
                making = actor.make.remote(files, payload, count, indices)
                workers.append(RayWorker(actor, buffers, indices, making))
                on_failure.callback(workers[-1].close)
            for worker in workers:
                worker.receive()
            on_failure.pop_all()
        return workers
