"""Compiled runs against eager ones, on each device."""

import pytest
import torch
from harness import manager, shrunk, trained, weights
from torch.nn.utils import parameters_to_vector

import coach_lite as cl
from coach_lite.compiler.steps import record_faithfully
from coach_lite.training.trainer import Trainer


def trust_region(**head):
    agent = shrunk(cl.TrustRegionPPOAgentParameters())
    agent.network_wrappers["main"].heads_parameters[1] = cl.TrustRegionPPOHeadParameters(**head)
    agent.network_wrappers["main"].learning_rate = cl.LinearSchedule(3e-3, 1e-3)
    agent.input_filter = cl.InputFilter()
    agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
    agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())
    return agent


def with_state_between_rounds():
    entropy = cl.EntropyProjectionParameters(equality=True, target_per_dimension=1.3, decay_steps=64)
    agent = trust_region(projection=cl.WassersteinProjectionParameters(entropy=entropy))
    agent.algorithm.use_kl_regularization = True
    return agent


def dqn_with_random_layers():
    agent = shrunk(cl.DQNAgentParameters(exploration=cl.BoltzmannParameters()))
    agent.algorithm.n_step = 3
    agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(4)
    agent.network_wrappers["main"].middleware_parameters.batchnorm = True
    agent.network_wrappers["main"].middleware_parameters.dense_layer = cl.NoisyNetDense
    return agent


def recurrent_ppo():
    agent = shrunk(cl.ClippedPPOAgentParameters())
    lstm = cl.LSTMMiddlewareParameters(scheme="Empty", number_of_lstm_cells=8, sequence_length=2)
    agent.network_wrappers["main"].middleware_parameters = lstm
    return agent


RUNS = {
    "trust region": lambda: manager(trust_region(), "Pendulum-v1"),
    "entropy bound and KL penalty": lambda: manager(with_state_between_rounds(), "Pendulum-v1", steps=96),
    "dqn": lambda: manager(dqn_with_random_layers(), heatup=32),
    "td3": lambda: manager(shrunk(cl.TD3AgentParameters()), "Pendulum-v1", steps=24, heatup=32),
}
MORE_RUNS = {
    "discrete trust region": lambda: manager(trust_region()),
    "full covariance": lambda: manager(trust_region(full_covariance=True, state_dependent_std=True), "Reacher-v5"),
    "recurrent": lambda: manager(recurrent_ppo()),
    "sac": lambda: manager(shrunk(cl.SoftActorCriticAgentParameters()), "Pendulum-v1", steps=24, heatup=32),
}


def assert_agrees_with_eager(make, device):
    said = []
    eager, compiled = trained(make(), device=device), trained(make(), device=device, compiled=True, say=said.append)
    untrained = trained(make().override({"schedule_params.improve_steps": 0}), device=device)
    assert not [line for line in said if "eagerly" in line]
    moved = (weights(eager) - weights(untrained)).norm()
    assert (weights(compiled) - weights(eager)).norm() < 0.01 * moved
    for name in eager.agent.targets:
        now, mine, start = (
            parameters_to_vector(run.agent.targets[name].parameters()) for run in (eager, compiled, untrained)
        )
        assert (mine - now).norm() < 0.02 * (now - start).norm()
    assert compiled.metrics() == pytest.approx(eager.metrics(), rel=1e-2, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_compiled_and_eager_runs_agree(name, device):
    assert_agrees_with_eager(RUNS[name], device)


@pytest.mark.cuda
@pytest.mark.parametrize("name", MORE_RUNS)
def test_captured_and_eager_runs_agree(name):
    if name == "full covariance":
        pytest.importorskip("mujoco")
    assert_agrees_with_eager(MORE_RUNS[name], "cuda")


@pytest.mark.parametrize("name", [*RUNS, "discrete trust region", "recurrent", "sac"])
def test_no_step_reads_on_the_host_or_makes_a_tensor_on_the_default_device(name):
    with Trainer((RUNS | MORE_RUNS)[name]().revalidated()) as trainer:
        for step in trainer.steps.values():
            with torch.device("meta"):  # a tensor made without `device=` lands there, and the recorder refuses it
                recording = record_faithfully(step, [trainer.policy, trainer.memory, trainer.learner], trainer.device)
            assert recording.written
            assert "meta" not in recording.source


def first_updates(name, device, compiled):
    """What the compiler said, and the metrics of a shipped preset after its first updates."""
    run = cl.load_preset(name)
    if hasattr(run.env_params, "num_workers") and not isinstance(run, cl.BatchRLGraphManager):
        run.env_params.num_workers = 0
    if isinstance(heatup := run.schedule_params.heatup_steps, cl.EnvironmentSteps):
        heatup.num_steps = min(heatup.num_steps, 64)
    if hasattr(run.agent_params, "memory") and not isinstance(run, cl.BatchRLGraphManager):
        run.agent_params.memory.max_size = (cl.MemoryGranularity.Transitions, 5000)
    try:
        trainer = Trainer(run, device=device)
    except cl.InputError as error:
        if "extra" not in str(error):
            raise
        pytest.skip(str(error))
    said = []
    with trainer:
        if compiled:
            trainer.compile(said.append)
        trainer.begin()
        while trainer.counters.updates < 2:
            trainer.step()
        return said, trainer.metrics()


@pytest.mark.cuda
@pytest.mark.parametrize("name", cl.list_presets())
def test_every_preset_is_captured_and_learns_what_it_learns_eagerly(name):
    (said, captured), (_, eager) = first_updates(name, "cuda", True), first_updates(name, "cuda", False)
    assert not [line for line in said if "eagerly" in line]
    losses = [key for key in eager if key.startswith("loss/")]
    assert losses and [captured[key] for key in losses] == pytest.approx([eager[key] for key in losses], 0.05, 2e-3)
