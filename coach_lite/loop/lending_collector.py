"""What collectors share whose environments are objects with episodes of their own, which evaluation may borrow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ..agents.settings import AgentParameters
from ..environments.base import EnvironmentParameters, Environments
from .online_collector import OnlineCollector


class LendingCollector(OnlineCollector):
    """It saves, restores, calls and closes its `environments`. A subclass steps them, and defines `cut`."""

    def __init__(self, agent: AgentParameters, params: EnvironmentParameters, environments: Environments) -> None:
        count = environments.num_envs
        super().__init__(agent, params, environments.spaces, count, environments, environments.takes_filler_steps)
        if count != params.num_envs:
            self.notes = [f"The level makes a batch of {count:,} environments itself, so num_envs is not used."]
        self.environments = self.enter_context(environments)
        self.description = environments.description
        self._last_cut: np.ndarray | None = None
        """The step at which evaluation last cut episodes short, and the count of episodes that makes up for it."""

    def cut(self, envs: list[int]) -> None:
        """Go on after these environments were reset from outside, in the middle of an episode."""
        raise NotImplementedError

    def state(self) -> dict[str, np.ndarray]:
        """What brings the environments back to the middle of their episodes."""
        return self.environments.state() | ({} if self._last_cut is None else {"last_cut": self._last_cut})

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Bring the environments back, and cut off the episodes of those that cannot be."""
        super().restore(state)
        self._last_cut = state["last_cut"].copy() if "last_cut" in state else None
        if restarted := self.environments.restore(state):
            self.cut(restarted)
        return restarted

    @contextmanager
    def lending(self, for_good: bool) -> Iterator[None]:
        """A block in which evaluation plays in the environments. Episodes that cannot go on afterwards are cut off."""
        with self.environments.lending(for_good) as restarted:
            yield
        if restarted:
            self.cut(restarted)
            totals = self.unit.run_counters.totals()
            self._last_cut = np.array([totals["steps"], totals["episodes"] + len(restarted)])

    def has_recovered(self, longest_episode: int) -> bool:
        """Whether as many episodes have been finished as the last loan cut off, or else none is going to end."""
        if self._last_cut is None:
            return True
        totals, (step, episodes) = self.unit.run_counters.totals(), self._last_cut.tolist()
        return totals["episodes"] >= episodes or totals["steps"] - step >= longest_episode * self.steps_at_once

    def call_environments(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every environment, in whichever process it is."""
        return self.environments.call(method, *arguments, **keywords)

    def check_for_training(self) -> None:
        """Let the environments check themselves."""
        self.environments.check_for_training()

    def guarding_shared_variables(self) -> AbstractContextManager[None]:
        """The environments' own guard."""
        return self.environments.guarding_shared_variables()
