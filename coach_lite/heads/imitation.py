"""Heads that predict the logged action."""

from torch import Tensor
from torch.nn.functional import one_hot

from ..functional.atoms import squared_or_huber
from ..functional.categorical import Categorical
from ..networks.head import Head, HeadContext, HeadParameters
from ..networks.layers import Dense, Layer


class RegressionHeadParameters(HeadParameters):
    """Regresses on a continuous action, or on the one-hot form of a discrete one."""

    path = "RegressionHead"

    scheme: list[Layer] = [Dense(units=256), Dense(units=256)]


class RegressionHead(Head):
    """Regresses on the logged action."""

    auxiliary = False
    uses_huber = True

    def __init__(self, params: RegressionHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.output = self.layers(context.actions.dimensions + sum(context.actions.choices))

    def forward(self, features: Tensor) -> Tensor:
        """The continuous action, or a score for each discrete one."""
        return self.output(features)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """`target` holds action rows."""
        actions = self.context.actions
        error = prediction - (one_hot(target[:, 0].long(), actions.choices[0]) if actions.is_discrete else target)
        return squared_or_huber(error, self.context.huber).sum(-1)


class ClassificationHeadParameters(HeadParameters):
    """A softmax over discrete actions, trained by cross-entropy."""

    path = "ClassificationHead"


class ClassificationHead(Head):
    """Predicts which action was logged."""

    auxiliary = False

    def __init__(self, params: ClassificationHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        if not context.actions.is_discrete:
            raise params.error("", f"needs one Discrete action, but the actions are {context.actions}. Remove it.")
        self.output = self.layers(context.actions.choices[0])

    def forward(self, features: Tensor) -> Categorical:
        """The distribution over the actions."""
        return Categorical.from_logits(self.output(features))

    def loss(self, prediction: Categorical, target: Tensor) -> Tensor:
        """`target` holds the indices of the actions."""
        return -prediction.log_prob(target)
