"""The Gymnasium wrappers that settings turn on."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from .capabilities import usable_reward
from .returns import read_info, read_reset
from .step_info import read_entry

Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class Transparent(gymnasium.Wrapper):
    """A wrapper that the user did not ask for. Theirs can read and set `self.env.name` as if it were not there."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "env" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return self.env.set_wrapper_attr(name, value, force=force)


class Score:
    """The true score of an environment's running game: its own rewards, or what wrappers make of unusable ones."""

    def __init__(self) -> None:
        self.total = 0.0
        self.games = 0
        self.awaits_repair = False
        """Whether this step's reward has not been a number yet."""


class Scorekeeper(Transparent):
    """Sits beneath the wrappers that may change rewards or end an episode early, and keeps the true score."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._score = Score()

    @property
    def kept_score(self) -> Score:
        """The score. Its name is unusual, so that it hides no attribute of the environment."""
        return self._score

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._score.total, self._score.awaits_repair = 0.0, False
        self._score.games += 1
        return read_reset(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if (number := usable_reward(reward)) is None:
            self._score.awaits_repair = True
        else:
            self._score.total += number
        return observation, reward, terminated, truncated, info if type(info) is dict else read_info(info)


class RepairWatcher(Transparent):
    """Sits above a wrapper. If that is the first to make a number of a step's reward, the number is scored."""

    def __init__(self, env: gymnasium.Env, keeper: Scorekeeper) -> None:
        super().__init__(env)
        self._score = keeper.kept_score

    def step(self, action: Any) -> Step:
        score = self._score
        before = score.total
        result = self.env.step(action)
        if score.awaits_repair and (number := usable_reward(result[1])) is not None:
            score.total, score.awaits_repair = before + number, False
        return result


class FrameSkip(gymnasium.Wrapper):
    """Repeats each action and sums the rewards, which may be vectors that a later wrapper weighs.

    The info is the last frame's, but with a sum under each key of `summed_info`.
    """

    def __init__(self, env: gymnasium.Env, frames: int, summed_info: tuple[str, ...] = ()) -> None:
        super().__init__(env)
        self.frames, self.summed_info = frames, summed_info

    def step(self, action: Any) -> Step:
        total: Any = 0.0
        sums: dict[str, float] = {}
        for _ in range(self.frames):
            observation, reward, terminated, truncated, info = self.env.step(deepcopy(action))  # it may edit one
            number = usable_reward(reward)
            total = total + (np.asarray(reward, float) if number is None else number)
            for key in self.summed_info:
                if key in read_info(info):  # else a later wrapper adds it, or the runner refuses the step
                    sums[key] = sums.get(key, 0.0) + read_entry(info, key)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, {**read_info(info), **sums} if sums else info
