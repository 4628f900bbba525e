"""Scores a policy on environments of its own, without touching training."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..environments.base import Environments, Episode
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .metrics import Averages, Row
from .policy import Policy
from .random_streams import apart
from .staging import Staging


@dataclass
class Evaluation:
    episodes: list[Episode]
    """In the order of their seeds."""
    capped: int
    """How many were cut off at the step cap."""

    @property
    def returns(self) -> list[float]:
        return [episode.total_reward for episode in self.episodes]

    def metrics(self) -> Row:
        averages = Averages()
        for episode in self.episodes:
            averages.add("evaluation_return", episode.total_reward)
            for name, value in {"episode_length": episode.length, **episode.metrics}.items():
                averages.add(f"evaluation/{name}", value)
        return averages.drain() | ({"evaluation/capped_episodes": self.capped} if self.capped else {})


@torch.no_grad()
def evaluate(
    policy: Policy,
    environments: Environments,
    length: EnvironmentEpisodes | EnvironmentSteps,
    sequence: np.random.SeedSequence,
    cap: int,
    deterministic: bool = False,
    after_step: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Every episode that starts is played to its end and counted, since the first to finish are the short ones."""
    seeds, buffers, count = _seeds(sequence), environments.buffers, environments.num_envs
    by_episodes = isinstance(length, EnvironmentEpisodes)
    results: list[Episode | None] = []
    playing: dict[int, int] = {}  # each environment's place in the results
    scores, lengths, capped, steps = np.zeros(count), np.zeros(count, int), 0, 0
    staging, state = Staging(buffers, policy.device), policy.initial_state(count)

    def start(env: int) -> None:
        playing.pop(env, None)
        if (len(results) if by_episodes else steps) < length.num_steps:
            environments.reset_one(env, next(seeds))
            playing[env], scores[env], lengths[env] = len(results), 0, 0
            results.append(None)
            for rows in state.values():
                rows[env] = 0

    with apart(sequence, policy.device):
        environments.reset([next(seeds)] * count)
        for env in range(count):
            start(env)
        while playing:
            staging.receive()
            action, state = policy(staging.observation, state, deterministic)
            staging.host_action.copy_(action)
            ended = {episode.env: episode for episode in environments.step()}
            after_step()
            scores += buffers.reward
            lengths += 1
            steps += len(playing)
            for rows in state.values():  # also where a life ends but the game goes on
                rows[torch.from_numpy(buffers.terminated | buffers.truncated)] = 0
            for env in [env for env in playing if env in ended or lengths[env] >= cap]:
                capped += env not in ended
                results[playing[env]] = ended.get(env) or Episode(env, float(scores[env]), int(lengths[env]), {})
                start(env)
    return Evaluation([episode for episode in results if episode], capped)


def _seeds(sequence: np.random.SeedSequence) -> Iterator[int]:
    generator = np.random.default_rng(sequence)
    return (int(generator.integers(2**31)) for _ in itertools.count())
