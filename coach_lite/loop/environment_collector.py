"""Feeds one unit from environments that all take every step."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ..acting.staging import Staging
from ..environments.base import Episode
from .actor import Outcome
from .lending_collector import LendingCollector
from .unit import LearningUnit


class EnvironmentCollector(LendingCollector):
    """The environments and the unit exchange each step through the host's buffers."""

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Give the unit the steps "act" and "observe"."""
        super().connect(units)
        self._steps = self.unit.collecting_steps
        self.staging = staging = Staging(self.environments.buffers, self.unit.device)
        self._outcome = Outcome(
            staging.reward,
            staging.terminated,
            staging.truncated,
            staging.next_observation,
            staging.observation,
            info=staging.info,
        )
        self._steps.update(act=self._act, observe=self._observe)

    def begin(self) -> None:
        """Load the logged episodes, and reset the environments."""
        super().begin()
        self.environments.reset()
        self.staging.receive()
        self.actor.begin(self.staging.observation)

    def step(self, heating_up: bool) -> Sequence[Episode]:
        """Act, step the environments and observe. The trainer's random streams are the only unit's."""
        if heating_up and not self.unit.plan.heatup_using_network_decisions:
            self._act(heating_up)
        else:
            self._steps["act"]()
        self.staging.send_action()
        try:
            episodes = self.environments.step()
        except BaseException:
            self.environment_failed = True
            raise
        self.staging.receive()
        self._steps["observe"]()
        if self.actor.memory.episodic:
            buffers = self.environments.buffers
            if ended := np.flatnonzero(buffers.terminated | buffers.truncated).tolist():
                self.unit.end_episodes(ended, buffers.reward[ended])
        return episodes

    def _act(self, heating_up: bool = False) -> None:
        self.staging.action.copy_(self.actor.act(heating_up=heating_up))

    def _observe(self) -> None:
        self.actor.observe(self._outcome)

    def cut(self, envs: list[int]) -> None:
        """Go on after these environments were reset from outside, in the middle of an episode."""
        self.staging.receive()
        marked = torch.zeros_like(self.staging.terminated)
        marked[envs] = True
        self.actor.cut(self.staging.observation, marked)
