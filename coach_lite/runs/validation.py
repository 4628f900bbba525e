"""Trains a preset against its own pass mark."""

import math
import tempfile
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ..metrics import Row
from ..off_policy_evaluation.estimates import score_of
from .callbacks import Callback
from .graph_manager import GraphManager

EVALUATIONS = 10


@dataclass
class Verdict:
    """How a preset did against its pass mark."""

    passed: bool
    threshold: float
    best_mean: float | None
    """The best mean of 10 evaluations in a row that kept to any `max_metrics`, or None if there were none."""
    steps: int
    episodes: int
    seconds: float
    has_limits: bool = False

    def __str__(self) -> str:
        too_few = f"fewer than {EVALUATIONS} evaluations" + " in a row within max_metrics" * self.has_limits
        reached = too_few if self.best_mean is None else f"{self.best_mean:.4g}"
        return (
            f"{'passed' if self.passed else 'FAILED'}: {reached} against a mark of {self.threshold:g},"
            f" after {self.steps:,} steps, {self.episodes:,} episodes and {self.seconds:.1f} s"
        )


class _Judge(Callback):
    def __init__(self, threshold: float, budget: int | None, max_metrics: dict[str, float]) -> None:
        self.threshold, self.budget = threshold, budget or float("inf")
        self.max_metrics = max_metrics
        self.rows: list[Row] = []
        self.returns: list[float] = []
        self.best_mean: float | None = None

    @property
    def passed(self) -> bool:
        return self.best_mean is not None and self.best_mean >= self.threshold

    def on_metrics(self, row: Row) -> bool:
        if (score := score_of(row)) is not None and row["episodes"] <= self.budget:
            self.returns.append(score)
            self.rows.append(row)
            if len(self.returns) >= EVALUATIONS and self._keeps_limits():
                mean = fmean(self.returns[-EVALUATIONS:])
                self.best_mean = mean if self.best_mean is None else max(mean, self.best_mean)
        return self.passed or row["episodes"] > self.budget

    def _keeps_limits(self) -> bool:
        """A metric that is missing keeps none."""
        rows = self.rows[-EVALUATIONS:]
        return all(fmean(row.get(name, math.inf) for row in rows) <= most for name, most in self.max_metrics.items())


def check_has_pass_mark(manager: GraphManager) -> None:
    marks, schedule = manager.preset_validation_params, manager.schedule_params
    with manager.naming_settings():
        if not marks.test:
            raise marks.error("test", f"{manager.name} has no pass mark. Set this and min_reward_threshold.")
        if not schedule.evaluation_period():
            raise schedule.error("steps_between_evaluation_periods", "must be set, since passing takes 10 evaluations.")


def validate(manager: GraphManager, seed: int = 0, **launch: Any) -> Verdict:
    """Train in a temporary folder until the mark is reached or the budget is spent. `launch` goes to `improve`."""
    check_has_pass_mark(manager)
    marks = manager.preset_validation_params
    manager = manager.override({"schedule_params.final_evaluation_episodes": 0}, level=marks.reward_test_level)
    judge = _Judge(marks.min_reward_threshold, marks.max_episodes_to_achieve_reward, marks.max_metrics)
    callbacks = [*launch.pop("callbacks", ()), judge]
    with tempfile.TemporaryDirectory() as folder:
        result = manager.improve(folder, seed, callbacks=callbacks, quiet=launch.pop("quiet", True), **launch)
    steps, episodes, seconds = (result[name] for name in ("steps", "episodes", "seconds"))
    return Verdict(judge.passed, judge.threshold, judge.best_mean, steps, episodes, seconds, bool(marks.max_metrics))
