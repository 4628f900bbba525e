"""A task whose legal actions change at every step."""

from typing import Any

import gymnasium
import numpy as np

from ...spaces import MASK
from ..wrappers import Step


class CardPicking(gymnasium.Env):
    """Take `picks` cards, one a step, from a shuffled row with values from 0 to 1. Each pays its value.

    Taken cards keep showing their value, and only the mask forbids them: taking one again raises. With the defaults,
    chance scores 2 and the best play 22/7.
    """

    def __init__(self, cards: int = 8, picks: int = 4) -> None:
        if not 0 < picks <= cards:
            raise ValueError("picks must be between 1 and cards")
        self.deck, self.picks = np.linspace(0, 1, cards, dtype=np.float32), picks
        self.observation_space = gymnasium.spaces.Dict(
            {
                "values": gymnasium.spaces.Box(0, 1, (cards,)),
                "taken": gymnasium.spaces.Box(0, 1, (1,)),
                MASK: gymnasium.spaces.MultiBinary(cards),
            }
        )
        self.action_space = gymnasium.spaces.Discrete(cards)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.values = self.np_random.permutation(self.deck)
        self.free = np.ones(len(self.deck), np.int8)
        self.taken = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        if not self.free[action]:
            raise ValueError(f"card {action} is already taken")
        self.free[action] = 0
        self.taken += 1
        return self._observe(), float(self.values[action]), self.taken == self.picks, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        taken = np.array([self.taken / self.picks], np.float32)
        return {"values": self.values.copy(), "taken": taken, MASK: self.free.copy()}
