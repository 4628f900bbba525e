"""Holds each observation once, however many stacks and transitions it is part of."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..functional.batches import Observation
from ..spaces import Leaf

_CHEAP_BYTES = 256 * 2**20
_TYPICAL_EPISODE = 16


def zeros(shape: tuple[int, ...], dtype: Any, device: torch.device) -> Tensor:
    """NumPy's zeros take no memory until they are written, unlike torch's."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=torch.from_numpy(np.zeros(0, dtype)).dtype, device=device)


def row_bytes(leaves: Mapping[str, Leaf]) -> int:
    return sum(leaf.size * leaf.stored_dtype.itemsize for leaf in leaves.values())


def final_capacity(leaves: Mapping[str, Leaf], slots: int, lossless: bool) -> int:
    """Room for final observations: one per transition where that is cheap, or else one per typical episode."""
    return slots if lossless else min(slots, max(_CHEAP_BYTES // row_bytes(leaves), slots // _TYPICAL_EPISODE, 1))


class Frames:
    """One table for each key: a slot for each step, then a ring of final observations, then a slot to discard into."""

    def __init__(self, leaves: Mapping[str, Leaf], slots: int, finals: int, device: torch.device) -> None:
        self.slots, self.finals = slots, finals
        self.finals_written = torch.zeros((), dtype=torch.long, device=device)
        self.tables = {
            key: zeros((slots + finals + 1, *leaf.shape), leaf.stored_dtype, device) for key, leaf in leaves.items()
        }

    def write(self, slot: Tensor, observation: Observation) -> None:
        for key, table in self.tables.items():
            table[slot] = observation[key]

    def write_step(self, slot: Tensor, observation: Observation, successor: Observation, done: Tensor) -> Tensor:
        """Write the next observations, and the successors that ended an episode. Returns the latter's serials."""
        serial = self.finals_written + done.cumsum(0) - 1
        self.finals_written.add_(done.sum())
        final_slot = torch.where(done, self.final_slot(serial), self.slots + self.finals)
        both = {key: torch.cat([observation[key], successor[key]]) for key in self.tables}
        self.write(torch.cat([slot, final_slot]), both)
        return serial

    def final_slot(self, serial: Tensor) -> Tensor:
        return self.slots + serial % self.finals

    def still_holds(self, serial: Tensor) -> Tensor:
        return serial >= self.finals_written - self.finals

    def in_use(self, slots: int) -> Iterator[tuple[str, Tensor]]:
        finals = min(int(self.finals_written), self.finals)
        for key, table in self.tables.items():
            yield f"observation/{key}", table[:slots]
            yield f"final_observation/{key}", table[self.slots : self.slots + finals]
