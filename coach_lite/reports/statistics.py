"""Statistics for few seeds, after Agarwal et al. (2021), arXiv:2108.13264.

A stratum is the scores of one method on one level, with the seeds along the last axis.
A failed run scores minus infinity.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ENOUGH_SEEDS = 5
RESAMPLES = 5000
_FAILURE = -1e100  # stands in for minus infinity, which arithmetic would turn into NaN


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(*strata: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all scores. Each level weighs the same, however many seeds it has."""
    scores = np.concatenate(strata, axis=-1)
    weights = np.concatenate([np.full(s.shape[-1], 1 / s.shape[-1] / len(strata)) for s in strata])
    # Whole scores are cut, so with equal seeds this is scipy.stats.trim_mean(scores, 0.25).
    cut = len(weights) // 4 / len(weights)
    order = scores.argsort(axis=-1)
    kept = np.diff(weights[order].cumsum(axis=-1).clip(cut, 1 - cut), prepend=cut, axis=-1)
    kept[kept < 1e-12] = 0  # rounding must not give a trimmed failure any weight
    ranked = np.take_along_axis(scores, order, axis=-1)
    # Measured from the median, equal scores give exactly that score.
    middle = ranked[..., len(weights) // 2]
    return middle + np.average(ranked - middle[..., None], weights=kept, axis=-1)


def probability_of_improvement(*strata: np.ndarray) -> np.ndarray:
    """The chance that a run beats a baseline run on a random level; a tie counts half.

    The strata alternate: the method's on a level, then the baseline's.
    """
    chances = []
    for ours, theirs in zip(strata[::2], strata[1::2], strict=True):
        wins = sum(np.sign(ours - theirs[..., [seed]]).mean(axis=-1) for seed in range(theirs.shape[-1]))
        chances.append(0.5 + 0.5 * wins / theirs.shape[-1])
    return np.mean(chances, axis=0)


def estimate(statistic: Callable[..., np.ndarray], strata: Sequence[ArrayLike]) -> Estimate:
    """The statistic and, given enough seeds, its 95% percentile interval, resampling within each stratum."""
    samples, value = _samples(strata), point_estimate(statistic, strata)
    if min(map(len, samples)) < ENOUGH_SEEDS:
        return Estimate(value)
    interval = stats.bootstrap(
        samples,
        lambda *resamples, axis: statistic(*resamples),
        n_resamples=RESAMPLES,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, _number(interval.low), _number(interval.high))


def point_estimate(statistic: Callable[..., np.ndarray], strata: Sequence[ArrayLike]) -> float:
    return _number(statistic(*_samples(strata)))


def _samples(strata: Sequence[ArrayLike]) -> list[np.ndarray]:
    return [np.sort(np.asarray(stratum, dtype=float)).clip(min=_FAILURE) for stratum in strata]


def _number(figure: np.ndarray) -> float:
    return -np.inf if figure < 1e-20 * _FAILURE else float(figure)
