"""A CSV file that memory cannot hold is refused before Polars would end the process."""

import pytest

import coach_lite as cl
from coach_lite.data import csv_table, room, table
from coach_lite.data.base import DataContext
from coach_lite.off_policy_evaluation import models
from coach_lite.off_policy_evaluation.estimates import OffPolicyEvaluation
from coach_lite.resources import Room

pytest.importorskip("polars")


@pytest.fixture
def read(tmp_path):
    rows = "".join(f"{row // 10},0.5,{row % 2},1\n" for row in range(10_000))
    (tmp_path / "log.csv").write_text(f"episode_id,state_feature_0,action,reward\n{rows}")
    return lambda: cl.CsvDataset(tmp_path / "log.csv").build(DataContext())


def test_the_rows_are_weighed_against_the_free_memory(read, monkeypatch):
    monkeypatch.setattr(room, "free_memory", lambda: Room(10**7, "in this Slurm job"))
    assert len(read()) == 10_000
    monkeypatch.setattr(room, "free_memory", lambda: Room(10**5, "in this Slurm job"))
    with pytest.raises(cl.InputError, match=r"log.csv: reading its 10,000 rows needs .* in this Slurm job. Keep fewer"):
        read()


def test_a_tight_ulimit_is_refused_before_polars_starts(read, monkeypatch):
    monkeypatch.setattr(room, "address_limits", lambda: [Room(5 * 10**8, "under `ulimit -v`")])
    monkeypatch.setattr(csv_table, "import_extra", None)
    with pytest.raises(cl.InputError, match=r"0.5 GB are free under `ulimit -v`. Raise that limit"):
        read()


def test_running_out_of_memory_all_the_same_is_a_refusal(read, monkeypatch):
    def exhaust(*arguments):
        raise MemoryError

    monkeypatch.setattr(table.Table, "numbers", exhaust)
    with pytest.raises(cl.InputError, match="does not fit into memory"):
        read()


def test_the_estimators_features_are_weighed_too(read, monkeypatch):
    data = read()
    monkeypatch.setattr(models, "free_memory", lambda: Room(10**6, "in this container or job"))
    with pytest.raises(cl.InputError, match=r"from 2,000 logged steps needs .* train_to_eval_ratio"):
        OffPolicyEvaluation(*data.split(0.8), discount=0.9)
