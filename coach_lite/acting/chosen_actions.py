"""A policy's own actions, without exploration: in logged states, or while it is being recorded."""

import numpy as np
import torch

from ..data.logged import Arrays, LoggedData
from ..data.recorder import Act
from .policy import Policy

_NUMBERS_AT_ONCE, _MOST_ROWS = 2**22, 8192


@torch.no_grad()
def choices_in(policy: Policy, data: LoggedData) -> np.ndarray:
    """The discrete action at each step. A policy that remembers is taken through each episode from its start."""
    starts, lengths = data.starts, data.lengths
    if not policy.initial_state(1):
        starts, lengths = np.arange(len(data)), np.ones(len(data), np.int64)
    choices, longest_first = np.zeros(len(data), np.int64), np.argsort(-lengths, kind="stable")
    width = sum(leaf.size for leaf in data.spaces.observations.values())
    count = min(max(_NUMBERS_AT_ONCE // width, 1), _MOST_ROWS)
    for episodes in np.split(longest_first, range(count, len(lengths), count)):
        state = policy.initial_state(len(episodes))
        for age in range(lengths[episodes[0]]):
            is_running = lengths[episodes] > age
            running = episodes[is_running]
            rows = starts[running] + age
            raw = {key: torch.from_numpy(array[rows]).to(policy.device) for key, array in data.observation.items()}
            action, state = policy(raw, {name: tensor[: len(rows)] for name, tensor in state.items()})
            choices[rows] = action[:, 0].numpy(force=True)
    return choices


def acting(policy: Policy, num_envs: int) -> Act:
    """The policy as a function of arrays, which remembers each environment's episode."""
    state = policy.initial_state(num_envs)

    @torch.no_grad()
    def act(observation: Arrays, starting: np.ndarray) -> np.ndarray:
        for rows in state.values():
            rows[torch.tensor(starting)] = 0
        action, next_state = policy({key: torch.tensor(rows) for key, rows in observation.items()}, state)
        state.update(next_state)
        return action.numpy()

    return act
