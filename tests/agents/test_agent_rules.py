"""An agent that breaks a rule is refused while its trainer is built, and so before any training."""

import copy

import numpy as np
import pytest
import torch
from agents.policy_tasks import CARDS
from agents.users_agents import FeaturesParameters, Plain, PlainAlgorithmParameters, network, variant
from harness import manager, shrunk

import coach_lite as cl
from coach_lite.loop.trainer import Trainer
from coach_lite.testing import check_agent


def after_init(action):
    def build(self, params, context):
        Plain.__init__(self, params, context)
        action(self)

    return {"__init__": build}


def with_loss(term):
    return {"losses": lambda self, batch: cl.Losses({"q": term(self, batch)})}


def with_metric(name):
    return {"losses": lambda self, batch: cl.Losses(Plain.losses(self, batch).terms, {name: batch.reward})}


def with_objective(**settings):
    return {"objectives": lambda self: [cl.Objective(self.losses, **settings)]}


def chases_itself(self, batch):
    future = cl.Pass(batch.next_observation)(self.q)[0].select(batch.choice)
    return self.q.loss([self.taken(batch)], [future.backed_up(batch.reward, batch.discount)])


def declares_column(self):
    self.columns["value"] = cl.Leaf.box(())


NO_INIT = r"Mine.__init__ must call super\(\).__init__\(params, context\)"
FAULTS = {
    "no base constructor": ({"__init__": lambda self, params, context: None}, NO_INIT),
    "claims too early": ({"__init__": lambda self, params, context: self.claim(cl.ValueHead) and None}, NO_INIT),
    "assigns too early": ({"__init__": lambda self, *given: setattr(self, "rate", cl.Scheduled(1.0))}, NO_INIT),
    "no decision": ({"decision": None}, "Mine.decision must be the class that decide returns"),
    "no decide": ({"decide": cl.Agent.decide}, r"Mine must define decide\(forward\)"),
    "no losses": ({"losses": cl.Agent.losses}, r"Mine must define losses\(batch\)"),
    "no memory": ({"make_memory": cl.Agent.make_memory}, r"Mine must define make_memory\(context\)"),
    "no cadence": ({"cadence": cl.Agent.cadence}, r"Mine must define cadence\(\)"),
    "not a memory": ({"make_memory": lambda self, context: self.params.memory}, "Derive it from cl.Memory"),
    "not a cadence": ({"cadence": lambda self: cl.EnvironmentSteps(4)}, "must return a cl.Cadence"),
    "never due": ({"cadence": lambda self: cl.Cadence(cl.TrainingSteps(4))}, "must have a period of at least"),
    "no updates": ({"cadence": lambda self: cl.Cadence(cl.EnvironmentSteps(4), 0)}, "a whole number from 1"),
    "no objective": ({"objectives": lambda self: []}, "at least one cl.Objective"),
    "assigned objectives": (after_init(lambda self: setattr(self, "objectives", [])), "Write `def objectives"),
    "unknown network": (with_objective(networks=["mian"]), "network called 'mian'.*Did you mean 'main'"),
    "a name for a list": (with_objective(networks="main"), "a list of networks' names"),
    "period of zero": (with_objective(period=0), "each period as a count"),
    "unknown head": (after_init(lambda self: self.claim(name="cost")), "name='cost', but has 'q'"),
    "parameters for a role": (after_init(lambda self: self.claim(cl.QHeadParameters)), "takes a subclass of Head"),
    "unclaimed head": (after_init(lambda self: self.claimed.clear()), "has no target for QHeadParameters"),
    "target without settings": (after_init(lambda self: self.target_of(self.q)), "Add TargetNetworkParameters"),
    "target of a name": (after_init(lambda self: self.target_of("q")), "take what claim returns"),
    "stray weight": (
        after_init(lambda self: setattr(self, "alpha", torch.nn.Parameter(torch.ones(())))),
        "Mine.alpha is a weight outside the networks",
    ),
    "bare loss": ({"losses": lambda self, batch: self.taken(batch).mean()}, "must return cl.Losses"),
    "number for a loss": (with_loss(lambda self, batch: 1.0), "must give 'q' as a tensor"),
    "reduced loss": (with_loss(lambda self, batch: self.taken(batch).mean().mean()), "one entry for each row"),
    "detached loss": (with_loss(lambda self, batch: self.taken(batch).mean().detach()), "no loss depends on a weight"),
    "moving target": (with_loss(chases_itself), r"gets gradients.*torch.no_grad"),
    "plain target": (with_loss(lambda self, b: self.q.loss([self.taken(b)], [b.reward])), "cl.Atoms.scalar"),
    "reduced priority": (
        {"losses": lambda self, batch: cl.Losses({"q": self.taken(batch).mean()}, priority=batch.reward.sum())},
        "a priority for each row",
    ),
    "wrong decision": ({"decide": lambda self, forward: forward(self.q)[0]}, "returns a Atoms, but `decision` is Act"),
    "no members axis": (
        {"decide": lambda self, forward: cl.ActionValues(forward(self.q)[0].mean())},
        r"of the shape \(1, 2, 2\) here, but gives the shape \(2, 2\)",
    ),
    "column for a bonus": ({"bonus": lambda self, step: step.reward[:, None]}, r"Mine.bonus must return one number"),
    "undeclared note": ({"notes": lambda self, *given: {"value": torch.zeros(2)}}, "with the keys of `columns`"),
    "unwritten column": (after_init(declares_column), "with the keys of `columns`"),
    "misshapen note": (
        after_init(declares_column) | {"notes": lambda self, *given: {"value": torch.zeros(2, 1)}},
        "'value' with a row for each environment",
    ),
    "reserved column": (after_init(lambda self: self.columns.update(reward=cl.Leaf.box(()))), "memory uses itself"),
    "misspelt method": (
        {"bonuses": lambda self, step: step.reward},
        "Mine.bonuses is never used. Did you mean 'bonus'",
    ),
    "misspelt attribute": ({"use_targets": False}, "Did you mean 'uses_targets'"),
    "late target": (with_loss(lambda self, batch: self.target_of(self.q)), "Mine.target_of is first called too late"),
    "copied head": (after_init(lambda self: setattr(self, "old", copy.deepcopy(self.q))), "Mine.old is a copy of a"),
    "metric called steps": (with_metric("steps"), "the run itself logs 'steps'"),
    "metric called as a loss": (with_metric("loss/q"), "'loss/' is kept for the terms"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused_with_what_to_write(fault):
    members, message = FAULTS[fault]
    with pytest.raises(cl.InputError, match=message):
        Trainer(manager(variant(**members)))


@pytest.mark.parametrize(
    ("members", "reason"), [({}, "no loss of losses"), (with_objective(networks=["main"]), "no obj")]
)
def test_a_network_that_nothing_trains_is_refused_unless_it_is_frozen(members, reason):
    def run(trains):
        def claim(self):
            self.claim(name="spare")
            self.networks["spare"].requires_grad_(trains)

        agent = variant(**after_init(claim), **members)
        agent.network_wrappers["spare"] = network(FeaturesParameters(name="spare"))
        Trainer(manager(agent)).close()

    with pytest.raises(cl.InputError, match=f"would not train the network 'spare', because {reason}"):
        run(trains=True)
    run(trains=False)


def test_a_thawed_target_network_is_refused():
    def build(self, params, context):
        cl.DQNAgent.__init__(self, params, context)
        self.target_q.requires_grad_(True)

    with pytest.raises(cl.InputError, match=r"Mine.targets must get no gradient"):
        Trainer(manager(shrunk(variant(cl.DQNAgent, cl.DQNAgentParameters, __init__=build))))


def test_a_dropped_action_mask_is_refused():
    agent = variant(decide=lambda self, forward: cl.ActionValues(forward(self.q)[0].mean()[None]))
    with pytest.raises(cl.InputError, match=r"drops the environment's action mask"):
        Trainer(manager(agent, CARDS))


def test_a_path_that_names_no_agent_and_a_base_without_its_settings_are_refused():
    with pytest.raises(cl.SettingError, match=r"must name a subclass of coach_lite.Agent"):
        Trainer(manager(variant(torch.nn.Module)))
    with pytest.raises(cl.SettingError, match=r"Subclass RolloutAlgorithmParameters"):
        Trainer(manager(variant(cl.RolloutAgent, decision=cl.ActionValues)))


def test_a_bonus_is_refused_where_rewards_do_not_come_from_the_agents_steps():
    agent = shrunk(variant(cl.DQNAgent, cl.DQNAgentParameters, bonus=lambda self, step: step.reward))
    agent.memory.load_memory_from_file_path = cl.ScriptedDataset(policy=None, steps=50)
    with pytest.raises(cl.SettingError, match=r"bonus"):
        Trainer(manager(agent))
    run = cl.load_preset("dqn_hindsight")
    agent.memory = run.agent_params.memory
    with pytest.raises(cl.SettingError, match=r"would drop the agent's bonus"):
        Trainer(run.override({"agent_params": agent}))


class MoreParameters(PlainAlgorithmParameters):
    sharpness: float = 1.0


def sharpness_of(params):
    return params.algorithm.sharpness


@pytest.mark.parametrize(
    "reader",
    [lambda self: self.params.algorithm.sharpness, lambda self: sharpness_of(self.params), None],
    ids=["method", "helper", "nothing"],
)
def test_a_changed_setting_is_refused_if_nothing_reads_it(reader):
    agent = variant(reader=reader)
    agent.algorithm = MoreParameters(scale=2)
    Trainer(manager(agent)).close()
    agent.algorithm.sharpness = 2
    if reader:
        Trainer(manager(agent)).close()
    else:
        with pytest.raises(cl.SettingError, match=r"algorithm.sharpness: has no effect, because nothing in Mine reads"):
            Trainer(manager(agent))


def counts_in_python(self, memory):
    self.rounds = self.rounds + 1


def counts_in_a_plain_tensor(self, batch):
    return self.taken(batch).mean().square() * self.count.add_(1).remainder(7)


def test_check_agent_names_a_weight_that_gets_no_gradient():
    agent = variant(**after_init(lambda self: self.claim(name="spare")))
    agent.network_wrappers["main"].heads_parameters.append(FeaturesParameters(name="spare"))
    with pytest.raises(AssertionError, match=r"no gradient reaches the weight 'main.heads.1.head"):
        check_agent(agent, "CartPole-v1", compiled=False)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (with_loss(lambda self, batch: self.taken(batch).mean().mean()), "one entry for each row"),
        (with_loss(lambda self, batch: self.taken(batch).mean() / 0), "not finite"),
        (with_loss(lambda self, b: (self.taken(b).locations - b.reward).square().mean(1)), r"broadcasts to \[B, B\]"),
        (
            after_init(lambda self: setattr(self, "rounds", 0)) | {"begin_round": counts_in_python},
            "a checkpoint does not hold .*rounds",
        ),
        (
            after_init(lambda self: self.register_buffer("count", torch.zeros(()), persistent=False))
            | with_loss(counts_in_a_plain_tensor),
            "some state is lost|does not hold",
        ),
        (with_loss(lambda self, batch: self.taken(batch).mean() * np.random.rand()), "NumPy's or Python's random"),
    ],
    ids=["reduced", "infinite", "square", "python state", "unsaved tensor", "numpy"],
)
@pytest.mark.slow
def test_check_agent_names_a_fault(members, message, replays):
    with pytest.raises(AssertionError, match=message):
        check_agent(variant(**members), "CartPole-v1")


@pytest.mark.parametrize("name", ["RainbowDQN", "TD3", "TrustRegionPPO", "PolicyGradients", "ACER", "BC"])
@pytest.mark.slow
def test_built_in_agents_pass_and_are_left_as_they_were(name):
    agent = getattr(cl, f"{name}AgentParameters")()
    before = agent.revalidated()
    check_agent(agent, compiled=False)
    assert agent == before


@pytest.mark.slow
def test_a_recurrent_agent_passes():
    check_agent(cl.load_preset("ppo_lstm").agent_params, compiled=False)
