import numpy as np
import pytest
import torch
from agents.policy_tasks import Script, close, predict, run, small
from harness import weights

import coach_lite as cl


def agent_with_head(kind=cl.TrustRegionPPOAgentParameters, **settings):
    agent = small(kind, optimization_epochs=2)
    agent.network_wrappers["main"].heads_parameters[0] = cl.NormalizedVHeadParameters(**settings)
    return agent


def test_the_statistics_are_those_of_all_targets_until_the_rate_takes_over():
    head = run(agent_with_head(statistics_rate=0.25), steps=0).agent.critic.head
    rollouts = np.random.default_rng(0).normal([[5], [-40], [300], [7], [90]], 10, (5, 32))
    for targets in rollouts:
        head.begin_round(*2 * [torch.tensor(targets, dtype=torch.float32)])
    shares = np.repeat([0.75 / 4] * 4 + [0.25], 32)
    mean = np.average(rollouts.flatten(), weights=shares)
    close(head.mean, [mean], 1e-4)
    close(head.deviation, [np.sqrt(np.average((rollouts.flatten() - mean) ** 2, weights=shares))], 1e-4)


@pytest.mark.parametrize(("error", "rise"), [(0, 0), (-30, 0), (30, 30)])
def test_new_statistics_move_the_values_only_by_a_mean_error_upwards(error, rise):
    critic, targets = run(agent_with_head()).agent.critic, torch.linspace(50, 90, 32)
    before, deviation = predict(critic, 0, 1, 2).mean(), critic.head.deviation.clone()
    critic.head.begin_round(targets - error, targets)
    assert critic.head.deviation > 5 * deviation
    close(predict(critic, 0, 1, 2).mean(), before + rise, 1e-4)


def test_a_further_critic_is_shown_its_own_targets():
    agent = small(cl.RNDPPOAgentParameters, optimization_epochs=1)
    agent.network_wrappers["main"].heads_parameters[2] = cl.NormalizedVHeadParameters(name="bonus_value")
    trainer = run(agent)
    close(trainer.agent.bonus_critic.head.mean, [trainer.memory.annotations["bonus"]["value_target"].mean()])


def test_training_is_the_same_at_any_scale_of_rewards():
    def trained_weights(scale):
        episodes = [[scale * reward for reward in rewards] for rewards in [(1, -2, 5), (0, 3)]]
        return weights(run(agent_with_head(), steps=96, episodes=episodes, actions="plane"))

    usual = trained_weights(1)
    close(trained_weights(1e6), usual, 1e-4)
    close(trained_weights(1e-3), usual, 1e-3)


@pytest.mark.parametrize("reward", [0, 1000])
def test_targets_that_never_vary_are_learned(reward):
    critic = run(agent_with_head(), Script, steps=96, episodes=[[reward]]).agent.critic
    assert predict(critic, 0).mean().item() == pytest.approx(reward, rel=1e-3, abs=1e-6)


def test_an_agent_that_would_not_measure_the_targets_is_refused():
    agent = small(cl.ActorCriticAgentParameters)
    heads = agent.network_wrappers["main"].heads_parameters
    heads[:] = [cl.NormalizedVHeadParameters(), cl.PolicyHeadParameters()]
    with pytest.raises(cl.SettingError, match="Use VHeadParameters"):
        run(agent)


@pytest.mark.parametrize("size", [1e-7, 1, 1e7])
def test_the_explained_variance_does_not_depend_on_the_size_of_rewards(size):
    agent, target = run(agent_with_head(), steps=0).agent, size * torch.linspace(-1, 1, 32)
    close(agent.critic_metrics({"value": target / 2, "value_target": target})["explained_variance"], 0.75)
    assert agent.critic_metrics({"value": target, "value_target": 0 * target})["explained_variance"].isfinite()
