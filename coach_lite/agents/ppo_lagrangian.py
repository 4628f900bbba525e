"""PPO under a limit on the mean cost of an episode (Ray et al., 2019).

A proportional-integral controller sets the Lagrange multiplier (Stooke et al., 2020). Gradient ascent is its integral
part alone, with which the cost swings around the limit.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..filters.return_scale import ReturnScale
from ..functional.batches import Batch
from ..functional.returns import running_sums
from ..heads.value import ValueHead, VHeadParameters
from ..memories.rollout import Rollout
from ..networks.network import Branch, NetworkParameters
from ..parameters import NonNegative
from ..schedules import Scheduled, ScheduledNonNegative
from .base import AgentContext
from .plan import INFO
from .ppo import ClippedPPOAgentParameters, PPOAgent, TrustRegionPPOAgentParameters, TrustRegionPPOAlgorithmParameters

_NEWEST_SHARE = 0.5  # of the smoothed cost. Less would steady the multiplier, but delay it


class LagrangianPPOAlgorithmParameters(TrustRegionPPOAlgorithmParameters):
    """Trust-region PPO's settings, with the limit and the gains of the multiplier."""

    cost_key: str = "cost"
    """The key of each step's info that holds its cost."""
    cost_limit: NonNegative = 25.0
    """The most that an episode's costs may add up to, on average and without discounting."""
    initial_multiplier: NonNegative = 0.0
    """The first weight of the cost against the reward, when each is divided by the deviation of its returns."""
    integral_gain: ScheduledNonNegative = 0.1
    """How far the multiplier moves for good after a rollout, times the cost's relative excess over the limit."""
    proportional_gain: ScheduledNonNegative = 1.0
    """How much it is raised besides, times that excess, for as long as the excess lasts."""


def _network() -> NetworkParameters:
    network = TrustRegionPPOAgentParameters().network_wrappers["main"]
    network.heads_parameters = [*network.heads_parameters, VHeadParameters(name="cost_value")]
    return network


class LagrangianPPOAgentParameters(ClippedPPOAgentParameters):
    """Trust-region PPO that keeps the episodes' sums of `info["cost"]` under a limit."""

    path = "LagrangianPPOAgent"

    algorithm: LagrangianPPOAlgorithmParameters = LagrangianPPOAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {"main": _network()}

    def info_keys(self) -> list[str]:
        """The key of the cost."""
        return [self.algorithm.cost_key]

    def episode_limits(self) -> dict[str, float]:
        """The limit of the cost."""
        return {self.algorithm.cost_key: self.algorithm.cost_limit}


class LagrangianPPOAgent(PPOAgent):
    """A second critic learns the cost, and the policy follows the advantage (A_reward - m A_cost) / (1 + m)."""

    cost_limit: Tensor
    running_costs: Tensor
    has_seen_end: Tensor
    smoothed_cost: Tensor
    integral: Tensor
    multiplier: Tensor

    def __init__(self, params: LagrangianPPOAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        algorithm = params.algorithm
        self.cost_critic = self.claim(ValueHead, "cost_value", example="VHeadParameters")
        self.cost_column = INFO + algorithm.cost_key
        self.reward_scale, self.cost_scale = ReturnScale(context.num_envs), ReturnScale(context.num_envs)
        self.integral_gain = Scheduled(algorithm.integral_gain)
        self.proportional_gain = Scheduled(algorithm.proportional_gain)
        self.register_buffer("cost_limit", torch.tensor(algorithm.cost_limit), persistent=False)
        self.register_buffer("running_costs", torch.zeros(context.num_envs))
        self.register_buffer("has_seen_end", torch.tensor(False))
        self.register_buffer("smoothed_cost", torch.tensor(algorithm.cost_limit))
        self.register_buffer("integral", torch.tensor(algorithm.initial_multiplier))
        self.register_buffer("multiplier", torch.tensor(algorithm.initial_multiplier))

    def begin_round(self, memory: Rollout) -> None:
        """Let the scales and the multiplier follow the new rollout, and then annotate it."""
        rollout = memory.everything()
        reward, cost, done = self.by_time(rollout.reward, rollout.extras[self.cost_column], rollout.done)
        self.reward_scale.update(reward, self.discount() * ~done)
        self.cost_scale.update(cost, self.discount() * ~done)
        # An episode that was cut off after the last rollout has no `done` in this one.
        self.running_costs.masked_fill_(memory.starts_episode(rollout)[: self.context.num_envs], 0)
        sums, episodes = running_sums(cost, (~done).float(), self.running_costs), done.sum()
        ended_cost, running_cost = (sums * done).sum() / episodes.clamp(min=1), self.running_costs.mean()
        # Where episodes are long or endless, the running ones can be seen to break the limit before any has ended.
        is_early_breach = ~self.has_seen_end.logical_or_(episodes > 0) & (running_cost > self.cost_limit)
        self.follow_cost(torch.where(is_early_breach, running_cost, ended_cost), (episodes > 0) | is_early_breach)
        super().begin_round(memory)

    def follow_cost(self, episode_cost: Tensor, is_measured: Tensor) -> None:
        """Take one step of the controller, unless the cost could not be measured."""
        self.smoothed_cost.lerp_(episode_cost, _NEWEST_SHARE * is_measured)
        # A relative excess lets the same gains serve costs in any unit, and a limit of 0.
        size = torch.maximum(self.smoothed_cost.abs(), self.cost_limit).clamp(min=1e-8)
        excess = (self.smoothed_cost - self.cost_limit) / size
        self.integral.add_(self.integral_gain() * excess * is_measured).clamp_(min=0)
        self.multiplier.copy_((self.integral + self.proportional_gain() * excess).clamp(min=0))

    def annotate(self, rollout: Batch) -> dict[str, Any]:
        """PPO's annotations with the mixed advantage, and the estimates of the "cost"."""
        annotations = super().annotate(rollout)
        value = self.value(rollout.observation, self.cost_critic)
        next_value = self.value(rollout.next_observation, self.cost_critic)
        scaled_cost = self.cost_scale(rollout.extras[self.cost_column])
        cost = self.estimates(replace(rollout, reward=scaled_cost), value, next_value)
        advantage = self.reward_scale(annotations["advantage"]) - self.multiplier * cost["advantage"]
        return annotations | {"advantage": advantage / (1 + self.multiplier), "cost": cost}

    def critics(self, annotations: dict[str, Any]) -> list[tuple[Branch, dict[str, Any]]]:
        """The critics of the reward and of the cost."""
        return [*super().critics(annotations), (self.cost_critic, annotations["cost"])]

    def end_round(self, memory: Rollout) -> dict[str, Tensor]:
        """PPO's metrics, the multiplier and those of the cost's critic."""
        critic = {f"cost/{name}": rows for name, rows in self.critic_metrics(memory.annotations["cost"]).items()}
        return super().end_round(memory) | critic | {"cost/multiplier": self.multiplier}
