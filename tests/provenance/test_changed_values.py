"""The same source may read other values, and a kept script must not do its work again."""

import json
import runpy
import sys

import pytest
from provenance.custom_project import FILES, improve, write_project
from storage.storage_cases import At, edit_json, snapshot

import coach_lite as cl
from coach_lite.provenance.kept_script import definitions

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")
FROM_VARIABLE = "GOAL = 1.0", "import os\nGOAL = float(os.environ.get('OWN_GOAL', 1))"


def test_a_value_from_an_environment_variable_is_not_mixed_in_unnoticed(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OWN_GOAL", "7")
    improve(write_project(tmp_path / "project", FROM_VARIABLE), run := tmp_path / "run")
    assert cl.resume(run, 72, quiet=True)["evaluation_return"] == 7
    monkeypatch.delenv("OWN_GOAL")
    with pytest.raises(cl.InputError, match=r"reads other values.*\n  GOAL in own_task.py"):
        cl.resume(run, 80)
    assert cl.evaluate(run, preset=run)["changed_code"] == ["GOAL in own_task.py"]
    assert "now reads other values" in capsys.readouterr().err
    assert cl.resume(run, 80, accept_code_changes=True, quiet=True)["evaluation_return"] == 1
    assert cl.resume(run, 88, quiet=True)["steps"] == 88


def test_only_the_entries_of_a_configuration_that_the_code_reads_count(tmp_path):
    edit = 'PRICES = {"step": 0}', f"import json\nPRICES = json.loads(open({str(tmp_path / 'a.json')!r}).read())"
    (tmp_path / "a.json").write_text('{"step": 0, "total": 64}')
    improve(write_project(tmp_path / "project", edit), run := tmp_path / "run")
    edit_json(tmp_path / "a.json", lambda prices: prices.update(total=72))
    assert cl.resume(run, 72, quiet=True)["steps"] == 72
    edit_json(tmp_path / "a.json", lambda prices: prices.update(step=2))
    with pytest.raises(cl.InputError, match=r"PRICES\.step in own_task.py"):
        cl.resume(run, 80)


def test_a_policy_that_reads_another_value_is_refused_but_a_loss_may(tmp_path, monkeypatch):
    edits = [FROM_VARIABLE, ("error**2", "GOAL * error**2")]
    improve(write_project(tmp_path / "first", *edits), loss := tmp_path / "loss")
    improve(write_project(tmp_path / "second", *edits, ("tanh(x)", "tanh(GOAL * x)")), policy := tmp_path / "policy")
    monkeypatch.setenv("OWN_GOAL", "-1")
    cl.load_policy(loss, preset=loss)
    with pytest.raises(cl.InputError, match=r"(?s)policy.*reads other values.*GOAL in own_helpers.py"):
        cl.load_policy(policy, preset=policy)


def test_state_the_clock_and_what_a_callback_changed_block_nothing(tmp_path):
    edits = [
        (
            "class Task(gymnasium.Env):",
            "import time\nSTART, LOG = time.time(), [0]\nclass Task(gymnasium.Env):\n    made = 0",
        ),
        ("self.time = 0", "self.time = 0\n        LOG.append(START)\n        Task.made += 1"),
    ]
    preset, run = write_project(tmp_path / "project", *edits), tmp_path / "run"
    improve(preset, run, callbacks=[At(20, lambda run: setattr(sys.modules["own_task"], "GOAL", 3.0))])
    assert improve(preset, run, 72)["evaluation_return"] == 3
    assert cl.resume(run, 80, quiet=True)["steps"] == 80


REGISTRY = """
TABLE = {}
def register(name):
    def enter(function):
        TABLE[name] = function
        return function
    return enter
@register("square")
def square(error):
    return error * error
def penalty(error):
    return TABLE["square"](error)
"""


@pytest.mark.parametrize(
    ("first", "then", "name"),
    [
        (("def penalty(error):\n    return error**2", REGISTRY), ("error * error", "error.abs()"), "square"),
        (("steps = 48", "steps = 48\nsetattr(Task, 'table', {'a': 1})"), ("'a': 1", "'a': 2"), "Task"),
    ],
)
def test_code_that_is_entered_in_a_registry_or_set_by_name_counts(first, then, name, tmp_path):
    improve(write_project(tmp_path / "first", first), run := tmp_path / "run")
    with pytest.raises(cl.InputError, match=f"training code has changed.*\n  {name} in"):
        improve(write_project(tmp_path / "second", (first[0], first[1].replace(*then))), run, 80)


def test_a_layers_unused_method_and_a_modules_demonstration_block_nothing(tmp_path):
    layer = "class Squash(torch.nn.Module):\n    def forward(self, x):\n        return self.twice(x)\n"
    layer += "    def twice(self, x):\n        return 2 * x\n%s\ndef squash(x):\n    return Squash()(x)\n"
    old = "def squash(x):\n    return torch.tanh(x)\n"
    improve(write_project(tmp_path / "first", (old, layer % "")), run := tmp_path / "run")
    more = "    def debug(self):\n        print(self)\nif __name__ == '__main__':\n    GOAL = 2\n"
    assert improve(write_project(tmp_path / "second", (old, layer % more)), run, 72)["steps"] == 72
    with pytest.raises(cl.InputError, match=r"Squash\.twice"):
        cl.load_policy(run, preset=write_project(tmp_path / "third", (old, layer.replace("2 *", "3 *") % "")))


def test_modules_that_are_imported_by_a_computed_name_are_kept(tmp_path):
    edit = "reward * 3", "__import__('importlib').import_module(f'own_reward_{1 + 1}').SCALE * reward"
    write_project(tmp_path / "project", edit, files=FILES | {"own_reward_2.py": "SCALE = 2", "own_other.py": ""})
    improve(tmp_path / "project/mine.py", tmp_path / "run")
    assert {file.name for file in (tmp_path / "run/code").iterdir()} == {*FILES, "own_reward_2.py"}


def run_script(folder, ending, monkeypatch):
    script = FILES["own_task.py"] + FILES["mine.py"].replace("from own_task import Shaping, Task", "")
    script += "def train(out):\n    return graph_manager.improve(out, eager=True, quiet=True, resume=True)\n"
    write_project(
        folder, files=FILES | {"train.py": script.replace("import GOAL, PRICES", "import PRICES\nGOAL = 1") + ending}
    )
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    for name in ("own_helpers", "own_parts"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    runpy.run_path(str(folder / "train.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("ending", "changed"),
    [
        ("result = train('run')\nGOAL = result['steps']", False),
        ("try:\n    GOAL = 5\n    train('run')\nfinally:\n    GOAL = 0", False),
        ("for GOAL in (2, 3):\n    train('run' if GOAL == 2 else 'other')", False),
        ("for GOAL in (2, 3):\n    train('run' if GOAL == 3 else 'other')", True),
        ("def main():\n    global GOAL\n    GOAL = 5\n    train('run')\nmain()", True),
    ],
)
@pytest.mark.slow
def test_a_kept_script_never_trains_and_gives_its_score_or_names_what_differs(ending, changed, tmp_path, monkeypatch):
    run_script(tmp_path, ending, monkeypatch)
    run, trained = tmp_path / "run", json.loads((tmp_path / "run/result.json").read_text())["evaluation_return"]
    monkeypatch.chdir(run / "code")
    before = snapshot(run)
    scores = cl.evaluate(run, preset=run)
    assert snapshot(run) == before
    assert scores["changed_code"] == ["GOAL in train.py"] * changed
    assert (scores["evaluation_return"] == trained) is not changed


def test_a_kept_script_does_not_repeat_an_earlier_run_that_its_task_depends_on(tmp_path, monkeypatch):
    run_script(tmp_path, "GOAL = train('first')['steps']\ntrain('run')", monkeypatch)
    with pytest.raises(cl.InputError, match=r"depends on other training that train\.py does"):
        cl.evaluate("run", preset="run")


def test_a_loop_around_the_training_is_left():
    script = b"goal = 0\nwhile goal < 3:\n    size = goal\n    train()\n    goal += 1\n"
    assert definitions(script, "train.py", [1, 2, 3, 5], 4).split()[-2:] == [b"break", b"pass"]
