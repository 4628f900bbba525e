"""An even grid from -1 to 1 on each axis, whose nearest points are worked out rather than searched for."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn


class Grid(nn.Module):
    """Its points are numbered with the last axis varying fastest. It finds the `k` nearest to any place."""

    sizes: Tensor
    strides: Tensor
    spacing: Tensor
    ranks: Tensor

    def __init__(self, sizes: Sequence[int], k: int) -> None:
        super().__init__()
        self.k = k
        constants = {
            "sizes": list(sizes),
            "strides": [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))],
            "spacing": [2 / max(size - 1, 1) for size in sizes],
            "ranks": list(_ranks(sizes, k)),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def points(self, numbers: Tensor) -> Tensor:
        """[..., axes]: where the points with these numbers lie."""
        return numbers.unsqueeze(-1) // self.strides % self.sizes * self.spacing - 1

    def nearest(self, places: Tensor) -> Tensor:
        """[B, k]: the numbers of the points nearest to each of `places` [B, axes]."""
        position = ((places.nan_to_num().clamp(-1, 1) + 1) / self.spacing).unsqueeze(1)
        half_cells = (2 * position).long()
        # The r nearest on an axis are a run of cells, which grows by one at either end. That one is the r-th nearest.
        start, shorter = self._run_start(half_cells, self.ranks), self._run_start(half_cells, self.ranks - 1)
        cells = torch.where(start < shorter, start, start + self.ranks - 1)
        numbers = (cells * self.strides).sum(-1)
        if len(self.ranks) == self.k:
            return numbers
        distances = ((cells - position) * self.spacing).square().sum(-1)
        return numbers.gather(1, distances.topk(self.k, largest=False).indices)

    def _run_start(self, half_cells: Tensor, length: Tensor) -> Tensor:
        return ((half_cells - length + 2).clamp(min=0) // 2).minimum(self.sizes - length)


def _ranks(sizes: Sequence[int], k: int) -> Iterator[tuple[int, ...]]:
    """The candidates, by how near they are on each axis, counted from 1.

    A point is no nearer than any whose ranks are all as low, so the product of its ranks cannot exceed `k`.
    """
    if not sizes:
        yield ()
        return
    for rank in range(1, min(sizes[0], k) + 1):
        yield from ((rank, *others) for others in _ranks(sizes[1:], k // rank))
