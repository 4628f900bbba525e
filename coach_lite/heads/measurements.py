"""The head of direct future prediction (Dosovitskiy and Koltun, 2017, arXiv 1611.01779)."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..functional.atoms import squared_or_huber
from ..networks.head import Head, HeadContext, HeadParameters
from ..networks.layers import Dense, Layer


class Futures(NamedTuple):
    """Both are [B, horizons * measurements]."""

    change: Tensor
    known: Tensor


class MeasurementsPredictionHeadParameters(HeadParameters):
    """For each action, how the measurements will change: an expectation, plus offsets whose mean over actions is 0."""

    path = "MeasurementsPredictionHead"

    scheme: list[Layer] = [Dense(units=256)]


class MeasurementsPredictionHead(Head):
    """Predicts, for each action, how the measurements will have changed at each horizon."""

    auxiliary = False
    only_for = "one Discrete action"
    uses_huber = True

    def __init__(self, params: MeasurementsPredictionHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.expectation = self.layers(context.outputs)
        self.offsets = self.layers(context.actions.choices[0] * context.outputs)

    def forward(self, features: Tensor) -> Tensor:
        """[B, actions, horizons * measurements]."""
        offsets = self.offsets(features).unflatten(-1, (-1, self.context.outputs))
        return self.expectation(features).unsqueeze(1) + offsets - offsets.mean(1, keepdim=True)

    def loss(self, prediction: Tensor, target: Futures) -> Tensor:
        """`prediction` is that of the action taken."""
        error = torch.where(target.known, prediction - target.change, 0)
        return squared_or_huber(error, self.context.huber).sum(-1)
