"""Logs what a policy does in an environment, with the chance that it had of doing so."""

from collections.abc import Callable

import numpy as np

from ..environments.base import Environments
from ..errors import InputError
from ..spaces import MASK, ActionSpace
from .logged import Arrays, LoggedData

Act = Callable[[Arrays, np.ndarray], np.ndarray]
"""Action rows for a batch of observations, given which of them start an episode."""


def softened(choice: np.ndarray, options: int, epsilon: float, mask: np.ndarray | None) -> np.ndarray:
    """[rows, options]: the probabilities of a policy that swaps its choice for any legal one with chance `epsilon`."""
    legal = np.ones((len(choice), options)) if mask is None else mask
    chances = epsilon * legal / legal.sum(1, keepdims=True)
    chances[np.arange(len(choice)), choice.astype(np.int64)] += 1 - epsilon
    return chances


def record_steps(environments: Environments, act: Act | None, steps: int, epsilon: float, seed: int) -> LoggedData:
    """At least `steps` steps, each uniformly random with chance `epsilon`. Episodes still running then are cut off."""
    buffers, space, count = environments.buffers, environments.spaces.actions, environments.num_envs
    if environments.takes_filler_steps:
        raise InputError("this vector environment takes filler steps, which would be recorded. Give a single one.")
    if epsilon and not space.bounded.all():
        raise InputError("a random action needs finite bounds, which these actions lack. Set epsilon to 0.")
    generator, length = np.random.default_rng(seed), -(-steps // count)
    observation = {
        key: np.zeros((count, length, *rows.shape[1:]), rows.dtype) for key, rows in buffers.observation.items()
    }
    intended, action = np.zeros((2, count, length, space.width))
    reward, done = np.zeros((count, length), np.float32), np.ones((count, length + 1), bool)
    ends: dict[tuple[int, int], tuple[bool, Arrays]] = {}
    environments.reset()
    for time in range(length):
        for key, rows in buffers.observation.items():
            observation[key][:, time] = rows
        if act:
            intended[:, time] = act(buffers.observation, done[:, time])
        buffers.action[:] = intended[:, time]
        if (random := generator.random(count) < epsilon).any():
            buffers.action[random] = uniform_rows(space, buffers.observation.get(MASK), count, generator)[random]
        action[:, time] = buffers.action
        environments.step()
        reward[:, time], done[:, time + 1] = (
            buffers.reward,
            buffers.terminated | buffers.truncated | (time == length - 1),
        )
        for env in np.flatnonzero(done[:, time + 1]).tolist():
            final = {key: rows[env].copy() for key, rows in buffers.next_observation.items()}
            ends[env, time] = bool(buffers.terminated[env]), final
    terminated, finals = zip(*(ends[place] for place in sorted(ends)), strict=True)
    observation = {key: array.reshape(-1, *array.shape[2:]) for key, array in observation.items()}
    chances = (
        softened(intended.ravel(), space.choices[0], epsilon, observation.get(MASK)) if space.is_discrete else None
    )
    return LoggedData(
        environments.spaces,
        observation,
        action.reshape(-1, space.width),
        reward.ravel(),
        lengths=np.diff(np.flatnonzero(done[:, 1:]), prepend=-1),
        terminated=np.array(terminated),
        final_observation={key: np.stack([final[key] for final in finals]) for key in observation},
        has_final=np.ones(len(ends), bool),
        probability=None if chances is None else chances[np.arange(len(chances)), action.ravel().astype(np.int64)],
        all_probabilities=chances,
    )


def uniform_rows(space: ActionSpace, mask: np.ndarray | None, rows: int, generator: np.random.Generator) -> np.ndarray:
    """Action rows, each drawn uniformly from those that its mask allows."""
    draws = (1 + generator.random((rows, sum(space.choices)))) * (True if mask is None else mask)
    choices = [part.argmax(1) for part in np.split(draws, np.cumsum(space.choices, dtype=int), 1)[:-1]]
    return np.column_stack([generator.uniform(space.low, space.high, (rows, space.dimensions)), *choices])
