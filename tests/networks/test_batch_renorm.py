"""Batch renormalisation, against torch's batch norm and the formula of its paper."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import coach_lite as cl


def with_gradient(function, rows):
    rows = rows.clone().requires_grad_()
    output = function(rows)
    return output, torch.autograd.grad(output.sin().sum(), rows)[0]


@pytest.mark.parametrize(("shape", "kind"), [((3,), nn.BatchNorm1d), ((3, 4, 5), nn.BatchNorm2d)])
def test_it_warms_up_as_batch_norm(shape, kind):
    layer, plain = cl.BatchRenorm().build(shape), kind(3, eps=1e-3, momentum=0.01)
    rows = 5 + 2 * torch.randn(64, *shape)
    assert_close(with_gradient(layer, rows), with_gradient(plain, rows), atol=1e-4, rtol=1e-4)
    assert_close(layer.state_dict(), plain.state_dict(), atol=1e-3, rtol=0)  # torch's variance is the unbiased one
    plain.load_state_dict(layer.state_dict())
    assert_close(layer.eval()(rows), plain.eval()(rows))


def test_afterwards_it_gives_what_the_running_statistics_would_within_limits():
    layer = cl.BatchRenorm(momentum=0, warmup_batches=1).build((4,))
    rows = torch.randn(64, 4) * torch.tensor([2, 10, 0.1, 1]) + torch.tensor([1, 0, 0, -20])
    assert layer(rows).mean(0).abs().max() < 1e-4
    output, gradient = with_gradient(layer, rows)
    assert_close(output[:, 0], layer.eval()(rows)[:, 0])
    assert float(output.detach()[:, 1].std(correction=0)) == pytest.approx(3, rel=1e-3)
    assert float(output.detach()[:, 3].mean()) == pytest.approx(-5, rel=1e-3)
    rescaling = ((rows.var(0, correction=0) + 1e-3) / 1.001).sqrt().clamp(1 / 3, 3)
    shift = (rows.mean(0) / 1.001**0.5).clamp(-5, 5)
    plain = nn.BatchNorm1d(4, eps=1e-3)
    assert_close((output, gradient), with_gradient(lambda x: plain(x) * rescaling + shift, rows), atol=1e-4, rtol=1e-4)


def test_a_large_mean_costs_no_precision():
    output = cl.BatchRenorm().build((2,))(10_000 + torch.randn(256, 2))
    assert_close(output.std(0, correction=0), torch.ones(2), atol=1e-3, rtol=0)
