"""Each loss against a known answer, and memories that are filled from data."""

import math
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from harness import manager, shrunk, trained
from offline.offline_cases import offline, random_data

import coach_lite as cl
from coach_lite.acting.chosen_actions import acting, choices_in
from coach_lite.compiler.rehearsal import record
from coach_lite.data.base import DataContext
from coach_lite.data.recorder import record_steps
from coach_lite.environments.tasks.junction import Junction
from coach_lite.loop.trainer import Trainer
from coach_lite.networks.network import Pass


def ready(agent, level):
    trainer = trained(offline(agent, random_data(), level, updates=0))
    return trainer.agent, trainer.memory.sample()


@torch.no_grad()
def make_constant(head, *outputs):
    layer = [module for module in head.modules() if isinstance(module, torch.nn.Linear)][-1]
    layer.weight.zero_()
    layer.bias.copy_(torch.tensor(outputs))


def cil():
    agent = cl.CILAgentParameters()
    agent.network_wrappers["main"].heads_parameters[0].num_output_head_copies = 3
    return agent


def test_cloning_losses():
    agent, batch = ready(cl.BCAgentParameters(), "CartPole-v1")
    make_constant(agent.policy.head, math.log(0.2), math.log(0.8))
    torch.testing.assert_close(agent.losses(batch).terms["policy"], -(0.2 + 0.6 * batch.choice).log())
    agent, batch = ready(cl.BCAgentParameters(), "Pendulum-v1")
    make_constant(agent.policy.head, math.atanh(0.5))
    expected = -torch.distributions.Normal(0.5, 1).log_prob(batch.action[:, 0])
    torch.testing.assert_close(agent.losses(batch).terms["policy"], expected)


def test_each_command_has_its_own_regression():
    agent, batch = ready(cil(), Junction)
    assert [type(layer).__name__ for layer in agent.branches.head.output].count("ReLU") == 2
    for command, head in enumerate(agent.branches.members):
        make_constant(head, command / 4, -command / 4)
    expected = batch.observation["high_level_command"][:, None] * torch.tensor([0.25, -0.25])
    torch.testing.assert_close(agent.decide(Pass(batch.observation)).action, expected)
    torch.testing.assert_close(agent.losses(batch).terms["regression"], (expected - batch.action).square().sum(1))
    with pytest.raises(cl.InputError, match="each of the 3 commands"):
        ready(cl.CILAgentParameters(), Junction)


@pytest.mark.parametrize(("threshold", "best"), [(0.3, 0), (0.2, 1)])
def test_bcq_rules_out_unlikely_actions(threshold, best):
    params = cl.DDQNBCQAgentParameters()
    params.algorithm.action_drop_method_parameters.mask_out_actions_threshold = threshold
    agent, batch = ready(params, "CartPole-v1")
    make_constant(agent.imitation.head, math.log(0.8), math.log(0.2))
    make_constant(agent.q.head, 1.0, 2.0)
    make_constant(agent.target_q.head, 10.0, 5.0)
    assert (agent.decide(Pass(batch.observation)).mode() == best).all()
    torch.testing.assert_close(agent.backups(batch)[0].mean(), batch.reward + batch.discount * (10, 5)[best])
    torch.testing.assert_close(agent.losses(batch).terms["classification"], -(0.8 - 0.6 * batch.choice).log())


def test_td3_bc_loss():
    agent, batch = ready(cl.TD3BCAgentParameters(), "Pendulum-v1")
    make_constant(agent.actor.head, math.atanh(0.5))
    make_constant(agent.critic.head, -40.0)
    terms = agent.actor_losses(batch).terms
    torch.testing.assert_close(terms["cloning"], (batch.action[:, 0] - 0.5).square())
    torch.testing.assert_close(terms[agent.actor.name], torch.full_like(batch.reward, 2.5))
    (slope,) = torch.autograd.grad(terms[agent.actor.name].mean(), list(agent.critic.head.parameters())[-1])
    assert slope.item() == pytest.approx(-2.5 / 40)  # the scale is a constant to the gradient


@pytest.mark.parametrize(
    ("value", "value_loss", "weight"),
    [(1.5, 0.8 * 0.25, math.e), (3.0, 0.2 * 1, math.exp(-2)), (-98.0, 0.8 * 100**2, 20)],
)
def test_iql_losses(value, value_loss, weight):
    params = cl.IQLAgentParameters()
    params.algorithm.expectile, params.algorithm.inverse_temperature, params.algorithm.max_weight = 0.8, 2, 20
    agent, batch = ready(params, "CartPole-v1")
    heads = [*agent.critic.members, *agent.target_critic.members, agent.value.head]
    for head, output in zip(heads, (5.0, 7.0, 4.0, 2.0, value), strict=True):  # the lower target critic gives 2
        make_constant(head, output)
    make_constant(agent.policy.head, math.log(0.2), math.log(0.8))
    ended = torch.arange(len(batch.reward)) % 2 == 0
    terms = agent.losses(replace(batch, discount=0.5 * ~ended)).terms
    backup = torch.where(ended, 1, 1 + 0.5 * value)
    torch.testing.assert_close(terms[agent.critic.name], (5 - backup) ** 2 + (7 - backup) ** 2)
    torch.testing.assert_close(terms["state_value"], torch.full_like(batch.reward, value_loss))
    torch.testing.assert_close(terms["policy"], -weight * (0.2 + 0.6 * batch.choice).log())
    for network, name in {"q": agent.critic.name, "value": "state_value", "policy": "policy"}.items():
        agent.zero_grad()
        terms[name].sum().backward(retain_graph=True)
        moved = {key.split(".")[0] for key, weight in agent.online.named_parameters() if weight.grad is not None}
        assert moved == {network}


class Detour(gymnasium.Env):
    """At the start, option 0 pays 0.5 and ends. Option 1 leads on, to where option 0 pays -1 and option 1 pays 1."""

    observation_space = gymnasium.spaces.Dict(place=gymnasium.spaces.Discrete(2))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return {"place": 0}, {"action_mask": np.array([True, True, False])}

    def step(self, action):
        reward, ended = [[(0.5, True), (0.0, False)], [(-1.0, True), (1.0, True)]][self.place][action]
        self.place = 1
        return {"place": 1}, reward, ended, False, {"action_mask": np.array([True, True, False])}


@pytest.mark.slow
@pytest.mark.parametrize(("expectile", "first_action"), [(0.5, 0), (0.95, 1)])
def test_iql_takes_a_detour_that_pays_only_with_the_best_logged_action(expectile, first_action):
    """Under random actions the detour is worth about 2 * expectile - 1, against 0.5 for ending at once."""
    run = offline(cl.IQLAgentParameters(), random_data(400), Detour, updates=300, train_to_eval_ratio=1)
    run.agent_params.algorithm.expectile, run.agent_params.algorithm.rate_for_copying_weights_to_target = expectile, 1
    for network in run.agent_params.network_wrappers.values():
        network.learning_rate, network.batch_size = cl.LinearSchedule(0.02, 0), 128
    places = {"place": torch.arange(2), "action_mask": torch.tensor([[True, True, False]] * 2)}
    policy = trained(run).agent.decide(Pass(places))
    assert policy.mode().flatten().tolist() == [first_action, 1]
    assert policy.parts[0].probs()[:, 2].tolist() == [0, 0]


def test_iql_refuses_a_state_value_that_sees_the_action():
    params = cl.IQLAgentParameters()
    params.network_wrappers["value"].input_embedders_parameters["action"] = cl.InputEmbedderParameters()
    with pytest.raises(cl.SettingError, match="each need one without"):
        ready(params, "Pendulum-v1")


def test_a_critic_gets_discrete_actions_one_hot():
    agent, batch = ready(cl.IQLAgentParameters(), "Acrobot-v1")
    action_embedder = agent.critic.tower.embedders[0]
    assert torch.equal(action_embedder({"action": batch.action}), torch.eye(3)[batch.choice])


def test_balanced_replay_evens_out_rare_classes_as_the_ring_wraps(device):
    agent = shrunk(cl.DQNAgentParameters(), batch_size=600)
    agent.memory = cl.BalancedExperienceReplayParameters(
        state_key_with_the_class_index="observation", max_size=(cl.MemoryGranularity.Transitions, 60)
    )
    memory = trained(manager(agent, "FrozenLake-v1", steps=2, heatup=200), device=device).memory
    time = torch.arange(int(memory.oldest()), int(memory.now), device=device)[:, None].expand(-1, 2)
    held, batch = memory.batch(time, memory.envs).observation["observation"], memory.sample()
    classes, counts = batch.observation["observation"].unique(return_counts=True)
    assert held.unique(return_counts=True)[1].max() > 2 * 60 / len(classes)
    assert classes.tolist() == held.unique().tolist() and counts.max() - counts.min() <= 3
    assert memory.oldest() <= batch.time.min() and batch.time.max() < memory.now


OFF_POLICY = {
    "CartPole-v1": ("BC", "DDQNBCQ", "DQN", "RainbowDQN", "BootstrappedDQN", "MixedMonteCarlo", "PAL", "NEC"),
    "Pendulum-v1": ("TD3BC", "IQL", "SoftActorCritic", "NAF"),
    Junction: ("CIL",),
}


@pytest.mark.parametrize(("level", "name"), [(level, name) for level, names in OFF_POLICY.items() for name in names])
def test_off_policy_agents_learn_from_data_in_traceable_steps(level, name, device):
    agent = cil() if name == "CIL" else getattr(cl, f"{name}AgentParameters")()
    if name == "NEC":
        agent.algorithm.dnd_size = 100
    trainer = trained(offline(agent, random_data(), level, updates=4), device=device)
    metrics = trainer.metrics()
    assert metrics["updates"] == metrics["steps"] == 4
    assert all(value != 0 for name, value in metrics.items() if name.startswith("loss/"))
    record(trainer.learner.steps["update"], trainer.device)


@pytest.mark.parametrize("memory", [cl.PrioritizedExperienceReplayParameters, cl.EpisodicExperienceReplayParameters])
def test_an_online_memory_starts_with_the_data(memory, device):
    agent = shrunk(cl.DQNAgentParameters(memory=memory()), batch_size=2000)
    agent.memory.load_memory_from_file_path = dataset = random_data(100)
    run = manager(agent, steps=30, num_envs=3, max_episode_steps=15)
    data = dataset.build(DataContext(environment=run.env_params))
    states = torch.tensor(data.observation["observation"])
    successors, discounts = states.roll(-1, 0), torch.full((100,), 0.99)
    successors[data.last], discounts[data.last[data.terminated]] = (
        torch.tensor(data.final_observation["observation"]),
        0,
    )
    assert 0 < data.terminated.sum() < len(data.lengths)
    with Trainer(run, device=str(device)) as trainer:
        trainer.begin()
        batch = trainer.memory.sample()
        rows = (batch.observation["observation"].cpu()[:, None] == states).all(2).int().argmax(1)
        assert len(rows.unique()) == 100
        torch.testing.assert_close(batch.next_observation["observation"].cpu(), successors[rows])
        torch.testing.assert_close(batch.discount.cpu(), discounts[rows])
        assert batch.choice.tolist() == data.action[rows, 0].tolist()
        while not trainer.finished:
            trainer.step()
        assert int(trainer.memory.now) == 34 + 10


def test_filters_apply_to_data():
    agent = cl.SoftActorCriticAgentParameters(input_filter=cl.InputFilter())
    agent.input_filter.add_observation_filter("observation", "standard", cl.ObservationNormalizationFilter())
    agent.input_filter.add_observation_filter("observation", "stack", cl.ObservationStackingFilter(2, 0))
    agent.input_filter.add_reward_filter("standard", cl.RewardNormalizationFilter())
    run = offline(agent, random_data(400), "Pendulum-v1", updates=0)
    data, memory = random_data(400).build(DataContext(environment=run.env_params)), trained(run).memory
    batch = memory.batch(torch.arange(400)[None], memory.envs)
    standard = lambda x: torch.tensor((x - x.mean(0)) / x.std(0))  # noqa: E731
    states = standard(data.observation["observation"])
    before = states[torch.arange(400) - torch.tensor(data.ages).clamp(max=1)]
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(
        batch.observation["observation"].view(400, 2, 3), torch.stack([before, states], 1), **close
    )
    torch.testing.assert_close(batch.reward, standard(data.reward), **close)
    torch.testing.assert_close(batch.action, torch.tensor(data.action / 2).float())


def test_a_remembering_policy_is_taken_through_each_episode():
    agent = cl.DQNAgentParameters()
    agent.network_wrappers["main"].middleware_parameters = cl.LSTMMiddlewareParameters(
        number_of_lstm_cells=8, sequence_length=4
    )
    run = offline(agent, random_data(), "CartPole-v1", updates=2)
    policy = trained(run).policy
    with run.env_params.build(np.random.SeedSequence(0)) as environments:
        data = record_steps(environments, acting(policy, 1), 150, 0.5, 0)
    intended = data.all_probabilities.argmax(1)
    assert choices_in(policy, data).tolist() == intended.tolist()
    forgetful = replace(data, lengths=data.ages * 0 + 1)
    assert choices_in(policy, forgetful).tolist() != intended.tolist()
