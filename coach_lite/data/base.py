"""What a data set is told before it is read, and how to declare the spaces of one that has no environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol

import gymnasium
import numpy as np
from pydantic import BeforeValidator, model_validator

from ..environments.base import EnvironmentParameters
from ..errors import InputError
from ..filters.base import PerDimension
from ..parameters import Count, Parameters
from ..spaces import ACTION, Leaf, Spaces, flatten_space

PathText = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]


def is_frame(given: Any) -> bool:
    return hasattr(type(given), "columns")


class DiscreteActionSpace(Parameters):
    """Says that each logged action is one choice among `num_actions`."""

    positional = True

    num_actions: Count
    """The actions are the whole numbers from 0 to one less than this."""

    def leaves(self) -> dict[str, Leaf]:
        """The space in the form that `Spaces.action_leaves` has."""
        return flatten_space(gymnasium.spaces.Discrete(self.num_actions), ACTION)


class BoxActionSpace(Parameters):
    """Says that each logged action is a vector of numbers between bounds."""

    positional = True

    shape: Count
    """The number of continuous dimensions."""
    low: PerDimension
    """The lowest action: one number for all dimensions, or one for each."""
    high: PerDimension
    """The highest action, likewise."""

    def leaves(self) -> dict[str, Leaf]:
        """The space in the form that `Spaces.action_leaves` has. Bounds that do not fit are refused."""
        low, high = np.asarray(self.low), np.asarray(self.high)
        if not {low.size, high.size} <= {1, self.shape} or (low >= high).any():
            raise self.error("low", f"and high must each hold 1 or {self.shape} numbers, with low below high.")
        return {ACTION: Leaf.box([self.shape], np.float32, low, high)}


class SpacesDefinition(Parameters):
    """What a table cannot say about its task. The names and sizes of the states come from its columns."""

    elsewhere = dict.fromkeys(("state", "goal", "reward"), "It comes from the data's columns. Leave it out.")

    action: DiscreteActionSpace | BoxActionSpace | None = None
    """None means discrete actions, counted from the data."""
    discrete_states: dict[str, Count] = {}
    """The states that are categories numbered from 0, each with how many there are."""


@dataclass(frozen=True)
class DataContext:
    spaces: Spaces | None = None
    """The spaces that the data must fit, if an environment or a trained policy has any."""
    definition: SpacesDefinition | None = None
    environment: EnvironmentParameters | None = None
    has_borrowed_settings: bool = False
    """Whether a table's settings were written for another table, so that some may not apply."""
    has_counted_actions: bool = False
    """Whether `spaces` has only the actions that an earlier table showed."""


class Dataset(Parameters):
    """A source of logged episodes. Its component is a function from these settings and a `DataContext` to them."""

    positional = True

    @model_validator(mode="before")
    @classmethod
    def _refuse_bare_data(cls, given: Any) -> Any:
        if isinstance(given, str | Path) or (is_frame(given) and not isinstance(given, Dataset)):
            shown = "frame" if is_frame(given) else repr(str(given))
            raise InputError(f"must be a data set. For a table, give TableDataset({shown}).")
        return given


class TableSettings(Protocol):
    """What the data sets that are tables have in common."""

    is_episodic: bool
    max_episode_steps: int | None
    columns: dict[str, str | None]

    def refuse_changed(self, *fields: str, because: str) -> None: ...
