"""All that works for one agent works for several: resuming, workers, steering, loading, export and reports."""

import csv
import sys

import numpy as np
import pytest
import torch
from harness import slow_but_for, trained
from scripted_games import Nim, Noisy, Shifts, dqn, game, number, ppo, takes_one

import coach_lite as cl
from coach_lite.storage.checkpoints import CheckpointFolder

EAGER = {"eager": True, "quiet": True}


def recurrent(agent):
    agent.network_wrappers["main"].middleware_parameters = cl.LSTMMiddlewareParameters(
        number_of_lstm_cells=4, scheme="Empty", sequence_length=2
    )
    return agent


def prioritized(agent):
    agent.memory = cl.PrioritizedExperienceReplayParameters(max_size=600)
    return agent


def self_play():
    return cl.SelfPlayParameters(steps_between_copies=12, pool_size=2, latest_share=0.25)


CASES = {
    "pool": lambda: game(Nim, {"*": recurrent(ppo())}, 96, arguments={"stones": 8}, self_play=self_play()),
    "groups": lambda: game(Noisy, {"early": dqn(), "steady": ppo(), "late": "random"}, 96, central_critic=True),
    "qmix": lambda: game(Noisy, {"*": prioritized(dqn(cl.QMIXAgentParameters))}, 96),
    "trust region": lambda: game(Noisy, {"*": ppo(cl.TrustRegionPPOAgentParameters)}, 96, central_critic=True),
}


def contents(run):
    checkpoint = CheckpointFolder(run).choose("last")
    return {name: checksum for name, checksum in checkpoint.checksums.items() if name.startswith("policy")}


def rows(run):
    with (run / "metrics.csv").open() as file:
        return [{name: cell for name, cell in row.items() if "second" not in name} for row in csv.DictReader(file)]


class Says(cl.Callback):
    def __init__(self):
        self.lines = []

    def on_message(self, text):
        self.lines.append(text)


@pytest.mark.parametrize("case", slow_but_for(["pool"], CASES))
def test_a_resume_in_the_middle_of_games_is_exact(case, tmp_path):
    whole, parts, said = tmp_path / "whole", tmp_path / "parts", Says()
    result = CASES[case]().improve(whole, **EAGER)
    CASES[case]().override(steps=46).improve(parts, **EAGER)
    CASES[case]().improve(parts, resume=True, callbacks=[said], **EAGER)
    assert result["updates"] > 0 and contents(parts) == contents(whole) and rows(parts)[-1]["updates"]
    assert not any("not exact" in line for line in said.lines)


@pytest.mark.parametrize("case", slow_but_for([], CASES))
def test_recorded_steps_give_the_results_of_eager_ones(case, replays, device):
    said = []
    eager, fast = (trained(CASES[case](), device=device, compiled=flag, say=said.append) for flag in (False, True))
    assert not said and all(set(unit.fast_path.fast_steps) == set(unit.steps) for unit in fast.units.values())
    for name, policy in eager.policies.items() if device.type == "cpu" else ():
        torch.testing.assert_close(fast.policies[name].state_dict(), policy.state_dict())


class Unrepeatable(Noisy):
    steps_in_all_copies = 0

    def step(self, actions):
        Unrepeatable.steps_in_all_copies += 1
        observations, *rest = super().step(actions)
        return {agent: seen + self.steps_in_all_copies / 1000 for agent, seen in observations.items()}, *rest


def test_games_that_cannot_be_replayed_are_cut_off(tmp_path):
    said, settings = Says(), game(Unrepeatable, {"*": dqn()}, 4)
    settings.improve(tmp_path, **EAGER)
    settings.override(steps=14).improve(tmp_path, resume=True, accept_code_changes=True, callbacks=[said], **EAGER)
    assert "The resume is not exact: the episodes of the environments [0, 1] had to restart." in said.lines
    memory = CheckpointFolder(tmp_path).choose("last").arrays("training.safetensors")
    steady = {name: memory[f"units/agents/memory/{name}"][1::6][:7].tolist() for name in ("done", "terminated", "age")}
    assert steady["age"] == [0, 1, 0, 1, 2, 3, 4] and not any(steady["terminated"])
    assert np.flatnonzero(steady["done"]).tolist() == [1, 6]


@pytest.mark.slow
def test_workers_change_nothing():
    runs = [trained(game(Noisy, {"*": ppo()}, 96, 3, env={"num_workers": count})) for count in (0, 1)]
    assert "1 worker" in runs[1].collector.description
    torch.testing.assert_close(runs[0].policy.state_dict(), runs[1].policy.state_dict(), atol=0, rtol=0)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    settings = game(Shifts, {"*y": ppo(), "late": dqn()}, central_critic=True, env={"logged_info": ["time"]})
    return cl.train(settings, out=tmp_path_factory.mktemp("team"), **EAGER)


def test_each_agent_loads_and_acts_on_its_own_observation(team):
    early, steady = (cl.load_policy(team.path, agent=name) for name in ("early", "steady"))
    assert list(team) == ["early", "steady", "late"] and "q_values" in team["late"].inspect(number(1))
    chances = [policy.inspect(number(1))["probabilities"] for policy in (early, steady, team["steady"])]
    assert not np.array_equal(chances[0], chances[1]) and np.array_equal(chances[1], chances[2])
    assert steady.act(number(1)) == chances[1].argmax()
    with pytest.raises(cl.InputError, match=r"each of the agents 'early', 'steady', 'late'. Name one"):
        cl.load_policy(team.path)
    with pytest.raises(cl.InputError, match="no agent 'red' learned"):
        cl.load_policy(team.path, agent="red")


def test_each_group_has_its_metrics_and_evaluate_repeats_the_result(team):
    last = rows(team.path)[-1]
    assert [float(last[f"{name}/training_return"]) for name in ("y", "late")] == [76.5, 900]
    assert (float(last["evaluation/y/return"]), float(last["training/time"])) == (76.5, 4)
    assert cl.evaluate(team)["evaluation_return"] == team.result["evaluation_return"] == 351


def test_only_a_policy_without_ids_plays_other_agents(team, tmp_path):
    more = {
        "additional_simulator_parameters.shifts": {"early": (0, 1), "steady": (0, 1), "tiny": (0, 1), "late": (0, 1)}
    }
    with pytest.raises(cl.InputError, match="agent_ids=False can play other agents"):
        cl.evaluate(team, settings=more)
    anonymous = cl.train(game(Shifts, {"*": dqn()}, 2, agent_ids=False), out=tmp_path, **EAGER)
    assert cl.evaluate(anonymous, settings=more)["evaluation_return"] == 1111 / 4


@pytest.mark.slow
def test_an_agent_exports_with_its_own_observation_alone(team, tmp_path):
    pytest.importorskip("onnxscript")
    summary = cl.export_onnx(team, tmp_path / "steady.onnx", agent="steady")
    assert list(summary["inputs"]) == ["observation"] and summary["largest_difference"] == 0


@pytest.mark.slow
def test_a_saved_policy_plays_an_agent_and_must_not_change_under_a_resume(tmp_path, capsys):
    teacher = game(Nim, {"first": takes_one, "second": dqn()}, 8)
    teacher.improve(tmp_path / "teacher", **EAGER)
    pupil = game(Nim, {"first": dqn(), "second": tmp_path / "teacher"}, 8)
    pupil.improve(tmp_path / "pupil", **EAGER)
    cl.evaluate(tmp_path / "pupil", preset=pupil)
    assert "other weights" not in capsys.readouterr().err
    teacher.override(steps=40).improve(tmp_path / "teacher", resume=True, **EAGER)
    cl.evaluate(tmp_path / "pupil", preset=pupil)
    assert "plays 'second' has other weights" in capsys.readouterr().err
    with pytest.raises(cl.InputError, match="plays the agent 'second' has other weights"):
        pupil.override(steps=16).improve(tmp_path / "pupil", resume=True, **EAGER)


def test_a_callback_steers_one_group_and_calls_the_environments(tmp_path):
    class Steers(cl.Callback):
        def on_start(self, run):
            if not run.steps:
                run.set("late.algorithm.discount", 0.25)
                assert run.call_environments("set_bonus", 7.0) == [7.0, 7.0]
            self.discounts = [run.policy_of(name).module.agent.discount().item() for name in ("early", "late")]
            self.bonus = run.trainer.collector.games._shard.runners[0].env.bonus

    settings, steers = game(Shifts, {"*y": dqn(), "late": dqn()}, 6), Steers()
    for steps in (6, 12):
        settings.override(steps=steps).improve(tmp_path, resume=True, callbacks=[steers], **EAGER)
        assert (steers.discounts, steers.bonus) == ([0.5, 0.25], 7.0)


def test_a_run_starts_from_the_weights_of_each_group(team, tmp_path):
    settings = team["late"].preset.override(steps=2)
    again = cl.train(settings, out=tmp_path, seed=5, start_from=team, **EAGER)
    for name in ("early", "late"):
        torch.testing.assert_close(*(run[name].module.agent.online.state_dict() for run in (again, team)))


def test_opening_a_run_executes_no_script_of_its_fixed_policies(tmp_path, monkeypatch):
    (tmp_path / "bot.py").write_text("print('executed')\ndef move(observation):\n    return 0\n")
    monkeypatch.chdir(tmp_path)
    settings = game("classic/tictactoe-v3", {"player_1": dqn(), "player_2": "random"}, 2)
    settings.improve("run", **EAGER)
    stored = tmp_path / "run" / "parameters.json"
    script = '"ScriptedPolicyParameters", "function": "bot.py:move"'
    stored.write_text(stored.read_text().replace('"RandomPolicyParameters"', script))
    assert cl.load_policy("run").act({"observation": np.zeros((3, 3, 2))}, np.eye(9)[4]) == 4
    with pytest.raises(cl.InputError, match=r"uses 'bot.py:move', and opening a run executes none"):
        cl.evaluate("run")
    assert not any(getattr(module, "__file__", None) == str(tmp_path / "bot.py") for module in sys.modules.values())


@pytest.mark.slow
def test_a_report_compares_runs_with_several_agents(team, tmp_path):
    other = cl.train(game(Shifts, {"*": dqn(cl.VDNAgentParameters)}, 2), out=tmp_path / "vdn", **EAGER)
    cl.report([team.path, other.path], out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "ClippedPPO and DQN" in page and "VDN" in page
