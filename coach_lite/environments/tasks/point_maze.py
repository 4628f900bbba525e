"""A long way to a sparse goal, on which to compare hierarchies with flat agents."""

from typing import Any

import gymnasium
import numpy as np

from ..wrappers import Step


class PointMaze(gymnasium.Env):
    """A point starts in the lower half of a square, and its goal lies in the upper half. A step away from it pays -1.

    A wall runs between the halves, from the left edge to x = `wall_end`. The action is the velocity.
    """

    def __init__(self, speed: float = 0.025, radius: float = 0.1, wall_end: float = 0.5, max_steps: int = 200) -> None:
        self.speed, self.radius, self.wall_end, self.max_steps = speed, radius, wall_end, max_steps
        self.action_space = square = gymnasium.spaces.Box(-1, 1, (2,))
        self.observation_space = gymnasium.spaces.Dict({"achieved_goal": square, "desired_goal": square})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        self.place = self.np_random.uniform((-1, -1), (1, -self.radius)).astype(np.float32)
        self.goal = self.np_random.uniform((-1, self.radius), (1, 1)).astype(np.float32)
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.steps += 1
        moves = zip(self.place.tolist(), np.asarray(action).tolist(), strict=True)
        x, y = (_within_one(place + self.speed * _within_one(velocity)) for place, velocity in moves)
        if x < self.wall_end and (y < 0) != (self.place[1] < 0):  # it slides along the wall
            y = self.place[1]
        self.place = np.array([x, y], np.float32)
        solved = bool(self.compute_terminated(self.place, self.goal, None))
        return self._observe(), solved - 1.0, solved, self.steps >= self.max_steps, {"is_success": solved}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        gap = achieved_goal - desired_goal
        return np.hypot(gap[..., 0], gap[..., 1]) <= self.radius

    def _observe(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal.copy()}


def _within_one(value: float) -> float:
    return min(max(value, -1.0), 1.0)
