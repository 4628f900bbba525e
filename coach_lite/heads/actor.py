"""Actors of continuous actions, which learn by climbing a critic."""

import math

import torch
from torch import Tensor, nn

from ..functional.decisions import DeterministicAction, SquashedGaussian
from ..functional.gaussians import DiagonalGaussian
from ..networks.head import Head, HeadContext, HeadParameters
from ..parameters import Positive


class DDPGActorHeadParameters(HeadParameters):
    """One action, kept inside the bounds by tanh."""

    path = "DDPGActorHead"

    batchnorm: bool = False
    """Whether batch normalisation follows each layer, the output layer included."""


class WolpertingerActorHeadParameters(DDPGActorHeadParameters):
    """One point among the embeddings of the discrete actions, kept inside their range by tanh."""


class DDPGActorHead(Head):
    """A deterministic actor."""

    auxiliary = False
    only_for = "continuous actions"

    def __init__(self, params: DDPGActorHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.output = self.layers(context.actions.dimensions)
        if params.batchnorm:
            params.refuse_changed("output_bias_initializer", because="batch normalisation removes the bias")
            self.output.append(nn.BatchNorm1d(context.actions.dimensions))
            self.summary[-1] += " BatchNorm1d"

    def refuse_unused_settings(self) -> None:
        """Refuse the settings of hidden layers if there are none. Batch norm applies even then."""
        if not self.params.scheme:
            reason = "the head's scheme has no hidden layers, and its output always passes through tanh"
            self.params.refuse_changed("activation_function", "layer_norm", "dropout_rate", because=reason)

    def forward(self, features: Tensor) -> DeterministicAction:
        """The action, and what it was before tanh."""
        unsquashed = self.output(features)
        return DeterministicAction(unsquashed.tanh(), unsquashed)

    def loss(self, prediction: DeterministicAction, target: Tensor) -> Tensor:
        """`target` is the critic's value of the predicted action, with its gradient."""
        return -target


class SACPolicyHeadParameters(HeadParameters):
    """A squashed Gaussian, and the temperature that weighs its entropy (Haarnoja et al., 2018)."""

    path = "SACPolicyHead"

    initial_temperature: Positive = 1.0
    """The first weight of the entropy against the reward."""


class SACPolicyHead(Head):
    """A stochastic actor, with the logarithm of the temperature as one of its weights."""

    auxiliary = False
    only_for = "continuous actions"

    def __init__(self, params: SACPolicyHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.output = self.layers(2 * context.actions.dimensions)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(params.initial_temperature)))

    def temperature(self) -> Tensor:
        """The weight of the entropy, without its gradient."""
        return self.log_temperature.detach().exp()

    def forward(self, features: Tensor) -> SquashedGaussian:
        """The distribution over the actions."""
        mean, log_std = self.output(features).chunk(2, -1)
        return SquashedGaussian(DiagonalGaussian(mean, log_std.clamp(-20, 2).exp()))

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """`prediction` is the log-probability of a sampled action, and `target` the critic's value of it."""
        return self.temperature() * prediction - target
