"""Environments of other packages train as their own docs make them."""

import gymnasium
import numpy as np
import pytest
from loop.playing import played, small

import coach_lite as cl


@pytest.mark.slow
def test_highway_parking_is_relabelled_with_its_crashes():
    pytest.importorskip("highway_env")
    agent = small(cl.SoftActorCriticAgentParameters)
    agent.memory = cl.EpisodicHindsightExperienceReplayParameters(max_size=("Transitions", 1000))
    config = {"config": {"policy_frequency": 1, "simulation_frequency": 3, "duration": 12}}  # long steps crash soon
    parking = cl.GymVectorEnvironment(level="parking-v0", additional_simulator_parameters=config)
    memory = played(agent, parking, 4, heatup=100).memory
    memory.sequences = 3000
    batch = memory.sample()

    goals = batch.observation["desired_goal"]
    gap = (batch.next_observation["achieved_goal"] - goals).abs().double().numpy()
    crashed = (batch.discount == 0).numpy()  # random driving never parks
    relabelled = (goals != memory.frames.tables["desired_goal"][memory.slot(batch.time, batch.env)]).any(1).numpy()
    assert (crashed & relabelled).any()
    assert batch.reward.numpy() == pytest.approx(-np.sqrt(gap @ [1, 0.3, 0, 0, 0.02, 0.02]) - 5 * crashed, abs=1e-4)


@pytest.mark.parametrize("as_instance", [False, True])
def test_mo_gymnasium_trains_and_is_scored_under_its_linear_wrapper(tmp_path, as_instance):
    mo_gymnasium = pytest.importorskip("mo_gymnasium")
    linear, weights = mo_gymnasium.wrappers.LinearReward, {"weight": np.array([0.0, 2.0])}  # each step pays (x, -1)
    if as_instance:
        treasure = linear(mo_gymnasium.make("deep-sea-treasure-v0", max_episode_steps=1), **weights)
    else:
        wrappers = [(linear, weights)]
        treasure = cl.GymVectorEnvironment(level="deep-sea-treasure-v0", wrappers=wrappers, max_episode_steps=1)
    policy = cl.train(small(cl.DQNAgentParameters), treasure, steps=32, out=tmp_path, eager=True)
    assert policy.result["evaluation_return"] == -2


@pytest.mark.parametrize("as_instance", [False, True])
def test_anytrading_trains_on_a_dataframe(tmp_path, as_instance):
    pytest.importorskip("gym_anytrading")
    prices = pytest.importorskip("pandas").DataFrame({"Close": 100 + np.sin(np.arange(30))})
    arguments = {"df": prices, "window_size": 4, "frame_bound": (4, 30)}
    env = gymnasium.make("stocks-v0", **arguments)
    stocks = env if as_instance else cl.GymVectorEnvironment("stocks-v0", additional_simulator_parameters=arguments)
    policy = cl.train(small(cl.DQNAgentParameters), stocks, steps=32, out=tmp_path, eager=True)
    assert policy.result["episodes"] == 1  # of 25 steps, one for each row after the first window
    assert policy.act(env.reset(seed=0)[0]) in env.action_space


@pytest.mark.slow
def test_a_minatar_game_needs_only_its_id(tmp_path):
    pytest.importorskip("minatar")
    run = cl.load_preset("minatar_pqn").override({"num_envs": 2, "final_evaluation_episodes": 1}, "MinAtar/Seaquest-v1")
    run.agent_params.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(128)
    policy = cl.train(run, steps=128, out=tmp_path, eager=True)
    assert policy.result["updates"] == 2
    assert policy.inspect(np.zeros((10, 10, 10), bool))["q_values"].shape == (6,)
