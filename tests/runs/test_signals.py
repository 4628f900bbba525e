"""Resuming in new processes, after signals and after SIGKILL."""

import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from storage.storage_cases import assert_same, checkpoints, interrupt, tiny, tiny_preset, train

import coach_lite as cl
from coach_lite.runs import training
from coach_lite.storage import checkpoints as checkpoint_module

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks")]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:3]))}


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], env=ENVIRONMENT, capture_output=True, text=True)


def case(name, level, workers):
    return tiny_preset(name).override({"env_params.num_workers": workers}, level)


@pytest.mark.parametrize(
    "cases",
    [
        [("ppo_lstm", None, 0), ("rainbow", None, 0), ("actor_critic", None, 0), ("dqn", None, 1)],
        [("ppo_trl", "Hopper-v5", 1), ("sac", "Ant-v5", 0), ("td3", "Walker2d-v5", 0), ("naf", "Hopper-v5", 0)],
    ],
    ids=["classic", "mujoco"],
)
def test_a_new_process_resumes_exactly(cases, tmp_path):
    if cases[0][1]:
        pytest.importorskip("mujoco")
    for row in cases:
        train(case(*row), tmp_path / "whole" / row[0])
        interrupt(case(*row), tmp_path / row[0], 73)
    script = "from test_signals import *\n"
    script += f"for row in {cases}: print(train(case(*row), Path(sys.argv[1], row[0]), resume=True).messages)"
    done = python("-c", script, tmp_path)
    assert done.stdout.count("Resuming at step 74") == len(cases) and "not exact" not in done.stdout, done.stderr
    for name, *_ in cases:
        assert_same(tmp_path / name, tmp_path / "whole" / name)


@pytest.mark.skipif(not shutil.which("g++"), reason="no compiler")
def test_the_command_resumes_a_compiled_run_exactly(tmp_path):
    preset = tmp_path / "preset.py"
    preset.write_text("from storage.storage_cases import tiny\ngraph_manager = tiny()\n")
    train(tiny(), tmp_path / "whole", eager=False)
    interrupt(tiny(), tmp_path / "broken", 73, eager=False)
    shutil.copytree(tmp_path / "broken", tmp_path / "eager")
    done = python("-m", "coach_lite", "run", preset, "--out", tmp_path / "broken", "--resume", "--device", "cpu")
    assert done.returncode == 0 and "Resuming at step 74" in done.stdout and "not exact" not in done.stdout
    assert_same(tmp_path / "broken", tmp_path / "whole")
    assert train(tiny(), tmp_path / "eager", resume=True).said("not exact: execution was compiled, and is now eager")


def test_custom_components_need_their_preset_in_a_new_process(tmp_path):
    train(tiny_preset("custom_head"), tmp_path)
    script = f"""
import coach_lite as cl
try:
    cl.load_policy({str(tmp_path)!r})
except cl.InputError as error:
    print(error)
print(cl.evaluate({str(tmp_path)!r}, preset={str(tmp_path / "custom_head.py")!r})["checkpoint"])
"""
    done = python("-c", script)
    assert "DynamicsHeadParameters" in done.stdout and "--preset FILE" in done.stdout, done.stderr
    assert "step_000000000096" in done.stdout


def _saving_often(graph_manager, out, pipe):
    """Trains, and tells its parent when it is in the middle of a save."""
    training._TRAINING_TIME_PER_SAVING_TIME, save_file = 0, checkpoint_module.save_file

    def announced(arrays, path):
        pipe.send("saving")
        save_file(arrays, path)
        time.sleep(0.003)

    checkpoint_module.save_file = announced
    train(graph_manager, out, resume=True)


@pytest.mark.exhaustive
def test_twenty_kills_change_nothing(tmp_path):
    graph_manager = tiny(steps=3000).override({"checkpoint_params.checkpoint_save_secs": 0.01})
    train(graph_manager, tmp_path / "whole")
    context, chance, out = multiprocessing.get_context("fork"), random.Random(0), tmp_path / "killed"
    during_a_save = 0
    for number in range(20):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_saving_often, args=(graph_manager, out, sender))
        child.start()
        try:
            for _ in range(chance.randint(3, 6) if number % 4 else 0):  # every fourth dies while starting
                assert receiver.poll(60) and receiver.recv()
            if number == 1:
                os.kill(child.pid, signal.SIGSTOP)
                with pytest.raises(cl.InputError, match="another process"):
                    train(graph_manager, out, resume=True)
            time.sleep(chance.uniform(0, 0.002 if number % 2 else 0.1))
        finally:
            child.kill()
            child.join()
        assert child.exitcode == -signal.SIGKILL
        during_a_save += any(out.glob("checkpoints/.*.partial"))
    resumed = train(graph_manager, out, resume=True)
    assert during_a_save and resumed.said("Resuming") and not checkpoints(out, "damaged")
    assert_same(out, tmp_path / "whole")
    assert not list(out.glob("checkpoints/.*"))
