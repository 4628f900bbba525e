"""Random Gaussians and reference conversions for the projection tests. The references use eigh, in float64."""

import pytest
import torch

import coach_lite as cl
from coach_lite.functional.gaussians import CholeskyGaussian, DiagonalGaussian, RootGaussian

KINDS = {
    "frobenius": cl.FrobeniusProjectionParameters,
    "wasserstein": cl.WassersteinProjectionParameters,
    "kl": cl.KLProjectionParameters,
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_shape = pytest.mark.parametrize("full", [False, True], ids=["diagonal", "full"])
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])


def form_of(projection, full):
    return projection.full_form if full else DiagonalGaussian


def in_form(form, mean, covariance):
    if form is DiagonalGaussian:
        return form(mean, covariance.diagonal(dim1=-2, dim2=-1).sqrt())
    if form is CholeskyGaussian:
        return form(mean, torch.linalg.cholesky(covariance))
    values, vectors = torch.linalg.eigh(covariance)
    return RootGaussian(mean, vectors * values.sqrt().unsqueeze(-2) @ vectors.mT)


def covariance_of(gaussian):
    scale = gaussian.scale.detach().cpu().double()
    return scale.square().diag_embed() if isinstance(gaussian, DiagonalGaussian) else scale @ scale.mT


def as_reference(gaussian):
    return torch.distributions.MultivariateNormal(gaussian.mean.detach().cpu().double(), covariance_of(gaussian))


def random_gaussian(form, batch=(5,), size=3, scale_batch=None, spread=0.5):
    shape = (*(batch if scale_batch is None else scale_batch), size)
    rotation = torch.linalg.qr(torch.randn(*shape, size, dtype=torch.float64)).Q
    variances = (2 * spread * torch.randn(shape, dtype=torch.float64)).exp().diag_embed()
    covariance = variances if form is DiagonalGaussian else rotation @ variances @ rotation.mT
    return in_form(form, torch.randn(*batch, size, dtype=torch.float64), covariance)


def random_pair(form, states, size, spread=0.5):
    """A prediction and an old policy, with steps that grow from far inside any bound to far outside."""
    far, old = (random_gaussian(form, (states,), size, spread=spread) for _ in range(2))
    share = torch.logspace(-5, 0, states, dtype=torch.float64).unsqueeze(-1)
    scale = old.scale.lerp(far.scale, share if form is DiagonalGaussian else share.unsqueeze(-1))
    return form(old.mean.lerp(far.mean, share), scale), old


def moved(distribution, *where):
    return type(distribution)(*(tensor.to(*where) for tensor in distribution))


def trainable(distribution):
    return type(distribution)(*(tensor.detach().clone().requires_grad_() for tensor in distribution))
