"""Every random stream of a run comes from its one seed."""

import ctypes
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np
import torch


class Stream(IntEnum):
    """What a stream is for."""

    WEIGHTS = 0
    TRAINING = 1
    ENVIRONMENTS = 2
    EVALUATION = 3
    FINAL_EVALUATION = 4
    RECORDING = 5
    UNITS = 6


def stream(seed: int, purpose: Stream, *more: int) -> np.random.SeedSequence:
    """The stream of a run's seed for this purpose. Further numbers give streams that are independent of it."""
    return np.random.SeedSequence(seed, spawn_key=(int(purpose), *more))


def seed_globals(sequence: np.random.SeedSequence, device: torch.device) -> None:
    """Seed torch, and also NumPy's and Python's global streams, which users' components may draw from."""
    for_torch, for_numpy, for_python = sequence.generate_state(3).tolist()
    _generator(torch.device("cpu")).manual_seed(for_torch)
    _generator(device).manual_seed(for_torch)
    np.random.seed(for_numpy)
    random.seed(for_python)


def global_state(device: torch.device) -> dict[str, Any]:
    """The state of those streams, fit for JSON."""
    name, keys, *rest = np.random.get_state()
    states = {where.type: _generator(where).get_state().numpy().tobytes().hex() for where in {_CPU, device}}
    return {"torch": states, "numpy": [name, np.asarray(keys).tolist(), *rest], "python": random.getstate()}


def restore_global_state(state: dict[str, Any], device: torch.device) -> None:
    """Put back what `global_state` gave."""
    for where in {_CPU, device}:
        if saved := state["torch"].get(where.type):
            _generator(where).set_state(torch.frombuffer(bytearray.fromhex(saved), dtype=torch.uint8))
    np.random.set_state(tuple(state["numpy"]))
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))


@contextmanager
def apart(sequence: np.random.SeedSequence, device: torch.device) -> Iterator[None]:
    """Draw from `sequence` within the block, and leave the global streams as they were."""
    before = global_state(device)
    seed_globals(sequence, device)
    try:
        yield
    finally:
        restore_global_state(before, device)


def drawing_spare_weights() -> AbstractContextManager[None]:
    """For building networks whose weights are replaced or unused, without disturbing the global streams."""
    return apart(stream(0, Stream.WEIGHTS), torch.device("cpu"))


class RandomStreams:
    """States of its own for torch's, NumPy's and Python's global generators, which are in use within a `with` block.

    Blocks may be nested. Entering and leaving costs about 20 microseconds, and nothing within a block of the same
    streams, so a loop over many steps is best put in one.
    """

    _in_use: ClassVar["RandomStreams | None"] = None
    """Whose states the generators hold. None stands for the rest of the program."""

    def __init__(self, device: torch.device) -> None:
        self._generators = {_generator(_CPU), _generator(device)}
        self._torch = {generator: generator.get_state() for generator in self._generators}
        self._numpy, self._python = _NumpyState(np.random.MT19937(0)), random.getstate()
        self._outer: list[RandomStreams | None] = []

    @property
    def in_use(self) -> bool:
        """Whether the innermost block is one of these streams."""
        return RandomStreams._in_use is self

    def __enter__(self) -> Self:
        outer = RandomStreams._in_use
        self._outer.append(outer)
        if outer is not self:
            (outer or _PROGRAM)._hand_over(self)
            RandomStreams._in_use = self
        return self

    def __exit__(self, *exception: object) -> None:
        outer = self._outer.pop()
        if outer is not self:
            self._hand_over(outer or _PROGRAM)
            RandomStreams._in_use = outer

    def _hand_over(self, successor: "RandomStreams") -> None:
        for generator in self._generators | successor._generators:
            self._torch[generator] = generator.get_state()
            if generator in successor._torch:
                generator.set_state(successor._torch[generator])
        self._numpy.take()
        successor._numpy.put_back()
        self._python = random.getstate()
        random.setstate(successor._python)


class _NumpyState:
    """Exchanges NumPy's bit generator, which is quick, but drops the spare half of a pair of normal numbers.

    Reading that takes 40 microseconds, so it is only read if there was one before, or something has been drawn.
    """

    def __init__(self, bits: np.random.BitGenerator) -> None:
        self._bits, self._words = bits, b""
        self._with_spare: Any = None

    def take(self) -> None:
        self._bits = bits = np.random.mtrand.get_bit_generator()
        words = ctypes.string_at(bits.ctypes.state_address, _MT_BYTES) if type(bits) is np.random.MT19937 else b""
        if self._with_spare or not words or words != self._words:
            state: Any = np.random.get_state(legacy=False)
            self._words, self._with_spare = words, state if state["has_gauss"] else None

    def put_back(self) -> None:
        np.random.mtrand.set_bit_generator(self._bits)
        if self._with_spare:
            np.random.set_state(self._with_spare)


_CPU = torch.device("cpu")
_MT_BYTES = 4 * 625  # the Mersenne twister's 624 words, and its position among them


def _generator(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index or 0]


_PROGRAM = RandomStreams(_CPU)
