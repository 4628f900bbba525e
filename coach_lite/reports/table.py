"""The table of final scores: its rows, their ranks and tests, and the words that explain them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from .methods import Method, estimated_levels, levels_of, runs_on
from .rows import Ranges, Row, Terms, score_row, trained_steps
from .significance import ALPHA, adjusted
from .statistics import ENOUGH_SEEDS, RESAMPLES, Estimate

_EQUAL_BUDGET = 1.1
"""Runs end with a whole rollout or episode, so equal budgets give steps that differ by up to about this factor."""
_MOST_EXTRA_DECIMALS = 2


class Texts(NamedTuple):
    """An estimate, for reading. A part that does not exist is empty."""

    value: str = ""
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} {self.interval}".strip()


@dataclass
class Section:
    """The rows of one level, or those across levels."""

    title: str
    rows: list[Row]
    """From the highest IQM down."""
    remark: str = ""

    def row_of(self, method: str) -> Row | None:
        return next((row for row in self.rows if row.method == method), None)

    def is_best(self, row: Row) -> bool:
        """The highest IQM is marked only if some method has a lower one."""
        return row.rank == 1 and any(other.rank not in (None, 1) for other in self.rows)

    def iqm(self, row: Row) -> Texts:
        """All rows have the same decimals, so that their digits line up."""
        size = max((abs(other.iqm.value) for other in self.rows if other.iqm), default=0) or 1
        decimals = 2 if row.level is None else max(0, 3 - math.floor(math.log10(size)))
        decimals += self._extra_decimals(decimals)
        return _texts(row.iqm, f"z,.{decimals}f" if 1e-4 < size < 1e9 else ".3g")

    def improvement(self, row: Row) -> Texts:
        return _texts(row.improvement, ".2f")

    def _extra_decimals(self, decimals: int) -> int:
        """Enough that the IQM which is marked as the highest does not read the same as the next."""
        best = [row.iqm.value for row in self.rows if row.iqm and row.rank == 1]
        others = [row.iqm.value for row in self.rows if row.iqm and row.rank != 1]
        if not others:
            return 0
        for extra in range(_MOST_EXTRA_DECIMALS):
            if round(min(best), decimals + extra) != round(max(others), decimals + extra):
                return extra
        return _MOST_EXTRA_DECIMALS


@dataclass
class Table:
    baseline: str
    rows: list[Row]
    shared_levels: list[str]
    """The levels that the rows across levels cover."""
    estimated_levels: dict[str, list[float]] = field(default_factory=dict)
    """The levels whose scores are off-policy estimates, with the logging policy's return on each held-out set."""

    def title(self, level: str | None) -> str:
        return f"{len(self.shared_levels)} levels, normalised" if level is None else level

    def sections(self) -> list[Section]:
        """What is shown. The section across levels is left out if it has no figure at all."""
        sections = []
        for level in dict.fromkeys(row.level for row in self.rows):
            rows = sorted((row for row in self.rows if row.level == level), key=lambda row: row.rank or math.inf)
            if level is not None or any(row.scores for row in rows):
                sections.append(Section(self.title(level), rows, self._about_logging_policy(level)))
        return sections

    def _about_logging_policy(self, level: str | None) -> str:
        returns = " or ".join(f"{value:,.4g}" for value in self.estimated_levels.get(level or "", []))
        return returns and f"On the held-out episodes, the logging policy's return is {returns}."

    def explanation(self) -> str:
        return " ".join([self.about_scores(), self.about_improvement(), self.about_tests()]).strip()

    def about_scores(self) -> str:
        played = [row for row in self.rows if row.level not in self.estimated_levels]
        text = "A score is a finished run's final evaluation return. " if played else ""
        text += "IQM is the mean of the middle half of the scores."
        if any(row.iqm and row.iqm.low is not None for row in played):
            text += (
                f" Intervals are 95% stratified bootstrap intervals from {RESAMPLES:,} resamples,"
                " and run narrow with few seeds."
            )
        if any(row.iqm and row.scored_runs + row.failed_runs < ENOUGH_SEEDS for row in played):
            text += f" There is no interval with fewer than {ENOUGH_SEEDS} seeds on a level."
        if any(row.failed_runs for row in self.rows):
            text += " A failed run ranks below every score."
        if any(row.scores for row in self.rows if row.level is None):
            text += " Across levels, each weighs the same and is normalised from 0, its worst run, to 1, its best."
        elif self.shared_levels:
            text += " No method has all its scores on every level, so there is no figure across levels."
        if self.estimated_levels:
            text += (
                " On logged data without an environment, a score is the sequential doubly robust estimate of the"
                " discounted return. Its interval is the IQM of the runs' own 95% intervals, which are over the"
                " held-out episodes. All seeds share that error, so no difference is tested there."
            )
        return text

    def about_improvement(self) -> str:
        if not any(row.improvement for row in self.rows):
            return ""
        return f"P(improvement) is the chance that a run beats a run of the baseline, {self.baseline}."

    def about_tests(self) -> str:
        tests = [(row.level, row.test) for row in self.rows if row.test]
        tested = [level for level, test in tests if test.p_value is not None]
        families = {"on single levels": len(tested) - tested.count(None), "across levels": tested.count(None)}
        sentences = []
        if tested:
            sizes = [f"{size} comparison{'s' * (size > 1)} {where}" for where, size in families.items() if size]
            sentences.append(
                f"Significance is by a two-sided Mann-Whitney permutation test against {self.baseline}, at a false"
                f" discovery rate of {ALPHA:.0%} (Benjamini-Hochberg) over {' and, separately, '.join(sizes)}."
            )
        if len(tested) < len(tests):
            sentences.append("On one level, a rank test needs about 4 seeds of each method to show any difference.")
        return " ".join(sentences)


def score_table(methods: list[Method], baseline: Method) -> Table:
    """The rows across levels cover every environment, so that no method gains by failing on one or by skipping it."""
    estimated = {level: _logged_returns(methods, level) for level in estimated_levels(methods)}
    rows, ranges = [], {}
    for level in levels_of(methods):
        present = [method for method in methods if level in method.levels]
        rows += _rows(present, baseline, level, {level: (0, 1)}, level in estimated)
        if level in estimated:
            continue
        scores = [score for method in methods for score in method.scores(level)]
        worst, best = min(scores, default=0), max(scores, default=0)
        ranges[level] = (worst, best) if best > worst else (worst - 0.5, worst + 0.5)
    _adjust_tests(rows)
    if len(ranges) < 2:
        return Table(baseline.name, rows, [], estimated)
    players = [method for method in methods if ranges.keys() & method.levels]
    across = _rows(players, baseline, None, ranges, estimated=False)
    _adjust_tests(across)
    return Table(baseline.name, across + rows, list(ranges), estimated)


def _logged_returns(methods: list[Method], level: str) -> list[float]:
    held_out = [run.outcome.held_out for run in runs_on(methods, level)]
    return sorted({each.logged_return for each in held_out if each and each.logged_return is not None})


def _rows(methods: list[Method], baseline: Method, level: str | None, ranges: Ranges, estimated: bool) -> list[Row]:
    by_level = [[run.outcome for run in runs_on(methods, name)] for name in ranges]
    terms = Terms(
        estimated,
        unequal_episodes=any(len({outcome.episodes for outcome in outcomes} - {None}) > 1 for outcomes in by_level),
        unequal_steps=any(max(steps) > _EQUAL_BUDGET * min(steps) for steps in map(trained_steps, by_level) if steps),
    )
    rows = [score_row(method, baseline, level, ranges, terms) for method in methods]
    values = [row.iqm.value for row in rows if row.iqm]
    for row in rows:
        if row.iqm:
            row.rank = 1 + sum(value > row.iqm.value and not math.isclose(value, row.iqm.value) for value in values)
    return rows


def _adjust_tests(family: list[Row]) -> None:
    compared = [row for row in family if row.test]
    for row, test in zip(compared, adjusted([row.test for row in family if row.test]), strict=True):
        row.test = test


def _texts(number: Estimate | None, style: str) -> Texts:
    if number is None:
        return Texts()
    return Texts(
        f"{number.value:{style}}", "" if number.low is None else f"[{number.low:{style}}, {number.high:{style}}]"
    )
