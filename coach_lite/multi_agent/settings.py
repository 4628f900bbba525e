"""The settings of a run with several agents."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from ..acting.policy import Policy
from ..agents.settings import AgentParameters
from ..errors import InputError, suggest
from ..loop.collector import Collector
from ..loop.settings import RunParameters
from ..parameters import Parameters
from ..spaces import AGENT_ID, Spaces
from .collector import GameCollector
from .fixed_policies import FixedPolicyParameters, as_fixed_policy
from .lineup import listed
from .self_play import SelfPlayParameters


class _SeveralAgents(Parameters):
    """A base of its own puts this setting first."""

    agents_params: dict[str, Annotated[Parameters, BeforeValidator(as_fixed_policy)]]
    """By a name or a pattern such as "red_*", the agent that learns for the agents it matches, or a fixed policy."""


class MultiAgentParameters(RunParameters, _SeveralAgents):
    """Who plays each agent of a PettingZoo environment."""

    agents_setting = "agents_params"
    has_several_agents = True

    separate_policies: bool | list[str] = False
    """Whether each agent learns a policy of its own, or the keys of `agents_params` for whose agents that holds."""
    agent_ids: bool = True
    """Whether agents that share a policy also observe which of them they are."""
    central_critic: bool = False
    """Whether critics also see the whole game, as in MAPPO. Acting needs only an agent's own observation."""
    self_play: SelfPlayParameters | None = None
    """Sets the teams against frozen copies of their earlier policies."""
    teams: list[str] | None = None
    """A pattern for each side in self-play and matches. None is each key that learns, or each agent of a sole one."""

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        for pattern, entry in self.agents_params.items():
            if not isinstance(entry, AgentParameters | FixedPolicyParameters):
                fix = "Give its agent_params." if isinstance(entry, RunParameters) else "Give agent parameters."
                raise InputError(f"the entry {pattern!r} of agents_params is a {type(entry).__name__}. {fix}")
        return self

    def learners(self) -> dict[str, AgentParameters]:
        """The entries of `agents_params` that learn."""
        entries = self.agents_params.items()
        return {f"agents_params.{key}": entry for key, entry in entries if isinstance(entry, AgentParameters)}

    def only_learners(self) -> Self:
        """A shallow copy without the fixed policies."""
        kept = {key: entry for key, entry in self.agents_params.items() if isinstance(entry, AgentParameters)}
        return self.model_copy(update={"agents_params": kept})

    def is_separate(self, pattern: str) -> bool:
        """Whether the agents of this key each have a policy of their own."""
        return self.separate_policies if isinstance(self.separate_policies, bool) else pattern in self.separate_policies

    def reads_global_state(self) -> bool:
        """Whether training needs a view of the whole game."""
        return self.central_critic or any(learner.reads_global_state for learner in self.learners().values())

    def evaluation_opponent(self) -> FixedPolicyParameters | None:
        """What the run is scored against, if its agents do not all play together."""
        return self.self_play.evaluation_opponent if self.self_play else None

    def collector(self, seed: int) -> Collector:
        """The collector of games, once the settings have been found to fit each other."""
        self._check_settings()
        return GameCollector(self, seed)

    def _check_settings(self) -> None:
        learning = self.only_learners().agents_params
        if not learning:
            raise self.error(
                "agents_params",
                "no agent learns, since a name stands for a saved run or a script. Give agent parameters for at least"
                " one pattern, such as cl.DQNAgentParameters() or cl.load_preset('dqn').agent_params.",
            )
        for pattern in () if isinstance(self.separate_policies, bool) else self.separate_policies:
            if pattern not in learning:
                problem = f"{pattern!r} is not a key of agents_params that learns. {suggest(pattern, learning)}"
                raise self.error("separate_policies", problem)
        for pattern, learner in learning.items():
            if getattr(learner, "learns_as_team", False) and self.is_separate(pattern):
                raise self.error("separate_policies", f"the agents of {pattern!r} mix their values, so they share one.")
        if not self.reads_global_state():
            self.env_params.refuse_changed("use_state_method", because="there is no central critic or mixer")
        if self.self_play and self.self_play.latest_share == 1:
            self.self_play.refuse_changed("steps_between_copies", "pool_size", because="no frozen copy ever plays")

    def acting_policy(
        self, spaces: Mapping[str, Spaces], policy_of: Callable[[str], Policy], agent: Any | None
    ) -> Policy:
        """The policy of this agent. None will do if all agents act alike."""
        units = {name: unit for unit, own in spaces.items() for name in own.agents}
        if agent is None:
            (first, own), *others = spaces.items()
            if others or AGENT_ID in own.observations:
                raise InputError(
                    f"this run has a policy for each of the agents {listed(units)}. Name one, with agent= in"
                    " load_policy, export_onnx or SavedPolicyParameters, or with export's --agent."
                )
            return policy_of(first)
        if str(agent) not in units:
            raise InputError(f"no agent {str(agent)!r} learned in this run. Choose from {listed(units)}.")
        return policy_of(units[str(agent)]).for_agent(str(agent))
