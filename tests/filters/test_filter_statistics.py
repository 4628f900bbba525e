import numpy as np
import pytest
import torch

from coach_lite.errors import InputError
from coach_lite.filters.normalization import (
    ObservationNormalizationFilter,
    ReturnNormalizationFilter,
    RewardEwmaNormalizationFilter,
    RewardNormalizationFilter,
)
from coach_lite.filters.values import RewardClippingFilter, RewardRescaleFilter
from coach_lite.spaces import Leaf


def test_observations_near_1000_are_standardised_exactly(device):
    data = (1000 + 0.01 * np.random.default_rng(0).normal(size=(300, 3))).astype(np.float32)
    module = ObservationNormalizationFilter().build(Leaf.box((3,))).to(device)
    batch = torch.from_numpy(data).to(device)
    for part in batch.split([1, 0, 7, 92, 200]):
        module.update(part)
    exact = data.astype(np.float64)
    np.testing.assert_allclose(module(batch).cpu(), (exact - exact.mean(0)) / np.sqrt(exact.var(0) + 1e-8), atol=1e-6)


def test_the_mean_still_moves_after_ten_million_samples():
    module = ObservationNormalizationFilter().build(Leaf.box(()))
    module.moments.count.fill_(1e7)
    module.moments.mean.fill_(100)
    for _ in range(200):
        module.update(torch.full((10,), 101.0))
    assert module.moments.mean.item() == pytest.approx(100 + 2000 / (1e7 + 2000), abs=1e-10)


def test_statistics_survive_saving_and_are_untouched_by_use():
    trained, loaded = (ObservationNormalizationFilter(-np.inf, np.inf).build(Leaf.box((2,))) for _ in range(2))
    trained.update(1000 + torch.randn(50, 2))
    saved = {name: value.clone() for name, value in trained.state_dict().items()}
    loaded.load_state_dict(saved)
    near_zero = torch.randn(5, 2)
    assert torch.equal(loaded(near_zero), trained(near_zero)) and loaded(near_zero).max() < -500
    torch.testing.assert_close(dict(trained.state_dict()), saved, rtol=0, atol=0)


def test_an_element_that_never_varied_is_only_centred():
    module = ObservationNormalizationFilter().build(Leaf.box((1,)))
    for _ in range(3):
        module.update(torch.full((7, 1), 0.1))
    assert module(torch.tensor([[0.6]])).item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (RewardNormalizationFilter(), [-5, 0, 1, 5]),
        (RewardNormalizationFilter(0, 2), [0, 0, 1, 2]),
        (ReturnNormalizationFilter(), [-10, 1.5, 2.5, 10]),
        (ReturnNormalizationFilter(0, 2), [0, 1.5, 2, 2]),
        (RewardEwmaNormalizationFilter(), [-103, 0, 2, 97]),
        (RewardClippingFilter(0), [0, 3, 5, 100]),
        (RewardClippingFilter(clipping_high=0), [-100, 0, 0, 0]),
        (RewardRescaleFilter(-0.5), [50, -1.5, -2.5, -50]),
    ],
)
def test_rewards_after_seeing_1_and_5(params, expected, device):
    module = params.build(2, 0.9).to(device)
    module.update(torch.tensor([1.0, 5.0], device=device), torch.zeros(2, dtype=torch.bool, device=device))
    torch.testing.assert_close(module(torch.tensor([-100.0, 3, 5, 100], device=device)).cpu(), torch.Tensor(expected))


def test_the_return_starts_again_with_each_episode():
    module = ReturnNormalizationFilter().build(1, 1.0)
    totals = [0.0]
    for step in range(1, 7):
        module.update(torch.ones(1), torch.tensor([step % 3 == 0]))
        totals.append(module.moments.mean.item() * step)
    np.testing.assert_allclose(np.diff(totals), [1, 2, 3, 1, 2, 3])


def test_return_spread_with_episodes_of_unequal_length():
    random = np.random.default_rng(0)
    rewards, ends = random.normal(size=(60, 3)).astype(np.float32), random.random((60, 3)) < 0.2
    module = ReturnNormalizationFilter().build(3, 0.9)
    for reward, done in zip(torch.from_numpy(rewards), torch.from_numpy(ends), strict=True):
        module.update(reward, done)
    episodes = [part for env in range(3) for part in np.split(rewards[:, env], np.flatnonzero(ends[:, env]) + 1)]
    returns = [np.polyval(episode[: step + 1].tolist(), 0.9) for episode in episodes for step in range(len(episode))]
    assert module(torch.ones(1)).item() == pytest.approx(1 / np.std(returns))


@pytest.mark.parametrize(("alpha", "num_envs"), [(0.01, 1), (0.3, 1), (0.3, 4)])
def test_ewma_weighs_each_environment_step_alike(alpha, num_envs):
    rewards = torch.randn(20).repeat_interleave(num_envs)
    module = RewardEwmaNormalizationFilter(alpha).build(num_envs, 0.9)
    for step in rewards.split(num_envs):
        module.update(step, torch.zeros(num_envs, dtype=torch.bool))
    mean = np.average(rewards, weights=(1 - alpha) ** np.arange(len(rewards))[::-1])
    assert module(torch.zeros(1)).item() == pytest.approx(-mean)


@pytest.mark.parametrize("params", [RewardNormalizationFilter(6), RewardClippingFilter(1, -1), RewardRescaleFilter(0)])
def test_settings_that_erase_rewards_are_refused(params):
    with pytest.raises(InputError, match=r"must be below|nothing to learn"):
        params.build(1, 0.9)
