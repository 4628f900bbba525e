"""Proportional prioritised replay (Schaul et al., 2016)."""

import torch
from torch import Tensor, nn

from ..functional.batches import Batch
from ..parameters import Fraction, Positive
from ..schedules import Scheduled, ScheduledFraction
from .base import MemoryContext
from .replay import ExperienceReplay, ExperienceReplayParameters, weighted

_FAN_OUT = 32
_SHARE_OF_MAX = 0.9  # a sequence's priority mixes its largest and its mean (Kapturowski et al., 2019)


class PrioritizedExperienceReplayParameters(ExperienceReplayParameters):
    """Samples each transition in proportion to (priority + epsilon) ^ alpha, and corrects the bias with weights."""

    path = "PrioritizedExperienceReplay"

    alpha: Fraction = 0.6
    """How much priorities count. 0 samples uniformly."""
    beta: ScheduledFraction = 0.4
    """How much of the bias the importance weights correct. 1 corrects all of it."""
    epsilon: Positive = 1e-6
    """Added to each priority, so that every transition can be drawn."""


class PrioritizedExperienceReplay(ExperienceReplay):
    """A slot's mass is that of the sequence which starts there, and 0 unless the memory holds all of that sequence."""

    lanes_may_sit_out = True
    largest_mass: Tensor

    def __init__(self, params: PrioritizedExperienceReplayParameters, context: MemoryContext) -> None:
        super().__init__(params, context)
        self.alpha, self.beta, self.epsilon = Scheduled(params.alpha), Scheduled(params.beta), Scheduled(params.epsilon)
        self.tree = MassTree(self.rows * context.num_envs)
        self.register_buffer("largest_mass", torch.ones(()))
        self.to(context.device)

    def _index_added(self, active: Tensor | None) -> None:
        completed, dropped = self.clock - self.context.sequence_length, self.clock - self.capacity - 1
        mass = torch.where(completed >= 0, self.largest_mass, 0).expand(len(self.envs))
        if active is not None:
            mass = torch.where(active, mass, self.tree.masses(self.slot(completed, self.envs)))
        slots = torch.cat([self.slot(completed, self.envs), self.slot(dropped, self.envs)])
        self.tree.write(slots, torch.cat([mass, torch.zeros_like(mass)]))

    def _index_loaded(self, time: Tensor, env: Tensor) -> None:
        is_whole = time + self.context.sequence_length <= self.now_in(env)
        self.tree.write(self.slot(time, env), self.largest_mass * is_whole)

    def sample(self) -> Batch:
        """One sequence from each equal share of the total mass, with importance weights."""
        strata = torch.arange(self.sequences, device=self.clock.device)
        slot, mass = self.tree.find((strata + self.draws()) / self.sequences)
        now = self.clock[slot % self.context.num_envs] if self.context.lanes_sit_out else self.clock
        start = now - (now - slot // self.context.num_envs) % self.rows
        weight = torch.where(mass > 0, (self.tree.smallest() / mass) ** self.beta(), 0)
        batch = self.sequences_from(start, slot % self.context.num_envs)
        return weighted(batch, weight.repeat(self.context.sequence_length))

    def update_priorities(self, batch: Batch, priority: Tensor) -> None:
        """Give each sequence of the batch the mass of its new priority."""
        priority = priority.view(-1, self.sequences)
        priority = priority.mean(0).lerp(priority.amax(0), _SHARE_OF_MAX)
        assert batch.weight is not None
        # Steps that the memory forgot early have no weight, and leave the tree once they are drawn.
        mass = torch.where(batch.weight[: self.sequences] > 0, (priority + self.epsilon()) ** self.alpha(), 0)
        self.tree.write(self.slot(batch.time, batch.env)[: self.sequences], mass)
        self.largest_mass.copy_(torch.maximum(self.largest_mass, mass.amax()))

    def forget_past_priorities(self) -> None:
        """From now on, new steps get the largest priority that the memory holds, not the largest that it ever held."""
        largest = self.tree.largest()
        self.largest_mass.copy_(torch.where(largest > 0, largest, self.largest_mass))


class MassTree(nn.Module):
    """The sum and the smallest of many masses. Parents are recomputed from their children, so no error builds up."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList([_Level(size, leaves=True)])
        while size > _FAN_OUT:
            size = -(-size // _FAN_OUT)
            self.levels.append(_Level(size))

    def masses(self, index: Tensor) -> Tensor:
        """The masses of these leaves."""
        return self._levels()[0].sums[index]

    def write(self, index: Tensor, mass: Tensor) -> None:
        """Set the masses of these leaves."""
        child, *parents = self._levels()
        child.sums[index] = mass
        for parent in parents:
            index = index // _FAN_OUT
            parent.sums[index] = child.sums_under(index).sum(1)
            parent.minima[index] = child.minima_under(index).amin(1)
            child = parent

    def smallest(self) -> Tensor:
        """The smallest mass above 0."""
        top = self._levels()[-1]
        return top.minima_under(torch.zeros(1, dtype=torch.long, device=top.sums.device)).amin()

    def largest(self) -> Tensor:
        """The largest mass. It takes a look at every leaf."""
        return self._levels()[0].sums.amax()

    def find(self, share: Tensor) -> tuple[Tensor, Tensor]:
        """The leaves at these shares of the total, and their masses. Rounding never leads to an empty leaf."""
        levels, index = self._levels(), torch.zeros_like(share, dtype=torch.long)
        rest, places = share * levels[-1].sums.sum(), torch.arange(_FAN_OUT, device=share.device)
        for level in reversed(levels):
            masses = level.sums_under(index).double()
            before = masses.cumsum(1) - masses
            place = torch.where((masses > 0) & (before <= rest[:, None]), places, 0).amax(1)
            rest = (rest - before.gather(1, place[:, None]).squeeze(1)).clamp(min=0)
            # A compiled step is tried on made-up masses, in the padding too, and a GPU does not survive a bad index.
            index = (index * _FAN_OUT + place).clamp(max=level.size - 1)
        return index, levels[0].sums[index]

    def _levels(self) -> list["_Level"]:
        return list(self.levels)  # type: ignore[arg-type]


class _Level(nn.Module):
    sums: Tensor
    minima: Tensor

    def __init__(self, size: int, leaves: bool = False) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("sums", torch.zeros(size + -size % _FAN_OUT))
        self.register_buffer("minima", None if leaves else torch.full_like(self.sums, torch.inf))

    def sums_under(self, parent: Tensor) -> Tensor:
        return self.sums.view(-1, _FAN_OUT)[parent]

    def minima_under(self, parent: Tensor) -> Tensor:
        if self.minima is not None:
            return self.minima.view(-1, _FAN_OUT)[parent]
        masses = self.sums_under(parent)
        return torch.where(masses > 0, masses, torch.inf)
