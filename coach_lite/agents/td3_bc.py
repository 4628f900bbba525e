"""TD3+BC (Fujimoto and Gu, 2021): the actor's loss is -alpha Q(s, pi(s)) / mean |Q| + (pi(s) - a)^2."""

from ..filters.normalization import ObservationNormalizationFilter
from ..filters.slots import InputFilter
from ..functional.batches import Batch
from ..networks.network import Mode, Pass
from ..schedules import Scheduled, ScheduledNonNegative
from ..spaces import OBSERVATION
from .base import AgentContext, Losses
from .ddpg import DDPGAgent, TD3AgentParameters, TD3AlgorithmParameters


class TD3BCAlgorithmParameters(TD3AlgorithmParameters):
    alpha: ScheduledNonNegative = 2.5
    """The weight of the critic's value against the distance from the logged action. 0 is behaviour cloning."""


class TD3BCAgentParameters(TD3AgentParameters):
    path = "TD3BCAgent"

    algorithm: TD3BCAlgorithmParameters = TD3BCAlgorithmParameters()
    pre_network_filter: InputFilter = InputFilter(
        observation_filters={OBSERVATION: {"normalization": ObservationNormalizationFilter()}}
    )


class TD3BCAgent(DDPGAgent):
    def __init__(self, params: TD3BCAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.alpha = Scheduled(params.algorithm.alpha)

    def actor_losses(self, batch: Batch) -> Losses:
        prediction = self.decide(Pass(batch.observation, Mode.LEARN))
        value = self.values(self.critic, batch.observation, prediction.action)[0].mean()
        scaled = self.alpha() * value / value.detach().abs().mean().clamp(min=1e-8)
        terms = {
            self.actor.name: self.actor.loss([prediction], [scaled]),
            "cloning": (prediction.action - batch.action).square().mean(-1),
        }
        if not self.action_penalty.always_zero and prediction.unsquashed is not None:
            terms["action_penalty"] = self.action_penalty() * prediction.unsquashed.square().mean(-1)
        return Losses(terms)
