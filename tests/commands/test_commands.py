import csv
import json
import subprocess
import sys

import pytest

from coach_lite.cli import main

QUICK = ["--eager", "--set", "schedule_params.final_evaluation_episodes=2", "--set", "env_params.num_workers=0"]


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["coach-lite", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_a_run_writes_its_directory_and_is_never_overwritten(command, tmp_path):
    rollout = "agent_params.algorithm.num_consecutive_playing_steps=128"
    arguments = ["run", "ppo_trl", "--steps", 256, "--seed", 3, "--out", "a", "--set", rollout, *QUICK]
    status, printed = command(*arguments)
    assert status == 0 and "Evaluation return" in printed and "\x1b" not in printed
    run = tmp_path / "a"
    assert {"ppo_trl.py", "parameters.json", "metrics.csv", "checkpoints"} <= {path.name for path in run.iterdir()}
    result = json.loads((run / "result.json").read_text())
    assert result["steps"] == 256 and result["evaluation_return"] < 0 < result["steps_per_second"]
    row = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))[-1]
    assert float(row["mean_bound_use/projected"]) <= 1.001 and float(row["cov_bound_use/projected"]) <= 1.001
    assert all(float(row[name]) > 0 for name in ("kl/raw", "kl/projected", "mean_bound_use/raw", "entropy", "loss/v"))
    status, printed = command(*arguments)
    assert status == 2 and "already holds a run" in printed
    assert json.loads((run / "result.json").read_text()) == result


@pytest.mark.parametrize("level", ["CartPole-v1", "FrozenLake-v1", "MountainCarContinuous-v0"])
def test_the_flagship_preset_takes_other_levels(command, level):
    rollout = "agent_params.algorithm.num_consecutive_playing_steps=128"
    limit = "env_params.max_episode_steps=20"
    status, printed = command(
        "run", "ppo_trl", "--level", level, "--steps", 128, "--set", rollout, "--set", limit, *QUICK
    )
    assert status == 0 and level in printed


def test_list_groups_presets_by_purpose_and_has_room_for_any_new_one(command, monkeypatch):
    names = ["atari_dqn", "dqn", "dqn_masked", "mujoco_new", "qr_dqn", "sac", "unheard_of"]
    monkeypatch.setattr("coach_lite.runs.presets.list_presets", lambda: dict.fromkeys(names, ""))
    status, printed = command("list")
    groups = [group.split(":") for group in printed.split("\n\n")]
    assert status == 0 and [(heading, members.split()) for heading, members in groups] == [
        ("Start here", ["dqn", "sac"]),
        ("Values, for discrete actions", ["qr_dqn"]),
        ("Special kinds of task", ["dqn_masked"]),
        ("Larger benchmarks", ["atari_dqn", "mujoco_new"]),
        ("Others", ["unheard_of"]),
    ]


def test_list_and_show(command):
    status, printed = command("list")
    assert status == 0 and {"ppo_trl", "ppo_clipped", "dqn_boltzmann", "custom_head"} <= set(printed.split())
    status, printed = command("show", "custom_head", "--set", "agent_params.algorithm.discount=0.5")
    assert status == 0 and "discount: 0.5" in printed
    assert "observation[4] -> Dense 64 Tanh" in printed and "(DynamicsHead, 520 weights, auxiliary)" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ppo_tlr"], "Did you mean 'ppo_trl'?"),
        (["ppo_trl", "--level", "Pendulun-v1"], "env_params.level"),
        (["ppo_trl", "--set", "agent_params.algorithm.discont=1"], "agent_params.algorithm.discont: no such setting"),
        (["ppo_trl", "--set", "agent_params.algorithm.discount=2"], "discount: Input should be between 0 and 1"),
        (["ppo_trl", "--set", "agent_params.network_wrappers.mian.batch_size=2"], "Did you mean 'main'?"),
        (["ppo_trl", "--set", "discount"], "PATH=VALUE"),
        (["ppo_trl", "--set", "schedule_params.heatup_steps=9"], "schedule_params.heatup_steps: an on-policy agent"),
        (["ppo_trl", "--device", "tpu"], "Use auto, cpu, cuda"),
        (["ppo_trl", "--device", "cuda:99"], "is not there"),
        (["ppo_trl", "--threads", "0"], "at least 1"),
        (["dqn_boltzmann", "--level", "Pendulum-v1"], "needs one Discrete action"),
        (["dqn_boltzmann", "--steps", "5"], "heat-up"),
    ],
)
def test_bad_input_exits_with_2_and_a_few_lines_before_any_file_is_made(command, tmp_path, arguments, message):
    status, printed = command("run", *arguments)
    assert status == 2 and message in printed and len(printed.splitlines()) <= 4
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent.algorithm.discont = 1", "Did you mean 'discount'"),
        ("agent.algorithm.discount = 1 / 0", "ZeroDivisionError"),
        ("agent.algorithm.discount = = 1", "SyntaxError"),
    ],
)
def test_an_error_in_a_preset_shows_the_users_line(command, tmp_path, line, message):
    (tmp_path / "mine.py").write_text(f"import coach_lite as cl\nagent = cl.DQNAgentParameters()\n{line}\n")
    status, printed = command("run", "mine.py")
    assert status == 2 and message in printed and f"mine.py, line 3:\n    {line}" in printed


def test_an_error_in_a_users_loss_shows_its_line_before_training(command, tmp_path):
    from coach_lite.runs.presets import find_preset

    (tmp_path / "broken.py").write_text(find_preset("custom_head").read_text().replace("(taken - ", "(taken.T - "))
    status, printed = command("run", "broken.py", "--eager")
    assert status == 2 and "taken.T - change" in printed and not (tmp_path / "runs").exists()


def test_validate_needs_ten_evaluations_at_the_mark(command):
    def validate(steps, mark):
        settings = {
            "schedule_params.improve_steps": steps,
            "schedule_params.steps_between_evaluation_periods": 16,
            "schedule_params.evaluation_steps": 1,
            "env_params.max_episode_steps": 5,
            "preset_validation_params.min_reward_threshold": mark,
        }
        return command("validate", "ppo_trl", *QUICK, *(f"--set={path}={value}" for path, value in settings.items()))

    assert validate(160, -1000)[0] == 0
    assert validate(160, 0)[0] == 1
    status, printed = validate(144, -1000)
    assert status == 1 and "fewer than 10 evaluations" in printed


def test_help_does_not_import_torch():
    check = "import sys, coach_lite.cli; sys.exit('torch' in sys.modules or 'pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
