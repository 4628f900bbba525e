"""Sampling from a policy, and asking what it predicts."""

import math
import random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from harness import manager, shrunk

import coach_lite as cl
from coach_lite.acting.policy import Policy
from coach_lite.acting.trained_policy import TrainedPolicy

CARDS = "coach_lite.environments.tasks.card_picking:CardPicking"
ARM = Box(np.float32([0, -10]), np.float32([4, 10]))
SEEN = np.float32([0.3, -0.2, 0.1])
MANY = np.tile(SEEN, (20_000, 1))


class Still(gymnasium.Env):
    observation_space = Box(-1, 1, (3,))

    def __init__(self, actions):
        self.action_space = SPACES[actions]

    def reset(self, seed=None, options=None):
        return SEEN, {}

    def step(self, action):
        return SEEN, 1.0, True, False, {}


SPACES = {"arm": ARM, "three": Discrete(3), "mixed": Dict(move=ARM, pick=MultiDiscrete([2, 3]))}


def untrained(graph_manager):
    params = graph_manager.revalidated()
    return TrainedPolicy(Policy(params.agent_params, params.env_params, params.spaces()).requires_grad_(False))


def policy_of(agent, actions, **settings):
    graph_manager = manager(shrunk(agent), Still, additional_simulator_parameters={"actions": actions})
    return untrained(graph_manager.override(settings))


def fix_output(branch, *biases):
    """Make each member of the head give these numbers, whatever it sees."""
    for member, bias in zip(branch.members, biases, strict=True):
        last = [layer for layer in member.modules() if isinstance(layer, torch.nn.Linear)][-1]
        last.weight.zero_()
        last.bias.copy_(torch.tensor(bias))


def shares(actions, options):
    return np.bincount(actions, minlength=options) / len(actions)


def test_q_values_are_in_the_units_of_the_environments_reward():
    agent = cl.DQNAgentParameters(exploration=cl.EGreedyParameters(epsilon_schedule=0.3), input_filter=cl.InputFilter())
    agent.input_filter.add_reward_filter("small", cl.RewardRescaleFilter(0.1))
    policy = policy_of(agent, "three")
    fix_output(policy.module.agent.q, [1.0, 3.0, 2.0])
    found = policy.inspect(SEEN)
    assert found["q_values"] == pytest.approx([10, 30, 20]) and found["value"] == pytest.approx(30)
    assert shares(policy.act(MANY, deterministic=False), 3) == pytest.approx([0.1, 0.8, 0.1], abs=0.015)


def test_probabilities_and_a_value_learned_on_normalised_returns():
    agent = cl.ClippedPPOAgentParameters(input_filter=cl.InputFilter())
    agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())
    policy = policy_of(agent, "three")
    policy.module.input_filter.update_reward(torch.tensor([-4.0, 4.0]), torch.ones(2, dtype=torch.bool))
    fix_output(policy.module.agent.policy, np.log([0.2, 0.5, 0.3]))
    fix_output(policy.module.agent.critic, [1.5])
    found = policy.inspect(SEEN)
    assert found["probabilities"] == pytest.approx([0.2, 0.5, 0.3]) and found["value"] == pytest.approx(1.5 * 4)
    assert shares(policy.act(MANY, deterministic=False), 3) == pytest.approx([0.2, 0.5, 0.3], abs=0.015)


def test_acer_weighs_its_q_values_by_its_policy():
    policy = policy_of(cl.ACERAgentParameters(), "three")
    fix_output(policy.module.agent.policy, np.log([0.2, 0.5, 0.3]))
    fix_output(policy.module.agent.q, [1.0, 2.0, 4.0])
    found = policy.inspect(SEEN)
    assert found["q_values"] == pytest.approx([1, 2, 4]) and found["value"] == pytest.approx(2.4)


@pytest.mark.parametrize(("narrowed", "mean", "std"), [(False, [3, -2], [0.2, 1]), (True, [3.5, -1], [0.1, 0.5])])
def test_a_gaussian_is_in_the_units_of_the_action(narrowed, mean, std):
    agent = cl.ClippedPPOAgentParameters(output_filter=cl.OutputFilter())
    if narrowed:
        agent.output_filter.add_action_filter(
            "narrow", cl.BoxMasking(masked_target_space_low=[2, -5], masked_target_space_high=[4, 5])
        )
    policy = policy_of(agent, "arm", initial_std=0.1)
    fix_output(policy.module.agent.policy, [0.5, -0.2])
    found = policy.inspect(SEEN)
    assert found["mean"] == pytest.approx(mean) and found["std"] == pytest.approx(std)
    samples = policy.act(MANY, deterministic=False)
    assert samples.mean(0) == pytest.approx(mean, abs=0.03) and samples.std(0) == pytest.approx(std, rel=0.03)


def test_the_deviation_of_a_full_covariance_is_that_of_its_samples():
    policy = policy_of(cl.TrustRegionPPOAgentParameters(), "arm", initial_std=0.1, full_covariance=True)
    for weight in policy.module.agent.policy.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    assert policy.inspect(SEEN)["std"] == pytest.approx(policy.act(MANY, deterministic=False).std(0), rel=0.03)


def test_sac_gives_the_deviation_after_squashing_and_its_lower_critic():
    policy = policy_of(cl.SoftActorCriticAgentParameters(), "arm")
    fix_output(policy.module.agent.critic, [7.0], [5.0])
    found = policy.inspect(SEEN)
    assert found["value"] == 5 and found["mean"] == pytest.approx(policy.act(SEEN))
    assert found["std"] == pytest.approx(policy.act(MANY, deterministic=False).std(0), rel=0.03)


def test_the_parts_of_a_nested_action_lie_end_to_end():
    policy = policy_of(cl.ClippedPPOAgentParameters(), "mixed")
    found, samples = policy.inspect(SEEN), policy.act(MANY, deterministic=False)
    assert found["mean"] == pytest.approx(policy.act(SEEN)["move"])
    counted = [*shares(samples["pick"][:, 0], 2), *shares(samples["pick"][:, 1], 3)]
    assert found["probabilities"] == pytest.approx(counted, abs=0.015)


@pytest.mark.parametrize(
    ("exploration", "share_of_radius"),
    [
        (cl.AdditiveNoiseParameters(noise_schedule=0.05), 0.1),
        (cl.OUProcessParameters(theta=0.5, sigma=0.1, dt=1), 0.1 / math.sqrt(0.75)),
    ],
)
def test_a_deterministic_actor_samples_with_its_training_noise(exploration, share_of_radius):
    policy = policy_of(cl.DDPGAgentParameters(exploration=exploration), "arm")
    expected = share_of_radius * np.array([2, 10])
    assert policy.act(MANY, deterministic=False).std(0) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("agent", [cl.DQNAgentParameters, cl.ClippedPPOAgentParameters])
def test_masks_bind_samples_and_predictions(agent):
    policy, draws = untrained(manager(shrunk(agent()), CARDS)), np.random.default_rng(0)
    leaves, options = policy.spaces.observations, policy.spaces.actions.choices[0]
    batch = {key: np.zeros((200, *leaf.shape), leaf.stored_dtype) for key, leaf in leaves.items()}
    mask = (draws.random((200, options)) < 0.3) | np.eye(options, dtype=bool)[draws.integers(options, size=200)]
    assert mask[np.arange(200), policy.act(batch, mask, deterministic=False)].all()
    found = policy.inspect(batch, mask)
    preferences, nothing = (found["q_values"], -np.inf) if "q_values" in found else (found["probabilities"], 0)
    assert ((preferences == nothing) == ~mask).all()
    assert (preferences.argmax(1) == policy.act(batch, mask)).all()


Q, CHOICE, GAUSSIAN = {"q_values", "value"}, {"probabilities", "value"}, {"mean", "std", "value"}
KEYS = {
    **dict.fromkeys(("dqn", "c51", "qr_dqn", "rainbow", "bootstrapped_dqn", "nec", "n_step_q", "ddqn_bcq"), Q),
    **dict.fromkeys(("dqn_boltzmann", "dqn_pixels", "munchausen_dqn", "pal", "mmc", "pqn"), Q),
    **dict.fromkeys(("actor_critic", "ppo_clipped", "ppo_kl", "ppo_lstm"), CHOICE),
    **dict.fromkeys(("ppo_trl", "sac", "iql", "tqc", "crossq"), GAUSSIAN),
    **{name: {"mean", "value"} for name in ("ddpg", "td3", "td3_bc", "td7", "naf")},
    **{"acer": Q | CHOICE, "policy_gradients": {"probabilities"}, "bc": {"probabilities"}},
    **{"ppo_rnd": CHOICE, "ppo_lagrangian": GAUSSIAN},
    **{"bc_continuous": {"mean", "std"}, "dfp": {"scores"}, "cil": {"mean"}},
}


@pytest.mark.parametrize("preset", KEYS)
def test_every_agent_answers_for_one_observation_as_for_a_batch(preset):
    graph_manager = cl.load_preset(preset)
    policy = untrained(graph_manager)
    with graph_manager.env_params.build(np.random.SeedSequence(0), 1) as environments:
        space, actions = environments._env.observation_space, environments._env.action_space
    space.seed(0)
    singles = [space.sample() for _ in range(3)]
    batch = gymnasium.vector.utils.concatenate(space, singles, gymnasium.vector.utils.create_empty_array(space, 3))
    before = {name: tensor.clone() for name, tensor in policy.module.state_dict().items()}
    together = policy.inspect(batch)
    assert together.keys() == KEYS[preset]
    for row, single in enumerate(singles):
        for name, value in policy.inspect(single).items():
            assert np.shape(value) == together[name].shape[1:]
            assert value == pytest.approx(together[name][row], rel=1e-3, abs=1e-4)
    assert all(actions.contains(action) for action in policy.act(batch, deterministic=False))
    policy.reset()
    assert actions.contains(policy.act(singles[0], deterministic=False))
    assert all(torch.equal(tensor, before[name]) for name, tensor in policy.module.state_dict().items())


def test_inspecting_leaves_the_memory_of_the_episode_alone():
    agent = cl.ClippedPPOAgentParameters(input_filter=cl.InputFilter())
    agent.input_filter.add_observation_filter("observation", "stack", cl.ObservationStackingFilter(2))
    policy = policy_of(agent, "arm", middleware_parameters=cl.LSTMMiddlewareParameters(sequence_length=4))
    episode = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)
    undisturbed = [policy.act(observation) for observation in episode]
    policy.reset()
    for observation, action in zip(episode, undisturbed, strict=True):
        policy.inspect(-observation)
        assert policy.inspect(observation)["mean"] == pytest.approx(action, abs=1e-5)
        assert (policy.act(observation) == action).all()
    policy.reset()
    assert (policy.act(episode[-1]) != undisturbed[-1]).any()


@pytest.mark.parametrize("preset", ["ppo_lstm", "ppo_trl", "rainbow", "bootstrapped_dqn"])
def test_seeded_samples_repeat_and_leave_the_generators_alone(preset):
    policy = untrained(cl.load_preset(preset))
    observation = np.full(policy.spaces.observations["observation"].shape, 0.1, np.float32)

    def samples(seed):
        policy.seed(seed)
        policy.reset()
        return np.array([policy.act(observation, deterministic=False) for _ in range(60)], float)

    before = torch.get_rng_state(), random.getstate()
    first = samples(1)  # its step is recorded on the way, and replayed from then on
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]
    torch.rand(3)
    assert samples(1) == pytest.approx(first, abs=1e-5)
    assert (samples(2) != first).any() and first.std() > 0


def test_misplaced_arguments_are_explained():
    policy = policy_of(cl.DQNAgentParameters(), "three")
    with pytest.raises(cl.InputError, match="deterministic=False"):
        policy.act(SEEN, False)
    with pytest.raises(cl.InputError, match="whole number"):
        policy.seed(-1)


class Asker(cl.Callback):
    def on_start(self, run):
        self.policy, self.samples = run.policy, []

    def on_metrics(self, row):
        self.samples.append(self.policy.act(np.zeros(3), deterministic=False))
        self.found = self.policy.inspect(np.zeros(3))


def test_a_running_policy_answers_as_the_saved_one_and_leaves_training_alone(tmp_path):
    graph_manager = manager(shrunk(cl.TrustRegionPPOAgentParameters()), "Pendulum-v1", max_episode_steps=5)
    options, asker = {"eager": True, "quiet": True, "steps_between_metrics": 32}, Asker()
    cl.train(graph_manager, out=tmp_path / "asked", callbacks=[asker], **options)
    plain = cl.train(graph_manager, out=tmp_path / "plain", **options).inspect(np.zeros(3))
    saved = cl.load_policy(tmp_path / "asked").inspect(np.zeros(3))
    assert all((asker.found[name] == saved[name]).all() and (saved[name] == plain[name]).all() for name in GAUSSIAN)
    assert asker.policy.path == tmp_path / "asked"
    assert len({float(asker.policy.act(np.zeros(3), deterministic=False)[0]) for _ in range(5)}) > 1
