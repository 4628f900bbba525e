"""The players that feed learning units: each hands its lanes' turns and outcomes to the unit's actor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..environments.base import Episode
from ..environments.games.runner import GameResult
from ..errors import RunError
from ..functional.batches import Observation
from ..functional.lanes import where_lanes
from ..loop.actor import Outcome
from ..loop.counters import count_experience
from ..loop.unit import LearningUnit
from ..spaces import TEAMMATES
from .players import Player, Table, fill


class Events(NamedTuple):
    """What the last step has brought each lane. The fields mean what they do in `GroupBuffers`."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    arrived: np.ndarray
    starting: np.ndarray


class LearningPlayer(Player):
    """Each lane is an agent with episodes of its own, and sits out the steps in which that does not act."""

    def __init__(self, table: Table, unit: LearningUnit) -> None:
        super().__init__(table)
        self.unit, self.actor = unit, unit.actor
        self.held[:] = True
        self.heating_up = False
        self._held_in_step = self.held.copy()
        """`held` as it was during the last step. A game that has just begun may be seated anew."""
        self._active, self._action = table.marks(), table.action_rows()
        self._terminated, self._truncated, self._arrived, self._starting = (table.marks() for _ in range(4))
        self._reward = table.marks().float()
        unit.collecting_steps.update(act=self._act, observe=self._observe)

    def act(self) -> None:
        self._held_in_step[:] = self.held
        super().act()

    def choose(self, active: np.ndarray) -> None:
        fill(self._active, active)
        if self.heating_up and not self.unit.plan.heatup_using_network_decisions:
            with self.unit.streams:
                self._act(heating_up=True)
        else:
            self.unit.run("act")
        self.table.send(self._action, active)

    def begin(self, copies: list[int], is_cut: bool) -> None:
        """Start the episodes of these copies, which have been reset. If that `is_cut`, they end running ones."""
        events, lanes = self._events([]), np.zeros_like(self.held)
        lanes[copies] = True
        self.table.staging.receive()
        observation = self.table.staging.observation
        with self.unit.streams:
            if is_cut:
                self.actor.cut(observation, torch.from_numpy(lanes.ravel()).to(self.table.device))
            fill(self._starting, events.starting & lanes.ravel())
            self.actor.begin(observation, self._starting)

    def observe(self, results: Sequence[GameResult]) -> None:
        """Store what the last step has brought, and count it. `results` are the games that it has ended."""
        events = self._events(results)
        self.table.staging.receive()
        arrivals = np.count_nonzero(events.arrived)
        if arrivals or events.starting.any():
            tensors = self._reward, self._terminated, self._truncated, self._arrived, self._starting
            for tensor, values in zip(tensors, events, strict=True):
                fill(tensor, values)
            self.unit.run("observe")
        if self.actor.memory.episodic:
            ended = np.flatnonzero(events.arrived & (events.terminated | events.truncated)).tolist()
            self.unit.end_episodes(ended, events.reward[ended])
        episodes = [
            Episode(result.env, result.returns[agent], result.turns[agent], {})
            for result in results
            for agent in self.agents_in(result)
        ]
        count_experience(self.unit.counters, self.unit.averages, int(arrivals), episodes)

    def agents_in(self, result: GameResult) -> list[str]:
        """The agents that it has played in a game that the last step has ended."""
        held = zip(self.table.group.agents, self._held_in_step[result.env].tolist(), strict=True)
        return [agent for agent, is_held in held if is_held and agent in result.returns]

    def _events(self, results: Sequence[GameResult]) -> Events:
        buffers = self.table.buffers
        arrived, starting = buffers.arrived & self._held_in_step.ravel(), buffers.starting & self.held.ravel()
        return Events(buffers.step.reward, buffers.step.terminated, buffers.step.truncated, arrived, starting)

    def _act(self, heating_up: bool = False) -> None:
        self._action.copy_(self.actor.act(self._active, heating_up))

    def _observe(self) -> None:
        self.actor.observe(self._outcome(), self._arrived)
        self.actor.begin(self.table.staging.observation, self._starting)

    def _outcome(self) -> Outcome:
        staging = self.table.staging
        successor = _where(self._terminated | self._truncated, staging.next_observation, staging.observation)
        return Outcome(self._reward, self._terminated, self._truncated, successor)


def _where(lanes: Tensor, chosen: Observation, otherwise: Observation) -> Observation:
    return {key: where_lanes(lanes, rows, otherwise[key]) for key, rows in chosen.items()}


class LockstepPlayer(LearningPlayer):
    """For an agent whose memory needs every lane to take every step. A game must then never let one sit out."""

    def _events(self, results: Sequence[GameResult]) -> Events:
        buffers = self.table.buffers
        if not buffers.acting.all():
            agent = self.table.group.agents[buffers.acting.argmin() % buffers.size]
            raise RunError(
                f"the agent {agent!r} is out of the game while others play, but {type(self.unit.agent).__name__}"
                " needs it to take every step. Use PPO, DQN, SAC or another agent that can sit steps out."
            )
        return super()._events(results)

    def _act(self, heating_up: bool = False) -> None:
        self._action.copy_(self.actor.act(heating_up=heating_up))

    def _observe(self) -> None:
        self.actor.observe(self._outcome()._replace(observation=self.table.staging.observation))


class TeamPlayer(LearningPlayer):
    """The agents of a copy share one episode, so that a mixer finds them all at the same time in the memory.

    An agent that is not in the game takes blank steps, and `TEAMMATES` says who is.
    """

    def __init__(self, table: Table, unit: LearningUnit) -> None:
        super().__init__(table, unit)
        self._remembers = bool(unit.policy.initial_state(1))

    def choose(self, active: np.ndarray) -> None:
        super().choose(self._for_all(self._by_copy(active).any(1)))

    def _events(self, results: Sequence[GameResult]) -> Events:
        own, buffers = super()._events(results), self.table.buffers
        acting, truncated = self._by_copy(buffers.acting) & self.held, self._by_copy(own.truncated & own.arrived)
        has_acted, acts = self._by_copy(own.arrived).any(1), acting.any(1)
        goes_on = has_acted & acts
        goes_on[[result.env for result in results]] = False
        ends, is_truncated = has_acted & ~goes_on, truncated.any(1)
        if self._remembers and (late := own.starting & self._for_all(goes_on)).any():
            raise RunError(
                f"the agent {self.table.group.agents[late.argmax() % buffers.size]!r} joins after its team, so its"
                " memory would start with blank steps. Mix values without a recurrent network or stacked observations."
            )
        self._show_teammates(buffers.step.observation, acting, acts)
        self._show_teammates(buffers.step.next_observation, truncated, ends)
        flags = ends & ~is_truncated, ends & is_truncated, has_acted, acts & ~goes_on
        return Events(own.reward * own.arrived, *map(self._for_all, flags))

    def _show_teammates(self, observation: dict[str, np.ndarray], present: np.ndarray, copies: np.ndarray) -> None:
        """In these copies, blank the rows of the agents that are not present, and tell all who is."""
        if (absent := ~present.ravel() & self._for_all(copies)).any():
            self.table.buffers.blank(observation, absent)
        observation[TEAMMATES][:] = present.repeat(self.table.buffers.size, 0)

    def _by_copy(self, lanes: np.ndarray) -> np.ndarray:
        return lanes.reshape(self.held.shape)

    def _for_all(self, copies: Any) -> np.ndarray:
        return copies.repeat(self.table.buffers.size)
