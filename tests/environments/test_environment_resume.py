import numpy as np
import pytest
import safetensors.numpy
from environments.scripted import Counter, Masked, Noise, play, started, stepped

from coach_lite.environments.atari import Atari
from coach_lite.environments.batched import BatchedEnvironment
from coach_lite.environments.gym import GymVectorEnvironment
from coach_lite.errors import InputError


def saved(environments):
    return safetensors.numpy.load(safetensors.numpy.save(environments.state()))


def assert_resumes_exactly(params, steps, resumed_params=None):
    with started(params) as unbroken, (resumed_params or params).build(np.random.SeedSequence(0)) as resumed:
        play(unbroken, steps)
        assert resumed.restore(saved(unbroken)) == []
        assert resumed.buffers.block.tobytes() == unbroken.buffers.block.tobytes()
        assert all(np.array_equal(array, unbroken.state()[key]) for key, array in resumed.state().items())
        assert play(resumed, 60, seed=1) == play(unbroken, 60, seed=1)


@pytest.mark.parametrize("steps", [0, 7, 50, 73])
@pytest.mark.parametrize("level", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "Blackjack-v1"])
def test_classic_tasks_resume_exactly(level, steps):
    assert_resumes_exactly(GymVectorEnvironment(level=level, num_envs=3, max_episode_steps=50, num_workers=0), steps)


@pytest.mark.parametrize(
    ("level", "package"),
    [("HalfCheetah-v5", "mujoco"), ("Walker2d-v5", "mujoco"), ("Ant-v5", "mujoco"), ("LunarLander-v3", "Box2D")],
)
def test_physics_resumes_exactly(level, package):
    pytest.importorskip(package)
    assert_resumes_exactly(GymVectorEnvironment(level=level, num_envs=2, max_episode_steps=50, num_workers=0), 73)


@pytest.mark.parametrize("workers", [(1, 0), (0, 1)])
def test_the_number_of_workers_may_change(workers):
    before, after = (GymVectorEnvironment(level="CartPole-v1", num_envs=3, num_workers=count) for count in workers)
    assert_resumes_exactly(before, 73, after)


def test_atari_resumes_exactly_with_sticky_actions_and_lost_lives():
    pytest.importorskip("ale_py")
    assert_resumes_exactly(Atari(level="ALE/Breakout-v5", terminal_on_life_loss=True), 400)


def test_atari_resumes_a_game_that_keeps_memory_across_resets():
    pytest.importorskip("ale_py")
    assert_resumes_exactly(Atari(level="ALE/Frostbite-v5", max_episode_steps=150), 320)


def test_a_vector_environment_that_is_stepped_apart_resumes_exactly():
    assert_resumes_exactly(BatchedEnvironment(level="CartPole-v1", num_envs=2, num_workers=0), 73)


def test_masks_resume():
    assert_resumes_exactly(stepped("in_process", Masked), 4)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (stepped("in_process", Noise, {"private": True}), None),
        (stepped("in_process", Counter), stepped("in_process", Counter, {"reward": 2})),
        (stepped("in_process", Counter), stepped("in_process", Counter, {"length": 1})),
        (stepped("in_process", Counter, max_replay_steps=1), None),
        (stepped("native-same_step", Counter), None),
    ],
    ids=["other observations", "other rewards", "early end", "too long", "whole batch"],
)
def test_an_episode_that_cannot_be_replayed_is_truncated_and_started_afresh(before, after):
    with started(before) as first, (after or before).build(np.random.SeedSequence(0)) as resumed:
        play(first, 2)
        assert resumed.restore(saved(first)) == [0, 1]
        assert resumed.buffers.truncated.all() and not resumed.buffers.terminated.any()
        assert (resumed.buffers.next_observation["observation"] == first.buffers.observation["observation"]).all()
        assert (resumed.buffers.observation["observation"] < 1).all()
        assert [episode.length for episode in play(resumed, 3)[-1][1]] in ([3, 3], [1, 1])


def test_without_replay_no_step_is_taken_and_no_start_is_repeated(monkeypatch):
    params = stepped("in_process", Noise, max_replay_steps=0)
    with started(params) as first, params.build(np.random.SeedSequence(0)) as resumed:
        starts = first.buffers.observation["observation"].copy()
        play(first, 2)
        monkeypatch.setattr(Noise, "step", lambda *_: pytest.fail("stepped"))
        assert first.state()["actions"].size == 0
        assert resumed.restore(saved(first)) == [0, 1]
        assert (resumed.buffers.observation["observation"] != starts).all()


def test_another_number_of_environments_is_refused():
    with (
        started(stepped("in_process", Counter)) as two,
        started(stepped("in_process", Counter, num_envs=3)) as three,
        pytest.raises(InputError, match="another number of environments"),
    ):
        three.restore(two.state())
