"""A run that is stopped and resumed ends exactly as an unbroken one, or says why not."""

import signal

import gymnasium
import numpy as np
import pytest
import torch
from harness import slow_but_for
from storage.storage_cases import (
    At,
    Crash,
    assert_same,
    checkpoints,
    crash,
    edit_json,
    elaborate,
    interrupt,
    rows,
    snapshot,
    tiny,
    tiny_preset,
    train,
)

import coach_lite as cl
from coach_lite.deployment.export_check import made_up_observations
from coach_lite.environments.codec import decode_action
from coach_lite.storage import run_directory


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tiny(), tmp_path_factory.mktemp("unbroken")).result["path"]


def assert_recorded_step_equals_policy(run, agent=None):
    policy, random = cl.load_policy(run, agent=agent), np.random.default_rng(0)
    state, plain = policy.module.initial_state(1), not any(leaf.route for leaf in policy.spaces.observations.values())
    for _ in range(4):
        arrays = made_up_observations(policy.spaces, 1, 1.0, random)
        expected, state = policy.module({key: torch.from_numpy(array) for key, array in arrays.items()}, state)
        raw = {key: array[0] for key, array in arrays.items()}
        action = policy.act(raw["observation"] if plain else raw, raw.get("action_mask"))
        np.testing.assert_equal(action, decode_action(policy.spaces, expected[0].numpy()))


TEAM_MEMBERS = {
    "mappo": "agent_1",
    "mappo_speaker_listener": "listener_0",
    "foraging_mappo": "forager_0",
    "foraging_qmix": "forager_1",
}


@pytest.mark.parametrize("name", slow_but_for(["ppo_trl", "dqn_hindsight", "td3", "ddqn_bcq"], cl.list_presets()))
def test_every_preset_resumes_exactly_and_loads(name, tmp_path):
    if name == "minatar_pqn":
        pytest.skip("MinAtar draws from a generator of its own, so its episodes cannot be replayed")
    try:
        preset = tiny_preset(name)
        reference = train(preset, tmp_path / "whole")
    except cl.InputError as error:
        if "is not installed" not in str(error) and "No module named 'minigrid'" not in str(error):
            raise
        pytest.skip(str(error))
    assert reference.result["updates"] > 1
    interrupt(preset, tmp_path / "broken", 74)
    resumed = train(preset, tmp_path / "broken", resume=True)
    assert resumed.said("Resuming at step 74") and not resumed.said("not exact")
    assert_same(tmp_path / "broken", tmp_path / "whole")
    assert_recorded_step_equals_policy(tmp_path / "broken", TEAM_MEMBERS.get(name))


def test_stops_in_heatup_after_it_and_at_the_last_step(tmp_path, unbroken):
    for steps, number in ((6, signal.SIGINT), (16, signal.SIGTERM), (48, signal.SIGINT), (96, signal.SIGTERM)):
        interrupt(tiny(), tmp_path, steps, number)
    assert [row["steps"] for row in train(tiny(), tmp_path, resume=True).rows] == [96]
    assert_same(tmp_path, unbroken)
    assert [path.name[-2:] for path in checkpoints(tmp_path)] == ["48", "96"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_nested_recurrent_and_stacked(tmp_path):
    train(elaborate(), tmp_path / "whole")
    interrupt(elaborate(), tmp_path / "broken", 50)
    train(elaborate(), tmp_path / "broken", resume=True)
    assert_same(tmp_path / "broken", tmp_path / "whole")


def test_events_depend_on_neither_divisibility_nor_reloading(tmp_path):
    graph_manager = tiny(steps=300, num_envs=3).override(
        {"schedule_params.heatup_steps": 0, "schedule_params.steps_between_evaluation_periods": None}, steps=300
    )
    before = graph_manager.model_dump_json()
    interrupt(graph_manager, tmp_path, 100)
    train(graph_manager, tmp_path, resume=True)
    assert [int(row["steps"]) for row in rows(tmp_path)] == [-(-due // 3) * 3 for due in range(10, 301, 10)]
    assert graph_manager.model_dump_json() == before


def test_extending_equals_the_longer_run(tmp_path, unbroken):
    train(tiny(steps=60), tmp_path)
    before = snapshot(tmp_path)
    assert train(tiny(steps=60), tmp_path, resume=True).said("already finished")
    assert snapshot(tmp_path) == before
    train(tiny(), tmp_path, resume=True)
    assert_same(tmp_path, unbroken)
    with pytest.raises(cl.InputError, match="already done 96 steps, so it cannot end at 60"):
        train(tiny(steps=60), tmp_path, resume=True)


def test_extending_says_that_a_schedule_stretches(tmp_path):
    rate = {"agent_params.network_wrappers.main.learning_rate": cl.LinearSchedule(0.01, 0)}
    train(tiny(steps=36).override(rate), tmp_path)
    extended = train(tiny(steps=56).override(rate), tmp_path, resume=True)
    assert extended.said("learning_rate stretches over the new length: it jumps from 0 to 0.005")


def test_changed_settings_are_named_and_nothing_is_touched(unbroken):
    before = snapshot(unbroken)
    with pytest.raises(cl.InputError, match=r"seed: 0 before, 1 now\n.*discount: 0.99 before, 0.5 now"):
        train(tiny().override({"agent_params.algorithm.discount": 0.5}), unbroken, resume=True, seed=1)
    with pytest.raises(cl.InputError, match="already holds a run"):
        train(tiny(), unbroken)
    assert snapshot(unbroken) == before


def test_a_setting_added_by_a_later_version_is_no_change(tmp_path, unbroken):
    interrupt(tiny(), tmp_path, 40)
    edit_json(tmp_path / "parameters.json", lambda tree: tree["agent_params"]["algorithm"].pop("discount"))
    cl.load_policy(tmp_path)
    with pytest.raises(cl.InputError, match=r"discount: 0.99 before, 0.5 now"):
        train(tiny().override({"agent_params.algorithm.discount": 0.5}), tmp_path, resume=True)
    train(tiny(), tmp_path, resume=True)
    assert_same(tmp_path, unbroken)


@pytest.mark.parametrize("name", ["run.json", "parameters.json", "result.json"])
def test_a_crash_before_each_file(name, tmp_path, unbroken, monkeypatch):
    write = run_directory.write_json
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(
            run_directory, "write_json", lambda path, tree: crash() if path.name == name else write(path, tree)
        )
        train(tiny(), tmp_path)
    train(tiny(), tmp_path, resume=True)
    assert_same(tmp_path, unbroken)


def test_a_best_policy_newer_than_the_checkpoint_survives(tmp_path, unbroken):
    interrupt(tiny(), tmp_path, 20)
    with pytest.raises(Crash):
        train(tiny(), tmp_path, At(90, crash), resume=True)
    best = checkpoints(tmp_path, "best")
    interrupt(tiny(), tmp_path, 24)
    assert checkpoints(tmp_path, "best") == best != []
    record = train(tiny(), tmp_path, resume=True).result["best"]
    assert_same(tmp_path, unbroken)
    assert [path.name for path in checkpoints(tmp_path, "best")] == [f"best_{record['steps']:012d}"]


class StopAt46(cl.Callback):
    def on_metrics(self, row):
        return row["steps"] >= 46


def test_a_run_that_a_callback_stopped_stays_stopped_until_it_is_extended(tmp_path, unbroken):
    stopped = train(tiny(steps=80), tmp_path, StopAt46())
    assert [row["steps"] for row in stopped.rows] == [26, 36, 46]
    assert stopped.result["stopped_early"] and rows(tmp_path)[-1]["evaluation_return"]
    assert train(tiny(steps=80), tmp_path, resume=True).said("a callback stopped it at step 46")
    (tmp_path / "result.json").unlink()
    assert train(tiny(steps=80), tmp_path, resume=True).result["steps"] == 46
    train(tiny(), tmp_path, resume=True)
    assert_same(tmp_path, unbroken)


class Irreproducible(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation + np.random.default_rng().normal(0, 0.01, 4).astype(np.float32), *rest


@pytest.mark.slow
def test_an_inexact_resume_says_why(tmp_path):
    interrupt(tiny(wrappers=[Irreproducible]), tmp_path, 6)
    resumed = train(tiny(wrappers=[Irreproducible]), tmp_path, resume=True, threads=2)
    assert resumed.said(
        "not exact: threads was 1, and is now 2; the episodes of the environments [0, 1] had to restart"
    )


@pytest.mark.cuda
@pytest.mark.parametrize("make", [tiny, elaborate])
def test_from_cuda_to_the_cpu_and_back(make, tmp_path):
    interrupt(make(), tmp_path, 40, device="cuda", eager=False)
    cl.load_policy(tmp_path)
    interrupt(make(), tmp_path, 70, device="cpu")
    resumed = train(make(), tmp_path, resume=True, device="cuda", eager=False)
    assert resumed.said("device was cpu, and is now cuda") and resumed.result["steps"] == 96
    steps = [int(row["steps"]) for row in rows(tmp_path)]
    assert steps == sorted(set(steps))
