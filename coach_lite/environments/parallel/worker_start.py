"""Starts the worker processes for some copies of an environment, or says why there are none."""

from collections.abc import Callable
from typing import Any

from ..capabilities import describe
from ..code_survey import CodeSurvey
from .shared_variables import differences, shared_values
from .worker_count import choose_workers, divide
from .worker_group import WorkerGroup
from .worker_payload import WorkerPayload
from .workers import ProcessWorker, SharedMemory, can_start_workers


def check_worker_count(params: Any) -> None:
    """Refuse a `num_workers` that cannot be started."""
    if params.num_workers and params.num_workers >= params.num_envs:
        reason = f"must be less than num_envs ({params.num_envs}), because the main process takes a share too."
        raise params.error("num_workers", reason)
    if params.num_workers and not can_start_workers():
        raise params.error("num_workers", "cannot be used inside a worker. Set it to 0.")


def start_workers[Buffers](
    group: WorkerGroup,
    params: Any,
    plan: Any,
    allocate: Callable[[Callable[[int], Any]], Buffers],
    num_envs: int,
    survey: CodeSurvey,
    time_a_step: Callable[[], float],
) -> tuple[Buffers | None, str]:
    """Add any workers to the group. Returns the buffers that they share, if any, and the end of a description."""
    if params.num_workers is not None:
        count = min(params.num_workers, num_envs - 1)
    elif num_envs == 1 or not can_start_workers():
        count = 0
    elif survey.has_users_code or params.given_objects():  # its copies may share anything, with callbacks too
        return None, " (your own code gets workers only from num_workers)"
    else:
        count = choose_workers(time_a_step, num_envs)
    if not count:
        return None, ""
    try:
        payload, memory = WorkerPayload.pack(plan), SharedMemory()
        with memory.file:
            shared = allocate(memory.allocate)
            for indices in divide(num_envs, count + 1)[1:]:
                group.workers.append(ProcessWorker(payload, memory, num_envs, indices))
        for worker in group.workers:
            worker.receive()
    except Exception as error:
        group.close()
        if params.num_workers:
            reason = f"a worker cannot make the environment: {describe(error)}\nSet num_workers=0, or correct that."
            raise params.error("num_workers", reason) from error
        return None, f" (a worker could not make them: {describe(error).splitlines()[0]})"
    unshared = ", ".join(_variables_that_workers_lack(group, survey))
    if unshared and not params.num_workers:
        group.close()
        return None, f" (a worker would not have this process's {unshared})"
    return shared, f" and {count} worker{'s' * (count > 1)}" + f" (without this process's {unshared})" * bool(unshared)


def _variables_that_workers_lack(group: WorkerGroup, survey: CodeSurvey) -> list[str]:
    """Those that were changed here after their module was imported, such as a simulator's constants."""
    group.workers[0].send("shared_values")
    theirs, ours = group.workers[0].receive(), shared_values(survey)
    return [label for label in differences(theirs, ours) if label in theirs]
