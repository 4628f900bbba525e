"""Nothing that a data set tells apart is merged, rounded away or dropped."""

import gymnasium
import numpy as np
import pytest
from offline.offline_cases import offline, read

import coach_lite as cl
from coach_lite.data.base import DataContext
from coach_lite.environments.capabilities import read_spaces

pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture
def load(tmp_path):
    def load(encoding="utf-8", spaces=None, **columns):
        rows = len(next(iter(columns.values())))
        columns = {"episode_id": [0] * rows, "state_feature_0": range(rows), "reward": [1] * rows} | columns
        lines = [["action", *columns], *zip([0] * rows, *columns.values(), strict=True)]
        (tmp_path / "log.csv").write_bytes("\n".join(",".join(map(str, line)) for line in lines).encode(encoding))
        return read(tmp_path / "log.csv", spaces)

    return load


@pytest.mark.parametrize(
    "ids",
    [
        ("Иван", "Олег"),
        ("007", "7"),
        ("1.1", "1.10"),
        (10**20 + 1, 10**20 + 2),
        ("a", "A"),
        ("NA", "null"),
        (99999, "1e+05"),
    ],
    ids=str,
)
@pytest.mark.parametrize("steps", [{}, {"transition_number": [0, 1, 0, 1]}])
def test_different_ids_are_two_episodes(load, ids, steps):
    assert load(episode_id=[ids[0], ids[0], ids[1], ids[1]], **steps).lengths.tolist() == [2, 2]


def test_text_in_another_encoding_is_refused_only_where_it_is_used(load):
    with pytest.raises(cl.InputError, match=r"row 2, column 'episode_id'.*Save the file as CSV in UTF-8"):
        load("cp1251", episode_id=["Иван", "Иван", "Олег", "Олег"])
    with pytest.raises(cl.InputError, match=r"name of the column.*UTF-8"):
        load("cp1251", state_feature_жар=[1], state_feature_ток=[2])
    assert len(load("cp1251", note=["Иван", "Олег"])) == 2


def test_a_round_id_from_a_spreadsheet_is_refused(load):
    with pytest.raises(cl.InputError, match="rounded by a spreadsheet"):
        load(episode_id=["1E+17", "1E+17"])


TIMES = [1700000001, 1700000030, 1700000060]
LOST = {
    "times 30 s apart": {"state_feature_0": TIMES},
    "in episodes of one step": {"state_feature_0": TIMES, "episode_id": [0, 1, 2]},
    "in episodes a year apart": {
        "state_feature_0": [*TIMES, *(time + 30_000_000 for time in TIMES)],
        "episode_id": [0, 0, 0, 1, 1, 1],
    },
    "in shuffled rows": {
        "state_feature_0": [time + years * 30_000_000 for time in TIMES for years in (0, 1)],
        "episode_id": [0, 1] * 3,
        "transition_number": [0, 0, 1, 1, 2, 2],
    },
    "cents of a debt": {"state_feature_0": [-5000000.01, -5000000.02, -5000000.05]},
    "rewards": {"reward": TIMES},
}


@pytest.mark.parametrize("case", LOST)
def test_variation_that_float32_would_lose_is_refused(load, case):
    with pytest.raises(cl.InputError, match=f"the column '{next(iter(LOST[case]))}' varies .* float32 .* Subtract"):
        load(**LOST[case])


def test_whole_numbers_are_held_to_the_same_rule(load):
    clock = gymnasium.spaces.Box(0, 2**40, (1,), np.int64)
    with pytest.raises(cl.InputError, match="steps of 128"):
        load(spaces=read_spaces(clock, gymnasium.spaces.Discrete(2), (), {}, False, True)[0], state_feature_0=TIMES)


@pytest.mark.parametrize(
    "values",
    [
        [1, 30, 60],
        [TIMES[0]] * 3,
        [TIMES[0] + day * 86400 for day in range(3)],
        [1000000.01, 1000020.55, 999990.1],
        [0.1, 0.2, 0.3, 0.4, 1e12 + 1],
    ],
    ids=["the advice followed", "constant", "days", "money", "an outlier"],
)
def test_large_numbers_that_keep_their_variation_are_read(load, values):
    assert load(state_feature_0=values).observation["observation"].ravel().tolist() == np.float32(values).tolist()


MASKS = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 0], [0, 0, 0]], np.int8)
STATES = np.arange(5.0)[:, None]
BOX = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A Minari data set with an episode of four steps for each set of changes."""
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def stored(*changes, space=BOX):
        plain = {"observations": STATES, "actions": [0, 1, 2, 0], "rewards": [1.0, 2, 3, 4]}
        plain |= {"terminations": [0, 0, 0, 1], "truncations": [0, 0, 0, 0]}
        episodes = [minari.data_collector.EpisodeBuffer(**plain | change) for change in changes]
        actions = gymnasium.spaces.Discrete(3)
        minari.create_dataset_from_buffers("tiny-v0", episodes, observation_space=space, action_space=actions)
        return cl.MinariDataset("tiny-v0")

    return stored


@pytest.mark.parametrize("place", ["infos", "observations"])
def test_minari_masks_are_used_without_an_environment(stored, place, tmp_path):
    if place == "infos":
        dataset = stored({"infos": {"action_mask": MASKS}})
    else:
        space = gymnasium.spaces.Dict(x=BOX, action_mask=gymnasium.spaces.MultiBinary(3))
        dataset = stored({"observations": {"x": STATES, "action_mask": MASKS}}, space=space)
    assert dataset.build(DataContext()).observation["action_mask"].tolist() == MASKS[:4].tolist()
    offline(cl.DQNAgentParameters(), dataset, updates=2).improve(tmp_path / "run", eager=True, quiet=True, threads=1)
    policy, state = cl.load_policy(tmp_path / "run"), STATES[0] if place == "infos" else {"x": STATES[0]}
    assert [policy.act(state, mask) for mask in np.eye(3, dtype=bool)] == [0, 1, 2]


def test_a_minari_key_can_be_left_out_as_the_refusal_says(stored):
    space = gymnasium.spaces.Dict(x=BOX, mission=gymnasium.spaces.Text(9))
    dataset = stored({"observations": {"x": STATES, "mission": ["go"] * 5}}, space=space)
    with pytest.raises(cl.InputError, match=r"ignored_observations=\['mission'\]"):
        dataset.build(DataContext())
    dataset.ignored_observations = ["mission"]
    data = dataset.build(DataContext())
    assert {key: array.tolist() for key, array in data.observation.items()} == {"x": STATES[:4].tolist()}
    dataset.ignored_observations = ["x"]
    with pytest.raises(cl.InputError, match="the task has the observation 'x'"):
        dataset.build(DataContext(data.spaces))


def test_an_end_within_a_minari_episode_is_honoured(stored):
    data = stored({"terminations": [0, 1, 0, 0]}, {"truncations": [0, 0, 1, 0]}).build(DataContext())
    assert data.lengths.tolist() == [2, 2, 3, 1] and data.terminated.tolist() == [True, False, False, True]
    assert data.returns.tolist() == [3, 7, 6, 4] and "2 steps end an episode" in data.notes[0]
    assert data.learnable().reward.tolist() == [1, 2, 3, 4, 1, 2, 4]  # what followed the inner cut is not known


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{"infos": {"action_mask": MASKS}, "actions": [0, 0, 2, 0]}], "episode 0, the action of step 1 is forbidden"),
        ([{}, {"infos": {"action_mask": MASKS}}], "episode 1, .* in some episodes only"),
        ([{"infos": {"action_mask": MASKS[:4]}}], r"must have shape \(5, 3\)"),
        ([{"actions": [0, 1, 3, 0]}], "step 2 is not among the task's"),
        ([{"observations": 1.7e9 + 30 * STATES}], "entry 0 of the observation 'observation' varies"),
        ([{"rewards": [1e9 + step for step in range(4)]}], "the reward varies"),
    ],
    ids=["forbidden", "some masks", "a mask short", "no such action", "times", "rewards"],
)
def test_minari_data_that_would_be_misread_is_refused(stored, changes, message):
    with pytest.raises(cl.InputError, match=message):
        stored(*changes).build(DataContext())
