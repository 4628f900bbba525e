"""Controllers for the small tasks on which the shipped presets make their data."""

import math

import numpy as np


def cart_pole_expert(observation: np.ndarray) -> int:
    """Pushes towards where the pole is falling, with a little regard for the cart."""
    return int(observation @ (0.05, 0.3, 3.0, 1.0) > 0)


def pendulum_expert(observation: np.ndarray) -> float:
    """Pumps in the energy of the upright position, then holds the pendulum there."""
    cos, sin, speed = observation.tolist()
    hold, pump = -10 * math.atan2(sin, cos) - 2 * speed, speed * (15 * (1 - cos) - speed**2 / 2)
    return min(max(hold if cos > 0.85 else pump, -2.0), 2.0)


def junction_expert(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Heads for the exit that the command names."""
    angle = math.pi / 2 * (2 - int(observation["high_level_command"]))
    return np.clip(4 * (np.array([math.cos(angle), math.sin(angle)]) - observation["position"]), -1, 1)
