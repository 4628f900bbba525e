"""Refuses observations that vary by too little for their size, since filters and networks read them as float32."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..spaces import Leaf, Spaces
from .arrays import shaped_numbers

_LOOKS_PER_VERDICT = 256
_LOOKS_FOR_A_CLOCK = 4096  # until then, a value that only rises or only falls is not judged
_LOOKS_PER_TURN = 16
_PAUSE = 127  # a prime, so that the looks fall on all the steps of an episode
LARGE = 1024.0  # below this, float32 rounds by less than `NEGLIGIBLE`
NEGLIGIBLE = 1e-4  # the smallest deviation that a normalisation filter scales up
LARGEST_LOSS = 0.05
"""The deviation of the rounding error, as a share of the value's own. At this, one sign in 30 is lost."""


class PrecisionCheck:
    """Looks at observations as the environments gave them, in each environment in turn and throughout a run.

    It looks at every step at first, and later so seldom that it costs nothing. A verdict rests on all the looks so far.
    """

    def __init__(self, spaces: Spaces) -> None:
        self._keys = {key: _Rounding(leaf) for key, leaf in spaces.observations.items() if not leaf.categorical}
        self._looks = 0
        self.steps_to_next_look = 1
        """The environments count this down."""

    def begin_look(self, environments: int) -> int:
        """Plan the look after this one, and return which of the environments is to show its next observation."""
        has_large_values = any(rounding.count for rounding in self._keys.values())
        first_looks = _LOOKS_FOR_A_CLOCK if has_large_values else _LOOKS_PER_VERDICT
        self.steps_to_next_look = 1 if self._looks < first_looks else _PAUSE
        return self._looks // _LOOKS_PER_TURN % environments

    def add(self, observation: Any) -> None:
        """Take an observation that the agent is to act on."""
        same_environment = self._looks % _LOOKS_PER_TURN > 0
        self._looks += 1
        for key, rounding in self._keys.items():
            value = shaped_numbers(f"the observation {key!r}", rounding.leaf.pick(observation), rounding.leaf.shape)
            if not np.can_cast(value.dtype, np.float32):
                rounding.add(value, same_environment)
            if self._looks % _LOOKS_PER_VERDICT == 0:
                rounding.judge(key)

    def state(self) -> dict[str, np.ndarray]:
        """What it has seen, so that a resumed run comes to the verdicts of an unbroken one."""
        state = {"precision_looks": np.array([self._looks, self.steps_to_next_look])}
        for key, rounding in self._keys.items():
            if rounding.count:
                state |= {f"precision.{key}.{name}": np.array(getattr(rounding, name), ndmin=1) for name in _SAVED}
        return state

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Go on from a state of the environments that includes this check's."""
        self._looks, self.steps_to_next_look = state["precision_looks"].tolist()
        for key, rounding in self._keys.items():
            if f"precision.{key}.count" in state:
                for name in _SAVED:
                    setattr(rounding, name, state[f"precision.{key}.{name}"].copy())
                rounding.count = state[f"precision.{key}.count"].item()


_SAVED = ("count", "origin", "previous", "sums", "squares", "rose", "fell")


class _Rounding:
    """For each element of a key, how much it varies and how much of that float32 loses."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.count = leaf, 0

    def add(self, value: np.ndarray, same_environment: bool) -> None:
        """Count a value, once the key has had a large one. `same_environment` is relative to the value before."""
        if not self.count and not (np.abs(value) > LARGE).any():
            return
        exact = value.astype(np.float64).ravel()
        with np.errstate(all="ignore"):  # what is not finite has a check of its own
            pair = np.stack([exact, exact - exact.astype(np.float32)])
            if not self.count:
                self.origin, self.previous = pair, exact  # sums about a near origin keep their precision
                self.sums, self.squares = np.zeros((2, *pair.shape))
                self.rose, self.fell = np.zeros((2, exact.size), bool)
            self.sums += pair - self.origin
            self.squares += (pair - self.origin) ** 2
        if same_environment:
            self.rose |= exact > self.previous
            self.fell |= exact < self.previous
        self.previous = exact
        self.count += 1

    def judge(self, key: str) -> None:
        """Refuse the key if an element has lost too much."""
        if self.count < _LOOKS_PER_VERDICT / 2:
            return
        spread, error = np.sqrt(np.maximum(self.squares / self.count - (self.sums / self.count) ** 2, 0))
        lost = error > np.maximum(LARGEST_LOSS * spread, NEGLIGIBLE)
        if self.count < _LOOKS_FOR_A_CLOCK:
            lost &= self.rose & self.fell  # a clock or a total is still widening its range
        if lost.any():
            index = lost.argmax()
            size = self.origin[0, index]
            place = f" at {[int(axis) for axis in np.unravel_index(index, self.leaf.shape)]}" * (self.leaf.size > 1)
            raise InputError(
                f"the observation {key!r}{place} {describe_variation(spread[index], size)}. Filters and networks read"
                f" float32, so they would miss that variation. Subtract {size:.6g} from it in the environment or in a"
                " wrapper. If the variation does not matter, return float32 yourself."
            )


def describe_variation(variation: float, size: float) -> str:
    """How much a value of this size varies, beside what float32 can resolve there."""
    step = abs(np.spacing(np.float32(size)))
    return f"varies by about {variation:.3g} around {size:.6g}, where float32 has steps of {step:.3g}"
