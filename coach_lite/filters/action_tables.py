"""Action filters that give the agent one discrete choice among the rows of a table."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from ..errors import InputError
from ..parameters import Count
from ..spaces import ActionSpace
from .base import ROUNDING, ActionFilter, ActionTransform, FromArray

MOST_OPTIONS = 2**20


class _TableFilter(ActionFilter):
    path = "ActionTable"

    def table(self, actions: ActionSpace) -> np.ndarray:
        """One row of `actions` for each of the agent's options."""
        raise NotImplementedError

    def _limit(self, field: str, counts: Sequence[int]) -> None:
        if math.prod(map(int, counts)) > MOST_OPTIONS:
            raise self.error(field, f"makes more than {MOST_OPTIONS:,} actions. Use fewer, or another kind of agent.")


def _combinations(options: Sequence[np.ndarray]) -> np.ndarray:
    """Every way to take one value from each array. The last array varies fastest."""
    rows = np.zeros((1, 0))
    for values in options:
        rows = np.column_stack([rows.repeat(len(values), 0), np.tile(values, len(rows))])
    return rows


class ActionTable(ActionTransform):
    table: Tensor

    def __init__(self, params: _TableFilter, actions: ActionSpace) -> None:
        table = params.table(actions)
        super().__init__(params, ActionSpace(choices=(len(table),)))
        self.changes_choices = not (actions.is_discrete and np.array_equal(table[:, 0], range(actions.choices[0])))
        self.hold("table", table, torch.float64)

    def forward(self, action: Tensor) -> Tensor:
        return self.table.index_select(0, action[:, 0].long())

    def to_agent(self, action: Tensor) -> Tensor:
        # Logs repeat few actions many times, so each distinct one is looked up once.
        distinct, places = np.unique(action.cpu().numpy(), axis=0, return_inverse=True)
        rows, table = torch.from_numpy(distinct), self.table.cpu()
        batches = rows.split(max(1, 2**22 // len(table)))
        nearest = torch.cat([torch.cdist(batch, table, p=math.inf).argmin(1) for batch in batches])
        if not (found := torch.isclose(rows, table[nearest], ROUNDING, ROUNDING).all(1)).all():
            raise InputError(
                f"the logged action {rows[~found][0].tolist()} is not among the {len(table)} that {self.name} offers."
                " Correct the data or the action filters."
            )
        return nearest[torch.from_numpy(places.ravel()), None].to(action)


class _Binned(_TableFilter):
    num_bins_per_dimension: Annotated[Count | list[Count], FromArray]
    """The number of bins: one for all dimensions, or one for each."""
    force_int_bins: bool = False
    """Whether to round the values down to whole numbers within the bounds."""

    def _grid(self, low: float, high: float, points: int) -> np.ndarray:
        if not self.force_int_bins:
            return np.linspace(low, high, points)
        if math.floor(high) - math.ceil(low) + 1 < points:
            raise self.error("num_bins_per_dimension", f"needs {points} whole numbers in {low:g}..{high:g}. Use fewer.")
        return np.floor(np.linspace(math.ceil(low), math.floor(high), points).round(9))


class BoxDiscretization(_Binned):
    """Offers every combination of evenly spaced values, both bounds included, and of any discrete choices."""

    def table(self, actions: ActionSpace) -> np.ndarray:
        self.require_bounded(actions)
        bins = self.per_dimension("num_bins_per_dimension", actions.dimensions)
        varies = actions.low < actions.high
        if (bins[varies] < 2).any():
            raise self.error("num_bins_per_dimension", "must be 2 or more, to include both bounds.")
        bins = np.where(varies, bins, 1)
        self._limit("num_bins_per_dimension", [*bins, *actions.choices])
        return _combinations([*map(self._grid, actions.low, actions.high, bins), *map(np.arange, actions.choices)])


class AttentionDiscretization(_Binned):
    """Offers the cells of a grid, where an action is a window: its lower corner, then its upper corner."""

    def table(self, actions: ActionSpace) -> np.ndarray:
        self.require_bounded(actions)
        axes = actions.dimensions // 2
        low, high = actions.low[:axes], actions.high[:axes]
        if actions.choices or not np.array_equal([low, high], [actions.low[axes:], actions.high[axes:]]):
            raise self.error("", "needs a Box of two corners with the same bounds. Use BoxDiscretization otherwise.")
        bins = self.per_dimension("num_bins_per_dimension", axes)
        self._limit("num_bins_per_dimension", list(bins))
        edges = list(map(self._grid, low, high, bins + 1))
        return np.hstack([_combinations([edge[:-1] for edge in edges]), _combinations([edge[1:] for edge in edges])])


class PartialDiscreteActionSpaceMap(_TableFilter):
    """Offers a list of actions."""

    target_actions: Annotated[
        list[Annotated[list[float], BeforeValidator(lambda action: np.ravel(action).tolist())]],
        FromArray,
        Field(min_length=1),
    ]
    """The actions. Each lists its continuous values, then a zero-based index for each discrete choice."""

    def table(self, actions: ActionSpace) -> np.ndarray:
        if any(len(action) != actions.width for action in self.target_actions):
            raise self.error("target_actions", f"each needs {actions.width} entries, as the actions are {actions}.")
        table = self.inside("target_actions", np.array(self.target_actions), actions)
        if (table[:, actions.dimensions :] % 1).any():
            raise self.error("target_actions", "has a fraction where a discrete choice needs a whole number.")
        return table


class FullDiscreteActionSpaceMap(_TableFilter):
    """Offers every combination of several discrete choices as one choice, as a DQN needs for MultiDiscrete."""

    def table(self, actions: ActionSpace) -> np.ndarray:
        if actions.dimensions:
            raise self.error("", f"needs discrete actions, but they are {actions}. Use BoxDiscretization.")
        self._limit("", actions.choices)
        return _combinations([np.arange(count) for count in actions.choices])
