"""Parquet files and DataFrames, in the forms that people keep them."""

import uuid

import gymnasium
import numpy as np
import pytest

import coach_lite as cl
from coach_lite.data import room
from coach_lite.data.base import DataContext
from coach_lite.environments.capabilities import read_spaces
from coach_lite.environments.codec import encode_observation
from coach_lite.resources import Room

pl, pd = pytest.importorskip("polars"), pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

STATES = np.array([[0.5, 1.25], [-2, 3], [4, 0.5], [6, 7], [8, 9]])
IDS = [7, 7, 3, 3, 3]


def log(**changes):
    columns = {"episode_id": IDS, "state_feature_0": STATES[:, 0], "state_feature_1": STATES[:, 1]}
    columns |= {"action": [0, 1, 1, 0, 0], "reward": [1.5, 0, -1, 2, 3], "terminated": [False, True, *[False] * 3]}
    return pd.DataFrame({name: cells for name, cells in (columns | changes).items() if cells is not None})


def with_states(**changes):
    return log(state_feature_0=None, state_feature_1=None, **changes)


def read(source, spaces=None, definition=None, **settings):
    return cl.TableDataset(source, **settings).build(DataContext(spaces, definition))


def assert_is_the_log(data):
    assert data.observation["observation"].tolist() == STATES.tolist()
    assert data.action.ravel().tolist() == [0, 1, 1, 0, 0] and data.reward.tolist() == [1.5, 0, -1, 2, 3]
    assert data.lengths.tolist() == [2, 3] and data.terminated.tolist() == [True, False]


@pytest.fixture(params=["pandas", "Parquet"])
def kept(request, tmp_path):
    def kept(frame):
        if request.param == "pandas":
            return frame
        frame.to_parquet(tmp_path / "log.parquet")
        return tmp_path / "log.parquet"

    return kept


FORMS = {
    "plain": log,
    "arrays": lambda: with_states(observation=list(STATES)),
    "lists of one": lambda: with_states(obs=STATES.tolist(), action=[[0], [1], [1], [0], [0]]),
    "nested lists": lambda: with_states(state_feature=STATES[:, None].tolist()),
    "ids in the index": lambda: log().set_index("episode_id"),
    "ids in both": lambda: log().set_index("episode_id", drop=False),
    "two levels": lambda: log(transition_number=[0, 1, 0, 1, 2]).set_index(["episode_id", "transition_number"]),
    "shuffled": lambda: log(transition_number=[0, 1, 0, 1, 2]).iloc[[1, 4, 2, 0, 3]],
    "no ids": lambda: log(episode_id=None),
    "nullable": lambda: log().convert_dtypes(),
    "Arrow's types": lambda: log().convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda: log(episode_id=list("bbaaa")).astype("category"),
    "half precision": lambda: log().astype("float16"),
    "boolean actions": lambda: log().astype({"action": bool, "terminated": "uint8"}),
    "text": lambda: log().astype(str),
    "objects": lambda: log().astype(object),
    "dates as ids": lambda: log(episode_id=pd.to_datetime(IDS, unit="D", utc=True)),
    "UUIDs": lambda: log(episode_id=[uuid.UUID(int=number) for number in IDS]),
    "ids past float64": lambda: log(episode_id=[2**62 + number for number in IDS]),
    "an empty row": lambda: log().reindex([0, 1, 9, 2, 3, 4]),
    "other columns": lambda: log(row=range(5), words=[["a"], [], ["b", "c"], None, []], info=[{"a": 1}] * 5),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_read_alike(kept, form):
    assert_is_the_log(read(kept(FORMS[form]())))


def test_what_only_pandas_can_hold():
    odd = {"mixed": [1, "a", None, 2.5, object()], "months": pd.period_range("2020", periods=5, freq="M")}
    assert_is_the_log(read(with_states(obs=list(STATES[:, None]), **odd).rename(columns={"mixed": 0})))
    assert_is_the_log(read(log(reward=[1.5, "0", -1, 2, 3]).astype({"action": "Sparse[int]"})))
    assert_is_the_log(read(pd.concat({"obs": pd.DataFrame(STATES), "": with_states()}, axis=1)))


def test_polars_frames():
    frame = pl.from_pandas(with_states()).with_columns(
        pl.Series("observation", STATES), pl.col("reward").cast(pl.Decimal(9, 2))
    )
    assert frame["observation"].dtype == pl.Array
    assert_is_the_log(read(frame))
    assert_is_the_log(read(frame.lazy().cast({"episode_id": pl.String}).cast({"episode_id": pl.Categorical})))


def test_an_index_that_pandas_stores_as_a_range(kept):
    frame = log(episode_id=None).set_axis(pd.RangeIndex(5, name="episode_id"))
    assert read(kept(frame)).lengths.tolist() == [1] * 5


def test_structs_vectors_masks_and_successors(kept):
    states = [{"speed": step, "arm": {"joints": row.tolist()}} for step, row in enumerate(STATES)]
    frame = with_states(observation=states, next_observation=[*[None] * 4, states[1]], action=list(STATES / 10))
    box = gymnasium.spaces.Box(-9, 9, (2,))
    space = gymnasium.spaces.Dict(speed=gymnasium.spaces.Discrete(5), arm=gymnasium.spaces.Dict(joints=box))
    data = read(kept(frame), read_spaces(space, box, (), {}, False, False)[0])
    assert data.observation["arm.joints"].tolist() == STATES.tolist() and data.action.tolist() == (STATES / 10).tolist()
    assert data.has_final.tolist() == [False, True] and data.final_observation["arm.joints"][1].tolist() == [-2, 3]
    assert data.observation["speed"].tolist() == [0, 1, 2, 3, 4]
    data = read(kept(log(action_mask=[[True, True, False]] * 5, all_action_probabilities=[[0.25, 0.75, 0]] * 5)))
    assert data.observation["action_mask"].sum(0).tolist() == [5, 5, 0]
    assert data.probability.tolist() == [0.25, 0.75, 0.75, 0.25, 0.25]


def test_a_logged_dict_is_an_observation_of_the_implied_space(kept):
    states = [{"Fuel Left": step, "joint_1": 1, "joint_2": 2, "arm": {"Tip": [step, 0.5]}} for step in range(5)]
    data = read(kept(with_states(obs=states)), definition=cl.SpacesDefinition(discrete_states={"Fuel Left": 5}))
    expected = {"Fuel Left": 3, "joint_1": 1, "joint_2": 2, "arm.Tip": [3, 0.5]}
    assert {key: array[3].tolist() for key, array in data.observation.items()} == expected
    assert {key: array.tolist() for key, array in encode_observation(data.spaces, states[3]).items()} == expected


@pytest.mark.parametrize(
    ("state", "successor", "columns"),
    [
        ("x", "next_x", {"x": "state_feature"}),
        ("x", "next_x", {"x": "obs"}),
        ("obs", "new_obs", {}),
        ("obs", "obs_next", {}),
    ],
)
def test_successors_follow_the_name_of_the_state(state, successor, columns):
    frame = with_states(**{state: list(STATES), successor: [*STATES[1:], np.array([10.0, 11])]})
    assert read(frame, columns=columns).final_observation["observation"][-1].tolist() == [10, 11]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": "action_probabilty"}, "calls 'a' 'action_probabilty'.*Did you mean 'action_probability'"),
        ({"a": "reward"}, r"Both 'reward' and 'a' .* columns=\{'reward': None\}"),
        ({"a": "state_feature", "b": "state_feature"}, "Both 'a' and 'b' .* 'state_feature_1'"),
    ],
)
def test_new_names_that_cannot_be_used(columns, message):
    with pytest.raises(cl.InputError, match=message):
        read(with_states(a=0.5, b=0.5, state_feature_c=0), columns=columns)


def test_images_take_the_shape_of_the_task():
    images = np.arange(60, dtype=np.uint8).reshape(5, 2, 2, 3)
    space = gymnasium.spaces.Box(0, 255, (2, 2, 3), np.uint8)
    spaces = read_spaces(space, gymnasium.spaces.Discrete(2), (), {}, False, False)[0]
    found = read(with_states(obs=list(images)), spaces).observation["observation"]
    assert found.dtype == np.uint8 and found.tolist() == images.tolist()


FAULTS = {
    r"row 2 \(counted from 0\), column 'reward': the value is missing": lambda: log(reward=[0, 0, np.nan, 0, 0]),
    "row 1 .* 'terminated': the value is missing": lambda: log(terminated=pd.array([False, None, False, False, True])),
    "row 4 .* 'episode_id': the value is missing": lambda: log(episode_id=[1, 1, 2, 2, np.nan]),
    "row 3 .* 'obs': the list has another shape": lambda: with_states(obs=[[1, 2]] * 3 + [[1, 2, 3], [1]]),
    "row 2 .* 'obs': the list has another shape": lambda: with_states(obs=[[[1], [2]]] * 2 + [[[1], []]] * 3),
    "row 4 .* 'state_feature_1': 'inf' is not a finite": lambda: with_states(obs=[[1, 2]] * 4 + [[1, np.inf]]),
    "row 0 .* 'state_feature_0': the value is missing": lambda: with_states(obs=[None] + [[1, 2]] * 4),
    "'left' is not a finite number": lambda: log(action=pd.Categorical(["left"] * 5)),
    "'1970-01-08.* is not a finite number": lambda: log(state_feature_0=pd.to_datetime(IDS, unit="D")),
    "'reward' holds lists.*explode": lambda: log(reward=STATES.tolist()),
    "'obs' holds entries of the type String": lambda: with_states(obs=[["a"]] * 5),
    "'state_feature_0' varies .* float32": lambda: with_states(obs=[[1.7e9 + 30 * step, 0] for step in range(5)]),
    "two columns 'reward'": lambda: log(Reward=0),
    r"no column 'reward'.*columns=\{'rew': 'reward'\}": lambda: log(reward=None, rew=0),
    "no rows": lambda: log().iloc[:0],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(kept, message):
    with pytest.raises(cl.InputError, match=message):
        read(kept(FAULTS[message]()))


def test_a_folder_is_one_table_and_a_list_is_several(tmp_path):
    log()[:3].astype({"action": "int8"}).to_parquet(tmp_path / "part-9.parquet")
    log()[3:].iloc[:, ::-1].astype({"reward": int}).to_parquet(tmp_path / "part-10.parquet")
    for name in ("_SUCCESS", ".part-9.parquet", "README.md"):
        (tmp_path / name).touch()
    assert_is_the_log(read(tmp_path))
    for columns in ({}, {"episode_id": None}):
        assert "1 episodes go on in the next file" in read(tmp_path, columns=columns).notes[-1]
    assert read(tmp_path.glob("part-9*")).lengths.tolist() == [2, 1]
    assert read([tmp_path / "part-9.parquet", log()[3:]]).lengths.tolist() == [2, 1, 2]
    log(reward=[0, np.nan, 0, 0, 0], episode_id=[5, 5, 6, 6, 6]).to_parquet(tmp_path / "part-11.parquet")
    with pytest.raises(cl.InputError, match=r"row 1 \(counted from 0\) of part-11\.parquet, column 'reward'"):
        read(tmp_path)
    (tmp_path / "part-11.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(cl.InputError, match=r"part-11\.parquet is not a whole Parquet file"):
        read(tmp_path)


def test_an_action_that_only_a_later_table_has():
    tables = [log(), log(action=2)]
    with pytest.raises(cl.InputError, match=r"index 1: .* the first table lacks\. .*DiscreteActionSpace"):
        read(tables)
    assert read(tables, definition=cl.SpacesDefinition(action=cl.DiscreteActionSpace(3))).action.max() == 2


def test_a_folder_partitioned_by_episode(tmp_path):
    log(episode_id=[9, 9, 10, 10, 10]).to_parquet(tmp_path / "log", partition_cols=["episode_id"])
    assert_is_the_log(read(tmp_path / "log"))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("MOST_ROWS", 4, "limit of 4 rows"),
        ("MOST_BYTES", 100, "as numbers, it is over the limit"),
        ("free_memory", lambda: Room(100, "in this Slurm job"), "reading its 5 rows needs"),
    ],
)
def test_the_limits_hold(kept, monkeypatch, name, value, message):
    monkeypatch.setattr(room, name, value)
    with pytest.raises(cl.InputError, match=message):
        read(kept(log()))


@pytest.mark.parametrize("make", [log, lambda: pl.from_pandas(log())])
def test_a_frame_is_read_as_it_was_given(make):
    frame = make()
    dataset = cl.TableDataset(frame)
    if isinstance(frame, pd.DataFrame):
        frame.loc[0, "reward"] = 99.0
    else:
        frame[0, "reward"] = 99.0
    assert_is_the_log(dataset.build(DataContext()))
    dataset.source = [frame]
    assert dataset.build(DataContext()).reward[0] == 99


def test_a_table_in_the_wrong_place_is_pointed_to_the_right_one():
    memory = cl.ExperienceReplayParameters()
    for given, shown in ((log(), "frame"), (pl.from_pandas(log()), "frame"), ("log.parquet", "'log.parquet'")):
        with pytest.raises(cl.InputError, match=rf"load_memory_from_file_path: .* TableDataset\({shown}\)"):
            memory.load_memory_from_file_path = given
    with pytest.raises(cl.InputError, match=r"filepath: .* TableDataset\(frame\)"):
        cl.CsvDataset(log())


def test_other_objects_are_refused():
    with pytest.raises(cl.InputError, match=r"source: must be a path or a DataFrame .* polars\.DataFrame\(data\)"):
        cl.TableDataset({"obs": STATES})
    assert (
        len(read(pl.DataFrame({"obs": STATES, "actions": np.zeros(5), "rewards": np.ones(5), "timeouts": True}))) == 5
    )
