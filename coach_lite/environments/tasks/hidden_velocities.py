"""Turns CartPole into a task that needs memory."""

import gymnasium
import numpy as np


class HideVelocities(gymnasium.ObservationWrapper):
    """Leaves only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box) or space.shape != (4,):
            raise ValueError(f"HideVelocities is for CartPole's four numbers, but the observation is {space}")
        self.observation_space = gymnasium.spaces.Box(space.low[::2], space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]
