"""Bit flipping, from "Hindsight Experience Replay" (Andrychowicz et al., 2017)."""

from typing import Any

import gymnasium
import numpy as np

from ..wrappers import Step


class BitFlip(gymnasium.Env):
    """Flip one bit a step until the bits equal the goal. Every other step pays -1, so chance alone rarely finds it."""

    def __init__(self, bit_length: int = 20, max_steps: int | None = None) -> None:
        self.bit_length = bit_length
        self.max_steps = bit_length if max_steps is None else max_steps
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = gymnasium.spaces.Dict({key: gymnasium.spaces.Box(0, 1, (bit_length,)) for key in keys})
        self.action_space = gymnasium.spaces.Discrete(bit_length)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        self.bits = self.goal = np.zeros(0, np.float32)
        while np.array_equal(self.bits, self.goal):
            self.bits, self.goal = self.np_random.integers(2, size=(2, self.bit_length)).astype(np.float32)
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.steps += 1
        self.bits[action] = 1 - self.bits[action]
        solved = self.bits.tobytes() == self.goal.tobytes()
        return self._observe(), solved - 1.0, solved, self.steps >= self.max_steps, {"is_success": solved}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return np.all(achieved_goal == desired_goal, axis=-1)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}
