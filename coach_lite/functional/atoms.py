"""A value as weighted atoms. A scalar is one atom, C51 fixes the locations, and quantiles fix the weights."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


def pick(values: Tensor, index: Tensor) -> Tensor:
    """values[row, index[row]]. Unlike a gather's, its gradient fuses with the operations around it."""
    chosen = torch.arange(values.shape[1], device=values.device) == index[:, None]
    return torch.where(chosen.view(*chosen.shape, *[1] * (values.dim() - 2)), values, 0).sum(1)


class Atoms(NamedTuple):
    """The last axis runs over the atoms. Predictions are [B, outputs, atoms] and targets [B, atoms]."""

    locations: Tensor
    log_weights: Tensor | None = None
    """None means equal weights."""

    @classmethod
    def scalar(cls, value: Tensor) -> "Atoms":
        """One atom at each value, with all of the weight."""
        return cls(value.unsqueeze(-1))

    def weights(self) -> Tensor:
        """The probability of each atom."""
        if self.log_weights is None:
            return torch.full_like(self.locations, 1 / self.locations.shape[-1])
        return self.log_weights.exp()

    def mean(self) -> Tensor:
        """The expected value, which has no axis of atoms."""
        return self.locations.mean(-1) if self.log_weights is None else (self.weights() * self.locations).sum(-1)

    def select(self, output: Tensor) -> "Atoms":
        """The atoms of one output in each row."""
        return self._map(lambda tensor: pick(tensor, output))

    def only(self) -> "Atoms":
        """The atoms of a head that has a single output."""
        return self._map(lambda tensor: tensor.squeeze(1))

    def rows(self, index: slice) -> "Atoms":
        """The atoms of these rows."""
        return self._map(lambda tensor: tensor[index])

    def detach(self) -> "Atoms":
        """The same atoms, through which no gradient flows."""
        return self._map(Tensor.detach)

    def backed_up(self, reward: Tensor, discount: Tensor) -> "Atoms":
        """The Bellman backup: every atom moves to reward + discount * location."""
        return Atoms(reward.unsqueeze(-1) + discount.unsqueeze(-1) * self.locations, self.log_weights)

    def shifted(self, amount: Tensor) -> "Atoms":
        """The same distribution with `amount` added to every location. `amount` has no axis of atoms."""
        return Atoms(self.locations + amount.unsqueeze(-1), self.log_weights)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Atoms":
        return Atoms(function(self.locations), None if self.log_weights is None else function(self.log_weights))


def lowest(members: Sequence[Atoms]) -> Atoms:
    """In each row, the atoms of the member with the lowest mean: the clipped double Q of TD3 and SAC."""
    best = members[0]
    for member in members[1:]:
        lower = (member.mean() < best.mean()).unsqueeze(-1)
        best = Atoms(*(a if a is None else torch.where(lower, a, b) for a, b in zip(member, best, strict=True)))  # type: ignore[arg-type]
    return best


def truncated_mixture(members: Sequence[Atoms], dropped: int) -> Atoms:
    """The members' atoms of equal weight, pooled. The `dropped` highest in each row get no weight.

    Ranks are counted, since that fuses with the operations around it, which a sort does not.
    """
    pool = torch.cat([member.locations for member in members], -1)
    count = pool.shape[-1]
    places = torch.arange(count, device=pool.device)
    own, other = pool.unsqueeze(-2), pool.unsqueeze(-1)
    outranks = torch.where(places[:, None] < places, other >= own, other > own)  # ties go to the earlier atom
    is_dropped = outranks.to(pool.dtype).sum(-2) < dropped
    return Atoms(pool, torch.where(is_dropped, -math.inf, -math.log(count - dropped)))


def mean_value(members: Sequence[Atoms]) -> Tensor:
    """The expected value, averaged over the members of an ensemble."""
    return torch.stack([member.mean() for member in members]).mean(0)


def project_onto_support(atoms: Atoms, support: Tensor) -> Tensor:
    """Share each atom's weight between its neighbours on an evenly spaced support (Bellemare et al., 2017).

    The triangular kernel keeps the whole weight of an atom that lands exactly on the support.
    """
    locations = atoms.locations.clamp(support[0], support[-1]).unsqueeze(-1)
    shares = (1 - (locations - support).abs() / (support[1] - support[0])).clamp(min=0)
    return (atoms.weights().unsqueeze(-1) * shares).sum(-2)


def huber(error: Tensor, interval: Tensor | float = 1.0) -> Tensor:
    """Half the squared error up to `interval`, and linear beyond it."""
    inside = error.abs().clamp(max=interval)
    return inside * (error.abs() - inside / 2)


def squared_or_huber(error: Tensor, use_huber: bool) -> Tensor:
    """The loss of each error, as a network's `replace_mse_with_huber_loss` chooses it."""
    return huber(error) if use_huber else error.square()


def quantile_huber_loss(quantiles: Tensor, target: Atoms, interval: Tensor) -> Tensor:
    """The quantile Huber loss (Dabney et al., 2018), summed over quantiles and averaged over the target's atoms."""
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    error = target.locations.unsqueeze(-1) - quantiles.unsqueeze(-2)
    asymmetry = torch.where(error < 0, 1 - levels, levels)
    return (target.weights().unsqueeze(-1) * asymmetry * huber(error, interval)).sum((-2, -1)) / interval


def cross_entropy(log_weights: Tensor, target_weights: Tensor) -> Tensor:
    """Minus the sum of the target's weights times the log-weights, over the last axis."""
    return -(target_weights * log_weights).sum(-1)
