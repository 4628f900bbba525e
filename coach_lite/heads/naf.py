"""Normalised advantage functions (Gu et al., 2016, arXiv 1603.00748)."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..functional.atoms import squared_or_huber
from ..networks.head import Head, HeadContext, HeadParameters


class QuadraticQ(NamedTuple):
    """Q(a) = value - |factor' (a - best)|^2 / 2."""

    value: Tensor
    best: Tensor
    factor: Tensor
    """Lower triangular, with a positive diagonal."""

    def at(self, action: Tensor) -> Tensor:
        """The value of this action in each row."""
        return self.value - (self.factor * (action - self.best).unsqueeze(-1)).sum(-2).square().sum(-1) / 2


class NAFTarget(NamedTuple):
    """The action that was taken, and the value that it should have."""

    action: Tensor
    value: Tensor


class NAFHeadParameters(HeadParameters):
    """Action values that are quadratic in a continuous action, so that the best one is known."""

    path = "NAFHead"


class NAFHead(Head):
    """Predicts action values that are quadratic in the action."""

    auxiliary = False
    only_for = "continuous actions"
    uses_huber = True
    entry: Tensor

    def __init__(self, params: NAFHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        size = context.actions.dimensions
        self.widths = [1, size, size, size * (size - 1) // 2]
        bias = torch.zeros(sum(self.widths))
        bias[0] = params.output_bias_initializer  # the value's alone: it would saturate the action
        self.output = self.layers(sum(self.widths), bias)
        rows = torch.arange(size)[:, None]
        below = 1 + 2 * size + rows * (rows - 1) // 2 + rows.T
        self.register_buffer("entry", below.tril(-1), persistent=False)

    def forward(self, features: Tensor) -> QuadraticQ:
        """The state's value, the best action, and the curvature around it."""
        output = self.output(features)
        value, best, log_diagonal, _ = output.split(self.widths, -1)
        factor = output[:, self.entry].tril(-1) + torch.diag_embed(log_diagonal.exp())
        return QuadraticQ(value.squeeze(-1), best.tanh(), factor)

    def loss(self, prediction: QuadraticQ, target: NAFTarget) -> Tensor:
        """The squared or Huber error of the taken action's value."""
        error = prediction.at(target.action) - target.value
        return squared_or_huber(error, self.context.huber)
