"""Shell habits and slips in callbacks lose no work, and are not passed over in silence."""

import json
import os

import pytest
from reports.synthetic_runs import write_run
from storage.storage_cases import LAUNCH, At, Listener, assert_same, checkpoints, command, tiny, train

import coach_lite as cl
from coach_lite.commands.run import run as run_command


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    yield tmp_path / "home"
    assert not (tmp_path / "~").exists()


def test_a_change_of_the_working_directory_does_not_lose_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "simulator").mkdir()
    result = tiny().improve("run", callbacks=[At(40, lambda run: os.chdir("simulator"))], **LAUNCH)
    assert json.loads((tmp_path / "run/result.json").read_text())["steps"] == result["steps"]
    assert checkpoints(tmp_path / "run") and not list((tmp_path / "simulator").iterdir())


def test_a_folder_may_start_with_a_tilde_hold_a_log_and_stand_for_the_preset(home):
    (home / "run").mkdir(parents=True)
    (home / "run/slurm-7.out").write_text("started")
    tiny(steps=24).improve("~/run", **LAUNCH)
    assert cl.resume("~/run", 48, quiet=True)["steps"] == 48
    assert cl.evaluate("~/run")["checkpoint"].endswith("48")
    assert "Resuming at step 48" in command(run_command, "--resume", "home/run", "--steps", 56)
    assert (home / "run/slurm-7.out").read_text() == "started"
    with pytest.raises(cl.InputError, match="is a run, not a preset"):
        cl.load_preset("home/run")


class Misspelt(cl.Callback):
    def on_start(self, run): ...

    def on_metric(self, row): ...


class OfAnotherLibrary(cl.Callback):
    def _on_step(self): ...


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (Listener, r"Give an instance: Listener\(\)"),
        (print, "no callback"),
        (Misspelt(), "Misspelt.on_metric would never be called"),
        (OfAnotherLibrary(), "_on_step would never be called"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_before_anything_is_written(callback, message, tmp_path):
    with pytest.raises(cl.InputError, match=message):
        tiny().improve(tmp_path / "run", callbacks=[callback], **LAUNCH)
    assert not (tmp_path / "run").exists()


def test_a_lone_callback_with_a_helper_is_called_and_cannot_assign_to_the_run(tmp_path):
    class Assigning(cl.Callback):
        def on_start(self, run):
            self.on_metrics_due(run)

        def on_metrics_due(self, run):
            run.learning_rate = 0.1

    with pytest.raises(cl.InputError, match=r"run.learning_rate cannot be assigned.*run.set"):
        tiny().improve(tmp_path, callbacks=Assigning(), **LAUNCH)


class AtRow(cl.Callback):
    def __init__(self, steps, action):
        self.steps, self.action = steps, action

    def on_start(self, run):
        self.run = run

    def on_metrics(self, row):
        if row["steps"] == self.steps:
            self.action(self.run)


def test_a_failing_callback_does_not_take_a_row_from_one_that_steers(tmp_path):
    def steering():
        return AtRow(46, lambda run: run.set("learning_rate", 0.05))

    train(tiny(), tmp_path / "whole", steering())
    with pytest.raises(ZeroDivisionError):
        train(tiny(), tmp_path / "run", AtRow(46, lambda run: 1 / 0), steering())
    train(tiny(), tmp_path / "run", steering(), resume=True)
    assert_same(tmp_path / "run", tmp_path / "whole")
    assert "learning_rate" in (tmp_path / "run/changes.jsonl").read_text()


class FailingFilter(cl.RewardFilter):
    path = "Failing"


class Failing(cl.RewardTransform):
    def forward(self, reward):
        if os.environ.get("FILTER_FAILS"):
            raise ValueError("no such reward")
        return reward


def test_a_filter_that_fails_leaves_the_last_whole_checkpoint_and_names_it(tmp_path, monkeypatch):
    preset = tiny().override({"checkpoint_save_steps": 32})
    preset.agent_params.input_filter = cl.InputFilter()
    preset.agent_params.input_filter.add_reward_filter("failing", FailingFilter())
    train(preset, tmp_path / "whole")
    with pytest.raises(ValueError, match="A resume goes on from step 32"):
        train(preset, tmp_path / "run", At(40, lambda run: monkeypatch.setenv("FILTER_FAILS", "1")))
    monkeypatch.delenv("FILTER_FAILS")
    train(preset, tmp_path / "run", resume=True)
    assert_same(tmp_path / "run", tmp_path / "whole")


def test_the_folder_of_a_sweep_may_start_with_a_tilde(home):
    (home / "run").mkdir(parents=True)
    (home / "run/run.json").write_text("{}")
    with pytest.raises(cl.InputError, match="is a single run"):
        cl.sweep("dqn", "~/run")


def test_the_paths_of_a_report_may_start_with_a_tilde(home):
    for module in ("jinja2", "pandas", "plotly", "scipy", "matplotlib"):
        pytest.importorskip(module)
    write_run(home / "runs/a", "a", score=1)
    cl.report("~/runs", "~/report.html", figures="~/figures")
    assert (home / "report.html").is_file() and (home / "figures/scores.tex").is_file()


def test_an_export_may_start_with_a_tilde(home):
    for module in ("onnxruntime", "onnxscript"):
        pytest.importorskip(module)
    tiny(steps=24).improve("~/run", **LAUNCH)
    cl.export_onnx("~/run", "~/policy.onnx")
    assert (home / "policy.onnx").is_file()
