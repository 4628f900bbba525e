"""A task in which the right action depends on a command."""

from typing import Any

import gymnasium
import numpy as np

from ..wrappers import Step

_EXITS = np.array([[-1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])


class Junction(gymnasium.Env):
    """Steer a point to the left, far or right exit, as the command 0, 1 or 2 says. That pays 1, and another -1."""

    def __init__(self, most_steps: int = 30) -> None:
        self.most_steps, spaces = most_steps, gymnasium.spaces
        self.observation_space = spaces.Dict(position=spaces.Box(-2, 2, (2,)), high_level_command=spaces.Discrete(3))
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform((-0.3, -1), (0.3, -0.5))
        self.command, self.steps = int(self.np_random.integers(3)), 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.position, self.steps = (self.position + 0.15 * np.asarray(action)).clip(-2, 2), self.steps + 1
        reached = np.linalg.norm(_EXITS - self.position, axis=1) < 0.2
        reward = 2.0 * reached[self.command] - reached.any()
        return self._observe(), reward, bool(reached.any()), self.steps >= self.most_steps, {"is_success": reward > 0}

    def _observe(self) -> dict[str, Any]:
        return {"position": self.position.astype(np.float32), "high_level_command": self.command}
