"""A run keeps its source files, uses them on request, and resumes from its folder alone."""

import gc
import json
import re
import shutil
import sys
import tempfile

import numpy as np
import pytest
from provenance.custom_project import FILES, improve, in_new_process, write_project
from storage.storage_cases import LAUNCH, assert_same, command, edit_json, rows, snapshot, tiny, train

import coach_lite as cl
from coach_lite.commands.run import run as run_command
from coach_lite.references import is_users
from coach_lite.runs import presets

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")
OBSERVATIONS = np.linspace(-1, 1, 9)[:, None]


@pytest.fixture
def run(tmp_path):
    improve(write_project(tmp_path / "project"), tmp_path / "run")
    return tmp_path / "run"


def facts(run):
    return json.loads((run / "run.json").read_text())


def test_the_kept_code_is_used_on_request_and_the_present_code_stays_in_place(run, tmp_path):
    assert {path.name for path in (run / "code").iterdir()} == set(FILES)
    actions = cl.load_policy(run, preset=tmp_path / "project/mine.py").act(OBSERVATIONS)
    shutil.rmtree(tmp_path / "project")
    edited = cl.load_preset(write_project(tmp_path / "new", ("torch.tanh", "torch.relu"), ("GOAL = 1.0", "GOAL = 5")))
    present, before = sys.modules["own_helpers"], snapshot(run)
    for kept in (run, run / "mine.py", run / "code/mine.py"):
        np.testing.assert_equal(cl.load_policy(run, preset=kept).act(OBSERVATIONS), actions)
        assert cl.evaluate(run, preset=kept)["evaluation_return"] == 1
    assert snapshot(run) == before and sys.modules["own_helpers"] is present
    assert edited.improve(tmp_path / "other", **LAUNCH)["evaluation_return"] == 5


@pytest.mark.slow
def test_the_working_copy_is_shared_and_lasts_while_its_code_is_used(run, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for _ in range(4):
        policy = cl.load_policy(run, preset=run)
        gc.collect()
        assert len(list(scratch.glob("coach_lite_kept_*"))) == 1
    policy.act(OBSERVATIONS)


def test_a_module_that_is_imported_with_a_star_is_kept(tmp_path):
    (tmp_path / "starred.py").write_text("from storage.storage_cases import tiny as make")
    (tmp_path / "star.py").write_text("from starred import *\ngraph_manager = make(steps=20)")
    train(cl.load_preset(tmp_path / "star.py"), tmp_path / "run")
    assert any(name.endswith("starred.py") for name in facts(tmp_path / "run")["source"]["files"])


def test_a_resume_from_the_folder_equals_the_unbroken_run(run, tmp_path):
    improve(tmp_path / "project/mine.py", tmp_path / "whole", 96)
    write_project(tmp_path / "project", ("GOAL = 1.0", "GOAL = -100.0"))
    source = facts(run)["source"]
    command(run_command, "--resume", "--out", run, "--steps", 96)
    assert_same(run, tmp_path / "whole")
    assert facts(run)["source"] == source


@pytest.mark.slow
def test_no_option_is_typed_again_whatever_has_happened_to_the_shipped_preset(tmp_path, monkeypatch):
    options = ["--level", "Acrobot-v1", "--seed", 3, "--eager", "--threads", 2, "--device", "cpu"]
    options += ["--set", "schedule_params.heatup_steps=16", "--set", "schedule_params.final_evaluation_episodes=0"]
    command(run_command, "dqn", *options, "--steps", 20, "--out", tmp_path / "first")
    command(run_command, "dqn", *options, "--steps", 24, "--out", tmp_path / "run", "--from", tmp_path / "first")
    monkeypatch.setattr(presets, "SHIPPED_PRESETS", tmp_path / "gone")
    assert "already finished" in command(run_command, "--resume", "--out", tmp_path / "run")
    printed = command(run_command, "--resume", "--out", tmp_path / "run", "--steps", 32)
    assert "Resuming at step 24" in printed and "not exact" not in printed
    assert facts(tmp_path / "run")["options"] == {"device": "cpu", "threads": 2, "eager": True, "callbacks": []}
    assert facts(tmp_path / "run")["start_from"] == (tmp_path / "first").as_posix()


def test_presets_and_files_that_a_preset_builds_on_are_kept(tmp_path, monkeypatch):
    files = {
        "lib/far_package/__init__.py": "",
        "lib/far_package/rewards.py": "from .sizes import SIZE\ndef scale(reward):\n    return SIZE * reward",
        "lib/far_package/sizes.py": "import pathlib\nSIZE = int(pathlib.Path(__file__ + '.txt').read_text())",
        "lib/far_package/sizes.py.txt": "2",
        "project/sub/task.py": "import gymnasium\nclass Doubled(gymnasium.Wrapper):\n"
        "    def __init__(self):\n        super().__init__(gymnasium.make('CartPole-v1', max_episode_steps=3))\n"
        "    def step(self, action):\n        from far_package.rewards import scale\n"
        "        seen, reward, *rest = super().step(action)\n        return seen, scale(reward), *rest",
        "project/mine.py": f"import sys, coach_lite as cl\nsys.path.insert(0, {str(tmp_path / 'lib')!r})\n"
        "graph_manager = cl.load_preset('dqn').override({'schedule_params.heatup_steps': 8}, 'sub/task.py:Doubled')",
    }
    write_project(tmp_path, files=files)
    assert improve(tmp_path / "project/mine.py", run := tmp_path / "run", 16)["evaluation_return"] == 6
    assert facts(run)["source"]["files"] == sorted(
        {*files, "shipped_presets/dqn.py"} - {"lib/far_package/sizes.py.txt"}
    )
    write_project(tmp_path, ("SIZE * reward", "0"), files=files)
    shutil.rmtree(tmp_path / "project")
    monkeypatch.setattr(presets, "SHIPPED_PRESETS", tmp_path / "gone")
    assert cl.resume(run, 24, quiet=True)["evaluation_return"] == 6


def test_a_resume_from_the_folder_refuses_other_settings_and_names_missing_callbacks(tmp_path, capsys):
    with pytest.raises(cl.InputError, match="holds no run to resume"):
        cl.resume(tmp_path)
    train(tiny(steps=32), tmp_path)
    with pytest.raises(cl.InputError, match="discount"):
        cl.resume(tmp_path, 48, settings={"agent_params.algorithm.discount": 0.5})
    cl.resume(tmp_path, 48)
    assert "without the callbacks that it had: Listener" in capsys.readouterr().out


def test_opening_a_run_executes_none_of_its_kept_code(run, tmp_path):
    for file in (run / "mine.py", *(run / "code").iterdir()):
        file.write_text(f"open({str(tmp_path / 'executed')!r}, 'w').close()")
    edit_json(run / "parameters.json", lambda tree: tree["agent_params"].update(type="own_stranger:Agent"))
    for use in (cl.load_policy, cl.evaluate):
        with pytest.raises(cl.InputError, match=f"executes none of its code.*--preset {re.escape(str(run))}"):
            use(run)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("name", ["../outside.py", "/tmp/outside.py", "a/../../outside.py", "link.py"])
def test_a_kept_file_cannot_lie_outside_the_run(name, run, tmp_path):
    (tmp_path / "outside.py").write_text("raise SystemExit")
    (run / "code/link.py").symlink_to(tmp_path / "outside.py")
    edit_json(run / "run.json", lambda tree: tree["source"].update(files=[name], loaded=[name], preset=name))
    for use in (lambda: cl.resume(run), lambda: cl.load_policy(run, preset=run)):
        with pytest.raises(cl.InputError, match=r"no file of the run|outside the run"):
            use()


@pytest.mark.slow
def test_workers_step_the_kept_environment(tmp_path):
    shadow = "from own_parts", f"import sys\nsys.path.insert(0, {str(tmp_path / 'project')!r})\nfrom own_parts"
    improve(write_project(tmp_path / "project", ("num_workers=0", "num_workers=1"), shadow), run := tmp_path / "run")
    write_project(tmp_path / "project", ("GOAL = 1.0", "GOAL = -100.0"))
    assert in_new_process("run", "--resume", "--out", "run", "--steps", 200, cwd=tmp_path).returncode == 0
    assert float(rows(run)[-1]["training_return"]) == 1


@pytest.mark.slow
def test_a_script_is_kept_and_only_its_definitions_are_executed_again(tmp_path):
    script = FILES["own_task.py"] + FILES["mine.py"].replace("from own_task import Shaping, Task", "")
    script += "open('started', 'a').write('x')\ngraph_manager.improve('run', eager=True)"
    write_project(tmp_path / "project", files=FILES | {"train.py": script})
    assert in_new_process(cwd=tmp_path, program=["project/train.py"]).returncode == 0
    shutil.rmtree(tmp_path / "project")
    assert cl.evaluate(tmp_path / "run", preset=tmp_path / "run")["evaluation_return"] == 1
    done = in_new_process("run", "--resume", "--out", "run", "--steps", 80, cwd=tmp_path)
    assert "Resuming at step 64" in done.stdout and done.returncode == 0
    assert (tmp_path / "started").read_text() == "x"


@pytest.mark.slow
def test_a_level_that_an_imported_module_registered_is_registered_again(tmp_path):
    script = "from mine import graph_manager\ngraph_manager.improve('run', eager=True)"
    write_project(tmp_path / "project", files=FILES | {"train.py": script})
    assert in_new_process(cwd=tmp_path, program=["project/train.py"]).returncode == 0
    shutil.rmtree(tmp_path / "project")
    assert cl.resume(tmp_path / "run", 80, quiet=True)["evaluation_return"] == 1


def test_a_library_that_pip_put_in_any_folder_is_not_taken_for_the_users_code(tmp_path):
    (tmp_path / "library-1.0.dist-info").mkdir()
    (tmp_path / "library-1.0.dist-info/RECORD").write_text("library/__init__.py,,\nsingle.py,,\n")
    assert not is_users(tmp_path / "library/models/big.py") and not is_users(tmp_path / "single.py")
    assert is_users(tmp_path / "preset.py")
