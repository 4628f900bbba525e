"""Every head in the place of every head of every agent: it learns, or it is refused with the reason."""

import pytest
import torch
from agents.small_agents import AGENT_CASES, AGENTS, CONTINUOUS, EXHAUSTIVE, PPOS, Q_LEARNERS, SLOW_AGENTS, small_run
from harness import slow_but_for, trained, weights

import coach_lite as cl
from coach_lite.loop.trainer import Trainer

ACTION_VALUES = {"Q", "DuelingQ", "CategoricalQ", "RainbowQ", "QuantileRegressionQ"}
CRITICS = {"Q", "CategoricalQ", "QuantileRegressionQ", "V", "DDPGV", "TD3V", "SACQ"}
FITS = {
    **{name: [ACTION_VALUES] for name in Q_LEARNERS},
    **{name: [CRITICS | {"PPOV"}, {"PPO", "TrustRegionPPO"}] for name in PPOS},
    "NEC": [{"DNDQ"}],
    "DFP": [{"MeasurementsPrediction"}],
    "PolicyGradients": [{"Policy"}],
    "ActorCritic": [CRITICS, {"Policy"}],
    "ACER": [ACTION_VALUES, {"ACERPolicy"}],
    "DDPG": [CRITICS, {"DDPGActor"}],
    "TD3": [CRITICS, {"DDPGActor"}],
    "SoftActorCritic": [CRITICS, {"SACPolicy"}],
    "NAF": [{"NAF"}],
    "TD7": [CRITICS, {"DDPGActor"}, {"Transition"}],
    "TQC": [{"QuantileRegressionQ"}, {"SACPolicy"}],
    "CrossQ": [CRITICS, {"SACPolicy"}],
}
HEADS = sorted({head for roles in FITS.values() for role in roles for head in role} | {"Regression", "Classification"})
HEADS = [head for head in HEADS if hasattr(cl, f"{head}HeadParameters")]


def substitutions(name, head_name):
    """The agent with the head in each place, and whether it fits there."""
    for key, network in small_run(name).agent_params.network_wrappers.items():
        for index, replaced in enumerate(network.heads_parameters):
            role = next(role for role in FITS[name] if type(replaced).__name__.removesuffix("HeadParameters") in role)
            head = getattr(cl, f"{head_name}HeadParameters")()
            head.scheme = [cl.Dense(8) for _ in head.scheme]
            if name == "BootstrappedDQN":
                head.num_output_head_copies = 2
            run = small_run(name)
            run.agent_params.network_wrappers[key].heads_parameters[index] = head
            run.agent_params.network_wrappers[key].replace_mse_with_huber_loss = False
            if name == "QuantileRegressionDQN" and head_name != "QuantileRegressionQ":
                run.agent_params.algorithm.atoms = 200
            if name == "TrustRegionPPO":
                run.agent_params.algorithm.clip_likelihood_ratio_using_epsilon = 0.2
            yield run, head_name in role


@pytest.mark.parametrize(
    "name",
    [
        *slow_but_for(["TrustRegionPPO"], [name for name in AGENTS if name not in SLOW_AGENTS]),
        *(pytest.param(name, marks=EXHAUSTIVE) for name in SLOW_AGENTS),
    ],
)
def test_every_pair_learns_or_is_refused(name):
    for head_name in HEADS:
        for run, fits in substitutions(name, head_name):
            if fits:
                start, trainer = weights(trained(run.override({"schedule_params.improve_steps": 0}))), trained(run)
                assert trainer.metrics()["updates"] >= 2 and not torch.equal(weights(trainer), start), head_name
            else:
                with pytest.raises(cl.SettingError, match=r"^agent_params\S*: .{30,}"):
                    Trainer(run.revalidated())
                    pytest.fail(f"{head_name} was accepted")


class EchoHeadParameters(cl.HeadParameters):
    path = "EchoHead"


class EchoHead(cl.Head):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.output = self.layers(1)

    def forward(self, features):
        return self.output(features).squeeze(-1)

    def loss(self, prediction, batch):
        return (prediction - batch.next_observation["observation"][:, 0]).square()


@pytest.mark.parametrize("name", AGENT_CASES)
def test_an_auxiliary_head_trains_beside_any_agent_in_any_network(name):
    run = small_run(name)
    for network in run.agent_params.network_wrappers.values():
        network.heads_parameters.insert(0, EchoHeadParameters())
    trainer = trained(run)
    heads = [head for head in trainer.agent.online.modules() if isinstance(head, EchoHead)]
    assert len(heads) >= len(trainer.agent.networks) and all(head.output[0].bias != 0 for head in heads)
    assert trainer.metrics()["loss/echo"] > 0


@pytest.mark.parametrize("name", AGENTS)
def test_the_other_kind_of_action_space_works_or_is_refused(name):
    run = small_run(name, "CartPole-v1" if name in CONTINUOUS else "Pendulum-v1")
    if name in (*PPOS, "PolicyGradients", "ActorCritic"):
        assert trained(run).metrics()["updates"] >= 2
    else:
        with pytest.raises(cl.SettingError, match=r"needs .*, but the actions are"):
            trained(run)
