"""The one scale on which agents act: -1 to 1 for each bounded dimension."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..spaces import ActionSpace
from .base import ROUNDING, FilterModule, row_bounds


class ActionScale(FilterModule):
    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, actions: ActionSpace) -> None:
        super().__init__()
        self.dimensions = actions.dimensions
        low, high = row_bounds(actions)
        scaled = np.concatenate([actions.bounded, np.zeros(len(actions.choices), bool)])
        start, end = np.where(scaled, low, -1.0), np.where(scaled, high, 1.0)
        self.hold("centre", (start + end) / 2, torch.float64)
        self.hold("radius", (end - start) / 2, torch.float64)
        self.hold("low", low, torch.float64)
        self.hold("high", high, torch.float64)

    def forward(self, action: Tensor) -> Tensor:
        if not self.dimensions:
            return action.double()
        return torch.addcmul(self.centre, action.nan_to_num().double(), self.radius).clamp(self.low, self.high)

    def to_agent(self, action: Tensor) -> Tensor:
        inside = action.clamp(self.low, self.high)
        inside[:, self.dimensions :].round_()
        wrong = ~torch.isclose(action, inside, ROUNDING, ROUNDING) | action.isinf()
        if wrong.any():
            row, entry = wrong.nonzero()[0].tolist()
            kind = "numbers" if entry < self.dimensions else "whole numbers"
            raise InputError(
                f"entry {entry} of logged action {row} is {action[row, entry]:g}, but the agent can only take {kind}"
                f" from {self.low[entry]:g} to {self.high[entry]:g} there. Correct the data or the action filters."
            )
        return torch.where(self.radius > 0, (inside - self.centre) / self.radius, 0.0).float()
