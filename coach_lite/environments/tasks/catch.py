"""A pixel task that takes minutes rather than days."""

from typing import Any

import gymnasium
import numpy as np

from ..wrappers import Step


class Catch(gymnasium.Env):
    """Move the paddle left or right, or keep it still, to be under the falling ball. A catch pays 1 and a miss -1.

    The observation is a square greyscale image, `cells * cell_pixels` wide. One frame shows the whole state.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, cells: int = 6, cell_pixels: int = 6, render_mode: str | None = None) -> None:
        self.cells, self.cell_pixels, self.render_mode = cells, cell_pixels, render_mode
        self.observation_space = gymnasium.spaces.Box(0, 255, (cells * cell_pixels,) * 2, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.height = 0
        self.ball, self.paddle = self.np_random.integers(self.cells, size=2).tolist()
        return self._draw(), {}

    def step(self, action: Any) -> Step:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), self.cells - 1)
        self.height += 1
        if self.height < self.cells - 1:
            return self._draw(), 0.0, False, False, {}
        caught = self.ball == self.paddle
        return self._draw(), 1.0 if caught else -1.0, True, False, {"is_success": caught}

    def render(self) -> Any:
        return np.stack([self._draw()] * 3, axis=-1)

    def _draw(self) -> np.ndarray:
        image = np.zeros((self.cells, self.cell_pixels) * 2, np.uint8)
        image[-1, :, self.paddle] = 128
        image[self.height, :, self.ball] = 255
        return image.reshape(self.cells * self.cell_pixels, -1)
