"""Whatever chooses actions for some lanes of a group, without learning from them."""

import json
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..acting.policy import Policy, PolicyState
from ..acting.staging import Staging
from ..environments.games.groups import GroupBuffers
from ..functional.batches import Observation
from ..functional.lanes import where_lanes
from ..spaces import MASK

Steps = dict[str, Callable[[], None]]
Respond = Callable[[Observation, PolicyState], tuple[Tensor, PolicyState]]


class Table:
    """A group's buffers, on the host and as tensors on the device of its players."""

    def __init__(self, buffers: GroupBuffers, device: torch.device) -> None:
        self.buffers, self.group, self.device = buffers, buffers.group, device
        self.staging = Staging(buffers.step, device)

    def marks(self) -> Tensor:
        """A tensor with a flag for each lane. Compiled steps read it in place."""
        return torch.zeros(len(self.buffers.acting), dtype=torch.bool, device=self.device)

    def action_rows(self) -> Tensor:
        """A tensor with an action for each lane."""
        return torch.zeros_like(self.staging.action)

    def send(self, actions: Tensor, active: np.ndarray) -> None:
        """Give the environments the actions of these lanes."""
        np.copyto(self.buffers.step.action, actions.numpy(force=True), where=active[:, None])


def fill(tensor: Tensor, values: np.ndarray) -> None:
    """Copy the host's values into a tensor on any device."""
    tensor.copy_(torch.from_numpy(values))


class Player:
    """Acts for the lanes that it holds, whenever it is their turn."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.held = np.zeros((len(table.buffers.acting) // table.buffers.size, table.buffers.size), bool)
        """[copies, agents of the group]: the lanes that it holds in the running games."""

    def act(self) -> None:
        """Write the actions of its acting lanes."""
        active = self.table.buffers.acting & self.held.ravel()
        if active.any():
            self.choose(active)

    def choose(self, active: np.ndarray) -> None:
        """Write the actions of these lanes."""
        raise NotImplementedError

    def add_steps(self, steps: Steps, name: str) -> None:
        """Put any tensor function into this table, and from now on call whatever the table holds under the name."""

    def tensors(self) -> dict[str, Tensor]:
        """What it remembers of the running games, for checkpoints."""
        return {}

    def fingerprint(self) -> str:
        """What must be the same when a run resumes, besides the settings and the code."""
        return ""


FINGERPRINTS = "fixed_policies"
"""The name in a collector's state of what `fingerprints_of` gave."""


def fingerprints_of(players: Iterable[Player]) -> np.ndarray:
    """The fingerprints by group, as the bytes of their JSON."""
    marks = {player.table.group.name: mark for player in players if (mark := player.fingerprint())}
    return np.frombuffer(json.dumps(marks).encode(), np.uint8).copy()


def changed_players(players: Iterable[Player], fingerprints: np.ndarray) -> list[str]:
    """The groups whose players are no longer those of `fingerprints`."""
    before, now = (json.loads(marks.tobytes()) for marks in (fingerprints, fingerprints_of(players)))
    return [name for name, mark in now.items() if before.get(name) != mark]


class PolicyPlayer(Player):
    """Plays a policy, and keeps what that remembers of each lane's episode."""

    def __init__(self, table: Table, policy: Policy, respond: Respond) -> None:
        """`respond` is the policy itself, or another of its ways to act."""
        super().__init__(table)
        self.policy, self._respond = policy, respond
        spaces = policy.spaces.for_acting
        self._seen = {key: table.staging.observation[key] for key in [*spaces.observations, *[MASK] * spaces.masked]}
        self._active, self._starting, self._action = table.marks(), table.marks(), table.action_rows()
        self._state = policy.initial_state(len(self._active))
        self._steps: Steps = {"act": self._act}
        self._name = "act"

    def choose(self, active: np.ndarray) -> None:
        if self._state:
            fill(self._active, active)
            fill(self._starting, self.table.buffers.starting)
        self._steps[self._name]()
        self.table.send(self._action, active)

    def add_steps(self, steps: Steps, name: str) -> None:
        steps[name] = self._act
        self._steps, self._name = steps, name

    def tensors(self) -> dict[str, Tensor]:
        return self._state

    @torch.no_grad()
    def _act(self) -> None:
        state = {name: where_lanes(self._starting, torch.zeros_like(rows), rows) for name, rows in self._state.items()}
        action, next_state = self._respond(dict(self._seen), state)
        self._action.copy_(action)
        for name, rows in self._state.items():
            rows.copy_(where_lanes(self._active, next_state[name], rows))
