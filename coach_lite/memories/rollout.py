"""The latest rollout of an on-policy agent, served in shuffled minibatches."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..functional.batches import Batch
from ..parameters import Parameters
from ..tensor_trees import map_tensors, tensors_in
from .base import Memory, MemoryContext
from .frames import row_bytes
from .packing import Packing

_LONGEST_LANE = 8  # a lane keeps this many times its even share of a rollout, if lanes sit steps out
_MOST_SPARE_BYTES = 2**28


def _shares_in_a_lane(context: MemoryContext, steps: int) -> int:
    """One agent of a large group may take all the steps of its environment, so its lane gets room for that too."""
    affordable = _MOST_SPARE_BYTES // (2 * steps * row_bytes(context.leaves))
    return min(context.num_envs, max(_LONGEST_LANE, min(2 * context.group_size, affordable)))


class Rollout(Memory):
    """A last minibatch that would be short is filled from the start of the epoch, so all have one size."""

    lanes_may_sit_out = True

    def __init__(self, params: Parameters, context: MemoryContext, steps: int, epochs: int) -> None:
        """`steps` counts over all environments, and is rounded up to whole sequences in each."""
        length, num_envs = context.sequence_length, context.num_envs
        share = -(-steps // (num_envs * length)) * length
        capacity = share * _shares_in_a_lane(context, share * num_envs) + 1 if context.lanes_sit_out else share
        super().__init__(params, context, capacity, lossless=True)
        self.size = self.round_steps = share * num_envs
        self.packing = Packing(share, num_envs, context.device) if context.lanes_sit_out else None
        if (context.batch_size or 0) > self.size:
            problem = f"a rollout has {self.size} steps, fewer than the batch_size of {context.batch_size}."
            raise params.error("", f"{problem} Lengthen the rollout, or lower batch_size.")
        sequences = (context.batch_size or self.size) // length
        minibatches = -(-self.size // (sequences * length))
        self.epochs, self.updates = epochs, epochs * minibatches
        self.order = torch.arange(sequences, device=context.device).repeat(self.updates, 1)
        self.cursor = torch.zeros(1, dtype=torch.long, device=context.device)
        self.annotations: Any = None

    def everything(self) -> Batch:
        """The whole rollout in time-major order, each row with the recurrent state that acting had."""
        time, env = self._addresses()
        rollout = self.batch(time[None], env)
        return replace(rollout, done=rollout.done | self.packing.breaks) if self.packing else rollout

    def batch(self, time: Tensor, env: Tensor, n_step: int | None = None) -> Batch:
        """The transitions at these addresses. In a packed rollout, `env` needs an entry for each row."""
        if self.packing and env.numel() != time.numel():
            raise InputError(
                "this agent takes a sequence to lie in one environment, which does not hold where some sit steps out."
                " Use it without a recurrent middleware."
            )
        return super().batch(time, env, n_step)

    def _addresses(self) -> tuple[Tensor, Tensor]:
        if self.packing:
            return self.packing.time, self.packing.env
        index = torch.arange(self.size, device=self.clock.device)
        return self.oldest() + index // self.context.num_envs, index % self.context.num_envs

    def annotate(self, annotations: dict[str, Any]) -> None:
        """Attach columns in the order of `everything`, or tensors with a single row that holds for all."""
        self._check_annotations(annotations)
        if self.annotations is None:  # compiled steps keep reading these same tensors
            self.annotations = map_tensors(lambda rows: rows.clone(memory_format=torch.contiguous_format), annotations)
        for stored, rows in zip(tensors_in(self.annotations), tensors_in(annotations), strict=True):
            stored.copy_(rows)

    def _check_annotations(self, annotations: object) -> None:
        if not isinstance(annotations, dict):
            raise InputError(f"annotate must return a dict of columns, not {type(annotations).__name__}.")
        for name, annotation in annotations.items():
            for rows in tensors_in(annotation):
                if rows.shape[:1] not in ((self.size,), (1,)):
                    raise InputError(
                        f"annotate gives {name!r} the shape {tuple(rows.shape)}, but it needs a row for each of the"
                        f" rollout's {self.size} steps, or one row for all. Use .flatten(0, 1) on a column that is"
                        " [time, env], and [None] on a single number."
                    )

    def begin_round(self) -> None:
        """Shuffle the sequences for each epoch."""
        if self.packing:
            self.packing.take(self.oldest(), self.clock)
        if self.updates == 1:
            return
        count = self.size // self.context.sequence_length
        epochs = self.order.view(self.epochs, -1)
        for shuffled in epochs[:, :count].unbind():
            torch.randperm(count, out=shuffled)
        if missing := epochs.shape[1] - count:
            epochs[:, count:] = epochs[:, :missing]
        self.cursor.zero_()

    def end_round(self) -> None:
        """Add the rollout to the statistics of the pre-network filter."""
        if len(self.context.pre_network.chains):  # only now, so that learning saw what acting did
            self.teach_filter(*self._addresses())

    def sample(self) -> Batch:
        """The next minibatch, with its rows of the annotations."""
        length, num_envs = self.context.sequence_length, self.context.num_envs
        sequence = self.order[self.cursor][0]
        self.cursor.copy_((self.cursor + 1) % self.updates)
        step = sequence // num_envs * length + torch.arange(length, device=sequence.device)[:, None]
        if self.packing:
            rows = step * num_envs + sequence % num_envs
            batch, rows = self.batch(self.packing.time[rows], self.packing.env[rows]), rows.flatten()
        else:
            batch = self.batch(self.oldest() + step, sequence % num_envs)
            rows = step.flatten() * num_envs + batch.env
        batch.extras |= map_tensors(lambda column: column[rows] if len(column) > 1 else column, self.annotations)
        return batch
