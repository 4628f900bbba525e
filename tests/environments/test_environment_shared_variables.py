"""Class attributes and globals exist once in each process. No result may depend on that unnoticed."""

import time
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from environments.scripted import Counter, play, started, stepped
from gymnasium.envs.classic_control import pendulum
from loop.playing import improved, run_of, small

import coach_lite as cl
from coach_lite.environments.parallel import worker_count
from coach_lite.errors import RunError

TABLE = {"bonus": 0.0}
SETTINGS = SimpleNamespace(weights=np.zeros(2))


class Graded(Counter):
    level = 0.0
    steps = 0

    def set_level(self, level):
        Graded.level = level

    def step(self, action):
        time.sleep(0.0002)
        Graded.steps += 1
        self.reward = TABLE["bonus"] + SETTINGS.weights[0]
        *step, _ = super().step(action)
        return *step, {"level": Graded.level}


class Idle(gymnasium.Wrapper):
    pass


@pytest.fixture(autouse=True)
def _workers_would_pay(monkeypatch):
    monkeypatch.setattr(worker_count, "allowed_cores", lambda: 2)
    monkeypatch.setattr(worker_count, "median_step_seconds", lambda *_: 1.0)
    monkeypatch.setattr(Graded, "level", 0.0)


def test_a_curriculum_in_a_class_attribute_reaches_every_environment(tmp_path):
    levels = []

    class Curriculum(cl.Callback):
        def on_metrics(self, row):
            levels.append(row.get("training/level"))
            Graded.level = 1.0

    env_params = cl.GymVectorEnvironment(level=Graded, num_envs=4, logged_info=["level"])
    run = run_of(small(cl.ClippedPPOAgentParameters), env_params, steps=64)
    run.vis_params.steps_between_metrics = 16
    improved(run, tmp_path / "run", callbacks=[Curriculum()])
    assert levels == [0.0, 1.0, 1.0, 1.0]


def test_a_wrapper_of_the_users_keeps_a_library_environment_in_this_process():
    with started(cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=2, wrappers=[Idle])) as environments:
        assert "only from num_workers" in environments.description


@pytest.mark.parametrize(
    ("kind", "level", "package"),
    [
        (cl.GymVectorEnvironment, "HalfCheetah-v5", "mujoco"),
        (cl.GymVectorEnvironment, "LunarLander-v3", "Box2D"),
        (cl.Atari, "ALE/Pong-v5", "ale_py"),
    ],
)
def test_library_environments_get_workers_unasked(kind, level, package):
    pytest.importorskip(package)
    with started(kind(level=level, num_envs=2)) as environments:
        assert environments.description.endswith("and 1 worker")
        assert environments._shard.runners[0].plan.generators == []


def test_a_library_environment_whose_constant_was_changed_stays_in_this_process(monkeypatch):
    monkeypatch.setattr(pendulum, "DEFAULT_X", 0.0)
    with started(cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=2)) as environments:
        assert "pendulum.DEFAULT_X" in environments.description
        assert environments.buffers.observation["observation"][:, 0].tolist() == [1, 1]  # the cosine of 0


@pytest.mark.slow
def test_a_change_that_workers_would_miss_is_refused(monkeypatch):
    changes = {
        "Graded.level": lambda: monkeypatch.setattr(Graded, "level", 1.0),
        "Graded.reward": lambda: monkeypatch.setattr(Graded, "reward", 1.0, raising=False),
        "TABLE": lambda: monkeypatch.setitem(TABLE, "bonus", 1.0),
        "SETTINGS": lambda: SETTINGS.weights.__iadd__(1),
    }
    with started(stepped("workers", Graded)) as environments:
        for name, change in changes.items():
            play(environments, 1)  # what the environments change themselves is their own affair
            with environments.guarding_shared_variables():
                environments.call("set_level", 2.0)
            refusal = pytest.raises(RunError, match=rf"changed \S*{name}, .* run.call_environments")
            with refusal, environments.guarding_shared_variables():
                change()
