"""A torch that lacks one of its private names costs speed, and nothing else."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import manager, shrunk, trained, weights

import coach_lite as cl
from coach_lite.compiler import recorder
from coach_lite.torch_internals import operators

PACKAGE = Path(cl.__file__).parent
PRIVATE = re.compile(
    r"\b(torch|aten)(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_[a-zA-Z]"
    r"|(?<!self)\._(cdata|schema|op|buffers|modules|parameters|apply|version|base|\w+_hooks)\b"
)


def test_they_are_used_in_one_folder_only():
    files = [file for file in PACKAGE.rglob("*.py") if PRIVATE.search(file.read_text())]
    assert {file.parent.name for file in files} == {"torch_internals"}, files


def small_run():
    return manager(shrunk(cl.ClippedPPOAgentParameters()))


def lacking(*args):
    raise AttributeError("no attribute '_gone'")


@pytest.mark.parametrize(
    ("module", "name"), [(operators, "storage_of"), (operators, "factorisation_check"), (recorder, "may_draw")]
)
def test_a_run_that_cannot_record_trains_eagerly_and_says_why(module, name, monkeypatch):
    expected, said = weights(trained(small_run())), []
    monkeypatch.setattr(module, name, lacking)
    assert torch.equal(weights(trained(small_run(), compiled=True, say=said.append)), expected)
    assert said and all("runs eagerly" in line and "_gone" in line for line in said)


SCRIPT = """
import sys, torch
del torch.utils._python_dispatch.TorchDispatchMode
sys.modules["torch.utils._pytree"] = sys.modules["torch._inductor"] = None
import coach_lite as cl
cl.load_preset("dqn").override(steps=1040).improve("run", threads=1)
print("acts", cl.load_policy("run").act([0.0] * 4) in (0, 1))
"""


@pytest.mark.slow
def test_without_torchs_private_modules_a_run_ends_and_its_policy_acts(tmp_path):
    variables = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "acts True" in done.stdout and "no TorchDispatchMode" in done.stdout + done.stderr, done.stderr


@pytest.mark.slow
def test_without_one_of_inductors_names_the_steps_are_replayed(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch._inductor.custom_graph_pass'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("COACH_LITE_CACHE", str(tmp_path / "cache"))
    said = []
    trainer = trained(small_run(), compiled=True, say=said.append)
    assert trainer.counters.updates and trainer.fast_path.execution == "replayed" and "did not compile" in said[-1]
