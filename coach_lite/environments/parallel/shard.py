"""The environments that one process steps."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium

from ...errors import InputError
from ..base import Episode
from ..buffers import StepBuffers
from ..calls import Outcome
from ..code_survey import CodeSurvey
from ..global_generators import USUAL_GENERATORS, Occasion, OwnStreams
from ..observation_writer import all_finite
from ..replay import Replay
from ..runner import Plan, Runner
from ..saved_games import SavedGame
from ..step_log import EpisodeLog, StepLog
from ..wrappers import Scorekeeper
from .shared_variables import shared_values


class Shard:
    """Steps some rows of the buffers and touches no others. Lists in its arguments cover all the environments."""

    def __init__(
        self,
        plan: Plan,
        buffers: StepBuffers,
        indices: range,
        first: tuple[gymnasium.Env, Scorekeeper | None] | None = None,
    ) -> None:
        self.runners: list[Runner] = []
        streams = OwnStreams([*USUAL_GENERATORS, *plan.generators])
        with ExitStack() as stack:
            for index in indices:
                with streams.seeded(plan.seeds[index], Occasion.MAKING):
                    env, keeper = first if first and index == indices[0] else plan.recipe.make(index)
                if not first or env is not first[0]:  # that one is closed by its maker
                    stack.callback(env.close)
                self.runners.append(Runner(plan, buffers, index, env, keeper))
            self._envs = stack.pop_all()
        rows = slice(indices.start, indices.stop)
        successors = {key: array[rows].reshape(-1) for key, array in buffers.next_observation.items()}
        self._floats = [array for array in successors.values() if array.dtype.kind == "f"]
        self._copies = [(buffers.observation[key][rows].reshape(-1).data, new.data) for key, new in successors.items()]
        self._flags = buffers.terminated[rows], buffers.truncated[rows]
        self._flagged = True
        self._skipped: list[Runner] = []
        """Those that a failed step did not reach."""

    def step(self) -> Sequence[Episode]:
        if self._flagged:
            self._flags[0].fill(False)
            self._flags[1].fill(False)
            self._flagged = False
        ended = []
        for runner in self.runners:
            try:
                if runner.step():
                    ended.append(runner)
            except BaseException:
                self._skipped = self.runners[self.runners.index(runner) + 1 :]
                raise
        for array in self._floats:
            if not all_finite(array):
                self._blame()
        for observation, successor in self._copies:
            observation[:] = successor
        if not ended:
            return ()
        self._flagged = True
        return [episode for runner in ended if (episode := runner.restart())]

    def close(self) -> None:
        self._envs.close()

    def _blame(self) -> None:
        for runner in self.runners:
            try:
                runner.check_finite(runner.next_rows)
            except InputError as error:
                raise runner.failure(error) from None

    def start(self, seeds: list[int]) -> list[Any]:
        self._skipped = []
        for runner in self.runners:
            runner.start(seeds[runner.index])
        return []

    def scores(self) -> list[float]:
        return [runner.score for runner in self.runners]

    def keep_logs(self) -> list[Any]:
        for runner in self.runners:
            runner.log = StepLog(runner.env)
        return []

    def episode_logs(self, with_infos: bool) -> list[EpisodeLog | None]:
        return [runner.log.finished(with_infos) if runner.log else None for runner in self.runners]

    def shared_values(self) -> dict[str, Any]:
        runner = self.runners[0]
        return shared_values(CodeSurvey(runner.env, runner.plan.recipe.makers))

    def missing_method(self, name: str) -> list[str]:
        """Why the method cannot be called, if it cannot."""
        try:
            for runner in self.runners:
                runner.find_method(name)
        except InputError as error:
            return [str(error)]
        return []

    def call(self, call: str) -> list[Outcome]:
        return [runner.call(call) for runner in self.runners]

    def save(self, undo_step: bool) -> list[SavedGame]:
        return [runner.save(undo_step and runner not in self._skipped) for runner in self.runners]

    def resume(self, games: list[SavedGame], calls: list[str] | None, spare_seeds: list[int]) -> list[int]:
        """Those beyond the end of `games` stay as they are."""
        self._flagged, self._skipped = True, []
        restarted = []
        for runner in (runner for runner in self.runners if runner.index < len(games)):
            record, actions = games[runner.index]
            if not Replay(runner, record, calls).resume(actions, spare_seeds[runner.index]):
                restarted.append(runner.index)
        return restarted
