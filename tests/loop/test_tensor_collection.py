"""Training on tensor environments."""

import dataclasses
import random

import numpy as np
import pytest
import torch
from harness import shrunk, trained, weights
from tensor_tasks import Bits, Countdown, Everything, Slider, tensor_run

import coach_lite as cl
from coach_lite.compiler.rehearsal import record
from coach_lite.environments.tensors.level import Level
from coach_lite.errors import RunError
from coach_lite.loop.counters import Interval
from coach_lite.loop.trainer import Trainer
from coach_lite.random_streams import Stream, stream
from coach_lite.torch_internals.operators import OperatorMode


def test_resets_time_limits_and_statistics_are_right():
    trainer = trained(tensor_run(Countdown, steps=32))
    step = trainer.memory.everything()
    by_env = {
        name: rows.view(8, 4).T.tolist()
        for name, rows in {
            "seen": step.observation["observation"],
            "next": step.next_observation["observation"],
            "reward": step.reward,
            "stops": step.discount == 0,
            "done": step.done,
        }.items()
    }
    assert by_env["seen"][1] == [0, 1, 2, 0, 1, 2, 0, 1]
    assert by_env["next"][1] == by_env["reward"][1] == [1, 2, 3, 1, 2, 3, 1, 2]
    assert by_env["done"][2] == by_env["done"][3] == [False, False, False, True] * 2
    assert by_env["stops"][2] == by_env["done"][2] and not any(by_env["stops"][3])  # only the last is cut off
    row = trainer.metrics()
    assert row["episodes"] == 4 + 2 + 2 + 2
    assert row["episode_length"] == (4 * 2 + 2 * 3 + 4 * 4) / 10
    assert row["training_return"] == (4 * 3 + 2 * 6 + 4 * 10) / 10
    assert row["training/success"] == 0.8
    assert "training_return" not in trainer.metrics()


def test_nested_spaces_masks_recurrence_stacking_and_normalisation(replays):
    agent = shrunk(cl.ClippedPPOAgentParameters(), width=8)
    agent.network_wrappers["main"].middleware_parameters = cl.LSTMMiddlewareParameters(
        number_of_lstm_cells=4, sequence_length=4
    )
    agent.input_filter = cl.InputFilter()
    agent.input_filter.add_observation_filter("place.0", "normalize", cl.ObservationNormalizationFilter())
    agent.input_filter.add_observation_filter("place.0", "stack", cl.ObservationStackingFilter(2))
    fast, eager = (trained(tensor_run(Everything, agent, steps=32), compiled=flag) for flag in (True, False))
    assert "collect" in fast.fast_path.compiled_steps and torch.equal(weights(fast), weights(eager))
    assert fast.metrics()["training_return"] == 5


def test_hindsight_scores_goals_with_the_tasks_function():
    agent = cl.DQNAgentParameters(memory=cl.EpisodicHindsightExperienceReplayParameters())
    memory = trained(tensor_run(Bits, shrunk(agent), steps=16, heatup=32)).memory
    batch = memory.sample()
    reached = (batch.next_observation["achieved_goal"] == batch.next_observation["desired_goal"]).all(1)
    assert reached.any() and not reached.all() and torch.equal(batch.reward, reached.float() - 1)


def off_policy(**algorithm):
    agent = shrunk(cl.DQNAgentParameters(), width=8)
    agent.exploration.epsilon_schedule = 0.5
    for name, value in algorithm.items():
        setattr(agent.algorithm, name, value)
    return agent


def varied_runs():
    targets = "num_steps_between_copying_online_weights_to_target"
    by_steps = off_policy(num_consecutive_playing_steps=cl.EnvironmentSteps(30), **{targets: cl.EnvironmentSteps(22)})
    yield tensor_run("CartPole-v1", by_steps, steps=90, heatup=18, max_episode_steps=5)
    by_episodes = tensor_run(Countdown, off_policy(num_consecutive_playing_steps=cl.EnvironmentEpisodes(13)))
    by_episodes.schedule_params.heatup_steps = cl.EnvironmentEpisodes(9)
    by_episodes.schedule_params.improve_steps = cl.EnvironmentEpisodes(30)
    yield by_episodes
    moving = off_policy(num_consecutive_playing_steps=cl.EnvironmentSteps(32))
    moving.exploration.epsilon_schedule = cl.LinearSchedule(1, 0, decay_steps=50)  # and then stays put
    yield tensor_run(Countdown, moving, heatup=16)


@pytest.mark.parametrize("run", list(varied_runs()), ids=["steps", "episodes", "moving exploration"])
def test_passes_taken_at_once_give_what_single_ones_do(run, replays):
    def history(take):
        with Trainer(run.revalidated(), threads=1) as trainer:
            trainer.compile()
            trainer.begin()
            rows, interval, calls = [], Interval(cl.EnvironmentSteps(26), trainer.counters), 0
            while not trainer.finished:
                take(trainer, [interval])
                calls += 1
                if not trainer.counters.heating_up and interval.due():
                    rows.append(trainer.metrics())
            arrays = {name: array.tolist() for name, array in trainer.state()[1].items()}
            return calls, (rows, trainer.counters, weights(trainer).tolist(), arrays)

    (fewer, at_once), (more, singly) = history(Trainer.advance), history(lambda trainer, _: trainer.step())
    assert fewer < more and at_once == singly


def test_a_long_heatup_is_compiled_too(replays, monkeypatch):
    monkeypatch.setattr("coach_lite.loop.tensor_collector._HEATUP_WORTH_COMPILING", 4)
    run = tensor_run(Countdown, off_policy(), steps=8, heatup=16)
    assert torch.equal(weights(trained(run, compiled=True)), weights(trained(run))) and "heat-up" in replays


class HostReads(OperatorMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += torch.Tag.data_dependent_output in func.tags
        return func(*args, **kwargs or {})


def test_no_value_is_read_between_rounds(replays):
    with Trainer(tensor_run(Slider).revalidated(), threads=1) as trainer:
        trainer.compile()
        trainer.begin()
        trainer.step()
        with HostReads() as reads:
            trainer.advance(last_step=28)
        assert (trainer.counters.steps, reads.count) == (28, 0)


class InPlace(Slider):
    """Writes into all that it is given, and hands out one tensor again and again."""

    def observe(self, state):
        self.shown = getattr(self, "shown", state)
        self.shown.copy_(state)
        state.zero_()
        return self.shown

    def transition(self, state, action):
        state += action.mul_(self.speed)
        return state, -state.abs().squeeze(1), state.abs().squeeze(1) > 0.9


def test_a_task_may_write_into_its_arguments():
    assert torch.equal(weights(trained(tensor_run(InPlace))), weights(trained(tensor_run(Slider))))


class Peeking(Slider):
    def transition(self, state, action):
        if state.max() > 5:
            raise ValueError
        return super().transition(state, action)


def test_a_task_that_reads_the_host_runs_eagerly_and_says_where(replays):
    said, line = [], Peeking.transition.__code__.co_firstlineno + 1
    trainer = trained(tensor_run(Peeking), compiled=True, say=said.append)
    assert len(said) == 1 and "collect step runs eagerly" in said[0]
    assert f"test_tensor_collection.py, line {line}" in said[0]
    assert torch.equal(weights(trainer), weights(trained(tensor_run(Slider))))


class Strict(Countdown):
    """Only the action `end % 2` is legal, and any other is a bad index."""

    def action_masks(self, state):
        return torch.arange(2) == state["end"][:, None] % 2

    def transition(self, state, action):
        torch.zeros(1).gather(0, action - state["end"] % 2)
        return super().transition(state, action)


@pytest.mark.parametrize("agent", [cl.ClippedPPOAgentParameters, cl.DQNAgentParameters, cl.PQNAgentParameters])
def test_a_task_gets_no_illegal_action_even_in_a_rehearsal(agent):
    assert trained(tensor_run(Strict, shrunk(agent(), width=8), steps=8)).metrics()["episodes"] == 1


@dataclasses.dataclass(frozen=True)
class Place:
    rows: dict


class DataclassSlider(Slider):
    def initial(self, count):
        return Place({"x": super().initial(count)})

    def observe(self, state):
        return state.rows["x"]

    def transition(self, state, action):
        rows, *outcome = super().transition(state.rows["x"], action)
        state.rows["x"].zero_()
        return Place({"x": rows}), *outcome


def test_a_state_may_be_a_dataclass(replays):
    trainer = trained(tensor_run(DataclassSlider), compiled=True)
    assert "collect" in replays and torch.equal(weights(trainer), weights(trained(tensor_run(Slider))))


class OnTheHost(Slider):
    def __init__(self, last_call=None):
        super().__init__()
        self.torch, self.python = torch.Generator().manual_seed(0), random.Random(0)
        self.numpy, self.legacy = np.random.default_rng(0), np.random.RandomState(0)
        self.calls, self.last_call = 0, last_call

    def transition(self, state, action):
        self.calls += 1
        if self.calls == self.last_call:
            raise ValueError("worn out")
        state, reward, terminated = super().transition(state, action)
        noise = self.python.random() + self.numpy.random() + self.legacy.randn()
        return state, reward + torch.rand(len(state), generator=self.torch) + noise + self.calls, terminated


def test_a_resume_brings_back_the_tasks_own_generators_and_counters(tmp_path):
    launch = {"eager": True, "quiet": True, "threads": 1, "device": "cpu"}
    tensor_run(OnTheHost, steps=64).improve(tmp_path / "whole", **launch)
    for steps in (32, 64):
        tensor_run(OnTheHost, steps=steps).improve(tmp_path / "parts", resume=True, **launch)
    whole, parts = (cl.load_policy(tmp_path / name).module.state_dict() for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_a_task_that_fails_in_an_eager_step_is_named_and_the_run_is_saved(tmp_path):
    run = tensor_run(OnTheHost, additional_simulator_parameters={"last_call": 7})
    with pytest.raises(RunError, match="the tensor environment failed: it raised ValueError: worn out"):
        run.improve(tmp_path, eager=True, quiet=True, threads=1, device="cpu")
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step_000000000020"]


class WithTables(Everything):
    shared = torch.ones(2)

    def __init__(self):
        self.tables, self.layer = {"scale": [torch.ones(2)]}, torch.nn.Linear(2, 2)

    def initial(self, count):
        point, banned = super().initial(count)["place"]
        return {"place": (self.layer(point) * self.shared * self.tables["scale"][0], banned)}


@pytest.mark.parametrize("level", [WithTables, "Acrobot-v1", "MountainCarContinuous-v0"])
def test_the_task_and_its_attributes_move_to_the_device(level, monkeypatch):
    """Tensors on "meta" have no values, so this also shows that a step reads none."""
    monkeypatch.setattr("coach_lite.random_streams._generator", lambda device: torch.default_generator)
    task = Level(cl.TensorEnvironment(level=level), stream(0, Stream.ENVIRONMENTS))
    simulation = task.simulation(3, torch.device("meta"))
    assert all(rows.is_meta for rows in simulation.tensors.values()) and not WithTables.shared.is_meta


@pytest.mark.slow
def test_the_compiled_step_gives_the_eager_results(device):
    run = tensor_run(Everything, steps=28)
    fast, eager = (trained(run, device=device, compiled=flag) for flag in (True, False))
    assert "collect" in fast.fast_path.compiled_steps
    torch.testing.assert_close(dict(fast.memory.contents()), dict(eager.memory.contents()))
    assert fast.metrics() == eager.metrics()


def test_a_step_can_be_recorded_on_another_device(monkeypatch):
    monkeypatch.setattr("coach_lite.random_streams._generator", lambda device: torch.default_generator)
    monkeypatch.setattr("coach_lite.compiler.recorder._overlap", lambda *pair: False)  # they all have the address 0
    device = torch.device("meta")
    simulation = Level(cl.TensorEnvironment(level=Everything), stream(0, Stream.ENVIRONMENTS)).simulation(3, device)
    action = torch.zeros(3, 6, device=device)
    recording = record(lambda: simulation.step(action), device)
    assert recording.written and all(tensor.is_meta for tensor in recording.inputs)
