"""PPO's policy heads. The agent asks one to constrain the new distribution against the old, and to score the result."""

from typing import Any

import torch
from torch import Tensor

from ..functional.categorical import Categorical
from ..functional.decisions import ActionDistribution
from ..functional.gaussians import CholeskyGaussian
from ..networks.head import HeadContext
from ..networks.layers import Initializer
from ..parameters import Positive
from ..projections.base import Projection, ProjectionParameters
from ..projections.kl import KLProjectionParameters
from ..schedules import LinearSchedule, Scheduled, ScheduledFraction, ScheduledNonNegative
from .policy import PolicyTarget, StochasticHead, StochasticHeadParameters

_FALLING_FLOOR = LinearSchedule(initial_value=0.8, final_value=0.1)


class PPOHeadParameters(StochasticHeadParameters):
    """The likelihood-ratio surrogate (Schulman et al., 2017), clipped if the agent gives a range."""

    path = "PPOHead"

    initializer: Initializer = "normalized_columns"
    output_gain: Positive = 0.01
    std_floor: ScheduledFraction | None = 0.0
    """Learning cannot take a deviation below this share of the initial one, so that exploration lasts.

    None suits any action space. If all states share one deviation, its floor falls from 0.8 to 0.1 over the run.
    """


class PPOHead(StochasticHead):
    """A stochastic policy with PPO's loss (Schulman et al., 2017).

    With r the ratio of an action's new probability to its old one, and A its advantage, the loss is -r A. If the
    agent gives a clip range e, it is -min(r A, clip(r, 1 - e, 1 + e) A).
    """

    constrains = False
    """Whether `constrain` holds the policy near the old one by itself."""

    def __init__(
        self, params: PPOHeadParameters, context: HeadContext, full_form: type[Any] = CholeskyGaussian
    ) -> None:
        super().__init__(params, context, full_form)
        floor = params.std_floor
        if self.scale is None or params.state_dependent_std:
            if floor is not None:
                params.refuse_changed("std_floor", because="there is no deviation that all states share")
            self.std_floor = None
        else:
            self.std_floor = Scheduled(_FALLING_FLOOR if floor is None else floor)

    def constrain(
        self, new: ActionDistribution, old: ActionDistribution
    ) -> tuple[ActionDistribution, dict[str, Tensor]]:
        """The distribution to score, and any further losses by name."""
        return new, {}

    def loss(self, prediction: ActionDistribution, target: PolicyTarget) -> Tensor:
        """The surrogate loss, clipped if the target has a range."""
        assert target.old_log_prob is not None
        # Past e^20 a ratio carries no information, and would overflow once multiplied and squared.
        ratio = (prediction.log_prob(target.action) - target.old_log_prob).clamp(max=20).exp()
        gain = ratio * target.advantage
        if target.clip_range is None:
            return -gain
        return -torch.minimum(gain, ratio.clamp(1 - target.clip_range, 1 + target.clip_range) * target.advantage)

    def begin_round(self, old: ActionDistribution) -> None:
        """Called before the epochs with the old distribution over the whole rollout."""
        if self.scale and self.std_floor and not self.std_floor.always_zero:
            self.scale.set_floor(self.std_floor())

    def end_round(self, new: ActionDistribution, old: ActionDistribution) -> dict[str, Tensor]:
        """Called after them with both distributions. Returns metrics."""
        if self.scale and self.std_floor and not self.std_floor.always_zero:
            self.scale.raise_to_floor()
        return {}


class TrustRegionPPOHeadParameters(PPOHeadParameters):
    """Projects the new distribution onto a trust region around the old, state by state (Otto et al., 2021)."""

    path = "TrustRegionPPOHead"

    projection: ProjectionParameters = KLProjectionParameters()
    """The distance and its bounds. Each part of a compound action has a region of its own."""
    regression_weight: ScheduledNonNegative = 8.0
    """The weight of the loss that pulls the network, which is what acts, towards its projection."""


class TrustRegionPPOHead(PPOHead):
    """A PPO head that scores the projection of its distribution onto a trust region (Otto et al., 2021).

    The network acts without the projection, so a regression loss pulls its output towards the projected one.
    """

    constrains = True

    def __init__(self, params: TrustRegionPPOHeadParameters, context: HeadContext) -> None:
        projection: Projection = params.projection.build()
        super().__init__(params, context, projection.full_form)
        if context.actions.choices:
            projection.check_discrete()
        if not context.actions.dimensions and params.projection.cov_bound is not None:
            params.projection.refuse_changed("cov_bound", because="the actions are discrete")
        self.projection = projection
        self.regression_weight = Scheduled(params.regression_weight)
        self.state_dependent = params.state_dependent_std

    def constrain(
        self, new: ActionDistribution, old: ActionDistribution
    ) -> tuple[ActionDistribution, dict[str, Tensor]]:
        """The projected distribution, and the loss that pulls the network towards it."""
        projected = ActionDistribution(tuple(map(self.projection.project, new.parts, old.parts)))
        first, *others = (
            self.projection.regression_loss(part, target, self.state_dependent)
            for part, target in zip(new.parts, projected.parts, strict=True)
        )
        return projected, {"regression": self.regression_weight() * sum(others, first)}

    def begin_round(self, old: ActionDistribution) -> None:
        """Show the projection the old distribution."""
        super().begin_round(old)
        self.projection.begin(old.parts[0])

    def end_round(self, new: ActionDistribution, old: ActionDistribution) -> dict[str, Tensor]:
        """Report how much of each bound was used, and give a shared covariance its projected value."""
        projected, _ = self.constrain(new, old)
        metrics = {"kl/projected": projected.kl(old), **self._bound_use("raw", new, old)}
        metrics |= self._bound_use("projected", projected, old)
        if self.scale is not None and not self.state_dependent:
            self.scale.assign(projected.parts[0])  # one covariance can be set exactly, so it needs no regression
        return metrics | super().end_round(new, old)

    def _bound_use(self, name: str, new: ActionDistribution, old: ActionDistribution) -> dict[str, Tensor]:
        means, covariances = zip(*map(self.projection.distances, new.parts, old.parts), strict=True)
        use = {f"mean_bound_use/{name}": torch.stack(means) / self.projection.mean_bound()}
        if not isinstance(new.parts[0], Categorical):
            use[f"cov_bound_use/{name}"] = covariances[0] / self.projection.cov_bound()
        return use
