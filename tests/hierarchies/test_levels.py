"""What each level of a hierarchy experiences, on tasks whose every step is known."""

import numpy as np
import pytest
import torch
from harness import trained, unrehearsed
from hierarchies.scripted_levels import GoalLine, Line, hierarchy, level, places, records
from loop.playing import begun, filtered, small

import coach_lite as cl
from coach_lite.hierarchies.policy import Arrival


def finished(*arguments, **settings):
    with unrehearsed():
        return trained(hierarchy(*arguments, **settings))


def with_goals(ahead, testing_rate, **settings):
    top = level(ahead, hindsight=True, testing_rate=testing_rate)
    if testing_rate:
        top.algorithm.time_limit = 7
    return finished([top, level(goal_name="achieved_goal", hindsight=True)], 4, GoalLine, **settings)


@pytest.mark.parametrize("terminates", [True, False])
def test_the_top_level_gets_the_discounted_rewards_of_each_turn(terminates):
    trainer = finished([level(ahead=9), level(goal_name="observation")], 4, terminates=terminates)
    top = records(trainer.units["level_0"])
    assert (places(top.observation), places(top.next_observation)) == ([0, 4, 8], [4, 8, 10])
    assert top.reward.tolist() == [1 + 2 / 2 + 3 / 4 + 4 / 8, 5 + 6 / 2 + 7 / 4 + 8 / 8, 9 + 10 / 2]
    assert top.discount.tolist() == [1 / 16, 1 / 16, 0 if terminates else 1 / 4]
    bottom = records(trainer.units["level_1"])
    assert places(bottom.observation, "desired_goal") == [9] * 4 + [13] * 4 + [17] * 2
    assert places(bottom.next_observation, "desired_goal") == [9] * 4 + [13] * 4 + [17] * 2
    assert bottom.done.nonzero()[:, 0].tolist() == [3, 7, 9]
    assert (bottom.reward.tolist(), bottom.discount.tolist()) == ([-1] * 10, [0.5] * 10)


def test_a_goal_that_is_reached_ends_the_turn_and_each_level_has_its_metrics():
    trainer = finished([level(ahead=3), level(goal_name="observation")], 4, steps=20, num_envs=2)
    bottom = records(trainer.units["level_1"], lane=1)
    assert bottom.reward.tolist() == [-1, -1, 0] * 3 + [-1]
    assert bottom.discount.tolist() == [0.5, 0.5, 0] * 3 + [0.5]
    row = trainer.metrics()
    assert (row["steps"], row["episodes"], row["training_return"]) == (20, 2, 55)
    assert (row["level_0/steps"], row["level_0/episodes"], row["level_0/episode_length"]) == (8, 2, 4)
    assert (row["level_1/steps"], row["level_1/episodes"], row["level_1/training/goal_reached"]) == (20, 8, 0.75)


def three_levels(ahead):
    return [level(ahead), level(ahead=9, goal_name="observation"), level(goal_name="observation")]


@pytest.mark.parametrize(
    ("ahead", "top_acts_at", "middle_acts_at", "middle_earns"),
    [(9, [0, 6], [0, 3, 6, 9], [-1, -1, -1, -1]), (4, [0, 4, 8], [0, 3, 4, 7, 8], [-1, 0, -1, 0, -1])],
)
def test_three_levels_take_turns_in_training_as_in_the_policy(ahead, top_acts_at, middle_acts_at, middle_earns):
    trainer = finished(three_levels(ahead), [2, 3])
    top, middle, bottom = map(records, trainer.units.values())
    assert (places(top.observation), places(middle.observation)) == (top_acts_at, middle_acts_at)
    assert middle.reward.tolist() == middle_earns
    policy = trainer.acting_policy()
    state = policy.initial_state(1)
    for place in range(10):
        _, state = policy({"observation": torch.tensor([[place]]).float()}, state)
        assert places(state, "goal/level_1") == [max(at for at in top_acts_at if at <= place) + ahead]
        assert places(state, "goal/level_2") == [max(at for at in middle_acts_at if at <= place) + 9]
        assert places(state, "goal/level_2") == [places(bottom.observation, "desired_goal")[place]]


def test_the_policy_repeats_the_actions_of_levels_that_remember():
    top = small(cl.NAFAgentParameters, lstm=True, exploration=cl.GreedyParameters())
    bottom = small(cl.DQNAgentParameters, lstm=True, exploration=cl.GreedyParameters())
    bottom.output_filter = cl.OutputFilter(action_filters={"bins": cl.BoxDiscretization(50)})
    bottom.algorithm.in_action_space = cl.GoalsSpace("observation", cl.ReachingGoal(0.01))
    for agent in (top, bottom):
        agent.input_filter = filtered(stack=cl.ObservationStackingFilter(2))
        agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1000)
    with begun(hierarchy([top, bottom], 3)) as trainer:
        policy, buffers = trainer.acting_policy(), trainer.collector.environments.buffers
        state, actions = policy.initial_state(1), set()
        for place in range(10):
            action, state = policy({"observation": torch.tensor([[place]]).float()}, state)
            trainer.step()
            assert state["goal/level_1"].item() == pytest.approx(trainer.collector.seats[1].goal.item(), abs=1e-5)
            assert action.item() == buffers.action.item()
            actions.add(action.item())
    assert len(actions) > 1


def sampled(trainer):
    """The distinct (place, subgoal, reward, discount) among the top level's samples that aim at the real goal."""
    torch.manual_seed(0)
    batches = [trainer.units["level_0"].memory.sample() for _ in range(8)]
    return {
        (place, round(20 * action.item(), 3), reward.item(), discount.item())
        for batch in batches
        for place, goal, action, reward, discount in zip(
            places(batch.observation, "achieved_goal"),
            places(batch.observation, "desired_goal"),
            batch.action,
            batch.reward,
            batch.discount,
            strict=True,
        )
        if goal == 10
    }


IN_HINDSIGHT = {(0, 4, -1, 0.5), (4, 8, -1, 0.5), (8, 10, 0, 0)}


def test_a_missed_subgoal_is_replaced_by_what_was_achieved():
    assert sampled(with_goals(ahead=9, testing_rate=0)) == IN_HINDSIGHT


def test_a_missed_test_is_also_learned_as_the_penalty_unless_the_game_cut_it_short():
    trainer = with_goals(ahead=9, testing_rate=1)
    assert sampled(trainer) == IN_HINDSIGHT | {(0, 9, -7, 0), (4, 13, -7, 0)}
    assert trainer.metrics()["level_0/subgoal_tests_passed"] == 0


def test_a_subgoal_that_is_reached_stays_as_it_was_proposed():
    trainer = with_goals(ahead=4.125, testing_rate=1)
    assert sampled(trainer) == {(0, 4.125, -1, 0.5), (4, 8.125, -1, 0.5), (8, 10, 0, 0)}
    assert trainer.metrics()["level_0/subgoal_tests_passed"] == 1


def test_the_lower_level_learns_with_goals_that_it_achieved_within_the_same_turn():
    trainer = finished([level(ahead=9), level(goal_name="observation", hindsight=True)], 4)
    batch = trainer.units["level_1"].memory.sample()
    place, goal = (batch.next_observation[key][:, 0].round() for key in ("observation", "desired_goal"))
    turn = (place - 1) // 4
    imagined = goal != 9 + 4 * turn
    assert imagined.any() and ((goal >= place) & (goal <= 4 * turn + 4))[imagined].all()
    assert torch.equal(batch.reward, (goal == place).float() - 1) and torch.equal(batch.discount == 0, goal == place)


def test_no_lower_level_explores_in_a_test_and_tests_come_at_their_rate():
    top, bottom = level(ahead=9, hindsight=True, testing_rate=0.25), level(goal_name="achieved_goal")
    middle = level(ahead=9, goal_name="achieved_goal")
    for agent in (middle, bottom):
        agent.exploration = cl.EGreedyParameters(epsilon_schedule=1)
    for agent in (top, middle, bottom):
        agent.memory.max_size = 2000
    trainer = finished([top, middle, bottom], 1, GoalLine, steps=400, num_envs=40)
    tested = trainer.units["level_0"].memory.columns["penalty"][:400] > 0
    assert 70 < tested.sum() < 130
    for unit in list(trainer.units.values())[1:]:
        batch = unit.memory.batch(torch.arange(10).repeat_interleave(40)[None], torch.arange(40).repeat(10))
        best = unit.agent.decide(cl.Pass(batch.observation)).action
        assert torch.equal(torch.isclose(batch.action, best, 0, 1e-6)[:, 0], tested)


def test_an_environment_that_restarts_from_outside_cuts_every_level_off():
    with begun(hierarchy([level(ahead=9), level(goal_name="observation")], 4)) as trainer:
        for step in range(10):
            if step == 6:
                trainer.collector.environments.reset()
                trainer.collector.cut([0])
            trainer.step()
    top, bottom = map(records, trainer.units.values())
    assert (places(top.observation), places(top.next_observation)) == ([0, 0], [4, 4])
    assert (top.done.tolist(), top.reward[1]) == ([True, False], top.reward[0])
    assert places(bottom.next_observation) == [1, 2, 3, 4, 5, 6, 1, 2, 3, 4]
    assert places(bottom.observation, "desired_goal") == [9] * 4 + [13] * 2 + [9] * 4


@pytest.mark.parametrize(
    ("metric", "threshold", "expected"),
    [
        ("Euclidean", 5, [True, False, True]),
        ("Manhattan", 6, [False, True, True]),
        ("Elementwise", [3, 1], [False, False, True]),
        ("Cosine", 0.1, [False, True, False]),
    ],
)
def test_training_and_the_policy_agree_on_what_is_reached(metric, threshold, expected):
    achieved, desired = np.float32([[1, 0]] * 3), np.float32([[4, 4], [7, 0], [0, 1]])
    goals = cl.GoalsSpace("place", cl.ReachingGoal(threshold), metric)
    assert goals.score(achieved, desired)[1].tolist() == expected
    assert Arrival(goals)({"place": torch.tensor(achieved)}, torch.tensor(desired)).tolist() == expected


def test_on_policy_levels_learn():
    agents = [small(cl.ClippedPPOAgentParameters) for _ in range(2)]
    agents[1].algorithm.in_action_space = cl.GoalsSpace("observation", cl.InverseDistanceFromGoal(0.1))
    row = finished(agents, 2, Line, steps=40, num_envs=2).metrics()
    assert 0 < row["level_0/updates"] < row["level_1/updates"]
