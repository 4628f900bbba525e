import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import manager, shrunk
from sweeps.tiny_project import (  # noqa: F401
    LAYERS,
    PAYOUT,
    RATE,
    is_gone,
    outcome,
    outcomes,
    shared_launcher,
    wait_until,
    write_project,
)
from system.own_terminal import start_command

import coach_lite as cl
from coach_lite.overrides import parse_value
from coach_lite.sweeps.arguments import folder_lock
from coach_lite.sweeps.display import Display
from coach_lite.sweeps.events import Message
from coach_lite.sweeps.jobs import Job
from coach_lite.sweeps.pool import Pool
from coach_lite.sweeps.run_transfer import FolderReceiver, chunks_of
from coach_lite.sweeps.scheduler import SweepRun, train_all
from coach_lite.sweeps.values import as_source, choices_of
from coach_lite.sweeps.variant_check import folder_name

pytestmark = pytest.mark.usefixtures("shared_launcher")
TINY = {"eager": True, "quiet": True, "cores": 1}
KILLED = "was killed" if os.name == "posix" else "exited with status 9"
NOTE_CORES = """
import os, threading, time
(thread := threading.Thread(target=time.sleep, args=(100,), daemon=True)).start()

def step(self, action, step=Guess.step):
    if self.steps == 8:
        print(os.sched_getaffinity(0), os.sched_getaffinity(thread.native_id), file=open({file!r}, "a"), flush=True)
    return step(self, action)

Guess.step = step
"""


@pytest.fixture
def preset(tmp_path):
    return write_project(tmp_path / "project")


def test_each_combination_runs_once_and_a_repeat_skips_it(preset, tmp_path):
    sweep = {"levels": ["Guess-v0", "Other-v0"], "grid": {PAYOUT: [1, 5]}, "first_seed": 7, "steps": 32} | TINY
    runs = cl.sweep(preset, tmp_path / "out", 1, **sweep)
    assert [(run.level, round(run.result["evaluation_return"]), run.seed) for run in runs] == [
        (level, payout, 7) for payout in (1, 5) for level in ("Guess-v0", "Other-v0")
    ]
    assert runs[0].path == tmp_path / "out/tiny,payout=1/Guess-v0/seed_7"
    times = [(run.path / "result.json").stat().st_mtime_ns for run in runs]
    again = cl.sweep(preset, tmp_path / "out", 1, label="Mine", **sweep)
    assert [run.result for run in again] == [run.result for run in runs]
    assert [(run.path / "result.json").stat().st_mtime_ns for run in runs] == times
    assert json.loads((runs[0].path / "run.json").read_text())["label"] == "Mine"
    for change, cause in [({"settings": {RATE: 0.5}}, "learning_rate"), ({"steps": 64}, "improve_steps of 32, not 64")]:
        with pytest.raises(cl.InputError, match=cause):
            cl.sweep(preset, tmp_path / "out", 1, **sweep | change)


def test_a_run_in_a_sweep_equals_the_same_run_alone(tmp_path):
    graph_manager = manager(shrunk(cl.ClippedPPOAgentParameters()), steps=32)
    (run,) = cl.sweep(graph_manager, tmp_path / "out", 1, first_seed=3, **TINY)
    graph_manager.improve(tmp_path / "alone", 3, eager=True, quiet=True)
    assert outcome(run.path) == outcome(tmp_path / "alone")


def test_presets_do_not_see_each_others_modules(tmp_path):
    plain, rich = write_project(tmp_path / "a", bonus=0), write_project(tmp_path / "b", bonus=100)
    runs = cl.sweep([plain, rich.rename(rich.with_name("rich.py"))], tmp_path / "out", 1, steps=32, **TINY)
    assert [run.result["evaluation_return"] == 1 for run in runs] == [True, False]


@pytest.mark.slow
def test_failed_runs_are_named_and_do_not_stop_the_others(preset, tmp_path):
    with pytest.raises(cl.RunError, match=rf"(?s)2 of 3 runs.*payout=-1.*simulator broke.*payout=-2.*{KILLED}"):
        cl.sweep(preset, tmp_path / "out", 1, grid={PAYOUT: [-1, -2, 1]}, steps=32, **TINY)
    assert [file.parts[-4] for file in tmp_path.rglob("result.json")] == ["tiny,payout=1"]
    failures = {file.parts[-4]: json.loads(file.read_text()) for file in tmp_path.rglob("failure.json")}
    assert "simulator broke" in failures["tiny,payout=-1"]["cause"]
    assert KILLED in failures["tiny,payout=-2"]["cause"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"levels": ["Guess-v0", "Gues-v0"]}, "Did you mean 'Guess-v0'"),
        ({"grid": {RATE + "s": [0.1, 0.2]}}, "Did you mean 'learning_rate'"),
        ({"grid": {"agent_params.algorithm.discount": [7, 0.9]}}, "discount=7"),
        ({"grid": {RATE: "1e-3,0.001"}}, "each value once"),
        ({"grid": {RATE: 0.1}}, "Give a list"),
        ({"grid": {LAYERS: "[Dense(4)"}}, "cannot read"),
        ({"grid": {RATE: [0.1, 0.2]}, "settings": {RATE: 0.3}}, "overwrite"),
        ({"grid": {"learning_rate": [0.1, 0.2]}, "settings": {RATE: 0.3}}, "overwrite"),
        ({"grid": {"schedule_params.improve_steps": [32, 64]}, "steps": 64}, "overwrite"),
        ({"levels": ["Guess-v0", "Guess-v0"]}, "twice"),
        ({"settings": {"env_params.num_workers": 1}}, "no workers"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": 10**9}, "limits"),
        ({"cores": 10**4}, "Give fewer"),
        ({"device": "abacus"}, "unknown"),
        ({"ray": "local"}, "HOST:PORT" if os.name == "posix" else "Ray on Windows"),
    ],
)
def test_bad_input_is_refused_before_any_run(preset, tmp_path, change, cause):
    with pytest.raises(cl.InputError, match=cause):
        cl.sweep(preset, tmp_path / "out", **TINY | change)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_refused(preset, tmp_path):
    with folder_lock(tmp_path / "out"), pytest.raises(cl.InputError, match="another process"):
        cl.sweep(preset, tmp_path / "out", 1, **TINY)


@pytest.mark.slow
def test_code_that_changes_during_a_sweep_is_not_mixed_in(preset, tmp_path, capsys):
    with preset.open("a") as file:  # an edit that comes once the first run is done
        file.write(f"import glob\nif glob.glob({str(tmp_path / 'out/*/*/seed_0/result.json')!r}):\n")
        file.write("    open(__file__, 'a').write('# edited')\n")
    with pytest.raises(cl.RunError, match=r"seed 2: .*tiny.py has changed"):
        cl.sweep(preset, tmp_path / "out", 3, steps=32, **TINY)
    cl.sweep(write_project(preset.parent), tmp_path / "out", 3, steps=32, **TINY | {"quiet": False})
    assert "The code has changed since 2 of these runs began" in capsys.readouterr().out


def test_runs_of_changed_code_join_a_sweep_only_when_that_is_accepted(preset, tmp_path):
    cl.sweep(preset, tmp_path / "out", 1, steps=32, **TINY)
    environment = preset.with_name("guessing.py")
    environment.write_text(environment.read_text().replace("self.payout / 4", "self.payout * 2"))
    with pytest.raises(cl.InputError, match=r"Guess\.step in guessing\.py"):
        cl.sweep(preset, tmp_path / "out", 2, steps=32, **TINY)
    runs = cl.sweep(preset, tmp_path / "out", 2, steps=32, accept_code_changes=True, **TINY)
    assert [round(run.result["evaluation_return"]) for run in runs] == [1, 8]


@pytest.mark.parametrize("value", [{1: (2,)}, {3}, Path("a"), b"a", [float("nan")], signal.SIGINT], ids=repr)
def test_values_keep_their_types_on_the_way_to_a_run(value):
    changed = manager(cl.DQNAgentParameters()).override({PAYOUT: parse_value(as_source(value))})
    assert repr(changed.env_params.additional_simulator_parameters["payout"]) == repr(value)


def test_a_message_that_every_run_gives_is_shown_once_unless_it_is_specific(capsys):
    display = Display(2, quiet=False)
    for title in "ab":
        display.message(title, Message("Presumably slow."))
        display.message(title, Message("Going on.", is_specific=True))
    assert capsys.readouterr().out.splitlines() == ["a: Presumably slow.", "a: Going on.", "b: Going on."]


def test_a_run_that_would_wait_for_a_compiler_gives_way(tmp_path):
    class SlowToCompile:
        size, stopping = 2, False

        def each(self, work, runs, count):
            self.order = [run.name for run in runs]  # all are drawn before any has compiled

    runs = [SweepRun(graph, "level", {}, seed, tmp_path) for seed, graph in enumerate("aaabbc")]
    train_all(pool := SlowToCompile(), {run: (Job(None, 0, tmp_path, {}), run.name) for run in runs}, quiet=True)
    assert "".join(pool.order) == "abcaab"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_runs_that_fill_the_machine_each_have_a_core_and_one_thread(preset, tmp_path, monkeypatch):
    cores = sorted(os.sched_getaffinity(0))[:2]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cores))
    with preset.open("a") as file:
        file.write(NOTE_CORES.format(file=str(tmp_path / "cores")))
    runs = cl.sweep(preset, tmp_path / "out", len(cores), steps=32, **TINY | {"cores": len(cores)})
    assert set((tmp_path / "cores").read_text().splitlines()) == {f"{{{core}}} {{{core}}}" for core in cores}
    assert json.loads((runs[0].path / "run.json").read_text())["threads"] == 1


def test_an_error_in_one_thread_stops_the_pool():
    with Pool(1, None, "cpu") as pool, pytest.raises(ZeroDivisionError):
        pool.each(lambda number: 1 / number, [1, 0, 2], 3)
    assert pool.stopping


@pytest.mark.parametrize(
    "value",
    [1e-3, -float("inf"), None, True, "it's, 3", (1,), [cl.Dense(8), cl.Dense(4)], cl.LinearSchedule(1, 0), {"a": [1]}],
)
def test_values_survive_as_text(value):
    text = as_source(value)
    assert parse_value(text) == eval(text) == value
    assert [parse_value(choice) for choice in choices_of("path", f"{text}, 7")] == [value, 7]


def test_folder_names_are_harmless_and_distinct():
    names = [folder_name(text) for text in ("..", "../a", "a/b", "a_b", "a:b", "-rf", "x" * 999, "x" * 998)]
    assert len(set(names)) == len(names)
    assert all("/" not in name and name[0] not in ".-" and len(name) < 120 for name in names)


def test_a_received_folder_changes_only_once_a_copy_is_whole(tmp_path):
    source = write_project(tmp_path / "source" / "deep").parents[1]
    old = write_project(tmp_path / "copy")
    *chunks, end = chunks_of(source)
    FolderReceiver(old.parent).add(chunks[0])  # a copy that broke off
    receiver = FolderReceiver(old.parent)
    for chunk in chunks:
        receiver.add(chunk)
    assert old.exists()
    receiver.add(end)
    assert list(chunks_of(old.parent)) == [*chunks, end]


@pytest.mark.slow
@pytest.mark.parametrize(
    "is_killed", [True, pytest.param(False, marks=pytest.mark.exhaustive)], ids=["killed", "interrupted"]
)
def test_a_sweep_that_is_killed_halfway_leaves_nothing_running_and_repeats_exactly(preset, tmp_path, is_killed):
    command = ["sweep", preset, "--eager"]
    command += ["--seeds", "2", "--cores", "1", "--grid", f"{PAYOUT}=1,2", "--out", tmp_path / "broken"]
    stall = tmp_path / "stall"
    with start_command(command, tmp_path / "ctrl_c", STALL=str(stall)) as sweep:
        try:
            wait_until(lambda: stall.exists() or sweep.poll() is not None)
            family = psutil.Process(sweep.pid).children(recursive=True)
            assert len(family) >= 3  # the supervisor, any servers of multiprocessing, a run and its child
            if is_killed:
                sweep.kill()
            else:
                (tmp_path / "ctrl_c").touch()
                with pytest.raises(subprocess.TimeoutExpired):  # it waits for the run to save
                    sweep.wait(1)
                stall.unlink()
                assert sweep.wait(60) == 1
                assert "Repeat the command" in sweep.stderr.read()
                assert list(tmp_path.glob("broken/*=2/*/seed_0/checkpoints/step_*080"))
            wait_until(lambda: all(map(is_gone, family)), 10)
        finally:
            sweep.kill()
    assert len(list(tmp_path.rglob("result.json"))) == 1
    command = [sys.executable, "-m", "coach_lite", *command]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Already finished: 1" in printed
    assert "Resuming at step" in printed
    cl.sweep(preset, tmp_path / "whole", 2, grid={PAYOUT: [1, 2]}, **TINY)
    assert len(whole := outcomes(tmp_path / "whole")) == 4
    assert outcomes(tmp_path / "broken") == whole
