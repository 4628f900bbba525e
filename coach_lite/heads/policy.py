"""Heads that predict a distribution over any action space."""

from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from ..functional.categorical import Categorical
from ..functional.decisions import ActionDistribution
from ..functional.gaussians import CholeskyGaussian, DiagonalGaussian
from ..networks.head import Head, HeadContext, HeadParameters
from .scales import MIN_STD, Scale

_LEAST_FITTED_STD = 0.2
_CORRELATED_DIMENSIONS = range(2, 9)  # the cost of projecting a full covariance grows with the cube of its size


class PolicyTarget(NamedTuple):
    """What a policy head is scored against: the action that was taken, and its advantage."""

    action: Tensor
    advantage: Tensor
    old_log_prob: Tensor | None = None
    """The action's log-probability when it was taken, for heads that weigh by a likelihood ratio."""
    clip_range: Tensor | None = None
    """How far that ratio may leave 1 and still gain."""


class StochasticHeadParameters(HeadParameters):
    """The base of heads that give a distribution: Gaussian for continuous actions, categorical for choices."""

    initial_std: Annotated[float, Field(gt=MIN_STD)] | None = 1.0
    """The first standard deviation of continuous actions, whose bounds are -1 and 1 on this scale.

    None suits any action space. It is 1 / sqrt(dimensions), so that the noise has a length of 1, but at least 0.2.
    """
    state_dependent_std: bool = False
    """Whether the covariance is an output of the network rather than a free parameter."""
    full_covariance: bool | None = False
    """Whether continuous dimensions are correlated. None is True for 2 to 8 of them, if all states share a spread."""
    squash_mean: bool | None = False
    """Whether tanh keeps the mean inside the bounds. None does so in each dimension that has bounds."""


class StochasticHead(Head):
    """The base of heads that give an `ActionDistribution`, on any action space."""

    auxiliary = False
    squashed: Tensor

    def __init__(
        self, params: StochasticHeadParameters, context: HeadContext, full_form: type[Any] = CholeskyGaussian
    ) -> None:
        super().__init__(params, context)
        actions = context.actions
        if not actions.dimensions:
            fields = ("initial_std", "state_dependent_std", "full_covariance", "squash_mean")
            chosen = [field for field in fields if getattr(params, field) is not None]
            params.refuse_changed(*chosen, because="the actions are discrete")
        if params.squash_mean and not actions.bounded.all():
            raise params.error("squash_mean", "an action has no finite bounds. Set None to squash only the others.")
        self.squash_mean = params.squash_mean is not False
        self.register_buffer("squashed", torch.tensor(actions.bounded), persistent=False)
        self.widths = [actions.dimensions, *actions.choices]
        self.output = self.layers(sum(self.widths))
        self.scale = self._scale(params, full_form) if actions.dimensions else None

    def _scale(self, params: StochasticHeadParameters, full_form: type[Any]) -> Scale:
        dimensions, is_full = self.context.actions.dimensions, params.full_covariance
        if is_full is None:
            is_full = dimensions in _CORRELATED_DIMENSIONS and not params.state_dependent_std
        initial_std = params.initial_std or max(dimensions**-0.5, _LEAST_FITTED_STD)
        return Scale(self, full_form if is_full else DiagonalGaussian, initial_std, params.state_dependent_std)

    def forward(self, features: Tensor) -> ActionDistribution:
        """The distribution over the actions, before any mask."""
        output = self.output(features)
        if self.context.actions.is_box:
            mean, logits = output, []
        else:
            mean, *logits = output.split(self.widths, -1)
        if self.squash_mean and self.scale is not None:
            mean = torch.where(self.squashed, mean.tanh(), mean)
        gaussian = [] if self.scale is None else [self.scale(mean, features)]
        return ActionDistribution((*gaussian, *map(Categorical.from_logits, logits)))


class PolicyHeadParameters(StochasticHeadParameters):
    """The plain policy gradient: the loss is minus the log-probability times the advantage."""

    path = "PolicyHead"

    squash_mean: bool | None = None


class PolicyHead(StochasticHead):
    """A stochastic policy whose loss is the plain policy gradient's, -log_prob(action) * advantage."""

    def loss(self, prediction: ActionDistribution, target: PolicyTarget) -> Tensor:
        """Minus the action's log-probability times its advantage."""
        return -prediction.log_prob(target.action) * target.advantage
