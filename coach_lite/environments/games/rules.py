"""PettingZoo's two interfaces. Each hands out turns and outcomes to the seats, and refuses what breaks its rules."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import InputError
from ..capabilities import read_reward
from ..returns import read_info
from .global_state import GlobalState
from .roster import blaming_agent, reset_parallel
from .seat import Seat

_FIVE_DICTS = "(observations, rewards, terminations, truncations, infos), each a dict by agent"
_GONE = "it has left `agents` without being terminated or truncated. Set one of the two in its last step."


class Rules:
    """After `reset` and after each `step`, `on_turn` has the seats that act next. It is empty once the game is over."""

    def __init__(self, env: Any, seats: list[Seat], state: GlobalState | None) -> None:
        self.env, self.seats, self._state = env, {seat.id: seat for seat in seats}, state
        self.on_turn: list[Seat] = []

    def reset(self, seed: int) -> None:
        """Start a game."""
        raise NotImplementedError

    def step(self, is_last: bool) -> bool:
        """Take the actions of `on_turn`. If it `is_last`, truncate whoever is left, and say whether anyone was."""
        raise NotImplementedError

    def _seat(self, agent: Any) -> Seat:
        if agent not in self.seats:
            raise InputError(f"the agent {str(agent)!r} is not in `possible_agents`. List all that can appear there.")
        return self.seats[agent]


class ParallelRules(Rules):
    """All agents that are in the game act at once."""

    def reset(self, seed: int) -> None:
        observations, infos = reset_parallel(self.env, seed)
        self.on_turn = list(map(self._seat, self.env.agents))
        self._offer_turns(observations, {}, infos, self._read_state(observations))

    def step(self, is_last: bool) -> bool:
        acted = self.on_turn
        result = self.env.step({seat.id: seat.read_action() for seat in acted})
        if not (isinstance(result, tuple | list) and len(result) == 5 and _are_dicts(result[:4])):
            raise InputError(f"it must return {_FIVE_DICTS}, but returned {result!r:.80}.")
        observations, rewards, terminations, truncations, infos = result
        infos = read_info(infos)
        remaining, ended, stays = self.env.agents, [], False
        for seat in acted:
            if not (seat.id in rewards and seat.id in terminations and seat.id in truncations):
                raise seat.fault("it has acted, but is missing from the step's rewards, terminations or truncations.")
            if terminations[seat.id] or truncations[seat.id]:
                ended.append(seat)
            elif seat.id in remaining:
                stays = True
            else:
                raise seat.fault(_GONE)
        self.on_turn = list(map(self._seat, remaining))
        if len(rewards) > len(acted):
            self._refuse_lost_rewards(rewards, {*acted, *self.on_turn})
        if not stays and all(seat in ended for seat in self.on_turn):  # many environments never empty their list
            self.on_turn = []
        is_cut = is_last and bool(self.on_turn)
        if is_cut:
            ended, self.on_turn = acted, []
        needs_state = self.on_turn or not all(terminations[seat.id] for seat in ended)
        state = self._read_state(observations) if needs_state else None
        for seat in ended:
            agent = seat.id
            seat.leave(observations.get(agent), infos.get(agent), rewards[agent], bool(terminations[agent]), state)
        self._offer_turns(observations, rewards, infos, state)
        return is_cut

    def _refuse_lost_rewards(self, rewards: Mapping, present: set[Seat]) -> None:
        for seat in self.seats.values():
            if seat not in present and np.any(rewards.get(seat.id, 0)):
                raise seat.fault(
                    "it gets a reward while it is not in the game, which would be lost. Reward only the agents that"
                    " have acted, or keep this one in `agents` until the game ends, with actions that do nothing."
                )

    def _offer_turns(self, observations: Mapping, rewards: Mapping, infos: Mapping, state: np.ndarray | None) -> None:
        for seat in self.on_turn:
            if seat.id not in observations:
                raise seat.fault("it is in `agents`, but has no observation. Return one for each agent in the game.")
            seat.offer_turn(observations[seat.id], infos.get(seat.id), rewards.get(seat.id, 0.0), state)

    def _read_state(self, observations: Mapping[Any, Any]) -> np.ndarray | None:
        return self._state.read(self.env, observations) if self._state else None


def _are_dicts(values: Any) -> bool:
    return all(type(value) is dict or isinstance(value, Mapping) for value in values)


class TurnRules(Rules):
    """One agent acts at a time. One whose episode has ended gets a last turn, in which it only collects its reward."""

    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._owed = dict.fromkeys(self.seats, 0.0)
        """The sum of each agent's `rewards` since it last acted, which `last()` must agree with."""
        self._advance(is_last=False)

    def step(self, is_last: bool) -> bool:
        (seat,) = self.on_turn
        self._play(seat, seat.read_action())
        return self._advance(is_last)

    def _play(self, seat: Seat, action: Any) -> None:
        self._owed[seat.id] = 0.0
        self.env.step(action)
        for agent, reward in self.env.rewards.items():
            if type(reward) not in (int, float):
                with blaming_agent(str(agent)):
                    reward = read_reward(reward)
            if reward:
                self._owed[self._seat(agent).id] += reward

    def _advance(self, is_last: bool) -> bool:
        env, self.on_turn = self.env, []
        while env.agents:
            seat = self._seat(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated):
                if is_last:
                    self._cut()
                    return True
                self._check_reward(seat, reward)
                seat.offer_turn(observation, info, reward, self._read_state())
                self.on_turn = [seat]
                return False
            if seat.has_left:
                raise seat.fault("it is still selected after its last turn. Let `step(None)` call `_was_dead_step`.")
            self._check_reward(seat, reward)
            seat.leave(observation, info, reward, bool(terminated), None if terminated else self._read_state())
            self._play(seat, None)
        for seat in self.seats.values():
            if seat.has_joined and not seat.has_left:
                raise seat.fault("it has left `agents` without a last turn, so its last reward would be lost.")
        return False

    def _check_reward(self, seat: Seat, reward: Any) -> None:
        owed = self._owed[seat.id]
        if not seat.has_joined or reward == owed:  # a reset may pay too
            return
        with blaming_agent(seat.name):
            reward = read_reward(reward)
        if not math.isclose(reward, owed, rel_tol=1e-3, abs_tol=1e-5):
            raise seat.fault(
                f"`last()` gives it a reward of {reward:g}, but its `rewards` since it last acted add up to {owed:g}."
                " In each `step`, set `_cumulative_rewards[agent]` to 0 for the agent that acts, set `rewards` anew"
                " for all, and call `_accumulate_rewards()`."
            )

    def _cut(self) -> None:
        env, state = self.env, self._read_state()
        for agent in env.agents:
            terminated = bool(env.terminations[agent])
            self._seat(agent).leave(env.observe(agent), env.infos[agent], self._owed[agent], terminated, state)

    def _read_state(self) -> np.ndarray | None:
        if not self._state:
            return None
        agents = self.env.agents if self._state.needs_observations else ()
        return self._state.read(self.env, {agent: self.env.observe(agent) for agent in agents})
