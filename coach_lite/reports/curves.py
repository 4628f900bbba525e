"""Put the seeds of a method on one grid, and average them.

The page smooths as its slider moves, so page/curves.js has `smoothed`, `mean` and `margin` too. A test compares them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from .logged_runs import ESTIMATE_METRIC, counts_updates
from .runs import Run

POINTS = 120
BAND_SEEDS = 3
MOST_SMOOTHING = 40
LEADING_METRICS = ("training_return", "evaluation_return", ESTIMATE_METRIC)


@dataclass
class Curve:
    x: np.ndarray
    seeds: np.ndarray
    """One row per run, NaN where the run has not been."""

    @property
    def counts(self) -> np.ndarray:
        return np.isfinite(self.seeds).sum(axis=0)

    @property
    def complete(self) -> np.ndarray:
        """Where the mean covers every run. Elsewhere it can jump just because a seed has dropped out."""
        return self.counts == len(self.seeds)

    @property
    def mean(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.nansum(self.seeds, axis=0) / self.counts

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the mean's 95% Student interval, NaN with too few seeds."""
        with np.errstate(all="ignore"):
            variance = np.nansum((self.seeds - self.mean) ** 2, axis=0) / (self.counts - 1)
            return student_factors(len(self.seeds))[self.counts] * np.sqrt(variance / self.counts)

    def smoothed(self, percent: int) -> "Curve":
        """Each seed's moving average over `percent` of the points.

        At a run's start the window narrows and stays centred, so a steep rise is not lifted. At its end the window is
        only cut off, since one noisy row would otherwise look like a last leap or a collapse.
        """
        widest = len(self.x) * percent // 200
        seeds = self.seeds.copy()
        for raw, smooth in zip(self.seeds, seeds, strict=True):
            points = np.flatnonzero(np.isfinite(raw)).tolist()
            for point in points:
                reach = min(widest, point - points[0])
                smooth[point] = raw[point - reach : min(point + reach, points[-1]) + 1].mean()
        return Curve(self.x, seeds)


def curve(runs: list[Run], metric: str, axis: str) -> Curve | None:
    """`metric` against `axis` over the seeds of one method, or None if none of them logged it."""
    series = [_logged(run, metric, axis) for run in runs]
    logged = np.concatenate([x for x, _ in series])
    if not len(logged):
        return None
    # Sparse metrics, such as evaluations, keep their own positions.
    grid = np.unique(logged) if len(logged) <= POINTS * len(runs) else logged
    if len(grid) > POINTS:
        grid = np.linspace(logged.min(), logged.max(), min(POINTS, max(2, *(len(x) for x, _ in series))))
    return Curve(grid, np.array([_resample(x, y, grid) for x, y in series]))


def axis_title(runs: list[Run], axis: str) -> str:
    if axis != "steps":
        return axis
    units = {"updates" if counts_updates(run.settings) else "environment steps" for run in runs}
    return " or ".join(sorted(units))


def _logged(run: Run, metric: str, axis: str) -> tuple[np.ndarray, np.ndarray]:
    if metric not in run.metrics:
        return np.empty(0), np.empty(0)
    present = np.isfinite(run.metrics[metric])
    return run.metrics[axis][present], run.metrics[metric][present]


def _resample(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Average the rows nearest to each grid point, and interpolate between them. A run is never extended."""
    resampled = np.full(len(grid), np.nan)
    if len(x):
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
        counts = np.bincount(nearest)
        used = np.flatnonzero(counts)
        centres, means = (np.bincount(nearest, values)[used] / counts[used] for values in (x, y))
        covered = slice(used[0], used[-1] + 1)
        resampled[covered] = np.interp(grid[covered], centres, means)
    return resampled


def student_factors(most: int) -> np.ndarray:
    """The factor on the standard error, indexed by the number of seeds."""
    counts = np.arange(most + 1)
    return np.where(counts >= BAND_SEEDS, stats.t.ppf(0.975, counts - 1), np.nan)
