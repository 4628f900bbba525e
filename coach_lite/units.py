"""Durations. Their types keep steps, episodes and updates from being confused."""

from typing import Any, Self

import pydantic
from pydantic import NonNegativeInt, PrivateAttr

from .parameters import Parameters, is_number


def is_count(value: Any) -> bool:
    """Whether it is a whole number from 0, which may be written as 1e5."""
    return is_number(value) and value >= 0 and not value % 1


class Duration(Parameters):
    """A length of training or evaluation. Its subclass gives the unit.

    A setting also takes a plain number. That is in the first unit that the setting lists, unless it stands in the
    place of `EnvironmentSteps` or `TrainingSteps`, whose unit it then keeps.
    """

    positional = True

    num_steps: NonNegativeInt
    """How many of the unit."""
    _was_plain: bool = PrivateAttr(False)
    """Whether it was given as a number. A run on logged data takes that for updates."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Duration) and type(self) is type(other) and vars(self) == vars(other)

    def revalidated(self) -> Self:
        """A copy that still knows whether it was given as a number."""
        copy = super().revalidated()
        copy._was_plain = self._was_plain
        return copy

    def replaced_by(self, value: Any) -> Any:
        """A count keeps this unit. Any other number is left for the setting to refuse."""
        return self._counting(value) if is_count(value) else value

    @classmethod
    def _counting(cls, number: Any) -> "Duration":
        duration = (EnvironmentSteps if cls is Duration else cls)(num_steps=number)
        duration._was_plain = True
        return duration

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _take_number(cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, dict | Parameters):
            return validate(value)
        if not is_count(value):
            raise ValueError("Input should be a whole number from 0, or a duration")
        return cls._counting(value)


class EnvironmentSteps(Duration):
    """Environment steps, summed over all environments."""


class EnvironmentEpisodes(Duration):
    """Finished episodes, summed over all environments."""

    def replaced_by(self, value: Any) -> Any:
        """Nobody who writes `improve_steps = 5000` means episodes, so the setting decides."""
        return value


class TrainingSteps(Duration):
    """Gradient updates."""
