"""Q-learning with replay and a target network, for any value head.

The target is r + discount * Z_target(s', a*), a backup of the head's atoms, where a* is the best legal action by the
target network (Mnih et al., 2015) or by the online one (double Q: van Hasselt et al., 2016).
"""

import torch

from ..exploration.base import ExplorationParameters
from ..exploration.greedy import EGreedyParameters
from ..functional.atoms import Atoms
from ..functional.batches import Batch
from ..functional.decisions import ActionValues, best_legal
from ..heads.value import QHeadParameters, ValueHead
from ..networks.network import Branch, Mode, NetworkParameters, Pass
from ..schedules import LinearSchedule
from ..spaces import MASK
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .base import AgentContext, Losses, Objective, TargetPeriod
from .composition import require_actions
from .off_policy import OffPolicyAgent, OffPolicyAgentParameters, OffPolicyAlgorithmParameters, value_losses


def epsilon_greedy(final_epsilon: float, evaluation_epsilon: float) -> EGreedyParameters:
    schedule = LinearSchedule(initial_value=1, final_value=final_epsilon, decay_steps=1_000_000)
    return EGreedyParameters(epsilon_schedule=schedule, evaluation_epsilon=evaluation_epsilon)


class DQNAlgorithmParameters(OffPolicyAlgorithmParameters):
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = EnvironmentSteps(num_steps=4)
    num_steps_between_copying_online_weights_to_target: TargetPeriod = EnvironmentSteps(num_steps=10_000)
    double_q: bool = False
    """Whether the online network picks the next action, which the target network then values."""


class DQNAgentParameters(OffPolicyAgentParameters):
    path = "DQNAgent"

    algorithm: DQNAlgorithmParameters = DQNAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "main": NetworkParameters(heads_parameters=[QHeadParameters()], replace_mse_with_huber_loss=True)
    }
    exploration: ExplorationParameters | None = epsilon_greedy(0.1, 0.05)


class DQNAgent(OffPolicyAgent):
    decision = ActionValues
    q: Branch
    target_q: Branch

    def __init__(self, params: DQNAgentParameters, context: AgentContext) -> None:
        require_actions(params, context.actions, context.actions.is_discrete, "one Discrete action")
        super().__init__(params, context, outputs=context.actions.choices[0])
        self.claim("q", ValueHead, "QHeadParameters")
        self.add_target("target_q", self.q)
        self.double_q = params.algorithm.double_q
        self.objectives = [Objective(self.losses, list(self.networks))]

    def decide(self, forward: Pass) -> ActionValues:
        return ActionValues(torch.stack([atoms.mean() for atoms in forward(self.q)]), forward.observation.get(MASK))

    def backups(self, batch: Batch) -> list[Atoms]:
        """One target for each member of the ensemble, from its own twin in the target network."""
        forward, mask = Pass(batch.next_observation), batch.next_observation.get(MASK)
        futures = forward(self.target_q)
        choosers = forward(self.q) if self.double_q else futures
        return [
            future.select(best_legal(chooser.mean(), mask)).backed_up(batch.reward, batch.discount)
            for future, chooser in zip(futures, choosers, strict=True)
        ]

    def losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            targets = self.backups(batch)
        taken = [atoms.select(batch.choice) for atoms in Pass(batch.observation, Mode.LEARN)(self.q)]
        return value_losses(self.q, taken, targets)
