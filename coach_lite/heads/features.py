"""A head whose outputs have no meaning of their own, such as those that random network distillation compares."""

from torch import Tensor

from ..networks.head import Head, HeadContext, HeadParameters
from ..parameters import Count


class FeatureHeadParameters(HeadParameters):
    """A vector of features, which its agent may train towards another."""

    path = "FeatureHead"

    num_features: Count = 64
    """The length of the vector."""


class FeatureHead(Head):
    """Gives [B, num_features]."""

    auxiliary = False

    def __init__(self, params: FeatureHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.size = params.num_features
        self.output = self.layers(self.size)

    def forward(self, features: Tensor) -> Tensor:
        """The features of each row."""
        return self.output(features)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The mean of the squared differences."""
        return (prediction - target).square().mean(-1)
