"""Starts new policies from the weights of another run."""

from collections.abc import Mapping
from pathlib import Path

import torch

from ..acting.policy import Policy
from ..errors import InputError
from .checkpoints import MANIFEST, Checkpoint, CheckpointFolder
from .policy_weights import TARGETS, separate_what_differs
from .run_directory import read_facts

# The networks are only meaningful together with the statistics of the observations that they were trained on.
_ESSENTIAL = ("agent.online.", "input_filter.chains.", "pre_network_filter.chains.")


def take_weights(policies: Mapping[str, Policy], path: Path) -> None:
    """Copy networks and filter statistics. Exploration and whatever belongs to a running episode start afresh."""
    if (path / MANIFEST).exists():
        source = Checkpoint(path)
    else:
        read_facts(path)
        source = CheckpointFolder(path).choose("last")
    for unit, policy in policies.items():
        if unit not in source.units and len(source.units) > 1:
            wanted = f"none is called {unit!r}" if unit else "this run has one"
            raise InputError(f"cannot start from {source.path}: its policies are {source.units}, and {wanted}.")
        _take_one(policy, source, unit if unit in source.units else source.units[0])


@torch.no_grad()
def _take_one(policy: Policy, source: Checkpoint, unit: str) -> None:
    saved, own = source.weights(unit), policy.state_dict()
    for name in sorted({*saved, *own}):
        theirs, ours = (_shape(side[name]) if name in side else "absent" for side in (saved, own))
        if theirs != ours and name.startswith(_ESSENTIAL):
            raise InputError(
                f"cannot start from {source.path}: {name} is {theirs} there, but {ours} here."
                " Use the same networks and observation filters, on spaces of the same shape."
            )
    fitting = {name for name in saved.keys() & own.keys() if _shape(saved[name]) == _shape(own[name])}
    taken = {name: saved[name] for name in fitting if not name.startswith(("agent.exploration.", TARGETS))}
    separate_what_differs(policy, taken)
    policy.load_state_dict(taken, strict=False)
    policy.reset_targets()
    for pipeline in (policy.input_filter, policy.pre_network_filter):
        pipeline.restart(torch.ones(policy.agent.context.num_envs, dtype=torch.bool, device=policy.device))


def _shape(value: object) -> tuple[int, ...]:
    """A module's extra state may be any plain data, which has no shape to compare."""
    return tuple(value.shape) if isinstance(value, torch.Tensor) else ()
