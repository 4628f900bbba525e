"""Q-learning with a target network, for any value head and any source of batches.

The target is r + discount * Z_target(s', a*), a backup of the head's atoms, where a* is the best legal action by the
target network (Mnih et al., 2015) or by the online one (double Q: van Hasselt et al., 2016).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..exploration.ensembles import EnsembleExploration
from ..functional.atoms import Atoms
from ..functional.batches import Batch
from ..functional.decisions import ActionValues, best_legal
from ..heads.value import ValueHead
from ..networks.network import Mode, Pass
from ..spaces import MASK, Leaf
from ..units import EnvironmentSteps
from .base import Agent, AgentContext
from .composition import require_actions
from .off_policy import value_losses
from .plan import Losses
from .settings import AgentParameters, TargetNetworkParameters, TargetPeriod

LEARNERS = "learners"


class QLearningParameters(TargetNetworkParameters):
    """The settings of Q-learning with a target network, whatever the batches come from."""

    num_steps_between_copying_online_weights_to_target: TargetPeriod = EnvironmentSteps(num_steps=10_000)
    double_q: bool = False
    """Whether the online network picks the next action, which the target network then values."""


class QLearningAgent(Agent):
    """Learns the action values `q` from `backups`. A second base, for replay or rollouts, gives it batches."""

    decision = ActionValues

    def __init__(
        self, params: AgentParameters, context: AgentContext, other_outputs: Mapping[str, int] = {}, **options: Any
    ) -> None:
        """`options` go to the second base, such as the `epochs` of a `RolloutAgent`.

        Heads give a value for each action, except in the networks for which `other_outputs` has another number.
        """
        require_actions(params, context.actions, context.actions.is_discrete, "one Discrete action")
        outputs = dict.fromkeys(params.network_wrappers, context.actions.choices[0]) | dict(other_outputs)
        super().__init__(params, context, outputs=outputs, **options)
        self.q = self.claim(ValueHead, example="QHeadParameters")
        self.target_q = self.target_of(self.q)
        if self.uses_targets and not isinstance(params.algorithm, QLearningParameters):
            raise params.error("algorithm", "must have the settings of Q-learning. Subclass QLearningParameters.")
        self.double_q = isinstance(params.algorithm, QLearningParameters) and params.algorithm.double_q
        if isinstance(self.exploration, EnsembleExploration) and not self.exploration.shares_all:
            self.columns[LEARNERS] = Leaf.box([len(self.q.members)], np.bool_)

    def decide(self, forward: Pass) -> ActionValues:
        """Each member's expected value of each action."""
        return ActionValues(torch.stack([atoms.mean() for atoms in forward(self.q)]), forward.observation.get(MASK))

    def notes(self, forward: Pass, decision: Any, action: Tensor) -> dict[str, Tensor]:
        """Which members will learn from the step, if they do not all share their data."""
        exploration: Any = self.exploration
        return {LEARNERS: exploration.draw_learners(len(action))} if LEARNERS in self.columns else {}

    def best_futures(self, batch: Batch) -> list[Atoms]:
        """What each member's twin in the target network makes of the best legal action in the successor."""
        forward, mask = Pass(batch.next_observation), batch.next_observation.get(MASK)
        futures = forward(self.target_q)
        choosers = forward(self.q) if self.double_q else futures
        return [
            future.select(best_legal(chooser.mean(), mask)) for future, chooser in zip(futures, choosers, strict=True)
        ]

    def bellman_backups(self, batch: Batch) -> list[Atoms]:
        """One for each member of the ensemble."""
        return [future.backed_up(batch.reward, batch.discount) for future in self.best_futures(batch)]

    def backups(self, batch: Batch) -> list[Atoms]:
        """The target of each member."""
        return self.bellman_backups(batch)

    def losses(self, batch: Batch) -> Losses:
        """Each member's error against its backup, for the action that was taken."""
        with torch.no_grad():
            targets = self.backups(batch)
        forward = Pass(batch.observation, Mode.LEARN)
        taken = [atoms.select(batch.choice) for atoms in forward(self.q)]
        return value_losses(forward, self.q, taken, targets, batch.extras.get(LEARNERS))
