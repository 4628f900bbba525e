"""`cl.train` in a real Jupyter kernel, and the chart that it shows there."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import coach_lite as cl
from coach_lite.runs.notebook_chart import NotebookChart

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")

SVG = "{http://www.w3.org/2000/svg}"
PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
THREE_LINES = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0]
ENVIRONMENT = """
import signal
import gymnasium
import numpy as np

class Guess(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return np.float32([self.side]), {}

    def step(self, action):
        return np.float32([self.side]), float(action == self.side), True, False, {}
"""
OWN_LINES = """
import coach_lite as cl
policy = cl.train("ppo_clipped", Guess, steps=3072, eager=True, optimization_epochs=3)
print("actions", policy.act([0]), policy.act([1]))
"""
STOP_BUTTON = """
class StopButton(cl.Callback):
    def on_metrics(self, row):
        signal.raise_signal(signal.SIGINT)

options = dict(steps=3072, eager=True, optimization_epochs=1, out="cut")
cl.train("ppo_clipped", Guess, callbacks=[StopButton()], **options)
"""
CELLS = {
    "three lines": THREE_LINES + "print('score', policy.result['evaluation_return'])",
    "environment": ENVIRONMENT,
    "own": OWN_LINES,
    "again": OWN_LINES,
    "instance": OWN_LINES.replace("Guess,", "Guess(),").replace("3072", "2048"),
    "stopped": STOP_BUTTON,
    "environment again": ENVIRONMENT,
    "resumed": "cl.train('ppo_clipped', Guess, resume=True, **options);",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in CELLS.values()])
    resources = {"metadata": {"path": str(tmp_path_factory.mktemp("notebook"))}}
    nbclient.NotebookClient(notebook, timeout=600, allow_errors=True, resources=resources).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def printed(outputs):
    assert [output.traceback for output in outputs if output.output_type == "error"] == []
    return "".join(output.text for output in outputs if output.output_type == "stream")


def chart(outputs):
    (shown,) = [output.data for output in outputs if output.output_type == "display_data"]
    return shown


def curves(bundle):
    lines = ElementTree.fromstring(bundle["image/svg+xml"]).iter(f"{SVG}polyline")
    return [[tuple(map(float, point.split(","))) for point in line.get("points").split()] for line in lines]


@pytest.mark.slow
def test_a_notebook_trains_shows_a_curve_and_survives_its_stop_button(outputs):
    assert float(printed(outputs["three lines"]).split()[-1]) > -300
    training, evaluation = curves(shown := chart(outputs["three lines"]))
    assert shown["text/plain"].startswith("100%  200,000 steps")
    assert len(training) > 20 and evaluation[-1][1] < evaluation[0][1]  # a picture's y grows downwards
    assert len(str(outputs["three lines"])) < 15_000

    first, second = printed(outputs["own"]), printed(outputs["again"])
    assert "actions 0 1" in first and "actions 0 1" in second and "\x1b" not in first
    assert len(set(re.findall("Run directory: (.*)", first + second))) == 2

    assert "actions 0 1" in printed(outputs["instance"]) and curves(chart(outputs["instance"]))

    (error,) = [output for output in outputs["stopped"] if output.output_type == "error"]
    assert error.ename == "KeyboardInterrupt" and "out='cut', resume=True" in error.evalue
    assert "Resuming at step 1,024" in printed(outputs["resumed"])
    assert len(curves(chart(outputs["resumed"]))[0]) == 3


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    for method in ("display", "update"):
        monkeypatch.setattr(f"IPython.display.DisplayHandle.{method}", lambda _, bundle, raw: bundles.append(bundle))
    return bundles


def test_the_chart_of_a_long_run_stays_small(shown):
    NotebookChart({"steps": step, "training_return": step**0.5} for step in range(20_000)).show(1, "<done>")
    (curve,) = curves(shown[-1])
    assert len(shown[-1]["image/svg+xml"]) < 6000
    assert [y for _, y in curve] == sorted((y for _, y in curve), reverse=True)


@pytest.mark.parametrize("returns", [[0], [500, 500], [-1e-9, 2e-9], [-3e12, float("nan"), 7, float("inf")]])
def test_any_returns_lie_within_the_picture(returns, shown):
    NotebookChart({"steps": step, "evaluation_return": value} for step, value in enumerate(returns))
    (curve,) = curves(shown[-1])
    assert all(0 < x < 680 and 0 < y < 290 for x, y in curve)


def test_updates_are_limited_in_rate(shown, monkeypatch, tmp_path):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(NotebookChart, "seconds_between_updates", 1000)
    cl.train("dqn", steps=160, out=tmp_path, eager=True, steps_between_metrics=4, final_evaluation_episodes=1)
    assert 3 <= len(shown) <= 4 and shown[-1]["text/plain"].startswith("100%")
