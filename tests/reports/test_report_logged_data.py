"""Runs on logged data with no environment are scored by their off-policy estimates."""

import json

import pandas as pd
import pytest
from matplotlib.text import Text
from reports.synthetic_runs import amend, write_run, write_scores

import coach_lite as cl
from coach_lite.reports import figures
from coach_lite.reports.build import report
from coach_lite.reports.comparison import compare
from coach_lite.reports.logged_runs import ESTIMATE_METRIC
from coach_lite.reports.scales import score_range

LEVEL = "log.csv (discount 0.9)"


def write_estimates(folder, agent, estimates, data="log.csv", discount=0.9):
    """An estimate is (value, low, high), the reason for a refusal, or None for a run that has diverged."""
    for seed, estimate in enumerate(estimates):
        settings = {"type": f"{agent}AgentParameters", "algorithm": {"discount": discount}}
        settings["memory"] = {"load_memory_from_file_path": {"type": "CsvDataset", "filepath": data}}
        metrics = f"steps,seconds,{ESTIMATE_METRIC}\n100,1,0.5\n200,2,1.5\n"
        run = write_run(folder / f"{agent} {data} {discount} {seed}", "run", "", seed, None, metrics, **settings)
        amend(run / "parameters.json", type="BatchRLGraphManager", env_params={"type": "NoEnvironment", "level": ""})
        if estimate is None:
            amend(run / "failure.json", kind="diverged", cause="NaN", steps=150)
            continue
        if isinstance(estimate, str):
            entry = {"refused": estimate}
        else:
            entry = dict(zip(["value", "low", "high"], estimate, strict=True))
        stored = {"episodes": 120, "logged": {"return": 1.25}, "estimates": {"sequential_doubly_robust": entry}}
        amend(run / "result.json", evaluation_return=None, off_policy_evaluation=stored)


def test_seeds_that_agree_keep_the_estimates_own_interval_and_win_no_test(tmp_path, capsys):
    write_estimates(tmp_path, "BC", [(2.0, 1.5, 2.5)] * 5)
    write_estimates(tmp_path, "IQL", [(2.1, 1.0, 3.0), (2.2, 1.3, 3.3), (2.3, 1.6, 3.6), (9, 8, 10), None])
    table = report(tmp_path, tmp_path / "r.html")
    assert [(row.level, row.method, row.test, row.improvement) for row in table.rows] == [
        (LEVEL, "BC", None, None),
        (LEVEL, "IQL", None, None),
    ]
    assert table.rows[0].iqm == (2.0, 1.5, 2.5) and table.rows[1].iqm == pytest.approx((2.2, 1.3, 3.3))
    assert score_range(table.sections()[0])[0] == pytest.approx(1.3)
    for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text("utf-8").partition("<script")[0]):
        words = " ".join(text.split())
        assert "return is 1.25." in words and "sequential doubly robust" in words and "[1.500, 2.500]" in words
        assert "bootstrap" not in words and "evaluation return" not in words


def test_unreliable_and_refused_estimates_say_so(tmp_path):
    write_estimates(tmp_path, "BC", [(2.0, 1.5, 2.5), (4.0, None, None)])
    write_estimates(tmp_path, "IQL", ["the data has no action probabilities"])
    unreliable, refused = report(tmp_path, tmp_path / "r.html").rows
    assert (unreliable.iqm, unreliable.caveats) == ((3, None, None), ["1 with an unreliable estimate"])
    assert refused.iqm is None and "1 finished without an estimate" in refused.note
    assert refused.cause == "the data has no action probabilities"


def test_estimates_are_ranked_only_on_the_same_data_and_discount(tmp_path):
    write_estimates(tmp_path, "BC", [(2, 1, 3)])
    write_estimates(tmp_path, "BC", [(20, 10, 30)], discount=0.99)
    write_estimates(tmp_path, "BC", [(5, 4, 6)], data="other.csv")
    for level in ("Ant", "Hopper"):
        write_scores(tmp_path, {"ppo": [1, 2]}, level)
    table = report(tmp_path, tmp_path / "r.html", baseline="ppo")
    assert table.shared_levels == ["Ant", "Hopper"]
    assert [(row.level, row.method, row.note) for row in table.rows if row.level not in table.shared_levels] == [
        (None, "ppo", ""),
        (LEVEL, "run", ""),
        ("log.csv (discount 0.99)", "run", ""),
        ("other.csv (discount 0.9)", "run", ""),
    ]


@pytest.mark.slow
def test_the_figures_draw_the_estimate_against_updates(tmp_path):
    write_estimates(tmp_path, "BC", [(2, 1, 3)])
    drawn = dict(figures._figures(compare([tmp_path], None, None), [ESTIMATE_METRIC], 0))
    assert drawn[f"{ESTIMATE_METRIC}_by_steps"].axes[0].get_xlabel() == "updates"
    assert "off-policy" in " ".join(text.get_text() for text in drawn["scores"].findobj(Text))


@pytest.mark.slow
@pytest.mark.parametrize("level", ["log.csv", "DataFrame of 400 rows"])
def test_a_real_run_is_scored_by_its_stored_estimate(tmp_path, monkeypatch, level):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    rows = [f"{step},{step % 3},{step % 2},{step % 2 + step % 5},True,0.5\n" for step in range(400)]
    header = "episode_id,state_feature_0,action,reward,terminated,action_probability\n"
    (tmp_path / "log.csv").write_text("".join([header, *rows]))
    agent = cl.BCAgentParameters()
    dataset = cl.CsvDataset(level) if level == "log.csv" else cl.TableDataset(pd.read_csv("log.csv"))
    agent.memory.load_memory_from_file_path = dataset
    agent.algorithm.discount = 0.9
    schedule = cl.ScheduleParameters(improve_steps=cl.TrainingSteps(2))
    cl.BatchRLGraphManager(agent_params=agent, schedule_params=schedule).improve("bc", eager=True)

    stored = json.loads((tmp_path / "bc/result.json").read_text())["off_policy_evaluation"]["estimates"]
    (row,) = report("bc").rows
    assert row.level.startswith(level) and row.level.endswith(" (discount 0.9)")
    assert row.iqm == tuple(stored["sequential_doubly_robust"][end] for end in ("value", "low", "high"))
    assert compare([tmp_path / "bc"], None, None).metrics[0] == ESTIMATE_METRIC
