import pytest

import coach_lite as cl


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo_trl", pytest.param("dqn_boltzmann", marks=pytest.mark.exhaustive), "sac"])
def test_a_preset_of_each_family_passes_its_mark_on_the_compiled_path(name):
    preset = cl.load_preset(name).override({"env_params.num_workers": 0})
    verdicts = (cl.validate(preset, seed, device="cpu", threads=1) for seed in range(2))
    assert any(verdict.passed for verdict in verdicts)


@pytest.mark.parametrize("name", ["ppo_trl", "dqn_boltzmann"])
def test_an_agent_that_does_not_learn_fails_its_mark(name):
    settings = {"agent_params.network_wrappers.main.learning_rate": 0, "env_params.num_workers": 0}
    settings |= {"schedule_params.steps_between_evaluation_periods": 16, "schedule_params.evaluation_steps": 1}
    verdict = cl.validate(cl.load_preset(name).override(settings | {"schedule_params.improve_steps": 160}), eager=True)
    assert verdict.best_mean is not None and not verdict.passed
