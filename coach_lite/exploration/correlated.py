"""Samples a stochastic policy with noise that changes gradually, so that it explores farther than it dithers."""

import math

import torch
from torch import Tensor

from ..functional.categorical import Categorical
from ..functional.decisions import ActionDistribution, as_action
from ..schedules import Scheduled, ScheduledFraction
from .base import ExplorationContext, ExplorationParameters
from .sampling import Sampling


class CorrelatedSamplingParameters(ExplorationParameters):
    """Samples the policy with noise that is correlated from step to step (Hollenstein et al., 2024), on any actions.

    Taken alone, each step's noise is that of ordinary sampling. A policy gradient then also credits an action with
    what the similar actions after it bring, which is a bias that grows with the correlation.
    """

    path = "CorrelatedSampling"

    correlation: ScheduledFraction = 0.5
    """The correlation of each step's noise with the last. 0 is ordinary sampling, and 1 keeps it for an episode."""
    share_of_episodes: ScheduledFraction = 1.0
    """The chance that an episode has correlated noise. The others are sampled in the ordinary way."""


class CorrelatedSampling(Sampling):
    """Keeps a standard normal number for each continuous dimension and each option: z' = c z + sqrt(1 - c^2) n."""

    accepts = (ActionDistribution,)
    noise: Tensor
    started: Tensor
    is_correlated: Tensor

    def __init__(self, params: CorrelatedSamplingParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        self.correlation = Scheduled(params.correlation)
        self.share_of_episodes = Scheduled(params.share_of_episodes)
        self.widths = [width for width in (context.actions.dimensions, *context.actions.choices) if width]
        self.register_buffer("noise", torch.zeros(context.num_envs, sum(self.widths)))
        self.register_buffer("started", torch.zeros(context.num_envs, 1, dtype=torch.bool))
        self.register_buffer("is_correlated", torch.zeros(context.num_envs, 1, dtype=torch.bool))

    def explore(self, decision: ActionDistribution) -> Tensor:
        """The actions that the next noise picks."""
        drawn = torch.rand_like(self.noise[:, :1]) < self.share_of_episodes()
        self.is_correlated.copy_(torch.where(self.started, self.is_correlated, drawn))
        correlation = self.correlation() * (self.started & self.is_correlated)
        fresh = (1 - correlation.square()).sqrt() * torch.randn_like(self.noise)
        self.noise.copy_(correlation * self.noise + fresh)
        self.started.fill_(True)
        actions = [
            as_action(part.pick(_uniform(noise))) if isinstance(part, Categorical) else part.pick(noise)
            for part, noise in zip(decision.parts, self.noise.split(self.widths, -1), strict=True)
        ]
        return torch.cat(actions, -1)

    def restart(self, ended: Tensor) -> None:
        """An episode starts with noise that owes nothing to the last."""
        self.started.masked_fill_(ended[:, None], False)


def _uniform(normal: Tensor) -> Tensor:
    return torch.erfc(-normal / math.sqrt(2)) / 2
