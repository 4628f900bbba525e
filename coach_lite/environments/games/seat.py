"""One agent in one copy of the environment: writes its turns and their outcomes into its lane."""

from typing import Any

import numpy as np

from ...errors import InputError
from ...spaces import GLOBAL_STATE, MASK, TEAMMATES
from ..capabilities import LARGEST_REWARD, describe, mask_reader, read_reward
from ..codec import action_reader
from ..observation_writer import observation_writer
from ..returns import read_info
from .groups import GroupBuffers
from .roster import Member


class Seat:
    """A transition runs from one `offer_turn` to the next, or to `leave`."""

    def __init__(self, member: Member, buffers: GroupBuffers, lane: int) -> None:
        self.id, self.name, self.member, self.lane = member.id, member.name, member, lane
        step, read_mask = buffers.step, mask_reader(None, member.mask_source)
        self.rows = {key: array[lane, ...] for key, array in step.observation.items()}
        self.final_rows = {key: array[lane, ...] for key, array in step.next_observation.items()}
        self._write = observation_writer(member.spaces, self.rows, read_mask)
        self._write_final = observation_writer(member.spaces, self.final_rows, read_mask)
        self.sees_state = GLOBAL_STATE in self.rows
        self.read_action = action_reader(member.spaces, step.action[lane])
        self.action_bytes = step.action[lane].data.cast("B")
        views: list[Any] = [array.data for array in (buffers.acting, buffers.starting, buffers.arrived, step.reward)]
        self._acting, self._starting, self._arrived, self._reward = views
        self._terminated, self._truncated = step.terminated, step.truncated
        self.begin_game()

    def begin_game(self) -> None:
        """Forget the last game."""
        self.total_reward, self.turns = 0.0, 0
        self.has_joined = self.has_left = False
        self.last_info: Any = None

    def offer_turn(self, observation: Any, info: Any, reward: Any, state: np.ndarray | None) -> None:
        """The agent is to act on this observation. `reward` is all that it has earned since it last acted."""
        try:
            if self.has_left:
                raise InputError("its episode has ended, but it is still in `agents`, or has come back. Remove it.")
            self._pay(reward)
            self._write(observation, info, False)
            if self.member.refuses_late_masks and info and MASK in read_info(info):
                raise InputError(f"its info has an {MASK!r}, but had none at reset. Add it, or unset use_action_masks.")
        except Exception as error:
            raise self.fault(describe(error)) from error
        if self.sees_state:
            self.rows[GLOBAL_STATE][...] = state
        self.turns += 1
        self.mark_turn()

    def mark_turn(self) -> None:
        """Say in the buffers that the agent is to act."""
        self._acting[self.lane], self._starting[self.lane] = True, self.turns == 1

    def leave(self, observation: Any, info: Any, reward: Any, terminated: bool, state: np.ndarray | None) -> None:
        """The agent's episode ends. Termination needs no observation or state, since nothing is bootstrapped."""
        self.has_left, self.last_info = True, info
        try:
            self._pay(reward)
            if not self.turns:
                return
            if observation is None and not terminated:
                raise InputError("it was truncated without a last observation, which its value depends on. Return one.")
            if observation is None:
                for key, row in self.rows.items():
                    self.final_rows[key][...] = row
            else:
                self._write_final(observation, info, True)
        except Exception as error:
            raise self.fault(describe(error)) from error
        if self.sees_state:
            self.final_rows[GLOBAL_STATE][...] = self.rows[GLOBAL_STATE] if terminated else state
        (self._terminated if terminated else self._truncated)[self.lane] = True

    def seen(self) -> list[np.ndarray]:
        """The rows that the environment has written for the present turn."""
        return [row for key, row in self.rows.items() if key != TEAMMATES]

    def fault(self, problem: str) -> InputError:
        """An error that names the agent."""
        return InputError(f"the agent {self.name!r}: {problem}")

    def _pay(self, reward: Any) -> None:
        """A reward before the first turn is part of the score, but follows no action."""
        if not (isinstance(reward, float) and -LARGEST_REWARD <= reward <= LARGEST_REWARD):
            reward = read_reward(reward)
        self.has_joined = True
        self.total_reward += float(reward)
        if self.turns:
            self._arrived[self.lane], self._reward[self.lane] = True, reward
