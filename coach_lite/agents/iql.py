"""Implicit Q-learning (Kostrikov et al., 2022), which never asks for the value of an action that was not taken.

With the advantage u = min Q_target(s, a) - V(s), V minimises |expectile - [u < 0]| u^2, Q regresses on
r + discount * V(s'), and the policy clones each action with the weight exp(inverse_temperature * u).
"""

from typing import Annotated, Any

import torch
from pydantic import Field

from ..filters.inputs import InputFilter
from ..filters.normalization import ObservationNormalizationFilter
from ..functional.atoms import Atoms, lowest
from ..functional.batches import Batch
from ..functional.decisions import ActionDistribution
from ..heads.policy import PolicyHead, PolicyHeadParameters, PolicyTarget
from ..heads.value import SACQHeadParameters, ValueHead, VHeadParameters
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters, MiddlewareScheme
from ..networks.network import Mode, NetworkParameters, Pass
from ..networks.stacks import dense_layers
from ..schedules import LinearSchedule, Scheduled, ScheduledFraction, ScheduledNonNegative, ScheduledPositive
from ..spaces import ACTION, MASK, OBSERVATION
from .base import AgentContext
from .off_policy import OffPolicyAgent, OffPolicyAgentParameters, OffPolicyAlgorithmParameters, value_losses
from .plan import Losses

STATE_VALUE = "state_value"


def _network(**settings: Any) -> NetworkParameters:
    settings.setdefault("learning_rate", 3e-4)
    settings.setdefault("middleware_parameters", FCMiddlewareParameters(scheme=dense_layers(256)))
    return NetworkParameters(batch_size=256, **settings)


class IQLAlgorithmParameters(OffPolicyAlgorithmParameters):
    """The settings of implicit Q-learning."""

    rate_for_copying_weights_to_target: ScheduledFraction = 0.005
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.7
    """At 0.5 a state's value is the mean over the logged actions, and towards 1 it is that of the best of them."""
    inverse_temperature: ScheduledNonNegative = 3.0
    """How strongly the policy prefers better actions, for each unit of reward. 0 is behaviour cloning."""
    max_weight: ScheduledPositive = 100.0
    """The limit on the weight of one action in the policy's loss."""


class IQLAgentParameters(OffPolicyAgentParameters):
    """Implicit Q-learning, for logged data of mixed quality, on any action space (Kostrikov et al., 2022)."""

    path = "IQLAgent"

    algorithm: IQLAlgorithmParameters = IQLAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "policy": _network(
            heads_parameters=[PolicyHeadParameters()], learning_rate=LinearSchedule(initial_value=3e-4, final_value=0)
        ),
        "q": _network(
            input_embedders_parameters={
                key: InputEmbedderParameters(scheme=EmbedderScheme.Empty) for key in (OBSERVATION, ACTION)
            },
            middleware_parameters=FCMiddlewareParameters(scheme=MiddlewareScheme.Empty),
            heads_parameters=[SACQHeadParameters()],
        ),
        "value": _network(heads_parameters=[VHeadParameters(name=STATE_VALUE)]),
    }
    pre_network_filter: InputFilter = InputFilter(
        observation_filters={OBSERVATION: {"normalization": ObservationNormalizationFilter()}}
    )


class IQLAgent(OffPolicyAgent):
    """Values the better logged actions, and clones those."""

    decision = ActionDistribution
    supports_recurrence = False

    def __init__(self, params: IQLAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.policy = self.claim(PolicyHead, ensemble=False, example="PolicyHeadParameters")
        self.value = self.claim(ValueHead, STATE_VALUE, ensemble=False, example="VHeadParameters")
        self.critic = self.claim(ValueHead, example="SACQHeadParameters")
        self.target_critic = self.target_of(self.critic)
        for head in (self.policy, self.value, self.critic):
            if self.networks[self.network_of(head)].takes_action != (head is self.critic):
                problem = f"the critic needs a network with an {ACTION!r} embedder, and the policy and {STATE_VALUE!r}"
                raise params.error("network_wrappers", f"{problem} each need one without.")
        self.expectile = Scheduled(params.algorithm.expectile)
        self.inverse_temperature = Scheduled(params.algorithm.inverse_temperature)
        self.max_weight = Scheduled(params.algorithm.max_weight)

    def takes_action(self, network: NetworkParameters) -> bool:
        """A network does if it has an embedder for the action."""
        return network.input_embedders_parameters.get(ACTION) is not None

    def decide(self, forward: Pass) -> ActionDistribution:
        """The policy's distribution over the legal actions."""
        return forward(self.policy)[0].masked(forward.observation.get(MASK))

    def losses(self, batch: Batch) -> Losses:
        """The losses of the critic, the state value and the policy. No gradient passes from one to another."""
        taken = batch.observation | {ACTION: batch.action}
        with torch.no_grad():
            action_value = lowest([atoms.only() for atoms in Pass(taken)(self.target_critic)]).mean()
            backup = Pass(batch.next_observation)(self.value)[0].only().backed_up(batch.reward, batch.discount)
        forward = Pass(taken, Mode.LEARN)
        predictions = [atoms.only() for atoms in forward(self.critic)]
        losses = value_losses(forward, self.critic, predictions, [backup] * len(predictions))

        value = forward(self.value)[0].only()
        advantage = action_value - value.mean().detach()
        asymmetry = torch.where(advantage < 0, 1 - self.expectile(), self.expectile())
        losses.terms[self.value.name] = asymmetry * self.value.loss([value], [Atoms.scalar(action_value)])

        weight = (self.inverse_temperature() * advantage).exp().clamp(max=self.max_weight())
        losses.terms[self.policy.name] = self.policy.loss([self.decide(forward)], [PolicyTarget(batch.action, weight)])
        losses.metrics |= {"advantage": advantage, "action_weight": weight}
        return losses
