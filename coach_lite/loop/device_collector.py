"""The base of collectors whose experience never visits the host."""

from collections.abc import Mapping

import numpy as np
import torch

from ..environments.tensors.layout import Transition
from ..environments.tensors.monitor import Monitor
from ..metrics import Averages
from .actor import Outcome
from .online_collector import OnlineCollector
from .role import SOLE
from .unit import LearningUnit


class DeviceCollector(OnlineCollector):
    """Its `monitor` counts episodes and notes bad values on the device. The trainer asks when it needs to know.

    A subclass sets `monitor` in `connect`, and defines `take_passes`, whose steps hand each transition to `record`.
    """

    monitor: Monitor

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Take the unit, and read any logged episodes."""
        super().connect(units)
        unit = units[SOLE]
        self._counted = 0
        self._ended = torch.zeros(self.steps_at_once, dtype=torch.bool, device=unit.device)
        self._reward = torch.zeros(self.steps_at_once, device=unit.device)
        """These two are the last step's, and are kept only for an episodic memory."""

    @property
    def can_run_ahead(self) -> bool:
        """Whether passes can follow one another with no Python between them."""
        return False

    def take_passes(self, count: int, heating_up: bool) -> int:
        """Step all the environments `count` times, and return the number of transitions."""
        raise NotImplementedError

    def record(self, step: Transition) -> None:
        """Store a transition that has been through the monitor. This is all tensor operations."""
        self.actor.observe(Outcome(*step))
        self.note_endings(step)

    def note_endings(self, step: Transition) -> None:
        """Keep what an episodic memory needs after the step."""
        if self.actor.memory.episodic:
            self._ended.copy_(step.terminated | step.truncated)
            self._reward.copy_(step.reward)

    def collect(self, heating_up: bool, passes: int) -> int:
        """Takes the place of `step`. It returns the number of transitions, as episodes are counted on the device."""
        try:
            steps = self.take_passes(passes, heating_up)
        except Exception:
            self.monitor.check()  # an earlier NaN, which has since become a bad index, is the better explanation
            raise
        if self.actor.memory.episodic and (ended := np.flatnonzero(self._ended.numpy(force=True)).tolist()):
            self.monitor.check()
            self.unit.end_episodes(ended, self._reward.numpy(force=True)[ended])
        return steps

    def new_episodes(self) -> int:
        """How many have ended since the last call. A bad value that an environment has given is raised here."""
        self.monitor.check()
        before, self._counted = self._counted, int(self.monitor.episodes.sum())
        return self._counted - before

    def report(self, averages: Averages) -> None:
        """Add the episodes that have ended since the last row of metrics."""
        self.monitor.report(averages)
