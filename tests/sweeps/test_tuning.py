import json
import shutil
from pathlib import Path

import pytest
from sweeps.tiny_project import LAYERS, PAYOUT, RATE, outcome, shared_launcher, write_project  # noqa: F401

import coach_lite as cl

optuna = pytest.importorskip("optuna")
pytestmark = pytest.mark.usefixtures("shared_launcher")
TINY = {"eager": True, "quiet": True, "cores": 1, "seeds": 1, "test_seeds": 1, "steps": 32}


@pytest.fixture
def preset(tmp_path):
    return write_project(tmp_path / "project")


def trials_in(folder):
    return optuna.load_study(study_name="coach_lite", storage=f"sqlite:///{folder}/study.db").trials


@pytest.mark.slow
def test_the_winner_is_a_preset_of_its_own_and_is_scored_on_fresh_seeds(preset, tmp_path):
    both = "agent_params.algorithm.discount,agent_params.algorithm.gae_lambda"
    search = {PAYOUT: "int(3, 90)", both: "uniform(0.5, 0.9)", LAYERS: [[cl.Dense(3)], [cl.Dense(2), cl.Dense(2)]]}
    winner = cl.tune(preset, tmp_path / "out", search, trials=2, **TINY | {"seeds": 2})
    payouts = [trial.params[PAYOUT] for trial in trials_in(tmp_path / "out")]
    assert winner.settings[PAYOUT] == max(payouts) > min(payouts)
    assert winner.fresh_returns == pytest.approx([max(payouts)], abs=0.1)
    seeds = sorted(json.loads(file.read_text())["seed"] for file in tmp_path.rglob("run.json"))
    assert seeds == [1000, 1000, 1001, 1001, 1002]

    shutil.rmtree(preset.parent)
    (run,) = cl.sweep(winner.preset, tmp_path / "again", 1, first_seed=1000, eager=True, quiet=True)
    assert outcome(run.path) == outcome(tmp_path / f"out/trials/trial_{winner.trial}/seed_1000")
    algorithm = json.loads((run.path / "parameters.json").read_text())["agent_params"]["algorithm"]
    assert 0.5 <= algorithm["discount"] == algorithm["gae_lambda"] <= 0.9


@pytest.mark.slow
def test_an_interrupted_study_continues_its_trial_and_draws_new_ones(preset, tmp_path, monkeypatch):
    from coach_lite.sweeps.study import Study

    search, out = {RATE: "log(1e-5, 1e-2)"}, tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(Study, "end", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cl.tune(preset, out, search, trials=2, **TINY)
    (interrupted,) = trials_in(out)
    cl.tune(preset, out, search, trials=2, **TINY)
    first, second = trials_in(out)
    assert first.state == second.state == optuna.trial.TrialState.COMPLETE
    assert interrupted.params == first.params != second.params
    with pytest.raises(cl.InputError, match="differs in its search"):
        cl.tune(preset, out, {RATE: "log(1e-5, 1e-1)"}, trials=3, **TINY)


def test_a_study_of_the_first_release_goes_on_but_not_with_other_settings(preset, tmp_path):
    """The file holds the terms that that release stored. Settings have been added since, and a default has changed."""
    terms = json.loads(Path(__file__).with_name("first_release_terms.json").read_text())
    study = optuna.create_study(study_name="coach_lite", storage=f"sqlite:///{tmp_path}/study.db", direction="maximize")
    study.set_user_attr("terms", terms)
    search, discount = {RATE: "log(1e-5, 1e-2)"}, {"agent_params.algorithm.discount": 0.5}
    with pytest.raises(cl.InputError, match=r"discount: 0.99 before, 0.5 now; .*improve_steps: 32 before, 64 now"):
        cl.tune(preset, tmp_path, search, trials=1, settings=discount, **TINY | {"steps": 64})
    assert cl.tune(preset, tmp_path, search, trials=1, **TINY).fresh_returns


def test_an_edit_stops_a_study_and_costs_no_trials(preset, tmp_path):
    preset.write_text(preset.read_text() + "open(__file__, 'a').write('# edited')\n")
    preset.write_text(
        preset.read_text().replace("open(", f"__import__('os').path.exists({str(tmp_path / 'out')!r}) and open(")
    )
    with pytest.raises(cl.RunError, match="has changed"):
        cl.tune(preset, tmp_path / "out", {RATE: "log(1e-5, 1e-2)"}, trials=5, **TINY | {"seeds": 2})
    assert [trial.state for trial in trials_in(tmp_path / "out")] == [optuna.trial.TrialState.RUNNING]


@pytest.mark.slow
def test_a_study_whose_trials_all_fail_says_why(preset, tmp_path):
    with pytest.raises(cl.RunError, match=r"every trial failed.*simulator broke"):
        cl.tune(preset, tmp_path / "out", {RATE: "0.1,0.2"}, trials=1, settings={PAYOUT: -1}, **TINY)


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ({}, "nothing to search"),
        ({RATE: "log(0, 1)"}, "above 0"),
        ({RATE: "uniform(2, 1)"}, "lower first"),
        ({RATE: "loguniform(1, 2)"}, "one value"),
        ({RATE: "int(0.5, 2)"}, "whole numbers"),
        ({"agent_params.algorithm.discount": "uniform(0.5, 2)"}, "discount"),
        ({"agent_params.algorithm.optimization_epochs": "uniform(1, 5)"}, "integer"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(preset, tmp_path, search, cause):
    with pytest.raises(cl.InputError, match=cause):
        cl.tune(preset, tmp_path / "out", search, **TINY)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_poor_trials_are_pruned_in_their_first_seed(preset, tmp_path):
    out = tmp_path / "out"
    winner = cl.tune(preset, out, {PAYOUT: "uniform(10, 100)"}, trials=9, **TINY | {"seeds": 2, "steps": 128})
    trials = trials_in(out)
    pruned = [trial for trial in trials if trial.state == optuna.trial.TrialState.PRUNED]
    assert 0 < len(pruned) <= 4
    assert not any((out / f"trials/trial_{trial.number}/seed_1001").exists() for trial in pruned)
    assert winner.trial == max(trials, key=lambda trial: trial.params[PAYOUT]).number
