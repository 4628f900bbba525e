"""A run stores only a checksum of a DataFrame, and notices when it is given another."""

import json

import pytest
from offline.offline_cases import offline
from typer.testing import CliRunner

import coach_lite as cl
from coach_lite.cli import app
from coach_lite.parameters import as_json

pl, pd = pytest.importorskip("polars"), pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

QUICK = {"eager": True, "quiet": True, "threads": 1}


def log(reward=1.0):
    steps = range(60)
    columns = {"obs": [[step % 3, 0.5] for step in steps], "action": [step % 2 for step in steps], "reward": reward}
    return pd.DataFrame(columns | {"terminated": [step % 3 == 2 for step in steps], "action_probability": 0.5})


def cloning(frame, **settings):
    return offline(cl.BCAgentParameters(), cl.TableDataset(frame), updates=2, **settings)


def test_the_checksum_follows_the_columns_that_are_read():
    def stored(frame):
        return as_json(cl.TableDataset(frame))

    assert stored(log()) == stored(pl.from_pandas(log())) == stored(log().assign(loaded_at=pd.Timestamp.now()))
    one_entry, names = log(), [log().assign(episode_id=name) for name in "ab"]
    one_entry.at[31, "obs"] = [1, 0.25]
    assert len({json.dumps(stored(frame)) for frame in (log(), log(2.0), one_entry, *names)}) == 5


def test_a_run_opens_without_its_frame_and_resumes_only_with_the_same(tmp_path):
    run = cl.train(cloning(log(), train_to_eval_ratio=1), out=tmp_path / "run", **QUICK).path
    assert cl.load_policy(run).act([0, 0.5]) in (0, 1)
    with pytest.raises(cl.InputError, match=r"DataFrame of 60 rows .* settings=\{'source': frame\}"):
        cl.resume(run, 4, quiet=True)
    with pytest.raises(cl.InputError, match=r"load_memory_from_file_path\.source.*checksum"):
        cl.resume(run, 4, settings={"source": log(2.0)}, quiet=True)
    assert cl.resume(run, 4, settings={"source": log()}, quiet=True)["steps"] == 4
    assert cl.train(cloning(log(), train_to_eval_ratio=1), steps=6, out=run, resume=True, **QUICK).result["steps"] == 6


@pytest.mark.slow
def test_estimates_take_frames_and_parquet(tmp_path):
    result = cloning(log()).improve(tmp_path / "run", **QUICK)
    assert cl.estimate(tmp_path / "run", log())["estimates"] == result["off_policy_evaluation"]["estimates"]
    (tmp_path / "parts").mkdir()
    log().to_parquet(tmp_path / "parts/log.parquet")
    for data in ("parts", "parts/log.parquet"):
        output = CliRunner().invoke(app, ["estimate", str(tmp_path / "run"), str(tmp_path / data), "--json"]).output
        assert json.loads(output)["estimates"] == result["off_policy_evaluation"]["estimates"]


@pytest.mark.slow
def test_estimates_read_a_table_as_the_run_did(tmp_path):
    frame = log().rename(columns={"reward": "type", "terminated": "done"})
    dataset = cl.TableDataset(frame, columns={"type": "reward"}, max_episode_steps=3)
    result = offline(cl.BCAgentParameters(), dataset, updates=2).improve(tmp_path, **QUICK)
    again = cl.estimate(tmp_path, frame)
    assert again["estimates"] == result["off_policy_evaluation"]["estimates"]
    assert "the run's own max_episode_steps and columns" in again["notes"][0]
    assert cl.estimate(tmp_path, log().assign(episode_id=pd.RangeIndex(60) // 3))["episodes"] == 4


@pytest.mark.slow
def test_a_sweep_takes_the_frame_to_its_runs_and_refuses_another(tmp_path):
    options = {"seeds": 1, "cores": 1, "eager": True, "quiet": True}
    (run,) = cl.sweep(cloning(log(), train_to_eval_ratio=1), tmp_path, **options)
    assert run.result["steps"] == 2
    with pytest.raises(cl.InputError, match="checksum"):
        cl.sweep(cloning(log(2.0), train_to_eval_ratio=1), tmp_path, **options)
