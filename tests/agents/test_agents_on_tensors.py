import pytest
from harness import trained
from small_agents import AGENT_CASES, small_run

import coach_lite as cl


@pytest.mark.parametrize("name", AGENT_CASES)
@pytest.mark.slow
def test_every_online_agent_learns_on_a_twin_with_a_step_that_can_be_compiled(name):
    run = small_run(name)
    run.env_params = cl.TensorEnvironment(level=run.env_params.level, num_envs=2, max_episode_steps=7)
    trainer = trained(run)
    assert trainer.metrics()["updates"] > 0 and trainer.fast_path.rehearsals[-1].recording
