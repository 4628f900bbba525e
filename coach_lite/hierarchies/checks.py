"""Refuses the settings that a hierarchy could not honour."""

from collections.abc import Sequence

from ..agents.settings import TEST_SETTINGS, SubgoalTestParameters
from ..environments.base import EnvironmentParameters, Environments
from ..environments.tensors.device_environments import DeviceEnvironments
from ..filters.action_ranges import BoxMasking
from ..memories.goals import DistanceMetric
from ..memories.hindsight import EpisodicHindsightExperienceReplayParameters
from ..memories.hindsight_actions import EpisodicHRLHindsightExperienceReplayParameters
from .levels import Level


def check_levels(levels: Sequence[Level]) -> None:
    """The checks that need no spaces."""
    levels[0].agent.algorithm.refuse_changed("in_action_space", because="no level is above the first")
    for level in levels:
        _check_learns_by_acting(level)
    for number, level in enumerate(levels[1:], 1):
        _check_goals(level)
        _check_subgoals(levels[number - 1])
        if any(above.testing_rate for above in levels[:number]):
            _check_can_be_tested(level)
    _check_bottom(levels[-1])


def check_environments(params: EnvironmentParameters, environments: Environments) -> None:
    """Refuse environments whose steps the levels cannot share out."""
    if isinstance(environments, DeviceEnvironments) or environments.takes_filler_steps:
        problem = "a hierarchy cannot train in a tensor environment or a batched simulator."
        raise params.error("level", f"{problem} Give a Gymnasium environment, in a GymVectorEnvironment.")
    if params.privileged_observations:
        raise params.error("privileged_observations", "a hierarchy cannot keep keys from its actors. Leave it out.")


def _check_learns_by_acting(level: Level) -> None:
    agent = level.agent
    if (replay := agent.replay_settings()) and replay.load_memory_from_file_path:
        raise replay.error("load_memory_from_file_path", "logged episodes have no subgoals. Set None.")
    if agent.component().needs_logged_data:
        raise agent.error("", "learns only from logged data, which a hierarchy cannot take. Use another agent.")
    if keys := agent.info_keys():
        raise agent.error("", f"learns from info[{keys[0]!r}], which a level is not given. Use another agent.")


def _check_goals(level: Level) -> None:
    algorithm, replay = level.agent.algorithm, level.agent.replay_settings()
    if algorithm.in_action_space is None:
        example = 'GoalsSpace("achieved_goal", ReachingGoal(0.1))'
        raise algorithm.error("in_action_space", f"must be given for each level below the first, as in {example}.")
    if level.goals.distance_metric not in DistanceMetric.__members__:
        problem = f"must be one of {', '.join(DistanceMetric)}, since the trained policy measures it without Python."
        raise level.goals.error("distance_metric", f"{problem} Elementwise takes a threshold for each element.")
    in_memory = replay.goals_space if isinstance(replay, EpisodicHindsightExperienceReplayParameters) else None
    if replay and in_memory not in (None, level.goals):
        raise replay.error("goals_space", "differs from algorithm.in_action_space, which pays this level. Set None.")


def _check_subgoals(level: Level) -> None:
    agent = level.agent
    if isinstance(agent.replay_settings(), EpisodicHRLHindsightExperienceReplayParameters):
        for action_filter in agent.output_filter.action_filters.values() if agent.output_filter else ():
            if not isinstance(action_filter, BoxMasking):
                problem = "the memory turns whatever was achieved into an action, which only BoxMasking allows."
                raise action_filter.error("", f"{problem} Remove this filter, or use another memory.")
    elif level.testing_rate:
        fix = "Use that, or set algorithm.sub_goal_testing_rate to 0."
        raise agent.error("memory", f"subgoal tests need EpisodicHRLHindsightExperienceReplayParameters. {fix}")
    if isinstance(agent.algorithm, SubgoalTestParameters) and not level.testing_rate:
        agent.algorithm.refuse_changed("time_limit", because="sub_goal_testing_rate is 0")


def _check_can_be_tested(level: Level) -> None:
    agent, fix = level.agent, "Or set sub_goal_testing_rate to 0 in the levels above."
    if agent.component().on_policy:
        raise agent.error("", f"is on-policy, and so cannot learn from subgoal tests. Use an agent with replay. {fix}")
    if agent.exploration and agent.exploration.dense_layer:
        raise agent.error("exploration", f"noise in the weights cannot pause for a subgoal test. Use another. {fix}")


def _check_bottom(level: Level) -> None:
    because = "the last level sets no subgoals"
    if isinstance(level.agent.algorithm, SubgoalTestParameters):
        level.agent.algorithm.refuse_changed(*TEST_SETTINGS, because=because)
    if isinstance(replay := level.agent.replay_settings(), EpisodicHRLHindsightExperienceReplayParameters):
        raise replay.error("", f"replaces subgoals, but {because}. Use EpisodicHindsightExperienceReplayParameters.")
