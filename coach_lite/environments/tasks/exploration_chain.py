"""The chain from "Deep Exploration via Bootstrapped DQN" (Osband et al., 2016)."""

from typing import Any

import gymnasium
import numpy as np

from ..wrappers import Step


class ExplorationChain(gymnasium.Env):
    """Walk left or right from the second state. Staying at the near end pays 0.001, and at the far end 1.

    An episode has `chain_length + 8` steps, so the best return is 10. The observation is a thermometer code.
    """

    near_reward = 0.001

    def __init__(self, chain_length: int = 20) -> None:
        if chain_length < 3:
            raise ValueError("chain_length must be at least 3")
        self.last = chain_length - 1
        self.max_steps = chain_length + 8
        self.codes = np.tri(chain_length, dtype=np.float32)
        self.observation_space = gymnasium.spaces.Box(0, 1, (chain_length,))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.steps = 1, 0
        return self.codes[self.position].copy(), {}

    def step(self, action: Any) -> Step:
        self.steps += 1
        target = self.position + (1 if action else -1)
        reward = self.near_reward if target < 0 else 1.0 if target > self.last else 0.0
        self.position = min(max(target, 0), self.last)
        return self.codes[self.position].copy(), reward, False, self.steps >= self.max_steps, {}


class SparseChain(ExplorationChain):
    """A chain of 40 states that pays nothing but at its far end."""

    near_reward = 0.0

    def __init__(self) -> None:
        super().__init__(chain_length=40)
