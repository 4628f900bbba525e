"""Gives MuJoCo's runners a cost, in the manner of Safety-Gymnasium's velocity tasks."""

from typing import Any

import gymnasium

from ..wrappers import Step


class SpeedLimit(gymnasium.Wrapper):
    """Sets `info["cost"]` to 1 in each step whose `info["x_velocity"]` is above `limit`, and otherwise to 0."""

    def __init__(self, env: gymnasium.Env, limit: float) -> None:
        super().__init__(env)
        self.limit = limit

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info | {"cost": float(info["x_velocity"] > self.limit)}
