"""A run notices when the code that it depends on has changed, and only then."""

import json
import re
import shutil

import numpy as np
import pytest
from provenance.custom_project import improve, in_new_process, write_project
from storage.storage_cases import Listener, edit_json, snapshot

import coach_lite as cl

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    improve(write_project(folder / "project"), folder / "run")
    return folder / "run"


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (("torch.tanh", "torch.relu"), "squash in own_helpers.py"),
        (("return squash(x)", "return -squash(x)"), "Middle.prepare in own_parts.py"),
        (("from own_helpers import squash", "from torch import relu as squash"), "squash"),
        (("    def prepare(", "    def __call__(self, x):\n        return x\n    def prepare("), "Middle.__call__"),
    ],
)
def test_a_changed_policy_is_refused_everywhere(edit, name, run, tmp_path):
    preset, before = write_project(tmp_path / "edited", edit), snapshot(run)
    uses = [lambda: cl.evaluate(run, preset=preset), lambda: cl.load_policy(run, preset=preset)]
    for use in uses:
        with pytest.raises(cl.InputError, match=rf"(?s)policy has changed.*{name}.*--preset {re.escape(str(run))}"):
            use()
    with pytest.raises(cl.InputError, match=rf"(?s)policy has changed.*{name}.*run --resume --out"):
        improve(preset, run, 96, accept_code_changes=True)
    assert snapshot(run) == before


def test_a_changed_policy_is_not_exported(run, tmp_path):
    pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
    with pytest.raises(cl.InputError, match="policy has changed"):
        cl.export_onnx(run, tmp_path / "p.onnx", preset=write_project(tmp_path / "new", ("torch.tanh", "torch.relu")))


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (("GOAL = 1.0", "GOAL = -100.0"), "GOAL in own_helpers.py"),
        (("self.time += 1", "self.time += 7"), "Task.step"),
        (("reward * 3", "reward * 4"), "Shaping.reward"),
        (("error**2", "error.abs()"), "penalty"),
        (("0.5 * loss", "0.25 * loss"), "Extra.weigh"),
        (("prediction - batch.reward", "prediction + batch.reward"), "Extra.loss"),
        (('kwargs={"length": 7}', 'kwargs={"length": 5}'), "the registration of OwnTask-v0"),
        (("steps = 48", "steps = 48\nimport own_helpers\nown_helpers.PRICES['step'] = 2"), "PRICES"),
        (("UNUSED = 5", "PRICES = {}\ndef setup():\n    global GOAL\n    GOAL = 2\nsetup()"), "GOAL"),
        (("length):\n        self.length = length", "length):\n        self.length = 2"), "Task.set_length"),
    ],
)
def test_changed_training_code_is_named_before_it_is_mixed_in(edit, name, run, tmp_path):
    preset, before = write_project(tmp_path / "edited", edit), snapshot(run)
    for steps in (None, 96):  # also when the run is already finished
        with pytest.raises(cl.InputError, match=rf"(?s)training code has changed.*{name}.*--accept-code-changes"):
            improve(preset, run, steps)
    assert snapshot(run) == before
    assert cl.load_policy(run, preset=preset).act(np.zeros(1)) in (0, 1)


@pytest.mark.parametrize(
    "edit",
    [
        ("def squash(x):", '# A comment.\ndef squash(\n    x: "Tensor",\n) -> "Tensor":\n    """Words."""'),
        ('PRICES["step"]', "(PRICES[ 'step' ])"),
        ("GOAL = 1.0", "GOAL: float = 1.00  # one"),
        ("UNUSED = 5", "UNUSED = 6\nimport math\ndef other():\n    return math.pi"),
        ("steps = 48", "steps = 40 + 8"),  # the environment has a local variable of this name
        ('"picture"', '"painting"'),
        ("    def prepare(", "    def debug(self):\n        return own_helpers.UNUSED\n    def prepare("),
        ("gain: float = 1.0", "gain: float = 1.0\n    extra: int = 3"),
    ],
)
@pytest.mark.slow
def test_an_edit_that_changes_nothing_blocks_nothing(edit, run, tmp_path):
    preset = write_project(tmp_path / "edited", edit)
    assert cl.evaluate(run, preset=preset)["changed_code"] == []
    assert improve(preset, run, 80)["steps"] == 80
    assert "code_changes" not in json.loads((run / "run.json").read_text())


def test_what_a_preset_does_to_the_policys_constants_counts(tmp_path):
    edits = [
        ("torch.tanh(x)", "torch.tanh(x) * UNUSED"),
        ("steps = 48", "steps = 48\nimport own_helpers as h\nh.UNUSED = 2"),
    ]
    improve(write_project(tmp_path / "first", *edits), run := tmp_path / "run")
    cl.load_policy(run)
    with pytest.raises(cl.InputError, match=r"UNUSED in mine\.py, own_helpers\.py"):
        cl.load_policy(run, preset=write_project(tmp_path / "second", edits[0], (edits[1][0], edits[1][1] + "0")))


def test_evaluating_names_a_changed_environment(run, tmp_path, capsys):
    scores = cl.evaluate(run, preset=write_project(tmp_path / "edited", ("GOAL = 1.0", "GOAL = -100.0")))
    assert (scores["evaluation_return"], scores["changed_code"]) == (-100, ["GOAL"])
    assert "GOAL in own_helpers.py" in capsys.readouterr().err


def test_an_accepted_change_is_recorded_and_becomes_the_runs_code(run, tmp_path):
    preset, listener = write_project(tmp_path / "fixed", ("GOAL = 1.0", "GOAL = -100.0")), Listener()
    assert improve(preset, run, accept_code_changes=True, callbacks=[listener])["evaluation_return"] == 1
    assert listener.said("result is that of the earlier code")
    assert improve(preset, run, 80, accept_code_changes=True)["evaluation_return"] == -100
    (change,) = json.loads((run / "run.json").read_text())["code_changes"]
    assert (change["steps"], change["changed"]) == (64, ["GOAL"])
    assert "GOAL = 1.0" in (run / change["earlier_code"] / "own_helpers.py").read_text()
    assert improve(preset, run, 88)["steps"] == 88
    assert cl.resume(run, 96, quiet=True)["evaluation_return"] == -100


def test_a_run_of_format_1_is_held_against_its_copy_of_the_preset(tmp_path):
    one_file = [("from own_helpers import squash", ""), ("from own_parts import ExtraParameters, MiddleParameters", "")]

    def single(folder, activation):
        preset = write_project(folder, *one_file)
        parts = (folder / "own_parts.py").read_text().replace("squash(x)", f"x.{activation}()")
        preset.write_text(parts + preset.read_text())
        return preset

    improve(single(tmp_path / "first", "tanh"), run := tmp_path / "run")
    shutil.rmtree(run / "code")
    edit_json(run / "run.json", lambda facts: (facts.update(format=1), facts.pop("source"), facts.pop("options")))
    with pytest.raises(cl.InputError, match=r"Middle.prepare in mine.py"):
        cl.load_policy(run, preset=single(tmp_path / "second", "relu"))
    improve(single(tmp_path / "third", "tanh"), run, 80)
    assert json.loads((run / "run.json").read_text())["format"] == 2
    assert cl.resume(run, 88, quiet=True)["steps"] == 88


NOTEBOOK = """
import sys, torch, coach_lite as cl
CELL = '''
class P(cl.MiddlewareParameters):
    path = "M"
class M(cl.Middleware):
    def forward(self, x):
        %s
        return self.layers(torch.%s(x))
'''
exec(CELL % ("", "tanh"))
manager = cl.load_preset("ppo_clipped").override({"schedule_params.final_evaluation_episodes": 0}, steps=8)
manager.agent_params.network_wrappers["main"].middleware_parameters = P(scheme="Shallow")
manager.improve("run", eager=True, quiet=True)
exec(CELL % ("'A docstring.'", "tanh"))
cl.load_policy("run")
print("loaded")
exec(CELL % ("", "relu"))
cl.load_policy("run")
"""


@pytest.mark.slow
def test_code_without_a_file_is_fingerprinted_too(tmp_path):
    done = in_new_process(cwd=tmp_path, program=("-c", NOTEBOOK))
    assert "loaded" in done.stdout and "policy has changed" in done.stderr and "M.forward" in done.stderr
