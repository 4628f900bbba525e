"""Builds a run's policy from its settings, and gives it the weights of a checkpoint."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..acting.policy import Policy
from ..acting.trained_policy import TrainedPolicy
from ..errors import InputError
from ..loop.settings import RunParameters
from ..random_streams import drawing_spare_weights
from ..references import blaming_users_code
from ..secrets.messages import redacting_errors
from ..storage.checkpoints import Checkpoint
from ..storage.policy_facts import read_policy_facts
from ..storage.run_directory import RESULT, read_json


def restored_policy(
    params: RunParameters, path: Path, facts: dict[str, Any], checkpoint: Checkpoint, agent: str | None = None
) -> Policy:
    """What acts with the checkpoint's weights, on the CPU. It needs no environment, since `facts` have the spaces."""
    spaces = {name: unit.spaces for name, unit in read_policy_facts(path, facts).items()}
    return params.acting_policy(spaces, partial(_restored_unit, params, path, facts, checkpoint), agent)


def restored_policies(
    params: RunParameters, path: Path, facts: dict[str, Any], checkpoint: Checkpoint
) -> dict[str, Policy]:
    """The policy of each learning unit, by the unit's name."""
    return {name: _restored_unit(params, path, facts, checkpoint, name) for name in read_policy_facts(path, facts)}


def _restored_unit(
    params: RunParameters, path: Path, facts: dict[str, Any], checkpoint: Checkpoint, name: str
) -> Policy:
    unit = read_policy_facts(path, facts)[name]
    with (
        redacting_errors(),
        params.naming_settings(),
        blaming_users_code(),
        drawing_spare_weights(),
    ):
        policy = Policy(params.learners()[unit.setting], params.env_params, unit.spaces, unit.lanes)
    checkpoint.load_policy(policy, name)
    return policy.requires_grad_(False)


def trained_policy(module: Policy, path: Path, checkpoint: Checkpoint) -> TrainedPolicy:
    """The policy ready to act, with where it came from."""
    policy = TrainedPolicy(module)
    policy.path, policy.checkpoint = path.absolute(), checkpoint.path.absolute()
    with suppress(InputError):  # a run that is still training has no result, and acting needs none
        policy.result = read_json(path / RESULT)
    return policy
