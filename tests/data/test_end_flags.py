"""Episodes that only flags, a count of steps or a time limit mark."""

import pytest

import coach_lite as cl
from coach_lite.data.base import DataContext

pl = pytest.importorskip("polars")


@pytest.fixture(params=["CSV", "DataFrame"])
def load(request, tmp_path):
    def load(marks, **settings):
        """Each column is given as its seven digits."""
        columns = {name: list(map(int, digits)) for name, digits in marks.items()}
        frame = pl.DataFrame({"state_feature": range(7), "action": 0, "reward": 1} | columns)
        frame.write_csv(tmp_path / "log.csv")
        source = tmp_path / "log.csv" if request.param == "CSV" else frame
        return cl.TableDataset(source, **settings).build(DataContext())

    return load


# The marks, the settings, and the lengths of the episodes, negative for those that were cut off.
CASES = {
    "terminated": ({"terminated": "0100101"}, {}, [2, 3, 2]),
    "an unfinished last one": ({"terminated": "0100100"}, {}, [2, 3, -2]),
    "Gymnasium's": ({"terminated": "0100001", "truncated": "0000101"}, {}, [2, -3, 2]),
    "D4RL's": ({"terminals": "0100000", "timeouts": "0000100"}, {}, [2, -3, -2]),
    "Stable-Baselines3's": ({"dones": "0100101", "timeouts": "0000100"}, {}, [2, -3, 2]),
    "done and terminated": ({"done": "0100101", "terminated": "0100001"}, {}, [2, -3, 2]),
    "done and a limit": ({"done": "0100101"}, {"max_episode_steps": 3}, [2, -3, 2]),
    "done in an endless task": ({"done": "0100101"}, {"is_episodic": False}, [-2, -3, -2]),
    "done as real ends": ({"done": "0100101"}, {"columns": {"done": "terminated"}}, [2, 3, 2]),
    "timeouts": ({"timeout": "0010010"}, {}, [-3, -3, -1]),
    "an unmarked limit": ({"terminated": "0100001"}, {"max_episode_steps": 3}, [2, -3, 2]),
    "a limit alone": ({}, {"max_episode_steps": 3}, [-3, -3, -1]),
    "steps that start again": ({"transition_number": "1212312", "terminated": "0100001"}, {}, [2, -3, 2]),
    "steps that go on": ({"transition_number": "0123456", "terminated": "0100101"}, {}, [2, 3, 2]),
    "ids, done and timeouts": ({"episode_id": "0011122", "done": "0100100", "timeout": "0000100"}, {}, [2, -3, -2]),
    "side by side": ({"env_id": "0101010", "terminated": "0010010"}, {}, [2, -2, 3]),
    "side by side, each unfinished": ({"env": "0101010", "truncated": "0010000"}, {}, [-2, -2, -3]),
    "side by side with a limit": ({"env": "0101010", "done": "0000001"}, {"max_episode_steps": 3}, [-3, 1, -3]),
    "side by side with steps": ({"env_idx": "0101010", "transition_number": "0011021"}, {}, [2, -2, -3]),
    "each counts its episodes": ({"env_id": "0101010", "episode": "0000101"}, {}, [2, 2, 3]),
    "each counts ids and steps": (
        {"worker": "1010100", "episode_id": "0000001", "transition_number": "2112000"},
        {"columns": {"worker": "environment_number"}},
        [3, 3, 1],
    ),
    "ids suffice": ({"episode_id": "0000011", "env_id": "0101010"}, {}, [5, 2]),
    "ids and terminated suffice": ({"episode_id": "0000011", "terminated": "0000001", "timeout": "9" * 7}, {}, [-5, 2]),
}


@pytest.mark.parametrize("case", CASES)
def test_episodes_and_their_ends_are_found(load, case):
    marks, settings, expected = CASES[case]
    data = load(marks, **settings)
    assert (data.lengths * (2 * data.terminated - 1)).tolist() == expected


def test_an_unfinished_episode_is_reported_and_its_last_row_is_only_a_successor(load):
    data = load({"terminated": "0100100"})
    assert "3 episodes of 2 to 3 steps" in data.notes[0] and "counts as cut off" in data.notes[1]
    assert len(data.learnable()) == 6 and data.learnable().final_observation["observation"][-1] == 6


def test_each_environment_keeps_its_own_order(load):
    data = load({"env_id": "9191919", "terminated": "0010000"})
    assert data.observation["observation"].ravel().tolist() == [0, 2, 4, 6, 1, 3, 5]
    assert "each 'env_id'" in data.notes[0] and "in 2 of the environments" in data.notes[1]


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({}, "nothing says where its episodes end"),
        ({"Terminal": "0100101"}, r"columns=\{'Terminal': 'terminated'\}"),
        ({"episode_id": "0000111", "terminated": "0011001"}, r"columns=\{'NAME': 'environment_number'\}"),
        ({"transition_number": "0101301"}, "'3' does not follow"),
        ({"terminated": "0000001", "next_state_feature": "1235567"}, "is not the state in the episode's next row"),
    ],
)
def test_unclear_ends_are_refused(load, marks, message):
    with pytest.raises(cl.InputError, match=message):
        load(marks)
