"""Noise on a deterministic, continuous action. Actions are on the scale -1 to 1, and stay within it."""

import numpy as np
import torch
from torch import Tensor

from ..functional.decisions import DeterministicAction
from ..schedules import Scheduled, ScheduledNonNegative
from .base import Exploration, ExplorationContext, ExplorationParameters


class AdditiveNoiseParameters(ExplorationParameters):
    """Gaussian noise, clipped to the bounds."""

    path = "AdditiveNoise"

    noise_schedule: ScheduledNonNegative = 0.1
    """The standard deviation during training."""
    evaluation_noise: ScheduledNonNegative = 0.0
    """The standard deviation during evaluation."""
    noise_as_percentage_from_action_space: bool = True
    """Whether both are fractions of each dimension's range, rather than in the environment's units."""


class AdditiveNoise(Exploration):
    accepts = (DeterministicAction,)
    unit: Tensor

    def __init__(self, params: AdditiveNoiseParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        self.noise = Scheduled(params.noise_schedule)
        self.evaluation_noise = Scheduled(params.evaluation_noise)
        ranges = context.actions.high - context.actions.low
        unit = 2 / np.where((ranges > 0) & (not params.noise_as_percentage_from_action_space), ranges, 1)
        self.register_buffer("unit", torch.tensor(unit, dtype=torch.float32), persistent=False)

    def explore(self, decision: DeterministicAction) -> Tensor:
        return self.perturb(decision.action, self.noise() * self.unit)

    def evaluate(self, decision: DeterministicAction) -> Tensor:
        if self.evaluation_noise.always_zero:
            return self.best(decision)
        return self.perturb(decision.action, self.evaluation_noise() * self.unit)

    def perturb(self, action: Tensor, std: Tensor) -> Tensor:
        return (action + std * torch.randn_like(action)).clamp(-1, 1)


class OUProcessParameters(ExplorationParameters):
    """Ornstein-Uhlenbeck noise, which is correlated in time and restarts with each episode."""

    path = "OUProcess"

    mu: float = 0.0
    """The value that the noise starts from and drifts back to."""
    theta: ScheduledNonNegative = 0.15
    """How fast it drifts back."""
    sigma: ScheduledNonNegative = 0.2
    """The size of its random steps."""
    dt: ScheduledNonNegative = 0.01
    """The time that one step stands for."""


class OUProcess(Exploration):
    accepts = (DeterministicAction,)
    deviation: Tensor

    def __init__(self, params: OUProcessParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        self.mu, self.theta, self.sigma, self.dt = map(Scheduled, (params.mu, params.theta, params.sigma, params.dt))
        self.register_buffer("deviation", torch.zeros(context.num_envs, context.actions.dimensions))

    def explore(self, decision: DeterministicAction) -> Tensor:
        kick = self.sigma() * self.dt().sqrt() * torch.randn_like(self.deviation)
        self.deviation.add_(kick - self.theta() * self.dt() * self.deviation)
        return (decision.action + self.mu() + self.deviation).clamp(-1, 1)

    def restart(self, ended: Tensor) -> None:
        self.deviation.masked_fill_(ended.unsqueeze(-1), 0)
