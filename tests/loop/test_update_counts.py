"""How often towers and objectives run in an update."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
from agents.small_agents import AGENT_CASES, small_run
from harness import trained

import coach_lite as cl
from coach_lite.agents.plan import Objective
from coach_lite.loop.learner import Learner
from coach_lite.metrics import Averages


class RewardParameters(cl.HeadParameters):
    path = "Reward"


class Reward(cl.Head):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.output = self.layers(1)

    def forward(self, features):
        return self.output(features).squeeze(-1)

    def loss(self, prediction, batch):
        return (prediction - batch.reward).square()


def tower_calls(name, auxiliary):
    """The calls of each network's tower in a whole cycle of updates."""
    run = small_run(name)
    for network in run.agent_params.network_wrappers.values():
        network.use_separate_networks_per_head = False
        network.heads_parameters += [RewardParameters()] * auxiliary
    trainer, calls = trained(run), Counter()
    for key, network in trainer.agent.networks.items():
        network.towers[0].register_forward_hook(lambda *_, key=key: calls.update([key]))
    for number in range(len(trainer.learner.cycle)):
        trainer.learner.update(number)
    return calls


@pytest.mark.parametrize("name", [*AGENT_CASES, "DDQNBCQ"])
@pytest.mark.slow
def test_an_auxiliary_head_adds_no_call_of_the_tower(name):
    assert tower_calls(name, auxiliary=True) == tower_calls(name, auxiliary=False) != Counter()


def test_batch_norm_below_an_auxiliary_head_sees_each_batch_once():
    run = small_run("DQN")
    network = run.agent_params.network_wrappers["main"]
    network.middleware_parameters.batchnorm = True
    network.heads_parameters.append(RewardParameters())
    trainer = trained(run)
    assert trainer.agent.q.tower.streams[0].layers[1].num_batches_tracked == trainer.counters.updates > 0


@pytest.mark.parametrize("expected", [{1: 60, 2: 30, 3: 20}, {2: 30, 3: 20}])
def test_objectives_on_one_network_each_keep_their_period(expected):
    trainer, calls = trained(small_run("DQN")), Counter()

    def losses(period, batch):
        calls[period] += 1
        return trainer.agent.losses(batch)

    objectives = tuple(Objective(partial(losses, period), ["main"], period) for period in expected)
    learner = Learner(trainer.agent, replace(trainer.plan, objectives=objectives), trainer.memory, Averages())
    for number in range(60):
        learner.update(number)
    assert calls == expected
