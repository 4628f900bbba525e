"""Truncated quantile critics (Kuznetsov et al., 2020): soft actor-critic whose target drops the highest quantiles."""

from typing import Any

from pydantic import NonNegativeInt
from torch import Tensor

from ..functional.atoms import Atoms, mean_value, truncated_mixture
from ..functional.batches import Batch
from ..heads.actor import SACPolicyHeadParameters
from ..heads.distributional import AtomCount, QuantileRegressionQHead, QuantileRegressionQHeadParameters
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters, MiddlewareScheme
from ..networks.network import NetworkParameters
from ..networks.stacks import dense_layers
from ..spaces import ACTION, OBSERVATION
from .base import AgentContext
from .sac import SoftActorCriticAgent, SoftActorCriticAgentParameters, SoftActorCriticAlgorithmParameters


def _network(**settings: Any) -> NetworkParameters:
    adam: dict[str, Any] = {"learning_rate": 3e-4, "optimizer_epsilon": 1e-8, "adam_optimizer_beta2": 0.999}
    return NetworkParameters(batch_size=256, **adam, **settings)


class TQCAlgorithmParameters(SoftActorCriticAlgorithmParameters):
    """Soft actor-critic's settings, and how many quantiles the critics have and lose."""

    atoms: AtomCount = 25
    top_quantiles_to_drop_per_net: NonNegativeInt = 2
    """For each critic, the target leaves out this many of the highest pooled quantiles. More is more cautious."""


class TQCAgentParameters(SoftActorCriticAgentParameters):
    """Soft actor-critic with truncated quantile critics (Kuznetsov et al., 2020)."""

    path = "TQCAgent"

    algorithm: TQCAlgorithmParameters = TQCAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "policy": _network(
            input_embedders_parameters={OBSERVATION: InputEmbedderParameters(initializer="torch")},
            middleware_parameters=FCMiddlewareParameters(scheme=dense_layers(256), initializer="torch"),
            heads_parameters=[SACPolicyHeadParameters(initializer="torch")],
        ),
        "q": _network(
            input_embedders_parameters={
                key: InputEmbedderParameters(scheme=EmbedderScheme.Empty) for key in (OBSERVATION, ACTION)
            },
            middleware_parameters=FCMiddlewareParameters(scheme=MiddlewareScheme.Empty),
            heads_parameters=[
                QuantileRegressionQHeadParameters(
                    scheme=dense_layers(256, 256), num_output_head_copies=2, initializer="torch"
                )
            ],
        ),
    }


class TQCAgent(SoftActorCriticAgent):
    """Dropping quantiles takes the place of the minimum over critics, in the target and for the actor."""

    def __init__(self, params: TQCAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        algorithm = params.algorithm
        if not isinstance(self.critic.head, QuantileRegressionQHead):
            raise self.critic.params.error("", "TQC needs quantiles. Use QuantileRegressionQHeadParameters.")
        if algorithm.top_quantiles_to_drop_per_net >= algorithm.atoms:
            problem = f"would leave none of a critic's {algorithm.atoms} quantiles."
            raise algorithm.error("top_quantiles_to_drop_per_net", f"{problem} Lower it, or raise atoms.")
        self.dropped = algorithm.top_quantiles_to_drop_per_net * len(self.critic.members)

    def next_value(self, batch: Batch, action: Tensor) -> Atoms:
        """The quantiles of all target critics for this action in the successor, without the highest."""
        return truncated_mixture(self.values(self.target_critic, batch.next_observation, action), self.dropped)

    def actor_value(self, members: list[Atoms]) -> Tensor:
        """The mean of all quantiles of all critics."""
        return mean_value(members)
