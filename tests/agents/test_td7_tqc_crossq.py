"""The losses of TD7, TQC and CrossQ, against sb3-contrib or against plain formulas on their weights."""

import copy

import pytest
import torch
from agents.policy_tasks import close, in_order, run, small
from harness import unrehearsed
from torch import nn, tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

import coach_lite as cl

TD7, TQC, CROSSQ = cl.TD7AgentParameters, cl.TQCAgentParameters, cl.CrossQAgentParameters
PERIOD = "num_steps_between_copying_online_weights_to_target"


def after(agent, updates, episodes=((-2, 0.5, 3),)):
    with unrehearsed():
        return run(agent, steps=updates, heatup=6, actions="plane", episodes=episodes)


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


def linears(*modules):
    return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)]


def mlp(layers, activation, *inputs):
    rows = torch.cat(inputs, 1)
    for layer in layers[:-1]:
        rows = activation(layer(rows))
    return layers[-1](rows)


def unit_size(rows):
    return rows / rows.abs().mean(1, keepdim=True)


def embedding(encoder, state):
    return unit_size(mlp(linears(encoder.tower), functional.elu, state))


def td7_action(actor, encoder, state):
    own = unit_size(linears(actor.tower)[0](state))
    return mlp(linears(actor), functional.relu, own, embedding(encoder, state)).tanh()


def td7_values(critic, encoder, state, action):
    z = embedding(encoder, state)
    following = mlp(linears(encoder), functional.elu, z, action)
    owns = [unit_size(first(torch.cat([action, state], 1))) for first in linears(critic.tower)]
    twins = zip(critic.members, owns, strict=True)
    return torch.cat([mlp(linears(head), functional.elu, own, following, z) for head, own in twins], 1)


def test_td7_losses():
    trainer = after(small(TD7, learning_rate=0.02, **{PERIOD: cl.TrainingSteps(2)}), updates=10)
    agent, batch = trainer.agent, in_order(trainer.memory)
    state, successor = batch.observation["observation"], batch.next_observation["observation"]
    live, fixed, older = agent.encoder, agent.fixed_encoder, agent.older_encoder
    assert (
        len({float(parameters_to_vector(encoder.parameters()).detach().sum()) for encoder in (live, fixed, older)}) == 3
    )

    predicted = mlp(linears(live), functional.elu, embedding(live, state), batch.action)
    expected = functional.mse_loss(predicted, embedding(live, successor).detach())
    found, weights = agent.encoder_losses(batch).terms["transition"].mean(), list(live.tower.parameters())
    torch.testing.assert_close(torch.autograd.grad(found, weights), torch.autograd.grad(expected, weights))

    noise = (0.2 * seeded(torch.randn_like, batch.action)).clamp(-0.5, 0.5)
    action = (td7_action(agent.target_actor, older, successor) + noise).clamp(-1, 1)
    value = td7_values(agent.target_critic, older, successor, action).amin(1)
    low, high = value.quantile(tensor([0.2, 0.8]))
    agent.value_range.copy_(torch.stack([low, high]))
    target = (batch.reward + batch.discount * value.clamp(low, high))[:, None].expand(-1, 2)
    values, losses = td7_values(agent.critic, fixed, state, batch.action), seeded(agent.critic_losses, batch)
    close(losses.terms["td3v"], functional.huber_loss(values, target, reduction="none").sum(1))
    close(losses.priority, (values - target).abs().amax(1).clamp(min=1))
    assert losses.priority.min() == 1 < losses.priority.max()

    action = td7_action(agent.actor, fixed, state)
    close(agent.decide(cl.Pass(batch.observation)).action, action)
    expected, weights = -td7_values(agent.critic, fixed, state, action).mean(), list(agent.actor.parameters())
    found = agent.actor_losses(batch).terms["ddpg_actor"].mean()
    torch.testing.assert_close(torch.autograd.grad(found, weights), torch.autograd.grad(expected, weights))


def test_td7_moves_everything_that_is_fixed_at_one_time():
    def encoders():
        parts = agent.encoder, agent.fixed_encoder, agent.older_encoder
        return [parameters_to_vector([*part.parameters(), *part.tower.parameters()]) for part in parts]

    trainer = after(small(TD7, **{PERIOD: cl.TrainingSteps(2)}), updates=3, episodes=((-20, 0.5, 30),))
    agent, memory = trainer.agent, trainer.memory
    live, start, older = encoders()
    assert torch.equal(start, older) and not torch.equal(live, start) and agent.value_range.tolist() == [0, 0]
    memory.largest_mass.fill_(100)
    trainer.unit.learn(1)
    first, fixed, older = encoders()
    assert torch.equal(fixed, first) and torch.equal(older, start) and agent.value_range.tolist() == [-20, 30]
    assert float(memory.largest_mass) == pytest.approx(30**0.4, rel=0.02)
    trainer.unit.learn(4)
    second, fixed, older = encoders()
    assert torch.equal(fixed, second) and torch.equal(older, first)
    assert memory.sample().weight.tolist() == [1] * 16


def test_td7_copies_after_250_updates_by_default():
    learner = after(small(TD7), updates=0).learner
    assert learner.target_period.num_steps * len(learner.cycle) == 250 and learner.target_rate() == 1


@pytest.mark.parametrize(
    ("dropped", "kept"), [(0, [1, 2, 3, 3, 3, 9]), (1, [1, 2, 3, 3, 3]), (2, [1, 2, 3, 3]), (5, [1])]
)
def test_a_truncated_mixture_drops_exactly_so_many_atoms_even_among_equals(dropped, kept):
    mixture = cl.truncated_mixture([cl.Atoms(tensor([[3.0, 9, 1]])), cl.Atoms(tensor([[3.0, 2, 3]]))], dropped)
    assert sorted(mixture.locations[mixture.weights() > 0].tolist()) == kept
    close(mixture.mean(), [sum(kept) / len(kept)])


def sample(agent, observation, mode=cl.Mode.ACT):
    return seeded(agent.decide(cl.Pass(observation, mode)).sample_with_log_prob)


def test_tqc_losses_are_those_of_sb3_contrib():
    utils = pytest.importorskip("sb3_contrib.common.utils")
    trainer = after(small(TQC, learning_rate=0.05, top_quantiles_to_drop_per_net=5), updates=3)
    agent, batch = trainer.agent, in_order(trainer.memory)

    def quantiles(critic, observation, action):
        inputs = action, observation["observation"]
        return torch.stack([mlp(linears(head), functional.relu, *inputs) for head in critic.members], 1)

    temperature, (action, log_prob) = agent.actor.head.temperature(), sample(agent, batch.next_observation)
    kept = quantiles(agent.target_critic, batch.next_observation, action).flatten(1).sort().values[:, :40]
    target = batch.reward[:, None] + batch.discount[:, None] * (kept - temperature * log_prob[:, None])
    predicted = quantiles(agent.critic, batch.observation, batch.action)
    mean_loss = utils.quantile_huber_loss(predicted, target[:, None], sum_over_quantiles=False)
    close(seeded(agent.critic_losses, batch).terms[agent.critic.name].mean(), 50 * mean_loss)
    action, log_prob = sample(agent, batch.observation)
    value = quantiles(agent.critic, batch.observation, action).mean((1, 2))
    close(seeded(agent.actor_losses, batch).terms["sac_policy"], temperature * log_prob - value)


def test_crossq_losses():
    trainer = after(small(CROSSQ, learning_rate=0.05), updates=7)
    agent, batch = trainer.agent, in_order(trainer.memory)
    state, successor = batch.observation["observation"], batch.next_observation["observation"]
    norms = [layer for layer in agent.online.modules() if isinstance(layer, nn.BatchNorm1d)]
    assert [int(layer.num_batches_tracked) for layer in norms] == [2] + [7] * 6 and not agent.targets

    def plain(head):
        """During the warm-up, the critic is one with torch's batch norm."""
        layers = copy.deepcopy(head.values)
        for layer in layers:
            layer.__class__ = nn.BatchNorm1d if layer.__class__ is type(norms[0]) else layer.__class__
        return layers

    twins = [plain(head) for head in agent.critic.members]
    temperature, (action, log_prob) = agent.actor.head.temperature(), sample(agent, batch.observation, cl.Mode.LEARN)
    value = torch.cat([twin.eval()(torch.cat([action, state], 1)) for twin in twins], 1).amin((1, 2))
    close(seeded(agent.actor_losses, batch).terms["sac_policy"], temperature * log_prob - value, 1e-4)

    action, log_prob = sample(agent, batch.next_observation)
    both = torch.cat([torch.cat([batch.action, state], 1), torch.cat([action.detach(), successor], 1)])
    present, following = torch.cat([twin.train()(both) for twin in twins], 1).squeeze(2).chunk(2)
    target = batch.reward + batch.discount * (following.amin(1) - temperature * log_prob)
    expected = (present - target.detach()[:, None]).square().sum(1)
    close(found := seeded(agent.critic_losses, batch).terms["sacq"], expected, 1e-4)
    ours = torch.autograd.grad(found.mean(), list(agent.critic.head.parameters()))
    close(
        parameters_to_vector(ours),
        parameters_to_vector(torch.autograd.grad(expected.mean(), twins[0].parameters())),
        1e-4,
    )


def without_encoder():
    agent = TD7()
    agent.network_wrappers["encoder"].middleware_parameters = cl.FCMiddlewareParameters()
    return agent


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        (TQC, {"top_quantiles_to_drop_per_net": 25}, "would leave none"),
        (CROSSQ, {"rate_for_copying_weights_to_target": 0.1}, "no target network"),
        (TD7, {"clip_critic_targets": (0, 1)}, "finds the range"),
        (without_encoder, {}, "needs an 'encoder'"),
    ],
)
def test_what_cannot_work_is_refused(kind, settings, cause):
    with pytest.raises(cl.SettingError, match=cause):
        after(small(kind, **settings), updates=0)
