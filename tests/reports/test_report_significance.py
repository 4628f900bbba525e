import csv
import itertools

import numpy as np
import pytest
from reports.synthetic_runs import write_scores
from scipy import stats

from coach_lite.reports.build import report
from coach_lite.reports.significance import adjusted, rank_test


@pytest.mark.parametrize(("ours", "theirs"), [(4, 4), (3, 5), (5, 5), (7, 6), (10, 12)])
def test_one_level_is_the_exact_mann_whitney_test(ours, theirs):
    rng = np.random.default_rng(ours)
    for shift in (-1, 0.5, 3):
        pair = rng.normal(shift, size=ours), rng.normal(size=theirs)
        exact = stats.mannwhitneyu(*pair, method="exact").pvalue
        assert rank_test([pair]).p_value == pytest.approx(exact, abs=0.01 if ours == 10 else 1e-12)


def test_several_levels_with_ties_and_failures_match_a_count_of_every_split():
    levels = [([3, 5, 5], [-np.inf, 3, 4]), ([-np.inf, 2], [-np.inf, 0, 1])]

    def leads(ours, theirs):
        pool = ours + theirs
        for chosen in itertools.combinations(range(len(pool)), len(ours)):  # the real split comes first
            others = [score for place, score in enumerate(pool) if place not in chosen]
            yield np.mean([(pool[place] > other) - (pool[place] < other) for place in chosen for other in others])

    sizes = [abs(sum(split)) for split in itertools.product(*itertools.starmap(leads, levels))]
    found = rank_test([tuple(map(np.array, level)) for level in levels])
    assert found.p_value == pytest.approx(np.mean([size > sizes[0] - 1e-9 for size in sizes]))


def test_shuffling_many_levels_matches_the_sign_test_when_each_has_one_seed():
    pairs = [(np.array([float(level < 15)]), np.array([0.5])) for level in range(20)]
    assert rank_test(pairs).p_value == pytest.approx(stats.binomtest(15, 20).pvalue, abs=0.005)


def test_three_seeds_on_one_level_show_nothing_however_far_apart():
    far, near = np.array([1e6, 1e6 + 1, 1e6 + 2]), np.array([0.0, 1, 2])
    tests = adjusted([rank_test([(far, near)]), rank_test([(near, far)])])
    assert [test.verdict for test in tests] == ["ahead, too few seeds to test", "behind, too few seeds to test"]


def test_a_win_that_is_significant_alone_is_not_among_many_comparisons(tmp_path):
    scores = {"base": range(5), "lucky": range(5, 10)}
    alone = report(write_scores(tmp_path / "alone", scores), tmp_path / "r.html")
    assert alone.rows[1].verdict == "significantly better"
    among = report(write_scores(tmp_path / "among", scores | dict.fromkeys("mnopqr", range(5))), tmp_path / "r.html")
    assert among.rows[1].test.adjusted_p_value == pytest.approx(7 * 2 / 252)
    assert among.rows[1].verdict == "ahead, not significant"
    assert "Mann-Whitney" in among.explanation() and "7 comparisons" in among.explanation()


def test_the_levels_share_one_correction_and_the_best_come_first(tmp_path):
    write_scores(tmp_path, {"base": range(5), "loser": range(-5, 0), "winner": range(5, 10)}, "x")
    write_scores(tmp_path, {"base": range(5), "loser": range(5), "winner": range(5)}, "y")
    across, x, y = report(tmp_path, tmp_path / "r.html").sections()
    assert [(row.method, x.is_best(row)) for row in x.rows] == [("winner", True), ("base", False), ("loser", False)]
    assert not any(map(y.is_best, y.rows)) and across.rows[0].method == "winner"
    rows = [
        row for row in csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines()) if row["level"] == "x"
    ]
    verdicts = [("2", ""), ("3", "significantly worse"), ("1", "significantly better")]
    assert [(row["rank"], row["verdict"]) for row in rows] == verdicts
    assert float(rows[1]["adjusted_p_value"]) == pytest.approx(2 / 252 * 4 / 2)  # the second smallest of four
