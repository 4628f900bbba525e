"""What runs on a cluster's workers, called here as plain functions."""

import sys
from contextlib import closing

import numpy as np
import pytest
from harness import manager
from sweeps.tiny_project import outcome, write_project

import coach_lite as cl
from coach_lite.cluster.ray_workers import EnvironmentActor
from coach_lite.environments.parallel.remote import ShardRows
from coach_lite.environments.parallel.worker_payload import WorkerPayload
from coach_lite.sweeps.events import Finished
from coach_lite.sweeps.jobs import Job, Variant
from coach_lite.sweeps.launcher import Launcher
from coach_lite.sweeps.run_transfer import FileChunk, FolderReceiver


@pytest.mark.slow
def test_a_task_trains_from_the_files_that_it_is_sent_and_sends_the_run_back(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    from coach_lite.sweeps import ray_tasks

    preset = write_project(tmp_path / "project")
    files = {file.name: file.read_bytes() for file in preset.parent.iterdir()}
    job = Job(Variant(tmp_path / "absent" / preset.name, eager=True), 0, tmp_path / "remote", files)
    with closing(Launcher()) as launcher:
        monkeypatch.setattr(ray_tasks, "_launcher", lambda: launcher)
        events = list(ray_tasks._train_here(job, []))
    receiver = FolderReceiver(job.out)
    for event in events:
        if isinstance(event, FileChunk):
            receiver.add(event)
    assert isinstance(events[-1], Finished)
    (local,) = cl.sweep(preset, tmp_path / "local", 1, eager=True, quiet=True)
    assert outcome(job.out) == outcome(local.path)


def test_an_actor_steps_its_rows_as_the_main_process_would(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the actor changes both
    monkeypatch.setattr(sys, "path", list(sys.path))
    params = manager(cl.DQNAgentParameters()).env_params
    with params.build(np.random.SeedSequence(0), 2) as environments:
        shard, rows = environments._shard, ShardRows(environments.buffers, range(1, 2))
        actor = EnvironmentActor()
        actor.make({}, WorkerPayload.pack(shard.runners[0].plan), 2, range(1, 2))
        for method, arguments in [("start", ([3, 4],)), ("step", ()), ("step", ())]:
            _, remote_rows = actor.call(method, arguments, rows.read())
            getattr(shard, method)(*arguments)
            assert remote_rows == rows.read()
        actor.close()
