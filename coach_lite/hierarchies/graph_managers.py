"""The graph managers whose agents form a hierarchy."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from ..acting.policy import Policy
from ..agents.settings import AgentParameters
from ..errors import InputError, suggest
from ..loop.collector import Collector
from ..parameters import Parameters, is_number
from ..random_streams import Stream, stream
from ..runs.graph_manager import GraphManager
from ..spaces import Spaces
from ..units import EnvironmentSteps
from .checks import check_environments, check_levels
from .collector import HierarchyCollector
from .levels import Level, spaces_of
from .policy import HierarchyPolicy


def _as_steps(value: Any) -> Any:
    return EnvironmentSteps(num_steps=value) if is_number(value) else value


_Steps = Annotated[EnvironmentSteps, BeforeValidator(_as_steps)]


class _Agents(Parameters):
    """A base of its own puts this setting first."""

    agents_params: Annotated[list[AgentParameters], Field(min_length=2)]
    """One agent for each level, from the top down. The last acts in the environment."""


class HierarchyGraphManager(GraphManager, _Agents):
    """What the two graph managers share. They differ in the name of one setting, as they do in Coach."""

    agents_setting = "agents_params"
    elsewhere = GraphManager.elsewhere | {"agent_params": "A hierarchy has a list of agents, agents_params."}
    steps_setting: ClassVar[str]
    """The name of the setting that says how many steps a level has for each goal."""

    def learners(self) -> dict[str, AgentParameters]:
        """The agent of each level."""
        return {f"{self.agents_setting}.{number}": agent for number, agent in enumerate(self.agents_params)}

    def levels(self) -> list[Level]:
        """From the top down."""
        given, count = getattr(self, self.steps_setting), len(self.agents_params) - 1
        limits = [steps.num_steps for steps in (given if isinstance(given, list) else [given] * count)]
        if len(limits) != count:
            fix = f"Give one number, or a list with one for each level below the first, which makes {count}."
            raise self.error(self.steps_setting, f"has {len(limits)} entries. {fix}")
        if not all(limits):
            raise self.error(self.steps_setting, "must be at least 1.")
        levels = list(map(Level, range(count + 1), self.agents_params, [0, *limits]))
        check_levels(levels)
        return levels

    def collector(self, seed: int) -> Collector:
        """The collector that passes goals down the levels."""
        levels = self.levels()
        with ExitStack() as on_failure:
            environments = on_failure.enter_context(self.env_params.build(stream(seed, Stream.ENVIRONMENTS)))
            check_environments(self.env_params, environments)
            collector = HierarchyCollector(levels, self.env_params, environments)
            on_failure.pop_all()
        return collector

    def untrained_policies(self) -> dict[str, Policy]:
        """A new policy for each level. The environment is made and closed to find the spaces."""
        levels = self.levels()
        with self.env_params.build(stream(0, Stream.WEIGHTS), 1) as environments:
            check_environments(self.env_params, environments)
            spaces = spaces_of(levels, environments.spaces)
        return {level.name: Policy(level.agent, self.env_params, spaces[level.number]) for level in levels}

    def acting_policy(
        self, spaces: Mapping[str, Spaces], policy_of: Callable[[str], Policy], agent: str | None
    ) -> Policy:
        """All levels as one policy, or the one level that `agent` names."""
        if agent is None:
            levels = self.levels()
            return HierarchyPolicy(levels, [policy_of(level.name) for level in levels])
        if agent not in spaces:
            raise InputError(f"this hierarchy has no level {agent!r}. {suggest(agent, spaces)}")
        return policy_of(agent)


class HRLGraphManager(HierarchyGraphManager):
    """Two or more agents, of which each sets the goals of the next."""

    steps_setting = "consecutive_steps_to_run_each_level"

    consecutive_steps_to_run_each_level: _Steps | list[_Steps] = EnvironmentSteps(num_steps=10)
    """How many steps of its own a level has for each goal: one number, or one for each level below the first."""


class HACGraphManager(HierarchyGraphManager):
    """The hierarchy of hierarchical actor-critic (Levy et al., 2019), whose levels are `HACDDPGAgentParameters`."""

    steps_setting = "consecutive_steps_to_run_non_top_levels"

    consecutive_steps_to_run_non_top_levels: _Steps | list[_Steps] = EnvironmentSteps(num_steps=10)
    """How many steps of its own a level has for each goal: one number, or one for each level below the first."""
