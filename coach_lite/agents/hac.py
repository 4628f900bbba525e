"""The settings of a level of hierarchical actor-critic (Levy et al., 2019). The agent is DDPG as it is."""

from ..memories.hindsight import EpisodicHindsightExperienceReplayParameters
from ..memories.replay import ExperienceReplayParameters
from ..parameters import Count, Fraction
from .ddpg import DDPGAgentParameters, DDPGAlgorithmParameters

TEST_SETTINGS = ("sub_goal_testing_rate", "time_limit")


class HACDDPGAlgorithmParameters(DDPGAlgorithmParameters):
    """DDPG's settings, and how a level tests the subgoals that it sets."""

    hierarchy_settings = (*DDPGAlgorithmParameters.hierarchy_settings, *TEST_SETTINGS)

    sub_goal_testing_rate: Fraction = 0.5
    """The share of its subgoals that the levels below pursue without exploring."""
    time_limit: Count = 40
    """A tested subgoal that is missed has minus this value. Make it about the most steps that the level may need."""


class HACDDPGAgentParameters(DDPGAgentParameters):
    """A level of hierarchical actor-critic (Levy et al., 2019): DDPG with hindsight replay and subgoal tests."""

    algorithm: DDPGAlgorithmParameters = HACDDPGAlgorithmParameters()
    memory: ExperienceReplayParameters = EpisodicHindsightExperienceReplayParameters()
