import numpy as np
import pytest
import torch
from agents.policy_tasks import close, run, small
from scipy import stats

import coach_lite as cl

ACTIONS = cl.ActionSpace(low=np.array([-1.0, 100, 5]), high=np.array([1.0, 200, 5]))


def built(params, rows=20_000):
    return params.build(cl.ExplorationContext(ACTIONS, rows))


def at(value, rows=20_000):
    return cl.DeterministicAction(torch.full((rows, 3), value))


@pytest.mark.parametrize(("relative", "std"), [(True, [0.1, 0.1]), (False, [0.05, 0.001])])
def test_additive_noise_follows_each_dimensions_range(relative, std):
    settings = {"noise_schedule": 0.05, "evaluation_noise": 0.01, "noise_as_percentage_from_action_space": relative}
    noise = built(cl.AdditiveNoiseParameters(**settings))
    assert noise.explore(at(0.0)).std(0)[:2].tolist() == pytest.approx(std, rel=0.03)
    assert (5 * noise.evaluate(at(0.0)).std(0))[:2].tolist() == pytest.approx(std, rel=0.03)
    assert noise.explore(at(1.0)).max() == 1 and not noise.best(at(0.0)).any()


@pytest.mark.parametrize(("limits", "lowest"), [({}, [-1, -1]), ({"clip_low": 0.5}, [0.5, -1])])
def test_the_truncated_normal_is_scipys(limits, lowest):
    actions = built(cl.TruncatedNormalParameters(noise_schedule=0.25, **limits)).explore(at(0.8))
    torch.manual_seed(0)
    for draws, levels, low in zip(actions.T, torch.rand_like(actions).T, lowest, strict=False):
        close(levels, stats.truncnorm((low - 0.8) / 0.5, 0.2 / 0.5, 0.8, 0.5).cdf(draws))
    assert actions.isfinite().all()


def test_the_truncated_normal_keeps_its_range_at_any_noise():
    for std in (0, 1e-9, 1e3):
        noise = built(cl.TruncatedNormalParameters(noise_schedule=std, clip_high=150))
        assert all(
            -1 <= act(at(1.0))[:, 1].min() <= act(at(1.0))[:, 1].max() <= 1e-6 for act in (noise.explore, noise.best)
        )
    with pytest.raises(cl.SettingError, match=r"clip_high.*leaves no action"):
        built(cl.TruncatedNormalParameters(clip_high=1))


def test_epsilon_greedy_deploys_within_the_range_of_its_noise():
    noise = cl.TruncatedNormalParameters(clip_high=150, evaluation_noise=0)
    policy = built(cl.EGreedyParameters(continuous_exploration_policy_parameters=noise, evaluation_epsilon=0), 2)
    assert torch.equal(policy.best(at(1.0, 2)), policy.evaluate(at(1.0, 2)))


def test_the_ou_process_has_its_stationary_moments():
    process = built(cl.OUProcessParameters(mu=0.1, theta=0.5, sigma=0.1, dt=0.4), 4000)
    *_, before, after = (process.explore(at(0.0, 4000)).flatten() for _ in range(30))
    close(torch.stack([after.mean(), after.std()]), [0.1, 0.1 * (0.4 / (1 - 0.8**2)) ** 0.5], 3e-3)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(0.8, abs=0.02)
    assert not process.evaluate(at(0.0, 1)).any()
    with pytest.raises(cl.SettingError, match=r"theta.*overshoots"):
        built(cl.OUProcessParameters(theta=3, dt=1))


def test_correlated_noise_restarts_only_where_an_episode_ends():
    trainer = run(small(cl.DDPGAgentParameters, batch_size=2), steps=2, num_envs=2, actions="box")
    process = trainer.agent.exploration
    kept = process.deviation[1].clone()
    process.restart(torch.tensor([True, False]))
    assert process.deviation[0] == 0 and process.deviation[1] == kept != 0
    ended = run(small(cl.DDPGAgentParameters, batch_size=2), steps=3, actions="box").agent.exploration
    assert not ended.deviation.any()


@pytest.mark.parametrize(
    ("params", "fits", "other"),
    [(cl.CategoricalParameters, "discrete", "box"), (cl.ContinuousEntropyParameters, "box", "discrete")],
)
def test_named_sampling_policies_sample_and_refuse_the_other_space(params, fits, other):
    agent = small(cl.ActorCriticAgentParameters)
    default = run(agent, steps=10, actions=fits).memory.everything().action
    agent.exploration = params()
    assert torch.equal(run(agent, steps=10, actions=fits).memory.everything().action, default)
    with pytest.raises(cl.SettingError, match="Set it to None"):
        run(agent, actions=other)
