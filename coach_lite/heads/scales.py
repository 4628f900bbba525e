"""The spread of a Gaussian policy: diagonal or full, learned per state or once."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..functional.gaussians import CholeskyGaussian, DiagonalGaussian, Gaussian, RootGaussian
from ..networks.head import Head

MIN_STD = 1e-5  # added to every deviation, so that a collapsing one cannot make a density infinite


class Scale(nn.Module):
    """Its raw values are the logarithms of a triangular factor's diagonal, then the entries below the diagonal.

    A symmetric root is that factor times its transpose.
    """

    entry: Tensor
    below: Tensor
    lowest: Tensor

    def __init__(self, head: Head, form: type[Any], initial_std: float, state_dependent: bool) -> None:
        super().__init__()
        self.form, self.dimensions = form, head.context.actions.dimensions
        self.initial_std = initial_std
        self.power = 2 if form is RootGaussian else 1
        self.floor = MIN_STD ** (1 / self.power)
        rows, columns = torch.tril_indices(self.dimensions, self.dimensions, -1)
        raw = torch.zeros(1, self.dimensions + (0 if form is DiagonalGaussian else len(rows)))
        raw[:, : self.dimensions] = math.log(initial_std ** (1 / self.power) - self.floor)
        entry = torch.zeros(self.dimensions, self.dimensions, dtype=torch.long)
        entry[rows, columns] = self.dimensions + torch.arange(len(rows))
        self.register_buffer("entry", entry, persistent=False)
        self.register_buffer("below", torch.stack([rows, columns]), persistent=False)
        self.register_buffer("lowest", torch.full((1, self.dimensions), -math.inf), persistent=False)
        self.layers = head.layers(raw.shape[1], bias=raw[0]) if state_dependent else None
        self.raw = None if state_dependent else nn.Parameter(raw)

    def forward(self, mean: Tensor, features: Tensor) -> Gaussian:
        """The Gaussian with this mean."""
        raw: Any = self.raw if self.layers is None else self.layers(features)
        diagonal = raw[:, : self.dimensions].exp() + self.floor
        if self.form is DiagonalGaussian:
            return DiagonalGaussian(mean, diagonal)
        factor = raw[:, self.entry].tril(-1) + torch.diag_embed(diagonal)
        return RootGaussian(mean, factor @ factor.mT) if self.form is RootGaussian else CholeskyGaussian(mean, factor)

    @torch.no_grad()
    def set_floor(self, share: Tensor) -> None:
        """Put the floor at this share of the initial deviation, or at the present one where that is lower."""
        assert self.raw is not None
        self.lowest.copy_(self.raw[:, : self.dimensions].minimum((share * self.initial_std).log() / self.power))

    @torch.no_grad()
    def raise_to_floor(self) -> None:
        """Lift the entries of a state-independent diagonal that have fallen below the floor."""
        assert self.raw is not None
        self.raw[:, : self.dimensions].clamp_(min=self.lowest)

    @torch.no_grad()
    def assign(self, gaussian: Gaussian) -> None:
        """Make a state-independent scale equal to this Gaussian's."""
        assert self.raw is not None
        diagonal = scale = gaussian[1]
        if self.form is not DiagonalGaussian:
            factor = torch.linalg.cholesky_ex(scale)[0] if self.form is RootGaussian else scale
            diagonal = factor.diagonal(dim1=-2, dim2=-1)
            self.raw[:, self.dimensions :] = factor[:, self.below[0], self.below[1]]
        self.raw[:, : self.dimensions] = (diagonal - self.floor).clamp(min=self.floor * 1e-3).log()
