"""The table of final scores, and its forms as text and as CSV."""

import csv
import io
import math
from dataclasses import dataclass

import numpy as np

from .methods import Method, levels_of
from .statistics import ENOUGH_SEEDS, RESAMPLES, Estimate, estimate, interquartile_mean, probability_of_improvement

CSV_HEADER = (
    "level,method,scored_runs,unscored_runs,iqm,iqm_low,iqm_high,"
    "baseline,probability_of_improvement,probability_low,probability_high,note"
)


@dataclass
class Row:
    level: str | None
    """None for the row across levels, whose scores are normalised."""
    method: str
    scored_runs: int
    unscored_runs: int
    iqm: Estimate | None
    improvement: Estimate | None
    note: str

    def texts(self) -> tuple[str, str, str]:
        """The run count, the IQM and the probability, for reading."""
        total = f" of {self.scored_runs + self.unscored_runs}" if self.unscored_runs else ""
        size = max((abs(number) for number in self.iqm or () if number), default=1)
        decimals = 2 if self.level is None else max(0, 3 - math.floor(math.log10(size)))
        iqm = _text(self.iqm, f",.{decimals}f" if 1e-4 < size < 1e9 else ".3g")
        return f"{self.scored_runs}{total}", iqm, _text(self.improvement, ".2f")


@dataclass
class Table:
    baseline: str
    rows: list[Row]
    shared_levels: list[str]
    """The levels that the rows across levels cover."""

    def sections(self) -> list[tuple[str, list[Row]]]:
        across = f"{len(self.shared_levels)} levels, normalised"
        levels = dict.fromkeys(row.level for row in self.rows)
        return [(across if at is None else at, [row for row in self.rows if row.level == at]) for at in levels]

    def explanation(self) -> str:
        text = (
            "A score is a finished run's final evaluation return. IQM is the mean of the middle half of the scores. "
            "P(improvement) is the chance that a run beats a run of the baseline. "
            f"Brackets are 95% stratified bootstrap intervals from {RESAMPLES:,} resamples; they need "
            f"{ENOUGH_SEEDS} seeds a level, and run narrow at that few."
        )
        if self.shared_levels:
            text += (
                f" Across levels ({', '.join(self.shared_levels)}), each weighs the same and is normalised from 0, "
                "its worst run in this report, to 1, its best."
            )
        return text

    def as_csv(self) -> str:
        file = io.StringIO()
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for title, rows in self.sections():
            for row in rows:
                cells = [title, row.method, row.scored_runs, row.unscored_runs, *(row.iqm or [None] * 3)]
                cells += [self.baseline, *(row.improvement or [None] * 3), row.note]
                writer.writerow(map(_inert, cells))
        return f"{CSV_HEADER}\r\n{file.getvalue()}"


def score_table(methods: list[Method], baseline: Method) -> Table:
    rows, ranges = [], {}
    for level in levels_of(methods):
        rows += [_row(method, baseline, level, {level: (0, 1)}) for method in methods if level in method.levels]
        scored = [scores for method in methods if (scores := method.scores(level))]
        # A level that one method alone has run compares nothing.
        if len(scored) >= min(2, len(methods)):
            worst, best = min(map(min, scored)), max(map(max, scored))
            ranges[level] = (worst, best) if best > worst else (worst - 0.5, worst + 0.5)
    if len(ranges) < 2:
        return Table(baseline.name, rows, [])
    return Table(baseline.name, [_row(method, baseline, None, ranges) for method in methods] + rows, list(ranges))


def _row(method: Method, baseline: Method, level: str | None, ranges: dict[str, tuple[float, float]]) -> Row:
    """A method's scores on the levels in `ranges`, each scaled so that its range becomes 0 to 1."""
    ours, theirs = (
        [(np.array(each.scores(name)) - low) / (high - low) for name, (low, high) in ranges.items()]
        for each in (method, baseline)
    )
    runs = [run for name in ranges for run in method.levels.get(name, [])]
    iqm, improvement, notes = None, None, []
    if missing := [name for name in ranges if not method.scores(name)]:
        notes.append(f"no final score on {', '.join(missing)}" if level is None else "no final score")
    else:
        iqm = estimate(interquartile_mean, ours)
        if iqm.low is None:
            notes.append(f"too few seeds ({min(map(len, ours))} of the {ENOUGH_SEEDS} needed)")
        if method is not baseline:
            improvement, remark = _improvement(ours, theirs)
            notes.append(remark)
    if unfinished := sum(not run.finished for run in runs):
        notes.append(f"{unfinished} unfinished")
    if scoreless := sum(run.finished and run.score is None for run in runs):
        notes.append(f"{scoreless} finished without a finite score")
    scored = sum(map(len, ours))
    return Row(level, method.name, scored, len(runs) - scored, iqm, improvement, "; ".join(filter(None, notes)))


def _improvement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> tuple[Estimate | None, str]:
    if not all(map(len, theirs)):
        return None, "the baseline has no score to compare"
    chance = estimate(probability_of_improvement, [s for pair in zip(ours, theirs, strict=True) for s in pair])
    if chance.low is None:
        return chance, "too few baseline seeds" if min(map(len, ours)) >= ENOUGH_SEEDS else ""
    if chance.low == chance.high:
        # Every resample agrees, and an interval of no width would claim a certainty that few seeds cannot give.
        tied = all(np.ptp(np.concatenate(pair)) == 0 for pair in zip(ours, theirs, strict=True))
        return Estimate(chance.value), "ties with the baseline" if tied else "no overlap with the baseline"
    return chance, ""


def _text(number: Estimate | None, style: str) -> str:
    if number is None:
        return ""
    return f"{number.value:{style}}" + ("" if number.low is None else f" [{number.low:{style}}, {number.high:{style}}]")


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
