import math

import numpy as np
import pytest
import torch
from agents.policy_tasks import Aim, Script, close, predict, run, seen, set_output, small, with_lstm
from harness import manager, trained, weights
from torch import tensor

import coach_lite as cl
from coach_lite.functional.atoms import Atoms
from coach_lite.functional.categorical import Categorical
from coach_lite.functional.decisions import ActionDistribution
from coach_lite.heads.policy import PolicyTarget
from coach_lite.loop.trainer import Trainer
from coach_lite.networks.network import Mode, Pass

PPOS = [cl.ClippedPPOAgentParameters, cl.PPOAgentParameters, cl.TrustRegionPPOAgentParameters]


def choices(*probs):
    return ActionDistribution((Categorical(tensor(probs).log()),))


def test_the_surrogate_stops_gaining_outside_the_clip_range_but_not_losing():
    head = run(small(cl.ClippedPPOAgentParameters), steps=0).agent.policy.head
    new, old_log_prob = choices([0.75, 0.25], [0.75, 0.25], [0.25, 0.75], [0.25, 0.75]), tensor([0.5] * 4).log()
    target = PolicyTarget(torch.zeros(4, 1), tensor([2.0, -2, 2, -2]), old_log_prob)
    close(head.loss(new, target), [-3, 3, -1, 1])
    close(head.loss(new, target._replace(clip_range=tensor(0.2))), [-2.4, 3, -1, 1.6])


def test_all_terms_of_the_loss_match_torchs_distributions():
    trainer = run(small(cl.PPOAgentParameters, learning_rate=0.03, target_kl_divergence=1e-6), Aim, actions="box")
    agent, batch = trainer.agent, trainer.memory.sample()
    agent.policy.head.scale.raw.data += 0.2  # far enough for the squared excess to count
    new, old = (
        torch.distributions.Normal(*d.parts[0]) for d in (agent.decide(Pass(batch.observation)), batch.extras["old"])
    )
    kl, advantage = torch.distributions.kl_divergence(old, new)[:, 0], batch.extras["advantage"]
    ratio = (new.log_prob(batch.action) - old.log_prob(batch.action)).exp()[:, 0]
    terms = agent.losses(batch).terms
    assert kl.mean() > 2e-6
    close(terms["ppo"], -ratio * (advantage - advantage.mean()) / advantage.std(), 1e-4)
    close(terms["kl_penalty"], 1.5 * kl + 1000 * (kl.mean() - 2e-6) ** 2, 1e-4)
    close(terms["entropy"], -0.01 * new.entropy()[:, 0])
    close(terms["v"], (agent.value(batch.observation) - batch.reward) ** 2)


@pytest.mark.parametrize(("learning_rate", "target", "coefficient"), [(0, 0.01, 1 / 2.25), (0.03, 1e-7, 2.25)])
def test_the_kl_coefficient_adapts_after_each_rollout(learning_rate, target, coefficient):
    agent = small(cl.PPOAgentParameters, learning_rate=learning_rate, target_kl_divergence=target)
    close(run(agent, steps=64).agent.kl_coefficient, coefficient)


def test_the_clipped_value_loss_is_the_worse_of_two():
    agent = small(cl.PPOAgentParameters)
    agent.network_wrappers["critic"].heads_parameters = [cl.PPOVHeadParameters(clip_range=0.5)]
    head = run(agent, steps=0).agent.critic.head
    loss = head.loss_from_rollout(
        Atoms.scalar(tensor([2.0, -2, 0.25])), Atoms.scalar(tensor([3.0] * 3)), torch.zeros(3)
    )
    close(loss, [6.25, 25, 2.75**2])


@pytest.mark.parametrize(("ending", "last"), [("truncated", 1 + 0.5 * 8), ("terminated", 1), ("both", 1)])
def test_only_a_time_limit_bootstraps(ending, last):
    agent = small(cl.ClippedPPOAgentParameters, 4, 4, discount=0.5, gae_lambda=1)
    trainer = run(agent, steps=4, episodes=[[1, 1, 1], [100, 100]], ending=ending)
    trainer.agent.value = lambda observation: 8.0 * (observation["observation"][:, 0] == 3)
    targets = trainer.agent.annotate(trainer.memory.everything())["value_target"]
    close(targets, [1.5 + last / 4, 1 + last / 2, last, 100])


@pytest.mark.parametrize("kind", PPOS)
@pytest.mark.parametrize("recurrent", [False, True])
def test_the_first_ratio_is_one(kind, recurrent):
    agent = small(kind, learning_rate=0)
    trainer = run(with_lstm(agent) if recurrent else agent, num_envs=2, episodes=[[1] * 2, [1] * 5], actions="compound")
    batch = trainer.memory.sample()
    log_prob = trainer.agent.decide(Pass(batch.observation, Mode.LEARN)).log_prob(batch.action)
    close(log_prob, batch.extras["old_log_prob"])


@pytest.mark.parametrize("setting", [{"dropout_rate": 0.5}, {"batchnorm": True}, {"dense_layer": cl.NoisyNetDense}])
def test_layers_that_would_change_the_ratio_are_refused(setting):
    agent = small(cl.ClippedPPOAgentParameters)
    agent.network_wrappers["main"].middleware_parameters = cl.FCMiddlewareParameters(**setting)
    with pytest.raises(cl.SettingError, match="differ from the one that acted"):
        run(agent)


def test_a_sample_beyond_the_bounds_is_stored_whole_and_sent_clipped():
    with Trainer(
        manager(small(cl.ClippedPPOAgentParameters), Script, 1, 1, additional_simulator_parameters={"actions": "box"})
    ) as trainer:
        set_output(trainer.agent.policy.head.output, 3.0)
        trainer.agent.policy.head.scale.raw.data.fill_(-30)
        trainer.begin()
        trainer.step()
    close(trainer.memory.columns["action"][0], [3], 1e-4)
    assert Script.received[-1] == 1


@pytest.mark.parametrize("kind", PPOS)
@pytest.mark.parametrize("log_std", [0, -30])
def test_a_spare_row_constant_advantages_and_a_collapsed_deviation_stay_finite(kind, log_std):
    arguments = {"actions": "box", "episodes": [[1]], "blind": True}
    with Trainer(manager(small(kind, 64, 65), Script, 195, 1, additional_simulator_parameters=arguments)) as trainer:
        trainer.agent.policy.head.scale.raw.data.fill_(log_std)
        trainer.begin()
        while not trainer.finished:
            trainer.step()
    assert trainer.counters.updates == 12
    assert weights(trainer).isfinite().all() and all(map(math.isfinite, trainer.metrics().values()))


def test_a_batch_of_one_is_refused():
    with pytest.raises(cl.SettingError, match=r"batch_size.*at least 2"):
        run(small(cl.ClippedPPOAgentParameters, batch_size=1))


def test_each_epoch_visits_every_row():
    memory = run(small(cl.ClippedPPOAgentParameters, 4, 10), steps=10, num_envs=2).memory
    for _ in range(2):
        batches = [memory.sample() for _ in range(3)]
        assert {row for batch in batches for row in (2 * batch.time + batch.env).tolist()} == set(range(10))


@pytest.mark.parametrize(("squash", "mean"), [(None, [math.tanh(3), 3]), (False, [3, 3])])
def test_a_mean_is_squashed_in_the_dimensions_that_have_bounds(squash, mean):
    agent = small(cl.ActorCriticAgentParameters)
    agent.network_wrappers["main"].heads_parameters[1].squash_mean = squash
    policy = run(agent, steps=0, actions="half bounded").agent.policy
    set_output(policy.head.output, 3.0, 3.0)
    close(predict(policy, 0).mode(), [mean])
    agent.network_wrappers["main"].heads_parameters[1].squash_mean = True
    with pytest.raises(cl.SettingError, match=r"squash_mean.*no finite bounds"):
        run(agent, actions="half bounded")


def test_a_fresh_policy_spreads_over_shifted_bounds():
    trainer = run(small(cl.ClippedPPOAgentParameters, learning_rate=0), steps=200, actions="shifted")
    second = tensor([action[1] for action in Script.received])
    assert abs(second.mean() - 150) < 8 and ((second > 100) & (second < 200)).float().mean() > 0.55
    close(trainer.policy(seen(0), {})[0], [[0, 150]])


def test_exploration_that_is_not_the_policy_is_refused():
    agent = small(cl.ClippedPPOAgentParameters)
    agent.exploration = ModeParameters()
    with pytest.raises(cl.SettingError, match="bias the gradient"):
        trained(manager(agent))


class ModeParameters(cl.ExplorationParameters):
    path = "TakeMode"


class TakeMode(cl.Exploration):
    accepts = (ActionDistribution,)


@pytest.mark.parametrize("head", [cl.PPOHeadParameters, cl.TrustRegionPPOHeadParameters])
@pytest.mark.parametrize("full_covariance", [False, True])
def test_no_deviation_ends_a_round_below_its_floor(head, full_covariance):
    def deviations(floor):
        agent = small(cl.ClippedPPOAgentParameters, learning_rate=0.01, beta_entropy=0, optimization_epochs=2)
        settings = {"initial_std": 0.5, "std_floor": floor, "full_covariance": full_covariance}
        agent.network_wrappers["main"].heads_parameters[1] = head(**settings)
        scale = predict(run(agent, Aim, steps=128).agent.policy, 0).parts[0].scale[0]
        return scale.diagonal() if full_covariance else scale

    assert deviations(0).min() < 0.495 <= deviations(0.99).min() < 0.496


@pytest.mark.parametrize(
    ("dimensions", "std", "is_full"), [(1, 1, False), (4, 0.5, True), (9, 1 / 3, False), (100, 0.2, False)]
)
def test_settings_of_none_fit_the_spread_to_the_actions(dimensions, std, is_full):
    params = cl.TrustRegionPPOHeadParameters(initial_std=None, full_covariance=None, std_floor=None)
    actions = cl.ActionSpace(low=-np.ones(dimensions), high=np.ones(dimensions))
    scale = params.build(cl.HeadContext(3, {}, actions))(torch.zeros(1, 3)).parts[0].scale[0]
    close(scale, std * (torch.eye(dimensions) if is_full else torch.ones(dimensions)))


@pytest.mark.parametrize(("setting", "value"), [("initial_std", 0.5), ("full_covariance", True), ("std_floor", 0.5)])
def test_discrete_actions_take_none_for_the_spread_and_refuse_a_value(setting, value):
    context = cl.HeadContext(3, {}, cl.ActionSpace(choices=(2,)))
    assert cl.PPOHeadParameters(**{setting: None}).build(context).scale is None
    with pytest.raises(cl.SettingError, match="has no effect"):
        cl.PPOHeadParameters(**{setting: value}).build(context)


def test_the_floor_holds_a_deviation_that_starts_below_it_but_does_not_raise_it():
    actions = cl.ActionSpace(low=-np.ones(2), high=np.ones(2))
    head = cl.PPOHeadParameters(std_floor=0.5).build(cl.HeadContext(3, {}, actions))
    head.scale.raw.data = tensor([[0.1, 1.0]]).log()
    head.begin_round(old := head(torch.zeros(1, 3)))
    head.scale.raw.data -= 3
    head.end_round(old, old)
    close(head(torch.zeros(1, 3)).parts[0].std, [[0.1, 0.5]], 1e-4)
