"""QMIX's mixer, which turns the values of a team's agents into one, and never lets a higher value lower it."""

from typing import NamedTuple

from torch import Tensor, nn

from ..networks.head import Head, HeadContext, HeadParameters
from ..networks.layers import Dense, Layer
from ..parameters import Count


class MixingWeights(NamedTuple):
    """A network with one hidden layer for each row. Its weights are never negative."""

    hidden_weight: Tensor
    """[B, agents, width]"""
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def mix(self, values: Tensor) -> Tensor:
        """The team's value [B], from its agents' [B, agents]."""
        hidden = nn.functional.elu((values.unsqueeze(-1) * self.hidden_weight).sum(1) + self.hidden_bias)
        return (hidden * self.output_weight).sum(1) + self.output_bias


class MixerHeadParameters(HeadParameters):
    """Predicts the weights of a monotonic mixing network from the global state (Rashid et al., 2018)."""

    path = "MixerHead"

    scheme: list[Layer] = [Dense(units=64)]
    width: Count = 32
    """The hidden units of the mixing network."""


class MixerHead(Head):
    """Its context's `outputs` is the size of the team."""

    auxiliary = False
    predicts = MixingWeights

    def __init__(self, params: MixerHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.hidden_weight = self.layers(context.outputs * params.width)
        self.hidden_bias = nn.Linear(context.features, params.width)
        self.output_weight, self.output_bias = self.layers(params.width), self.layers(1)

    def forward(self, features: Tensor) -> MixingWeights:
        """The mixing network of each row."""
        return MixingWeights(
            self.hidden_weight(features).abs().unflatten(1, (self.context.outputs, -1)),
            self.hidden_bias(features),
            self.output_weight(features).abs(),
            self.output_bias(features).squeeze(1),
        )
