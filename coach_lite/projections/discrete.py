"""The KL projection for discrete actions: minimise KL(result || p) subject to KL(result || q) <= bound."""

import torch
from torch import Tensor

from ..functional.categorical import ILLEGAL, Categorical


def project_categorical(p: Categorical, q: Categorical, bound: Tensor) -> Categorical:
    legal = torch.minimum(p.log_probs, q.log_probs) > ILLEGAL / 2
    old = torch.where(legal, q.log_probs, ILLEGAL)
    change = torch.where(legal, p.log_probs - q.log_probs, 0)
    fixed = change.detach()
    outside = (p.detach().kl(q) > bound).unsqueeze(-1)
    low = (8 * bound).sqrt() / (fixed.amax(-1, keepdim=True) - fixed.amin(-1, keepdim=True)).clamp_min(1e-6)
    t = high = torch.ones_like(low)
    for _ in range(6):
        g, h = _kl(old, t * fixed)
        low, high = torch.where(g > bound, low, t), torch.where(g > bound, t, high)
        newton = t * (bound / g) ** (g / h)
        t = torch.where((newton >= low) & (newton <= high), newton, (low * high).sqrt())
    g, h = _kl(old, t * change)
    t = t * (1 - (g - g.detach()) / h.detach().clamp_min(1e-6 * bound))
    return Categorical(torch.where(outside, (old + t * change).log_softmax(-1), p.log_probs))


def _kl(old: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = (old + change).log_softmax(-1)
    probs, ratio = log_probs.exp(), log_probs - old
    g = (probs * ratio).sum(-1, keepdim=True)
    return g, (probs * (ratio - g).square()).sum(-1, keepdim=True)
