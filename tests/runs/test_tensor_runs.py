"""Whole runs on tensor environments, and what is done with them afterwards."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from harness import shrunk
from storage.storage_cases import assert_same, rows, train
from tensor_tasks import Countdown, Slider, tensor_run

import coach_lite as cl
from coach_lite.acting.evaluation import evaluate
from coach_lite.acting.policy import Policy
from coach_lite.references import load_file


class Calls(cl.Callback):
    """Makes a call at step 32, and may interrupt the run at step 64."""

    def __init__(self, call, interrupts=False):
        self.call, self.interrupts = call, interrupts

    def on_start(self, run):
        self.run = run

    def on_metrics(self, row):
        if row["steps"] == 32:
            self.results = self.run.call_environments(*self.call)
        if row["steps"] == 64 and self.interrupts:
            self.run.interrupt("a test asked")


class Ageing(Slider):
    """Also changes a tensor of its class as it steps."""

    age = torch.zeros(())

    def transition(self, state, action):
        self.age.add_(0.001)
        return super().transition(state + self.age, action)


@pytest.mark.parametrize(
    ("level", "call", "eager"),
    [
        (Ageing, ["gust"], True),
        (Slider, ["set_wrapper_attr", "speed", 0.5], False),
        pytest.param("Pendulum-v1", ["set_wrapper_attr", "g", 1.0], False, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_calls_are_followed_and_a_resume_is_exact(level, call, eager, tmp_path, replays):
    run = tensor_run(level, steps=96, max_episode_steps=5)
    run.checkpoint_params.checkpoint_save_steps = 44
    calls = Calls(call)
    train(run, tmp_path / "whole", calls)
    assert calls.results == [None] * 4
    with pytest.raises(cl.RunError, match="and saved"):
        train(run, tmp_path / "broken", Calls(call, interrupts=True), eager=eager)
    assert not train(run, tmp_path / "broken", resume=True, eager=eager).said("not exact")
    assert_same(tmp_path / "broken", tmp_path / "whole")
    train(run, tmp_path / "uncalled")
    before, after = (rows(tmp_path / name) for name in ("uncalled", "whole"))
    assert before[0] == after[0] and before[1]["training_return"] != after[1]["training_return"]
    assert not Ageing.age


def test_statistics_that_await_their_row_survive_a_resume(tmp_path):
    run = tensor_run("CartPole-v1", shrunk(cl.DQNAgentParameters()), steps=64, heatup=8, max_episode_steps=3)
    train(run, tmp_path / "whole")
    run.schedule_params.improve_steps = cl.EnvironmentSteps(48)
    train(run, tmp_path / "extended")
    train(run.override(steps=72), tmp_path / "extended", resume=True)
    last, expected = (rows(tmp_path / name)[-1] for name in ("extended", "whole"))
    assert [last[name] for name in ("episodes", "episode_length")] == [expected["episodes"], "3"] == ["24", "3"]


def test_evaluation_takes_one_episode_from_each_environment(tmp_path):
    train(tensor_run(Countdown, steps=32), tmp_path)
    played = cl.evaluate(tmp_path, episodes=4, preset=tensor_run(Countdown))
    assert (played["lengths"], played["returns"]) == ([2, 3, 4, 4], [3, 6, 10, 10])
    assert played["metrics"]["evaluation/success"] == 0.75


@pytest.fixture(scope="module")
def on_twin(tmp_path_factory):
    return train(tensor_run("CartPole-v1"), tmp_path_factory.mktemp("twin")).result


def test_a_stored_run_is_scored_again_loaded_and_recorded(on_twin, tmp_path):
    path = on_twin["path"]
    assert cl.evaluate(path)["evaluation_return"] == on_twin["evaluation_return"]
    assert cl.evaluate(path, 10, seed=1)["returns"] != cl.evaluate(path, 10, seed=2)["returns"]
    assert cl.load_policy(path).act(np.zeros(4, np.float32)) in (0, 1)
    pytest.importorskip("polars")
    recorded = cl.record(path, tmp_path / "steps.csv", steps=60)
    assert recorded["steps"] == 60 == round(recorded["episodes"] * recorded["mean_return"])


def test_a_task_is_filmed_by_its_own_method(tmp_path):
    pytest.importorskip("av")
    train(tensor_run(Slider, steps=32), tmp_path / "run")
    cl.evaluate(tmp_path / "run", 1, preset=tensor_run(Slider), video=tmp_path / "film.mp4")
    assert (tmp_path / "film.mp4").stat().st_size


@pytest.mark.slow
def test_a_twin_is_filmed_on_its_original(on_twin, tmp_path):
    pytest.importorskip("av"), pytest.importorskip("pygame")
    cl.evaluate(on_twin["path"], 1, video=tmp_path / "film.mp4")
    assert (tmp_path / "film.mp4").stat().st_size


TASK = """
import torch, coach_lite as cl
from gymnasium.spaces import Box

class Drift(cl.TensorEnv):
    observation_space, action_space, max_episode_steps = Box(-9, 9, (1,)), Box(-1, 1, (1,)), 5
    def initial(self, count):
        return torch.rand(count, 1)
    def observe(self, state):
        return state
    def transition(self, state, action):
        return state + 0.1 * action, state[:, 0], state[:, 0] > 9
"""


def test_a_change_to_the_tasks_code_stops_a_resume(tmp_path):
    file = tmp_path / "drifting.py"
    file.write_text(TASK)
    train(tensor_run(load_file(file).Drift, steps=32), tmp_path / "run")
    file.write_text(TASK.replace("0.1", "0.25"))
    with pytest.raises(cl.InputError, match="transition"):
        train(tensor_run(load_file(file).Drift), tmp_path / "run", resume=True)


@pytest.mark.parametrize("level", [Slider, Slider(0.2), partial(Slider, 0.2), "tensor_tasks:Slider"])
def test_a_tensor_level_switches_a_presets_environment(level):
    env_params = cl.load_preset("ppo_trl").override(level=level).env_params
    assert type(env_params) is cl.TensorEnvironment and env_params.num_envs == 8


def test_a_level_for_gymnasium_switches_it_back_and_no_setting_is_lost():
    preset = cl.load_preset("ppo_trl_tensor").override({"env_params.max_episode_steps": 9})
    for level in ("gymnasium:CartPole-v1", "FrozenLake-v1", CartPoleEnv, CartPoleEnv()):
        env_params = preset.override(level=level).env_params
        assert type(env_params) is cl.GymVectorEnvironment and env_params.max_episode_steps == 9
    assert type(preset.override(level="Acrobot-v1").env_params) is cl.TensorEnvironment
    with pytest.raises(cl.InputError, match=r"env_params\.frame_skip"):
        cl.load_preset("ppo_trl").override({"env_params.frame_skip": 2}).override(level=Slider)


def test_an_instance_is_trained_on_and_its_values_are_kept_track_of(tmp_path):
    options = {"out": tmp_path, "eager": True, "quiet": True}
    policy = cl.train(tensor_run("CartPole-v1"), Slider(0.2), steps=32, **options)
    assert policy.act(np.zeros(1, np.float32)).shape == (1,)
    assert cl.evaluate(tmp_path, level=Slider(0.2))["evaluation_return"] == policy.result["evaluation_return"]
    with pytest.raises(cl.InputError, match=r"env_params\.level"):
        cl.train(tensor_run("CartPole-v1"), Slider(0.3), steps=64, resume=True, **options)
    assert cl.train(tensor_run("CartPole-v1"), Slider(0.2), steps=64, resume=True, **options).result["steps"] == 64


def test_a_policy_scores_alike_on_a_twin_and_on_its_original(on_twin):
    on_original = cl.evaluate(on_twin["path"], 100, level="gymnasium:CartPole-v1")
    on_itself = cl.evaluate(on_twin["path"], 100)
    error = on_original["evaluation_std"] * (2 / 100) ** 0.5
    assert on_original["returns"] != on_itself["returns"]
    assert on_original["evaluation_return"] == pytest.approx(on_itself["evaluation_return"], abs=3.5 * error)


def test_periodic_evaluations_are_compiled_and_follow_the_weights(tmp_path, replays):
    def scores(name, eager):
        run = tensor_run(Slider, steps=160)
        run.schedule_params.steps_between_evaluation_periods = cl.EnvironmentSteps(32)
        run.improve(tmp_path / name, eager=eager, quiet=True)
        return [row["evaluation_return"] for row in rows(tmp_path / name)]

    fast = scores("fast", eager=False)
    assert "evaluate" in replays and len(set(fast)) == 5 and fast == scores("eager", eager=True)


@pytest.mark.parametrize("limit", [7, 45], ids=["eager", "replayed"])
def test_playing_on_the_device_scores_as_playing_through_the_host_does(limit):
    agent = shrunk(cl.ClippedPPOAgentParameters(), width=8)
    agent.network_wrappers["main"].middleware_parameters = cl.LSTMMiddlewareParameters(number_of_lstm_cells=4)
    agent.input_filter = cl.InputFilter()
    agent.input_filter.add_observation_filter("observation", "stack", cl.ObservationStackingFilter(2))
    run, sequence = tensor_run("Pendulum-v1", agent, max_episode_steps=limit), np.random.SeedSequence(0)
    policy = Policy(agent, run.env_params, run.spaces())
    on_device, through_host = (
        evaluate(policy, run.env_params.build(sequence, 3), cl.EnvironmentEpisodes(5), sequence, 99, after_step=watch)
        for watch in (None, lambda: None)
    )
    assert on_device.returns == pytest.approx(through_host.returns, rel=1e-5) and len(set(on_device.returns)) == 5
