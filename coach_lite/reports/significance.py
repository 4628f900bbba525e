"""Whether a method differs from the baseline by more than chance: a rank test, corrected for many comparisons.

Ranks need no normal distribution, have a place for a failed run, and never show a difference between 3 seeds and 3.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import combinations

import numpy as np
from scipy import stats

ALPHA = 0.05
SHUFFLES = 20_000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class RankTest:
    lead: float
    """The probability of improvement, less a half."""
    p_value: float | None
    """None with so few seeds that no outcome would be significant."""
    adjusted_p_value: float | None = None

    @property
    def significant(self) -> bool:
        return self.adjusted_p_value is not None and self.adjusted_p_value <= ALPHA

    @property
    def verdict(self) -> str:
        if self.significant:
            return "significantly better" if self.lead > 0 else "significantly worse"
        side = "tied" if abs(self.lead) < _ROUNDING else "ahead" if self.lead > 0 else "behind"
        return f"{side}, too few seeds to test" if self.p_value is None else f"{side}, not significant"


def rank_test(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> RankTest:
    """The two-sided permutation test of the probability of improvement. On one level, it is Mann and Whitney's.

    Each pair is the method's scores on a level and the baseline's. Runs are shuffled only within their level.
    """
    levels = [(stats.rankdata(np.concatenate(pair)), len(pair[0])) for pair in pairs]
    lead = float(np.mean([_lead(ranks[:ours], len(ranks)) for ranks, ours in levels]))
    splits = math.prod(math.comb(len(ranks), ours) for ranks, ours in levels)
    if splits < 2 / ALPHA:  # the two most extreme splits alone are too likely
        return RankTest(lead, None)
    pooled = [(tuple(sorted(ranks)), ours) for ranks, ours in levels]
    if splits <= SHUFFLES:
        by_chance = reduce(np.add.outer, [_every_lead(*level) for level in pooled]) / len(levels)
    else:
        shuffled = np.mean([_shuffled_leads(*level, seed) for seed, level in enumerate(pooled)], axis=0)
        by_chance = np.append(shuffled, lead)  # the real split is one of them, so p is never 0
    return RankTest(lead, float(np.mean(abs(by_chance) >= abs(lead) - _ROUNDING)))


def adjusted(tests: Sequence[RankTest]) -> list[RankTest]:
    """The tests as one family, with Benjamini and Hochberg's control of the false discovery rate."""
    p_values = [test.p_value for test in tests if test.p_value is not None]
    results = iter(stats.false_discovery_control(p_values))
    return [test if test.p_value is None else replace(test, adjusted_p_value=float(next(results))) for test in tests]


def _lead(our_ranks: np.ndarray, total: int) -> np.ndarray:
    return (our_ranks.mean(axis=-1) - (total + 1) / 2) / (total - our_ranks.shape[-1])


# Without ties, all comparisons with the same numbers of seeds have the same ranks.
@lru_cache(maxsize=128)
def _every_lead(ranks: tuple[float, ...], ours: int) -> np.ndarray:
    return _lead(np.array(list(combinations(ranks, ours))), len(ranks))


@lru_cache(maxsize=128)
def _shuffled_leads(ranks: tuple[float, ...], ours: int, seed: int) -> np.ndarray:
    shuffled = np.random.default_rng(seed).permuted(np.tile(ranks, (SHUFFLES, 1)), axis=1)
    return _lead(shuffled[:, :ours], len(ranks))
