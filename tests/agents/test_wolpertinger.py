"""Wolpertinger's choice among the nearest actions, and what its critic learns from."""

import numpy as np
import pytest
import torch
from harness import manager, shrunk, trained, weights
from storage.storage_cases import assert_same, interrupt, tiny, train

import coach_lite as cl
from coach_lite.loop.trainer import Trainer

MAZE = "coach_lite.environments.tasks.point_maze:PointMaze"


def wolpertinger(bins=(7, 5), k=6, width=2):
    agent = shrunk(cl.WolpertingerAgentParameters(), width=8, batch_size=8)
    agent.algorithm.k, agent.algorithm.action_embedding_width = k, width
    agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(8)
    if bins:
        agent.output_filter = cl.OutputFilter(action_filters={"bins": cl.BoxDiscretization(list(bins))})
    return agent


@pytest.mark.parametrize("k", [1, 6, 35])
def test_it_takes_the_critics_favourite_among_the_nearest_actions(k):
    policy = trained(manager(wolpertinger(k=k), MAZE, steps=0)).policy
    agent, actions = policy.agent, policy.output_filter.filters[0].table.float()  # the Box is the grid's own square
    for seen in torch.randn(20, 2, 1, 2, generator=torch.Generator().manual_seed(0)) * 3:
        raw = {"achieved_goal": seen[0], "desired_goal": seen[1]}
        nearest = actions[(actions - cl.Pass(raw)(agent.actor)[0].action).norm(dim=1).argsort()[:k]]
        values = agent.values(agent.critic, {key: row.expand(k, 2) for key, row in raw.items()}, nearest)[0].mean()
        torch.testing.assert_close(policy(raw, {})[0][0].float(), nearest[values.argmax()])
        torch.testing.assert_close(policy.inspect(raw, {})["value"][0], values.max())


def test_the_critic_learns_from_the_action_that_the_environment_got():
    trainer = trained(manager(wolpertinger(), MAZE, steps=8, heatup=8))
    batch = trainer.agent.sample(trainer.memory)
    moved = batch.next_observation["achieved_goal"] - batch.observation["achieved_goal"]
    np.testing.assert_allclose(batch.action * 0.025, moved, atol=1e-6)
    assert len(batch.action.unique(dim=0)) > 2


@pytest.mark.parametrize(
    ("agent", "level", "message"),
    [
        (wolpertinger(bins=None), MAZE, "needs one discrete choice"),
        (wolpertinger(k=36), MAZE, "k: is 36, but there are only 35 actions"),
        (wolpertinger(width=3), MAZE, "action_embedding_width: is 3, but 35 actions do not fill"),
        (wolpertinger(None, 1, 1), cl.load_preset("dqn_masked").env_params.level, "cannot obey an action mask"),
    ],
)
def test_it_refuses(agent, level, message):
    with pytest.raises(cl.InputError, match=message):
        Trainer(manager(agent, level))


def test_its_critic_never_acts_on_privileged_observations():
    with pytest.raises(cl.InputError, match="k: must be 1 with privileged"):
        Trainer(manager(wolpertinger(), MAZE, privileged_observations=["desired_goal"]))


def test_it_resumes_exactly(tmp_path):
    run = tiny(wolpertinger(), MAZE, steps=48).override({"exploration": cl.OUProcessParameters(dt=1)})
    train(run, tmp_path / "whole")
    interrupt(run, tmp_path / "broken", 30)
    train(run, tmp_path / "broken", resume=True)
    assert_same(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(("bins", "width"), [((7, 5), 2), pytest.param((50_000, 2), 1, marks=pytest.mark.exhaustive)])
def test_it_exports(bins, width, tmp_path):
    pytest.importorskip("onnxruntime")
    train(tiny(wolpertinger(bins, width=width), MAZE, steps=32), tmp_path)
    assert cl.export_onnx(tmp_path, tmp_path / "policy.onnx")["outputs"] == {"action": "float [batch, 2]"}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_compiled_steps_learn_what_eager_ones_do():
    start, eager, compiled = (
        trained(manager(wolpertinger(), MAZE, steps, heatup=16), compiled=compiles)
        for steps, compiles in ((0, False), (64, False), (64, True))
    )
    assert set(compiled.fast_path.compiled_steps) == set(compiled.steps)
    assert torch.equal(compiled.memory.columns["action"], eager.memory.columns["action"])
    assert (weights(compiled) - weights(eager)).norm() < 0.01 * (weights(eager) - weights(start)).norm()
