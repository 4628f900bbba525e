import numpy as np
import pytest
import torch
from agents.policy_tasks import close, run, small

import coach_lite as cl
from coach_lite.functional.categorical import Categorical
from coach_lite.functional.gaussians import CholeskyGaussian

ROWS = 20_000
ACTIONS = cl.ActionSpace(low=-np.ones(2), high=np.ones(2), choices=(3,))
FACTOR = torch.tensor([[0.5, 0], [0.3, 0.4]])
PROBABILITIES = torch.tensor([0.7, 0, 0.3])


def sampler(**settings):
    torch.manual_seed(0)
    exploration = cl.CorrelatedSamplingParameters(**settings).build(cl.ExplorationContext(ACTIONS, ROWS))
    gaussian = CholeskyGaussian(torch.ones(ROWS, 2), FACTOR[None])
    choice = Categorical.from_logits(PROBABILITIES.log().expand(ROWS, 3))
    return exploration, cl.ActionDistribution((gaussian, choice))


def correlation(earlier, later):
    return float(np.corrcoef(earlier[:, 0], later[:, 0])[0, 1])


def test_each_step_taken_alone_follows_the_policy():
    exploration, decision = sampler(correlation=0.9)
    for _ in range(3):
        actions = exploration.explore(decision)
        close(actions[:, :2].mean(0), [1, 1], 0.01)
        close(actions[:, :2].T.cov(), FACTOR @ FACTOR.T, 0.01)
        counts = actions[:, 2].long().bincount()
        close(counts / ROWS, PROBABILITIES, 0.01)
        assert counts[1] == 0


@pytest.mark.parametrize(("given", "share"), [(0, 1), (0.8, 1), (0.8, 0.25), (0.8, 0)])
def test_the_correlation_fades_with_the_lag_in_its_share_of_episodes(given, share):
    exploration, decision = sampler(correlation=given, share_of_episodes=share)
    first, second, third = (exploration.explore(decision) for _ in range(3))
    assert correlation(first, second) == pytest.approx(share * given, abs=0.02)
    assert correlation(first, third) == pytest.approx(share * given**2, abs=0.02)


def test_noise_that_is_kept_repeats_every_action_until_its_episode_ends():
    exploration, decision = sampler(correlation=1)
    first, ended = exploration.explore(decision), torch.arange(ROWS) % 2 == 0
    exploration.restart(ended)
    second = exploration.explore(decision)
    assert torch.equal(first[~ended], second[~ended])
    assert correlation(first[ended], second[ended]) == pytest.approx(0, abs=0.03)


def test_the_share_is_logged_under_the_name_of_its_setting():
    agent = small(cl.ClippedPPOAgentParameters, optimization_epochs=1)
    agent.exploration = cl.CorrelatedSamplingParameters(share_of_episodes=cl.LinearSchedule(1, 0))
    assert "schedule/share_of_episodes" in run(agent).metrics()
