"""Value heads that predict the distribution of the return."""

from collections.abc import Iterable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ..functional.atoms import Atoms, cross_entropy, project_onto_support, quantile_huber_loss
from ..networks.head import Head, HeadContext
from ..networks.layers import Dense, Layer
from ..parameters import Count, Parameters
from ..schedules import Scheduled, ScheduledPositive
from .value import ValueHead, ValueHeadParameters


class ReturnDistributionParameters(Parameters):
    """The part of every agent's `algorithm` that it hands to a distributional value head."""

    atoms: Count = 51
    """The points on a categorical head's grid, or the quantiles of a quantile head."""
    v_min: float = -10.0
    """The lowest return that a categorical head can represent."""
    v_max: float = 10.0
    """The highest return that a categorical head can represent."""
    huber_loss_interval: ScheduledPositive = 1.0
    """The error below which a quantile head's loss is quadratic."""

    def refuse_unread(self, heads: Iterable[Head]) -> None:
        read = {field for head in heads for field in getattr(head, "distribution_settings", ())}
        unread = [field for field in ReturnDistributionParameters.model_fields if field not in read]
        self.refuse_changed(*unread, because="none of the heads is the categorical or quantile head that it is for")


class CategoricalQHeadParameters(ValueHeadParameters):
    """Probabilities on a fixed grid of returns: C51 (Bellemare et al., 2017)."""

    path = "CategoricalQHead"

    atoms: Annotated[int, Field(ge=2)] = 51
    """The number of points on the grid."""
    v_min: float = -10.0
    """The lowest return that it can represent."""
    v_max: float = 10.0
    """The highest return that it can represent."""


class RainbowQHeadParameters(CategoricalQHeadParameters):
    dueling: bool = True
    scheme: list[Layer] = [Dense(units=512)]


class CategoricalQHead(ValueHead):
    support: Tensor

    def __init__(self, params: CategoricalQHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        if params.v_min >= params.v_max:
            raise params.error("v_max", f"must be above v_min, which is {params.v_min}.")
        params.refuse_changed("output_bias_initializer", because="the softmax ignores a shared bias")
        self.logits = self.value_layers(params.atoms)
        self.register_buffer("support", torch.linspace(params.v_min, params.v_max, params.atoms), persistent=False)

    def forward(self, features: Tensor) -> Atoms:
        logits = self.logits(features)
        return Atoms(self.support.expand_as(logits), logits.log_softmax(-1))

    def loss(self, prediction: Atoms, target: Atoms) -> Tensor:
        assert prediction.log_weights is not None
        return cross_entropy(prediction.log_weights, project_onto_support(target, self.support))

    def priority(self, prediction: Atoms, target: Atoms) -> Tensor:
        return self.loss(prediction, target)


class QuantileRegressionQHeadParameters(ValueHeadParameters):
    """Evenly spaced quantiles of the return: QR-DQN (Dabney et al., 2018)."""

    path = "QuantileRegressionQHead"

    atoms: Count = 200
    """The number of quantiles."""
    huber_loss_interval: ScheduledPositive = 1.0
    """The error below which the loss is quadratic."""


class QuantileRegressionQHead(ValueHead):
    def __init__(self, params: QuantileRegressionQHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.quantiles = self.value_layers(params.atoms)
        self.interval = Scheduled(params.huber_loss_interval)

    def forward(self, features: Tensor) -> Atoms:
        return Atoms(self.quantiles(features))

    def loss(self, prediction: Atoms, target: Atoms) -> Tensor:
        return quantile_huber_loss(prediction.locations, target, self.interval())
