"""A ring with one record for each real environment step. Subclasses decide which records make a batch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.logged import LoggedData
from ..errors import InputError
from ..filters.lane_updates import teach_observations
from ..functional.batches import RESTART, STATE, Batch, Observation
from ..functional.lanes import where_lanes
from ..parameters import Parameters
from ..spaces import MASK, Leaf
from .context import DURATION, MemoryContext
from .frames import Frames, check_room, final_capacity, row_bytes, zeros
from .logged_episodes import EpisodeWriter, Notes
from .sizes import replay_capacity

Edit = Callable[[Observation], Observation]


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
RESERVED_NAMES = frozenset({*_COLUMNS, DURATION, "now", "finals_written"})
"""The names in every memory's `contents`, which no further column may take."""


class Memory(nn.Module):
    """Stores every step, and builds batches from the addresses that a subclass chooses in `sample`.

    A record's address is its lane, `env`, and its `time`, which counts that lane's steps and never wraps. A subclass
    keeps its own state in buffers, or in `columns` with a row for each record, so that checkpoints hold it.
    """

    episodic = False
    """Whether `end_episodes` must be called."""
    round_steps = 0
    """The steps that each round of updates uses up, if that is a fixed number."""
    lanes_may_sit_out: ClassVar[bool] = False
    """Whether the class is right for lanes with clocks of their own. Each subclass must say so again."""

    def __init__(
        self,
        params: Parameters,
        context: MemoryContext,
        capacity: int | None = None,
        lossless: bool = False,
        columns: Mapping[str, Leaf] = {},
    ) -> None:
        """`capacity` counts the steps kept in each lane, and None follows `max_size`. `columns` are a subclass's own.

        A `lossless` memory has room for a final observation beside every record, however large observations are.
        """
        super().__init__()
        if context.lanes_sit_out and not vars(type(self)).get("lanes_may_sit_out"):
            problem = f"{type(self).__name__} needs every environment to take every step, but here some sit steps out."
            raise params.error("", f"{problem} Use another agent or memory.")
        if taken := columns.keys() & {*RESERVED_NAMES, *context.columns}:
            raise params.error("", f"{type(self).__name__} adds a column {min(taken)!r}, which exists. Rename it.")
        self.params, self.context = params, context
        self.capacity = replay_capacity(params, context) if capacity is None else capacity
        # Beyond the capacity lie the observation being acted on and the past frames of the oldest stack.
        self.rows = self.capacity + max((stacking.size for stacking in context.stacking.values()), default=1)
        slots, columns = self.rows * context.num_envs, {**_COLUMNS, **context.columns, **columns}
        if context.lanes_sit_out:
            columns[DURATION] = Leaf.box(())
        finals = slots if lossless else _room_for_finals(context, slots)
        check_room(params, (slots + finals) * row_bytes(context.leaves) + slots * row_bytes(columns), context.device)
        clocks = (context.num_envs,) if context.lanes_sit_out else ()
        self.frames = Frames(context.leaves, slots, finals, context.device, clocks)
        self.columns = {
            name: zeros((slots, *leaf.shape), leaf.stored_dtype, context.device) for name, leaf in columns.items()
        }
        self.envs = torch.arange(context.num_envs, device=context.device)
        self.clock = torch.zeros(clocks, dtype=torch.long, device=context.device)
        """The number of finished steps: one number for all lanes, or one for each if they sit steps out."""

    @property
    def now(self) -> Tensor:
        """The time of the observation being acted on, and so the number of steps that each lane has finished."""
        if self.context.lanes_sit_out:
            raise InputError(
                "this agent or its memory reads memory.now, one time for all environments, but here some sit steps out."
                " Use another, or read memory.now_in(env)."
            )
        return self.clock

    def now_in(self, env: Tensor) -> Tensor:
        """The same for these lanes, whether or not lanes sit steps out."""
        return self._of_lanes(self.clock, env)

    def oldest(self) -> Tensor:
        """The time of the first record that is still whole, in the shape of `clock`."""
        kept = (self.clock - self.capacity).clamp(min=0)
        return kept.maximum(self.frames.whole_from) if self.frames.lossy else kept

    def holds(self, time: Tensor, env: Tensor) -> Tensor:
        """Whether each of these addresses is that of a whole record."""
        lane = env.clamp(0, self.context.num_envs - 1)
        return (lane == env) & (time >= self._of_lanes(self.oldest(), lane)) & (time < self.now_in(lane))

    @contextmanager
    def seeming_filled(self) -> Iterator[None]:
        """Within the block, the empty memory holds a blank sequence in each lane, so that `sample` can be tried."""
        self.clock.add_(self.context.sequence_length)
        try:
            yield
        finally:
            self.clock.sub_(self.context.sequence_length)

    def rehearse_with_mask(self, mask: Tensor) -> None:
        """Have the lanes obey this action mask while the memory seems filled. Real steps overwrite it."""
        with self.seeming_filled():
            self.frames.tables[MASK][self.slot(self.clock, self.envs)] = mask

    def _of_lanes(self, times: Tensor, env: Tensor) -> Tensor:
        return times[env] if self.context.lanes_sit_out else times

    def slot(self, time: Tensor, env: Tensor) -> Tensor:
        """The rows of `columns` that hold these records."""
        return time % self.rows * self.context.num_envs + env

    def begin(self, observation: Observation, active: Tensor | None = None) -> None:
        """Write the first observations of episodes: in all lanes, or in those that `active` marks."""
        self.frames.write(self.frames.unless_idle(self.slot(self.clock, self.envs), active), observation)

    def current(self) -> Observation:
        """The observations to act on."""
        return self.context.pre_network(self.stored(self.clock.expand(1, len(self.envs)), self.envs))

    def stored(self, time: Tensor, env: Tensor) -> Observation:
        """The observations at `time` [length, sequences], before the pre-network filter. `env` has one for each."""
        slot = self.slot(time.flatten(), env)
        rows, restart = time.flatten(), self.columns["age"][slot].view_as(time) == 0
        return self._read(slot, rows, env, 0, self._with_breaks(restart, time, env))

    def _with_breaks(self, restart: Tensor, time: Tensor, env: Tensor) -> Tensor:
        """Lanes of unequal lengths are packed end to end, so a sequence may go on in another lane."""
        if not self.context.lanes_sit_out or len(time) == 1:
            return restart
        env = env.view_as(time)
        return restart | (env != env.roll(1, 0)) | (time != time.roll(1, 0) + 1)

    def note(self, columns: Mapping[str, Tensor], active: Tensor | None = None) -> None:
        """Write the action, and the agent's other columns, for the current step of the `active` lanes."""
        slot = self.slot(self.clock, self.envs)
        for name, values in columns.items():
            self.write(name, slot, values, active)

    def write(self, name: str, slot: Tensor, values: Tensor, active: Tensor | None = None) -> None:
        """Put values into these slots of a column, or into those of them that `active` marks."""
        column = self.columns[name]
        column[slot] = values if active is None else where_lanes(active, values, column[slot])

    def add(
        self,
        reward: Tensor,
        terminated: Tensor,
        done: Tensor,
        successor: Observation,
        observation: Observation,
        active: Tensor | None = None,
        duration: Tensor | None = None,
    ) -> None:
        """Finish the current step. `observation` is what is acted on next, which after `done` is not the successor.

        Where lanes sit steps out, `active` marks those whose step is finished, and the others' rows are ignored. A
        step's discount is the agent's to the power of its `duration`, which is 1 by default.
        """
        slot, next_slot = self.slot(self.clock, self.envs), self.slot(self.clock + 1, self.envs)
        if active is not None:
            done = done & active
        final = self.frames.write_step(
            self.frames.unless_idle(next_slot, active), observation, successor, done, self.clock
        )
        outcome = {"reward": reward, "terminated": terminated, "done": done, "final": final}
        if self.context.lanes_sit_out:
            outcome[DURATION] = torch.ones_like(reward) if duration is None else duration.float()
        self.note(outcome, active)
        self.write("age", next_slot, torch.where(done, 0, self.columns["age"][slot] + 1), active)
        self.clock.add_(1 if active is None else active.long())
        self._index_added(active)
        if type(self).adopt is not Memory.adopt:
            self.adopt((self.clock - 1).expand(len(self.envs)), self.envs)

    def adopt(self, time: Tensor, env: Tensor) -> None:
        """Called with new records once they are written, whether they were lived or logged, in the order of time."""

    def _index_added(self, active: Tensor | None) -> None:
        """Bring a built-in index up to date after `add`."""

    def _index_loaded(self, time: Tensor, env: Tensor) -> None:
        """The same for logged records, which arrive all at once."""

    def check_fits(self, data: LoggedData) -> None:
        """Refuse logged episodes that `load_episodes` could not take."""
        self._writer(data)

    def load_episodes(self, data: LoggedData, action: Tensor, notes: Notes | None = None) -> None:
        """Fill the empty memory with logged episodes, and teach the filters, as if the agent had lived through them.

        `action` has the agent's own row for each step of `data`. `notes` gives the agent's columns, if it has any.
        """
        if self.clock.any():
            raise InputError("logged episodes can only be loaded into an empty memory. Load them before any step.")
        self._writer(data).write(action, notes)

    def _writer(self, data: LoggedData) -> EpisodeWriter:
        if not type(self).add.__module__.startswith(__package__):
            problem = f"{type(self).__name__} has its own `add`, which logged records do not pass through."
            raise self.params.error("", f"{problem} Move that work to `adopt(self, time, env)`.")
        return EpisodeWriter(self, data)

    def cut(self, envs: Tensor, observation: Observation) -> None:
        """Truncate the running episodes of the marked lanes, which go on from `observation`."""
        last, slot = self.slot(self.clock - 1, self.envs), self.slot(self.clock, self.envs)
        running = envs & ~self.columns["done"][last] & (self.clock > 0)
        held = {key: table[slot] for key, table in self.frames.tables.items()}
        final = self.frames.write_step(slot, held, held, running, self.clock - 1)
        self.frames.write(slot[envs], {key: rows[envs] for key, rows in observation.items()})
        self.columns["final"][last[running]] = final[running]
        self.columns["done"][last[running]] = True
        self.columns["age"][slot[envs]] = 0
        if self.episodic:
            self.end_episodes(running.nonzero().flatten().tolist())

    def end_episodes(self, envs: list[int], last_rewards: np.ndarray | None = None) -> None:
        """Called eagerly after `add` with the lanes whose episode ended, if `episodic` is set.

        `last_rewards` has what each was paid for its last step, before any filter, if that is known.
        """

    def can_sample(self) -> bool:
        """Asked before each round of updates, until it is true."""
        return True

    def begin_round(self) -> None:
        """Called eagerly before each round of updates."""

    def end_round(self) -> None:
        """Called eagerly after it."""

    def teach_filter(self, time: Tensor, env: Tensor, active: Tensor | None = None) -> None:
        """Add these records to the statistics of the pre-network filter, or those of them that `active` marks."""
        if len(self.context.pre_network.chains):
            teach_observations(self.context.pre_network, self.stored(time[None], env), active)

    def sample(self) -> Batch:
        """The batch of one update, usually from `batch`. It is compiled, so it has the same shapes on every call."""
        raise NotImplementedError

    def update_priorities(self, batch: Batch, priority: Tensor) -> None:
        """Called with each batch that `sample` gave, and the agent's surprise at each row."""

    def batch(self, time: Tensor, env: Tensor, n_step: int | None = None) -> Batch:
        """The transitions at `time` [length, sequences] of the lanes `env` [sequences].

        Each adds up `n_step` rewards, which by default is as many as the agent asks for.
        """
        env = env.expand(time.shape).flatten()
        return self.assemble(time, env, self.outcomes(time.flatten(), env, n_step or self.context.n_step))

    def outcomes(self, time: Tensor, env: Tensor, n_step: int) -> Outcomes:
        """What the n steps from each record on brought, whether or not they belong to its episode."""
        slots = self.slot(time[:, None] + torch.arange(n_step, device=time.device), env[:, None])
        return Outcomes(*(self.columns[name][slots] for name in Outcomes._fields))

    def assemble(self, time: Tensor, env: Tensor, outcomes: Outcomes, edit: Edit = dict) -> Batch:
        """The transitions at `time` with these outcomes. `edit` may change observations before they are filtered."""
        shape, time = time.shape, time.flatten()
        slot, filtered = self.slot(time, env), self.context.pre_network
        last, reward, discount, done = self._look_ahead(time, env, outcomes)
        return Batch(
            observation=filtered(edit(self.stored(time.view(shape), env))),
            action=self.columns["action"][slot],
            reward=reward,
            next_observation=filtered(edit(self.stored_successor(last.view(shape), env))),
            discount=discount,
            done=done,
            time=time,
            env=env,
            weight=(time >= self._of_lanes(self.frames.whole_from, env)).float() if self.frames.lossy else None,
            extras={name: self.columns[name][slot] for name in self.context.columns if name != "action"},
        )

    def stored_successor(self, time: Tensor, env: Tensor) -> Observation:
        """Like `stored`, for the observations that the steps at `time` led to."""
        done = self.columns["done"][self.slot(time.flatten(), env)]
        restart = (time != time.roll(1, 0) + 1) | done.view_as(time).roll(1, 0) if len(time) > 1 else done[None]
        restart = self._with_breaks(restart, time, env)
        return self._read(self.successor_slot(time.flatten(), env), time.flatten(), env, 1, restart)

    def successor_slot(self, time: Tensor, env: Tensor) -> Tensor:
        """The rows of the frames' tables that hold what these steps led to."""
        slot = self.slot(time, env)
        final = self.frames.final_slot(self.columns["final"][slot])
        return torch.where(self.columns["done"][slot], final, self.slot(time + 1, env))

    def starts_episode(self, batch: Batch) -> Tensor:
        """Whether each row is the first step of an episode."""
        return self.columns["age"][self.slot(batch.time, batch.env)] == 0

    def discounts(self, time: Tensor, env: Tensor) -> Tensor:
        """The discount of each of these steps, whether or not it terminated."""
        if not self.context.lanes_sit_out:
            return self.context.discount().expand_as(time)
        return self.context.discount() ** self.columns[DURATION][self.slot(time, env)]

    def _look_ahead(self, time: Tensor, env: Tensor, outcomes: Outcomes) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The last of up to n steps within the episode and the memory, and the reward, discount and end up to it."""
        gamma, (reward, terminated, done) = self.context.discount(), outcomes
        reward = self.context.pre_network.reward(reward.flatten()).view_as(reward)
        if (n_step := reward.shape[1]) == 1:
            discount = self.discounts(time, env) if self.context.lanes_sit_out else gamma
            return time, reward[:, 0], discount * ~terminated[:, 0], done[:, 0]
        ahead = torch.arange(n_step, device=time.device)
        count = torch.minimum(torch.where(done, ahead + 1, n_step).amin(1), self.now_in(env) - time)
        taken = ahead < count[:, None]
        delay, span = ahead, count  # the time that passes before each reward, and before the successor
        if self.context.lanes_sit_out:
            durations = self.columns[DURATION][self.slot(time[:, None] + ahead, env[:, None])] * taken
            delay, span = durations.cumsum(1) - durations, durations.sum(1)
        discount = gamma**span * ~(terminated & taken).any(1)
        return time + count - 1, torch.where(taken, gamma**delay * reward, 0).sum(1), discount, (done & taken).any(1)

    def _read(self, newest: Tensor, time: Tensor, env: Tensor, ahead: int, restart: Tensor) -> Observation:
        """The observations in the slots `newest`, which lie `ahead` steps after `time`, stacked."""
        observation = {}
        for key, table in self.frames.tables.items():
            if stacking := self.context.stacking.get(key):
                back = torch.arange(stacking.size - 1, -1, -1, device=time.device) - ahead
                age = self.columns["age"][self.slot(time, env)]  # an episode's first frame stands in for earlier ones
                slots = self.slot(time[:, None] - torch.minimum(back, age[:, None]), env[:, None])
                frames = table[torch.where(back == -ahead, newest[:, None], slots)]
                if stacking.pads_with_zeros:
                    frames = frames * (back <= age[:, None]).view(*slots.shape, *[1] * (table.dim() - 1))
                observation[key] = stacking.join(frames)
            else:
                observation[key] = table[newest]
        if STATE in observation:
            observation |= {STATE: observation[STATE].unflatten(0, restart.shape), RESTART: restart}
        return observation

    def contents(self) -> Iterator[tuple[str, Tensor]]:
        """Views of all that it holds. Counters come first, since they decide the size of the views that follow."""
        yield "now", self.clock
        yield "finals_written", self.frames.finals_written
        yield from self.state_dict().items()
        slots = min(int(self.clock.max()) + 1, self.rows) * self.context.num_envs
        yield from self.frames.in_use(slots)
        for name, column in self.columns.items():
            yield name, column[:slots]


def _room_for_finals(context: MemoryContext, slots: int) -> int:
    finals = final_capacity(context.leaves, slots, context.num_envs * context.sequence_length)
    return context.data_size.episodes if context.data_size and finals < slots else finals
