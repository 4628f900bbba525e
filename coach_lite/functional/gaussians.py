"""Gaussians as tuples of tensors, in three forms that differ in their `scale`: covariance = scale scale'.

Any batch axes may lead. A scale that all states share has size-1 batch axes or none, and is never expanded, so
whatever depends on the scale alone has the scale's batch shape. Nothing here reads a tensor on the host.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class DiagonalGaussian(NamedTuple):
    """A Gaussian with independent dimensions."""

    mean: Tensor
    std: Tensor

    @property
    def scale(self) -> Tensor:
        """The matrix, or its diagonal, that turns standard noise into this distribution's."""
        return self.std

    def whiten(self, offset: Tensor) -> Tensor:
        """scale^-1 offset, whose squared norm is the Mahalanobis distance."""
        return offset / self.std

    def log_det_scale(self) -> Tensor:
        """The logarithm of the scale's determinant."""
        return self.std.log().sum(-1)

    def covariance_kl(self, other: "DiagonalGaussian") -> Tensor:
        """KL(self || other) if the means were equal."""
        return _ratio_kl(self.std / other.std)

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density at `x`."""
        return _log_prob(self, x)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return _entropy(self)

    def sample(self) -> Tensor:
        """A random point, through which gradients flow."""
        return self.pick(torch.randn_like(self.mean))

    def pick(self, noise: Tensor) -> Tensor:
        """The point that this standard normal noise stands for."""
        return self.mean + self.std * noise

    def mode(self) -> Tensor:
        """The mean."""
        return self.mean

    def kl(self, other: "DiagonalGaussian") -> Tensor:
        """KL(self || other)."""
        return _kl(self, other)

    def detach(self) -> "DiagonalGaussian":
        """The same distribution, without gradients."""
        return DiagonalGaussian(*map(Tensor.detach, self))


class CholeskyGaussian(NamedTuple):
    """A Gaussian whose scale is the Cholesky factor of its covariance."""

    mean: Tensor
    factor: Tensor
    """Lower triangular, with a positive diagonal."""

    @property
    def scale(self) -> Tensor:
        """The matrix, or its diagonal, that turns standard noise into this distribution's."""
        return self.factor

    def whiten(self, offset: Tensor) -> Tensor:
        """scale^-1 offset, whose squared norm is the Mahalanobis distance."""
        return _solve_vectors(self.factor, offset, upper=False)

    def log_det_scale(self) -> Tensor:
        """The logarithm of the scale's determinant."""
        return diagonal_of(self.factor).log().sum(-1)

    def covariance_kl(self, other: "CholeskyGaussian") -> Tensor:
        """KL(self || other) if the means were equal."""
        return factor_kl(solve_lower(other.factor, self.factor))

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density at `x`."""
        return _log_prob(self, x)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return _entropy(self)

    def sample(self) -> Tensor:
        """A random point, through which gradients flow."""
        return self.pick(torch.randn_like(self.mean))

    def pick(self, noise: Tensor) -> Tensor:
        """The point that this standard normal noise stands for."""
        return _pick_full(self, noise)

    def mode(self) -> Tensor:
        """The mean."""
        return self.mean

    def kl(self, other: "CholeskyGaussian") -> Tensor:
        """KL(self || other)."""
        return _kl(self, other)

    def detach(self) -> "CholeskyGaussian":
        """The same distribution, without gradients."""
        return CholeskyGaussian(*map(Tensor.detach, self))


class RootGaussian(NamedTuple):
    """A Gaussian whose scale is the symmetric square root of its covariance."""

    mean: Tensor
    root: Tensor
    """Symmetric and positive definite."""

    @property
    def scale(self) -> Tensor:
        """The matrix, or its diagonal, that turns standard noise into this distribution's."""
        return self.root

    def whiten(self, offset: Tensor) -> Tensor:
        """scale^-1 offset, whose squared norm is the Mahalanobis distance."""
        lower = cholesky(self.root)
        return _solve_vectors(lower.mT, _solve_vectors(lower, offset, upper=False), upper=True)

    def log_det_scale(self) -> Tensor:
        """The logarithm of the scale's determinant."""
        return 2 * diagonal_of(cholesky(self.root)).log().sum(-1)

    def covariance_kl(self, other: "RootGaussian") -> Tensor:
        """KL(self || other) if the means were equal."""
        # Two non-negative terms, so nothing cancels, and neither covariance is ever multiplied out.
        lower = cholesky(other.root)
        change = solve_factored(lower, self.root - other.root)
        return 0.5 * squared_norm(change) + 2 * factor_kl(solve_lower(lower, cholesky(self.root)))

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density at `x`."""
        return _log_prob(self, x)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return _entropy(self)

    def sample(self) -> Tensor:
        """A random point, through which gradients flow."""
        return self.pick(torch.randn_like(self.mean))

    def pick(self, noise: Tensor) -> Tensor:
        """The point that this standard normal noise stands for."""
        return _pick_full(self, noise)

    def mode(self) -> Tensor:
        """The mean."""
        return self.mean

    def kl(self, other: "RootGaussian") -> Tensor:
        """KL(self || other)."""
        return _kl(self, other)

    def detach(self) -> "RootGaussian":
        """The same distribution, without gradients."""
        return RootGaussian(*map(Tensor.detach, self))


Gaussian = DiagonalGaussian | CholeskyGaussian | RootGaussian


def mahalanobis(gaussian: Gaussian, x: Tensor) -> Tensor:
    """(x - mean)' covariance^-1 (x - mean)."""
    return gaussian.whiten(x - gaussian.mean).square().sum(-1)


def factor_kl(factor: Tensor) -> Tensor:
    """KL(N(0, factor factor') || N(0, I)) for a lower triangular factor."""
    return 0.5 * squared_norm(factor.tril(-1)) + _ratio_kl(diagonal_of(factor))


def _ratio_kl(ratio: Tensor) -> Tensor:
    # (ratio^2 - 1) / 2 - ln ratio, arranged to stay accurate near 1. Compiled expm1 is exp - 1, which does not.
    excess = ratio - 1
    return (0.5 * excess.square() + (excess - ratio.log())).sum(-1)


def _log_prob(gaussian: Gaussian, x: Tensor) -> Tensor:
    return -0.5 * mahalanobis(gaussian, x) - (gaussian.log_det_scale() + gaussian.mean.shape[-1] * _LOG_SQRT_2PI)


def _kl(gaussian: Gaussian, other: Any) -> Tensor:
    """`other` has the same form as `gaussian`."""
    return 0.5 * mahalanobis(other, gaussian.mean) + gaussian.covariance_kl(other)


def _entropy(gaussian: Gaussian) -> Tensor:
    return gaussian.log_det_scale() + gaussian.mean.shape[-1] * (_LOG_SQRT_2PI + 0.5)


def _pick_full(gaussian: Gaussian, noise: Tensor) -> Tensor:
    return gaussian.mean + torch.einsum("...ij,...j->...i", gaussian.scale, noise)


def _solve_vectors(triangle: Tensor, vectors: Tensor, upper: bool) -> Tensor:
    size = triangle.shape[-1]
    if triangle.numel() != size * size:
        return torch.linalg.solve_triangular(triangle, vectors.unsqueeze(-1), upper=upper).squeeze(-1)
    # One solve serves all states. Broadcasting would copy the shared matrix for each.
    solved = torch.linalg.solve_triangular(triangle.reshape(size, size), vectors.reshape(-1, size).mT, upper=upper)
    return solved.mT.reshape((1,) * (triangle.ndim - 1 - vectors.ndim) + vectors.shape)


def squared_norm(matrix: Tensor) -> Tensor:
    """The sum of each matrix's squared entries."""
    return matrix.square().sum((-2, -1))


def diagonal_of(matrix: Tensor) -> Tensor:
    """The diagonal of each matrix."""
    return matrix.diagonal(dim1=-2, dim2=-1)


def identity_like(matrix: Tensor) -> Tensor:
    """The identity of the matrix's size, type and device."""
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor, without waiting for the device. Where it fails it is NaN, not torch's finite nonsense."""
    factor, status = torch.linalg.cholesky_ex(matrix)
    return torch.where(status[..., None, None] == 0, factor, math.nan)


def solve_lower(factor: Tensor, matrix: Tensor) -> Tensor:
    """factor^-1 matrix."""
    return torch.linalg.solve_triangular(factor, matrix, upper=False)


def solve_factored(factor: Tensor, matrix: Tensor) -> Tensor:
    """(factor factor')^-1 matrix."""
    return torch.linalg.solve_triangular(factor.mT, solve_lower(factor, matrix), upper=True)
