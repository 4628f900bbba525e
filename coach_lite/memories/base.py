"""A ring with one record for each real environment step. Subclasses decide which records make a batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..filters.inputs import InputPipeline
from ..functional.batches import RESTART, STATE, Batch, Observation
from ..parameters import Parameters
from ..schedules import Scheduled
from ..spaces import Leaf
from .frames import Frames, check_room, final_capacity, row_bytes, zeros

Edit = Callable[[Observation], Observation]


@dataclass(frozen=True)
class MemoryContext:
    leaves: dict[str, Leaf]
    """What each observation holds after the input filter, with any mask and recurrent state."""
    columns: dict[str, Leaf]
    """The action, and whatever else the agent notes while acting."""
    stacking: Mapping[str, Any]
    pre_network: InputPipeline
    discount: Scheduled
    num_envs: int
    batch_size: int | None
    sequence_length: int
    """A batch consists of sequences of this many consecutive steps."""
    n_step: int
    device: torch.device
    environments: Any = None
    """The `Environments` that fill it, if there are any."""
    input_filter: InputPipeline | None = None
    """The filter that the records have been through."""


class Outcomes(NamedTuple):
    """[rows, n]: the columns of the n steps from each row on."""

    reward: Tensor
    terminated: Tensor
    done: Tensor


_COLUMNS = {
    "reward": Leaf.box(()),
    "terminated": Leaf.box((), np.bool_),
    "done": Leaf.box((), np.bool_),
    "age": Leaf.box((), np.int32),  # steps since the episode began
    "final": Leaf.box((), np.int64),  # the serial of the final observation, where the step is done
}


class Memory(nn.Module):
    """Records are addressed by `time`, which counts steps of all environments together and never wraps, and `env`."""

    episodic = False
    """Whether the loop must call `end_episodes`."""
    round_steps = 0
    """The steps that each round of updates uses up, if that is a fixed number."""

    def __init__(
        self,
        params: Parameters,
        context: MemoryContext,
        capacity: int,
        lossless: bool = False,
        columns: Mapping[str, Leaf] = {},
    ) -> None:
        """`capacity` counts the steps kept for each environment. `columns` are a subclass's own."""
        super().__init__()
        self.context, self.capacity = context, capacity
        # Beyond the capacity lie the observation being acted on and the past frames of the oldest stack.
        self.rows = capacity + max((stacking.size for stacking in context.stacking.values()), default=1)
        slots, columns = self.rows * context.num_envs, {**_COLUMNS, **context.columns, **columns}
        finals = (
            slots if lossless else final_capacity(context.leaves, slots, context.num_envs * context.sequence_length)
        )
        check_room(params, (slots + finals) * row_bytes(context.leaves) + slots * row_bytes(columns), context.device)
        self.frames = Frames(context.leaves, slots, finals, context.device)
        self.columns = {
            name: zeros((slots, *leaf.shape), leaf.stored_dtype, context.device) for name, leaf in columns.items()
        }
        self.envs = torch.arange(context.num_envs, device=context.device)
        self.now = torch.zeros((), dtype=torch.long, device=context.device)
        """The time of the observation being acted on, and so the number of finished steps."""

    def slot(self, time: Tensor, env: Tensor) -> Tensor:
        return time % self.rows * self.context.num_envs + env

    def oldest(self) -> Tensor:
        """The time of the first record that is still whole."""
        kept = (self.now - self.capacity).clamp(min=0)
        return kept.maximum(self.frames.whole_from) if self.frames.lossy else kept

    def begin(self, observation: Observation) -> None:
        """Write the first observations of a run."""
        self.frames.write(self.slot(self.now, self.envs), observation)

    def current(self) -> Observation:
        """The observations to act on."""
        return self.context.pre_network(self.stored(self.now.expand(1, len(self.envs)), self.envs))

    def stored(self, time: Tensor, env: Tensor) -> Observation:
        """The observations at `time` [length, sequences], before the pre-network filter. `env` has one for each."""
        slot = self.slot(time.flatten(), env)
        return self._read(slot, time.flatten(), env, 0, self.columns["age"][slot].view_as(time) == 0)

    def note(self, columns: Mapping[str, Tensor]) -> None:
        """Write the action, and the agent's other columns, for the current step."""
        slot = self.slot(self.now, self.envs)
        for name, values in columns.items():
            self.columns[name][slot] = values

    def add(
        self, reward: Tensor, terminated: Tensor, done: Tensor, successor: Observation, observation: Observation
    ) -> None:
        """Finish the current step. `observation` is what is acted on next, which after `done` is not the successor."""
        slot, next_slot = self.slot(self.now, self.envs), self.slot(self.now + 1, self.envs)
        final = self.frames.write_step(next_slot, observation, successor, done, self.now)
        self.note({"reward": reward, "terminated": terminated, "done": done, "final": final})
        self.columns["age"][next_slot] = torch.where(done, 0, self.columns["age"][slot] + 1)
        self.now.add_(1)

    def adopt(self, time: Tensor, env: Tensor) -> None:
        """What a subclass's `add` would have done besides, for logged records that were written all at once."""

    def cut(self, envs: Tensor, observation: Observation) -> None:
        """Truncate the running episodes of the marked environments, which go on from `observation`."""
        last, slot = self.slot(self.now - 1, self.envs), self.slot(self.now, self.envs)
        running = envs & ~self.columns["done"][last] & (self.now > 0)
        held = {key: table[slot] for key, table in self.frames.tables.items()}
        final = self.frames.write_step(slot, held, held, running, self.now - 1)
        self.frames.write(slot[envs], {key: rows[envs] for key, rows in observation.items()})
        self.columns["final"][last[running]] = final[running]
        self.columns["done"][last[running]] = True
        self.columns["age"][slot[envs]] = 0
        if self.episodic:
            self.end_episodes(running.nonzero().flatten().tolist())

    def end_episodes(self, envs: list[int]) -> None:
        """Called eagerly after `add` with the environments whose episode ended, if `episodic` is set."""

    def can_sample(self) -> bool:
        """Asked before each round of updates, until it is true."""
        return True

    def begin_round(self) -> None:
        """Called eagerly before each round of updates."""

    def end_round(self) -> None:
        """Called eagerly after it."""

    def teach_filter(self, time: Tensor, env: Tensor) -> None:
        """Add these records to the statistics of the pre-network filter."""
        if len(self.context.pre_network.chains):
            self.context.pre_network.update(self.stored(time[None], env))

    def sample(self) -> Batch:
        raise NotImplementedError

    def update_priorities(self, batch: Batch, priority: Tensor) -> None:
        """Called with each batch that `sample` gave, and the agent's surprise at each row."""

    def batch(self, time: Tensor, env: Tensor, n_step: int = 1) -> Batch:
        """The transitions at `time` [length, sequences] of the environments `env` [sequences]."""
        env = env.expand(time.shape).flatten()
        return self.assemble(time, env, self.outcomes(time.flatten(), env, n_step))

    def outcomes(self, time: Tensor, env: Tensor, n_step: int) -> Outcomes:
        """What the n steps from each record on brought, whether or not they belong to its episode."""
        slots = self.slot(time[:, None] + torch.arange(n_step, device=time.device), env[:, None])
        return Outcomes(*(self.columns[name][slots] for name in Outcomes._fields))

    def assemble(self, time: Tensor, env: Tensor, outcomes: Outcomes, edit: Edit = dict) -> Batch:
        """The transitions at `time` with these outcomes. `edit` may change observations before they are filtered."""
        shape, time = time.shape, time.flatten()
        slot, filtered = self.slot(time, env), self.context.pre_network
        last, reward, discount, done = self._look_ahead(time, outcomes)
        return Batch(
            observation=filtered(edit(self.stored(time.view(shape), env))),
            action=self.columns["action"][slot],
            reward=reward,
            next_observation=filtered(edit(self.stored_successor(last.view(shape), env))),
            discount=discount,
            done=done,
            time=time,
            env=env,
            weight=(time >= self.frames.whole_from).float() if self.frames.lossy else None,
            extras={name: self.columns[name][slot] for name in self.context.columns if name != "action"},
        )

    def stored_successor(self, time: Tensor, env: Tensor) -> Observation:
        """Like `stored`, for the observations that the steps at `time` led to."""
        done = self.columns["done"][self.slot(time.flatten(), env)]
        restart = (time != time.roll(1, 0) + 1) | done.view_as(time).roll(1, 0) if len(time) > 1 else done[None]
        return self._read(self.successor_slot(time.flatten(), env), time.flatten(), env, 1, restart)

    def successor_slot(self, time: Tensor, env: Tensor) -> Tensor:
        slot = self.slot(time, env)
        final = self.frames.final_slot(self.columns["final"][slot])
        return torch.where(self.columns["done"][slot], final, self.slot(time + 1, env))

    def _look_ahead(self, time: Tensor, outcomes: Outcomes) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The last of up to n steps within the episode and the memory, and the reward, discount and end up to it."""
        gamma, (reward, terminated, done) = self.context.discount(), outcomes
        reward = self.context.pre_network.reward(reward.flatten()).view_as(reward)
        if (n_step := reward.shape[1]) == 1:
            return time, reward[:, 0], gamma * ~terminated[:, 0], done[:, 0]
        ahead = torch.arange(n_step, device=time.device)
        count = torch.minimum(torch.where(done, ahead + 1, n_step).amin(1), self.now - time)
        taken = ahead < count[:, None]
        discount = gamma**count * ~(terminated & taken).any(1)
        return time + count - 1, torch.where(taken, gamma**ahead * reward, 0).sum(1), discount, (done & taken).any(1)

    def _read(self, newest: Tensor, time: Tensor, env: Tensor, ahead: int, restart: Tensor) -> Observation:
        """The observations in the slots `newest`, which lie `ahead` steps after `time`, stacked."""
        observation = {}
        for key, table in self.frames.tables.items():
            if stacking := self.context.stacking.get(key):
                back = torch.arange(stacking.size - 1, -1, -1, device=time.device) - ahead
                age = self.columns["age"][self.slot(time, env)]  # an episode's first frame stands in for earlier ones
                slots = self.slot(time[:, None] - torch.minimum(back, age[:, None]), env[:, None])
                observation[key] = stacking.join(table[torch.where(back == -ahead, newest[:, None], slots)])
            else:
                observation[key] = table[newest]
        if STATE in observation:
            observation |= {STATE: observation[STATE].unflatten(0, restart.shape), RESTART: restart}
        return observation

    def contents(self) -> Iterator[tuple[str, Tensor]]:
        """Views of all that it holds. Counters come first, since they decide the size of the views that follow."""
        yield "now", self.now
        yield "finals_written", self.frames.finals_written
        yield from self.state_dict().items()
        slots = min(int(self.now) + 1, self.rows) * self.context.num_envs
        yield from self.frames.in_use(slots)
        for name, column in self.columns.items():
            yield name, column[:slots]
