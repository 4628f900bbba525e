"""A hierarchy in whole runs: resuming, compiling, the trained policy, export, sweeps and reports."""

import numpy as np
import pytest
import torch
from harness import shrunk, trained, weights
from hierarchies.scripted_levels import Line, hierarchy, level
from loop.playing import filtered
from storage.storage_cases import LAUNCH, assert_same, interrupt, often, rows, train

import coach_lite as cl
from coach_lite.environments.tasks.point_maze import PointMaze


def tiny(levels=3):
    """Subgoals are reached often enough for the lanes to fall out of step."""
    preset = cl.load_preset("hac")
    top, bottom = (shrunk(agent, width=8, batch_size=8) for agent in preset.agents_params)
    bottom.algorithm.in_action_space.reward_type.distance_from_goal_threshold = 0.7
    middle = top.revalidated()
    middle.algorithm.in_action_space = bottom.algorithm.in_action_space
    top.input_filter = middle.input_filter = filtered("achieved_goal", stack=cl.ObservationStackingFilter(2))
    for agent in (top, middle):
        agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(4)
        agent.algorithm.num_consecutive_training_steps = 1
    preset.agents_params = [top, *[middle] * (levels - 2), bottom]
    settings = {"num_envs": 2, "num_workers": 0, "max_episode_steps": 13, "heatup_steps": 16}
    return often(preset.override(settings | {"consecutive_steps_to_run_non_top_levels": 3}, steps=80))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tiny(), tmp_path_factory.mktemp("hierarchy")).result["path"]


def test_three_levels_resume_exactly_in_the_middle_of_their_turns(run, tmp_path):
    assert all(int(rows(run)[-1][f"level_{number}/updates"]) for number in range(3))
    interrupt(tiny(), tmp_path, 44)
    assert not train(tiny(), tmp_path, resume=True).said("not exact")
    assert_same(tmp_path, run)


def test_the_loaded_policy_keeps_each_episodes_subgoals_apart(run):
    together, alone, env = cl.load_policy(run), cl.load_policy(run), PointMaze()
    episodes = [[env.reset(seed=10 * row + step)[0] for step in range(8)] for row in range(2)]
    actions = []
    for step, pair in enumerate(zip(*episodes, strict=True)):
        together.reset([step == 4, False])
        actions.append(together.act({key: np.stack([one[key] for one in pair]) for key in pair[0]}))
    for row, start in ((0, 4), (1, 0)):
        alone.reset()
        for step in range(start, 8):
            goal = alone.inspect(episodes[row][step])["level_2/goal"]
            action = alone.act(episodes[row][step])
            np.testing.assert_allclose(action, actions[step][row], atol=1e-6)
    bottom = cl.load_policy(run, agent="level_2")
    np.testing.assert_allclose(bottom.act(episodes[1][-1] | {"desired_goal": goal}), action, atol=1e-6)
    with pytest.raises(cl.InputError, match="no level 'level_3'"):
        cl.load_policy(run, agent="level_3")


class LookAndSteer(cl.Callback):
    def on_start(self, run):
        self.goal = run.policy.inspect(np.float32([2]))["level_1/goal"].item()
        run.set("agents_params.0.algorithm.discount", 0.25)
        self.discounts = [unit.agent.discount().item() for unit in run.trainer.units.values()]


def test_train_scores_an_instance_and_steers_one_level(tmp_path):
    preset, callback = hierarchy([level(ahead=9), level(goal_name="observation")], 4), LookAndSteer()
    policy = cl.train(preset, Line(length=6), steps=9, out=tmp_path, callbacks=callback, **LAUNCH)
    assert (callback.goal, callback.discounts) == (pytest.approx(11), [0.25, 0.5])
    assert policy.result["evaluation_return"] == 21


@pytest.mark.slow
def test_recorded_steps_learn_exactly_what_eager_ones_do(replays):
    eager, recorded = trained(tiny()), trained(tiny(), compiled=True)
    for name, unit in recorded.units.items():
        assert set(unit.fast_path.compiled_steps) == set(unit.steps)
        assert torch.equal(weights(unit), weights(eager.units[name]))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_compiled_steps_learn_what_eager_ones_do():
    start, eager = trained(tiny(2).override({"improve_steps": 0})), trained(tiny(2))
    for name, unit in trained(tiny(2), compiled=True).units.items():
        assert set(unit.fast_path.compiled_steps) == set(unit.steps)
        expected = weights(eager.units[name])
        assert (weights(unit) - expected).norm() < 0.01 * (expected - weights(start.units[name])).norm()


@pytest.mark.slow
def test_the_export_takes_and_returns_the_subgoals(run, tmp_path):
    pytest.importorskip("onnxruntime")
    ports = cl.export_onnx(run, tmp_path / "policy.onnx")  # it is held against the policy over several steps
    assert {"achieved_goal", "desired_goal", "state/goal/level_2", "state/steps_left/level_1"} <= set(ports["inputs"])
    assert ports["outputs"]["action"] == "float [batch, 2]"


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["hac", "ddpg_hindsight"])
def test_both_presets_of_the_maze_pass_their_mark(name):
    preset = cl.load_preset(name).override({"env_params.num_workers": 0})
    assert any(cl.validate(preset, seed, device="cpu", threads=1).passed for seed in range(2))
