"""One row of the table: a method's figures on a level or across levels, and what the reader must know about them.

A failed run ranks below every score. One whose outcome is unknown could rank anywhere, so it allows no comparison.
Nor do off-policy estimates: all seeds share the error of the held-out episodes, which a test of ranks cannot see.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .methods import Method
from .outcomes import Outcome, State
from .significance import RankTest, rank_test
from .statistics import Estimate, estimate, interquartile_mean, point_estimate, probability_of_improvement
from .steering import BY_SEED

Ranges = dict[str, tuple[float, float]]
"""For each level, the scores that become 0 and 1."""
_LONGEST_CAUSE = 200
_NO_IQM = "too many failures for an IQM"


class Terms(NamedTuple):
    """What holds for a whole section of the table."""

    estimated: bool
    unequal_episodes: bool
    unequal_steps: bool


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
    failed_runs: int
    stopped_runs: int
    """Those that a callback stopped early."""
    final_episodes: str
    """How many episodes a score is the mean of, such as "20" or "1 to 20"."""
    cause: str
    """Why most of the failed or interrupted runs ended."""
    caveats: list[str]
    """The part of the note that a figure must show too."""
    scores: list[float]
    """Those behind the IQM, on its scale."""
    test: RankTest | None
    """Against the baseline."""
    rank: int | None = None
    """By IQM, among the methods on this level. Equal IQMs share a rank."""

    @property
    def verdict(self) -> str:
        return self.test.verdict if self.test else ""

    @property
    def runs_text(self) -> str:
        total = f" of {self.scored_runs + self.unscored_runs}" if self.unscored_runs else ""
        return f"{self.scored_runs}{total}"


def score_row(method: Method, baseline: Method, level: str | None, ranges: Ranges, terms: Terms) -> Row:
    runs = [run for name in ranges for run in method.levels.get(name, [])]
    outcomes = [run.outcome for run in runs]
    iqm, improvement, test = None, None, None
    scores, remarks, caveats = [], [], []
    if gaps := _gaps(method, ranges):
        caveats += gaps if level is None else ["no final score"]
    elif terms.estimated:
        scores = [score for name in ranges for score in method.scores(name)]
        iqm, remark = _iqm_of_estimates(outcomes)
        caveats += filter(None, [remark])
    elif level is None and not _settled(method, ranges):
        remarks.append("no figure while seeds are missing")
    else:
        strata = _strata(method, ranges)
        scores = [float(score) for score in np.concatenate(strata) if np.isfinite(score)]
        iqm, remark = _iqm(strata)
        remarks.append(remark)
    only_failed = level is not None and all(outcome.failed for outcome in outcomes)
    if method is not baseline and not terms.estimated and (scores or only_failed):
        if obstacle := _obstacle(method, baseline, ranges):
            remarks.append(obstacle)
        else:
            pairs = list(zip(_strata(method, ranges), _strata(baseline, ranges), strict=True))
            improvement, test = _improvement(pairs), rank_test(pairs)
    caveats += _endings(method, ranges, outcomes)
    for ending in BY_SEED:
        if any(text.endswith(ending) for run in runs for text in run.settings.values()):
            caveats.append(f"steered {ending}")
    if (episodes := _span([outcome.episodes for outcome in outcomes])) and terms.unequal_episodes:
        caveats.append(f"scored on {episodes} episode{'s' * (episodes != '1')}")
    if (steps := _span(trained_steps(outcomes))) and terms.unequal_steps:
        caveats.append(f"trained for {steps} steps")
    scored = sum(outcome.score is not None for outcome in outcomes)
    return Row(
        level,
        method.name,
        scored_runs=scored,
        unscored_runs=len(outcomes) - scored,
        iqm=iqm,
        improvement=improvement,
        note="; ".join(filter(None, [*remarks, *caveats])),
        failed_runs=sum(outcome.failed for outcome in outcomes),
        stopped_runs=sum(outcome.state is State.STOPPED for outcome in outcomes),
        final_episodes=episodes,
        cause="" if level is None else _commonest_cause(outcomes),
        caveats=caveats,
        scores=scores,
        test=test,
    )


def trained_steps(outcomes: list[Outcome]) -> list[int]:
    """Those of the runs that reached their planned end."""
    return [outcome.steps for outcome in outcomes if outcome.state is State.FINISHED and outcome.steps]


def _strata(method: Method, ranges: Ranges) -> list[np.ndarray]:
    """The scaled scores on each level, with minus infinity for each failure."""
    strata = []
    for level, (low, high) in ranges.items():
        failures = [-np.inf for run in method.levels[level] if run.outcome.failed]
        strata.append((np.array(method.scores(level) + failures) - low) / (high - low))
    return strata


def _gaps(method: Method, ranges: Ranges) -> list[str]:
    absent = [level for level in ranges if level not in method.levels]
    unscored = [level for level in ranges if level in method.levels and not method.scores(level)]
    gaps = {"not run on": absent, "no final score on": unscored}
    return [f"{words} {', '.join(levels)}" for words, levels in gaps.items() if levels]


def _settled(method: Method, ranges: Ranges) -> bool:
    """Whether every seed has a score or a failure here. If not, those that do may be the lucky ones."""
    unknown = any(run.outcome.unknown for level in ranges for run in method.levels[level])
    return not unknown and not any(method.seeds_apart[level] for level in ranges)


def _iqm(strata: list[np.ndarray]) -> tuple[Estimate | None, str]:
    iqm = estimate(interquartile_mean, strata)
    if iqm.value == -np.inf:
        return None, _NO_IQM
    if iqm.low == -np.inf:
        return Estimate(iqm.value), "too many failures for an interval"
    return iqm, ""


def _iqm_of_estimates(outcomes: list[Outcome]) -> tuple[Estimate | None, str]:
    """Each end of the interval is the IQM of that end of the runs' own intervals."""
    failures = [-np.inf for outcome in outcomes if outcome.failed]
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    value = point_estimate(interquartile_mean, [scores + failures])
    if value == -np.inf:
        return None, _NO_IQM
    intervals = [outcome.held_out.interval for outcome in outcomes if outcome.held_out and outcome.held_out.interval]
    if unreliable := len(scores) - len(intervals):
        return Estimate(value), f"{unreliable} with an unreliable estimate"
    low, high = (point_estimate(interquartile_mean, [[*ends, *failures]]) for ends in zip(*intervals, strict=True))
    return Estimate(value, low, high), ""


def _obstacle(method: Method, baseline: Method, ranges: Ranges) -> str:
    """Why the two cannot be compared, if they cannot."""
    level, *others = ranges
    # On one level, any score beats a baseline whose runs have all failed.
    beaten = not others and method.scores(level) and any(run.outcome.failed for run in baseline.levels.get(level, []))
    if _gaps(baseline, ranges) and not beaten:
        return "the baseline has no score to compare"
    if not (_settled(method, ranges) and _settled(baseline, ranges)):
        return "no comparison while seeds are missing"
    return ""


def _improvement(pairs: list[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    chance = estimate(probability_of_improvement, [stratum for pair in pairs for stratum in pair])
    # Where every resample agrees, an interval of no width would claim a certainty that few seeds cannot give.
    return Estimate(chance.value) if chance.low == chance.high else chance


def _endings(method: Method, ranges: Ranges, outcomes: list[Outcome]) -> list[str]:
    counts = Counter(outcome.state for outcome in outcomes if outcome.state is not State.FINISHED)
    endings = {state: f"{count} {state.value}" for state, count in counts.items()}
    if steps := _span([outcome.steps for outcome in outcomes if outcome.state is State.STOPPED]):
        endings[State.STOPPED] += f", at step {steps}"
    apart = sum(method.seeds_apart[level] for level in ranges)
    return [*endings.values(), *[f"{apart} more {'not ' * (State.STOPPED in counts)}stopped early"] * bool(apart)]


def _commonest_cause(outcomes: list[Outcome]) -> str:
    causes = Counter(" ".join(outcome.cause.split())[:_LONGEST_CAUSE] for outcome in outcomes if outcome.cause)
    others = f" (and {len(causes) - 1} more on the page)" if len(causes) > 1 else ""
    return causes.most_common(1)[0][0] + others if causes else ""


def _span(numbers: Sequence[int | None]) -> str:
    known = [number for number in numbers if number is not None]
    return " to ".join(f"{number:,}" for number in sorted({min(known), max(known)})) if known else ""
