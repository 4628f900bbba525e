"""What an agent hands to the loop: one frozen plan, which says what learns, from which memory, and how often."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..functional.batches import Batch
from ..memories.base import Memory, MemoryContext
from ..networks.network import Branch, Pass
from ..schedules import Schedule
from ..spaces import Leaf
from ..units import Duration

BONUS = "bonus"
"""The column of the memory, and the key of `Batch.extras`, that holds each step's reward bonus."""
INFO = "info/"
"""What precedes one of the agent's `info_keys` in the name of its column, and in its key of `Batch.extras`."""


@dataclass
class Losses:
    """What an objective makes of one batch."""

    terms: dict[str, Tensor]
    """Named losses with one entry for each row. The learner weighs, averages and adds them."""
    metrics: dict[str, Tensor] = field(default_factory=dict)
    """Figures for the log. Each is averaged."""
    priority: Tensor | None = None
    """How surprising each row is, for prioritised replay. Only its size counts, so it may be a signed error."""
    forward: Pass | None = None
    """The pass that the losses came from. Auxiliary heads share it, so that no tower runs twice."""


@dataclass(frozen=True)
class Objective:
    """Losses, and the networks that learn from them. In an update, the objectives take their turns on one batch."""

    losses: Callable[[Batch], Losses]
    networks: Sequence[str] = ()
    """The networks that its gradient moves. Left empty, they are all those that no other objective names."""
    period: int = 1
    """It takes part in every update whose number this divides."""


@dataclass(frozen=True)
class Cadence:
    """When an agent learns: a round of `updates` follows each `period` of experience."""

    period: Duration
    updates: int | Callable[[Any], int] = 1
    """A number, or a function of the memory, which is asked after `begin_round`."""

    def updates_from(self, memory: Memory) -> int:
        """The number of updates in the round that has just begun."""
        if not callable(self.updates):
            return self.updates
        updates = self.updates(memory)
        is_whole = isinstance(updates, Integral) or (isinstance(updates, Tensor) and not updates.is_floating_point())
        if not is_whole or updates < 0:
            raise InputError(f"the `updates` of a Cadence must return a whole number from 0, not {updates!r}.")
        return int(updates)


@dataclass(frozen=True)
class Targets:
    """Which networks have a target copy, and how the copies follow them."""

    networks: tuple[str, ...]
    rate: float | Schedule
    """How far a copy moves towards its network. 1 copies."""
    period: Duration
    """How often it moves. TrainingSteps count the updates in which every objective takes part."""


@dataclass(frozen=True)
class Bonus:
    """A reward that the agent pays itself for each step, once the step is in the memory."""

    pay: Callable[[Batch], Tensor]
    """Takes the newest step of each environment, and returns one number for each."""
    joins_reward: bool
    """Whether it is added to the stored reward. It is kept in the column `BONUS` either way."""


@dataclass(frozen=True)
class Plan:
    """All that the loop needs to know in order to train an agent. `Agent.plan` makes and checks it."""

    objectives: tuple[Objective, ...]
    """Each names its networks."""
    auxiliary: tuple[Branch, ...]
    """The heads that the agent has not claimed. Each learns from the whole batch, whenever its network learns."""
    cadence: Cadence
    targets: Targets | None
    make_memory: Callable[[MemoryContext], Memory]
    columns: Mapping[str, Leaf]
    """What the agent's `notes` returns, for the memory to keep beside each action."""
    bonus: Bonus | None
    batch_size: int | None
    """The rows of a batch. None is a whole rollout."""
    sequence_length: int
    """A batch consists of sequences of this many consecutive steps."""
    n_step: int
    """How many rewards a transition adds up."""
    on_policy: bool
    """Whether the policy and its filters must stay as they are while experience is gathered."""
    learns_from_logged_data: bool
    """Whether it can learn from actions that it did not choose."""
    needs_logged_data: bool
    """Whether it can learn from nothing else."""
    heatup_using_network_decisions: bool
    """Whether heat-up acts with the exploration policy rather than uniformly."""
    compiles_rounds: bool
    """Whether `begin_round` and `end_round` are the same tensor operations each time, and worth compiling."""
    notices: tuple[str, ...]
    """What the user is told when training starts."""
    users_names: Callable[[], set[str] | None]
    """Searches the user's part of the agent for the names that it mentions. None says that it may reach any."""
