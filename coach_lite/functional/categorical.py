"""A distribution over options, held as log probabilities. Any batch axes may lead."""

from typing import NamedTuple

import torch
from torch import Tensor

ILLEGAL = -1e18
"""The log probability of an illegal option. Its probability is exactly 0, and its square is finite in float32."""


class Categorical(NamedTuple):
    """A distribution over the options along the last axis."""

    log_probs: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor, mask: Tensor | None = None) -> "Categorical":
        """`mask` is True for the legal options. A logit of -inf also makes an option illegal."""
        logits = logits.clamp_min(ILLEGAL)
        return cls((logits if mask is None else torch.where(mask, logits, ILLEGAL)).log_softmax(-1))

    def probs(self) -> Tensor:
        """The probability of each option."""
        return self.log_probs.exp()

    def log_prob(self, index: Tensor) -> Tensor:
        """The log-probability of the option with this index."""
        return self.log_probs.expand(*index.shape, -1).gather(-1, index.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return -(self.probs() * self.log_probs).sum(-1)

    def sample(self) -> Tensor:
        """The index of a random option."""
        return self.pick(torch.rand_like(self.log_probs))

    def pick(self, uniform: Tensor) -> Tensor:
        """The index of the option that wins, given a uniform number for each."""
        # Kept off 0 and 1, the Gumbel noise is bounded, so no draw can lift an illegal option to the top.
        limits = torch.finfo(self.log_probs.dtype)
        uniform = uniform.clamp(limits.tiny, 1 - limits.eps / 2)
        return (self.log_probs - (-uniform.log()).log()).argmax(-1)

    def mode(self) -> Tensor:
        """The index of the likeliest option."""
        return self.log_probs.argmax(-1)

    def kl(self, other: "Categorical") -> Tensor:
        """KL(self || other)."""
        return (self.probs() * (self.log_probs - other.log_probs)).sum(-1)

    def detach(self) -> "Categorical":
        """The same distribution, without gradients."""
        return Categorical(self.log_probs.detach())
