import gymnasium
import numpy as np
import psutil
import pytest
from environments.scripted import WAYS, Counter, Echo, Faulty, Masked, Noise, every_way, play, started, stepped
from gymnasium import spaces

from coach_lite.environments.gym import GymVectorEnvironment
from coach_lite.errors import InputError, RunError

WRAPPED = ["wrapped-next_step", "wrapped-same_step", "wrapped-disabled"]


def transitions(environments, steps):
    """The last environment's (observation, successor, reward, terminated, truncated) at each step."""
    buffers, rows = environments.buffers, []
    for _ in range(steps):
        before = buffers.observation["observation"][-1, 0]
        environments.step()
        after = buffers.next_observation["observation"][-1, 0]
        rows.append((before, after, buffers.reward[-1], buffers.terminated[-1], buffers.truncated[-1]))
    return rows


@pytest.mark.parametrize("way", [*WAYS, *WRAPPED, "sync-next_step", "sync-disabled", "async-next_step"])
def test_only_real_steps_appear_even_if_arrays_are_reused_and_termination_wins(way):
    with started(stepped(way, Counter, {"ending": "both", "reuses_arrays": True})) as environments:
        environments.buffers.action[:] = 0.5
        assert transitions(environments, 9) == [(0, 1, 1, 0, 0), (1, 2, 1, 0, 0), (2, 3, 1, 1, 0)] * 3
        assert (environments.buffers.action == 0.5).all()


@every_way
def test_truncation_keeps_the_final_observation_and_reports_the_episode(way):
    with started(stepped(way, Counter, {"ending": "truncated", "reward": 10}, logged_info=["cost"])) as environments:
        assert transitions(environments, 3)[-1] == (2, 3, 10, 0, 1)
        episodes = [episodes for _, episodes in play(environments, 3)]
    metrics = {"cost": pytest.approx(2.1), "success": 1}
    assert episodes == [[], [], [(0, 30, 3, metrics), (1, 30, 3, metrics)]]


@pytest.mark.parametrize(("limit", "last"), [(2, (1, 2, 1, 0, 1)), (3, (2, 3, 1, 1, 0))])
def test_time_limit(limit, last):
    with started(stepped("in_process", Counter, max_episode_steps=limit)) as environments:
        assert transitions(environments, limit)[-1] == last


@pytest.mark.parametrize(("limit", "length"), [(None, 200), (250, 250)])
def test_time_limit_replaces_the_registered_one(limit, length):
    with started(GymVectorEnvironment(level="Pendulum-v1", max_episode_steps=limit)) as environments:
        assert [episode.length for _, episodes in play(environments, 250) for episode in episodes] == [length]


def test_frame_skip_sums_rewards_and_stops_at_the_end():
    with started(stepped("in_process", Counter, frame_skip=2)) as environments:
        assert transitions(environments, 2) == [(0, 2, 2, 0, 0), (2, 3, 1, 1, 0)]


@every_way
def test_discrete_starts_and_nested_actions_reach_the_environment(way):
    with started(stepped(way, Echo, num_envs=3)) as environments:
        environments.buffers.action[:] = [[100, 150, 0, 0, 0], [110, 160, 1, 1, 1], [120, 200, 0, 2, 2]]
        environments.step()
        assert {key: array.tolist() for key, array in environments.buffers.observation.items()} == {
            "more.0": [[5, -2], [6, -1], [5, 0]],
            "more.1": [[[100], [150]], [[110], [160]], [[120], [200]]],
            "one": [-1, 0, 1],
        }


class Keyed(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, order):
        self.observation_space = spaces.Dict([(key, spaces.Box(0, 9, (1,))) for key in order])

    def reset(self, *, seed=None, options=None):
        return {key: np.float32([1 if key == "a" else 2]) for key in self.observation_space}, {}


@every_way
def test_key_order_does_not_change_the_layout(way):
    with started(stepped(way, Keyed, {"order": "za"})) as one, started(stepped(WAYS[0], Keyed, {"order": "az"})) as two:
        assert list(one.spaces.observations) == ["a", "z"]
        assert one.buffers.block.tobytes() == two.buffers.block.tobytes()


@every_way
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("fraction", r"'grid' holds 0.7 at \[0, 0\], which does not fit uint8"),
        ("transposed", r"'grid' has shape \(3, 2\), but must have shape \(2, 3\)"),
        ("none_reward", "the reward is None"),
        ("nan_reward", "the reward is nan"),
        ("nan_observation", r"'count' holds nan at \[0\]"),
    ],
)
def test_bad_values_name_the_environment_step_and_key(way, fault, message):
    with started(stepped(way, Faulty, {"fault": fault, "faulty_seed": 1}), seeds=[0, 1]) as environments:
        environments.step()
        with pytest.raises(RunError, match=f"environment 1, step 2 .*{message}"):
            environments.step()


@every_way
def test_an_exception_is_reported_with_the_users_line(way):
    before = psutil.Process().children()
    with (
        pytest.raises(RunError, match=r"(?s)environment.*ZeroDivisionError: the gearbox broke.*scripted.py, line"),
        started(stepped(way, Faulty, {"fault": "raise", "faulty_seed": 1}), seeds=[0, 1]) as environments,
    ):
        play(environments, 2)
    assert psutil.Process().children() == before


def test_an_environment_that_quits_does_not_look_like_success():
    refusal = pytest.raises(RunError, match=r"step 2 .*SystemExit")
    with started(stepped("in_process", Faulty, {"fault": "quit"})) as environments, refusal:
        play(environments, 2)


def test_a_diverged_policy_is_not_blamed_on_the_environment():
    with started(GymVectorEnvironment(level="CartPole-v1")) as environments:
        environments.buffers.action[:] = np.nan
        with pytest.raises(RunError, match="policy has diverged"):
            environments.step()


class LosesLifeEachStep(gymnasium.Wrapper):
    paused = None

    def reset(self, *, seed=None, options=None):
        return self.paused if self.paused and seed is None else self.env.reset(seed=seed)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.paused = None if terminated else (observation, info)
        return observation, reward, True, truncated, info


@every_way
def test_scores_are_raw_and_for_the_whole_game(way):
    wrappers = [("gymnasium.wrappers:ClipReward", {"min_reward": -1, "max_reward": 1}), LosesLifeEachStep]
    with started(stepped(way, Counter, {"reward": 10}, wrappers=wrappers)) as environments:
        assert transitions(environments, 3) == [(0, 1, 1, 1, 0), (1, 2, 1, 1, 0), (2, 3, 1, 1, 0)]
        episodes = [episode[:3] for _, episodes in play(environments, 3) for episode in episodes]
    assert episodes == [(0, 30, 3), (1, 30, 3)]


@every_way
def test_a_seed_repeats_and_neighbouring_seeds_share_no_stream(way):
    def streams(seed):
        with started(stepped(way, Noise, num_envs=8), seed) as environments:
            return [row[1] for row in transitions(environments, 4)], environments.buffers.observation["observation"]

    (history, first), (repeated, same), (_, other) = streams(0), streams(0), streams(1)
    assert history == repeated and (first == same).all()
    assert len({*first.ravel(), *other.ravel()}) == 16


@every_way
def test_each_environment_can_be_given_its_own_seed(way):
    with started(stepped(way, Noise), seeds=[5, np.int64(7), 5], num_envs=3) as environments:
        expected = [np.random.default_rng(seed).random(1, np.float32) for seed in (5, 7, 5)]
        assert np.array_equal(environments.buffers.observation["observation"], expected)


@every_way
@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_masks_follow_the_observations(way, source):
    with started(stepped(way, Masked, {"source": source})) as environments:
        buffers = environments.buffers
        assert environments.spaces.masked and "action_mask" not in environments.spaces.observations
        play(environments, 4)
        assert buffers.next_observation["action_mask"].tolist() == [[False, True, False]] * 2
        play(environments, 2)
        assert buffers.next_observation["action_mask"].all()
        assert buffers.observation["action_mask"].tolist() == [[True, False, False]] * 2


@pytest.mark.parametrize("way", ["in_process", "native-same_step"])
def test_a_live_state_must_allow_an_action(way):
    refusal = pytest.raises(RunError, match=r"environment 0, step 3 .*'action_mask' allows no action")
    with started(stepped(way, Masked, {"length": 5})) as environments, refusal:
        play(environments, 3)


def test_a_mask_that_reset_did_not_show_is_not_silently_dropped():
    with (
        started(stepped("in_process", Masked, {"source": "steps only", "length": 1})) as environments,
        pytest.raises(RunError, match="reset's had none"),
    ):
        environments.step()


def test_masks_can_be_turned_off():
    with started(stepped("in_process", Masked, {"source": "observation"}, use_action_masks=False)) as environments:
        assert list(environments.buffers.observation) == ["count"]


def test_a_misspelt_info_key_is_pointed_out():
    with started(stepped("in_process", Counter, logged_info=["costs"])) as environments, pytest.warns(match="'cost'"):
        play(environments, 3)


def test_the_layout_describes_aligned_views_of_the_block():
    with started(GymVectorEnvironment(level="Taxi-v4", num_envs=3, num_workers=0)) as environments:
        play(environments, 2)
    buffers = environments.buffers
    for name, offset, shape, dtype in buffers.layout:
        part, _, key = name.partition("/")
        array = getattr(buffers, part)[key] if key else getattr(buffers, part)
        assert (array.ctypes.data, array.shape, array.dtype) == (buffers.block.ctypes.data + offset, shape, dtype)
        assert array.ctypes.data % 64 == 0 and offset + array.nbytes <= len(buffers.block)
    assert len(buffers.layout) == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "level: .*no level is given"),
        ({"level": "Cartpole-v1"}, "level: .*Did you mean 'CartPole-v1'"),
        ({"level": "Pendulum-v0"}, "Did you mean 'Pendulum-v1'"),
        ({"level": "nowhere:Env"}, "cannot import 'nowhere'"),
        ({"level": "builtins:dict"}, "not a gymnasium.Env"),
        ({"level": Counter, "additional_simulator_parameters": {"size": 1}}, "unexpected keyword argument 'size'"),
        ({"level": Counter, "wrappers": ["gymnasium.wrappers:ClipRewards"]}, "wrappers: .*'ClipReward'"),
        ({"level": Counter, "ignored_observations": ["text"]}, "'text' does not exist"),
        ({"level": Counter, "num_workers": 1}, "num_workers: must be less than num_envs"),
        ({"level": Masked, "frame_skip": 2}, "frame_skip: would repeat an action"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        started(GymVectorEnvironment(**settings))
