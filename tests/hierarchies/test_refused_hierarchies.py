"""What a hierarchy cannot honour is refused, with the path of the setting."""

import pytest
from harness import manager
from loop.playing import small

import coach_lite as cl
from coach_lite.loop.trainer import Trainer

TOP, BOTTOM = "agents_params.0", "agents_params.1"
GOALS = cl.GoalsSpace("achieved_goal", cl.ReachingGoal(0.3))
STEPS = "consecutive_steps_to_run_non_top_levels"
BINS = cl.OutputFilter(action_filters={"bins": cl.BoxDiscretization(3)})


def below(kind, **settings):
    agent = kind(**settings)
    agent.algorithm.in_action_space = GOALS
    return agent


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("agents_params", [cl.HACDDPGAgentParameters()], "agents_params: .*at least 2"),
        (STEPS, [3, 4], f"{STEPS}: has 2 entries"),
        (STEPS, 0, f"{STEPS}: must be at least 1"),
        (f"{TOP}.algorithm.in_action_space", GOALS, "0.algorithm.in_action_space: .*no level is above"),
        (f"{BOTTOM}.algorithm.in_action_space", None, "1.algorithm.in_action_space: must be given"),
        ("goal_name", "achieved", "goal_name: .*Did you mean 'achieved_goal'"),
        ("goal_name", "desired_goal", "goal_name: must be the observation key of what has been achieved"),
        ("distance_metric", "math:dist", "distance_metric: must be one of"),
        ("distance_from_goal_threshold", [1, 2], "threshold: has 2 entries, but the metric gives 1"),
        (f"{BOTTOM}.memory.goals_space", GOALS, "1.memory.goals_space: differs"),
        (f"{BOTTOM}.algorithm.time_limit", 3, "1.algorithm.time_limit: .*sets no subgoals"),
        (f"{BOTTOM}.memory", cl.EpisodicHRLHindsightExperienceReplayParameters(), "1.memory: .*sets no subgoals"),
        (f"{TOP}.memory", cl.ExperienceReplayParameters(), "0.memory: subgoal tests need"),
        (f"{TOP}.algorithm.sub_goal_testing_rate", 0, "0.algorithm.time_limit: has no effect"),
        (f"{TOP}.output_filter", BINS, "bins: .*only BoxMasking"),
        (f"{TOP}.memory.load_memory_from_file_path", cl.CsvDataset("log.csv"), "have no subgoals"),
        (BOTTOM, below(cl.ClippedPPOAgentParameters), "1: is on-policy"),
        (BOTTOM, below(cl.BCAgentParameters), "1: learns only from logged data"),
        (BOTTOM, below(cl.LagrangianPPOAgentParameters), "1: learns from info"),
        (f"{BOTTOM}.exploration", cl.ParameterNoiseParameters(), "1.exploration: .*cannot pause"),
        ("privileged_observations", ["desired_goal"], "privileged_observations: a hierarchy"),
        ("env_params", cl.TensorEnvironment(level="Pendulum-v1"), "level: a hierarchy cannot train in a tensor"),
    ],
)
def test_a_hierarchy_refuses(path, value, message):
    with pytest.raises(cl.InputError, match=message):
        Trainer(cl.load_preset("hac").override({"num_envs": 1, path: value}))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("in_action_space", GOALS, "in_action_space: .*not a level of a hierarchy"),
        ("sub_goal_testing_rate", 0.1, "sub_goal_testing_rate: .*not a level of a hierarchy"),
        ("memory", cl.EpisodicHRLHindsightExperienceReplayParameters(), "memory: .*only an upper level"),
    ],
)
def test_a_flat_run_refuses_the_settings_of_a_hierarchy(path, value, message):
    flat = manager(small(cl.HACDDPGAgentParameters), cl.load_preset("hac").env_params.level)
    with pytest.raises(cl.InputError, match=message):
        Trainer(flat.override({path: value}))
