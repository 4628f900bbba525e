"""The base of agents that learn from a replay memory."""

from collections.abc import Callable

import torch

from ..functional.atoms import Atoms, mean_value
from ..memories.base import Memory, MemoryContext
from ..memories.replay import ExperienceReplayParameters
from ..networks.network import Branch
from ..parameters import Count
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .base import Agent, AgentParameters, AlgorithmParameters, Losses, TargetNetworkParameters


class OffPolicyAlgorithmParameters(TargetNetworkParameters, AlgorithmParameters):
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = EnvironmentSteps(num_steps=1)
    """The experience gathered between rounds of updates, over all environments."""
    num_consecutive_training_steps: Count = 1
    """The updates in each round."""
    n_step: Count = 1
    """How many rewards a target adds up before it bootstraps."""
    heatup_using_network_decisions: bool = False
    """Whether heat-up acts with the exploration policy rather than uniformly."""


class OffPolicyAgentParameters(AgentParameters):
    algorithm: OffPolicyAlgorithmParameters
    memory: ExperienceReplayParameters = ExperienceReplayParameters()
    """The replay memory."""


class OffPolicyAgent(Agent):
    params: OffPolicyAgentParameters

    def make_memory(self, context: Callable[..., MemoryContext]) -> Memory:
        algorithm = self.params.algorithm
        if self.batch_size is None:
            network = next(iter(self.params.network_wrappers.values()))
            raise network.error("batch_size", "must be a number, since this agent samples from replay.")
        self.playing_period = algorithm.num_consecutive_playing_steps
        self.updates_per_round = algorithm.num_consecutive_training_steps
        self.heatup_using_network_decisions = algorithm.heatup_using_network_decisions
        return self.params.memory.build(context(n_step=algorithm.n_step))


def value_losses(branch: Branch, predictions: list[Atoms], targets: list[Atoms]) -> Losses:
    priority = torch.stack([branch.head.priority(*pair) for pair in zip(predictions, targets, strict=True)]).mean(0)
    return Losses({branch.name: branch.loss(predictions, targets)}, {"q_value": mean_value(predictions)}, priority)
