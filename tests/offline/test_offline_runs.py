"""An offline run is an ordinary run directory, with or without an environment."""

import json
import shutil

import numpy as np
import pytest
import torch
from harness import manager, trained
from offline.offline_cases import DISCOUNT, GREEDY, exact_values, offline, random_data, read, simulate
from typer.testing import CliRunner

import coach_lite as cl
from coach_lite.cli import app
from coach_lite.data.csv_writer import write_csv

pytest.importorskip("polars")
QUICK = {"eager": True, "quiet": True, "threads": 1}


def from_log(file, updates=240):
    definition = cl.SpacesDefinition(discrete_states={"observation": 3})
    run = offline(cl.DDQNBCQAgentParameters(), cl.CsvDataset(file), updates=updates, spaces_definition=definition)
    run.agent_params.algorithm.discount = DISCOUNT
    for network in run.agent_params.network_wrappers.values():
        network.learning_rate = 0.005
    run.agent_params.algorithm.action_drop_method_parameters.mask_out_actions_threshold = 0.1
    run.schedule_params.steps_between_evaluation_periods = cl.TrainingSteps(20)
    return run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    write_csv(simulate(1000, 0), folder / "log.csv")
    return folder / "log.csv", from_log(folder / "log.csv").improve(folder / "run", **QUICK)


def test_it_finds_and_values_the_best_policy_with_no_environment(finished):
    log, result = finished
    for which in ("last", "best"):
        assert cl.load_policy(result["path"], which).act(np.arange(3)).tolist() == GREEDY.tolist()
    found = result["off_policy_evaluation"]["estimates"]
    entry = found["sequential_doubly_robust"]
    assert entry["low"] < exact_values(np.eye(2)[GREEDY])["return"] < entry["high"]
    assert result["evaluation_return"] is None
    assert "estimated_reward/doubly_robust_ess" in (result["path"] / "metrics.csv").read_text()
    assert (
        json.loads(CliRunner().invoke(app, ["estimate", str(result["path"]), str(log), "--json"]).output)["estimates"]
        == found
    )
    with pytest.raises(cl.InputError, match=r"--level.*estimate"):
        cl.evaluate(result["path"])


def test_resume_is_exact_and_refuses_other_data(finished, tmp_path):
    log = shutil.copy(finished[0], tmp_path / "log.csv")
    from_log(log, 110).improve(tmp_path / "run", **QUICK)
    write_csv(simulate(1000, 1), log)
    with pytest.raises(cl.InputError, match="not what this run began with"):
        from_log(log).improve(tmp_path / "run", resume=True, **QUICK)
    shutil.copy(finished[0], log)
    resumed = from_log(log).improve(tmp_path / "run", resume=True, **QUICK)
    ours, theirs = (cl.load_policy(result["path"]).module.state_dict() for result in (resumed, finished[1]))
    assert all(ours[name].equal(theirs[name]) for name in theirs)


def test_opening_a_run_reads_no_data(finished, tmp_path, monkeypatch):
    run = shutil.copytree(finished[1]["path"], tmp_path / "run")
    monkeypatch.setattr(cl.Dataset, "build", lambda *_: pytest.fail("a data set was opened"))
    stored = json.loads((run / "parameters.json").read_text())
    for named in (
        {"type": "CsvDataset", "filepath": "C:/other.csv"},
        {"type": "ScriptedDataset", "policy": "absent:f"},
    ):
        stored["agent_params"]["memory"]["load_memory_from_file_path"] = named
        (run / "parameters.json").write_text(json.dumps(stored))
        assert cl.load_policy(run).act(0) == 1


@pytest.mark.slow
def test_validation_uses_the_estimate_where_there_is_no_environment(finished):
    run = from_log(finished[0], 200)
    run.preset_validation_params = cl.PresetValidationParameters(test=True, min_reward_threshold=1.3)
    verdict = cl.validate(run, **QUICK)
    assert verdict.passed and verdict.best_mean < 2.2


def test_record_then_learn_then_play(tmp_path):
    source = offline(cl.BCAgentParameters(), random_data(), "CartPole-v1").improve(tmp_path / "first", **QUICK)
    assert cl.evaluate(source["path"])["evaluation_return"] == source["evaluation_return"]
    log = tmp_path / "log.csv"
    arguments = ["record", str(source["path"]), "--out", str(log), "--steps", "600", "--epsilon", "0.4"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    data = read(log)
    own = cl.load_policy(source["path"]).act(data.observation["observation"]) == data.action[:, 0]
    np.testing.assert_allclose(data.probability, np.where(own, 0.8, 0.2))
    assert own.mean() == pytest.approx(0.8, abs=0.06)
    with pytest.raises(cl.InputError, match="never overwritten"):
        cl.record(source["path"], log)
    offline(cl.DQNAgentParameters(), cl.CsvDataset(log)).improve(tmp_path / "second", **QUICK)
    assert cl.evaluate(tmp_path / "second", 1, level="CartPole-v1")["evaluation_return"] >= 8


def test_a_preset_that_is_given_other_data_names_its_own_task(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("episode_id,state_feature_0,action,reward\n0,0.5,0.1,1\n0,0.2,0.3,1\n")
    preset = cl.load_preset("iql").override({"load_memory_from_file_path": cl.CsvDataset(log)})
    with pytest.raises(cl.InputError, match=r"not from Pendulum-v1, .* env_params=None"):
        preset.collector(0)
    log.write_text(log.read_text().replace("_0,", "_0,state_feature_1,state_feature_2,").replace("\n0,", "\n0,0,0,"))
    assert "made for Pendulum-v1" in " ".join(preset.collector(0).notes)


def test_record_uses_no_more_threads_than_training_did(tmp_path):
    source = offline(cl.BCAgentParameters(), random_data(), "CartPole-v1").improve(tmp_path / "run", **QUICK)
    torch.set_num_threads(3)
    seen = []
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: seen.append(torch.get_num_threads())):
        cl.record(source["path"], tmp_path / "log.csv", steps=20)
    assert seen[-20:] == [1] * 20 and torch.get_num_threads() == 3


def test_an_agent_generates_the_same_data_each_time():
    run = offline(cl.DQNAgentParameters(), None, "CartPole-v1", updates=2, experience_generating_steps=100)
    run.experience_generating_agent_params = offline(cl.DQNAgentParameters(), None).agent_params
    run.experience_generating_schedule_params = cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(40))
    first, again, other = (run.collector(seed).state()["data"].tobytes() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("agent_params", cl.ClippedPPOAgentParameters(), "only from its own actions"),
        ("agent_params.memory.load_memory_from_file_path", None, "one source of data"),
        ("agent_params.memory.max_size", ("Transitions", 50), "max_size: is too small"),
        ("agent_params.algorithm", cl.DQNAlgorithmParameters(), "would never fall due"),
        ("schedule_params.improve_steps", cl.EnvironmentSteps(5), "must be in TrainingSteps"),
        ("schedule_params.heatup_steps", 5, "must be 0"),
        ("env_params", None, "needs an environment"),
        ("experience_generating_steps", 5, "has no effect"),
    ],
)
def test_settings_that_cannot_work_are_refused(path, value, message):
    with pytest.raises(cl.InputError, match=message):
        trained(offline(cl.DQNAgentParameters(), random_data(), "CartPole-v1").override({path: value}))


def test_an_imitator_is_not_trained_on_itself():
    with pytest.raises(cl.InputError, match="BatchRLGraphManager"):
        trained(manager(cl.BCAgentParameters()))


@pytest.mark.parametrize("level", ["MountainCarContinuous-v0", "CartPole-v1"])
def test_a_presets_controller_on_another_task_asks_for_other_data(level, tmp_path):
    with pytest.raises(cl.InputError, match=r"preset's own task.*CsvDataset"):
        cl.train("iql", level, steps=1, out=tmp_path / "run", **QUICK)
