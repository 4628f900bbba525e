"""A head that predicts what its own tower will make of the next observation."""

from torch import Tensor

from ..networks.head import Head, HeadContext, HeadParameters
from ..networks.layers import Activation, Initializer, Layer
from ..networks.stacks import dense_layers


class TransitionHeadParameters(HeadParameters):
    """Predicts the next state's embedding from this state's and the action: TD7's (Fujimoto et al., 2023)."""

    path = "TransitionHead"

    scheme: list[Layer] = dense_layers(256, 256)
    activation_function: Activation = "elu"
    initializer: Initializer = "torch"


class TransitionHead(Head):
    """The tower's features are the embedding, and the agent joins the action to them."""

    auxiliary = False

    def __init__(self, params: TransitionHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.output = self.layers(context.features - context.joined_features(params))

    def forward(self, features: Tensor) -> Tensor:
        """The predicted embedding."""
        return self.output(features)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The mean squared error against the next state's embedding."""
        return (prediction - target).square().mean(-1)
