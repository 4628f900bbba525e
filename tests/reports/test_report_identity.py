"""Stored values, secrets, users' code and callbacks' changes, as a report compares and shows them."""

import json
import re
import shutil
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
from reports.synthetic_runs import amend, write_run

import coach_lite as cl
from coach_lite import typed_json
from coach_lite.reports.methods import group_methods
from coach_lite.reports.runs import read_runs

STORED_RUNS = Path(__file__).parents[1] / "storage/stored_runs"
RATE = "agent_params.network_wrappers.main.learning_rate"
QUICK = {"eager": True, "quiet": True, "threads": 1}


class Mode(Enum):
    FAST = "fast"
    SLOW = "slow"


def new_run(folder, seed, level="x", score=1.0, arguments=None, code=None, changes=(), callbacks=(), format=2):
    run = write_run(folder / str(len(list(folder.iterdir()))), level=level, seed=seed, score=score)
    amend(run / "run.json", format=format, options={"callbacks": callbacks}, source={"fingerprint": code})
    amend(run / "parameters.json", env_params={"type": "Gym", "arguments": typed_json.encode(arguments)})
    lines = [json.dumps({"steps": steps, "setting": RATE, "value": value}) + "\n" for steps, value in changes]
    (run / "changes.jsonl").write_text("".join(lines))
    return run


def methods_in(folder):
    methods, _ = group_methods(read_runs([folder])[0])
    return {method.name: sum(map(len, method.levels.values())) for method in methods}


def page_of(folder):
    cl.report(folder, folder / "r.html")
    return re.sub("<[^>]*>", "", (folder / "r.html").read_text("utf-8").partition("<script")[0])


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([(2, 3), [2, 3]], ["(2, 3)", "[2, 3]"]),
        ([Mode.FAST, Mode.SLOW], ["Mode.FAST", "Mode.SLOW"]),
        ([np.inf, (Mode.FAST, -np.inf)], ["inf", "(Mode.FAST, -inf)"]),
        ([np.array([0.5, 1]), {1, 2}], ["array([0.5, 1. ])", "{1, 2}"]),
    ],
)
def test_typed_values_are_shown_as_python_writes_them(tmp_path, values, shown):
    for seed, value in enumerate(values):
        new_run(tmp_path, seed, arguments={"kind": value})
    assert list(methods_in(tmp_path)) == [f"ppo (kind={text})" for text in shown]


@pytest.mark.parametrize("stored", [{"$bytes": "\xff"}, {"$tuple": 5}, {"$class": 1, "$fields": 2}, {"$new": [{}]}])
def test_an_odd_stored_value_loses_no_run(tmp_path, stored):
    amend(new_run(tmp_path, 0) / "parameters.json", env_params={"arguments": stored})
    assert methods_in(tmp_path) == {"ppo": 1}


def test_long_values_are_cut_but_stay_distinct(tmp_path):
    for seed in range(2):
        new_run(tmp_path, seed, arguments={"prices": np.where(np.arange(5000) == 2500, seed, 7)})
    assert [len(name) < 100 for name in methods_in(tmp_path)] == [True, True]


def test_equal_runs_of_both_formats_are_one_method(tmp_path):
    untyped = {
        "size": [2, 3],
        "pay": {"1": 5},
        "mode": "fast",
        "limit": "Infinity",
        "file": "a/b",
        "api_key": "sk-OLD123",
    }
    typed = {"size": (2, 3), "pay": {1: 5}, "mode": Mode.FAST, "limit": np.inf, "file": Path("a/b")}
    new_run(tmp_path, 0, arguments=untyped, format=1)
    new_run(tmp_path, 1, arguments=typed | {"api_key": "<secret $KEY>"}, code={"training": {"Head.loss": "a"}})
    assert methods_in(tmp_path) == {"ppo": 2}
    assert "Code is not compared for 1 run of format 1" in page_of(tmp_path)
    new_run(tmp_path, 2, arguments=untyped | {"mode": "slow"}, format=1)
    assert list(methods_in(tmp_path).values()) == [2, 1]


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_stored_run_is_one_method_with_its_resumed_copy(tmp_path, name):
    """This fails when a new setting is not known to leave stored runs as they were."""
    old, new = (shutil.copytree(STORED_RUNS / name, tmp_path / copy) for copy in "ab")
    params = cl.BasicRLGraphManager.from_stored(json.loads((old / "parameters.json").read_text()))
    (new / "parameters.json").write_text(params.model_dump_json())
    amend(new / "run.json", format=2, seed=99)
    assert list(methods_in(tmp_path).values()) == [2]


@pytest.mark.parametrize(("count", "steps"), [(32, 32), (33, 33), (40, 280), (40, 281), (1024, 2048)])
def test_a_lengthened_rollout_is_another_method_than_that_of_format_1(tmp_path, count, steps):
    algorithm = cl.ClippedPPOAlgorithmParameters(num_consecutive_playing_steps=cl.EnvironmentSteps(steps))
    for format, left_out in ((1, {"min_steps_per_environment", "in_action_space"}), (2, set())):
        stored = {name: value for name, value in algorithm.model_dump(mode="json").items() if name not in left_out}
        file = new_run(tmp_path, format, format=format) / "parameters.json"
        amend(file, agent_params={"type": "PPO", "algorithm": stored}, env_params={"num_envs": count})
    assert len(methods_in(tmp_path)) == (1 if algorithm.rollout_steps(count) == steps else 2)


@pytest.mark.parametrize(("count", "choice", "methods"), [(32, None, 1), (33, None, 2), (33, False, 1), (2, True, 2)])
def test_a_vector_environment_stepped_whole_is_another_method_than_that_of_format_1(tmp_path, count, choice, methods):
    for format, added in ((1, {}), (2, {"batch_next_step": choice})):
        amend(new_run(tmp_path, format, format=format) / "parameters.json", env_params={"num_envs": count} | added)
    assert len(methods_in(tmp_path)) == methods


def test_no_output_shows_a_key_that_format_1_stored(tmp_path, capsys):
    for seed, key in enumerate(["Zq81hunterA", "Zq81hunterB"]):
        arguments = {"api_key": key, "url": f"https://me:{key}@host/{seed // 2}"}
        run = new_run(tmp_path, seed, f"https://me:{key}@host", None, arguments, format=1)
        amend(run / "failure.json", kind="error", cause=f"{key} was not accepted", steps=1)
    assert list(methods_in(tmp_path).values()) == [2]
    new_run(tmp_path, 2, arguments={"other": 1})
    page = page_of(tmp_path)
    assert "api_key" in page and "was not accepted" in page
    written = "".join((tmp_path / name).read_text("utf-8") for name in ("r.html", "r.csv"))
    assert "Zq81" not in written + capsys.readouterr().out


@pytest.mark.parametrize("parts", [["training"], ["training", "environment"]])
def test_runs_of_different_code_are_different_methods(tmp_path, parts):
    for seed, digest in enumerate("aab"):
        new_run(tmp_path, seed, code={part: {"Task.reward": digest} for part in parts})
    assert list(methods_in(tmp_path).values()) == [2, 1]
    assert "Task.reward" in (page := page_of(tmp_path)) and "the same settings" not in page


def test_each_level_may_have_its_own_environment(tmp_path):
    for level in "xy":
        new_run(tmp_path, 0, level, code={"environment": {level: "a"}, "training": {level: "a", "Head.loss": "b"}})
    assert methods_in(tmp_path) == {"ppo": 2}


@pytest.mark.parametrize(("goals", "count"), [("1177", 2), ("1111", 1), ("1234", 1)])
def test_runs_whose_code_read_other_values_are_different_methods_unless_each_seed_has_its_own(tmp_path, goals, count):
    for seed, goal in enumerate(goals):
        new_run(tmp_path, seed, code={"values": {"GOAL in task.py": goal}})
    assert len(methods_in(tmp_path)) == count


def test_a_run_whose_code_was_edited_midway_stands_apart(tmp_path):
    runs = [new_run(tmp_path, seed, code={"training": {"reward": "a"}}) for seed in range(2)]
    amend(runs[1] / "run.json", code_changes=[{"steps": 1000, "changed": ["reward"]}])
    assert list(methods_in(tmp_path))[1] == "ppo (code_changes=reward edited at step 1,000)"


def test_runs_that_were_steered_differently_are_different_methods(tmp_path):
    for seed, changes in enumerate([[], [(256, 0.1)], [(256, 0.1)], [(256, 0.5)]]):
        new_run(tmp_path, seed, changes=changes, callbacks=["SetRate"])
    rates = ["(none)", "0.1 at step 256", "0.5 at step 256"]
    assert methods_in(tmp_path) == {f"ppo (learning_rate={rate})": n for rate, n in zip(rates, [1, 2, 1], strict=True)}


def test_a_failed_run_stays_with_the_method_that_it_followed(tmp_path):
    new_run(tmp_path, 0, score=None, changes=[(1, 0.1)])
    new_run(tmp_path, 1, changes=[(1, 0.1), (2, 0.2)])
    new_run(tmp_path, 1, changes=[(1, 0.3), (2, 0.2)])
    assert list(methods_in(tmp_path).values()) == [2, 1]


def test_a_curriculum_that_waits_for_each_seed_is_one_method_and_says_so(tmp_path):
    for seed, changes in enumerate([[(10, 0.1), (30, 0.2)], [(20, 0.1)], []]):
        new_run(tmp_path, seed, changes=changes, callbacks=["Curriculum"])
    assert methods_in(tmp_path) == {"ppo": 3}
    assert "steered at steps that differ by seed" in (page := page_of(tmp_path)) and "the same settings" not in page
    new_run(tmp_path, 0, changes=[(15, 0.1)], callbacks=["Curriculum"])  # seed 0 again, so by another rule
    assert len(methods_in(tmp_path)) == 4


def adapting(seed, factor=1):
    return [(10, factor / (2 + seed)), (20, factor / (5 + seed))]


def test_a_callback_that_follows_each_runs_progress_is_one_method_and_says_so(tmp_path):
    for seed in range(3):
        new_run(tmp_path, seed, changes=adapting(seed), callbacks=["FollowKL"])
    new_run(tmp_path, 3, score=None, changes=adapting(3)[:1], callbacks=["FollowKL"])
    assert methods_in(tmp_path) == {"ppo": 4}
    assert "steered with values that differ by seed" in page_of(tmp_path)


def test_labels_tell_two_rules_on_the_same_seeds_apart(tmp_path):
    for label, factor in {"slow": 1, "fast": 2}.items():
        for seed in range(2):
            run = new_run(tmp_path, seed, changes=adapting(seed, factor), callbacks=["FollowKL"])
            amend(run / "run.json", label=label)
    assert methods_in(tmp_path) == {"slow": 2, "fast": 2}


def test_two_fixed_plans_stay_apart_though_their_seeds_differ(tmp_path):
    for seed in range(4):
        new_run(tmp_path, seed, changes=adapting(seed // 2), callbacks=["Decay"])
    assert list(methods_in(tmp_path).values()) == [2, 2]


def test_reading_an_attribute_of_the_environments_is_no_change(tmp_path):
    runs = [new_run(tmp_path, seed) for seed in range(2)]
    line = {"steps": 8, "call": "get_wrapper_attr", "arguments": ["gravity"]}
    (runs[1] / "changes.jsonl").write_text(json.dumps(line) + "\n")
    assert methods_in(tmp_path) == {"ppo": 2}


class SetRate(cl.Callback):
    def on_start(self, run):
        run.set("main.learning_rate", 0.125)


class Stop(cl.Callback):
    def on_metrics(self, row):
        return True


class Fail(cl.Callback):
    def on_metrics(self, row):
        raise ValueError("the rig is on fire")


def test_real_runs_are_told_apart(tmp_path):
    settings = {"heatup_steps": 8, "steps_between_metrics": 8, "final_evaluation_episodes": 2}
    preset = cl.load_preset("dqn").override(settings, steps=32)
    options = [{}, {"callbacks": [SetRate()]}, {"start_from": tmp_path / "0"}, {"callbacks": [Stop()]}]
    for seed, option in enumerate(options):
        preset.improve(tmp_path / str(seed), seed=seed, **option, **QUICK)
    with pytest.raises(ValueError, match="on fire"):
        preset.improve(tmp_path / "4", seed=4, callbacks=[Fail()], **QUICK)
    preset.override({"final_evaluation_episodes": 1}).improve(tmp_path / "5", seed=5, **QUICK)
    plain, stopped, steered, continued, brief = cl.report(tmp_path, tmp_path / "r.html").rows
    assert (plain.scored_runs, plain.failed_runs, stopped.stopped_runs) == (1, 1, 1) and "on fire" in plain.cause
    assert "learning_rate=0.125 at step 0" in steered.method and f"start_from={tmp_path.as_posix()}" in continued.method
    assert (plain.final_episodes, brief.final_episodes) == ("2", "1")
