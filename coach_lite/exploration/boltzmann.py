"""Sampling from the softmax of action values."""

import torch
from torch import Tensor

from ..functional.categorical import Categorical
from ..functional.decisions import ActionValues, as_action, legal_values
from ..schedules import Scheduled, ScheduledNonNegative
from .base import Exploration, ExplorationContext, ExplorationParameters


class BoltzmannParameters(ExplorationParameters):
    """Each action is drawn in proportion to exp(value / temperature). A temperature of 0 is greedy."""

    path = "Boltzmann"

    temperature_schedule: ScheduledNonNegative = 1.0
    """The temperature during training, in the units of the values."""
    evaluation_temperature: ScheduledNonNegative | None = None
    """The temperature during evaluation. None keeps the one that training has reached."""


def boltzmann(values: Tensor, temperature: Tensor, mask: Tensor | None = None) -> Categorical:
    """Subtracting the best value before dividing keeps any values and any temperature from overflowing."""
    legal = legal_values(values, mask).double()
    gaps = legal - legal.amax(-1, keepdim=True)
    return Categorical.from_logits(torch.where(gaps == 0, 0, gaps / temperature).to(values.dtype))


class Boltzmann(Exploration):
    """Samples from the softmax of the action values."""

    accepts = (ActionValues,)

    def __init__(self, params: BoltzmannParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        self.temperature = Scheduled(params.temperature_schedule)
        given = params.evaluation_temperature
        self.evaluation_temperature = Scheduled(params.temperature_schedule if given is None else given)

    def explore(self, decision: ActionValues) -> Tensor:
        """A sample at the training temperature."""
        return self._sample(decision, self.temperature)

    def sample(self, decision: ActionValues) -> Tensor:
        """As in training."""
        return self.explore(decision)

    def evaluate(self, decision: ActionValues) -> Tensor:
        """A sample at the evaluation temperature."""
        if self.evaluation_temperature.always_zero:
            return self.best(decision)
        return self._sample(decision, self.evaluation_temperature)

    def _sample(self, decision: ActionValues, temperature: Scheduled) -> Tensor:
        return as_action(boltzmann(decision.values(), temperature(torch.float64), decision.mask).sample())
