"""Uniform experience replay."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum

import torch
from torch import Tensor

from ..data.base import Dataset
from ..functional.batches import Batch
from ..parameters import Count, Parameters
from ..spaces import Leaf
from .base import Memory, MemoryContext


class MemoryGranularity(StrEnum):
    Transitions = "Transitions"
    Episodes = "Episodes"


class ExperienceReplayParameters(Parameters):
    """Keeps the latest transitions, and samples them uniformly with replacement."""

    path = "ExperienceReplay"
    elsewhere = {
        "n_step": "It is a setting of the agent: algorithm.n_step.",
        "allow_duplicates_in_batch_sampling": "Batches are always drawn with replacement.",
    }

    max_size: tuple[MemoryGranularity, Count] = (MemoryGranularity.Transitions, 1_000_000)
    """How many transitions it keeps, over all environments."""
    load_memory_from_file_path: Dataset | None = None
    """Logged episodes that are in the memory before learning starts, such as a `CsvDataset`."""


class ExperienceReplay(Memory):
    def __init__(
        self, params: ExperienceReplayParameters, context: MemoryContext, columns: Mapping[str, Leaf] = {}
    ) -> None:
        granularity, size = params.max_size
        if granularity != MemoryGranularity.Transitions:
            raise params.error("max_size", "memory is set aside at the start, so give it in Transitions.")
        if size < (least := context.num_envs * max(context.sequence_length, context.n_step)):
            raise params.error("max_size", f"must be at least {least}, to hold a sample from each environment.")
        super().__init__(params, context, -(-size // context.num_envs), columns=columns)
        assert context.batch_size is not None
        self.sequences = context.batch_size // context.sequence_length

    def can_sample(self) -> bool:
        return int(self.now) >= self.context.sequence_length

    def sample(self) -> Batch:
        num_envs = self.context.num_envs
        starts = self.now - self.oldest() - self.context.sequence_length + 1
        index = (self.draws() * starts * num_envs).long()
        return self.sequences_from(self.oldest() + index // num_envs, index % num_envs)

    def draws(self) -> Tensor:
        """One uniform number for each sequence, precise enough to reach every record."""
        return torch.rand(self.sequences, dtype=torch.float64, device=self.now.device)

    def sequences_from(self, start: Tensor, env: Tensor) -> Batch:
        steps = torch.arange(self.context.sequence_length, device=start.device)
        return self.batch(start + steps[:, None], env, self.context.n_step)


def weighted(batch: Batch, weight: Tensor) -> Batch:
    """The batch with each row's weight multiplied by `weight`."""
    return replace(batch, weight=weight.float() if batch.weight is None else batch.weight * weight)
