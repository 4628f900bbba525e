"""Models of rewards and of a policy's values: ridge regression for each action, on fixed random features.

They have a closed form, so they need no tuning, give the same result every time, and know their own sampling error.
"""

import numpy as np
import torch
from torch import Tensor

from ..data.logged import LoggedData
from .estimators import Predictions

_MOST_STEPS, _MOST_NUMBERS = 30_000, 10**8
_RANDOM_FEATURES, _MOST_LINEAR_FEATURES, _RIDGE = 96, 128, 1e-2
_MOST_ITERATIONS, _NUMBERS_AT_ONCE = 500, 2**22


class Models:
    def __init__(self, data: LoggedData) -> None:
        self.data = data = _thinned(data)
        """The episodes that the models are fitted to."""
        inputs = _inputs(data, slice(None))
        self.centre, self.scale = inputs.mean(0), inputs.std(0, correction=0)
        self.scale[self.scale < 1e-12] = 1
        generator, size = torch.Generator().manual_seed(0), inputs.shape[1]
        self.projection = torch.randn(size, _RANDOM_FEATURES, generator=generator) / size**0.5
        self.phase = torch.rand(_RANDOM_FEATURES, generator=generator) * 2 * torch.pi
        self.features, self.reward = self._features(data), torch.tensor(data.reward, dtype=torch.float64)
        self.choice = torch.tensor(data.action[:, 0]).long()
        self.options = data.spaces.actions.choices[0]
        self.regression = _Regression(self.features, self.choice, self.options, torch.ones_like(self.choice).bool())
        self.reward_weights = self.regression.fit(self.reward)
        self.seen = (self.choice.bincount(minlength=self.options) > 0).numpy()
        """Which actions the models have any example of."""

    def rewards(self, data: LoggedData, policy: np.ndarray) -> tuple[Predictions, np.ndarray]:
        """The predictions for `data`, and how far each fitted episode's residuals move their mean under `policy`."""
        features = self._features(data)
        residual = self.reward - (self.features * self.reward_weights.T[self.choice]).sum(1)
        pull = self.regression.influence(features.T @ torch.from_numpy(policy) / len(data))
        errors = np.add.reduceat((pull * residual).numpy(), self.data.starts)
        return _predictions(features @ self.reward_weights, data, policy), errors

    def values(self, data: LoggedData, policy: np.ndarray, own_policy: np.ndarray, discount: float) -> Predictions:
        """Fitted Q evaluation (Le et al., 2019). `own_policy` holds the policy's probabilities on `self.data`."""
        goes_on, usable = torch.ones_like(self.reward), torch.ones_like(self.choice).bool()
        goes_on[self.data.last] = 0
        usable[self.data.last[~self.data.terminated]] = False  # what follows a cut is unknown, not nothing
        regression = _Regression(self.features, self.choice, self.options, usable)
        iterations = min(round(4 / max(1 - discount, 1e-9)), _MOST_ITERATIONS)
        horizon = sum(discount**step for step in range(iterations))
        # Off-policy regression can diverge, but no return lies outside these bounds.
        low, high = (
            horizon * float(bound) for bound in (self.reward.min().clamp(max=0), self.reward.max().clamp(min=0))
        )
        chances, target = torch.from_numpy(own_policy), self.reward
        for _ in range(iterations):
            weights = regression.fit(target)
            value = ((weights.T @ self.features.T).T.clamp(low, high) * chances).sum(1)
            target, before = self.reward + discount * goes_on * value.roll(-1), target
            if (target - before).abs().max() <= 1e-4 * target.abs().max():
                break
        return _predictions((self._features(data) @ weights).clamp(low, high), data, policy)

    def _features(self, data: LoggedData) -> Tensor:
        pieces, step = [], max(1, _NUMBERS_AT_ONCE // len(self.centre))
        for start in range(0, len(data), step):
            inputs = ((_inputs(data, slice(start, start + step)) - self.centre) / self.scale).clamp(-10, 10)
            linear = inputs if inputs.shape[1] <= _MOST_LINEAR_FEATURES else inputs[:, :0]
            constant = torch.full((len(inputs), 1), 100.0)  # large, so that the ridge leaves the mean alone
            pieces.append(torch.cat([constant, linear, (inputs @ self.projection + self.phase).cos()], 1))
        return torch.cat(pieces).double()


class _Regression:
    """Solves for each action's weights, from the usable rows that took it."""

    def __init__(self, features: Tensor, choice: Tensor, options: int, usable: Tensor) -> None:
        self.size, ridge = len(choice), _RIDGE * torch.eye(features.shape[1], dtype=features.dtype)
        self.rows = [((choice == action) & usable).nonzero()[:, 0] for action in range(options)]
        self.solvers = [torch.linalg.solve(x.T @ x + ridge, x.T) for x in (features[rows] for rows in self.rows)]

    def fit(self, target: Tensor) -> Tensor:
        """[features, actions]."""
        return torch.stack([solver @ target[rows] for solver, rows in zip(self.solvers, self.rows, strict=True)], 1)

    def influence(self, query: Tensor) -> Tensor:
        """The derivative of `(query * fit(target)).sum()` by each row's target."""
        pull = query.new_zeros(self.size)
        for action, rows in enumerate(self.rows):
            pull[rows] = query[:, action] @ self.solvers[action]
        return pull


def _predictions(table: Tensor, data: LoggedData, policy: np.ndarray) -> Predictions:
    values = table.numpy()
    return Predictions(values[np.arange(len(data)), data.action[:, 0].astype(np.int64)], (values * policy).sum(1))


def _thinned(data: LoggedData) -> LoggedData:
    """Random episodes, up to a number of steps that keeps fitting quick."""
    width = sum(sum(leaf.categories) if leaf.categorical else leaf.size for leaf in data.spaces.observations.values())
    if len(data) <= (most := max(1, min(_MOST_STEPS, _MOST_NUMBERS // width))):
        return data
    order = np.random.default_rng(0).permutation(len(data.lengths))
    lengths = data.lengths[order]
    lengths = np.minimum(lengths, most - (lengths.cumsum() - lengths))
    return data.select(order[lengths > 0], lengths[lengths > 0])


def _inputs(data: LoggedData, rows: slice) -> Tensor:
    parts = []
    for key, leaf in data.spaces.observations.items():
        values = torch.tensor(data.observation[key][rows].reshape(-1, leaf.size))
        if leaf.categorical:
            for column, low, count in zip(values.T, leaf.low.ravel(), leaf.categories, strict=True):
                parts.append((column[:, None] == torch.arange(int(low), int(low) + count)).float())
        else:
            parts.append(values.float())
    return torch.cat(parts, 1)
