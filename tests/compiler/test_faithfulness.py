"""Compiled steps against eager ones where a compiler is tempted: copies between buffers, checks of values, draws."""

import pytest
import torch
from harness import compiled_step, manager, shrunk, trained
from random_programs import mismatches
from torch.nn import functional

import coach_lite as cl
from coach_lite.compiler.cpu import cache
from coach_lite.compiler.fast_path import FastPath
from coach_lite.compiler.recording import define_step
from coach_lite.compiler.rehearsal import record
from coach_lite.compiler.verification import agrees
from coach_lite.loop.trainer import Trainer
from coach_lite.torch_internals.operators import OperatorMode

CPU = torch.device("cpu")
PROGRAMS_IN_A_LIBRARY = 50
RARE_PROGRAMS = (505, 1003)  # each needs a mend in `mutations` that the first few hundred do not
LIBRARIES = [0, *(pytest.param(library, marks=pytest.mark.exhaustive) for library in range(1, 60))]


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_random_programs_do_what_they_do_eagerly(library, device):
    first = library * PROGRAMS_IN_A_LIBRARY
    seeds = [*range(first, first + PROGRAMS_IN_A_LIBRARY), *(RARE_PROGRAMS if library == 0 else ())]
    count, wrong = mismatches(seeds, device, lambda step: compiled_step(step, device))
    assert count > 0.9 * PROGRAMS_IN_A_LIBRARY and not wrong, "\n\n".join(wrong.values())


class DriftParameters(cl.HeadParameters):
    path = "Drift"


class Drift(cl.Head):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.output = self.layers(1)
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("previous", torch.zeros(()))

    def forward(self, features):
        return self.output(features).squeeze(-1)

    def loss(self, prediction, batch):
        drift, new = (self.mean - self.previous).abs(), 0.999 * self.mean + 0.001 * batch.reward.mean()
        self.previous.copy_(self.mean)
        self.mean.copy_(new)
        return drift * (prediction - batch.reward) ** 2


@pytest.mark.slow
def test_a_head_keeps_the_previous_value_of_a_running_mean(device):
    preset, said = cl.load_preset("dqn").override({"env_params.num_workers": 0}, steps=1100), []
    preset.agent_params.network_wrappers["main"].heads_parameters.append(DriftParameters())
    eager, compiled = (trained(preset, device=device, compiled=mode, say=said.append) for mode in (False, True))
    head = compiled.agent.networks["main"].branches[-1].head
    assert "update" in compiled.fast_path.compiled_steps and not [line for line in said if "slower" in line]
    assert float(head.previous) == pytest.approx(float(eager.agent.networks["main"].branches[-1].head.previous))
    assert float(head.previous) == pytest.approx(0.212, abs=2e-3) and head.mean - head.previous > 0.003
    assert compiled.metrics()["loss/drift"] == pytest.approx(eager.metrics()["loss/drift"], rel=0.02)


def wrongly(old, new):
    """A compiler with a fault: it builds the recording with one piece of text replaced."""

    def build(recording):
        assert old in recording.source
        program = define_step(recording.source.replace(old, new))
        return recording.replaying(lambda: program(*recording.inputs))

    return build


def test_a_wrong_program_is_found_although_its_buffers_are_empty_and_the_step_is_replayed(monkeypatch):
    first, second, said = torch.zeros(3), torch.zeros(3), []

    def swap():
        kept = first.clone()
        first.copy_(second)
        second.copy_(kept)

    build = wrongly("aten.clone.default", "aten.alias.default")
    monkeypatch.setattr(cache, "compile_recordings", lambda recordings, say: {"swap": build(recordings["swap"])})
    steps = {"swap": swap}
    FastPath([steps], CPU, lambda: 0).compile(said.append)
    steps["swap"]()
    assert len(said) == 1 and "does not give the results" in said[0] and not (first.any() or second.any())
    first.fill_(1)
    steps["swap"]()
    assert (first.sum(), second.sum()) == (0, 3)


@pytest.mark.parametrize(
    ("old", "new", "is_right"),
    [
        ("0.001", "0.001", True),
        ("0.001", "0.0011", False),
        ("7.0", "8.0", False),
        ("bernoulli.default", "clone", False),
    ],
)
def test_a_trial_measures_errors_against_the_change_and_leaves_everything_as_it_was(old, new, is_right):
    weights, table, row = torch.randn(50), torch.zeros(300_000, 4), torch.tensor([17])

    def step():
        weights.add_(0.001 * torch.randn(50))
        table[row] = torch.ones(4) * 7.0
        torch.bernoulli(weights.sigmoid())

    recording, before, stream = record(step, CPU), weights.clone(), torch.get_rng_state()
    assert agrees(wrongly(old, new)(recording), recording) == is_right
    assert torch.equal(weights, before) and not table.any() and torch.equal(torch.get_rng_state(), stream)


@pytest.mark.parametrize(
    ("size", "wrong", "error", "is_right"),
    [(300_000, 20, 0.5, True), (300_000, 300_000, 0.05, False), (300_000, 3000, 1, False), (20_000, 1, 0.5, False)],
)
def test_a_few_tipped_entries_pass_only_among_very_many(size, wrong, error, is_right):
    weights = torch.ones(size)
    recording = record(lambda: weights.add_(1), CPU)

    def program():
        weights.add_(1)[:wrong] += error

    assert agrees(program, recording) == is_right


def test_large_moments_of_zero_do_not_turn_rounding_into_a_disagreement():
    weights, moment = torch.ones(300_000), torch.zeros(300_000)

    def step(gradient):
        weights.sub_(gradient / (moment.add_(gradient**2).sqrt() + 1e-8) + 1e-3)

    assert agrees(lambda: step(1.01e-9) or step(-1.2e-9), record(lambda: step(1e-9) or step(-1e-9), CPU))


class FirstWriterWins(OperatorMode):
    """Of the writes to one index, the CPU keeps the last. A GPU may keep any."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.index_put_.default and len(args[1]) == 1 and args[2].dim() == args[0].dim():
            args = args[0], [args[1][0].flip(0)], args[2].flip(0), *args[3:]
        return func(*args, **kwargs or {})


def test_a_trial_lets_any_of_the_rows_that_a_memory_discards_land_last():
    with Trainer(manager(shrunk(cl.DQNAgentParameters()), num_envs=3).revalidated()) as trainer:
        trainer.begin()
        trainer.step()
        recording = record(trainer.steps["observe"], CPU)

        def program():
            with FirstWriterWins():
                define_step(recording.source)(*recording.inputs)

        assert agrees(program, recording)


@pytest.mark.parametrize("rows", [4, 300_000])
@pytest.mark.parametrize(
    ("accumulate", "wrong_row", "is_right"), [(False, 0, True), (False, 1, False), (True, 0, False)]
)
def test_a_trial_passes_over_only_the_entries_that_one_call_overwrites_twice(rows, accumulate, wrong_row, is_right):
    table, index, values = torch.zeros(rows, 4), torch.tensor([0, 1, 0]), torch.randn(3, 4)
    recording = record(lambda: table.index_put_([index], values, accumulate), CPU)

    def program():
        table.index_put_([index], values, accumulate)
        table[wrong_row] += 1

    assert agrees(program, recording) == is_right
    assert not table.any()


def checked_operations(index, value):
    table = torch.ones(3, 2, device=index.device)
    return {
        "target": lambda: functional.binary_cross_entropy(table[0, :1] / 2, value),
        "input": lambda: functional.binary_cross_entropy(value, table[0, :1] / 2),
        "filling": lambda: table.index_fill(0, 5 * index, 2.0),
        "selection": lambda: table.index_select(0, index),
        "embedding": lambda: functional.embedding(index, table),
        "gather": lambda: table[:, 0].gather(0, index),
        "scatter": lambda: table[:, 0].scatter(0, index, 2.0),
        "class": lambda: functional.cross_entropy(table[:1], index),
        "bernoulli": lambda: torch.bernoulli(value),
        "normal": lambda: torch.normal(value, value),
        "division": lambda: 5 // (index + 1),
        "cholesky": lambda: torch.linalg.cholesky(value[None]),
    }


@pytest.mark.slow
def test_values_that_eager_operators_refuse_raise_the_same_error_when_compiled():
    names = list(checked_operations(torch.zeros(1), None))
    inputs = {name: (torch.zeros(1, dtype=torch.long), torch.full([1], 0.5)) for name in names}
    total = torch.zeros(())

    def step():
        for name in names:
            total.add_(checked_operations(*inputs[name])[name]().sum())

    compiled = compiled_step(step)
    for name, (index, value) in inputs.items():
        compiled()
        index.fill_(-1), value.fill_(-1)
        with pytest.raises(Exception) as eager_error:
            step()
        with pytest.raises(eager_error.type) as compiled_error:
            compiled()
        words = [set(str(error.value).split()) for error in (eager_error, compiled_error)]
        assert len(words[0] & words[1]) >= min(3, len(words[0])), name
        index.fill_(0), value.fill_(0.5)


class SuccessParameters(cl.HeadParameters):
    path = "Success"


class Success(cl.Head):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.output = self.layers(1)

    def forward(self, features):
        return self.output(features).squeeze(-1).sigmoid()

    def loss(self, prediction, batch):
        target = torch.where(batch.time > 20, batch.reward, 0)  # Acrobot's reward is -1
        return functional.binary_cross_entropy(prediction, target, reduction="none")


@pytest.mark.slow
def test_a_target_that_goes_out_of_range_in_mid_run_stops_a_compiled_run():
    agent, said = shrunk(cl.DQNAgentParameters()), []
    agent.network_wrappers["main"].heads_parameters.append(SuccessParameters())
    with pytest.raises(RuntimeError, match="all elements of target should be between 0 and 1") as error:
        trained(manager(agent, "Acrobot-v1", steps=200, heatup=8), compiled=True, say=said.append)
    assert error.traceback[-1].path.name == "recording.py" and not [line for line in said if "slower" in line]


@pytest.mark.slow
def test_a_bad_index_in_a_loop_on_several_threads_raises():
    torch.set_num_threads(2)
    table, index, result = torch.randn(50, 8), torch.zeros(40_000, dtype=torch.long), torch.zeros(40_000, 8)
    compiled = compiled_step(lambda: result.copy_(2 * table[index]))
    index[-1] = 50
    with pytest.raises(IndexError, match="out of bounds for dimension 0 with size 50"):
        compiled()
