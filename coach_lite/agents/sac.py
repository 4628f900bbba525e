"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018, arXiv 1812.05905).

The critic's target is r + discount * (min Q_target(s', a') - temperature * log pi(a' | s')), with a' from the policy.
"""

from typing import Any

from torch import Tensor

from ..exploration.sampling import Sampling
from ..functional.atoms import Atoms, lowest
from ..functional.batches import Batch
from ..functional.decisions import SquashedGaussian
from ..heads.actor import SACPolicyHead, SACPolicyHeadParameters
from ..heads.value import SACQHeadParameters
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters, MiddlewareScheme
from ..networks.network import Mode, NetworkParameters, Pass
from ..networks.stacks import dense_layers
from ..schedules import Schedule, Scheduled, ScheduledFraction
from ..spaces import ACTION, OBSERVATION
from .base import AgentContext
from .continuous_control import ContinuousControlAgent
from .off_policy import OffPolicyAgentParameters, OffPolicyAlgorithmParameters
from .plan import Losses


def _network(**settings: Any) -> NetworkParameters:
    return NetworkParameters(learning_rate=3e-4, batch_size=256, **settings)


class SoftActorCriticAlgorithmParameters(OffPolicyAlgorithmParameters):
    """The settings of soft actor-critic."""

    rate_for_copying_weights_to_target: ScheduledFraction = 0.005
    learn_temperature: bool = True
    """Whether the temperature moves to hold the entropy at its target, or stays at the head's initial one."""
    target_entropy: float | Schedule | None = None
    """On the scale -1 to 1. None is minus the number of action dimensions."""
    use_deterministic_for_evaluation: bool = True
    """Whether evaluation takes the squashed mean rather than a sample."""


class SoftActorCriticAgentParameters(OffPolicyAgentParameters):
    """Soft actor-critic with twin critics and a learned temperature (Haarnoja et al., 2018)."""

    path = "SoftActorCriticAgent"

    algorithm: SoftActorCriticAlgorithmParameters = SoftActorCriticAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "policy": _network(
            middleware_parameters=FCMiddlewareParameters(scheme=dense_layers(256)),
            heads_parameters=[SACPolicyHeadParameters()],
        ),
        "q": _network(
            input_embedders_parameters={
                key: InputEmbedderParameters(scheme=EmbedderScheme.Empty) for key in (OBSERVATION, ACTION)
            },
            middleware_parameters=FCMiddlewareParameters(scheme=MiddlewareScheme.Empty),
            heads_parameters=[SACQHeadParameters()],
        ),
    }


class SoftActorCriticAgent(ContinuousControlAgent):
    """A stochastic actor that climbs its critics and its own entropy."""

    decision = SquashedGaussian

    def __init__(self, params: SoftActorCriticAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context, SACPolicyHead, "SACPolicyHeadParameters")
        algorithm = params.algorithm
        if not algorithm.learn_temperature:
            algorithm.refuse_changed("target_entropy", because="learn_temperature is False")
        self.learns_temperature = algorithm.learn_temperature
        self.actor.head.log_temperature.requires_grad_(self.learns_temperature)
        target = algorithm.target_entropy
        self.target_entropy = Scheduled(-context.actions.dimensions if target is None else target)
        if isinstance(self.exploration, Sampling):
            self.exploration.evaluates_mode = algorithm.use_deterministic_for_evaluation
        else:
            algorithm.refuse_changed("use_deterministic_for_evaluation", because="the exploration policy decides that")

    def decide(self, forward: Pass) -> SquashedGaussian:
        """The actor's distribution."""
        return forward(self.actor)[0]

    def backup(self, batch: Batch) -> Atoms:
        """r + discount * (min Q_target(s', a') - temperature * log pi(a' | s'))."""
        action, log_prob = self.decide(Pass(batch.next_observation)).sample_with_log_prob()
        return self.soft_backup(batch, self.next_value(batch, action), log_prob)

    def soft_backup(self, batch: Batch, value: Atoms, log_prob: Tensor) -> Atoms:
        """The target, given the value and the log-probability of an action in the successor."""
        return value.shifted(-self.actor.head.temperature() * log_prob).backed_up(batch.reward, batch.discount)

    def actor_value(self, members: list[Atoms]) -> Tensor:
        """What the actor climbs, given each critic's value of its action: the lowest."""
        return lowest(members).mean()

    def actor_losses(self, batch: Batch) -> Losses:
        """temperature * log pi(a | s) - min Q(s, a) for a sampled action, and the temperature's loss."""
        forward = Pass(batch.observation, Mode.LEARN)
        action, log_prob = self.decide(forward).sample_with_log_prob()
        value = self.actor_value(self.values(self.critic, batch.observation, action))
        head, terms = self.actor.head, {self.actor.name: self.actor.loss([log_prob], [value])}
        if self.learns_temperature:
            terms["temperature"] = -head.log_temperature * (log_prob.detach() + self.target_entropy())
        return Losses(terms, {"entropy": -log_prob, "temperature": head.temperature()}, forward=forward)
