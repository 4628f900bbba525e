"""A run's evaluations, and the best policy that they have found."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..acting.evaluation import Evaluation
from ..acting.policy import Policy
from ..environments.step_info import sum_name
from ..loop.role import SOLE
from ..metrics import Row
from ..off_policy_evaluation.estimates import SCORE, Estimates, as_metrics
from ..random_streams import Stream, drawing_spare_weights, stream
from ..storage.checkpoints import Checkpoint, CheckpointFolder, write_checkpoint
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .arena import Arena

_EXCESS = "excess_over_limits"


def _excess(metrics: Row, limits: dict[str, float]) -> float:
    return sum(max(metrics[f"evaluation/{sum_name(key)}"] - limit, 0) for key, limit in limits.items())


def _rank(record: dict[str, float], score: str) -> tuple[float, ...]:
    """A policy that breaks a limit usually scores higher, and yet is worse than any that keeps it."""
    return -record.get(_EXCESS, 0), record[score], record["steps"]


class Evaluator:
    """Plays a run's evaluations, and holds the record of the best policy."""

    def __init__(self, environments: Arena, checkpoints: CheckpointFolder, say: Callable[[str], None]) -> None:
        trainer = self.trainer = environments.trainer
        self._environments, self.checkpoints, self.say = environments, checkpoints, say
        self.schedule = trainer.params.schedule_params
        self._estimated: tuple[int, Estimates | None] = -1, None
        # The record comes from the saved policy itself, which may be newer than the checkpoint that a run resumes at.
        best = checkpoints.recover_best(say)
        self.best: dict[str, float] | None = best.notes if best else None
        if best and SCORE in best.notes:
            self.best = self._estimated_again(best)

    def in_training(self, notes: dict[str, Any]) -> Row:
        """The metrics of one evaluation. If the policy is the best so far, it is saved with `notes`."""
        if not self._environments.are_free():
            return {}
        steps = self.trainer.counters.totals()["steps"]
        sequence = stream(self.trainer.seed, Stream.EVALUATION, steps)
        can_play = self.trainer.collector.can_play
        metrics = self._evaluate(self.schedule.evaluation_steps, sequence).metrics() if can_play else {}
        metrics |= as_metrics(self.estimates())
        name = "evaluation_return" if can_play else SCORE
        if name not in metrics:
            return metrics
        record = {"steps": steps, name: metrics[name]}
        if can_play and (limits := self.trainer.params.episode_limits()):
            record[_EXCESS] = _excess(metrics, limits)
        if self.best is None or _rank(record, name) > _rank(self.best, name):
            self.best, path = record, self.checkpoints.named("best", steps)
            write_checkpoint(path, self.best | notes, self.trainer.policies)
            self.checkpoints.keep_only("best", [path])
        return metrics

    def estimates(self) -> Estimates | None:
        """What held-out logged episodes say of the policy as it is now, if the run has any."""
        trainer, steps = self.trainer, self.trainer.counters.steps
        if self._estimated[0] != steps and SOLE in trainer.units:
            self._estimated = steps, trainer.collector.estimate(trainer.policy, f"the policy after {steps:,} updates")
        return self._estimated[1]

    def final(self) -> Evaluation:
        """Play the episodes that give the run its score."""
        if not (episodes := self.schedule.final_evaluation_episodes) or not self.trainer.collector.can_play:
            return Evaluation([], 0)
        sequence = stream(self.trainer.seed, Stream.FINAL_EVALUATION)
        return self._evaluate(EnvironmentEpisodes(num_steps=episodes), sequence, is_last=True)

    def _estimated_again(self, best: Checkpoint) -> dict[str, float] | None:
        """An earlier version's estimate may be far too high, and no later policy would then replace its choice."""
        trainer, params = self.trainer, self.trainer.params
        with drawing_spare_weights():
            policy = Policy(trainer.agent.params, params.env_params, trainer.policy.spaces)
        best.load_policy(policy)
        score = as_metrics(trainer.collector.estimate(policy, "the best policy")).get(SCORE)
        return None if score is None else best.notes | {SCORE: score}

    def _evaluate(
        self, length: EnvironmentEpisodes | EnvironmentSteps, sequence: np.random.SeedSequence, is_last: bool = False
    ) -> Evaluation:
        cap = self.schedule.max_evaluation_episode_steps
        evaluation = self._environments.evaluate(length, sequence, is_last)
        if evaluation.capped:
            self.say(f"{evaluation.capped} evaluation episodes were cut off at max_evaluation_episode_steps, {cap:,}.")
        return evaluation
