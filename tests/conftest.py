import gc
import signal
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from harness import unrehearsed

from coach_lite.compiler.cpu import cache
from coach_lite.compiler.fast_path import FastPath
from coach_lite.compiler.recording import define_step

# Folders and files with many tiny trainings, none of which is about compiling or about the checks at launch.
UNREHEARSED = (
    "acting/",
    "agents/test_every_field",
    "agents/test_heads_and_agents",
    "agents/test_ppo",
    "agents/test_rollout_length",
    "agents/test_trust_region",
    "agents/test_value_composition",
    "agents/test_value_targets",
    "data/",
    "deployment/",
    "environments/test_evaluation",
    "environments/test_given",
    "heads/",
    "loop/test_bad_environments",
    "memories/test_hindsight",
    "memories/test_replay",
    "off_policy_evaluation/",
    "offline/test_offline_runs",
    "reports/",
    "runs/test_everyday_use",
    "runs/test_logging",
    "sb3/",
    "secrets/",
    "steering/",
    "storage/test_damage",
    "storage/test_setting_types",
    "trackers/",
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that compile or train for long")
    parser.addoption("--exhaustive", action="store_true", help="with --slow, compile every agent and more programs")


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    gc.freeze()  # or every full collection walks through all of torch
    gc.set_threshold(200_000, 50)  # rehearsals make many short-lived objects, and collecting took a fifth of the time


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        if item.path.parent.name == "cluster" and sys.platform == "win32":
            item.add_marker(pytest.mark.skip(reason="Ray is refused on Windows"))
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="give --slow to run it"))
        if item.get_closest_marker("exhaustive_on_cpu") and not item.get_closest_marker("cuda"):
            item.add_marker(pytest.mark.exhaustive)
        if item.get_closest_marker("exhaustive") and not config.getoption("--exhaustive"):
            item.add_marker(pytest.mark.skip(reason="give --exhaustive to run it"))


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def replays(monkeypatch):
    """Replays stand in for libraries: they freeze Python state just as those do, but take no time to build.

    The result lists the name of each step that was built.
    """
    built = []

    def replay(recordings, say):
        built.extend(recordings)
        return {name: r.replaying(partial(define_step(r.source), *r.inputs)) for name, r in recordings.items()}

    monkeypatch.setattr(cache, "compile_recordings", replay)
    return built


@pytest.fixture(autouse=True)
def rehearsals_only_where_they_matter(request):
    """With --exhaustive, the tests in `UNREHEARSED` are rehearsed too."""
    may_compile = request.node.get_closest_marker("slow") or "replays" in request.fixturenames
    file = request.path.relative_to(Path(__file__).parent).as_posix()
    is_skipped = file.startswith(UNREHEARSED) and not (may_compile or request.config.getoption("--exhaustive"))
    if not is_skipped:
        yield
        return
    refusal = mock.Mock(side_effect=AssertionError("a test that compiles must use `replays` or be slow"))
    with unrehearsed(), mock.patch.object(FastPath, "compile", refusal):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)
