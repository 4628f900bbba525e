"""The parallelised Q-network (Gallici et al., 2025): Q(lambda) on rollouts, with no replay and no target network.

The target is G = r + discount * (lambda G' + (1 - lambda) max Q(s')), computed once for each rollout. Layer
normalisation, and batches drawn from many environments, keep it stable.
"""

from typing import Any

from torch import Tensor

from ..exploration.base import ExplorationParameters
from ..exploration.greedy import EGreedyParameters
from ..functional.atoms import Atoms
from ..functional.batches import Batch
from ..functional.decisions import legal_values
from ..functional.returns import lambda_returns
from ..heads.value import QHeadParameters
from ..memories.rollout import Rollout
from ..networks.embedders import InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters
from ..networks.network import NetworkParameters, Pass
from ..networks.stacks import dense_layers
from ..parameters import Count
from ..schedules import LinearSchedule, Scheduled, ScheduledFraction
from ..spaces import OBSERVATION
from .base import AgentContext
from .on_policy import RolloutAgent, RolloutAlgorithmParameters
from .q_learning import QLearningAgent
from .settings import AgentParameters


class LayerNormEmbedderParameters(InputEmbedderParameters):
    """An embedder that normalises each layer of whatever scheme it is given."""

    layer_norm: bool = True


class LayerNormMiddlewareParameters(FCMiddlewareParameters):
    """Fully connected layers, each of which is normalised."""

    layer_norm: bool = True


class PQNAlgorithmParameters(RolloutAlgorithmParameters):
    """The settings of Q(lambda) on rollouts."""

    elsewhere = {"n_step": "Use q_lambda, which mixes the returns of all lengths."}

    q_lambda: ScheduledFraction = 0.65
    """The weight of the next step's return against its highest value. 0 is one-step Q-learning."""
    optimization_epochs: Count = 2
    """The passes over each rollout."""


class PQNAgentParameters(AgentParameters):
    """Q-learning from many environments, with no replay and no target network (Gallici et al., 2025)."""

    path = "PQNAgent"

    algorithm: PQNAlgorithmParameters = PQNAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "main": NetworkParameters(
            input_embedders_parameters={OBSERVATION: LayerNormEmbedderParameters()},
            middleware_parameters=LayerNormMiddlewareParameters(scheme=dense_layers(256)),
            heads_parameters=[QHeadParameters()],
            batch_size=128,
            learning_rate=LinearSchedule(initial_value=5e-4, final_value=0),
            optimizer_type="RAdam",
            optimizer_epsilon=1e-8,
            adam_optimizer_beta2=0.999,
            clip_gradients=10,
        )
    }
    exploration: ExplorationParameters | None = EGreedyParameters(
        epsilon_schedule=LinearSchedule(initial_value=1, final_value=0.05, decay_steps=100_000), evaluation_epsilon=0
    )


class PQNAgent(QLearningAgent, RolloutAgent):
    """Regresses the value of each action that was taken on its lambda-return."""

    uses_targets = False

    def __init__(self, params: PQNAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context, epochs=params.algorithm.optimization_epochs)
        self.q_lambda = Scheduled(params.algorithm.q_lambda)

    def annotate(self, rollout: Batch) -> dict[str, Any]:
        """The "returns" [steps, members]. Each member of an ensemble bootstraps from its own best legal action."""
        successor = self.decide(Pass(rollout.next_observation))
        best = legal_values(successor.members, successor.mask).amax(-1)
        reward, discount, done = (
            column.unsqueeze(-1) for column in self.by_time(rollout.reward, rollout.discount, rollout.done)
        )
        next_value = best.T.unflatten(0, reward.shape[:2])
        return {"returns": lambda_returns(reward, next_value, discount, done, self.q_lambda()).flatten(0, 1)}

    def backups(self, batch: Batch) -> list[Atoms]:
        """The returns from before the round's first update."""
        return [Atoms.scalar(returns) for returns in batch.extras["returns"].unbind(1)]

    def end_round(self, memory: Rollout) -> dict[str, Tensor]:
        """The mean target, which shows whether the values are running away."""
        return {"lambda_return": memory.annotations["returns"].mean(-1)}
