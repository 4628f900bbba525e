"""Policies that take the best action, always or most of the time."""

from typing import Any

import torch
from torch import Tensor

from ..functional.decisions import ActionValues, DeterministicAction, as_action, best_legal, legal_values
from ..networks.layers import NoisyNetDense
from ..schedules import LinearSchedule, Scheduled, ScheduledFraction
from .base import Exploration, ExplorationContext, ExplorationParameters, uniform_actions
from .noise import AdditiveNoiseParameters


class GreedyParameters(ExplorationParameters):
    """No exploration."""

    path = "Greedy"


class ParameterNoiseParameters(GreedyParameters):
    """Makes every dense layer a `NoisyNetDense`, and acts greedily on the noisy output. Evaluation has no noise."""

    dense_layer = NoisyNetDense


class Greedy(Exploration):
    """Always takes the best action."""

    accepts = (ActionValues, DeterministicAction)

    def explore(self, decision: Any) -> Tensor:
        """The best action."""
        return self.best(decision)


class EGreedyParameters(ExplorationParameters):
    """A uniformly random action with probability epsilon."""

    path = "EGreedy"

    epsilon_schedule: ScheduledFraction = LinearSchedule(initial_value=0.5, final_value=0.01, decay_steps=50_000)
    """Epsilon during training."""
    evaluation_epsilon: ScheduledFraction = 0.05
    """Epsilon during evaluation."""
    continuous_exploration_policy_parameters: ExplorationParameters = AdditiveNoiseParameters()
    """What chooses continuous actions the rest of the time."""


class EGreedy(Exploration):
    """Takes the best action, or with probability epsilon a random legal one."""

    accepts = (ActionValues, DeterministicAction)

    def __init__(self, params: EGreedyParameters, context: ExplorationContext) -> None:
        super().__init__(params, context)
        self.epsilon = Scheduled(params.epsilon_schedule)
        self.evaluation_epsilon = Scheduled(params.evaluation_epsilon)
        self.continuous: Exploration | None = None
        field = "continuous_exploration_policy_parameters"
        if context.actions.is_box:
            self.continuous = continuous = params.continuous_exploration_policy_parameters.build(context)
            if DeterministicAction not in continuous.accepts:
                raise params.error(field, "must add noise to a continuous action, as AdditiveNoiseParameters does.")
        else:
            params.refuse_changed(field, because="the actions are discrete")

    def explore(self, decision: Any) -> Tensor:
        """An action with the training epsilon."""
        if self.continuous is not None:
            return self._sometimes_random(self.continuous.explore(decision), None, self.epsilon())
        return self.choose(decision.values(), decision.mask)

    def sample(self, decision: Any) -> Tensor:
        """An action with the training epsilon."""
        if self.continuous is not None:
            return self._sometimes_random(self.continuous.sample(decision), None, self.epsilon())
        return self.choose(decision.values(), decision.mask)

    def choose(self, values: Tensor, mask: Tensor | None) -> Tensor:
        """One draw for each action picks among the candidates: all legal ones, or those that tie for the best."""
        draws = torch.rand(values.shape[0], values.shape[1] + 1, device=values.device)
        legal = legal_values(values, mask)
        candidates = (legal == legal.amax(-1, keepdim=True)) | (draws[:, :1] < self.epsilon())
        return as_action(best_legal(draws[:, 1:], candidates if mask is None else candidates & mask))

    def evaluate(self, decision: Any) -> Tensor:
        """An action with the evaluation epsilon."""
        action = self.best(decision) if self.continuous is None else self.continuous.evaluate(decision)
        if self.evaluation_epsilon.always_zero:
            return action
        return self._sometimes_random(action, getattr(decision, "mask", None), self.evaluation_epsilon())

    def best(self, decision: Any) -> Tensor:
        """The best action, within any limits that the noise on continuous actions sets."""
        return super().best(decision) if self.continuous is None else self.continuous.best(decision)

    def restart(self, ended: Tensor) -> None:
        """Restart the noise on continuous actions, if there is any."""
        if self.continuous is not None:
            self.continuous.restart(ended)

    def _sometimes_random(self, action: Tensor, mask: Tensor | None, epsilon: Tensor) -> Tensor:
        random = uniform_actions(self.context.actions, action.shape[0], mask, action.device)
        return torch.where(torch.rand_like(action[:, :1]) < epsilon, random, action)
