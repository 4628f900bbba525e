"""CSV files as people save them, bad ones, and Minari data sets."""

import gymnasium
import numpy as np
import pytest
from offline.offline_cases import random_data, read

import coach_lite as cl
from coach_lite.data import room
from coach_lite.data.base import DataContext
from coach_lite.data.csv_writer import write_csv

pytest.importorskip("polars")

CLEAN = """episode_id,state_feature_0,state_feature_1,action,reward,all_action_probabilities
a,0.5,1.25,0,1.5,"[0.75, 0.25]"
a,-2,3,1,0,"[0.5, 0.5]"
b,4,5e-1,1,-1,"[0.1, 0.9]"
b,6,7,0,2,"[1, 0]"
b,8,9,0,3,"[0.2, 0.8]"
"""
SEMICOLONS = """episode_id;state_feature_0;state_feature_1;action;reward;all_action_probabilities
a;0,5;1,25;0;1,5;[0.75, 0.25]
a;-2;3;1;0;[0.5, 0.5]
b;4;0,5;1;-1;[0.1, 0.9]
b;6;7;0;2;[1, 0]
b;8;9;0;3;[0.2, 0.8]
"""
LINES = CLEAN.splitlines()


def with_column(name, *values):
    return "\n".join(f"{value},{line}" for value, line in zip((name, *values), LINES, strict=True))


@pytest.fixture
def load(tmp_path):
    def load(text, **settings):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return read(tmp_path / "log.csv", **settings)

    return load


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "letter case": CLEAN.replace(LINES[0], LINES[0].title().replace("_", " ")),
    "index": with_column("", *range(5)),
    "empty rows": CLEAN.replace("\nb,4", "\n\n,,,,,\nb,4") + "\n\n",
    "title": 'Log of 3" valves,,,,,\n\n' + CLEAN,
    "a title that names columns": "Action and reward of each episode\nreward,total\n" + CLEAN,
    "other names": CLEAN.replace("state_feature", "obs").replace("action,reward", "actions,rewards"),
    "order": "\n".join(",".join(np.array(line.split(",", 5))[[4, 2, 5, 0, 3, 1]]) for line in LINES),
    "numpy lists": CLEAN.replace("[0.75, 0.25]", "[np.float64(0.75), np.float64(0.25)]").replace("[1, 0]", "[1. 0.]"),
    "shuffled": "\n".join(np.array(with_column("transition_number", 0, 1, 0, 1, 2).split("\n"))[[0, 2, 5, 3, 1, 4]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(load, form):
    data = load(SAVED[form])
    assert data.observation["observation"].tolist() == [[0.5, 1.25], [-2, 3], [4, 0.5], [6, 7], [8, 9]]
    assert data.action.ravel().tolist() == [0, 1, 1, 0, 0] and data.reward.tolist() == [1.5, 0, -1, 2, 3]
    assert data.lengths.tolist() == [2, 3] and data.probability.tolist() == [0.75, 0.5, 0.9, 1, 0.2]


@pytest.mark.parametrize("style", [{}, {"fmt": "%.8f", "delimiter": ","}, {"fmt": "%e", "delimiter": ";"}])
def test_what_numpy_saves_is_read(style, tmp_path):
    header = style.get("delimiter", " ").join(["episode_id", "state_feature", "action", "reward", "terminated"])
    np.savetxt(tmp_path / "log.txt", [[9, 0.5, 0, 1, 0], [9, 1.5, 1, 2, 1], [10, 2, 0, 4, 0]], header=header, **style)
    data = read(tmp_path / "log.txt")
    assert data.returns.tolist() == [3, 4] and data.terminated.tolist() == [True, False]


@pytest.mark.parametrize("notes", [('12" pipe', "ok", "ok"), ('12" pipe', "ok", '3"'), ('"12"" pipe"', "ok", '"a,b"')])
def test_an_inch_mark_hides_no_row(load, notes):
    rows = [f"0,{step},0,{note},1" for step, note in enumerate(notes)]
    assert len(load("\n".join(["episode_id,state_feature,action,note,reward", *rows]))) == 3


def test_a_number_can_be_part_of_a_name(load):
    data = load("episode_id,state_feature_pm_10,state_feature_pm_25,action,reward\n0,1,2,0,0")
    assert {key: array.tolist() for key, array in data.observation.items()} == {"pm_10": [1], "pm_25": [2]}


def test_columns_are_renamed_and_left_out(load):
    text = with_column("terminatd", *"abcde").replace("state_feature_", "x").replace("reward", "Net Gain")
    columns = {"x": "state_feature", "Net Gain": "reward"}
    with pytest.raises(cl.InputError, match=r"columns=\{'terminatd': None\}"):
        load(text, columns=columns)
    assert load(text, columns=columns | {"terminatd": None}).fingerprint() == load(CLEAN).fingerprint()
    with pytest.raises(cl.InputError, match=r"`columns` names 'Net Gian'.*Did you mean 'Net Gain'"):
        load(text, columns={"Net Gian": "reward"})


def test_features_are_in_numeric_order(load):
    numbers = sorted(map(str, range(12)))
    header = ",".join(f"state_feature_{number}" for number in numbers)
    data = load(f"episode_id,action,reward,{header}\n0,0,0,{','.join(numbers)}")
    assert data.observation["observation"].tolist() == [list(range(12))]


FAULTS = [
    (CLEAN.replace("-2,3", "-2,"), "row 3, column 'state_feature_1': the value is missing"),
    ("title\n\n" + CLEAN.replace("\nb,6,7,0,2", "\n\nb,6,7,0,NaN"), "row 8, column 'reward': 'NaN'"),
    (CLEAN.replace("6,7,0", "6,7,2"), "row 5, column 'action': '2' is not a whole number from 0 to 1"),
    (CLEAN.replace("6,7,0", "6,7,0.5"), "row 5, column 'action'.*BoxActionSpace"),
    (CLEAN.replace("6,7,0", "6,7,1"), "row 5, column 'all_action_probabilities'.*no chance"),
    (CLEAN.replace("0.1, 0.9", "0.5, 0.9"), "row 4, column 'all_action_probabilities'.*add up to 1"),
    (CLEAN.replace("0.1, 0.9", "-0.1, 1.1"), "row 4, column 'all_action_probabilities'"),
    (with_column("action_probability", 0.75, 0.5, 1.5, 1, 0.2), "row 4, column 'action_probability'"),
    (CLEAN.replace("b,8", "a,8"), "row 6, column 'episode_id'.*comes back"),
    (CLEAN.replace("b,", "1.23457E+17,"), "row 4, column 'episode_id'.*rounded"),
    (CLEAN.replace("1.25", "1,25"), "row 2 has more cells"),
    (SEMICOLONS.replace("b;6", "b;1.234"), "row 5, column 'state_feature_0'.*decimals or thousands"),
    ("episode_id;state_feature;action;reward\n0;1,234;0;1", "row 2, column 'state_feature'.*decimals or thousands"),
    (CLEAN.replace("feature_1", "feature_2"), "number 1 is missing"),
    (CLEAN.replace("feature_1", "featur_1"), "Call it 'state_feature_1'"),
    (with_column("Reward", *range(5)), "two columns 'reward'"),
    (CLEAN + CLEAN.replace("\na,", "\nc,").replace("\nb,", "\nd,"), "row 7, .* repeats the header"),
    (with_column("done", 0, 1, 0, 0, 1), "ended or were cut off"),
    (with_column("terminated", 0, 1, 1, 0, 1), "row 4, column 'terminated'.*later rows"),
    (with_column("transition_number", 0, 1, 0, 1, 3), "row 6, column 'transition_number'"),
    (CLEAN.replace("reward", "gain"), "no column 'reward'"),
    (LINES[0] + "\n0,1,2,1,0,", "row 2, column 'all_action_probabilities': the value is missing"),
    (CLEAN.replace("6,7,0", "6,7,left"), "'left' is not a finite number. If it is a category"),
    (CLEAN.replace("6,7,0", "[6 1],7,0"), "a column of its own"),
    (with_column("terminated", 0, 2, 0, 0, 1), "row 3, column 'terminated': '2' is not true or false"),
    (LINES[0], "no rows"),
    ("", "header"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faults_are_named(load, text, message):
    with pytest.raises(cl.InputError, match=message):
        load(text)


def test_the_limit_is_stated(load, monkeypatch):
    monkeypatch.setattr(room, "MOST_ROWS", 4)
    with pytest.raises(cl.InputError, match="limit of 4 rows"):
        load(CLEAN)


def test_episode_ends(load):
    assert load(CLEAN).terminated.all() and "2 episodes count as ended" in load(CLEAN).notes[0]
    assert load(CLEAN, max_episode_steps=3).terminated.tolist() == [True, False]
    assert load(with_column("Terminated", "FALSE", "False", 0, 0, "TRUE")).terminated.tolist() == [False, True]
    assert load(with_column("truncated", 0, 1, 0, 0, 0)).terminated.tolist() == [False, True]
    cut = load(CLEAN, is_episodic=False).learnable()
    assert cut.reward.tolist() == [1.5, -1, 2] and cut.final_observation["observation"].tolist() == [[-2, 3], [8, 9]]


def test_named_states_and_continuous_actions(load):
    text = "episode_id,state_feature_speed,state_feature_gear,action_1,action_0,reward\n0,1.5,2,-3,0.25,1"
    definition = cl.SpacesDefinition(action=cl.BoxActionSpace(2, -3, [1, 3]), discrete_states={"gear": 3})
    data = load(text, definition=definition)
    assert data.action.tolist() == [[0.25, -3]] and data.spaces.observations["gear"].categories == [3]
    with pytest.raises(cl.InputError, match=r"row 2, column 'action_0': '1\.25' is not a number from -3 to 1"):
        load(text.replace("0.25", "1.25"), definition=definition)


TASKS = "coach_lite.environments.tasks."


@pytest.mark.parametrize(
    "level", ["Pendulum-v1", "Blackjack-v1", TASKS + "junction:Junction", TASKS + "card_picking:CardPicking"]
)
def test_what_is_written_reads_back(level, tmp_path):
    data = random_data(60).build(DataContext(environment=cl.GymVectorEnvironment(level=level)))
    write_csv(data, tmp_path / "log.csv")
    assert read(tmp_path / "log.csv", data.spaces).fingerprint() == data.fingerprint()


@pytest.mark.filterwarnings("ignore")
def test_minari(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    states = np.arange(6, dtype=np.float32).reshape(3, 2)
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=states + end,
            actions=[1, 2],
            rewards=[0.5, end],
            terminations=[0, end],
            truncations=[0, 1 - end],
        )
        for end in (0, 1)
    ]
    spaces = {
        "observation_space": gymnasium.spaces.Box(0, 9, (2,)),
        "action_space": gymnasium.spaces.Discrete(2, start=1),
    }
    minari.create_dataset_from_buffers("mine/tiny-v0", episodes, **spaces)
    for name in ("mine/tiny-v0", tmp_path / "mine/tiny-v0"):
        data = cl.MinariDataset(name).build(DataContext())
        assert data.observation["observation"].tolist() == [[0, 1], [2, 3], [1, 2], [3, 4]]
        assert data.final_observation["observation"].tolist() == [[4, 5], [5, 6]]
        assert data.terminated.tolist() == [False, True] and data.action.ravel().tolist() == [0, 1, 0, 1]
    with pytest.raises(cl.InputError, match="minari download"):
        cl.MinariDataset("mine/absent-v0").build(DataContext())


def test_several_files_keep_their_episodes_apart(tmp_path):
    files = [tmp_path / name for name in ("first.csv", "second.csv", "third.csv")]
    files[0].write_text(CLEAN)
    files[1].write_text("episode_id,state_feature_0,state_feature_1,action,reward\na,7,7,0,10")
    files[2].write_text("episode_id,state_feature_0,action,reward\na,7,0,10")
    data = read(files[:2])
    assert data.returns.tolist() == [1.5, 4, 10]
    assert data.observation["observation"][:, 0].tolist() == [0.5, -2, 4, 6, 8, 7]
    assert data.probability is None  # the second file has none
    assert read([files[0], files[0]]).probability.tolist() == [0.75, 0.5, 0.9, 1, 0.2] * 2
    with pytest.raises(cl.InputError, match=r"third\.csv: the task needs the columns"):
        read(files)
    with pytest.raises(cl.InputError, match="at least one file"):
        read([])
