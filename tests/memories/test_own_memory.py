"""Users' own memories: they train, compile, resume and take logged data, or are refused with what to write."""

import re
from pathlib import Path

import pytest
import torch
from harness import manager, trained, weights
from loop.playing import improved, small

import coach_lite as cl
from coach_lite.loop.trainer import Trainer

GUIDE = Path(__file__).parents[2] / "docs" / "own_memory.md"


class InTurnParameters(cl.ExperienceReplayParameters):
    path = "InTurn"


class InTurn(cl.Memory):
    """Serves its records in turn, and numbers them as they arrive."""

    def __init__(self, params, context):
        super().__init__(params, context, columns={"number": cl.Leaf.box(())})
        self.register_buffer("cursor", torch.zeros((), dtype=torch.long))
        self.register_buffer("adopted", torch.zeros((), dtype=torch.long))

    def adopt(self, time, env):
        self.columns["number"][self.slot(time, env)] = (self.adopted + torch.arange(len(time))).float()
        self.adopted.add_(len(time))

    def sample(self):
        size, lanes = self.context.batch_size, self.context.num_envs
        index = (self.cursor + torch.arange(size)) % ((self.now - self.oldest()) * lanes)
        self.cursor.add_(size)
        return self.batch((self.oldest() + index // lanes)[None], index % lanes, self.context.n_step)


def run_with(memory, steps=24, lstm=False):
    agent = small(cl.DQNAgentParameters, lstm)
    agent.memory = memory
    return manager(agent, steps=steps)


def test_the_guides_memory_compiles_and_favours_recent_steps(tmp_path, replays):
    (tmp_path / "recent.py").write_text(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.S)[0])
    messages = []
    trainer = trained(cl.load_preset(tmp_path / "recent.py").override(steps=40), compiled=True, say=messages.append)
    assert not messages
    assert set(trainer.fast_path.compiled_steps) == set(trainer.steps)
    times = torch.cat([trainer.memory.sample().time for _ in range(50)])
    assert set(times.tolist()) <= set(range(40))
    assert (times >= 30).float().mean() == pytest.approx(0.5, abs=0.05)  # the square root of a quarter


def test_it_compiles_to_what_it_does_eagerly(replays):
    eager, compiled = (trained(run_with(InTurnParameters()), compiled=compiled) for compiled in (False, True))
    assert set(compiled.fast_path.compiled_steps) == {"act", "observe", "update"}
    assert torch.equal(weights(eager), weights(compiled))
    assert compiled.memory.columns["number"][:24].tolist() == list(range(24))


def test_it_resumes_exactly(tmp_path):
    improved(run_with(InTurnParameters()), tmp_path / "whole")
    improved(run_with(InTurnParameters(), steps=10), tmp_path / "parts")
    improved(run_with(InTurnParameters()), tmp_path / "parts", resume=True)
    whole, parts = (max((tmp_path / name).glob("checkpoints/step_*")) for name in ("whole", "parts"))
    assert (whole / "policy.safetensors").read_bytes() == (parts / "policy.safetensors").read_bytes()


@pytest.mark.parametrize("offline", [False, True])
def test_it_takes_logged_data(offline):
    run = run_with(InTurnParameters(load_memory_from_file_path=cl.ScriptedDataset(policy=None, steps=60)), steps=8)
    if offline:
        run.agent_params.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(2)
        run = cl.BatchRLGraphManager(
            agent_params=run.agent_params,
            env_params=cl.GymVectorEnvironment(level="CartPole-v1"),
            schedule_params=cl.ScheduleParameters(improve_steps=cl.TrainingSteps(4)),
            train_to_eval_ratio=1,
        )
    trainer = trained(run)
    assert trainer.counters.updates
    assert trainer.memory.adopted == 60 + 8 * (not offline)
    assert trainer.memory.capacity == (60 if offline else 500_000)
    assert trainer.params.agent_params.memory.max_size[1] == 1_000_000


class NoMemory:
    def __init__(self, params, context):
        pass


class NoBase(InTurn):
    def __init__(self, params, context):
        pass


class NoSample(cl.Memory):
    pass


class NoBatch(InTurn):
    def sample(self):
        return vars(super().sample())


class TooFewRows(InTurn):
    def sample(self):
        return self.batch(self.oldest().expand(1, 2), self.envs)


class ColumnOfWeights(InTurn):
    def sample(self):
        batch = super().sample()
        batch.weight = torch.ones(len(batch.reward), 1)
        return batch


class SingleSteps(InTurn):
    pass


class LostState(cl.ExperienceReplay):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.served = torch.zeros(())

    def sample(self):
        self.served.add_(1)
        return super().sample()


class TakenColumn(cl.ExperienceReplay):
    def __init__(self, params, context):
        super().__init__(params, context, columns={"reward": cl.Leaf.box([2])})


class ColumnNamedAsTheClock(cl.ExperienceReplay):
    def __init__(self, params, context):
        super().__init__(params, context, columns={"now": cl.Leaf.box(())})


class OwnAdd(cl.ExperienceReplay):
    def add(self, *step):
        super().add(*step)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (NoMemory, r"Derive it from cl\.Memory"),
        (NoBase, r"super\(\)\.__init__\(params, context\)"),
        (NoSample, "has no `sample`"),
        (NoBatch, "returns dict, not a Batch"),
        (TooFewRows, "returns 2 rows, but batch_size is 8"),
        (ColumnOfWeights, "Give one for each row"),
        (SingleSteps, "must serve sequences of 2 steps"),
        (LostState, r"register_buffer\('served'"),
        (TakenColumn, "adds a column 'reward', which exists"),
        (ColumnNamedAsTheClock, "adds a column 'now', which exists"),
        (OwnAdd, "Move that work to `adopt"),
    ],
)
def test_a_memory_that_breaks_the_rules_is_refused_before_training(kind, advice):
    class Broken(cl.ExperienceReplayParameters):
        path = f"{__name__}:{kind.__name__}"

    data = cl.ScriptedDataset(policy=None, steps=20) if kind is OwnAdd else None
    with pytest.raises(cl.InputError, match=rf"agent_params\.memory.*{kind.__name__}.*{advice}"):
        Trainer(run_with(Broken(load_memory_from_file_path=data), lstm=kind is SingleSteps).revalidated(), threads=1)
