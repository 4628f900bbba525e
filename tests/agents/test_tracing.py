import pytest
import torch
from agents.policy_tasks import Measured, small, with_lstm
from harness import manager

import coach_lite as cl
from coach_lite.compiler.rehearsal import record
from coach_lite.loop.trainer import Trainer


def truncated_naf():
    return cl.NAFAgentParameters(exploration=cl.TruncatedNormalParameters())


def full_trust_region():
    agent = cl.TrustRegionPPOAgentParameters()
    agent.network_wrappers["main"].heads_parameters[1].full_covariance = True
    return agent


def recurrent_actor_critic():
    return with_lstm(cl.ActorCriticAgentParameters())


def normalized_ddpg():
    return cl.DDPGAgentParameters(use_batchnorm=True)


@pytest.mark.parametrize(
    ("kind", "actions"),
    [
        (cl.PolicyGradientsAgentParameters, "compound"),
        (recurrent_actor_critic, "compound"),
        (cl.PPOAgentParameters, "compound"),
        (full_trust_region, "compound"),
        (cl.RNDPPOAgentParameters, "compound"),
        (cl.ACERAgentParameters, "discrete"),
        (cl.DFPAgentParameters, "discrete"),
        (normalized_ddpg, "plane"),
        (cl.TD3AgentParameters, "plane"),
        (cl.SoftActorCriticAgentParameters, "plane"),
        (truncated_naf, "plane"),
    ],
)
def test_every_step_can_be_compiled_and_learns_on_the_device(kind, actions, device):
    graph_manager = manager(small(kind), Measured, steps=40, additional_simulator_parameters={"actions": actions})
    with Trainer(graph_manager.revalidated(), device=str(device), threads=1) as trainer:
        for step in trainer.steps.values():
            record(step, trainer.device)
        trainer.begin()
        while not trainer.finished:
            trainer.step()
    assert trainer.counters.updates and torch.tensor(list(trainer.metrics().values())).isfinite().all()
