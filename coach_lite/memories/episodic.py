"""Replay of finished episodes, in which each record knows how its episode went on."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..errors import RunError
from ..functional.batches import Batch
from ..functional.returns import discounted_sums
from ..spaces import Leaf
from .base import MemoryContext
from .replay import ExperienceReplay, ExperienceReplayParameters, weighted

_COLUMNS = {"episode_end": Leaf.box((), np.int64), "return": Leaf.box(())}


class EpisodicExperienceReplayParameters(ExperienceReplayParameters):
    """Samples uniformly among the transitions of finished episodes, whose returns are therefore known."""

    path = "EpisodicExperienceReplay"


class EpisodicExperienceReplay(ExperienceReplay):
    episodic = True
    knows_returns = True
    """Whether the rewards that it serves are the stored ones, from which it works out returns."""
    finished: Tensor
    """For each environment, the time at which its running episode began. All records before it are finished."""

    def __init__(
        self, params: ExperienceReplayParameters, context: MemoryContext, columns: Mapping[str, Leaf] = {}
    ) -> None:
        super().__init__(params, context, {**_COLUMNS, **columns})
        self.register_buffer("finished", torch.zeros_like(self.envs))
        self.listeners: list[Callable[[Tensor, Tensor], None]] = []
        """Each is called with the `time` and `env` of the records of an episode, once that has ended."""

    @torch.no_grad()
    def end_episodes(self, envs: list[int]) -> None:
        now, starts = int(self.now), self.finished.tolist()
        for env in envs:
            time = torch.arange(max(starts[env], now - self.capacity), now, device=self.now.device)
            slot = self.slot(time, self.envs[env])
            reward = self.context.pre_network.reward(self.columns["reward"][slot])
            self.columns["return"][slot] = discounted_sums(reward, self.context.discount().expand_as(reward))
            self.columns["episode_end"][slot] = now - 1
            self.finished[env] = now
            for listener in self.listeners:
                listener(time, self.envs[env].expand_as(time))

    def can_sample(self) -> bool:
        ready = bool(self._starts().any())
        if not ready and int(self.now) > self.capacity:
            raise RunError(
                f"no episode has ended within the {self.capacity:,} steps that the episodic memory keeps for each"
                " environment, so there is nothing to learn from. Give the task a time limit, or raise max_size."
            )
        return ready

    def sample(self) -> Batch:
        counts = self._starts()
        ends = counts.cumsum(0)
        index = (self.draws() * ends[-1]).long()
        env = (index[:, None] >= ends[:-1]).sum(1)
        batch = self.sequences_from(self.oldest() + index - (ends - counts)[env], env)
        # Running episodes that outgrow the memory leave nothing finished, and learning then waits for one to end.
        return weighted(batch, (ends[-1] > 0).expand_as(batch.reward))

    def episode_end(self, time: Tensor, env: Tensor) -> Tensor:
        """The time of the last step of each record's episode."""
        return self.columns["episode_end"][self.slot(time, env)]

    def to_episode_end(self, batch: Batch) -> Batch:
        """The same rows, each looking ahead to the end of its episode.

        `reward` is then the return, and `discount` is 0 unless a time limit calls for the final observation's value.
        """
        end = self.episode_end(batch.time, batch.env)
        last = self.batch(end.view(-1, self.sequences), batch.env[: self.sequences])
        return replace(
            batch,
            reward=self.columns["return"][self.slot(batch.time, batch.env)],
            next_observation=last.next_observation,
            discount=last.discount * self.context.discount() ** (end - batch.time).clamp(min=0),
            done=last.done,
        )

    def _starts(self) -> Tensor:
        """How many sequences lie within each environment's finished records."""
        return (self.finished - self.oldest() - self.context.sequence_length + 1).clamp(min=0)
