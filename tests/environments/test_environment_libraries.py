"""Environments that others wrote."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from environments.scripted import play, started

from coach_lite.environments.atari import Atari
from coach_lite.environments.batched import BatchedEnvironment
from coach_lite.environments.gym import GymVectorEnvironment
from coach_lite.errors import InputError


def episodes_of(history):
    return [episode for _, episodes in history for episode in episodes]


def test_steps_equal_gymnasiums_own():
    reference = gymnasium.make("CartPole-v1")
    with started(GymVectorEnvironment(level="CartPole-v1"), seeds=[3]) as environments:
        buffers, observation = environments.buffers, reference.reset(seed=3)[0]
        for step in range(100):
            assert (buffers.observation["observation"][0] == observation).all()
            play(environments, 1, seed=step)
            observation, _, terminated, *_ = reference.step(int(buffers.action[0, 0]))
            assert (buffers.next_observation["observation"][0] == observation).all()
            assert buffers.terminated[0] == terminated
            if terminated:
                observation = reference.reset()[0]


@pytest.mark.parametrize("num_envs", [None, 3], ids=["training", "evaluation"])
@pytest.mark.parametrize("level", ["CartPole-v1", "envpool:CartPole-v1"])
def test_native_cartpoles_give_only_real_and_seeded_steps(level, num_envs):
    if ":" in level:
        pytest.importorskip("envpool")
    params = BatchedEnvironment(level=level, num_envs=3, num_workers=0)
    with started(params, num_envs=num_envs) as environments:
        buffers, history = environments.buffers, []
        for step in range(80):
            before = buffers.observation["observation"].copy()
            history += play(environments, 1, seed=step)
            after = buffers.next_observation["observation"]
            assert np.allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)  # the cart's Euler step
            assert (buffers.reward == 1).all()
            assert (buffers.terminated == (np.abs(after[:, 2]) > np.radians(12))).all()
            assert (np.abs(buffers.observation["observation"][buffers.terminated]) <= 0.05).all()
        assert len(episodes_of(history)) > 3
        assert all(episode.total_reward == episode.length for episode in episodes_of(history))
    with started(params, num_envs=num_envs) as same, started(params, seed=1, num_envs=num_envs) as other:
        assert play(same, 1) == history[:1] != play(other, 1)


@pytest.mark.parametrize(
    "params",
    [
        Atari(level="ALE/SpaceInvaders-v5"),
        BatchedEnvironment(level="ALE/SpaceInvaders-v5", num_envs=2),
        BatchedEnvironment(
            level="ALE/SpaceInvaders-v5", num_envs=2, additional_simulator_parameters={"autoreset_mode": "SameStep"}
        ),
    ],
    ids=["single", "next step", "same step"],
)
def test_atari_scores_are_unclipped(params):
    pytest.importorskip("ale_py")
    with started(params) as environments:
        episodes, step = [], 0
        while not episodes:
            step += 1
            episodes = play(environments, 1, seed=step)[0][1]
        buffers, (index, score, length, _) = environments.buffers, episodes[0]
        assert score >= 5 and score % 5 == 0 and length == step
        assert (buffers.observation["observation"][index] != buffers.next_observation["observation"][index]).any()


def test_atari_frames_equal_gymnasiums_preprocessing():
    pytest.importorskip("ale_py")
    game = gymnasium.make("PongNoFrameskip-v4")
    reference = gymnasium.wrappers.AtariPreprocessing(game, noop_max=0)
    reference.reset(seed=1)
    params = Atari(level="PongNoFrameskip-v4", random_initialization_steps=0)
    with started(params, seeds=[1], render_mode="rgb_array") as environments:
        frames = environments.buffers.observation["observation"]
        assert (frames.shape, frames.dtype, environments.render().shape) == ((1, 84, 84), np.uint8, (210, 160, 3))
        for step in range(80):
            play(environments, 1, seed=step)
            frame, reward, *_ = reference.step(int(environments.buffers.action[0, 0]))
            assert (frames[0] == frame).all() and environments.buffers.reward[0] == reward


def test_atari_lives_end_episodes_but_not_games():
    pytest.importorskip("ale_py")
    with started(Atari(level="ALE/Breakout-v5", terminal_on_life_loss=True)) as environments:
        ends = step = 0
        while not play(environments, 1, seed=step)[0][1]:
            ends, step = ends + environments.buffers.terminated[0], step + 1
    assert ends == 4  # the fifth life ends the game


def test_minigrid_runs_without_its_text():
    pytest.importorskip("minigrid")
    params = GymVectorEnvironment(level="minigrid:MiniGrid-Empty-5x5-v0")
    with pytest.raises(InputError, match=r"ignored_observations=\['mission'\]"):
        started(params)
    params.ignored_observations = ["mission"]
    with started(params) as environments:
        assert episodes_of(play(environments, 100))


def test_popgym_runs():
    pytest.importorskip("popgym")
    with started(GymVectorEnvironment(level="popgym:popgym-AutoencodeEasy-v0")) as environments:
        assert episodes_of(play(environments, 110))


@pytest.mark.parametrize(
    ("params", "package", "extra"),
    [
        (GymVectorEnvironment(level="Hopper-v5"), "mujoco", "mujoco"),
        (GymVectorEnvironment(level="LunarLander-v3"), "Box2D", "box2d"),
        (Atari(level="ALE/Pong-v5"), "ale_py", "atari"),
        (BatchedEnvironment(level="envpool:Pong-v5"), "envpool", "envpool"),
        (GymVectorEnvironment(level="MinAtar/Breakout-v1"), "minatar.gym", "minatar"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, params, package, extra):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"Install the {extra} extra"):
        started(params)


def clipped_batch(num_envs):
    return gymnasium.wrappers.vector.ClipReward(gymnasium.make_vec("CartPole-v1", num_envs), 0, 0.5)


@pytest.mark.parametrize(
    "settings",
    [{"level": clipped_batch}, {"level": "ALE/Pong-v5", "additional_simulator_parameters": {"reward_clipping": True}}],
)
def test_a_batch_that_hides_its_score_is_refused(settings):
    with pytest.raises(InputError, match="hides the true score"):
        started(BatchedEnvironment(**settings))


def test_a_mujoco_warning_is_shown_once_and_leaves_no_file(tmp_path):
    pytest.importorskip("mujoco")
    program = """
import numpy as np, coach_lite as cl, mujoco
with cl.GymVectorEnvironment(level="Hopper-v5", num_workers=0).build(np.random.SeedSequence(0)):
    xml = "<mujoco><worldbody><body><freejoint/><geom size='1'/></body></worldbody></mujoco>"
    model = mujoco.MjModel.from_xml_string(xml)
    for data in (mujoco.MjData(model), mujoco.MjData(model)):
        data.qvel[0] = np.nan
        mujoco.mj_step(model, data)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout + done.stderr).count("unstable") == 1 and not list(tmp_path.iterdir())
