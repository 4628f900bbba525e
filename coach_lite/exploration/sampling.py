"""Policies that draw from the head's own distribution, and evaluate with its mode."""

from typing import Any, ClassVar

from torch import Tensor

from ..functional.decisions import ActionDistribution, SquashedGaussian
from .base import Exploration, ExplorationContext, ExplorationParameters


class Sampling(Exploration):
    """What an agent with a stochastic policy does when its `exploration` is None, on any action space."""

    accepts: ClassVar[tuple[type, ...]] = (ActionDistribution, SquashedGaussian)
    on_policy = True
    evaluates_mode = True

    def explore(self, decision: Any) -> Tensor:
        """A sample."""
        return decision.sample()

    def sample(self, decision: Any) -> Tensor:
        """As in training."""
        return decision.sample()

    def evaluate(self, decision: Any) -> Tensor:
        """The mode, or a sample unless `evaluates_mode`."""
        return decision.mode() if self.evaluates_mode else decision.sample()


class CategoricalParameters(ExplorationParameters):
    """Samples discrete actions from the policy."""

    path = "CategoricalSampling"


class CategoricalSampling(Sampling):
    """Sampling that refuses continuous actions."""

    def __init__(self, params: CategoricalParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        if context.actions.dimensions:
            raise params.error("", f"needs discrete actions, but they are {context.actions}. Set it to None.")


class ContinuousEntropyParameters(ExplorationParameters):
    """Samples continuous actions from the policy, whose head learns the spread."""

    path = "ContinuousSampling"
    elsewhere = dict.fromkeys(("noise_schedule", "evaluation_noise"), "The head learns the spread from initial_std.")


class ContinuousSampling(Sampling):
    """Sampling that refuses discrete actions."""

    def __init__(self, params: ContinuousEntropyParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        if context.actions.choices:
            raise params.error("", f"needs continuous actions, but they are {context.actions}. Set it to None.")
