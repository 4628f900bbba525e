"""Runs that failed, stopped early, began from other weights or were scored differently are told apart."""

import csv

import pytest
from matplotlib.text import Text
from reports.synthetic_runs import amend, write_run

from coach_lite.reports import figures
from coach_lite.reports.build import report
from coach_lite.reports.table_csv import CSV_MARK

CAUSE = "learning has diverged: the loss is not finite."


def write_seeds(folder, name, level, scores, first_seed=0, **result):
    """A score that is text is the kind of a failure, and None is a run with neither result nor failure."""
    runs = []
    for seed, score in enumerate(scores, first_seed):
        failed = isinstance(score, str)
        run = write_run(
            folder / name / level / str(seed), name.partition("/")[0], level, seed, None if failed else score
        )
        if failed:
            amend(run / "failure.json", kind=score, cause=CAUSE, steps=150)
        elif score is not None:
            amend(run / "result.json", **result)
        runs.append(run)
    return runs


def rows_of(folder, **options):
    return {(row.method, row.level): row for row in report(folder, folder / "r.html", **options).rows}


@pytest.fixture
def outputs(tmp_path, capsys, monkeypatch):
    """The words of each form of the report on `tmp_path`."""
    monkeypatch.setenv("COLUMNS", "1000")
    drawn, draw = {}, figures._figures
    monkeypatch.setattr(figures, "_figures", lambda *given: drawn.update([next(draw(*given))]) or drawn.items())

    def outputs():
        report(tmp_path, tmp_path / "r.html", figures=tmp_path / "figures")
        page = (tmp_path / "r.html").read_text("utf-8").partition("<script")[0]
        texts = {"page": page, "csv": (tmp_path / "r.csv").read_text("utf-8"), "terminal": capsys.readouterr().out}
        texts["figure"] = " ".join(text.get_text() for text in drawn["scores"].findobj(Text))
        return {form: " ".join(text.split()) for form, text in texts.items()}

    return outputs


def test_a_run_from_other_weights_is_another_method(tmp_path, outputs):
    write_seeds(tmp_path, "ppo", "x", [115.3])
    amend(write_seeds(tmp_path, "ppo/tuned", "x", [500], 1)[0] / "run.json", start_from="/gone/first")
    found = {name: row.iqm.value for (name, _), row in rows_of(tmp_path).items()}
    assert found == {"ppo (start_from=(none))": 115.3, "ppo (start_from=/gone/first)": 500}
    texts = outputs()
    assert all("start_from=/gone/first" in text for text in texts.values())
    assert "the same settings" not in texts["page"]


def test_seeds_that_go_on_from_seeds_of_one_method_stay_together(tmp_path):
    sources = [write_run(tmp_path / "first" / str(seed), seed=seed, lr=lr) for seed, lr in enumerate([1, 1, 2])]
    sources += [sources[0] / "checkpoints" / name for name in ("best_000100", "step_000100")]
    for run, source in zip(write_seeds(tmp_path / "second", "ppo", "Hopper", range(5)), sources, strict=True):
        amend(run / "run.json", start_from=str(source))
    assert [row.scored_runs for row in rows_of(tmp_path / "second").values()] == [2, 1, 1, 1]


def test_sources_are_found_after_they_have_moved_with_their_runs(tmp_path):
    sources = [write_run(tmp_path / "first" / str(seed), seed=seed, lr=lr) for seed, lr in enumerate([1, 1, 2, 1])]
    folders = ["/cluster/runs"] * 3 + ["/elsewhere"]
    runs = write_seeds(tmp_path / "second", "ppo", "Hopper", range(4))
    for run, source, folder in zip(runs, sources, folders, strict=True):
        amend(run / "run.json", start_from=f"{folder}/{source.relative_to(tmp_path)}")
    assert [row.scored_runs for row in rows_of(tmp_path / "second").values()] == [2, 1, 1]


def write_winner_on_two_levels(folder, third):
    for level in "xyz":
        write_seeds(folder, "base", level, [1, 2, 3, 4, 5])
        write_seeds(folder, "new", level, third if level == "z" else [6, 7, 8, 9, 10])


@pytest.mark.parametrize(
    "third",
    [["diverged"] * 5, ["error"] * 5, [None] * 5, [float("nan")] * 5, [], [9, *[None] * 4], [9, *["interrupted"] * 4]],
    ids=str,
)
@pytest.mark.parametrize("baseline", ["base", "new"])
def test_the_top_row_shows_no_win_for_a_method_that_lacks_results(tmp_path, third, baseline):
    write_winner_on_two_levels(tmp_path, third)
    rows = rows_of(tmp_path, baseline=baseline)
    assert rows["new", None].iqm is None and rows["base", None].iqm is not None
    assert rows["new", None].improvement is None and rows["base", None].improvement is None


@pytest.mark.parametrize("third", [[None] * 5, [], [9, *[None] * 4], ["diverged", *["interrupted"] * 4]], ids=str)
@pytest.mark.parametrize("baseline", ["base", "new"])
def test_a_level_has_no_comparison_while_results_are_lacking(tmp_path, third, baseline):
    write_seeds(tmp_path, "base", "z", [1, 2])
    write_seeds(tmp_path, "new", "y", [1])
    write_seeds(tmp_path, "new", "z", third)
    assert all(row.improvement is None for row in rows_of(tmp_path, baseline=baseline).values())


def test_a_method_whose_runs_all_fail_loses_on_that_level(tmp_path):
    write_seeds(tmp_path, "base", "x", [1, 2, 3, 4, 5])
    write_seeds(tmp_path, "new", "x", ["diverged"] * 5)
    loser, winner = rows_of(tmp_path)["new", "x"], rows_of(tmp_path, baseline="new")["base", "x"]
    assert (loser.improvement.value, loser.verdict) == (0, "significantly worse")
    assert (winner.improvement.value, winner.verdict) == (1, "significantly better")
    assert loser.test.p_value == winner.test.p_value == pytest.approx(2 / 252)


def test_failures_and_their_cause_are_in_every_form(tmp_path, outputs):
    write_winner_on_two_levels(tmp_path, ["diverged"] * 5)
    for form, text in outputs().items():
        assert "5 diverged" in text and "no final score on z" in text and "unfinished" not in text, form
        assert CAUSE in text or form == "figure"


def test_a_failure_ranks_below_every_score(tmp_path):
    write_seeds(tmp_path, "base", "x", [1, 2, 3, "error"])
    write_seeds(tmp_path, "few", "x", [10, 20, 30, 40, "diverged"])
    write_seeds(tmp_path, "many", "x", [100, float("nan"), "diverged", "diverged"])
    write_seeds(tmp_path, "rare", "x", [*range(19), "diverged"])
    rows = rows_of(tmp_path)
    assert rows["few", "x"].iqm == (20, None, None)  # the middle of: a failure, 10, 20, 30, 40
    assert rows["few", "x"].improvement.value == pytest.approx((16 + 0.5) / 20)
    assert rows["many", "x"].iqm is None and rows["many", "x"].failed_runs == 3
    assert rows["many", "x"].improvement.value == pytest.approx((4 + 3 * 0.5) / 16)
    assert 0 < rows["rare", "x"].iqm.low < rows["rare", "x"].iqm.value == pytest.approx(8.5)


def test_failing_on_a_level_is_no_better_than_scoring_worst_on_it(tmp_path):
    write_winner_on_two_levels(tmp_path / "failed", [9, 9, "diverged", "diverged", "diverged"])
    write_winner_on_two_levels(tmp_path / "poor", [9, 9, 1, 1, 1])
    failed, poor = (rows_of(tmp_path / name)["new", None] for name in ("failed", "poor"))
    assert failed.iqm.value <= poor.iqm.value
    assert failed.improvement.value == pytest.approx((1 + 1 + 0.4) / 3)


@pytest.mark.parametrize("cause", ['=HYPERLINK(1)\r\n@x,"', "<img src=x>\x1b[2J \udcff", "long " * 10_000], ids=len)
def test_a_cause_stays_text(tmp_path, outputs, cause):
    amend(write_seeds(tmp_path, "ppo", "x", ["error"])[0] / "failure.json", cause=cause)
    texts = outputs()
    assert "<img" not in texts["page"] and "\x1b" not in texts["terminal"]
    (row,) = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    assert (row["note"], row["failed_runs"]) == ("no final score; 1 failed with an error", "1")
    assert row["cause"].startswith(("'=HYPERLINK(1) @x", "<img src=x>", "long")) and len(row["cause"]) < 300


def test_a_damaged_record_of_failure_is_still_a_failure(tmp_path):
    (write_seeds(tmp_path, "ppo", "x", ["error", 5])[0] / "failure.json").write_text("{")
    assert rows_of(tmp_path)["ppo", "x"].failed_runs == 1


def test_a_run_that_a_callback_stopped_is_told_apart(tmp_path, outputs):
    write_seeds(tmp_path, "base", "x", [1, 2])
    write_seeds(tmp_path, "ppo", "x", [500, 500], steps=100_000)
    write_seeds(tmp_path, "ppo", "x", [20], 2, steps=2000, stopped_early=True)
    rows = rows_of(tmp_path)
    full, stopped = rows["ppo", "x"], rows["ppo (stopped early)", "x"]
    assert (full.iqm.value, stopped.iqm.value, stopped.stopped_runs) == (500, 20, 1)
    assert full.improvement is None and "1 more stopped early" in full.note  # pruning poor seeds must not pay
    assert all("1 stopped early, at step 2,000" in text for text in outputs().values())


def test_stopping_every_seed_is_a_method_like_any_other(tmp_path):
    write_seeds(tmp_path, "ppo", "x", [1, 3])
    write_seeds(tmp_path, "ppo/with_callback", "x", [2, 4], stopped_early=True)
    assert rows_of(tmp_path)["ppo (stopped early)", "x"].improvement.value == 0.75


@pytest.mark.parametrize("other", ["ppo", "sac"])
def test_scores_from_different_numbers_of_episodes_are_told_apart(tmp_path, outputs, other):
    for seed, (name, episodes) in enumerate([("ppo", 20), (other, 1)]):
        (run,) = write_seeds(tmp_path, name, "x", [500], seed, evaluation_episodes=episodes)
        amend(run / "parameters.json", schedule_params={"final_evaluation_episodes": episodes})
    assert [row.final_episodes for row in rows_of(tmp_path).values()] == ["20", "1"]
    assert all("scored on 20 episodes" in text and "scored on 1 episode" in text for text in outputs().values())


def test_unequal_lengths_of_training_are_named(tmp_path, outputs):
    write_seeds(tmp_path, "ppo", "x", [1], steps=1_001_472)
    write_seeds(tmp_path, "sac", "x", [2], steps=1_000_000)
    assert [row.note for row in rows_of(tmp_path).values()] == ["", ""]
    write_seeds(tmp_path, "td3", "x", [3], steps=50_000)
    assert all("for 50,000 steps" in text and "for 1,000,000" in text for text in outputs().values())


def test_a_table_with_fewer_columns_from_an_earlier_report_is_replaced(tmp_path):
    write_seeds(tmp_path, "ppo", "x", [1])
    (tmp_path / "r.csv").write_text(f"{CSV_MARK}\r\n")
    assert rows_of(tmp_path)
