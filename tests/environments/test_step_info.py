"""Numbers from each step's info reach the buffers and the episodes' metrics, or are refused with the cause."""

import gymnasium
import numpy as np
import pytest
from environments.scripted import WAYS, Counter, play, started, stepped
from harness import slow_but_for

import coach_lite as cl
from coach_lite.environments.step_info import reading_info


def reading(params, key="cost", is_required=True):
    with reading_info([key], is_required):
        return started(params)


def assert_refused(params, message, key="cost"):
    with reading(params, key) as environments, pytest.raises(cl.RunError, match=message):
        environments.step()


class Paying(Counter):
    def __init__(self, cost):
        super().__init__()
        self.cost = cost

    def step(self, action):
        return *super().step(action)[:4], {"cost": self.cost}


@pytest.mark.parametrize("way", slow_but_for(["in_process", "native-same_step", "native-disabled"], WAYS))
def test_each_step_has_its_own_cost_and_each_episode_their_sum(way):
    with reading(stepped(way, Counter)) as environments:
        costs, episodes = [], []
        for _ in range(6):
            episodes += environments.step()
            costs.append(environments.buffers.info["cost"].tolist())
    assert np.allclose(costs, [[0.7] * 2, [1.4] * 2, [2.1] * 2] * 2)
    assert [episode.metrics["episode_cost"] for episode in episodes] == pytest.approx([4.2] * 4)


def test_skipped_frames_keep_their_costs():
    with reading(stepped("in_process", Counter, frame_skip=2)) as environments:
        environments.step()
        assert environments.buffers.info["cost"] == pytest.approx([0.7 + 1.4] * 2)
        assert environments.step()[0].metrics["episode_cost"] == pytest.approx(4.2)


def test_a_resumed_episode_keeps_its_sum():
    with reading(stepped("in_process", Counter)) as first, reading(stepped("in_process", Counter)) as second:
        play(first, 2)
        assert second.restore(first.state()) == []
        assert second.step()[0].metrics["episode_cost"] == pytest.approx(4.2)


@pytest.mark.parametrize("cost", [True, 1, np.float32(1), np.ones(1)])
def test_any_single_number_is_a_cost(cost):
    with reading(stepped("in_process", Paying, {"cost": cost})) as environments:
        environments.step()
        assert environments.buffers.info["cost"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("cost", "cause"),
    [(None, "one number"), ("high", "one number"), ([1, 2], "one number"), (np.nan, "a finite"), (1e39, "a finite")],
)
def test_a_malformed_cost_is_refused(cost, cause):
    message = f"environment 0, step 1 of its episode: the info 'cost' is .*, but must be {cause}"
    assert_refused(stepped("in_process", Paying, {"cost": cost}), message)


def test_a_missing_key_is_refused_in_training_and_left_out_in_evaluation():
    assert_refused(stepped("in_process", Counter), r"info\['costs'\], but .* has no such key. Did you mean", "costs")
    with reading(stepped("in_process", Counter), "costs", is_required=False) as environments:
        assert [environments.step() for _ in range(3)][-1][0].metrics == {"success": 1}


@pytest.mark.slow
def test_a_vector_environment_that_rounds_costs_to_the_first_ones_type_is_refused():
    vector = gymnasium.vector.AsyncVectorEnv([lambda: Paying(0), lambda: Paying(0.7)], autoreset_mode="SameStep")
    try:
        assert_refused(cl.GymVectorEnvironment(level=vector), "may have rounded")
    finally:
        vector.close()
