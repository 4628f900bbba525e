"""Feeds one unit for each level of a hierarchy, from environments that only the last level acts in."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch

from ..environments.base import EnvironmentParameters, Environments, Episode
from ..loop.lending_collector import LendingCollector
from ..loop.role import Role
from ..loop.unit import LearningUnit
from ..memories.goals import LevelGoals
from ..memories.hindsight import EpisodicHindsightExperienceReplay
from .levels import Level, count_down, spaces_of
from .seat import Seat


class HierarchyCollector(LendingCollector):
    """In each step, goals pass down the levels, the environments step, and outcomes pass back up."""

    is_hierarchy = True

    def __init__(self, levels: Sequence[Level], params: EnvironmentParameters, environments: Environments) -> None:
        super().__init__(levels[0].agent, params, environments)
        self.levels, lanes = levels, environments.num_envs
        task = LevelGoals(None, environments.compute_reward, environments.compute_terminated)
        self.roles = {
            level.name: Role(
                level.agent,
                params,
                spaces,
                lanes,
                lanes_sit_out=level is not levels[-1],
                environments=LevelGoals(level.goals) if level.number else task,
            )
            for level, spaces in zip(levels, spaces_of(levels, environments.spaces), strict=True)
        }
        self._earned, self._elapsed = np.zeros((2, lanes))
        """The discounted rewards, and the environment's steps, since the top level acted."""

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Give each unit the steps "begin", "act" and "observe"."""
        self.seats = [
            Seat(level, below, units[level.name], self.steps_at_once)
            for level, below in pairwise([*self.levels, None])
            if level
        ]
        self.unit = self.seats[0].unit

    def begin(self) -> None:
        """Reset the environments."""
        self.environments.reset()

    def step(self, heating_up: bool) -> Sequence[Episode]:
        """Take one step in each environment."""
        self._pass_goals_down(heating_up)
        try:
            episodes = self.environments.step()
        except BaseException:
            self.environment_failed = True
            raise
        self._pass_outcomes_up()
        return episodes

    def _pass_goals_down(self, heating_up: bool) -> None:
        buffers, top, bottom = self.environments.buffers, self.seats[0], self.seats[-1]
        self._earned[top.deciding], self._elapsed[top.deciding] = 0, 0
        for seat, below in pairwise(self.seats):
            if seat.deciding.any():
                seat.act(buffers.observation, heating_up)
                self._choose_tests(seat, 0.0 if heating_up else seat.level.testing_rate)
                below.take_goals(seat)
                seat.deciding[:] = False
        bottom.act(buffers.observation, heating_up)
        buffers.action[:] = bottom.buffers.action

    def _choose_tests(self, seat: Seat, rate: float) -> None:
        """Within a test of the level above, every subgoal is one."""
        drawn = torch.rand(self.steps_at_once).numpy() < rate
        seat.testing[seat.deciding] = (drawn | (seat.signals["greedy"] > 0))[seat.deciding]

    def _pass_outcomes_up(self) -> None:
        buffers, lower = self.environments.buffers, self.seats[1:]
        successor, game_over = buffers.next_observation, buffers.terminated | buffers.truncated
        self._pay_top()
        for seat in lower:
            goals = seat.level.goals
            seat.buffers.reward[:], seat.buffers.terminated[:] = goals.score(successor[goals.goal_name], seat.goal)
        reached = [seat.buffers.terminated for seat in lower]
        steps_left, turn_ended = count_down([seat.steps_left for seat in lower], reached, game_over)
        for (seat, below), left, ended in zip(pairwise(self.seats), steps_left, turn_ended, strict=True):
            below.steps_left[:] = left
            self._judge_subgoals(seat, below, ended)
        stepped = [*turn_ended, np.ones_like(game_over)]
        for seat, lanes, ended in zip(self.seats, stepped, [game_over, *turn_ended], strict=True):
            if lanes.any():
                seat.observe(successor, lanes, ended)

    def _pay_top(self) -> None:
        """Hindsight can only score where a step ended, so with it the last reward stands for the whole step."""
        top, buffers = self.seats[0], self.environments.buffers
        if isinstance(top.unit.memory, EpisodicHindsightExperienceReplay):
            self._earned[:], self._elapsed[:] = buffers.reward, 1
        else:
            self._earned += float(top.unit.agent.discount.tensor) ** self._elapsed * buffers.reward
            self._elapsed += 1
        top.buffers.reward[:], top.signals["duration"][:] = self._earned, self._elapsed
        top.buffers.terminated[:] = buffers.terminated

    def _judge_subgoals(self, seat: Seat, below: Seat, ended: np.ndarray) -> None:
        """A test that is interrupted before the level below has used its steps has no verdict."""
        reached = below.buffers.terminated
        judged = seat.testing & ended & (reached | (below.steps_left <= 0))
        seat.signals["subgoal_reached"][:] = reached
        seat.signals["penalty"][:] = seat.level.penalty * (judged & ~reached)
        for passed in reached[judged].tolist():
            seat.unit.averages.add("subgoal_tests_passed", float(passed))

    def cut(self, envs: list[int]) -> None:
        """Go on after these environments were reset from outside. Subgoals that were under way are dropped."""
        for seat in self.seats:
            seat.cut(envs)

    def _arrays(self) -> dict[str, np.ndarray]:
        own = {f"{seat.level.name}/{name}": rows for seat in self.seats for name, rows in seat.arrays().items()}
        return own | {"top/earned": self._earned, "top/elapsed": self._elapsed}

    def state(self) -> dict[str, np.ndarray]:
        """The environments' state, and how far each level has come with its goal."""
        return super().state() | {name: rows.copy() for name, rows in self._arrays().items()}

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Bring back the levels' turns, and then the environments."""
        for name, rows in self._arrays().items():
            rows[:] = state[name]
        return super().restore(state)
