import gymnasium
import numpy as np
import pytest
import torch
from agents.value_probes import COUNTER, built, linear, play, tabulate, transition
from harness import manager, shrunk, trained

import coach_lite as cl
from coach_lite.networks.network import Mode, Pass


class Constant(gymnasium.Env):
    """Always looks the same and pays 1, until a time limit of 5 steps."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.ones(1, np.float32), 1.0, False, self.count == 5, {}


def tabular(kind, online, target, **algorithm):
    """An agent whose networks give these values, each a pair of those at the observations 0 and 1."""
    params = linear(kind())
    for name, value in algorithm.items():
        setattr(params.algorithm, name, value)
    trainer = built(params)
    tabulate(trainer.agent.q.head, *online)
    tabulate(trainer.agent.target_q.head, *target)
    return trainer.agent, trainer.memory


def target_of(agent, batch):
    return agent.backups(batch)[0].mean().tolist()


@pytest.mark.parametrize(("kind", "expected"), [(cl.DQNAgentParameters, 5), (cl.DDQNAgentParameters, 3)])
def test_double_q_lets_the_online_network_choose(kind, expected):
    agent, _ = tabular(kind, online=([0, 0], [2, 1]), target=([0, 0], [4, 8]))
    assert target_of(agent, transition()) == [expected]
    assert agent.losses(transition()).terms["q"].tolist() == [expected - 0.5]


@pytest.mark.parametrize("kind", [cl.DQNAgentParameters, cl.DDQNAgentParameters])
def test_a_target_never_bootstraps_from_an_illegal_action(kind):
    agent, _ = tabular(kind, online=([1, 100],), target=([1, 100],))
    assert target_of(agent, transition(reward=0.0, discount=1.0, next_mask=[True, False])) == [1]


def test_a_distributional_target_moves_the_atoms_of_the_best_action_by_mean():
    params = linear(cl.QuantileRegressionDQNAgentParameters())
    params.algorithm.atoms = 2
    agent = built(params).agent
    layer = agent.target_q.head.quantiles[0]
    layer.weight.zero_()
    layer.bias[:] = torch.tensor([-10.0, 10, 2, 4])
    assert agent.backups(transition())[0].locations.tolist() == [[2, 3]]


def test_each_member_learns_from_its_own_target_and_its_own_share_of_the_data():
    params = linear(cl.BootstrappedDQNAgentParameters())
    params.network_wrappers["main"].heads_parameters[0].num_output_head_copies = 2
    agent = built(params).agent
    for online, target, value in zip(agent.q.members, agent.target_q.members, (2, 20), strict=True):
        tabulate(online, [0, 0])
        tabulate(target, [value, value])
    for learners, expected in [([True, True], 12), ([True, False], 1.5), ([False, True], 10.5)]:
        assert agent.losses(transition(learners=torch.tensor([learners]))).terms["q"].item() == expected


def test_the_share_of_the_data_is_drawn_once_for_each_transition():
    params = shrunk(cl.BootstrappedDQNAgentParameters())
    params.exploration.bootstrapped_data_sharing_probability = 0.25
    memory = trained(manager(params, steps=4, heatup=96)).memory
    stored = memory.columns["learners"][:100]
    assert stored.float().mean().item() == pytest.approx(0.25, abs=0.05)
    batch = memory.sample()
    assert torch.equal(batch.extras["learners"], stored[memory.slot(batch.time, batch.env)])


@pytest.mark.parametrize(("ending", "whole"), [("terminated", 3), ("truncated", 3 + 8 / 8)])
def test_mixed_monte_carlo_blends_the_backup_with_the_return(ending, whole):
    agent, memory = tabular(cl.MixedMonteCarloAgentParameters, ([0, 1],), ([0, 8],), monte_carlo_mixing_rate=0.25)
    play(memory, 1, 2, (4, ending), 100).draws = lambda: torch.zeros(16, dtype=torch.float64)
    assert target_of(agent, agent.sample(memory)) == [0.75 * (1 + 8 / 2) + 0.25 * whole] * 16


@pytest.mark.parametrize(
    ("persistent", "step", "expected"),
    [
        (False, {}, 5 - 6 / 2),
        (False, {"action": 1}, 5),
        (False, {"mask": [True, False]}, 5),
        (True, {}, 5 - 2 / 2),
        (True, {"next_mask": [False, True]}, 5 - 6 / 2),
        (True, {"discount": 0.0}, 1),
    ],
)
def test_advantage_learning_takes_a_share_of_the_action_gap_off(persistent, step, expected):
    settings = {"pal_alpha": 0.5, "monte_carlo_mixing_rate": 0, "persistent_advantage_learning": persistent}
    agent, _ = tabular(cl.PALAgentParameters, ([0, 1],), ([1, 7], [6, 8]), **settings)
    assert target_of(agent, transition(**step)) == [expected]


@pytest.mark.parametrize(("horizon", "expected"), [("N-Step", [4, 6, 8, 8]), ("1-Step", [5, 6, 8, 8])])
def test_n_step_q_looks_to_the_end_of_the_rollout_or_the_episode(horizon, expected):
    params = linear(cl.NStepQAgentParameters())
    params.algorithm.num_steps_between_gradient_updates, params.algorithm.targets_horizon = 4, horizon
    trainer = built(params)
    agent, memory = trainer.agent, play(trainer.memory, 1, (2, "truncated"), 4, 4)
    tabulate(agent.target_q.head, [0, 8])
    agent.begin_round(memory)
    batch = agent.sample(memory)
    assert agent.backups(batch)[0].mean()[batch.time.argsort()].tolist() == expected


@pytest.mark.parametrize(
    ("q_lambda", "ending", "expected"),
    [
        (0, "truncated", [5, 6, 8, 10]),
        (0.5, "truncated", [4.5, 6, 8.5, 10]),
        (1, "truncated", [4, 6, 9, 10]),
        (0.5, "terminated", [3.5, 2, 8.5, 10]),
    ],
)
def test_pqn_regresses_on_lambda_returns_from_before_the_round(q_lambda, ending, expected):
    params = linear(cl.PQNAgentParameters())
    params.algorithm.num_consecutive_playing_steps, params.algorithm.q_lambda = cl.EnvironmentSteps(4), q_lambda
    params.network_wrappers["main"].batch_size = 4
    trainer = built(params)
    agent, memory = trainer.agent, play(trainer.memory, 1, (2, ending), 4, 6)
    tabulate(agent.q.head, [0, 8])
    agent.begin_round(memory)
    tabulate(agent.q.head, [1, 50])
    batch = agent.sample(memory)
    assert agent.losses(batch).terms["q"][batch.time.argsort()].tolist() == [(g - 1) ** 2 for g in expected]
    assert not agent.targets


def test_each_member_of_pqn_bootstraps_from_its_best_legal_action_in_the_successor():
    params = linear(cl.PQNAgentParameters())
    params.network_wrappers["main"].heads_parameters[0].num_output_head_copies = 2
    agent = built(params).agent
    tabulate(agent.q.members[0], [0, 0], [2, 100])
    tabulate(agent.q.members[1], [0, 0], [6, 4])
    assert agent.annotate(transition())["returns"].tolist() == [[51, 4]]
    assert agent.annotate(transition(next_mask=[True, False]))["returns"].tolist() == [[2, 4]]


@pytest.mark.parametrize("kind", [cl.DQNAgentParameters, cl.MixedMonteCarloAgentParameters, cl.NStepQAgentParameters])
def test_a_time_limit_is_not_the_end_of_the_world(kind):
    params = linear(kind(), discount=0.9)
    if kind is cl.NStepQAgentParameters:
        params.algorithm.num_steps_between_gradient_updates = 2
    else:
        params.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(2)
    params.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(1)
    params.network_wrappers["main"].learning_rate = cl.LinearSchedule(0.3, 0)
    trainer = trained(manager(params, f"{__name__}:Constant", steps=300, num_envs=1))
    value = trainer.agent.decide(Pass({"observation": torch.ones(1, 1)})).values()
    assert value.item() == pytest.approx(10, abs=0.1)


def test_termination_wins_over_a_time_limit_on_the_same_step():
    task = {"actions": 2, "ending": "both"}
    trainer = trained(manager(linear(cl.DQNAgentParameters()), COUNTER, 3, 1, additional_simulator_parameters=task))
    tabulate(trainer.agent.target_q.head, [50, 50])
    batch = trainer.memory.batch(torch.arange(3)[None], torch.zeros(3, dtype=torch.long))
    assert target_of(trainer.agent, batch) == [26, 26, 1]


def test_dropout_and_batch_norm_only_act_while_learning_and_the_target_gets_the_statistics():
    params = shrunk(cl.DDQNAgentParameters())
    middleware = params.network_wrappers["main"].middleware_parameters
    middleware.dropout_rate, middleware.batchnorm = 0.5, True
    trainer = trained(manager(params, steps=20))
    agent, rows = trainer.agent, torch.randn(5, 4)

    def values(observation, branch=agent.q, mode=Mode.ACT):
        return Pass({"observation": observation}, mode)(branch)[0].mean()

    assert not torch.equal(values(rows, mode=Mode.LEARN), values(rows, mode=Mode.LEARN))
    assert torch.equal(values(rows), values(rows))
    torch.testing.assert_close(values(rows[:1]), values(rows)[:1])
    trainer.learner.move_targets()
    torch.testing.assert_close(agent.targets.state_dict(), agent.online.state_dict())
    torch.testing.assert_close(values(rows, agent.target_q), values(rows))
