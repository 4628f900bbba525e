import pytest
import torch
from agents.value_probes import CARDS, built
from harness import manager, shrunk, slow_but_for, trained, weights

import coach_lite as cl
from coach_lite.compiler.rehearsal import record

HEADS = [cl.QHeadParameters, cl.CategoricalQHeadParameters, cl.QuantileRegressionQHeadParameters]
PARTS = ["dueling", "noisy", "copies", "double_q", "n_step", "prioritized"]
FAMILY = ["DQN", "DDQN", "CategoricalDQN", "QuantileRegressionDQN", "RainbowDQN", "BootstrappedDQN"]
FAMILY += ["MixedMonteCarlo", "PAL", "NStepQ", "PQN", "NEC"]


def composed(head, parts):
    agent = cl.DQNAgentParameters()
    network = agent.network_wrappers["main"]
    network.replace_mse_with_huber_loss = False
    network.heads_parameters = [head(dueling="dueling" in parts, num_output_head_copies=1 + ("copies" in parts))]
    network.learning_rate = 0.03
    agent.algorithm.double_q, agent.algorithm.n_step = "double_q" in parts, 3 if "n_step" in parts else 1
    if "noisy" in parts:
        agent.exploration = cl.ParameterNoiseParameters()
    if "prioritized" in parts:
        agent.memory = cl.PrioritizedExperienceReplayParameters()
    return shrunk(agent, width=8)


def assert_traceable(trainer):
    for step in trainer.steps.values():
        record(step, trainer.device)


@pytest.mark.parametrize("head", slow_but_for(HEADS[-1:], HEADS))
def test_all_parts_combine_with_any_head_and_each_one_counts(head):
    def outcome(parts):
        return weights(trained(manager(composed(head, parts), steps=16, heatup=8)))

    everything = outcome(PARTS)
    assert everything.isfinite().all()
    assert torch.equal(outcome(PARTS), everything)
    for left_out in PARTS:
        rest = outcome([part for part in PARTS if part != left_out])
        assert rest.isfinite().all()
        assert not torch.equal(rest, everything), left_out


@pytest.mark.parametrize("name", FAMILY)
def test_each_agent_trains_an_lstm_under_masks_in_steps_that_can_be_compiled(name, device):
    agent = getattr(cl, f"{name}AgentParameters")()
    lstm = cl.LSTMMiddlewareParameters(number_of_lstm_cells=4, sequence_length=2)
    agent.network_wrappers["main"].middleware_parameters = lstm
    shrunk(agent, width=4, batch_size=4, rollout=8)
    if name == "NEC":
        agent.algorithm.dnd_size = 50
    if name == "BootstrappedDQN":
        agent.network_wrappers["main"].heads_parameters[0].num_output_head_copies = 2
        agent.exploration.bootstrapped_data_sharing_probability = 0.5
    trainer = trained(manager(agent, CARDS, steps=24), device=device)  # the task raises on an illegal action
    trainer.metrics()  # raises unless all is finite
    recurrent = trainer.agent.q.tower.streams[0].from_hidden.weight
    assert not torch.equal(recurrent.cpu(), built(agent, CARDS).agent.q.tower.streams[0].from_hidden.weight)
    assert_traceable(trainer)


@pytest.mark.parametrize("kind", [cl.MixedMonteCarloAgentParameters, cl.PALAgentParameters, cl.NECAgentParameters])
def test_an_agent_that_needs_returns_refuses_a_memory_without_them(kind):
    with pytest.raises(cl.SettingError, match=r"memory: .*returns? of .* Use EpisodicExperienceReplayParameters"):
        built(shrunk(kind(memory=cl.PrioritizedExperienceReplayParameters())))


def test_advantage_learning_without_returns_takes_prioritised_replay():
    agent = shrunk(cl.PALAgentParameters(memory=cl.PrioritizedExperienceReplayParameters()))
    agent.algorithm.monte_carlo_mixing_rate = 0
    assert trained(manager(agent, steps=8)).metrics()["loss/q"] > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_compiled_and_eager_updates_agree_for_a_rainbow_like_agent():
    agent = composed(cl.CategoricalQHeadParameters, PARTS)
    agent.network_wrappers["main"].learning_rate = 1e-3
    agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(5)
    agent.memory.max_size = (cl.MemoryGranularity.Transitions, 60)
    notices = []
    eager = trained(manager(agent, steps=100, heatup=8))
    compiled = trained(manager(agent, steps=100, heatup=8), compiled=True, say=notices.append)
    assert not [notice for notice in notices if "slower" in notice]
    assert not torch.equal(weights(eager), weights(built(agent, "CartPole-v1")))
    torch.testing.assert_close(weights(compiled), weights(eager), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(compiled.memory.state_dict(), eager.memory.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_ensemble_solves_the_chain_on_which_epsilon_greedy_fails():
    ensemble, single = (cl.load_preset("bootstrapped_dqn") for _ in range(2))
    single.agent_params.network_wrappers["main"].heads_parameters[0].num_output_head_copies = 1
    epsilon = cl.LinearSchedule(1, 0.1, 10_000)
    single.agent_params.exploration = cl.EGreedyParameters(epsilon_schedule=epsilon, evaluation_epsilon=0)
    solved = [sum(cl.validate(preset, seed, threads=1).passed for seed in range(3)) for preset in (ensemble, single)]
    assert solved[0] >= 2
    assert solved[1] == 0
