"""Gives an environment streams of its own in NumPy's, Python's and torch's global generators, and in its spaces.

What it draws from them then depends on its seed alone, and not on what else runs in its process.
"""

import importlib
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from .capabilities import layers
from .code_survey import CodeSurvey, attributes_of

NUMPY, PYTHON, TORCH, TORCH_IF_LOADED = "numpy", "random", "torch", "torch, if it is loaded"
SPACES = "spaces"
USUAL_GENERATORS = NUMPY, PYTHON, TORCH_IF_LOADED
_HARMLESS_PACKAGES = {"numpy", "scipy", "mujoco", "Box2D", "cv2", "pygame", "PIL", "matplotlib", "typing_extensions"}
"""They draw from neither Python's generator nor torch's."""


class Occasion(IntEnum):
    """When the streams are seeded."""

    MAKING = 0
    RESET = 1
    CALL = 2


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


def generators_in_use(survey: CodeSurvey) -> list[str]:
    """Those that the code might draw from. Exchanging Python's stream costs as much as three CartPole steps."""
    if not survey.has_unknown_code:
        return []
    others = survey.packages - _HARMLESS_PACKAGES - sys.stdlib_module_names - {"torch"}
    names = [NUMPY]
    if others or "random" in survey.packages:
        names.append(PYTHON)
    if others or "torch" in survey.packages:
        names.append(TORCH if "torch" in survey.packages else TORCH_IF_LOADED)
    if survey.may_sample_spaces:
        names.append(SPACES)
    return names


def _spaces_of(env: gymnasium.Env) -> list[gymnasium.Space]:
    """Each space that the environment or a wrapper holds, once. A Dict or a Tuple draws through its parts."""
    held = []
    for layer in layers(env):
        held += [layer.action_space, layer.observation_space]
        held += attributes_of(layer).values()
        for owner in type(layer).__mro__:
            held += vars(owner).values()
    return list({id(space): space for space in _simple_spaces(held)}.values())


def _simple_spaces(values: Iterable[Any]) -> Iterator[gymnasium.Space]:
    for value in values:
        kind = type(value)  # `isinstance` would run the code of a proxy
        if issubclass(kind, gymnasium.spaces.Dict):
            yield from _simple_spaces(value.values())
        elif issubclass(kind, gymnasium.spaces.Tuple):
            yield from _simple_spaces(value)
        elif issubclass(kind, gymnasium.Space) and hasattr(value, "_np_random"):
            yield value


class OwnStreams:
    """Within a `with` block, the global generators draw from these streams. Outside it they are as they were."""

    def __init__(self, names: Collection[str] = USUAL_GENERATORS, env: gymnasium.Env | None = None) -> None:
        self._generators: dict[int, _Generator] = {}
        self._states: dict[int, Any] = {}
        if NUMPY in names:  # exchanging the bit generator takes a hundredth of the time of copying its state
            legacy = np.random.mtrand
            self._generators[0] = _Generator(legacy.get_bit_generator, legacy.set_bit_generator, np.random.seed)
            self._states[0] = np.random.MT19937(0)
        if PYTHON in names:
            self._generators[1] = _Generator(random.getstate, random.setstate, random.seed)
            self._states[1] = random.getstate()
        if TORCH in names or (TORCH_IF_LOADED in names and "torch" in sys.modules):
            generator = importlib.import_module("torch").default_generator  # a worker imports it only if it must
            self._generators[2] = _Generator(generator.get_state, generator.set_state, generator.manual_seed)
            self._states[2] = generator.get_state()
        if SPACES in names and env is not None:  # a space that is a class attribute serves all the copies
            for place, space in enumerate(_spaces_of(env), start=3):
                get_state, set_state = partial(getattr, space, "_np_random"), partial(setattr, space, "_np_random")
                self._generators[place] = _Generator(get_state, set_state, space.seed)
                self._states[place] = None
        self._key: tuple[int, ...] | None = None

    def seeded(self, seed: int, occasion: Occasion, number: int = 0) -> Self:
        """Start the streams anew in the next block. A checkpoint then needs only these numbers."""
        self._key = seed, occasion, number
        return self

    def step(self, env: Any, action: Any) -> Any:
        """Step an environment with these streams, at less cost than a `with` block."""
        self._exchange()
        try:
            return env.step(action)
        finally:
            self._exchange()

    def __enter__(self) -> None:
        self._exchange()
        if self._key:
            for place, generator in self._generators.items():
                generator.seed(hash((*self._key, place)) % 2**32)  # a tuple of integers has one hash in every process
        self._key = None

    def __exit__(self, *exception: object) -> None:
        self._exchange()

    def _exchange(self) -> None:
        states = self._states
        for place, (get_state, set_state, _) in self._generators.items():
            state, states[place] = states[place], get_state()
            set_state(state)
