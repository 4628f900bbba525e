"""The copies of a PettingZoo environment that one process steps."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from ..calls import Outcome, warn_of_failed_repeat
from ..capabilities import failure
from ..code_survey import CodeSurvey
from ..global_generators import USUAL_GENERATORS, Occasion, OwnStreams
from ..observation_writer import all_finite
from ..parallel.shared_variables import shared_values
from ..saved_games import SavedGame
from .groups import GroupBuffers
from .recipe import GameRecipe
from .runner import GamePlan, GameResult, GameRunner


def make_copy(recipe: GameRecipe, index: int, seed: int) -> Any:
    """One copy, whose constructor draws from global generators as if it were alone."""
    with OwnStreams(USUAL_GENERATORS).seeded(seed, Occasion.MAKING):
        return recipe.make(index)


def survey_of(env: Any, recipe: GameRecipe) -> CodeSurvey:
    """The code behind a copy."""
    return CodeSurvey(env.unwrapped, [env, recipe.creator, *recipe.wrappers])


class GameShard:
    """Steps some lanes of the buffers and touches no others. Lists in its arguments cover all the copies."""

    def __init__(self, plan: GamePlan, buffers: list[GroupBuffers], indices: range) -> None:
        self.runners: list[GameRunner] = []
        self._buffers = buffers
        with ExitStack() as stack:
            for index in indices:
                env = make_copy(plan.recipe, index, plan.seeds[index])
                stack.callback(env.close)
                self.runners.append(GameRunner(plan, buffers, index, env))
            self.close = stack.pop_all().close
        self._flags = [flags for group in buffers for flags in group.flags_of(group.lanes_of(indices))]
        self._floats = [
            rows[group.lanes_of(indices)]
            for group in buffers
            for rows in (*group.step.observation.values(), *group.step.next_observation.values())
            if rows.dtype.kind == "f"
        ]

    def start(self, seeds: list[int]) -> list[None]:
        """Begin a game in every copy."""
        for runner in self.runners:
            self._start_afresh(runner, seeds[runner.index])
        self._check_finite()
        return []

    def step(self) -> list[GameResult]:
        """Take a step in every copy, and return the games that ended."""
        for flags in self._flags:
            flags.fill(False)
        results = [result for runner in self.runners if (result := runner.step())]
        self._check_finite()
        return results

    def save(self) -> list[SavedGame]:
        """The running games."""
        return [runner.save() for runner in self.runners]

    def resume(self, games: list[SavedGame], calls: list[str], spare_seeds: list[int]) -> list[int]:
        """Repeat the calls, and replay the games that can be. Returns the copies that start from `spare_seeds`."""
        restarted = []
        for runner in self.runners:
            self._start_afresh(runner, spare_seeds[runner.index])  # a method may need what a reset sets up
            for call in calls:
                if problem := runner.call(call).problem:
                    warn_of_failed_repeat(call, problem)
            if games and runner.replay(*games[runner.index]):
                self._clear_flags(runner)
                for seat in runner.on_turn:
                    seat.mark_turn()
            else:
                self._start_afresh(runner, spare_seeds[runner.index])
                restarted.append(runner.index)
        return restarted

    def call(self, call: str) -> list[Outcome]:
        """Make an encoded call in every copy."""
        return [runner.call(call) for runner in self.runners]

    def shared_values(self) -> dict[str, Any]:
        """The class attributes and globals of the environment's code in this process."""
        return shared_values(survey_of(self.runners[0].env, self.runners[0].plan.recipe))

    def _start_afresh(self, runner: GameRunner, seed: int) -> None:
        self._clear_flags(runner)
        for group in self._buffers:
            for observation in (group.step.observation, group.step.next_observation):
                group.blank(observation, group.lanes_of(range(runner.index, runner.index + 1)))
        runner.start(seed)

    def _clear_flags(self, runner: GameRunner) -> None:
        for group in self._buffers:
            for flags in group.flags_of(group.lanes_of(range(runner.index, runner.index + 1))):
                flags.fill(False)

    def _check_finite(self) -> None:
        if all(map(all_finite, self._floats)):
            return
        for runner in self.runners:
            for seat in runner.seats:
                for key, row in (*seat.rows.items(), *seat.final_rows.items()):
                    if not all_finite(row):
                        problem = f"the observation {key!r} holds {row[~np.isfinite(row)][0]}, but must be finite."
                        raise failure(runner.index, runner.length, seat.fault(problem))
