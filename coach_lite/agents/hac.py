"""The settings of a level of hierarchical actor-critic (Levy et al., 2019). The agent is DDPG as it is."""

from ..memories.hindsight import EpisodicHindsightExperienceReplayParameters
from ..memories.replay import ExperienceReplayParameters
from .ddpg import DDPGAgentParameters, DDPGAlgorithmParameters
from .settings import SubgoalTestParameters


class HACDDPGAlgorithmParameters(SubgoalTestParameters, DDPGAlgorithmParameters):
    """DDPG's settings, and how a level tests the subgoals that it sets."""


class HACDDPGAgentParameters(DDPGAgentParameters):
    """A level of hierarchical actor-critic (Levy et al., 2019): DDPG with hindsight replay and subgoal tests."""

    algorithm: DDPGAlgorithmParameters = HACDDPGAlgorithmParameters()
    memory: ExperienceReplayParameters = EpisodicHindsightExperienceReplayParameters()
