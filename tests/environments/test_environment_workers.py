import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import psutil
import pytest
from environments.scripted import Counter, Faulty, play, started, stepped

from coach_lite.environments import code_survey
from coach_lite.environments.gym import GymVectorEnvironment
from coach_lite.environments.parallel import worker_count
from coach_lite.errors import InputError, RunError
from coach_lite.references import load_file

KILLED = "was killed" if os.name == "posix" else "exited with status 15"
PRESET = """
import gymnasium
import coach_lite.environments.gym as gym
import {beside} as beside

class Mine(beside.Base):
    pass

beside.REWARD = 5.0
gymnasium.register("{beside}-v0", entry_point=Mine)
levels = ["{beside}-v0", Mine, "{beside}:Base", "{beside}.py:Base"]
params = [gym.GymVectorEnvironment(level=level, num_envs=2, num_workers=1) for level in levels]
"""
BESIDE = """
import gymnasium
REWARD = 1.0

class Base(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, REWARD, False, False, {}
"""
SCORE = """
def score():
    import numpy
    with params[0].build(numpy.random.SeedSequence(0)) as environments:
        environments.reset()
        environments.step()
        print(environments.buffers.reward.tolist())
"""


def write_preset(folder, ending=""):
    (folder / f"{folder.name}.py").write_text(BESIDE)
    (folder / "workers_preset.py").write_text(PRESET.format(beside=folder.name) + ending)
    return folder / "workers_preset.py"


def only_new_child(before):
    (child,) = set(psutil.Process().children()) - set(before)
    return child


@pytest.mark.parametrize("lacking", [(), ("os.memfd_create", "select.poll")], ids=["native", "as on other systems"])
def test_results_do_not_depend_on_the_number_of_workers(monkeypatch, lacking):
    for name in lacking:
        monkeypatch.delattr(name, raising=False)

    def history(workers):
        with started(GymVectorEnvironment(level="CartPole-v1", num_envs=5, num_workers=workers)) as environments:
            assert ("2 workers" in environments.description) == (workers == 2)
            return play(environments, 100)

    assert history(0) == history(2)


@pytest.mark.parametrize(("index", "reward"), [(0, 5), (1, 5), (2, 5), (3, 1)])
def test_workers_find_what_a_preset_defines_registers_and_configures(tmp_path, index, reward):
    with started(load_file(write_preset(tmp_path)).params[index]) as environments:
        environments.step()
        assert environments.buffers.reward.tolist() == [reward] * 2


@pytest.mark.parametrize(
    ("ending", "rewards"),
    [('if __name__ == "__main__":\n    score()', "[5.0, 5.0]"), ("beside.REWARD = 1.0\nscore()", "[1.0, 1.0]")],
    ids=["guarded", "unguarded"],
)
def test_a_script_runs_once(tmp_path, ending, rewards):
    result = subprocess.run([sys.executable, write_preset(tmp_path, SCORE + ending)], capture_output=True, text=True)
    assert result.stdout.splitlines() == [rewards], result.stderr


class ReportsTorch(Counter):
    def step(self, action):
        self.reward = float("torch" in sys.modules)
        return super().step(action)


def test_a_worker_needs_no_torch_and_outlasts_interrupts():
    before = psutil.Process().children()
    with started(stepped("workers", ReportsTorch)) as environments:
        if os.name == "posix":
            only_new_child(before).send_signal(signal.SIGINT)
            only_new_child(before).send_signal(signal.SIGTERM)
        play(environments, 2)
        assert environments.buffers.reward[1] == 0
    assert psutil.Process().children() == before


def test_a_worker_that_exits_is_reported():
    before = psutil.Process().children()
    with (
        pytest.raises(RunError, match="worker for environment 1 exited with status 7 at step 2"),
        started(stepped("workers", Faulty, {"fault": "exit", "faulty_seed": 1}), seeds=[0, 1]) as environments,
    ):
        play(environments, 2)
    assert psutil.Process().children() == before


def test_a_killed_worker_is_reported():
    before = psutil.Process().children()
    with started(stepped("workers", Counter)) as environments:
        only_new_child(before).kill()
        with pytest.raises(RunError, match=f"worker for environment 1 {KILLED}"):
            environments.step()


def test_even_a_hanging_worker_ends_when_the_main_process_is_killed():
    program = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); from environments.scripted import *;"
        "play(started(stepped('workers', Faulty, {'fault': 'hang', 'faulty_seed': 1}), seeds=[0, 1]), 2)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as main:
        assert main.stdout.readline().strip() == b"hanging"
        main.kill()
        start = time.monotonic()
        main.stdout.read()  # returns once the worker, which shares the pipe, is gone
    assert time.monotonic() - start < 10


class Slow(Counter):
    def __init__(self, only_in=None):
        super().__init__()
        if only_in not in (None, os.getpid()):
            raise OSError("the licence is in use")

    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


@pytest.mark.parametrize(("seconds", "cores", "workers"), [(1e-5, 8, 0), (1e-3, 1, 0), (1e-3, 2, 1)])
def test_workers_are_chosen_for_slow_environments_and_free_cores(monkeypatch, seconds, cores, workers):
    monkeypatch.setattr(worker_count, "allowed_cores", lambda: cores)
    monkeypatch.setattr(worker_count, "median_step_seconds", lambda *_: seconds)
    with started(GymVectorEnvironment(level="CartPole-v1", num_envs=4)) as environments:
        assert environments.description.endswith("and 1 worker" if workers else "this process")


def test_an_environment_that_workers_cannot_make_stays_here_unless_they_were_asked_for(monkeypatch):
    monkeypatch.setattr(worker_count, "allowed_cores", lambda: 2)
    monkeypatch.setattr(code_survey, "_LIBRARY_FOLDERS", (Path(__file__).anchor,))  # as if these tests were installed
    params = GymVectorEnvironment(level=Slow, additional_simulator_parameters={"only_in": os.getpid()}, num_envs=2)
    with started(params) as environments:
        assert "the licence is in use" in environments.description
        assert len(play(environments, 3)[-1][1]) == 2
    params.num_workers = 1
    with pytest.raises(InputError, match=r"num_workers: .*the licence is in use"):
        started(params)


def test_workers_find_an_id_registered_in_this_process():
    gymnasium.register("RegisteredCounter-v0", "environments.scripted:Counter", max_episode_steps=2)
    with started(stepped("workers", "RegisteredCounter-v0")) as environments:
        assert [episode.length for episode in play(environments, 2)[-1][1]] == [2, 2]
