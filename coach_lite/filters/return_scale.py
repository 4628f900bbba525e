"""Brings a further reward of a rollout, such as a bonus or a cost, to a scale that a critic can learn."""

import torch
from torch import Tensor, nn

from ..functional.returns import running_sums
from .normalization import ReturnNormalizationFilter, RunningMoments


class ReturnScale(nn.Module):
    """Divides rewards by the running deviation of their discounted sums. It learns from whole rollouts."""

    sums: Tensor

    def __init__(self, num_envs: int) -> None:
        super().__init__()
        self.moments = RunningMoments(ReturnNormalizationFilter())
        self.register_buffer("sums", torch.zeros(num_envs))

    def update(self, reward: Tensor, decay: Tensor) -> None:
        """Both are [time, env]. `decay` is the weight with which a sum enters the next step's, and 0 ends it."""
        self.moments.update(running_sums(reward, decay, self.sums).flatten())

    def forward(self, reward: Tensor) -> Tensor:
        """The scaled rewards, which are neither shifted nor clipped."""
        return reward * self.moments.scale
