"""Environments that draw from the global generators of NumPy, Python and torch."""

import random
from random import gauss

import gymnasium
import numpy as np
import pytest
from environments.scripted import Counter, play, started, stepped

from coach_lite.environments.gym import GymVectorEnvironment


class FromNumpy(Counter):
    def __init__(self):
        super().__init__(length=4)
        self.size = np.random.random()

    def draw(self):
        return np.random.normal()

    def resize(self):
        self.size = self.draw()

    def observe(self):
        return np.array([self.size * self.draw()], np.float32)


class FromPython(FromNumpy):
    def draw(self):
        return random.random()


def helper():
    return gauss(0, 1)


class RarelyFromAHelper(FromNumpy):
    def resize(self):
        self.size = np.random.random()

    def draw(self):
        return helper() if self.count == 3 else self.count + 1.0


class FromTorch(FromNumpy):
    def draw(self):
        import torch

        return torch.rand(1).item()


class FromASharedSpace(FromNumpy):
    goals = gymnasium.spaces.Dict(place=gymnasium.spaces.Box(-1, 1, ()))

    def draw(self):
        return float(self.goals.sample()["place"]) + 0.1 * np.sum(self.action_space.sample())


@pytest.mark.parametrize("level", [FromNumpy, FromPython, RarelyFromAHelper, FromTorch, FromASharedSpace])
@pytest.mark.slow
def test_one_seed_gives_one_result_with_any_workers_and_across_a_resume(level):
    alone, helped = (stepped(way, level, num_envs=3) for way in ("in_process", "workers"))
    with started(alone) as first, started(helped) as second, alone.build(np.random.SeedSequence(0)) as resumed:
        for _ in range(2):
            assert play(first, 5) == play(second, 5)
            assert first.call("resize") == second.call("resize")
        assert len(np.unique(first.buffers.observation["observation"])) == 3
        assert resumed.restore(second.state()) == []
        assert play(first, 9) == play(second, 9) == play(resumed, 9)


def test_seeds_and_episodes_differ_and_the_callers_streams_are_left_alone():
    np.random.seed(1)
    random.seed(1)
    with started(stepped("in_process", FromPython)) as one, started(stepped("in_process", FromPython), 1) as other:
        assert len({block for block, _ in play(one, 12) + play(other, 12)}) == 24
    assert (np.random.random(), random.random()) == (np.random.RandomState(1).random(), random.Random(1).random())


class SeedsItself(Counter):
    def observe(self):
        np.random.seed(42)
        return np.array([np.random.random()], np.float32)


def test_an_environment_that_seeds_numpy_gets_the_usual_numbers():
    with started(stepped("in_process", SeedsItself)) as environments:
        assert environments.buffers.observation["observation"][0] == np.float32(np.random.RandomState(42).random())


@pytest.mark.parametrize(("level", "generators"), [("CartPole-v1", []), ("Pendulum-v1", []), (FromNumpy, ["numpy"])])
def test_streams_are_exchanged_only_where_the_code_might_draw(level, generators):
    with started(
        GymVectorEnvironment(
            level=level, max_episode_steps=9, frame_skip=2, wrappers=[gymnasium.wrappers.FlattenObservation]
        )
    ) as environments:
        assert environments._shard.runners[0].plan.generators == generators
