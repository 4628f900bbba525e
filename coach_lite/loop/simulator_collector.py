"""Feeds one unit from a batched simulator. Acting and recording are compiled on either side of its own step."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from ..agents.settings import AgentParameters
from ..environments.base import EnvironmentParameters
from ..environments.simulators.environment import SimulatorEnvironments
from ..environments.step_info import reading_info
from ..errors import InputError
from ..metrics import Averages
from .actor import Outcome
from .collector import Collector
from .device_collector import DeviceCollector
from .environment_collector import EnvironmentCollector
from .lending_collector import LendingCollector
from .role import SOLE
from .unit import LearningUnit

_TRAINING_STEPS_PER_EVALUATION_STEP = 4


class SimulatorCollector(DeviceCollector, LendingCollector):
    """Where the simulator resets in the next step, a lane sits that filler step out."""

    environments: SimulatorEnvironments

    def __init__(
        self, agent: AgentParameters, params: EnvironmentParameters, environments: SimulatorEnvironments
    ) -> None:
        super().__init__(agent, params, environments)
        self.device = environments.convention.device
        self._next_loan = 0
        """The step before which evaluation would take too large a share of the simulator's time."""

    def fallback(self) -> Collector | None:
        """One of separate environments, if the task can be made so."""
        split, agent = self.environments.split, self.roles[SOLE].agent_params
        with reading_info(agent.info_keys()):
            return EnvironmentCollector(agent, self.params, split()) if split else None

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Give the unit the steps "act" and "observe"."""
        super().connect(units)
        self.environments.use_device(self.unit.device)
        self._batch, self.monitor = self.environments.batch, self.environments.monitor
        self._steps = self.unit.collecting_steps
        self._steps.update(act=self._act, observe=self._observe)

    def begin(self) -> None:
        """Load the logged episodes, and start the environments' first ones."""
        super().begin()
        self.actor.begin(self.environments.start_afresh())

    def take_passes(self, count: int, heating_up: bool) -> int:
        """Act, step the simulator and observe. Filler steps are not counted."""
        steps = count * self.steps_at_once
        for _ in range(count):
            if self._batch.takes_filler_steps:
                steps -= int(self._batch.waits.count_nonzero())
            if heating_up and not self.unit.plan.heatup_using_network_decisions:
                self._act(heating_up)
            else:
                self._steps["act"]()
            self.environment_failed = True
            self.environments.exchange()
            self.environment_failed = False
            self._steps["observe"]()
        return steps

    def _act(self, heating_up: bool = False) -> None:
        active = ~self._batch.waits if self._batch.takes_filler_steps else None
        self._batch.action.copy_(self.actor.act(active, heating_up))

    @torch.no_grad()
    def _observe(self) -> None:
        if not self._batch.takes_filler_steps:
            return self.record(self._batch.finish())
        active = ~self._batch.waits
        step = self._batch.finish()
        self.actor.observe(Outcome(step.reward, step.terminated, step.truncated, step.successor), active)
        self.actor.begin(step.observation, ~active)
        self.note_endings(step)

    def report(self, averages: Averages) -> None:
        """Add the episodes that have ended since the last row of metrics."""
        if self.unit.counters.episodes:
            self._batch.refuse_unseen_info()
        super().report(averages)

    def cut(self, envs: list[int]) -> None:
        """Go on from new episodes. A simulator's environments are always cut all at once."""
        self.actor.cut(self.environments.start_afresh(), torch.ones_like(self._batch.waits))

    def check_same(self, state: dict[str, np.ndarray]) -> None:
        """Refuse a checkpoint of another number of environments, or of separate ones."""
        if "seeded_resets" not in state or len(state["episodes"]) != self.steps_at_once:
            raise InputError(
                f"the checkpoint was not saved with one batch of {self.steps_at_once} environments. Give the batch"
                " that the run had, or start a new run from its weights, with --from."
            )

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Start new episodes. Those that had ended were counted then."""
        restarted = super().restore(state)
        self.new_episodes()
        return restarted

    @contextmanager
    def lending(self, for_good: bool) -> Iterator[None]:
        """Also note how long evaluation played."""
        before = self.environments.steps_taken
        with super().lending(for_good):
            yield
        played = (self.environments.steps_taken - before) * self.steps_at_once
        self._next_loan = self.unit.counters.totals()["steps"] + _TRAINING_STEPS_PER_EVALUATION_STEP * played

    def has_recovered(self, longest_episode: int) -> bool:
        """Every step of an evaluation moves the whole batch, so training must also have had its share."""
        return self.unit.counters.totals()["steps"] >= self._next_loan and super().has_recovered(longest_episode)
