"""Scores a policy on environments of its own, without touching training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..environments.base import Environments, Episode
from ..environments.step_info import sum_metrics, sum_name
from ..environments.tensors.device_environments import DeviceEnvironments
from ..metrics import Averages, Row
from ..random_streams import apart
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .device_play import DevicePlay
from .policy import Policy
from .staging import Staging


@dataclass
class Evaluation:
    """The episodes that an evaluation played."""

    episodes: list[Episode]
    """In the order of their seeds."""
    capped: int
    """How many were cut off at the step cap."""

    @property
    def returns(self) -> list[float]:
        """The total reward of each."""
        return [episode.total_reward for episode in self.episodes]

    def metrics(self) -> Row:
        """Their means, as columns of the metrics."""
        averages = Averages()
        for episode in self.episodes:
            averages.add("evaluation_return", episode.total_reward)
            for name, value in {"episode_length": episode.length, **episode.metrics}.items():
                averages.add(f"evaluation/{name}", value)
        return averages.drain() | ({"evaluation/capped_episodes": self.capped} if self.capped else {})

    def against(self, limits: dict[str, float]) -> dict[str, Any]:
        """An entry "limits" for a result, with the mean sum of each limited key, or None if a step lacked that."""
        if not (limits and self.episodes):
            return {}
        return {"limits": {key: {"mean": self._mean(sum_name(key)), "limit": limit} for key, limit in limits.items()}}

    def _mean(self, metric: str) -> float | None:
        values = [episode.metrics.get(metric, math.nan) for episode in self.episodes]
        return None if math.isnan(mean := float(np.mean(values))) else mean


@torch.no_grad()
def evaluate(
    policy: Policy,
    environments: Environments,
    length: EnvironmentEpisodes | EnvironmentSteps,
    sequence: np.random.SeedSequence,
    cap: int,
    deterministic: bool = False,
    after_step: Callable[[], None] | None = None,
    play: DevicePlay | None = None,
) -> Evaluation:
    """Plays in rounds of one episode for each environment, since the first episodes to finish are the short ones.

    Environments of tensors are played on their device, by `play` if that is given, unless `after_step` must see them.
    """
    generator, count = np.random.default_rng(sequence), environments.num_envs
    by_episodes = isinstance(length, EnvironmentEpisodes)
    evaluation, left = Evaluation([], 0), length.num_steps
    if isinstance(environments, DeviceEnvironments) and not (play or after_step):
        play = DevicePlay(policy, environments, deterministic)
    with apart(sequence, policy.device):
        while left > 0:
            seeds, wanted = generator.integers(2**31, size=count).tolist(), range(min(left, count))
            info_sums = {key: np.zeros(count) for key in environments.buffers.info}
            if play:
                play.start(seeds)
                ended = play.finish(wanted, cap)
            else:
                environments.reset(seeds)
                ended = _play(policy, environments, wanted, cap, deterministic, after_step or (lambda: None), info_sums)
            scores = environments.scores()
            metrics = [sum_metrics({key: float(sums[env]) for key, sums in info_sums.items()}) for env in wanted]
            episodes = [ended.get(env) or Episode(env, scores[env], cap, metrics[env]) for env in wanted]
            evaluation.episodes += episodes
            evaluation.capped += len(wanted) - len(ended)
            left -= len(episodes) if by_episodes else sum(episode.length for episode in episodes)
    return evaluation


def _play(
    policy: Policy,
    environments: Environments,
    wanted: range,
    cap: int,
    deterministic: bool,
    after_step: Callable[[], None],
    info_sums: dict[str, np.ndarray],
) -> dict[int, Episode]:
    """The first episode of each wanted environment, if it ends within `cap` steps.

    Each step's info is added to `info_sums`, since the costs of an episode that is cut off count as its rewards do.
    """
    staging, state = Staging(environments.buffers, policy.device), policy.initial_state(environments.num_envs)
    ended: dict[int, Episode] = {}
    for _ in range(cap):
        action, state = policy(staging.observation, state, deterministic)
        staging.host_action.copy_(action)
        ended = {episode.env: episode for episode in environments.step() if episode.env in wanted} | ended
        for key, sums in info_sums.items():
            sums += environments.buffers.info[key]
        after_step()
        if len(ended) == len(wanted):
            break
        staging.receive()
        for rows in state.values():  # also where a life ends but the game goes on
            rows[staging.terminated | staging.truncated] = 0
    return ended
