"""The buffers through which one level's unit acts and learns, and the tensor steps that read them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ..acting.staging import Staging
from ..environments.base import Episode
from ..environments.buffers import StepBuffers
from ..loop.actor import Outcome
from ..loop.counters import count_experience
from ..loop.unit import LearningUnit
from ..memories.hindsight import DESIRED
from ..memories.hindsight_actions import EpisodicHRLHindsightExperienceReplay
from .levels import Level

Arrays = Mapping[str, np.ndarray]
_SIGNALS = ("active", "greedy", "duration", "subgoal_reached", "penalty")


class Seat:
    """To its unit, this is an environment. Each array has a row for each lane, and each call marks its lanes."""

    def __init__(self, level: Level, below: Level | None, unit: LearningUnit, lanes: int) -> None:
        self.level, self.below, self.unit = level, below, unit
        # As infos, the signals reach a GPU in the same transfer as the rest.
        self.buffers = StepBuffers.allocate(replace(unit.policy.spaces, info_keys=_SIGNALS), lanes)
        self.staging, self.signals = Staging(self.buffers, unit.device), self.buffers.info
        self.starting, self.deciding = np.ones((2, lanes), bool)
        """Where its next action begins an episode of its own, and where that action is due."""
        self.testing = np.zeros(lanes, bool)
        """Where its present subgoal is a test."""
        self.steps_left, self._length = np.zeros((2, lanes), np.int64)
        self._total_reward = np.zeros(lanes)
        unit.collecting_steps.update(begin=self._begin, act=self._act, observe=self._observe)

    @property
    def goal(self) -> np.ndarray:
        """What the level above has asked for."""
        return self.buffers.observation[DESIRED]

    def take_goals(self, above: "Seat") -> None:
        """Begin a turn wherever the level above has just acted."""
        lanes = above.deciding
        self.goal[lanes] = above.buffers.action.reshape(self.goal.shape)[lanes]
        self.buffers.next_observation[DESIRED][:] = self.goal
        self.steps_left[lanes] = self.level.steps_for_each_goal
        self.signals["greedy"][:] = above.testing

    def act(self, observation: Arrays, heating_up: bool) -> None:
        """Put an action into the buffers wherever one is due."""
        if self.starting.any():
            self._show(observation, self.buffers.observation)
            self._stage(self.starting)
            self.unit.run("begin")
            self._total_reward[self.starting], self._length[self.starting] = 0, 0
            self.starting[:] = False
        self._stage(self.deciding)
        if heating_up:
            with self.unit.streams:
                self._act(heating_up)
        else:
            self.unit.run("act")
        self.staging.send_action()

    def observe(self, successor: Arrays, lanes: np.ndarray, ended: np.ndarray) -> None:
        """Finish the steps of `lanes`, whose rewards and terminations are in the buffers. `ended` is among them."""
        buffers = self.buffers
        buffers.truncated[:] = ended & ~buffers.terminated
        self._show(successor, buffers.next_observation)
        self._stage(lanes)
        self.unit.run("observe")
        self.unit.end_episodes(np.flatnonzero(ended).tolist())
        self._total_reward[lanes] += buffers.reward[lanes]
        self._length += lanes
        episodes = [self._episode(lane) for lane in np.flatnonzero(ended).tolist()]
        count_experience(self.unit.counters, self.unit.averages, int(lanes.sum()), episodes)
        self.starting |= ended
        self.deciding |= lanes

    def cut(self, lanes: list[int]) -> None:
        """End these lanes' episodes at their last finished step, and start afresh."""
        marked = torch.zeros_like(self.staging.terminated)
        marked[lanes] = True
        with self.unit.streams:
            self.unit.actor.cut(self.staging.observation, marked)
        self.starting[lanes] = self.deciding[lanes] = True

    def arrays(self) -> dict[str, np.ndarray]:
        """Live views of all that a resume needs."""
        flags = {"starting": self.starting, "deciding": self.deciding, "testing": self.testing}
        counts = {"steps_left": self.steps_left, "length": self._length, "total_reward": self._total_reward}
        return {"block": self.buffers.block, **flags, **counts}

    def _episode(self, lane: int) -> Episode:
        metrics = {"goal_reached": float(self.buffers.terminated[lane])} if self.level.number else {}
        return Episode(lane, float(self._total_reward[lane]), int(self._length[lane]), metrics)

    def _show(self, observation: Arrays, buffers: Arrays) -> None:
        for key, rows in buffers.items():
            if not (key == DESIRED and self.level.number):
                rows[:] = observation[key]

    def _stage(self, lanes: np.ndarray) -> None:
        self.signals["active"][:] = lanes
        self.staging.receive()

    def _signal(self, name: str) -> torch.Tensor:
        return self.staging.info[name] > 0

    def _acting_lanes(self) -> torch.Tensor | None:
        """The last level takes every step, which lets it be an agent whose lanes cannot sit out."""
        return self._signal("active") if self.below else None

    def _begin(self) -> None:
        self.unit.actor.begin(self.staging.observation, self._signal("active"))

    def _act(self, heating_up: bool = False) -> None:
        greedy = self._signal("greedy") if self.level.number else None
        self.staging.action.copy_(self.unit.actor.act(self._acting_lanes(), heating_up, greedy))

    def _observe(self) -> None:
        staging, memory, active = self.staging, self.unit.memory, self._acting_lanes()
        if isinstance(memory, EpisodicHRLHindsightExperienceReplay):
            memory.note_attempt(self._achieved(), self._signal("subgoal_reached"), staging.info["penalty"], active)
        duration = None if self.level.number else staging.info["duration"]
        outcome = Outcome(
            staging.reward, staging.terminated, staging.truncated, staging.next_observation, duration=duration
        )
        self.unit.actor.observe(outcome, active)

    def _achieved(self) -> torch.Tensor:
        """Where the level below has got to, as an action of this one. It may lie beyond what this one can ask for."""
        assert self.below
        achieved = self.staging.next_observation[self.below.goals.goal_name]
        scale = self.unit.policy.output_filter.scale
        offset = achieved.reshape(len(achieved), -1) - scale.centre
        return torch.where(scale.radius > 0, offset / scale.radius, 0.0).float()
