"""The table of final scores: its rows, their ranks and tests, and the words that explain them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .methods import Method, levels_of
from .rows import Ranges, Row, score_row
from .significance import ALPHA, adjusted
from .statistics import ENOUGH_SEEDS, RESAMPLES, Estimate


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

    def row_of(self, method: str) -> Row | None:
        return next((row for row in self.rows if row.method == method), None)

    def is_best(self, row: Row) -> bool:
        """The highest IQM is marked only if some method has a lower one."""
        return row.rank == 1 and any(other.rank not in (None, 1) for other in self.rows)

    def iqm(self, row: Row) -> Texts:
        """All rows have the same decimals, so that their digits line up."""
        size = max((abs(other.iqm.value) for other in self.rows if other.iqm), default=0) or 1
        decimals = 2 if row.level is None else max(0, 3 - math.floor(math.log10(size)))
        return _texts(row.iqm, f"z,.{decimals}f" if 1e-4 < size < 1e9 else ".3g")

    def improvement(self, row: Row) -> Texts:
        return _texts(row.improvement, ".2f")


@dataclass
class Table:
    baseline: str
    rows: list[Row]
    shared_levels: list[str]
    """The levels that the rows across levels cover."""

    def title(self, level: str | None) -> str:
        return f"{len(self.shared_levels)} levels, normalised" if level is None else level

    def sections(self) -> list[Section]:
        """What is shown. The section across levels is left out if it has no figure at all."""
        sections = []
        for level in dict.fromkeys(row.level for row in self.rows):
            rows = sorted((row for row in self.rows if row.level == level), key=lambda row: row.rank or math.inf)
            if level is not None or any(row.scores for row in rows):
                sections.append(Section(self.title(level), rows))
        return sections

    def explanation(self) -> str:
        return " ".join([self.about_scores(), self.about_improvement(), self.about_tests()]).strip()

    def about_scores(self) -> str:
        text = "A score is a finished run's final evaluation return. IQM is the mean of the middle half of the scores."
        if any(row.iqm and row.iqm.low is not None for row in self.rows):
            text += (
                f" Intervals are 95% stratified bootstrap intervals from {RESAMPLES:,} resamples,"
                " and run narrow with few seeds."
            )
        if any(row.iqm and row.scored_runs + row.failed_runs < ENOUGH_SEEDS for row in self.rows):
            text += f" There is no interval with fewer than {ENOUGH_SEEDS} seeds on a level."
        if any(row.failed_runs for row in self.rows):
            text += " A failed run ranks below every score."
        if any(row.scores for row in self.rows if row.level is None):
            text += " Across levels, each weighs the same and is normalised from 0, its worst run, to 1, its best."
        elif self.shared_levels:
            text += " No method has all its scores on every level, so there is no figure across levels."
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
    """The rows across levels cover every level, so that no method gains by failing on one or by skipping it."""
    rows, ranges = [], {}
    for level in levels_of(methods):
        rows += _rows([method for method in methods if level in method.levels], baseline, level, {level: (0, 1)})
        scores = [score for method in methods for score in method.scores(level)]
        worst, best = min(scores, default=0), max(scores, default=0)
        ranges[level] = (worst, best) if best > worst else (worst - 0.5, worst + 0.5)
    _adjust_tests(rows)
    if len(ranges) < 2:
        return Table(baseline.name, rows, [])
    across = _rows(methods, baseline, None, ranges)
    _adjust_tests(across)
    return Table(baseline.name, across + rows, list(ranges))


def _rows(methods: list[Method], baseline: Method, level: str | None, ranges: Ranges) -> list[Row]:
    episodes = [{run.outcome.episodes for each in methods for run in each.levels.get(name, [])} for name in ranges]
    unequal = any(len(counts - {None}) > 1 for counts in episodes)
    rows = [score_row(method, baseline, level, ranges, unequal) for method in methods]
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
