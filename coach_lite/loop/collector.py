"""The interface of whatever gives learning units their experience."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import numpy as np
import torch

from ..acting.policy import Policy
from ..environments.base import Episode
from ..errors import InputError
from ..off_policy_evaluation.estimates import Estimates
from .role import Role
from .unit import LearningUnit


class Collector(ExitStack):
    """Feeds a unit for each of its `roles`. `connect` comes first, then `begin` or `restore`, then each `step`.

    The trainer counts the run's steps and episodes, which are also those of a unit called `SOLE`. For any other unit,
    `step` passes the transitions and episodes that it has finished to `count_experience`. A `DeviceCollector`
    has `collect` in the place of `step`, and is asked for its episodes.
    """

    roles: dict[str, Role]
    """By the name of the unit."""
    description: str
    steps_at_once: int
    """How far `step` moves the run's count of steps."""
    counts_updates = False
    """Whether a step is an update, there being no environment steps to count."""
    can_play = True
    """Whether there is an environment to evaluate in."""
    is_hierarchy = False
    """Whether its units are levels that set each other's goals."""
    notes: Sequence[str] = ()
    """What the user should know before training starts."""
    environment_failed = False
    """Whether an environment's error ended the last `step`, which leaves the trainer as it was before that step."""
    device: torch.device | None = None
    """Where the run must be, if its experience is made on a certain device."""

    def fallback(self) -> "Collector | None":
        """A slower collector of the same experience, to try if the units cannot be built for this one."""
        return None

    def check_policy(self, policy: Policy) -> None:
        """Refuse an agent that cannot learn from this experience, before its memory is built."""

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Take the units, and fill their `collecting_steps`."""
        raise NotImplementedError

    def begin(self) -> None:
        """Start a new run."""
        raise NotImplementedError

    def step(self, heating_up: bool) -> Sequence[Episode]:
        """Gather one step of experience, and return the episodes that ended."""
        raise NotImplementedError

    def state(self) -> dict[str, np.ndarray]:
        """What `restore` needs."""
        raise NotImplementedError

    def check_same(self, state: dict[str, np.ndarray]) -> None:
        """Refuse the state of other experience, before anything is restored."""

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Go on from `state`, once the units are restored. Returns the environments whose episodes had to restart."""
        raise NotImplementedError

    def call_environments(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every training environment, and return one result for each."""
        raise InputError(f"cannot call {method!r}: this run learns from logged data, and has no training environments.")

    def check_for_training(self) -> None:
        """Refuse environments that a new run could not learn from soundly."""

    def guarding_shared_variables(self) -> AbstractContextManager[None]:
        """A block for callbacks, which refuses a change that would reach only some of the environments."""
        return nullcontext()

    def estimate(self, policy: Policy, name: str) -> Estimates | None:
        """What held-out episodes say about the policy, if there are any."""
        return None
