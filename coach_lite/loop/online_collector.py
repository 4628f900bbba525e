"""What collectors share whose only unit acts in environments."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ..acting.policy import Policy
from ..agents.base import Agent
from ..agents.settings import AgentParameters
from ..data.base import DataContext
from ..environments.base import EnvironmentParameters
from ..functional.decisions import ActionValues
from ..networks.network import Pass
from ..parameters import Parameters
from ..spaces import Spaces
from .collector import Collector
from .role import SOLE, Role
from .unit import LearningUnit
from .unit_memory import prepare_loading


def check_acts_for_itself(policy: Policy) -> None:
    """Refuse an agent that only imitates."""
    if policy.plan.needs_logged_data:
        problem = "would imitate its own actions here. Give it data, in a BatchRLGraphManager."
        raise policy.agent.params.error("", problem)


def has_critic(agent: Agent) -> bool:
    """Whether it trains a head that may see privileged observations."""
    return any(branch.head.can_be_critic for branch in agent.claimed) and agent.decision is not ActionValues


@torch.no_grad()
def check_acts_without_privileged(unit: LearningUnit, owner: Parameters, field: str, fix: str = "Unset it.") -> None:
    """The networks keep those keys from all heads but critics, so what remains is how the agent uses its heads."""
    agent, privileged = unit.agent, unit.policy.spaces.privileged
    try:
        agent.decide(Pass({key: rows for key, rows in unit.memory.current().items() if key not in privileged}))
    except KeyError as error:
        problem = f"{type(agent).__name__} acts on a critic that reads {error}, which only critics may see."
        raise owner.error(field, f"{problem} {fix}") from error


class OnlineCollector(Collector):
    """The agent acts in `lanes` environments. Its memory may start with logged episodes."""

    def __init__(
        self,
        agent: AgentParameters,
        params: EnvironmentParameters,
        spaces: Spaces,
        lanes: int,
        goals: Any,
        lanes_sit_out: bool = False,
    ) -> None:
        """`goals` has the task's `compute_reward` and `compute_terminated`."""
        super().__init__()
        self.params, self.spaces, self.steps_at_once = params, spaces, lanes
        self.roles = {SOLE: Role(agent, params, spaces, lanes, lanes_sit_out, environments=goals)}
        self._load: Callable[[], None] | None = None

    def check_policy(self, policy: Policy) -> None:
        """Refuse an agent that only imitates."""
        check_acts_for_itself(policy)

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Take the unit, and read any logged episodes."""
        self.unit = unit = units[SOLE]
        self.actor = unit.actor
        if unit.policy.spaces.privileged:
            self._check_privileged()
        if dataset := unit.agent.params.dataset():
            data = dataset.build(DataContext(self.spaces, environment=self.params))
            self._load, self.notes = prepare_loading(unit.policy, unit.memory, data), [*self.notes, *data.notes]

    def _check_privileged(self) -> None:
        if self.params.privileged_observations and not has_critic(self.unit.agent):
            fix = "Use an agent with a critic, or move the keys to ignored_observations."
            raise self.params.error("privileged_observations", f"has no effect, because no critic is trained. {fix}")
        check_acts_without_privileged(self.unit, self.params, "privileged_observations", "Set it to [].")

    def begin(self) -> None:
        """Load the logged episodes."""
        if self._load:
            self._load()
        self._load = None

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Drop the logged episodes, which the restored memory has."""
        self._load = None
        return []
