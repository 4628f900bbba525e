"""The games in which a run with several agents is scored."""

from contextlib import ExitStack

import numpy as np

from ..acting.evaluation import Evaluation
from ..environments.levels import indexed_from
from ..loop.trainer import Trainer
from ..multi_agent.matches import Matches
from ..multi_agent.settings import MultiAgentParameters
from ..random_streams import Stream, apart, stream
from ..references import blaming_users_code
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .arena import Arena


class MatchArena(Arena):
    """Evaluation has copies of its own. They are opened at once, so that a mistake shows before training."""

    def __init__(self, trainer: Trainer, params: MultiAgentParameters) -> None:
        super().__init__(trainer)
        self._params, self._by_count = params, dict[int, Matches]()
        schedule = params.schedule_params
        with ExitStack() as on_failure, params.naming_settings(), blaming_users_code():
            on_failure.callback(self.close)
            if episodes := schedule.periodic_evaluation_length() or schedule.final_evaluation_episodes:
                self._matches(episodes)
            on_failure.pop_all()

    def evaluate(
        self, length: EnvironmentEpisodes | EnvironmentSteps, sequence: np.random.SeedSequence, is_last: bool
    ) -> Evaluation:
        """Play the present policies, against the opponent of self-play if there is one."""
        return self._matches(length.num_steps).play(length, sequence)

    def _matches(self, episodes: int) -> Matches:
        params, count = self._params, self._params.evaluation_copies(episodes)
        if count not in self._by_count:
            sequence, beside = stream(0, Stream.EVALUATION), params.env_params.num_envs + sum(self._by_count)
            with apart(sequence, self.trainer.device), indexed_from(beside):
                games = params.evaluated_in.build(sequence, count)
                matches = Matches(params, self.trainer.policies, games, params.evaluation_opponent())
            self._by_count[count] = self.enter_context(matches)
        return self._by_count[count]
