"""Compiled runs against eager ones, on each device."""

import pytest
import torch
from harness import manager, shrunk, slow_but_for, trained, weights
from torch.nn.utils import parameters_to_vector

import coach_lite as cl
from coach_lite.compiler import verification
from coach_lite.compiler.rehearsal import record
from coach_lite.loop.trainer import Trainer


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


def td7_with_frequent_copies():
    agent = shrunk(cl.TD7AgentParameters())
    agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(3)
    return agent


def crossq_with_a_short_warmup():
    agent = shrunk(cl.CrossQAgentParameters())
    for _, part in agent.walk():
        if isinstance(part, cl.BatchRenorm):
            part.warmup_batches = 4
        if isinstance(part, cl.NetworkParameters):
            part.optimizer_epsilon = 1e-4  # batch statistics cancel some gradients, and leave only their rounding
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
    "td7": lambda: manager(td7_with_frequent_copies(), "Pendulum-v1", steps=24, heatup=32),
    "crossq": lambda: manager(crossq_with_a_short_warmup(), "Pendulum-v1", steps=24, heatup=32),
}
RUNS_IN_CI = ("dqn",)
MORE_RUNS = {
    "discrete trust region": lambda: manager(trust_region()),
    "full covariance": lambda: manager(trust_region(full_covariance=True, state_dependent_std=True), "Reacher-v5"),
    "recurrent": lambda: manager(recurrent_ppo()),
    "sac": lambda: manager(shrunk(cl.SoftActorCriticAgentParameters()), "Pendulum-v1", steps=24, heatup=32),
}
QUICK_RUNS = {*RUNS, *MORE_RUNS} - {"td7", "crossq"}


def assert_agrees_with_eager(make, device):
    said = []
    eager, compiled = trained(make(), device=device), trained(make(), device=device, compiled=True, say=said.append)
    untrained = trained(make().override({"schedule_params.improve_steps": 0}), device=device)
    assert not [line for line in said if "slower" in line]
    moved = (weights(eager) - weights(untrained)).norm()
    assert (weights(compiled) - weights(eager)).norm() < 0.01 * moved
    for name in eager.agent.targets:
        now, mine, start = (
            parameters_to_vector(run.agent.targets[name].parameters()) for run in (eager, compiled, untrained)
        )
        assert (mine - now).norm() < 0.02 * (now - start).norm()
    assert compiled.metrics() == pytest.approx(eager.metrics(), rel=1e-2, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in RUNS_IN_CI else pytest.mark.exhaustive_on_cpu) for name in RUNS]
)
def test_compiled_and_eager_runs_agree(name, device):
    assert_agrees_with_eager(RUNS[name], device)


@pytest.mark.cuda
@pytest.mark.parametrize("name", MORE_RUNS)
def test_captured_and_eager_runs_agree(name):
    if name == "full covariance":
        pytest.importorskip("mujoco")
    assert_agrees_with_eager(MORE_RUNS[name], "cuda")


@pytest.mark.parametrize("name", slow_but_for(QUICK_RUNS, [*RUNS, "discrete trust region", "recurrent", "sac"]))
def test_no_step_reads_on_the_host_or_makes_a_tensor_on_the_default_device(name):
    with Trainer((RUNS | MORE_RUNS)[name]().revalidated()) as trainer:
        for step in trainer.steps.values():
            with torch.device("meta"):  # a tensor made without `device=` lands there, and the recorder refuses it
                recording = record(step, trainer.device)
            assert recording.written
            assert "meta" not in recording.source


def first_round(name, device, compiled, kind="compiled_steps"):
    """The buffers of a shipped preset before and after its first round of updates, and its metrics."""
    run = cl.load_preset(name)
    if hasattr(run.env_params, "num_workers") and not isinstance(run, cl.BatchRLGraphManager):
        run.env_params.num_workers = 0
    if isinstance(heatup := run.schedule_params.heatup_steps, cl.EnvironmentSteps):
        heatup.num_steps = min(heatup.num_steps, 64)
    for agent in run.learners().values():
        if hasattr(agent, "memory") and not isinstance(run, cl.BatchRLGraphManager):
            agent.memory.max_size = (cl.MemoryGranularity.Transitions, 5000)
        if isinstance(agent, cl.ClippedPPOAgentParameters | cl.TrustRegionPPOAgentParameters):
            # Within a hundred steps, MuJoCo's contacts turn an action's rounding error into another trajectory.
            agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(256)
        if isinstance(agent, cl.CrossQAgentParameters):
            # Normalisation leaves some biases a gradient that is only rounding, which a tiny epsilon makes a full step.
            for network in agent.network_wrappers.values():
                network.optimizer_epsilon = 1e-5
    try:
        trainer = Trainer(run, device=device, threads=1)
    except cl.InputError as error:
        if "extra" not in str(error) and "No module named 'minigrid'" not in str(error):
            raise
        pytest.skip(str(error))
    said = []
    with trainer:
        if compiled:
            trainer.compile(said.append)
        trainer.begin()
        before = buffers_of(trainer)
        units = trainer.units.values()
        while any(unit.counters.updates < len(unit.learner.cycle) for unit in units):
            trainer.step()
        for unit in units:
            assert set(getattr(unit.fast_path, kind)) == (set(unit.steps) if compiled else set()), said
        return before, buffers_of(trainer), trainer.metrics()


def buffers_of(trainer):
    """Every tensor that a checkpoint holds, but for the rounding errors that normalisation keeps."""
    arrays = {name: array for name, array in trainer.state()[1].items() if not name.startswith("environments/")}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for name, policy in trainer.policies.items():
        tensors |= policy.state_dict(prefix=f"{name}/")
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith("moments.remainder")}
    return {name: tensor.to("cpu", torch.float64, copy=True) for name, tensor in tensors.items()}


# One preset for each agent, memory and kind of head. The others differ from these in sizes and rates.
AGENTS = [
    *("ppo_trl", "ppo_kl", "ppo_lstm_masked", "policy_gradients", "actor_critic", "acer", "n_step_q"),
    *("rainbow", "qr_dqn", "bootstrapped_dqn", "dqn_hindsight", "pal", "mmc", "nec", "dfp", "dqn_boltzmann"),
    *("ddpg", "td3", "sac", "naf", "bc", "cil", "ddqn_bcq", "td3_bc", "munchausen_dqn"),
    *("pqn", "iql"),
    *("ppo_rnd", "ppo_lagrangian"),
    *("td7", "tqc", "crossq", "wolpertinger"),
    *("foraging_qmix", "hac"),
]
IN_CI = ("ppo_trl",)


@pytest.mark.parametrize("name", slow_but_for(["rainbow", "nec", "dqn_hindsight"], [*AGENTS, "mujoco_td7"]))
def test_the_values_of_a_trial_keep_every_agents_indices_in_range(name, replays, monkeypatch):
    """On a GPU, an index out of range would end the process."""
    trials, trial = [], verification._trial
    monkeypatch.setattr(verification, "_trial", lambda *args, **more: trials.append(more) or trial(*args, **more))
    first_round(name, "cpu", compiled=True)
    assert trials == [{}] * len(replays)


def test_those_presets_cover_every_shipped_agent():
    def agents(names):
        return {agent.component() for name in names for agent in cl.load_preset(name).learners().values()}

    assert agents(AGENTS) == agents(cl.list_presets())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device"),
    [
        *(pytest.param(name, "cpu", marks=() if name in IN_CI else pytest.mark.exhaustive) for name in AGENTS),
        *(pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in cl.list_presets()),
    ],
)
def test_a_whole_round_leaves_every_buffer_as_an_eager_round_does(name, device):
    (before, eager, metrics), (_, compiled, compiled_metrics) = (first_round(name, device, c) for c in (False, True))
    for key, expected in eager.items():
        start = before[key] if before[key].shape == expected.shape else 0
        moved, error = ((expected - other).nan_to_num().norm() for other in (start, compiled[key]))
        assert error <= 0.05 * moved + 1e-6, key
    losses = [key for key in metrics if "loss/" in key]
    assert losses
    assert [compiled_metrics[key] for key in losses] == pytest.approx([metrics[key] for key in losses], 0.05, 2e-3)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", AGENTS)
def test_a_replayed_round_leaves_every_buffer_exactly_as_an_eager_round_does(name, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    eager, replayed = (first_round(name, "cpu", compiled, kind="fast_steps")[1] for compiled in (False, True))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0, equal_nan=True)
