"""Replay for a level whose actions are subgoals (Levy et al., 2019). It learns as if the levels below never missed."""

from dataclasses import replace

import torch
from torch import Tensor

from ..functional.batches import Batch
from ..functional.lanes import where_lanes
from ..spaces import Leaf
from .context import MemoryContext
from .goals import LevelGoals
from .hindsight import EpisodicHindsightExperienceReplay, EpisodicHindsightExperienceReplayParameters

_PENALISED_SHARE = 0.5  # of the draws of a missed test. The others still teach where the step led


class EpisodicHRLHindsightExperienceReplayParameters(EpisodicHindsightExperienceReplayParameters):
    """Hindsight replay for a level above another. A subgoal that was missed is replaced by what was achieved."""

    path = "EpisodicHRLHindsightExperienceReplay"


class EpisodicHRLHindsightExperienceReplay(EpisodicHindsightExperienceReplay):
    """Keeps each proposed action, and beside it the action in hindsight and the penalty of a missed test."""

    lanes_may_sit_out = True

    def __init__(self, params: EpisodicHRLHindsightExperienceReplayParameters, context: MemoryContext) -> None:
        if not isinstance(context.environments, LevelGoals):
            problem = "replaces subgoals, which only an upper level of a hierarchy sets."
            raise params.error("", f"{problem} Use EpisodicHindsightExperienceReplayParameters.")
        super().__init__(params, context, {"hindsight_action": context.columns["action"], "penalty": Leaf.box(())})

    def note_attempt(self, achieved: Tensor, reached: Tensor, penalty: Tensor, active: Tensor | None) -> None:
        """Say how the current step's subgoal fared. `achieved` is on the scale of actions, and 0 is no `penalty`."""
        proposed = self.columns["action"][self.slot(self.clock, self.envs)]
        self.note({"hindsight_action": where_lanes(reached, proposed, achieved), "penalty": penalty}, active)

    def sequences_from(self, start: Tensor, env: Tensor) -> Batch:
        """A penalty is the whole value of the proposed action, whichever goal the row aims at."""
        batch = super().sequences_from(start, env)
        slot = self.slot(batch.time, batch.env)
        penalty = self.columns["penalty"][slot]
        penalised = (penalty > 0) & (torch.rand_like(penalty) < _PENALISED_SHARE)
        reward = self.context.pre_network.reward(self._filtered(-penalty))
        return replace(
            batch,
            action=where_lanes(penalised, batch.action, self.columns["hindsight_action"][slot]),
            reward=torch.where(penalised, reward, batch.reward),
            discount=batch.discount * ~penalised,
            done=batch.done | penalised,
        )
