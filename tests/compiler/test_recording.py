import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from coach_lite.compiler.recording import UntraceableError, define_step
from coach_lite.compiler.steps import compile_steps, record_faithfully

CPU = torch.device("cpu")
calls = 0


class Part(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("flat", torch.arange(6.0))
        self.left, self.right = self.flat[:4].view(2, 2), self.flat[4:]
        self.norm = nn.BatchNorm1d(2)
        self.count, self.history, self.rng = 0, [], np.random.default_rng(0)
        self.helper = SimpleNamespace(inner=SimpleNamespace(mean=torch.zeros(())), counts=[[0]])

    def count_globally(self):
        count_in_a_global()

    @torch.no_grad()
    def step(self):
        literal = torch.tensor([1.0, 2.0])
        literal += self.right
        self.left.add_(torch.randn(2, 2) + torch.empty(2).uniform_(3, 4))
        self.right.add_(nn.functional.dropout(literal) + torch.rand(2))
        self.flat.mul_(0.5)
        self.right.add_(self.norm(self.left.T).sum(0) + literal + self.left[0] + torch.rand_like(literal))


def test_recording_changes_nothing_and_replaying_does_what_calling_does():
    called, replayed = Part(), Part()
    random_state = torch.get_rng_state()
    recording = record_faithfully(replayed.step, [replayed], CPU)
    torch.testing.assert_close(replayed.state_dict(), called.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    program = define_step(recording.source)
    for step in (called.step, recording.replaying(lambda: program(*recording.inputs))):
        torch.manual_seed(1)
        for _ in range(3):
            step()
    torch.testing.assert_close(replayed.state_dict(), called.state_dict(), rtol=0, atol=0)
    assert not torch.equal(called.flat, Part().flat)


def count_in_a_global():
    global calls
    calls += 1


UNFAITHFUL = {
    "item": (lambda part: part.flat.add_(part.flat.sum().item()), "on the host"),
    "branch": (lambda part: part.flat.add_(1 if part.flat[0] > 0 else 2), "on the host"),
    "tolist": (lambda part: part.flat.add_(part.flat.tolist()[0]), "on the host"),
    "numpy": (lambda part: part.flat.add_(float(np.asarray(part.flat)[0])), "on the host"),
    "boolean index": (lambda part: part.flat.add_(part.flat[part.flat > 2].sum()), "on the host"),
    "numpy stream": (lambda part: part.flat.add_(np.random.rand() > 2), "random stream"),
    "python stream": (lambda part: part.flat.add_(random.random() > 2), "random stream"),
    "own stream": (lambda part: part.flat.add_(part.rng.random() > 2), "Part.rng"),
    "own generator": (lambda part: part.flat.normal_(generator=torch.Generator()), "Generator"),
    "counter": (lambda part: setattr(part, "count", part.count + 1), "Part.count"),
    "global counter": (Part.count_globally, "calls"),
    "list": (lambda part: part.history.append(1), "Part.history"),
    "rebound buffer": (lambda part: setattr(part, "flat", part.flat * 0.9), "Part.flat"),
    "helper object": (lambda part: setattr(part.helper.inner, "mean", part.flat[0] * 0), "Part.helper.inner.mean"),
    "nested list": (lambda part: part.helper.counts[0].append(1), "Part.helper.counts"),
    "data": (lambda part: setattr(part.flat, "data", part.flat * 0.9), r"\.data"),
    "hidden state": (lambda part, ticks=iter(range(99)): part.flat.add_(torch.tensor(next(ticks))), "outside"),  # noqa: B008
}


@pytest.mark.parametrize("name", UNFAITHFUL)
def test_what_a_replay_would_freeze_is_noticed_and_undone(name):
    part, (step, reason) = Part(), UNFAITHFUL[name]
    with pytest.raises(UntraceableError, match=reason):
        record_faithfully(lambda: step(part), [part], CPU)
    assert (part.count, part.history, calls) == (0, [], 0)
    assert torch.equal(part.flat, Part().flat) and part.rng.random() == Part().rng.random()


def test_without_a_compiler_steps_stay_eager_and_one_line_says_why(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    part, said = Part(), []
    assert compile_steps({"act": part.step}, [part], CPU, said.append) == {"act": part.step}
    assert len(said) == 1 and "no C++ compiler" in said[0]
