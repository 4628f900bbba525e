"""Records a trained policy's episodes, and judges a trained policy on logged ones."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..acting.chosen_actions import acting, choices_in
from ..data.any_dataset import read_like
from ..data.csv_writer import write_csv
from ..data.recorder import record_steps
from ..deployment.saved_runs import Preset, SavedRun
from ..environments.fit import check_same_spaces
from ..errors import InputError, import_extra
from ..off_policy_evaluation.estimates import Estimates, OffPolicyEvaluation
from ..random_streams import Stream, apart, stream
from ..references import blaming_users_code
from ..storage.outputs import replacing
from ..storage.stored_run import StoredRun
from .batch_graph_manager import TRAINING_SHARE

_STEPS_FOR_EACH_ENVIRONMENT = 10_000  # each one's last episode is cut off, so more of them suit only a long recording


def record(
    run: str | Path,
    out: str | Path,
    steps: int = 20_000,
    epsilon: float = 0.1,
    seed: int = 0,
    *,
    checkpoint: str = "last",
    preset: Preset = None,
    level: Any = None,
) -> dict[str, Any]:
    """Write a new CSV file of a run's policy, which takes a uniformly random action with chance `epsilon`."""
    import_extra("polars", "data")
    if steps < 1 or seed < 0 or not 0 <= epsilon <= 1:
        raise InputError(
            f"steps must be at least 1, the seed at least 0 and epsilon 0 to 1: {steps}, {seed}, {epsilon}."
        )
    out = Path(out).expanduser()
    if out.exists():
        raise InputError(f"{out} already exists, and logged data is never overwritten. Name a new file.")
    saved = _run_of_one_agent(run, checkpoint, preset)
    with saved.own_code():
        params = saved.playing_in("env_params").override(level=level)
        saved.check_environment(params, given=None if level is None else params.env_params.level)
    policy, sequence = saved.policy(), stream(seed, Stream.RECORDING)
    count = params.evaluation_copies(max(1, steps // _STEPS_FOR_EACH_ENVIRONMENT))
    with saved.own_code(), replacing(out) as file, params.naming_settings(), apart(sequence, torch.device("cpu")):
        with blaming_users_code():
            environments = params.env_params.build(sequence, count)
        with environments, saved.own_threads():
            check_same_spaces(policy.spaces, environments.spaces)
            data = record_steps(environments, acting(policy, environments.num_envs), steps, epsilon, seed)
        write_csv(data, file)
    return {"steps": len(data), "episodes": len(data.lengths), "mean_return": float(data.returns.mean())}


def estimate(
    run: str | Path,
    data: Any,
    epsilon: float = 0.0,
    *,
    discount: float | None = None,
    checkpoint: str = "last",
    preset: Preset = None,
) -> Estimates:
    """Off-policy estimates of a run's policy, on the episodes of `data` that a run with its ratio would hold out.

    `data` is a data set, a DataFrame, a CSV or Parquet file, or a Parquet or Minari folder. All but the first are
    read with the settings of the run's own data set. `discount` defaults to the agent's.
    """
    saved = _run_of_one_agent(run, checkpoint, preset)
    policy, ratio = saved.policy(), getattr(saved.params, "train_to_eval_ratio", 1)
    discount = policy.agent.discount.schedule.value(0) if discount is None else discount
    if not (0 <= epsilon <= 1 and 0 <= discount <= 1):
        raise InputError(f"epsilon and the discount must lie from 0 to 1, but are {epsilon} and {discount}.")
    logged = read_like(data, _stored_dataset(saved.path), policy.spaces)
    notes = list(logged.notes)
    if getattr(saved.params, "train_to_eval_ratio", 0) == 1:
        notes.append("This run held nothing out. If it learned from this data, these figures are too hopeful.")
    training, held_out = logged.split(ratio if ratio < 1 else TRAINING_SHARE)
    evaluation = OffPolicyEvaluation(training, held_out, discount, epsilon)
    name = f"the policy {saved.checkpoint.path.name} of {saved.path}"
    return evaluation.estimate(partial(choices_in, policy), name) | {"notes": notes}


def _run_of_one_agent(run: Any, checkpoint: str, preset: Preset) -> SavedRun:
    saved = SavedRun(run, checkpoint, preset)
    if saved.params.has_several_agents:
        raise InputError(f"{saved.path} has several agents, but logged data holds the episodes of one.")
    return saved


def _stored_dataset(run: Path) -> dict[str, Any]:
    """In its JSON form, because a `SavedRun` leaves it out and making it could import code."""
    memory = StoredRun(run).tree.get("agent_params", {}).get("memory") or {}
    return memory.get("load_memory_from_file_path") or {}
