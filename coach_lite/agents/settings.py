"""The settings that every agent has, and those of target networks and subgoal tests."""

from typing import Any, ClassVar

from ..data.base import Dataset
from ..exploration.base import ExplorationParameters
from ..filters.inputs import InputFilter, NoInputFilter
from ..filters.outputs import OutputFilter
from ..heads.distributional import ReturnDistributionParameters
from ..memories.goals import GoalsSpace
from ..memories.replay import ExperienceReplayParameters
from ..networks.network import NetworkParameters
from ..parameters import Count, Fraction, Parameters
from ..schedules import ScheduledFraction
from ..units import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps

TargetPeriod = EnvironmentSteps | EnvironmentEpisodes | TrainingSteps
"""The type of a setting that says how often target networks move."""
TEST_SETTINGS = ("sub_goal_testing_rate", "time_limit")


class AlgorithmParameters(ReturnDistributionParameters):
    """The settings of a learning rule. A subclass adds its own."""

    acting_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that matter only while the agent gathers experience. A run on logged data refuses them."""
    hierarchy_settings: ClassVar[tuple[str, ...]] = ("in_action_space",)
    """The settings that only a hierarchy reads. Any other run refuses them."""

    discount: ScheduledFraction = 0.99
    """The weight of the next step's value."""
    in_action_space: GoalsSpace | None = None
    """In a hierarchy, the goals that the level above sets for this one, and what reaching them pays."""

    def keep_stored_behaviour(self, num_envs: int) -> None:
        """Called on settings read from a run, in case a setting that it lacks has a default that would change it."""


class TargetNetworkParameters(Parameters):
    """How target networks follow the online ones. It is a base of the algorithm parameters of an agent with targets."""

    num_steps_between_copying_online_weights_to_target: TargetPeriod = TrainingSteps(num_steps=1)
    """How often target networks move. TrainingSteps count the updates in which every network learns."""
    rate_for_copying_weights_to_target: ScheduledFraction = 1.0
    """How far they then move towards the online networks. 1 copies."""


class SubgoalTestParameters(Parameters):
    """How a level of a hierarchy tests the subgoals that it sets. It is the first base of its algorithm parameters."""

    hierarchy_settings: ClassVar[tuple[str, ...]] = (*AlgorithmParameters.hierarchy_settings, *TEST_SETTINGS)

    sub_goal_testing_rate: Fraction = 0.5
    """The share of its subgoals that the levels below pursue without exploring."""
    time_limit: Count = 40
    """A tested subgoal that is missed has minus this value. Make it about the most steps that the level may need."""


class AgentParameters(Parameters):
    """The settings of an agent. A subclass names its agent in `path`, and gives the fields their defaults."""

    learns_as_team: ClassVar[bool] = False
    """Whether the agents that share it keep in step in its memory, and observe "teammates", as value mixing needs."""
    reads_global_state: ClassVar[bool] = False
    """Whether it learns from "global_state" in a run with several agents, even without a central critic."""

    algorithm: AlgorithmParameters
    """The settings of the learning rule."""
    network_wrappers: dict[str, NetworkParameters]
    """Networks by name, each with its own inputs and optimiser. Heads are found by their kind, wherever they are."""
    exploration: ExplorationParameters | None = None
    """How predictions become actions. None samples a stochastic policy."""
    input_filter: InputFilter | None = None
    """Runs before storage. None is the environment's default."""
    pre_network_filter: InputFilter = NoInputFilter()
    """Runs on what is read from the memory, which therefore stays raw."""
    output_filter: OutputFilter | None = None
    """Maps the agent's actions to the environment's."""

    def build(self, *context: Any, **named_context: Any) -> Any:
        """Make the agent, and refuse one whose constructor skips that of `Agent`."""
        from .base import Agent  # which imports this module
        from .rules import uninitialised

        kind = self.component()
        if not (isinstance(kind, type) and issubclass(kind, Agent)):
            raise self.error("path", f"{self.path!r} must name a subclass of coach_lite.Agent.")
        try:
            agent = super().build(*context, **named_context)
        except AttributeError as error:
            if isinstance(error.obj, Agent) and "params" not in vars(error.obj):
                raise uninitialised(error.obj) from error
            raise
        if "networks" not in vars(agent):
            raise uninitialised(agent)
        return agent

    def info_keys(self) -> list[str]:
        """The numbers in each step's info that the agent learns from. They come in `Batch.extras` as "info/KEY"."""
        return []

    def episode_limits(self) -> dict[str, float]:
        """For some of those keys, the most that an episode's sum may be on average. The best policy keeps to them."""
        return {}

    def replay_settings(self) -> ExperienceReplayParameters | None:
        """The setting that describes a replay memory, if the agent has one."""
        return next((value for _, value in self if isinstance(value, ExperienceReplayParameters)), None)

    def dataset(self) -> Dataset | None:
        """The logged episodes that the replay memory starts with, if any."""
        replay = self.replay_settings()
        return replay.load_memory_from_file_path if replay else None

    def target_settings(self) -> TargetNetworkParameters | None:
        """The algorithm parameters, if they say how target networks move."""
        return self.algorithm if isinstance(self.algorithm, TargetNetworkParameters) else None
