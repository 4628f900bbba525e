import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from unittest import mock

import pytest

import coach_lite as cl
from coach_lite import references
from coach_lite.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What makes each command short. Of two values for an option the later counts, so these go after the example's own.
QUICK = (
    "--eager --device cpu --set heatup_steps=0 --set final_evaluation_episodes=1 --set max_evaluation_episode_steps=20"
)
SHORTENED = {
    "run": f"{QUICK} --threads 1",
    "sweep": f"{QUICK} --seeds 1",
    "tune": f"{QUICK} --trials 2 --seeds 1 --test-seeds 1",
    "validate": f"{QUICK} --set improve_steps=640 --set steps_between_evaluation_periods=64"
    " --set evaluation_steps=1 --set min_reward_threshold=-1e9",
    "evaluate": "--episodes 1",
    "record": "--steps 200",
}
# These install, test or measure the package, which is CI's own work, so they are not run.
OTHER_PROGRAMS = ["pip", "pytest", "python", "mkdocs"]


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def with_examples(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    """A reader's working directory. It holds each Python example whose first line is a file's name, as a comment."""
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)\n", example):
            (tmp_path / name[1]).write_text(example, "utf-8")
    return tmp_path


@pytest.mark.slow
@with_examples("python")
def test_the_python_examples_of_a_page_run_in_order(page, folder):
    script = folder / f"examples_of_{page.stem.lower()}.py"
    script.write_text("\n".join([*blocks(page, "python"), "reached_the_end = True"]), "utf-8")
    assert references.load_file(script).reached_the_end


def commands(script):
    """The words of each command, as bash expands them. With an empty PATH, bash can start no program."""
    printers = [f"{name}() {{ printf '%s\\0' {name} \"$@\"; echo; }}" for name in ["coach-lite", *OTHER_PROGRAMS]]
    source = "\n".join(["PATH=/dev/null", *printers, script])
    printed = subprocess.check_output([shutil.which("bash"), "-euc", source], text=True)
    return [line.split("\0")[:-1] for line in printed.splitlines()]


def one_round(presets):
    """The options for a run that ends soon after each of these presets has made its first round of updates."""
    algorithms = [agent.algorithm for preset in presets for agent in cl.load_preset(preset).learners().values()]
    periods = [getattr(algorithm, "num_consecutive_playing_steps", None) for algorithm in algorithms]
    options = ["--steps", str(max([128, *(period.num_steps for period in periods if period)]))]
    if all(hasattr(algorithm, "optimization_epochs") for algorithm in algorithms):
        options += ["--set", "optimization_epochs=1"]
    return options


def shortened(arguments):
    command, *rest = (part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word]))
    if "--ray" in rest:  # tests/cluster has the only cluster that may be started
        del rest[rest.index("--ray") : rest.index("--ray") + 2]
    rest = ["last" if re.fullmatch(r"step_\d+", word) else word for word in rest]  # a short run has no such checkpoint
    presets = list(takewhile(lambda word: not word.startswith("-"), rest))
    if command in ("run", "sweep", "tune") and presets:  # without a preset, it resumes a run that is already short
        rest += one_round(presets)
    return [command, *rest, *SHORTENED.get(command, "").split()]


@contextmanager
def own_imports(folder):
    """A reader's commands are separate processes, so none may rely on what an earlier one imported from the folder."""
    with mock.patch.object(sys, "path", list(sys.path)), mock.patch.dict(references._loaded):
        yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the examples are written for bash")
@with_examples("sh|bash")
def test_the_shell_examples_of_a_page_run_in_order(page, folder, capsys):
    (folder / "presets").symlink_to(ROOT / "presets")
    for program, *arguments in commands("\n".join(blocks(page, "sh|bash"))):
        if program == "coach-lite":
            with own_imports(folder):
                words = [program, *shortened(arguments)]
            with own_imports(folder), mock.patch.object(sys, "argv", words), pytest.raises(SystemExit) as stop:
                main()
            errors = capsys.readouterr().err
            if missing := re.search(r"Install the \w+ extra", errors):
                pytest.skip(missing[0])
            assert stop.value.code == 0, f"{shlex.join(words)}\n{errors}"
        elif program == "python":
            assert [word for word in arguments if word.endswith(".py") and not (ROOT / word).is_file()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_public_names_exist(page):
    text = page.read_text("utf-8")
    assert [link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert [name for name in re.findall(r"\bcl\.([A-Za-z_]\w+)", text) if not hasattr(cl, name)] == []


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_settings_reference_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "write_settings_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "run tools/write_settings_reference.py"
