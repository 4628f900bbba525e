"""Filters that clip or rescale each value by fixed amounts."""

import math

import numpy as np
import torch
from torch import Tensor

from ..parameters import Unbounded
from ..spaces import Leaf
from .base import Filter, ObservationFilter, ObservationTransform, RewardFilter, RewardTransform


class _Clipping(Filter):
    clipping_low: Unbounded = -math.inf
    """The lowest value that comes out."""
    clipping_high: Unbounded = math.inf
    """The highest value that comes out."""


class ObservationClippingFilter(_Clipping, ObservationFilter):
    """Clips each element. The result is float32, except that uint8 stays uint8 between whole bounds."""

    path = "ObservationClipping"
    on_categories = "skip"


class ObservationClipping(ObservationTransform):
    low: Tensor
    high: Tensor

    def __init__(self, params: ObservationClippingFilter, leaf: Leaf) -> None:
        params.require_order("clipping_low", "clipping_high")
        bounds = params.clipping_low, params.clipping_high
        ends = np.clip([0, 255], *bounds)
        stays_bytes = leaf.dtype == np.uint8 and np.isin(ends, range(256)).all()
        low, high = np.clip([leaf.low, leaf.high], *bounds)
        super().__init__(params, Leaf.box(leaf.shape, np.uint8 if stays_bytes else np.float32, low, high))
        for name, bound in zip(("low", "high"), ends if stays_bytes else bounds, strict=True):
            self.hold(name, bound, torch.uint8 if stays_bytes else torch.float32)

    def forward(self, observation: Tensor) -> Tensor:
        return observation.to(self.low.dtype).clamp(self.low, self.high)


class ObservationToUInt8Filter(ObservationFilter):
    """Maps a range to 0..255 and rounds, so that replay takes one byte for each element."""

    path = "ObservationToUInt8"

    input_low: float
    """The value that becomes 0, as does anything below it."""
    input_high: float
    """The value that becomes 255, as does anything above it."""


class ObservationToUInt8(ObservationTransform):
    low: Tensor
    scale: Tensor

    def __init__(self, params: ObservationToUInt8Filter, leaf: Leaf) -> None:
        super().__init__(params, Leaf.box(leaf.shape, np.uint8, 0, 255))
        params.require_order("input_low", "input_high")
        self.unchanged = leaf.dtype == np.uint8 and (params.input_low, params.input_high) == (0, 255)
        self.hold("low", params.input_low)
        self.hold("scale", 255 / (params.input_high - params.input_low))

    def forward(self, observation: Tensor) -> Tensor:
        if self.unchanged:
            return observation
        return ((observation.float() - self.low) * self.scale).clamp(0, 255).round().to(torch.uint8)


class RewardClippingFilter(_Clipping, RewardFilter):
    """Clips each reward."""

    path = "RewardClipping"


class RewardClipping(RewardTransform):
    low: Tensor
    high: Tensor

    def __init__(self, params: RewardClippingFilter, num_envs: int, discount: float) -> None:
        super().__init__(params, num_envs, discount)
        params.require_order("clipping_low", "clipping_high")
        self.hold("low", params.clipping_low)
        self.hold("high", params.clipping_high)

    def forward(self, reward: Tensor) -> Tensor:
        return reward.clamp(self.low, self.high)


class RewardRescaleFilter(RewardFilter):
    """Multiplies each reward by a constant."""

    path = "RewardRescale"

    rescale_factor: float
    """The constant, which may not be 0."""


class RewardRescale(RewardTransform):
    factor: Tensor

    def __init__(self, params: RewardRescaleFilter, num_envs: int, discount: float) -> None:
        super().__init__(params, num_envs, discount)
        if not params.rescale_factor:
            raise params.error("rescale_factor", "is 0, which leaves nothing to learn from. Give another number.")
        self.hold("factor", params.rescale_factor)

    def forward(self, reward: Tensor) -> Tensor:
        return reward * self.factor
