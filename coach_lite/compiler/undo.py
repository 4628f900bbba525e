"""Lets a step run on the real tensors and then takes its writes back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tensor_trees import tensors_in
from ..torch_internals.operators import is_mutable, storage_of, written_arguments

aten = torch.ops.aten
SMALL = 2**20
"""The bytes up to which a tensor is saved whole. A step changes only a few rows of a replay memory."""
_BATCH_NORMS = (aten.native_batch_norm, aten.cudnn_batch_norm)  # they write their statistics without declaring it


def targets_of(operator: Any, args: Any, kwargs: Any) -> list[Tensor]:
    """The arguments that this call writes to."""
    if operator.overloadpacket in _BATCH_NORMS:
        return tensors_in(args[3:5]) if args[5] else []
    return tensors_in(written_arguments(operator, args, kwargs)) if is_mutable(operator) else []


def _written_indices(operator: Any, args: Any) -> list[Tensor | None]:
    """For a call that writes at indices, those of each dimension, as `index_put_` takes them."""
    if operator.overloadpacket is aten.index_fill_:  # which newer versions of torch use for `table[rows] = 0`
        table, dim, index = args[:3]
        return [*[None] * (dim % table.dim()), index] if table.dim() else []
    return args[1] if operator is aten.index_put_.default else []


@contextmanager
def same_draws_afterwards(device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
        yield


def random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


class Region(NamedTuple):
    """A part of a tensor, and what it held."""

    read: Callable[[], Tensor]
    """It may return a view."""
    write: Callable[[Tensor], object]
    before: Tensor


class UndoLog:
    def __init__(self) -> None:
        self.regions: list[Region] = []
        self._whole: set[int] = set()

    def save(self, whole: Tensor) -> None:
        """Keep all of `whole`, which spans its storage."""
        if storage_of(whole) not in self._whole:
            self._whole.add(storage_of(whole))
            self._add(whole.detach, whole.copy_)

    def save_target(self, whole: Tensor, target: Tensor, operator: Any, args: Any) -> None:
        """Keep what this call is about to overwrite in `target`, which is a view of `whole`."""
        if whole.nbytes <= SMALL or storage_of(whole) in self._whole:
            return self.save(whole)
        target = whole.as_strided(target.shape, target.stride(), target.storage_offset())
        if written := _written_indices(operator, args):
            indices = [None if index is None else index.clone() for index in written]
            self._add(partial(aten.index, target, indices), partial(aten.index_put_, target, indices))
        elif 2 * target.nbytes < whole.nbytes:
            self._add(target.detach, target.copy_)
        else:
            self.save(whole)

    def _add(self, read: Callable[[], Tensor], write: Callable[[Tensor], object]) -> None:
        self.regions.append(Region(read, write, read().clone()))

    @torch.no_grad()
    def undo(self) -> None:
        for region in reversed(self.regions):
            region.write(region.before)
