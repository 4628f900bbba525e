"""A task with a cost beside its reward."""

import math
from typing import Any

import gymnasium
import numpy as np

from ..wrappers import Step

_STEPS = 100
_LAP = 20.0


class TownRoad(gymnasium.Env):
    """Drive round a ring road for 100 steps. Each pays the speed, and `info["cost"]` is the noise heard in town.

    The noise is the square of the speed, on the half of the road that lies in the town. Full throttle earns 96 at a
    cost of about 47.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (3,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.speed, self.steps = self.np_random.uniform(0, _LAP), 0.0, 0
        return self._observation(), {}

    def step(self, action: Any) -> Step:
        self.steps += 1
        wanted_speed = (min(max(float(action[0]), -1), 1) + 1) / 2
        self.speed += 0.2 * (wanted_speed - self.speed)
        self.place = (self.place + self.speed) % _LAP
        cost = self.speed**2 if self.place < _LAP / 2 else 0.0
        return self._observation(), self.speed, False, self.steps >= _STEPS, {"cost": cost}

    def _observation(self) -> np.ndarray:
        angle = 2 * math.pi * self.place / _LAP
        return np.array([math.sin(angle), math.cos(angle), self.speed], np.float32)
