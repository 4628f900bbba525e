"""Runs that an earlier version wrote must keep opening.

Before a release, `PYTHONPATH=tests python tests/storage/test_storage_stored_runs.py` writes them anew. After it, leave
them as they are: a failure here means that users' runs would break too.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from storage_cases import rows, tiny, train

import coach_lite as cl

STORED = Path(__file__).parent / "stored_runs"


def ppo(steps):
    agent = cl.ClippedPPOAgentParameters()
    agent.input_filter = cl.InputFilter()
    agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
    return tiny(agent, "Pendulum-v1", steps)


def dqn(steps):
    return tiny(steps=steps)


def actions(run):
    policy = cl.load_policy(run)
    size = policy.spaces.observations["observation"].size
    return policy.act(np.sin(np.arange(8 * size)).reshape(8, size)).tolist()


@pytest.mark.parametrize("make", [ppo, dqn])
def test_a_stored_run_acts_evaluates_and_resumes(make, tmp_path):
    run = shutil.copytree(STORED / make.__name__, tmp_path / "run")
    np.testing.assert_allclose(actions(run), json.loads((run / "actions.json").read_text()), atol=1e-5)
    result, before = json.loads((run / "result.json").read_text()), rows(run)
    assert cl.evaluate(run)["evaluation_return"] == pytest.approx(result["evaluation_return"], rel=1e-4)
    assert cl.evaluate(run, checkpoint="best")["checkpoint"].startswith("best")
    resumed = train(make(128), run, resume=True)
    assert resumed.said("Resuming at step 80") and resumed.result["updates"] > result["updates"]
    assert [row["steps"] for row in rows(run)[: len(before) - 1]] == [row["steps"] for row in before[:-1]]


if __name__ == "__main__":
    for make in (ppo, dqn):
        shutil.rmtree(path := STORED / make.__name__, ignore_errors=True)
        train(make(80), path)
        (path / ".lock").unlink(missing_ok=True)
        (path / "actions.json").write_text(json.dumps(actions(path)))
