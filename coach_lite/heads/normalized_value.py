"""A state value that learns alike at any scale of rewards (PopArt; van Hasselt et al., 2016)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ..functional.atoms import Atoms
from ..networks.head import HeadContext
from .value import VHead, VHeadParameters

_SMALLEST_DEVIATION = 1e-8
_SMALLEST_RELATIVE_DEVIATION = 1e-4  # float32 values that differ by less than this share are mostly rounding


class NormalizedVHeadParameters(VHeadParameters):
    """A state value whose layers learn standardised targets, so that rewards need no scaling or clipping."""

    path = "NormalizedVHead"

    statistics_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The weight of the newest rollout in the mean and deviation of the targets."""


class NormalizedVHead(VHead):
    """The value is `mean + deviation * output`. When those follow the targets, the last layer makes up for it."""

    mean: Tensor
    deviation: Tensor
    rollouts: Tensor

    def __init__(self, params: NormalizedVHeadParameters, context: HeadContext) -> None:
        if not context.several_epochs:
            raise params.error("", "measures its targets before PPO's epochs. Use VHeadParameters with this agent.")
        super().__init__(params, context)
        self.rate = params.statistics_rate
        if not isinstance(self._last_layer(), nn.Linear):
            raise params.error("dense_layer", "must make a torch Linear, whose weights this head can rescale.")
        # Values start at about 0, so that the first targets owe their scale to the rewards alone.
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("deviation", torch.full((1,), _SMALLEST_DEVIATION))
        self.register_buffer("rollouts", torch.zeros(1))

    def _last_layer(self) -> nn.Linear:
        return self.values[-2]  # type: ignore[index]

    def forward(self, features: Tensor) -> Atoms:
        """The value, in the units of the rewards."""
        return Atoms(self.mean + self.deviation * self.values(features))

    def loss(self, prediction: Atoms, target: Atoms) -> Tensor:
        """The error in deviations."""
        prediction = prediction._replace(locations=prediction.locations / self.deviation)
        return super().loss(prediction, target._replace(locations=target.locations / self.deviation))

    @torch.no_grad()
    def begin_round(self, values: Tensor, targets: Tensor) -> None:
        """Raise all values if they are too low on average, and follow the mean and the deviation of the targets."""
        # With a discount near 1, values drift together by far more than they differ. They are not lowered in this
        # way, so they fall only where the agent has been, which draws it to where it has not.
        self.mean.add_((targets - values).mean().clamp(min=0))
        is_first = self.rollouts == 0
        self.rollouts.add_(1)
        share = self.rollouts.reciprocal().clamp(min=self.rate)
        step = targets.mean() - self.mean
        mean = self.mean + share * step
        variance = (1 - share) * (self.deviation.square() + share * step.square()) + share * targets.var(correction=0)
        deviation = variance.sqrt().maximum(_SMALLEST_DEVIATION + _SMALLEST_RELATIVE_DEVIATION * mean.abs())
        # The first values mean nothing, so the layer keeps its initial weights instead.
        factor = torch.where(is_first, 1.0, self.deviation / deviation)
        shift = torch.where(is_first, 0.0, (self.mean - mean) / deviation)
        layer = self._last_layer()
        layer.weight.mul_(factor)
        layer.bias.mul_(factor).add_(shift)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)
