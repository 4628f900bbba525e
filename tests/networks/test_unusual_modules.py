"""Modules that keep their tensors in unusual ways train, and are copied and stored, like any other."""

import pytest
import torch
from harness import trained, weights
from module_cases import embedding, modules_of, run_with
from torch import nn

import coach_lite as cl
from coach_lite.errors import InputError
from coach_lite.networks.optimizers import make_optimizer
from coach_lite.networks.targets import target_copy

QUIET = {"eager": True, "quiet": True, "device": "cpu", "threads": 1}
PRETRAINED = nn.Linear(4, 4)

pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit.script).*deprecated")
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


def script(module):
    return torch.jit.script(module)


class Start(cl.Callback):
    def __init__(self, action=lambda online: None):
        self.action = action

    def on_start(self, run):
        self.agent = run.trainer.agent
        self.action(self.agent.online)


def dqn(module, kind="vector", **arguments):
    return run_with("DQN", embedding(module, **arguments), kind)


def on_a_global(shape):
    return nn.Sequential(PRETRAINED, nn.Linear(4, 4))


def test_a_run_leaves_a_global_module_alone_so_the_next_starts_from_the_same_weights():
    before = PRETRAINED.weight.clone()
    first, second = (weights(trained(dqn(on_a_global))) for _ in range(2))
    assert torch.equal(PRETRAINED.weight, before)
    assert torch.equal(first, second)


class Projection(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.plain, self.cache = torch.randn(4, 4), torch.zeros(1)
        self.register_buffer("hidden", torch.randn(4, 4), persistent=False)

    def forward(self, rows):
        self.cache = rows @ self.plain
        return self.cache @ self.hidden


def test_random_constants_come_along_with_the_weights_that_were_learned_on_them(tmp_path):
    first, second = Start(), Start()
    dqn(Projection).improve(tmp_path / "first", callbacks=[first], **QUIET)
    dqn(Projection).improve(tmp_path / "second", seed=1, start_from=tmp_path / "first", callbacks=[second], **QUIET)
    rows = torch.randn(3, 4)
    expected = modules_of(first.agent.online, Projection)[0](rows)
    for network in (second.agent.online, second.agent.targets):
        assert torch.equal(modules_of(network, Projection)[0](rows), expected)


class Noted(nn.Linear):
    def __init__(self, shape, storable=True):
        super().__init__(4, 4)
        self.note = {"version": (1, 2) if storable else torch.ones(2)}

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, note):
        self.note = note


def test_extra_state_is_saved_and_restored(tmp_path):
    writer = Start(lambda online: modules_of(online, Noted)[0].set_extra_state({"version": (3, 4)}))
    dqn(Noted).improve(tmp_path / "run", callbacks=[writer], **QUIET)
    resumed, begun = Start(), Start()
    dqn(Noted).override(steps=24).improve(tmp_path / "run", resume=True, callbacks=[resumed], **QUIET)
    dqn(Noted).improve(tmp_path / "next", start_from=tmp_path / "run", callbacks=[begun], **QUIET)
    for reader in (resumed, begun):
        assert modules_of(reader.agent.online, Noted)[0].note == {"version": (3, 4)}


def test_extra_state_that_cannot_be_stored_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="get_extra_state"):
        dqn(Noted, storable=False).improve(tmp_path / "run", **QUIET)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, pytest.param(script, marks=needs_torchscript)])
def test_a_target_copies_layers_that_deepcopy_cannot(wrap):
    online, rows = nn.Sequential(wrap(nn.Linear(4, 4))), torch.randn(3, 4)
    target, expected = target_copy(online), online(rows)
    for weight in online.parameters():
        assert weight.requires_grad
        weight.detach().add_(1)
    assert torch.equal(target(rows), expected)
    assert not target(rows).requires_grad


def scripted(shape):
    return script(nn.Linear(4, 4))


def plain(shape):
    return nn.Linear(4, 4)


@needs_torchscript
def test_a_scripted_module_learns_as_the_plain_one_does():
    torch.testing.assert_close(weights(trained(dqn(scripted))), weights(trained(dqn(plain))))


def table(shape, sparse):
    return nn.Embedding(11, 2, sparse=sparse)


def test_a_sparse_embedding_learns_as_a_dense_one_does():
    assert torch.equal(*(weights(trained(dqn(table, "tokens", sparse=sparse))) for sparse in (True, False)))


def test_complex_weights_move_as_in_torchs_adam():
    ours, theirs = (nn.Linear(3, 2, bias=False, dtype=torch.cfloat) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimizer = make_optimizer(cl.NetworkParameters(learning_rate=0.1), ours)
    reference = torch.optim.Adam(theirs.parameters(), 0.1, (0.9, 0.99), 1e-4)
    for _ in range(3):
        theirs.weight.grad = torch.randn_like(theirs.weight)
        optimizer.step([theirs.weight.grad.conj().resolve_conj().conj()])  # autograd may give a conjugate view
        reference.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


class Taught(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.student, self.teacher = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, rows):
        if self.training and not self.teacher.weight.requires_grad:
            self.teacher.weight.data = self.teacher.weight.data.lerp(self.student.weight.data, 0.5)
        return self.student(rows) + self.teacher(rows)


def test_a_frozen_teacher_may_be_assigned_through_data_and_its_target_follows(tmp_path):
    run = dqn(Taught).override({"rate_for_copying_weights_to_target": 1.0})
    start = Start(lambda online: modules_of(online, Taught)[0].teacher.requires_grad_(False))
    run.improve(tmp_path, callbacks=[start], **QUIET)
    online, target = (modules_of(network, Taught)[0] for network in (start.agent.online, start.agent.targets))
    torch.testing.assert_close(target.teacher.weight, online.teacher.weight)


def spectral(shape):
    return nn.utils.spectral_norm(nn.Linear(4, 4))


def test_ppo_names_the_layer_whose_state_changes_while_it_learns():
    with pytest.raises(InputError, match=r"keeps changing \S*module.weight_u"):
        trained(run_with("ClippedPPO", embedding(spectral), "vector"))


@needs_torchscript
def test_a_frozen_scripted_module_has_no_target_copy():
    online = nn.Sequential(script(nn.Linear(4, 4).requires_grad_(False)))
    assert target_copy(online)[0].weight is online[0].weight


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.top, taps = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Linear(4, 4), {}
        self.taps, self.finish = taps, lambda rows: self.top(rows)
        self.body[0].register_forward_hook(lambda layer, given, output: taps.update(first=output))

    def forward(self, rows):
        return self.finish(self.body(rows) + self.taps["first"])


class Listed(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.top = nn.Linear(4, 4)
        self.stages = container([lambda rows: self.top(rows)])

    def forward(self, rows):
        return self.stages[0](rows)


@pytest.mark.parametrize("container", [list, tuple, lambda stages: dict(enumerate(stages))])
def test_lambdas_in_a_container_act_on_the_network_that_holds_them(container):
    online, rows = Listed(container), torch.randn(3, 4)
    target, expected = target_copy(online), online(rows)
    online.top.bias.detach().add_(1)
    assert torch.equal(target(rows), expected)
    torch.testing.assert_close(online(rows), expected + 1)


def test_the_hooks_and_lambdas_of_a_target_act_on_the_target():
    online, rows = Tapped(), torch.randn(3, 4)
    expected = online(rows)
    online(rows + 1)
    target = target_copy(online)
    online.top.weight.detach().add_(1)
    assert torch.equal(target(rows), expected)
