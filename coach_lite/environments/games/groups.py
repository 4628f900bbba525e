"""Agents with the same spaces, and the arrays through which they exchange each step with whatever plays them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ...spaces import AGENT_ID, MASK, Spaces
from ..buffers import ALIGNMENT, StepBuffers


@dataclass(frozen=True)
class Group:
    """Its `spaces` are its agents' own, with any keys that are added for learning, such as the global state."""

    name: str
    agents: tuple[str, ...]
    spaces: Spaces


class GroupBuffers:
    """A lane for each agent of a group in each copy of the environment. The lanes of one copy lie together.

    `step.observation` holds what the `acting` lanes act on. It is also their successor, unless their episode has
    ended, in which case that is in `step.next_observation`.
    """

    def __init__(self, group: Group, copies: int, memory: Callable[[int], Any]) -> None:
        self.group, self.size = group, len(group.agents)
        lanes = copies * self.size
        self.step = StepBuffers.allocate(group.spaces, lanes, memory)
        self._flags = np.frombuffer(memory(3 * lanes), bool).reshape(3, lanes)
        self.acting = self._flags[0]
        """The lanes whose action the next step needs."""
        self.starting = self._flags[1]
        """Those of them that have their first turn in a game."""
        self.arrived = self._flags[2]
        """The lanes whose last action the last step has completed, with a reward and a successor."""

    def lanes_of(self, copies: range) -> slice:
        """The lanes of these copies."""
        return slice(copies.start * self.size, copies.stop * self.size)

    def flags_of(self, lanes: slice) -> list[np.ndarray]:
        """Views of all that must be cleared in these lanes before a step."""
        return [self._flags[:, lanes], self.step.terminated[lanes], self.step.truncated[lanes]]

    def blank(self, observation: dict[str, np.ndarray], lanes: Any) -> None:
        """Give these lanes an observation that any network can take, and that depends on nothing that has happened."""
        for key, leaf in self.group.spaces.observations.items():
            observation[key][lanes] = np.clip(0, leaf.low, leaf.high)
        if MASK in observation:
            observation[MASK][lanes] = True
        if AGENT_ID in observation:
            observation[AGENT_ID][lanes] = np.arange(len(self.acting))[lanes] % self.size


def allocate(groups: Sequence[Group], copies: int, memory: Callable[[int], Any] = bytearray) -> list[GroupBuffers]:
    """The buffers of all groups, within one `memory(size)`, a zeroed buffer that other processes may share."""
    sizes: list[int] = []

    def measure(size: int) -> bytearray:
        sizes.append(size)
        return bytearray(size)

    for group in groups:
        GroupBuffers(group, copies, measure)
    starts = [0, *accumulate(size + -size % ALIGNMENT for size in sizes)]
    whole = memoryview(memory(starts[-1]))
    pieces = (whole[start : start + size] for start, size in zip(starts, sizes, strict=False))
    return [GroupBuffers(group, copies, lambda _: next(pieces)) for group in groups]
