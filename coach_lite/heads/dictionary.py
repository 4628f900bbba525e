"""The differentiable neural dictionary of neural episodic control (Pritzel et al., 2017)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ..functional.atoms import squared_or_huber
from ..networks.head import Head, HeadContext, HeadParameters
from ..parameters import Count, Fraction, NonNegative, Parameters, Positive
from ..schedules import Scheduled


class DictionaryParameters(Parameters):
    """The differentiable neural dictionary of Neural Episodic Control (Pritzel et al., 2017)."""

    dnd_size: Annotated[int, Field(ge=1, le=2_000_000)] = 10_000
    """The entries kept for each action. Every lookup compares its key with all of them."""
    number_of_knn: Count = 50
    """How many of the nearest entries a lookup averages."""
    l2_norm_added_delta: Positive = 0.001
    """An entry's weight is 1 / (squared distance + this)."""
    new_value_shift_coefficient: Fraction = 0.1
    """How far the value of an entry moves towards a new estimate for the same key."""
    DND_key_error_threshold: NonNegative = 0.0
    """The squared distance up to which two keys are the same."""
    propagate_updates_to_DND: bool = False
    """Whether gradients also move the stored keys and values."""


class Dictionary(nn.Module):
    """For each action, a table of keys and values. A lookup averages the values of the nearest keys."""

    keys: Tensor
    values: Tensor
    last_used: Tensor
    """[actions, size]: the number of the latest write for which an entry was a neighbour, or 0 if it is empty."""

    def __init__(self, params: DictionaryParameters, actions: int, key_size: int) -> None:
        super().__init__()
        if params.number_of_knn > params.dnd_size:
            raise params.error("number_of_knn", f"must not exceed dnd_size, which is {params.dnd_size}.")
        self.params, self.delta = params, Scheduled(params.l2_norm_added_delta)
        shape = actions, params.dnd_size
        for name, table in {"keys": torch.zeros(*shape, key_size), "values": torch.zeros(shape)}.items():
            setattr(self, name, nn.Parameter(table) if params.propagate_updates_to_DND else nn.Buffer(table))
        self.last_used = nn.Buffer(torch.zeros(shape, dtype=torch.long))

    def forward(self, key: Tensor, action: Tensor | None = None) -> Tensor:
        """The value of each action [B, actions], or of the given ones [B, 1]. With no entries it is 0."""
        entry, distance = self._nearest(key, action)
        weight = torch.where(self.last_used.flatten()[entry] > 0, 1 / (distance + self.delta()), 0)
        return (weight * self.values.flatten()[entry]).sum(-1) / weight.sum(-1).clamp(min=1e-18)

    def _nearest(self, key: Tensor, action: Tensor | None) -> tuple[Tensor, Tensor]:
        """The neighbours' indices among all entries, and their squared distances, each [B, actions or 1, k]."""
        keys, (actions, size) = self.keys.flatten(0, 1), self.values.shape
        with torch.no_grad():
            norms = torch.where(self.last_used.flatten() > 0, keys.square().sum(-1), torch.inf)
            order = (norms - 2 * key @ keys.T).unflatten(1, (actions, size))
            chosen = torch.arange(actions, device=key.device) if action is None else action[:, None]
            if action is not None:
                order = order[torch.arange(len(key), device=key.device)[:, None], chosen]
            entry = order.topk(self.params.number_of_knn, largest=False).indices + size * chosen[..., None]
        # The product ranks well, but rounding would swamp the small distances that carry the most weight.
        return entry, (keys[entry] - key[:, None, None]).square().sum(-1)

    @torch.no_grad()
    def write(self, key: Tensor, action: Tensor, estimate: Tensor) -> None:
        """Move known keys' values towards the estimates, and put new keys in place of the least recently used."""
        entry, distance = (part.squeeze(1) for part in self._nearest(key, action))
        last_used, values, now = self.last_used.view(-1), self.values.view(-1), self.last_used.amax() + 1
        filled = last_used[entry] > 0
        last_used[entry[filled]] = now
        closest, place = torch.where(filled, distance, torch.inf).min(1)
        known = closest <= self.params.DND_key_error_threshold
        matched = entry.gather(1, place[:, None]).squeeze(1)[known]
        steps = (estimate[known] - values[matched]) / torch.bincount(matched)[matched]
        values.index_add_(0, matched, self.params.new_value_shift_coefficient * steps)
        for choice in action[~known].unique().tolist():
            new = (~known & (action == choice)).nonzero().flatten()[-self.params.dnd_size :]
            slots = self.last_used[choice].topk(len(new), largest=False).indices
            self.keys[choice, slots], self.values[choice, slots] = key[new], estimate[new]
            self.last_used[choice, slots] = now + 1


class DNDQHeadParameters(HeadParameters):
    """Values an action by the returns that followed it in the most similar states so far. It serves NEC alone."""

    path = "DNDQHead"
    elsewhere = {
        field: f"It is a setting of the agent: algorithm.{field}." for field in DictionaryParameters.model_fields
    }

    key_size: Count = 64
    """The size of the linear output under which a state is stored."""


class DNDQHead(Head):
    """`forward` gives the keys."""

    auxiliary = False
    uses_huber = True
    only_for = "one Discrete action"
    dictionary: Dictionary
    """The agent supplies it."""

    def __init__(self, params: DNDQHeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        params.refuse_changed("output_bias_initializer", because="distances ignore a shared bias")
        self.key = self.layers(params.key_size)

    def forward(self, features: Tensor) -> Tensor:
        """The key to look up."""
        return self.key(features)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The error of the looked-up value."""
        return squared_or_huber(prediction - target, self.context.huber)
