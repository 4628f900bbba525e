"""Every kind of space through whole runs, and the choices that a preset makes for each key."""

import numpy as np
import pytest
import torch
from environments.scripted import Masked, stepped
from gymnasium import spaces
from harness import trained, weights
from loop.playing import begun, evaluated, filtered, history, played, run_of, small
from loop.small_worlds import Everything, Mirror, Sampled

import coach_lite as cl
from coach_lite.compiler.rehearsal import record
from coach_lite.functional.batches import STATE
from coach_lite.networks.network import Pass

DQN, PPO = cl.DQNAgentParameters, cl.ClippedPPOAgentParameters
CONTINUOUS = [cl.DDPGAgentParameters, cl.TD3AgentParameters, cl.SoftActorCriticAgentParameters]
POLICY_GRADIENTS = [PPO, cl.PPOAgentParameters, cl.TrustRegionPPOAgentParameters, cl.ActorCriticAgentParameters]
OBSERVATIONS = {
    "scalar": spaces.Box(0, 1, ()),
    "float64 matrix": spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    "float16 in four axes": spaces.Box(0, 1, (2, 1, 2, 2), np.float16),
    "int16": spaces.Box(-5, 5, (3,), np.int16),
    "uint32": spaces.Box(0, 9, (3,), np.uint32),
    "bool grid": spaces.Box(0, 1, (10, 10, 4), bool),
    "small image": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "image": spaces.Box(0, 255, (36, 36, 3), np.uint8),
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[5, -2], [0, 1]]),
    "multi-binary": spaces.MultiBinary([2, 2]),
}
NESTED = spaces.Dict(all=spaces.Dict(OBSERVATIONS), pair=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]))
BOX = spaces.Box(np.float32([[-1, 100], [0, 3]]), np.float32([[1, 200], [0.1, 3]]))
ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "box": BOX,
    "scalar": spaces.Box(0, 1, ()),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "multi-discrete": spaces.MultiDiscrete([2, 3], start=[5, -2]),
    "multi-binary": spaces.MultiBinary(3),
    "mixed": spaces.Dict(z=BOX, a=spaces.Tuple([spaces.Discrete(2, start=4), spaces.MultiBinary(2)])),
}


def sampled(observations=OBSERVATIONS["int16"], actions=ACTIONS["discrete"]):
    return stepped("in_process", Sampled, {"observations": observations, "actions": actions})


def assert_learns(agent, env_params):
    """Train for one round, in which every weight matrix must get a gradient, and then evaluate."""
    trainer = played(agent, env_params, *((16,) if agent.component().on_policy else (8, 12)))
    assert trainer.counters.updates
    for optimizer in trainer.learner.optimizers.values():
        moments = optimizer.second_moment.split([weight.numel() for weight in optimizer.weights])
        assert all(moment.any() for moment, weight in zip(moments, optimizer.weights, strict=True) if weight.dim() > 1)
    assert weights(trainer).isfinite().all()
    assert not evaluated(trainer).capped
    return trainer


def by_default(kind):
    """Default networks and exploration. Only the amounts of experience are made small."""
    agent = kind()
    for network in agent.network_wrappers.values():
        network.batch_size = 16
    if hasattr(agent, "memory"):
        agent.memory.max_size = ("Transitions", 100)
    else:
        agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(16)
        agent.algorithm.optimization_epochs = 1
    return agent


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_each_observation_space_with_default_settings(name):
    assert_learns(by_default(DQN), sampled(OBSERVATIONS[name]))


@pytest.mark.parametrize("kind", [DQN, PPO, *CONTINUOUS])
def test_all_observation_spaces_nested_with_default_settings(kind):
    assert_learns(by_default(kind), sampled(NESTED, ACTIONS["discrete" if kind is DQN else "box"]))


@pytest.mark.parametrize("kind", POLICY_GRADIENTS)
@pytest.mark.parametrize("name", ACTIONS)
def test_each_action_space_with_policy_gradients(name, kind):
    assert_learns(small(kind), sampled(actions=ACTIONS[name]))


@pytest.mark.parametrize("kind", [DQN, *POLICY_GRADIENTS])
def test_an_lstm_trains_on_everything_at_once(kind):
    assert_learns(everything(kind), stepped("in_process", Everything))


def everything(kind):
    agent = small(kind, lstm=True, input_filter=filtered(stack=cl.ObservationStackingFilter(2, 0)))
    agent.pre_network_filter = filtered("desired_goal", clip=cl.ObservationClippingFilter(-1, 5))
    for network in agent.network_wrappers.values():
        convolution = cl.InputEmbedderParameters(scheme=[cl.Conv2d(4, 4, 4)])
        network.input_embedders_parameters["camera"] = convolution
    if kind is DQN:
        agent.algorithm.n_step = 2
        agent.memory = cl.EpisodicHindsightExperienceReplayParameters(max_size=("Transitions", 100))
    return agent


def test_evaluation_sees_the_stacks_and_states_that_training_sees():
    with begun(run_of(everything(PPO), stepped("in_process", Everything), 99)) as trainer:
        policy, staging, state = trainer.policy, trainer.collector.staging, trainer.policy.initial_state(2)
        for _ in range(7):
            seen = trainer.memory.current()
            _, state = policy(staging.observation, state)
            trainer.step()
            assert torch.equal(state["frames/camera"], seen["camera"])
            torch.testing.assert_close(state[STATE], trainer.collector.actor.next_state)
            for rows in state.values():
                rows[staging.terminated | staging.truncated] = 0


def test_everything_at_once_can_be_traced():
    trainer = played(everything(DQN), stepped("in_process", Everything), heatup=12)
    for step in trainer.steps.values():
        assert record(step, trainer.device).inputs


@pytest.mark.slow
@pytest.mark.exhaustive_on_cpu
@pytest.mark.parametrize("kind", [DQN, cl.TrustRegionPPOAgentParameters])
def test_everything_at_once_compiles_and_agrees_with_eager(kind, device, monkeypatch):
    monkeypatch.setattr("coach_lite.memories.frames._CHEAP_BYTES", 0)
    said, heatup = [], 20 * (kind is DQN)
    untrained, eager, compiled = (
        trained(
            run_of(everything(kind), stepped("in_process", Everything), steps, heatup), 0, device, fast, said.append
        )
        for steps, fast in [(0, False), (64, False), (64, True)]
    )
    assert not [line for line in said if "slower" in line]
    assert (weights(compiled) - weights(eager)).norm() < 0.01 * (weights(eager) - weights(untrained)).norm()


DISCRETE = "DQN DDQN CategoricalDQN QuantileRegressionDQN RainbowDQN BootstrappedDQN MixedMonteCarlo PAL NStepQ PQN"
DISCRETE += " ClippedPPO PPO TrustRegionPPO ActorCritic PolicyGradients ACER"


@pytest.mark.parametrize("name", [*DISCRETE.split(), "NEC", "DFP"])
def test_every_discrete_agent_obeys_masks(name):
    kind = getattr(cl, f"{name}AgentParameters")
    agent = small(kind, lstm=name in DISCRETE.split())
    if name == "ACER":
        agent.algorithm.num_steps_between_gradient_updates = 2
    if name == "DFP":
        agent.algorithm.use_accumulated_reward_as_measurement, agent.algorithm.goal_vector = True, [1]
    trainer = played(agent, stepped("in_process", Masked), 32)
    assert trainer.counters.updates
    assert weights(trainer).isfinite().all()
    assert evaluated(trainer).returns == [3, 3]


@pytest.mark.parametrize("name", ["Boltzmann", "ParameterNoise", "Greedy", "Bootstrapped", "UCB"])
def test_each_exploration_policy_obeys_masks(name):
    kind = cl.BootstrappedDQNAgentParameters if name in ("Bootstrapped", "UCB") else DQN
    trainer = played(small(kind, exploration=getattr(cl, f"{name}Parameters")()), stepped("in_process", Masked), 24)
    assert history(trainer.memory).choice.tolist() == [0, 1, 2] * 4
    assert evaluated(trainer).returns == [3, 3]


@pytest.mark.parametrize("kind", [cl.PPOAgentParameters, cl.TD3AgentParameters])
def test_a_key_for_the_critic_only(kind):
    agent = small(kind)
    agent.network_wrappers["actor"].input_embedders_parameters["secret"] = None
    observations = spaces.Dict(seen=spaces.Box(0, 1, (2,)), secret=spaces.Box(0, 1, (3,)))
    trainer = assert_learns(agent, sampled(observations, BOX))
    rows = {"seen": torch.ones(2, 2), "secret": torch.rand(2, 3)}
    actions, _ = trainer.policy(rows, {})
    values = Pass(rows | {"action": torch.zeros(2, 4)})(trainer.agent.critic)[0].mean()
    assert torch.equal(actions[0], actions[1])
    assert values[0] != values[1]


@pytest.mark.parametrize("kind", CONTINUOUS)
@pytest.mark.parametrize("bound", [np.inf, float(np.finfo(np.float32).max)])
def test_squashing_agents_refuse_unbounded_actions(kind, bound):
    with pytest.raises(cl.InputError, match="needs a Box with finite bounds"):
        played(small(kind), stepped("in_process", Mirror, {"low": [-bound], "high": [bound]}))


def image_agent(**settings):
    agent = small(DQN)
    embedder = cl.InputEmbedderParameters(scheme=[cl.Conv2d(2, 3, 1)], **settings)
    agent.network_wrappers["main"].input_embedders_parameters = {"observation": embedder}
    return agent


@pytest.mark.parametrize("shape", [(7, 7, 12), (16, 10, 10), (3, 3, 3)])
@pytest.mark.parametrize(("dtype", "lit"), [(np.uint8, 255), (np.float32, 1), (bool, 1)])
def test_an_ambiguous_image_needs_its_layout_and_is_scaled_once(shape, dtype, lit):
    env_params = sampled(spaces.Box(0, lit, shape, dtype))
    with pytest.raises(cl.InputError, match=r"image_layout: .* does not say which axis holds the channels"):
        played(image_agent(), env_params)
    for layout, place in ("channels_first", [0, 0, 1, 2]), ("channels_last", [0, 2, 0, 1]):
        trainer, received = played(image_agent(image_layout=layout), env_params), []
        image = torch.zeros_like(trainer.memory.current()["observation"][:1])
        image[0, 0, 1, 2] = lit
        embedder = trainer.agent.networks["main"].towers[0].embedders[0]
        embedder.stacks[0].register_forward_pre_hook(lambda _, inputs, received=received: received.extend(inputs))
        embedder({"observation": image})
        assert (received[0].nonzero().tolist(), received[0].sum(), image.numpy().dtype) == ([place], 1, dtype)


def embedded(scheme, side):
    leaves = {"observation": cl.Leaf.box((4, side, side), np.uint8, 0, 255)}
    embedder = cl.InputEmbedderParameters(scheme=scheme).build(leaves, None)
    return embedder({"observation": torch.zeros(1, 4, side, side, dtype=torch.uint8)}).shape[1]


def test_image_schemes():
    assert [embedded("Shallow", 84), embedded("Medium", 84), embedded("Deep", 125)] == [32 * 82**2, 64 * 7**2, 256 * 9]
    assert embedded("Medium", 35) == 256  # too small to convolve, so it takes the dense layers
    with pytest.raises(cl.InputError, match="Deep needs an image of at least 93x93"):
        embedded("Deep", 84)


def test_the_lstm_equals_torchs():
    lstm = cl.LSTMMiddlewareParameters(scheme="Empty", number_of_lstm_cells=5).build(3, None)
    reference = torch.nn.LSTM(3, 5, bias=False)
    reference.weight_ih_l0, reference.weight_hh_l0 = lstm.from_input.weight, lstm.from_hidden.weight
    features, stored = torch.randn(6, 2, 3), torch.randn(6, 2, 10)
    output, _ = lstm.unroll(features.flatten(0, 1), stored, torch.zeros(6, 2, dtype=torch.bool))
    expected, _ = reference(features, tuple(part.contiguous() for part in stored[:1].chunk(2, -1)))
    torch.testing.assert_close(output, expected.flatten(0, 1))
