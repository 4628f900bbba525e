"""Environments and arguments that are given as objects."""

import argparse
import copy
import json
import pickle
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from shop import Shop, preset, train

import coach_lite as cl
from coach_lite.errors import InputError
from coach_lite.provenance.data_digests import data_digest
from coach_lite.provenance.object_values import ObjectValues


def closure(prices):
    def make():
        return Shop(prices)

    return make


def shops(prices):
    return [partial(Shop, prices)] * 2


LEVELS = {
    "instance": Shop,
    "wrapped": lambda prices: gymnasium.wrappers.RecordEpisodeStatistics(Shop(prices)),
    "lambda": lambda prices: lambda: Shop(prices),
    "closure": closure,
    "partial": lambda prices: partial(Shop, prices),
    "list": lambda prices: gymnasium.vector.SyncVectorEnv(shops(prices)),
    "batch": lambda prices: gymnasium.wrappers.vector.RecordEpisodeStatistics(LEVELS["list"](prices)),
}


def digests(value):
    return ObjectValues({"level": value}).with_namespaces(set())


@pytest.mark.parametrize("make", LEVELS.values(), ids=LEVELS)
def test_a_level_trains_and_is_taken_again_and_told_from_another(make, tmp_path, capsys):
    level = make(np.array([2.0]))
    assert train(preset(level), tmp_path)["evaluation_return"] == 10
    assert cl.load_policy(tmp_path).act(np.zeros(2, np.float32)) in (0, 1)
    for call in (cl.evaluate, cl.resume):
        with pytest.raises(InputError, match=r"env_params.level was given as an object.*level=\.\.\."):
            call(tmp_path)
    assert cl.evaluate(tmp_path, level=level)["changed_code"] == []
    other = cl.evaluate(tmp_path, level=make(np.array([3.0])))
    assert other["evaluation_return"] == 15
    assert other["changed_code"] and "not the environment" in capsys.readouterr().err
    with pytest.raises(InputError, match="not the one that"):
        cl.resume(tmp_path, 32, level=make(np.array([3.0])), quiet=True)
    assert cl.resume(tmp_path, 32, level=make(np.array([2.0])), quiet=True)["steps"] == 32


def test_any_argument_reaches_the_constructor_and_no_secret_reaches_the_run(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"price": [4.0, 5.0]})
    extra = [argparse.Namespace(password="hunter2-of-mine"), threading.Lock(), torch.ones(2), Shop.action_space, len]
    manager = preset(additional_simulator_parameters={"prices": frame, "extra": extra, "length": np.int64(3)})
    assert train(manager, tmp_path)["evaluation_return"] == 12
    stored = json.loads((tmp_path / "parameters.json").read_text())["env_params"]["additional_simulator_parameters"]
    assert stored["prices"] == {"$object": "DataFrame of shape (2, 1)"}
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "hunter2" not in str(InputError("it was hunter2-of-mine"))
    with pytest.raises(InputError, match=r"settings=\{'env_params.additional_simulator_parameters.prices'"):
        cl.evaluate(tmp_path, level=Shop)
    assert cl.evaluate(tmp_path, preset=manager)["changed_code"] == []
    result = cl.evaluate(tmp_path, level=Shop, settings={"prices": frame * 2, "extra": extra})
    assert result["evaluation_return"] == 24
    assert result["changed_code"] == ["env_params.additional_simulator_parameters.prices"]


def test_a_preset_file_gives_its_objects_again_from_the_folder(tmp_path):
    file = tmp_path / "with_lambda.py"
    file.write_text(
        "import gymnasium\nimport coach_lite as cl\n"
        "graph_manager = cl.BasicRLGraphManager(agent_params=cl.DQNAgentParameters(),"
        " env_params=cl.GymVectorEnvironment(level=lambda: gymnasium.make('CartPole-v1', max_episode_steps=3)))"
    )
    train(cl.load_preset(file).override({"final_evaluation_episodes": 1}, steps=8), run := tmp_path / "run")
    file.unlink()
    assert cl.evaluate(run, preset=run)["evaluation_return"] == 3
    assert cl.resume(run, 12, quiet=True)["steps"] == 12


def test_an_instance_is_one_environment_that_is_neither_copied_nor_closed(tmp_path):
    env = Shop()
    manager = preset("CartPole-v1", num_envs=8, num_workers=2).override(level=env)
    manager = copy.deepcopy(manager).model_copy(deep=True).revalidated()
    assert manager.env_params.level is env and manager.env_params.num_envs == 1
    train(manager, tmp_path)
    assert len(env.history) == 24 + 2 * 5 and not env.closed
    with pytest.raises(InputError, match="never copied"):
        pickle.dumps(manager)
    with pytest.raises(InputError, match="num_envs: is 1"):
        manager.override({"num_envs": 4})


def test_an_instance_changes_no_setting_of_the_agent():
    before = cl.load_preset("n_step_q")
    assert before.override(level=Shop()).agent_params == before.agent_params


def test_what_cannot_be_done_to_an_instance_is_refused(tmp_path):
    env = Shop()
    for manager, message in [
        (preset(lambda: env, num_envs=2), "same environment each time"),
        (preset(Shop(), additional_simulator_parameters={"length": 1}), "made already"),
        (preset(LEVELS["list"]([1.0]), num_workers=1), "never copied to a worker"),
        (preset(LEVELS["batch"]([1.0]), frame_skip=2), "stepped whole"),
    ]:
        with pytest.raises(InputError, match=message):
            train(manager, tmp_path)
    with pytest.raises(InputError, match="a dict is no environment"):
        preset({})


def stepped(level, **settings):
    """The successors and end flags of seven steps of the first copy, and the episodes that ended."""
    with cl.GymVectorEnvironment(level=level, **settings).build(np.random.SeedSequence(0)) as environments:
        environments.reset()
        buffers, rows, episodes = environments.buffers, [], []
        for _ in range(7):
            episodes += environments.step()
            rows.append((buffers.next_observation["observation"][0, 0], buffers.terminated[0], buffers.truncated[0]))
        return rows, [(episode.total_reward, episode.length) for episode in episodes]


def limited():
    return gymnasium.wrappers.TimeLimit(Shop([2.0]), 3)


def check_steps_of(vector):
    rows, episodes = stepped(vector)
    assert rows == [(step % 3 + 1, False, step % 3 == 2) for step in range(7)]
    assert episodes == [(6, 3)] * 4


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_a_wrapped_vector_environment_gives_no_filler_step(mode):
    vector = gymnasium.vector.SyncVectorEnv([limited] * 2, autoreset_mode=mode)
    check_steps_of(gymnasium.vector.VectorWrapper(vector))
    assert not vector.closed


def test_a_registered_batch_is_split_only_as_it_was_made():
    vector = gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=4)
    assert stepped(vector, max_episode_steps=9)[1] == [(4, 4)] * 3
    vector.gravity = 1.0
    with pytest.raises(InputError, match="cannot be made again"):
        stepped(vector, max_episode_steps=9)


@pytest.mark.slow
def test_vector_environments_of_stable_baselines3(tmp_path):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    check_steps_of(vec_env.DummyVecEnv([limited] * 2))
    check_steps_of(monitored := vec_env.VecMonitor(vec_env.DummyVecEnv([limited] * 2)))
    assert train(preset(monitored, every=8), tmp_path)["evaluation_return"] == 6
    with pytest.raises(InputError, match=r"(?s)VecNormalize.*ObservationNormalizationFilter.*ReturnNormalization"):
        stepped(vec_env.VecNormalize(monitored))


@pytest.mark.parametrize("make", [partial(gymnasium.make, "CartPole-v1"), partial(gymnasium.make, "Taxi-v4"), Shop])
def test_playing_does_not_change_a_fingerprint(make):
    used = gymnasium.wrappers.RecordEpisodeStatistics(make())
    used.reset()
    used.step(0)
    fresh, now = digests(gymnasium.wrappers.RecordEpisodeStatistics(make())), digests(used)
    assert len(fresh) > 2 and all(now[name] == fresh[name] for name in fresh.keys() & now.keys())


def test_a_fingerprint_sees_wrappers_constants_and_only_the_options_that_are_read():
    assert digests(lambda: Shop(length=3)) != digests(lambda: Shop(length=4))
    assert digests(gymnasium.make("Taxi-v4")) == digests(gymnasium.make("Taxi-v4", render_mode="ansi"))
    assert digests(Shop()) != digests(gymnasium.wrappers.TimeLimit(Shop(), 3))

    def with_options(**options):
        arguments = argparse.Namespace(**options)
        return digests(lambda: Shop(length=arguments.length))

    assert with_options(length=3, resume=False) == with_options(length=3, resume=True)
    assert with_options(length=3, resume=False) != with_options(length=4, resume=False)


@pytest.mark.parametrize("library", ["numpy", "torch", "pandas", "polars"])
def test_a_checksum_sees_any_one_element_and_not_the_layout(library):
    module, random = pytest.importorskip(library), np.random.default_rng(0)
    convert = getattr(module, {"numpy": "array", "torch": "tensor"}.get(library, "DataFrame"))
    for _ in range(10):
        data = random.normal(size=(random.integers(6, 50), random.integers(1, 5)))
        before = data_digest(convert(data))
        assert before == data_digest(convert(np.asfortranarray(data)))
        data.flat[random.integers(data.size)] += 1e-9
        assert before != data_digest(convert(data))


def test_a_huge_array_is_not_read_whole():
    assert data_digest(np.broadcast_to(1.0, (10**6, 10**6))) != data_digest(np.broadcast_to(2.0, (10**6, 10**6)))
