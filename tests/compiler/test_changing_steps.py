"""Whatever users' code changes during a run, the compiled run follows the eager one from the next step."""

import sys
import types
from dataclasses import dataclass
from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from harness import manager, shrunk, weights

import coach_lite as cl
from coach_lite.compiler import fast_path
from coach_lite.compiler.python_state import PythonState
from coach_lite.loop.trainer import Trainer

SCALE, BY_PROPERTY, BY_STATIC_METHOD, BY_DECORATED = 1.0, 1.0, 1.0, 1.0
LIST, TABLE, ARRAY, LOG = [1.0], {"scale": 1.0}, np.ones(2), []
elsewhere = sys.modules["elsewhere"] = types.ModuleType("elsewhere")


class Config:
    scale = 1.0


@dataclass(slots=True)
class Slots:
    scale: float = 1.0


class ProbeParameters(cl.HeadParameters):
    path = "Probe"

    scale: float = 1.0


class ProbeBase(cl.Head):
    inherited = 1.0


class Probe(ProbeBase):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.output, self.dropout = self.layers(1), torch.nn.Dropout(0.0)
        self.scale, self.mode, self.slots, self.by_text = 1.0, "on", Slots(), 1.0
        self.register_buffer("factor", torch.ones(()))
        enclosed = 1.0

        def enclose(value):
            nonlocal enclosed
            enclosed = value

        self.enclose, self.enclosed = enclose, lambda: enclosed

    @property
    def by_property(self):
        return BY_PROPERTY

    @staticmethod
    def by_static_method():
        return BY_STATIC_METHOD

    @torch.no_grad()
    def by_decorated(self):
        return BY_DECORATED

    def imported(self):
        import elsewhere as late

        return late.late

    def forward(self, features):
        return self.output(self.dropout(features)).squeeze(-1)

    def loss(self, prediction, batch):
        scale = self.scale * self.params.scale * self.slots.scale * self.inherited * (self.mode == "on")
        scale *= SCALE * LIST[0] * TABLE["scale"] * ARRAY[1] * Config.scale * self.enclosed()
        scale *= self.by_property * self.by_static_method() * self.by_decorated() * self.imported()
        scale *= elsewhere.scale * elsewhere.table["scale"] * elsewhere.function() * self.computed("text")
        return scale * self.factor * (prediction - 5 * batch.reward) ** 2

    def computed(self, ending):
        return getattr(self, f"by_{ending}")


@pytest.fixture(autouse=True)
def only_known_openings(monkeypatch):
    """No test here may pass because a periodic recording happened to come."""
    monkeypatch.setattr(fast_path, "_TRAINING_TIME_PER_RECORDING_TIME", 10**9)


def reset():
    globals().update(SCALE=1.0, BY_PROPERTY=1.0, BY_STATIC_METHOD=1.0, BY_DECORATED=1.0)
    LIST[0] = TABLE["scale"] = ARRAY[1] = Config.scale = ProbeBase.inherited = elsewhere.scale = elsewhere.late = 1.0
    elsewhere.table, elsewhere.function = {"scale": 1.0}, lambda: 1.0
    if "inherited" in vars(Probe):
        del Probe.inherited


def towers(trainer):
    return trainer.agent.networks["main"].towers


def optimizer(trainer):
    return trainer.learner.optimizers["main"]


CHANGES = {
    "freezing": lambda trainer, head: towers(trainer).requires_grad_(False),
    "attribute": lambda trainer, head: setattr(head, "scale", 0.0),
    "attribute called mode": lambda trainer, head: setattr(head, "mode", "off"),
    "attribute by a computed name": lambda trainer, head: setattr(head, "by_text", 0.0),
    "setting": lambda trainer, head: setattr(head.params, "scale", 0.0),
    "slot": lambda trainer, head: setattr(head.slots, "scale", 0.0),
    "class attribute": lambda trainer, head: setattr(Config, "scale", 0.0),
    "base class attribute": lambda trainer, head: setattr(ProbeBase, "inherited", 0.0),
    "attribute that hides a base's": lambda trainer, head: setattr(Probe, "inherited", 0.0),
    "attribute that hides a class's": lambda trainer, head: setattr(head, "inherited", 0.0),
    "method": lambda trainer, head: setattr(head, "by_decorated", lambda: 0.0),
    "global": lambda trainer, head: globals().update(SCALE=0.0),
    "global of a property": lambda trainer, head: globals().update(BY_PROPERTY=0.0),
    "global of a static method": lambda trainer, head: globals().update(BY_STATIC_METHOD=0.0),
    "global of a decorated method": lambda trainer, head: globals().update(BY_DECORATED=0.0),
    "list": lambda trainer, head: LIST.__setitem__(0, 0.0),
    "dict": lambda trainer, head: TABLE.update(scale=0.0),
    "array": lambda trainer, head: ARRAY.fill(0),
    "closure": lambda trainer, head: head.enclose(0.0),
    "another module's global": lambda trainer, head: setattr(elsewhere, "scale", 0.0),
    "another module's dict": lambda trainer, head: elsewhere.table.update(scale=0.0),
    "another module's function": lambda trainer, head: setattr(elsewhere, "function", lambda: 0.0),
    "a module imported late": lambda trainer, head: setattr(elsewhere, "late", 0.0),
    "dropout rate": lambda trainer, head: setattr(head.dropout, "p", 0.5),
    "layer": lambda trainer, head: setattr(head, "dropout", torch.nn.Tanh()),
    "forward hook": lambda trainer, head: head.output.register_forward_hook(lambda layer, inputs, output: output * 0),
    "gradient hook": lambda trainer, head: [weight.register_hook(torch.zeros_like) for weight in head.parameters()],
    "buffer's value": lambda trainer, head: head.factor.fill_(0),
    "buffer": lambda trainer, head: setattr(head, "factor", torch.zeros_like(head.factor)),
    "buffer's data": lambda trainer, head: setattr(head.factor, "data", torch.zeros_like(head.factor)),
    "learning rate": lambda trainer, head: setattr(
        optimizer(trainer), "learning_rate", cl.Scheduled(0).to(head.factor)
    ),
    "moving in memory": lambda trainer, head: (head.share_memory(), head.factor.fill_(0)),
}


def probed(level="CartPole-v1", steps=24):
    agent = shrunk(cl.DQNAgentParameters())
    agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1)
    agent.network_wrappers["main"].heads_parameters.append(ProbeParameters())
    agent.network_wrappers["main"].learning_rate = 1e-2
    return manager(agent, level, steps=steps, num_envs=1, heatup=8).revalidated()


def train(change, compiled, at=(12,), params=None, device="cpu"):
    """The weights at the end, what the compiler said, and how far the towers have moved since the last change."""
    reset()
    said = []
    with Trainer(params or probed(), device=str(device), threads=1) as trainer:
        head = next(part for part in trainer.agent.online.modules() if isinstance(part, Probe))
        if compiled:
            trainer.compile(said.append)
        trainer.begin()
        while not trainer.finished:
            if not trainer.counters.heating_up and trainer.counters.steps in at:
                change(trainer, head)
                trainer.check_steps()
                before = torch.nn.utils.parameters_to_vector(towers(trainer).parameters())
            trainer.step()
        moved = torch.nn.utils.parameters_to_vector(towers(trainer).parameters()) - before
    assert all(rehearsal.state.is_complete for rehearsal in trainer.fast_path.rehearsals)  # so the watch is tested
    return weights(trainer), [line for line in said if "slower" in line], moved.abs().max().item()


@cache
def unchanged_weights():
    return train(lambda *_: None, False)[0]


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.slow
def test_a_change_takes_effect_from_the_next_step_and_the_run_stays_compiled(name, replays):
    eager, (compiled, eager_notices, _) = train(CHANGES[name], False)[0], train(CHANGES[name], True)
    assert torch.equal(compiled, eager) and not eager_notices
    assert not torch.allclose(eager, unchanged_weights(), atol=1e-3)


@pytest.mark.parametrize("name", ["attribute", "freezing"])
def test_so_does_a_change_before_the_first_step(name, replays):
    assert torch.equal(train(CHANGES[name], True, at=[0])[0], train(CHANGES[name], False, at=[0])[0])


@pytest.mark.slow
def test_weights_frozen_in_a_compiled_run_do_not_move_at_all(device):
    eager, _, _ = train(CHANGES["freezing"], False, device=device)
    compiled, eager_notices, moved = train(CHANGES["freezing"], True, device=device)
    assert moved == 0 and not eager_notices
    torch.testing.assert_close(compiled, eager, atol=1e-3, rtol=0)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["closure", "dropout rate", "gradient hook", "buffer"])
def test_a_captured_run_follows_a_change(name):
    eager, (captured, eager_notices, _) = (train(CHANGES[name], compiled, device="cuda") for compiled in (False, True))
    assert not eager_notices
    torch.testing.assert_close(captured, eager[0], atol=1e-3, rtol=0)


def anneal(trainer, head):
    head.scale *= 0.9


def test_a_step_that_keeps_changing_runs_eagerly_and_says_so_once(replays):
    compiled, eager_notices, _ = train(anneal, True, at=range(2, 22, 2))
    assert torch.equal(compiled, train(anneal, False, at=range(2, 22, 2))[0])
    assert len(eager_notices) == 1 and "update step" in eager_notices[0] and "keeps changing" in eager_notices[0]
    assert replays.count("update") == 4 and replays.count("act") == 1


def test_it_is_compiled_again_once_it_has_come_to_rest(replays, monkeypatch):
    monkeypatch.setattr(fast_path, "_TICKS_PER_COMPILATION", 10)
    changes = {"at": range(2, 14, 2), "params": probed(steps=48)}
    compiled, eager_notices, _ = train(anneal, True, **changes)
    assert torch.equal(compiled, train(anneal, False, **changes)[0])
    assert len(eager_notices) == 1 and replays.count("update") == 5


class Meddling(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.count = 0

    def step(self, action):
        self.count += 1
        if self.count == 20:
            TABLE["scale"] = 0.0
        return super().step(action)


def test_a_global_that_an_environment_changes_takes_effect_at_once(replays):
    eager, compiled = (train(lambda *_: None, compiled, [0], probed(Meddling))[0] for compiled in (False, True))
    assert torch.equal(compiled, eager) and replays.count("update") == 2


def test_a_step_that_uses_a_public_name_does_not_have_every_module_watched():
    def step():
        return cl.pick

    state = PythonState(step)
    with state.following_calls():
        step()
    assert state.is_complete
    assert not any(place.attribute.holder is sys for place in state.places.values())


def test_state_that_escapes_the_watch_is_found_by_a_periodic_recording(replays, monkeypatch):
    monkeypatch.setattr(PythonState, "is_complete", True)
    monkeypatch.setattr(fast_path, "_TRAINING_TIME_PER_RECORDING_TIME", 0)
    hidden = bytearray(b"\1")

    def change(trainer, head):
        elsewhere.function = hidden.__len__
        if trainer.counters.steps:
            hidden.clear()

    eager = train(change, False, at=[0, 12])[0]
    hidden.append(1)
    assert torch.equal(train(change, True, at=[0, 12])[0], eager) and replays.count("update") == 2


def test_a_callback_that_only_logs_or_switches_modes_costs_no_recording(replays, monkeypatch):
    def log(trainer, head):
        LOG.append(trainer.metrics())
        head.scale = float(len(LOG) > 0)  # an equal number in a new object
        trainer.policy.eval().train()

    recorded, rehearse = [], fast_path.rehearse
    monkeypatch.setattr(fast_path, "rehearse", lambda step, **more: recorded.append(step) or rehearse(step, **more))
    train(log, True, at=[1])
    at_start = len(recorded)
    train(log, True, at=range(1, 24))
    assert len(recorded) == 2 * at_start


class WideningParameters(cl.ExperienceReplayParameters):
    path = "Widening"


class Widening(cl.ExperienceReplay):
    share, rounds = 0.2, 0

    def begin_round(self):
        self.rounds += 1
        if self.rounds == 10:
            self.share = 1.0

    def draws(self):
        return self.share * super().draws()


def test_what_a_memorys_hook_changes_takes_effect_in_the_same_round(replays):
    params = probed()
    params.agent_params.memory = WideningParameters(max_size=("Transitions", 100))
    eager, compiled = (train(lambda *_: None, compiled, [0], params)[0] for compiled in (False, True))
    assert torch.equal(compiled, eager) and replays.count("update") == 2


class Freezing(cl.Callback):
    def on_start(self, run):
        self.towers = towers(run.trainer)

    def on_metrics(self, row):
        self.towers.requires_grad_(False)


class Patching(cl.Callback):
    def on_metrics(self, row):
        cl.Scheduled.forward = lambda self, dtype=torch.float32: self.tensor.to(dtype) / 2


@pytest.mark.parametrize("callback", [Freezing, Patching])
def test_a_run_follows_a_callback_whether_or_not_that_holds_the_run(callback, replays, monkeypatch, tmp_path):
    preset = manager(shrunk(cl.DQNAgentParameters()), heatup=8).override({"steps_between_metrics": 16})
    forward = cl.Scheduled.forward
    for folder in ("eager", "compiled"):
        monkeypatch.setattr(cl.Scheduled, "forward", forward)
        preset.improve(tmp_path / folder, eager=folder == "eager", callbacks=[callback()], quiet=True, threads=1)
    eager, compiled = (next(tmp_path.glob(f"{name}/*/step_*/policy.safetensors")) for name in ("eager", "compiled"))
    assert eager.read_bytes() == compiled.read_bytes() and replays.count("update") == 2


class Annealing(cl.Callback):
    def on_start(self, run):
        self.run = run

    def on_metrics(self, row):
        self.run.set("main.learning_rate", 1 / row["steps"])


def test_setting_a_rate_on_every_row_costs_no_recording(replays, monkeypatch, tmp_path):
    recorded, rehearse = [], fast_path.rehearse
    monkeypatch.setattr(fast_path, "rehearse", lambda step, **more: recorded.append(step) or rehearse(step, **more))
    preset = manager(shrunk(cl.DQNAgentParameters()), steps=160, heatup=8).override({"steps_between_metrics": 16})
    preset.improve(tmp_path, callbacks=[Annealing()], quiet=True, threads=1)
    assert len(recorded) <= 2 * len(replays)


class LazyParameters(ProbeParameters):
    path = "Lazy"


class Lazy(Probe):
    is_ready = False

    def loss(self, prediction, batch):
        if not self.is_ready:
            self.factor.copy_(batch.reward.mean() / 2)
            self.is_ready = True
        return super().loss(prediction, batch)


def test_a_step_that_sets_itself_up_on_its_first_call_is_compiled_after_it(replays):
    params = probed()
    params.agent_params.network_wrappers["main"].heads_parameters[-1] = LazyParameters()
    eager, compiled = (train(lambda *_: None, compiled, params=params)[0] for compiled in (False, True))
    assert torch.equal(compiled, eager) and replays.count("update") == 1
