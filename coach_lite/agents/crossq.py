"""CrossQ (Bhatt et al., 2024): soft actor-critic with batch renormalisation in the place of target networks."""

from typing import Any

import torch

from ..functional.atoms import lowest
from ..functional.batches import Batch
from ..heads.actor import SACPolicyHeadParameters
from ..heads.value import SACQHeadParameters
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters, MiddlewareScheme
from ..networks.network import Mode, NetworkParameters, Pass
from ..networks.stacks import renormalized_layers
from ..parameters import Count
from ..spaces import ACTION, OBSERVATION
from .base import AgentContext
from .off_policy import value_losses
from .plan import Losses
from .sac import SoftActorCriticAgent, SoftActorCriticAgentParameters, SoftActorCriticAlgorithmParameters


def _network(*inputs: str, **settings: Any) -> NetworkParameters:
    return NetworkParameters(
        input_embedders_parameters={key: InputEmbedderParameters(scheme=EmbedderScheme.Empty) for key in inputs},
        learning_rate=1e-3,
        adam_optimizer_beta1=0.5,
        adam_optimizer_beta2=0.999,
        optimizer_epsilon=1e-8,
        batch_size=256,
        **settings,
    )


class CrossQAlgorithmParameters(SoftActorCriticAlgorithmParameters):
    """Soft actor-critic's settings, with a delayed actor. Those of target networks are refused."""

    update_policy_every_x_episode_steps: Count = 3
    """Updates of the critic for each update of the actor and the temperature."""


class CrossQAgentParameters(SoftActorCriticAgentParameters):
    """Soft actor-critic with batch renormalisation, wide critics and no target networks (Bhatt et al., 2024)."""

    path = "CrossQAgent"

    algorithm: CrossQAlgorithmParameters = CrossQAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "policy": _network(
            OBSERVATION,
            middleware_parameters=FCMiddlewareParameters(scheme=renormalized_layers(256, 256), initializer="torch"),
            heads_parameters=[SACPolicyHeadParameters(initializer="torch")],
        ),
        "q": _network(
            OBSERVATION,
            ACTION,
            middleware_parameters=FCMiddlewareParameters(scheme=MiddlewareScheme.Empty),
            heads_parameters=[SACQHeadParameters(scheme=renormalized_layers(512, 512), initializer="torch")],
        ),
    }


class CrossQAgent(SoftActorCriticAgent):
    """The critics give their own targets."""

    uses_targets = False

    def __init__(self, params: CrossQAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.actor_period = params.algorithm.update_policy_every_x_episode_steps

    def critic_losses(self, batch: Batch) -> Losses:
        """Each member's error. Steps and their successors form one batch, so that the same statistics serve both."""
        with torch.no_grad():
            next_action, log_prob = self.decide(Pass(batch.next_observation)).sample_with_log_prob()
        present, following = batch.observation | {ACTION: batch.action}, batch.next_observation | {ACTION: next_action}
        forward = Pass({key: torch.cat([present[key], following[key]]) for key in present}, Mode.LEARN)
        members, count = [atoms.only() for atoms in forward(self.critic)], len(batch.reward)
        predictions = [atoms.rows(slice(count)) for atoms in members]
        next_value = lowest([atoms.rows(slice(count, None)).detach() for atoms in members])
        target = self.soft_backup(batch, next_value, log_prob)
        return value_losses(forward.first_rows(count), self.critic, predictions, [target] * len(predictions))
