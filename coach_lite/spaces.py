"""Gymnasium's nested spaces as flat, named arrays: all that the rest of the package knows about an environment."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from .errors import InputError, suggest

OBSERVATION = "observation"
"""The key of an observation that is not nested. In settings it stands for every key that no other entry names."""
ACTION = "action"
"""The key under which a critic finds the action among its inputs."""
MASK = "action_mask"
"""The key under which an observation says which discrete actions are legal."""
AGENT_ID = "agent_id"
"""The key under which agents that share a policy see which of them is acting."""
GLOBAL_STATE = "global_state"
"""The key under which central critics and mixers see the whole game."""
TEAMMATES = "teammates"
"""The key under which a mixer sees which agents of its team are in the game."""

_HUGE = 1e30  # environments write the largest float32 where they mean "no bound"


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space. `low` and `high` have its shape and are inclusive."""

    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    categorical: bool = False
    """Whether each element is one of the integers from `low` to `high`, with no order among them."""
    route: tuple[str | int, ...] = ()
    """The keys and indices that lead to it in a nested value."""

    @classmethod
    def box(cls, shape: Iterable[int], dtype: Any = np.float32, low: Any = -np.inf, high: Any = np.inf) -> "Leaf":
        """A leaf of quantities, not categories. Each bound is broadcast to the shape."""
        shape = tuple(map(int, shape))
        low, high = (np.broadcast_to(np.asarray(bound, np.float64), shape) for bound in (low, high))
        return cls(shape, np.dtype(dtype), low, high)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def categories(self) -> list[int]:
        """The number of choices of each element of a categorical leaf."""
        return [int(count) for count in (self.high - self.low + 1).ravel()]

    @property
    def stored_dtype(self) -> np.dtype:
        """The dtype in buffers and tensors: float32 for floats, and int64 for integers that torch lacks."""
        if self.dtype.kind == "f":
            return np.dtype(np.float32)
        return np.dtype(np.int64) if self.dtype.kind == "u" and self.dtype.itemsize > 1 else self.dtype

    def pick(self, value: Any) -> Any:
        """This leaf's part of a nested observation or action."""
        for key in self.route:
            value = value[key]
        return value


def _routes(space: Any, route: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, gym_spaces.Dict):
        for key in sorted(space.spaces, key=str):  # equal Dict spaces can differ in order
            yield from _routes(space[key], (*route, key))
    elif isinstance(space, gym_spaces.Tuple):
        for index, item in enumerate(space.spaces):
            yield from _routes(item, (*route, index))
    else:
        yield route, space


def _leaf(space: Any, route: tuple[str | int, ...]) -> Leaf | None:
    low: Any
    high: Any
    if isinstance(space, gym_spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, gym_spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, gym_spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, gym_spaces.MultiBinary):
        low, high = 0, 1
    else:
        return None
    box = Leaf.box(space.shape, space.dtype, low, high)
    return Leaf(box.shape, box.dtype, box.low, box.high, not isinstance(space, gym_spaces.Box), route)


def covers(name: str, key: str) -> bool:
    """Whether `name` is this key or a Dict or Tuple that holds it."""
    return key == name or key.startswith(name + ".")


def _dotted(route: tuple[str | int, ...], root: str) -> str:
    return ".".join(map(str, route)) or root


def dotted_keys(space: Any, root: str) -> list[str]:
    """The key of each part of a space, whether or not that is supported."""
    return [_dotted(route, root) for route, _ in _routes(space)]


def flatten_space(space: Any, root: str, ignored: Collection[str] = ()) -> dict[str, Leaf]:
    """The leaves of a space by dotted key, in a fixed order. A space that is not nested has the key `root`."""
    found: dict[str, Any] = {}
    for route, item in _routes(space):
        if (key := _dotted(route, root)) in found:
            raise InputError(f"two parts of the {root} have the dotted key {key!r}. Rename one.")
        found[key] = route, item
    for name in ignored:
        if not any(covers(name, key) for key in found):
            raise InputError(f"the ignored {root} {name!r} does not exist. {suggest(name, found)}")
    leaves = {}
    for key, (route, item) in found.items():
        if any(covers(name, key) for name in ignored):
            continue
        if (leaf := _leaf(item, route)) is None:
            fix = f"Leave it out with ignored_observations=[{key!r}], or wrap" if root == OBSERVATION else "Wrap"
            if type(item).__module__.startswith("gym."):
                raise InputError(f"the {root} space is from the old gym package. Import it from gymnasium.spaces.")
            raise InputError(
                f"the {root} {key!r} is a {type(item).__name__} space, which is not supported. {fix} the environment"
                " so that it uses Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
            )
        leaves[key] = leaf
    if not leaves:
        raise InputError(f"the {root} space is empty")
    return leaves


def assign_keys(names: Iterable[str], keys: Collection[str]) -> dict[str, list[str]]:
    """For each name in a setting, the observation keys that it governs. The most specific name wins."""
    governed: dict[str, list[str]] = {name: [] for name in names}
    for key in keys:
        name = max((name for name in governed if covers(name, key)), key=len, default=OBSERVATION)
        if name in governed:
            governed[name].append(key)
    for name, found in governed.items():
        if not found and name != OBSERVATION:
            raise InputError(f"the environment has no observation {name!r}. {suggest(name, keys)}")
    return governed


@dataclass(frozen=True, eq=False)
class ActionSpace:
    """Actions as one row of numbers: the continuous dimensions, then one zero-based index per discrete choice."""

    low: np.ndarray = field(default_factory=lambda: np.zeros(0))
    high: np.ndarray = field(default_factory=lambda: np.zeros(0))
    choices: tuple[int, ...] = ()
    """The number of options of each discrete choice. An action mask lists all their options, end to end."""

    @property
    def dimensions(self) -> int:
        """The number of continuous dimensions."""
        return len(self.low)

    @property
    def width(self) -> int:
        """The length of an action's row: one entry for each continuous dimension and each discrete choice."""
        return self.dimensions + len(self.choices)

    @property
    def bounded(self) -> np.ndarray:
        """For each continuous dimension, whether it has both bounds. One of 1e30 or more in size counts as none."""
        return (np.abs(self.low) < _HUGE) & (np.abs(self.high) < _HUGE)

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one discrete choice and nothing else."""
        return not self.dimensions and len(self.choices) == 1

    @property
    def is_box(self) -> bool:
        """Whether all of an action is continuous."""
        return not self.choices

    def __str__(self) -> str:
        parts = [f"{self.dimensions} continuous{'' if self.bounded.all() else ' without finite bounds'}"] * bool(
            self.dimensions
        )
        parts += [f"discrete with {' x '.join(map(str, self.choices))} options"] * bool(self.choices)
        return " and ".join(parts)


@dataclass(frozen=True, eq=False)
class Spaces:
    """An environment's spaces."""

    observations: dict[str, Leaf]
    """By key, without the action mask."""
    action_leaves: dict[str, Leaf]
    masked: bool = False
    """Whether each observation comes with a boolean array under `MASK`, one entry for each discrete option."""
    privileged: tuple[str, ...] = ()
    """The keys of the observations that only critics see."""
    info_keys: tuple[str, ...] = ()
    """The numbers that are read from each step's info, because the agent asks for them."""
    agents: tuple[str, ...] = ()
    """The names of the agents that share these spaces, in a run with several. `AGENT_ID` is a place among them."""
    agent: str | None = None
    """The one that a deployed policy acts for, and whose `AGENT_ID` it then supplies itself."""

    def with_privileged(self, names: Collection[str]) -> "Spaces":
        """A copy in which only critics see these keys, and all within them."""
        for name in names:
            if not any(covers(name, key) for key in self.observations):
                raise InputError(f"there is no observation {name!r}. {suggest(name, self.observations)}")
        keys = tuple(key for key in self.observations if any(covers(name, key) for name in names))
        if len(keys) == len(self.observations):
            raise InputError("that leaves the actor no observation. Leave out those that it may see.")
        return replace(self, privileged=keys)

    def without(self, keys: Collection[str]) -> "Spaces":
        """A copy that lacks these observations."""
        kept = {key: leaf for key, leaf in self.observations.items() if key not in keys}
        return replace(self, observations=kept, privileged=tuple(key for key in self.privileged if key in kept))

    @cached_property
    def for_acting(self) -> "Spaces":
        """A copy with only what the actor must be given."""
        return self.without([*self.privileged, *self.supplied])

    @property
    def supplied(self) -> dict[str, int]:
        """The observations that a deployed policy supplies itself."""
        has_id = self.agent is not None and AGENT_ID in self.observations
        return {AGENT_ID: self.agents.index(str(self.agent))} if has_id else {}

    @cached_property
    def actions(self) -> ActionSpace:
        boxes = [leaf for leaf in self.action_leaves.values() if not leaf.categorical]
        return ActionSpace(
            low=np.concatenate([np.zeros(0), *(leaf.low.ravel() for leaf in boxes)]),
            high=np.concatenate([np.zeros(0), *(leaf.high.ravel() for leaf in boxes)]),
            choices=tuple(n for leaf in self.action_leaves.values() if leaf.categorical for n in leaf.categories),
        )
