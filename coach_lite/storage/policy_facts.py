"""What run.json says about each policy, so that it can be built again without an environment."""

from pathlib import Path
from typing import Any, NamedTuple

from ..environments.codec import spaces_from_json, spaces_to_json
from ..errors import InputError
from ..loop.role import SOLE
from ..loop.trainer import Trainer
from ..spaces import Spaces
from .run_directory import RUN, UNITS


class PolicyFacts(NamedTuple):
    """What one unit's policy was built from."""

    setting: str
    """The dotted path of its agent's parameters."""
    spaces: Spaces
    lanes: int | None
    """The rows that it acted on in training. A level that makes a batch chooses this itself."""


def policy_facts(trainer: Trainer) -> dict[str, Any]:
    """The entries for run.json."""
    units = {
        name: {"lanes": policy.agent.context.num_envs, "spaces": spaces_to_json(policy.spaces)}
        for name, policy in trainer.policies.items()
    }
    if SOLE in units:
        return units[SOLE]
    for name, role in trainer.collector.roles.items():
        units[name]["setting"] = trainer.params.path_of(role.agent_params)
    return {UNITS: units}


def read_policy_facts(path: Path, facts: dict[str, Any]) -> dict[str, PolicyFacts]:
    """By the name of each unit of the run in `path`."""
    try:
        return {
            name: PolicyFacts(unit.get("setting", "agent_params"), spaces_from_json(unit["spaces"]), unit.get("lanes"))
            for name, unit in facts.get(UNITS, {SOLE: facts}).items()
        }
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the spaces in {path / RUN} are damaged. Restore the file.") from error
