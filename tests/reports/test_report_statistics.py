import itertools
from fractions import Fraction

import numpy as np
import pytest
from reports.synthetic_runs import write_run
from scipy import stats

from coach_lite.reports.build import report
from coach_lite.reports.curves import POINTS, curve
from coach_lite.reports.runs import read_runs
from coach_lite.reports.statistics import estimate, interquartile_mean, probability_of_improvement


def middle_half(scores):
    cut = len(scores) // 4
    kept = sorted(scores)[cut : len(scores) - cut]
    return sum(kept) / len(kept)


def test_iqm_is_the_trimmed_mean_when_levels_have_equal_seeds():
    assert interquartile_mean(np.array([100.0, 1, 2, 6, -50])) == pytest.approx(3)
    rng = np.random.default_rng(0)
    for levels, seeds in itertools.product([1, 2, 3], range(1, 12)):
        scores = rng.normal(size=(levels, seeds))
        assert interquartile_mean(*scores) == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_a_level_with_more_seeds_weighs_no_more():
    few, many = [0.0, 1, 2, 9], [3.0, 4, 5, 6, 7, 8, 20, 30]
    assert interquartile_mean(np.array(few), np.array(many)) == pytest.approx(middle_half(few * 2 + many))


def test_probability_of_improvement_is_the_mean_mann_whitney_fraction():
    assert probability_of_improvement(np.array([1, 3]), np.array([1, 2])) == Fraction(5, 8)
    rng = np.random.default_rng(0)
    for _ in range(20):
        a, b, c, d = (rng.integers(5, size=size) for size in rng.integers(1, 9, size=4))
        fractions = [stats.mannwhitneyu(x, y).statistic / len(x) / len(y) for x, y in [(a, b), (c, d)]]
        assert probability_of_improvement(a, b, c, d) == pytest.approx(np.mean(fractions))


def test_interval_matches_the_enumeration_of_every_resample():
    scores = [1.0, 4.0, 5.0, 9.0, 11.0, 30.0]
    exact = [middle_half(resample) for resample in itertools.product(scores, repeat=6)]
    _, low, high = estimate(interquartile_mean, [scores])
    assert np.quantile(exact, 0.018) <= low <= np.quantile(exact, 0.032)
    assert np.quantile(exact, 0.968) <= high <= np.quantile(exact, 0.982)


def test_probability_interval_matches_a_plain_loop():
    rng = np.random.default_rng(1)
    strata = rng.normal(size=(4, 8))
    chances = []
    for a, b, c, d in ([rng.choice(stratum, 8) for stratum in strata] for _ in range(3000)):
        chances.append(np.mean([a[:, None] > b, c[:, None] > d]))
    _, *interval = estimate(probability_of_improvement, strata)
    assert interval == pytest.approx(np.quantile(chances, [0.025, 0.975]), abs=0.02)


def test_resampling_stays_within_each_level():
    assert estimate(interquartile_mean, [[0] * 6, [1] * 6]) == pytest.approx((0.5, 0.5, 0.5))


def rows_for(folder, scores, **options):
    for (name, level), values in scores.items():
        for seed, score in enumerate(values):
            write_run(folder / f"{name}-{level}-{seed}", name, level, seed, score)
    return {(row.method, row.level): row for row in report(folder, folder / "r.html", **options).rows}


def test_levels_are_normalised_from_the_worst_run_to_the_best(tmp_path):
    scores = {("a", "x"): [0, 2], ("b", "x"): [4, 10], ("a", "y"): [-300, -200], ("b", "y"): [-250, -100]}
    rows = rows_for(tmp_path, {**scores, ("c", "x"): [5]})
    assert rows["a", None].iqm.value == pytest.approx(middle_half([0, 0.2, 0, 0.5]))
    assert rows["b", None].iqm.value == pytest.approx(middle_half([0.4, 1, 0.25, 1]))
    assert rows["b", None].improvement.value == pytest.approx((1 + 0.75) / 2)
    assert (rows["c", None].iqm, rows["c", None].note) == (None, "not run on y")
    assert rows["b", "y"].iqm.value == pytest.approx(-175)


def test_unfinished_runs_are_not_scores_and_few_seeds_get_no_interval(tmp_path):
    scores = {("a", "x"): [1, 2, 3, 4, None], ("b", "x"): [2, 3, 4, 5, 6], ("c", "x"): [None]}
    rows = rows_for(tmp_path, scores, baseline="b")
    assert rows["a", "x"].iqm == (2.5, None, None)
    assert rows["a", "x"].improvement is None
    assert rows["a", "x"].note == "no comparison while seeds are missing; 1 unfinished"
    assert rows["b", "x"].iqm.low < 4 < rows["b", "x"].iqm.high
    assert rows["c", "x"].iqm is None


def test_separated_seeds_do_not_claim_certainty(tmp_path):
    rows = rows_for(tmp_path, {("a", "x"): [5] * 5, ("b", "x"): range(6, 11), ("c", "x"): [5] * 5})
    assert (rows["b", "x"].improvement, rows["b", "x"].verdict) == ((1, None, None), "significantly better")
    assert (rows["c", "x"].improvement, rows["c", "x"].verdict) == ((0.5, None, None), "tied, not significant")


def curve_of(folder, *series):
    for seed, points in enumerate(series):
        text = "steps,seconds,y\n" + "".join(f"{x},{x},{y}\n" for x, y in points)
        write_run(folder / str(seed), seed=seed, metrics=text)
    return curve(read_runs([folder])[0], "y", "steps")


def test_band_is_students_interval_and_short_runs_are_not_extended(tmp_path):
    found = curve_of(tmp_path, [(10, 0), (30, 2)], [(10, 5), (20, 3), (30, 4)], [(10, 1), (20, 8)])
    assert found.x.tolist() == [10, 20, 30]
    assert found.mean.tolist() == [2, 4, 3]
    assert found.complete.tolist() == [True, True, False]
    assert found.mean[1] + found.margin[1] == pytest.approx(stats.ttest_1samp([1, 3, 8], 0).confidence_interval().high)
    assert np.isnan(found.margin[2])


def test_smoothing_averages_each_seed_without_lifting_its_start_or_extending_it(tmp_path):
    found = curve_of(tmp_path, enumerate([0, 9, 3, 6, 0, 3, 3, 0, 9, 1]), enumerate([3, 0, 6])).smoothed(20)
    assert found.seeds[0].tolist() == pytest.approx([0, 4, 6, 3, 3, 2, 2, 4, 10 / 3, 5])
    assert found.seeds[1].tolist() == pytest.approx([3, 3, 3, *[np.nan] * 7], nan_ok=True)


def test_dense_curves_are_averaged_without_a_shift(tmp_path):
    found = curve_of(tmp_path, [(x, 2 * x + 50 * (-1) ** x) for x in range(12000)])
    assert len(found.x) == POINTS
    assert found.mean[1:-1] == pytest.approx(2 * found.x[1:-1], abs=1)
