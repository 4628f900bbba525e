"""Discrete batch-constrained Q-learning (Fujimoto et al., 2019).

A classifier G learns the data's actions. Both acting and the double-Q target choose only among the actions with
G(a | s) >= threshold * max G(. | s), since the values of the others were never checked against data.
"""

from dataclasses import replace

from torch import Tensor

from ..exploration.base import ExplorationParameters
from ..exploration.greedy import GreedyParameters
from ..functional.atoms import Atoms
from ..functional.batches import Batch
from ..functional.decisions import ActionValues, legal_values
from ..heads.imitation import ClassificationHead, ClassificationHeadParameters
from ..heads.value import QHeadParameters
from ..networks.network import NetworkParameters, Pass
from ..parameters import Parameters
from ..schedules import Scheduled, ScheduledFraction
from ..spaces import MASK
from ..units import TrainingSteps
from .base import AgentContext
from .dqn import DQNAgent, DQNAgentParameters, DQNAlgorithmParameters
from .plan import Losses
from .settings import TargetPeriod


class NNImitationModelParameters(Parameters):
    """How the classifier of the data's actions rules actions out."""

    elsewhere = {"imitation_model_num_epochs": "The imitation model learns in every update, beside the values."}

    mask_out_actions_threshold: ScheduledFraction = 0.35
    """How likely an action must be, relative to the likeliest. 0 is double DQN, and 1 is behaviour cloning."""


class DDQNBCQAlgorithmParameters(DQNAlgorithmParameters):
    """The settings of double DQN, and the threshold below which an action is ruled out."""

    double_q: bool = True
    num_steps_between_copying_online_weights_to_target: TargetPeriod = TrainingSteps(num_steps=100)
    action_drop_method_parameters: NNImitationModelParameters = NNImitationModelParameters()
    """Which actions are ruled out."""


class DDQNBCQAgentParameters(DQNAgentParameters):
    """Discrete batch-constrained Q-learning, for logged data (Fujimoto et al., 2019)."""

    path = "DDQNBCQAgent"

    algorithm: DDQNBCQAlgorithmParameters = DDQNBCQAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "main": NetworkParameters(heads_parameters=[QHeadParameters()], replace_mse_with_huber_loss=True),
        "imitation_model": NetworkParameters(heads_parameters=[ClassificationHeadParameters()]),
    }
    exploration: ExplorationParameters | None = GreedyParameters()


class DDQNBCQAgent(DQNAgent):
    """Double DQN that chooses only among the actions which the data makes likely."""

    def __init__(self, params: DDQNBCQAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.imitation = self.claim(ClassificationHead, ensemble=False, example="ClassificationHeadParameters")
        self.threshold = Scheduled(params.algorithm.action_drop_method_parameters.mask_out_actions_threshold)

    def allowed(self, forward: Pass) -> Tensor:
        """The legal actions that the data makes likely enough. The likeliest of them always is."""
        log_probs, mask = forward(self.imitation)[0].log_probs, forward.observation.get(MASK)
        legal = legal_values(log_probs, mask)
        likely = (legal - legal.amax(-1, keepdim=True)).exp() >= self.threshold()
        return likely if mask is None else likely & mask

    def decide(self, forward: Pass) -> ActionValues:
        """The action values, with the unlikely actions masked."""
        return super().decide(forward)._replace(mask=self.allowed(forward))

    def backups(self, batch: Batch) -> list[Atoms]:
        """DQN's targets, with the unlikely actions of the successor masked."""
        successor = batch.next_observation | {MASK: self.allowed(Pass(batch.next_observation))}
        return super().backups(replace(batch, next_observation=successor))

    def losses(self, batch: Batch) -> Losses:
        """DQN's loss, and the classifier's."""
        losses = super().losses(batch)
        assert losses.forward is not None
        predictions = losses.forward(self.imitation)
        losses.terms[self.imitation.name] = self.imitation.loss(predictions, [batch.choice])
        return losses
