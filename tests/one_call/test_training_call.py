"""`cl.train`, as a script uses it."""

import copy
import json
import os
import pickle
import random
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from harness import shrunk

import coach_lite as cl
from coach_lite.one_call.adaptation import on_environment, with_length
from coach_lite.parameters import as_json

QUICK = {"eager": True, "quiet": True, "final_evaluation_episodes": 1, "max_episode_steps": 10}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(**options):
    return cl.train("dqn", "CartPole-v1", **{"steps": 48} | QUICK | options)


def weights(policy):
    return torch.cat([weight.flatten() for weight in policy.module.agent.online.parameters()])


def stored(policy):
    return json.loads((policy.path / "parameters.json").read_text())


def test_it_trains_what_override_and_improve_train():
    settings = {"heatup_steps": 16, "discount": 0.5, "epsilon_schedule": 0.3}
    policy = train(seed=3, main__learning_rate=0.01, settings={"middleware_parameters.scheme": [8]}, **settings)
    settings |= {"main.learning_rate": 0.01, "middleware_parameters.scheme": [cl.Dense(8)]}
    long_way = cl.load_preset("dqn").override(
        settings | {"final_evaluation_episodes": 1, "max_episode_steps": 10}, None, 48
    )
    result = long_way.improve("long_way", 3, eager=True, quiet=True)
    loaded = cl.load_policy("long_way")
    assert torch.equal(weights(policy), weights(loaded)) and stored(policy) == stored(loaded)
    assert policy.result["updates"] == loaded.result["updates"] == result["updates"] > 0
    assert policy.path.is_absolute() and (policy.path / "result.json").exists()


def test_calls_repeat_in_folders_of_their_own_and_leave_the_process_as_it_was(capsys):
    def process():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return torch.get_num_threads(), torch.is_grad_enabled(), handlers, generators, os.getcwd(), list(sys.path)

    torch.set_num_threads(2)
    before = process()
    first, second, other = train(), train(), train(seed=1)
    assert process() == before and capsys.readouterr().out == ""
    assert len({first.path, second.path, other.path}) == 3
    assert torch.equal(weights(first), weights(second)) and not torch.equal(weights(first), weights(other))


def test_a_named_folder_is_never_overwritten_but_can_be_resumed_and_extended():
    first = train(out="run", resume=True)
    with pytest.raises(cl.InputError, match="resume=True"):
        train(out="run")
    assert train(out="run", resume=True).result == first.result
    longer = train(out="run", resume=True, steps=80)
    assert longer.result["steps"] == 80 and stored(longer)["schedule_params"]["heatup_steps"]["num_steps"] == 24
    with pytest.raises(cl.InputError, match="discount"):
        train(out="run", resume=True, steps=96, discount=0.1)


class Impatient(cl.Callback):
    def on_metrics(self, row):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_saves_and_the_same_call_continues_exactly():
    with pytest.raises(KeyboardInterrupt, match="out='cut', resume=True"):
        train(out="cut", callbacks=Impatient(), steps_between_metrics=8)
    assert cl.load_policy("cut").result is None
    resumed = train(out="cut", resume=True, steps_between_metrics=8)
    assert torch.equal(weights(resumed), weights(train(steps_between_metrics=8)))


def test_a_run_starts_from_a_policy():
    first = train(seed=1)
    assert torch.equal(weights(train(start_from=first, learning_rate=0)), weights(first))


@pytest.mark.parametrize("use", [cl.load_policy, lambda given: train(start_from=given)])
def test_a_model_of_stable_baselines3_or_its_file_is_pointed_to_the_import(use, tmp_path):
    (tmp_path / "model.zip").touch()
    model = type("PPO", (), {"__module__": "stable_baselines3.ppo.ppo"})()
    for given in (model, "model.zip", "model"):
        with pytest.raises(cl.InputError, match=r"cl\.from_stable_baselines3"):
            use(given)
    with pytest.raises(cl.InputError, match=r"give a run's folder or its policy .*, not 3\.$"):
        use(3)


def test_agent_parameters_and_graph_managers_serve_and_are_left_alone():
    agent, graph_manager = shrunk(cl.ClippedPPOAgentParameters()), cl.load_preset("dqn")
    before = as_json(agent), as_json(graph_manager)
    assert cl.train(agent, "Pendulum-v1", steps=3.2e1, discount=0.5, **QUICK).act([1, 0, 0]).shape == (1,)
    assert cl.train(graph_manager, "Acrobot-v1", steps=16, **QUICK).inspect(np.zeros(6))["q_values"].shape == (3,)
    assert (as_json(agent), as_json(graph_manager)) == before


@pytest.mark.parametrize(
    "given",
    [
        lambda: gymnasium.make("Acrobot-v1"),
        lambda: lambda: gymnasium.make("Acrobot-v1"),
        lambda: gymnasium.make_vec("Acrobot-v1", 2, "sync", max_episode_steps=10),
    ],
    ids=["instance", "function", "vector"],
)
def test_an_environment_object_trains_and_is_taken_again(given):
    env, options = given(), {"eager": True, "quiet": True, "final_evaluation_episodes": 1, "resume": True}
    options |= {"max_evaluation_episode_steps": 10, "out": "run"}
    assert cl.train("dqn", env, steps=16, **options).result["steps"] == 16
    assert cl.train("dqn", env, steps=24, **options).act(np.zeros(6)) in range(3)


def test_an_agent_that_only_learns_from_data_counts_updates():
    agent = shrunk(cl.BCAgentParameters())
    agent.memory.load_memory_from_file_path = cl.ScriptedDataset(None, steps=100)
    assert cl.train(agent, "CartPole-v1", steps=5, train_to_eval_ratio=1, **QUICK).result["updates"] == 5


class Wanderer(gymnasium.Wrapper):
    def step(self, action):
        os.chdir(os.sep)
        return super().step(action)


def test_an_environment_may_change_the_working_directory(tmp_path):
    assert train(out="run", wrappers=[Wanderer]).path == tmp_path / "run"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("sac",), {"learning_rate": 0.1}, r"(?s)policy\.learning_rate.*q\.learning_rate"),
        (("dqn",), {"total_timesteps": 10}, "`steps` in cl.train"),
        (("dqn",), {"steps": 0}, "nothing to train on"),
        (("dqn",), {"steps": "many"}, "whole number"),
        (("dqn",), {"seed": 1.5}, "seed must be a whole number"),
        (("dqn",), {"steps": 10, "improve_steps": 10}, "only one"),
        (("dqn",), {"discount": 0.1, "settings": {"discount": 0.2}}, "twice"),
        (("dqn",), {"resume": True}, "write --out as out="),
        ((cl.DQNAgentParameters(),), {}, "name no environment"),
        ((cl.DQNAgentParameters, "CartPole-v1"), {}, "Give an instance"),
        ((Wanderer, "dqn"), {}, "comes second"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_folder(arguments, options, message, tmp_path):
    with pytest.raises(cl.InputError, match=message):
        cl.train(*arguments, **options)
    assert not list(tmp_path.iterdir())


def test_what_belonged_to_a_presets_own_task_is_dropped():
    same, other = on_environment("ppo_lstm", "CartPole-v1"), on_environment("ppo_lstm", "Acrobot-v1")
    assert same.env_params.wrappers and same.preset_validation_params.test
    assert not (other.env_params.wrappers or other.preset_validation_params.test)
    assert on_environment(same, "Acrobot-v1").env_params.wrappers == same.env_params.wrappers


@pytest.mark.parametrize(
    ("steps", "settings", "heatup", "decay", "period"),
    [
        (50_000, {}, 1000, 10_000, 6000),
        (5000, {}, 1000, 4000, 6000),
        (600, {}, 300, 300, 6000),
        (600, {"heatup_steps": 500, "epsilon_schedule": cl.LinearSchedule(1, 0, 7000)}, 500, 7000, 6000),
        (1_001_000, {}, 1000, 10_000, 40_000),
    ],
)
def test_counts_are_fitted_to_the_length_unless_they_are_given(steps, settings, heatup, decay, period):
    fitted, notes = with_length(cl.load_preset("dqn"), settings, steps, None)
    schedule = fitted.schedule_params
    assert (schedule.heatup_steps.num_steps, schedule.improve_steps.num_steps) == (heatup, steps - heatup)
    assert fitted.agent_params.exploration.epsilon_schedule.decay_steps == decay
    assert schedule.steps_between_evaluation_periods.num_steps == period
    assert len(notes) == (0 if settings else (heatup != 1000) + (decay != 10_000) + (period != 6000))


SCRIPT = """
import gymnasium
import coach_lite as cl

class Mine(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

print("top level", flush=True)
for seed in range(2):
    policy = cl.train("dqn", Mine, steps=32, seed=seed, eager=True, num_workers=1, final_evaluation_episodes=1)
    print("action", policy.act([0, 0, 0, 0]))
"""


@pytest.mark.slow
def test_a_script_with_workers_needs_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("top level"), done.stdout.count("action ")) == (1, 2)
    assert "To fit 32 steps, schedule_params.heatup_steps is 16, not 1,000." in done.stdout


def test_a_policy_stands_for_its_run_its_checkpoint_and_its_environment():
    env = gymnasium.make("CartPole-v1")
    policy = cl.train("dqn", env, steps=48, steps_between_evaluation_periods=8, evaluation_steps=1, **QUICK)
    scores = cl.evaluate(policy)
    assert scores["evaluation_return"] == policy.result["evaluation_return"] and scores["changed_code"] == []
    assert cl.evaluate(cl.load_policy(policy, "best"))["checkpoint"].startswith("best_")
    assert cl.resume(policy, 56, level=env, quiet=True)["steps"] == 56
    with pytest.raises(cl.InputError, match="given as level="):
        cl.evaluate(policy, env)
    with pytest.raises(cl.InputError, match="folder or its policy first"):
        cl.evaluate(env)
    with pytest.raises(AttributeError, match=r"Use act\("):
        policy.predict(np.zeros(4))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_a_copy_of_a_policy_goes_on_from_the_same_memory_and_shares_none(duplicate):
    policy = cl.train("ppo_lstm", steps=8, num_envs=2, **QUICK)
    rows = np.random.default_rng(0).normal(size=(20, 3, 2))
    policy.seed(1)
    policy.act(rows[0])
    twin = duplicate(policy)
    played = [
        [(one.inspect(row)["value"].tolist(), one.act(row, deterministic=False).tolist()) for row in rows]
        for one in (twin, policy)
    ]
    assert played[0] == played[1] and twin.path == policy.path


@pytest.mark.parametrize(
    ("arguments", "settings", "advice"),
    [
        (("CartPole-v1", "dqn"), {}, "preset comes first"),
        (("dqn", [gymnasium.Env] * 2), {}, "SyncVectorEnv"),
        (("dqn", "CartPole-v1"), {"level": "Acrobot-v1"}, "given twice"),
        (("dqn",), {"df": 1}, "additional_simulator_parameters"),
        (("dqn",), {"eval_env": "CartPole-v1"}, "Use evaluation_env_params"),
        (("dqn",), {"input_filter__reward_filters__clip": 1}, "agent_params.input_filter is None"),
        (("dqn",), {"epsilon_schedule": {}}, "a number or a schedule"),
    ],
)
def test_a_common_slip_gets_its_advice(arguments, settings, advice):
    with pytest.raises(cl.InputError, match=advice):
        cl.train(*arguments, **settings)
