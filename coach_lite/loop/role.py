"""What a collector asks of each learning unit that it feeds."""

from dataclasses import dataclass
from typing import Any

from ..agents.plan import Cadence
from ..agents.settings import AgentParameters
from ..environments.base import EnvironmentParameters
from ..memories.context import DataSize
from ..spaces import Spaces

SOLE = ""
"""The name of a run's only unit, whose steps and episodes are the run's own."""


def unit_prefix(name: str) -> str:
    """What precedes the names of a unit's metrics and stored values."""
    return "" if name == SOLE else f"{name}/"


@dataclass(frozen=True)
class Role:
    """The part that one unit plays: which agent learns it, what it sees and does, and in how many lanes."""

    agent_params: AgentParameters
    env_params: EnvironmentParameters
    """Gives the default filters."""
    spaces: Spaces
    lanes: int
    """The rows of each observation: one for each environment, or for each of its agents that share the policy."""
    lanes_sit_out: bool = False
    """Whether a lane can sit a step out, as when agents die, take turns, or act every few steps."""
    environments: Any = None
    """What has the task's `compute_reward` and `compute_terminated`, for hindsight replay."""
    data_size: DataSize | None = None
    """The size of the data set, if the unit learns from nothing else."""
    cadence: Cadence | None = None
    """Replaces the agent's own."""
