"""DQN whose target is mixed with the return that followed: mixed Monte Carlo, and advantage learning on top of it."""

import torch
from torch import Tensor

from ..functional.atoms import Atoms, pick
from ..functional.batches import Batch, Observation
from ..functional.decisions import legal_values
from ..memories.episodic import EpisodicExperienceReplay, EpisodicExperienceReplayParameters
from ..memories.replay import ExperienceReplayParameters
from ..networks.network import Pass
from ..schedules import Scheduled, ScheduledFraction
from ..spaces import MASK
from .base import AgentContext
from .dqn import DQNAgent, DQNAgentParameters, DQNAlgorithmParameters

TO_EPISODE_END = "to_episode_end"


class MixedMonteCarloAlgorithmParameters(DQNAlgorithmParameters):
    """The settings of double DQN, and the return's share of its target."""

    double_q: bool = True
    monte_carlo_mixing_rate: ScheduledFraction = 0.1
    """The return's share of the target. Above 0 it needs the episodic memory."""


class MixedMonteCarloAgentParameters(DQNAgentParameters):
    """The target is (1 - rate) * backup + rate * return (Bellemare et al., 2016, on count-based exploration)."""

    path = "MixedMonteCarloAgent"

    algorithm: MixedMonteCarloAlgorithmParameters = MixedMonteCarloAlgorithmParameters()
    memory: ExperienceReplayParameters = EpisodicExperienceReplayParameters()


class MixedMonteCarloAgent(DQNAgent):
    """DQN whose target is mixed with the return that followed."""

    def __init__(self, params: MixedMonteCarloAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.mixing_rate = Scheduled(params.algorithm.monte_carlo_mixing_rate)
        if not self.mixing_rate.always_zero:
            self.require_returns("a monte_carlo_mixing_rate above 0 needs the return of each finished episode")

    def sample(self, memory: EpisodicExperienceReplay) -> Batch:
        """A batch that also holds each row's transition to the end of its episode."""
        batch = memory.sample()
        if not self.mixing_rate.always_zero:
            batch.extras[TO_EPISODE_END] = memory.to_episode_end(batch)
        return batch

    def backups(self, batch: Batch) -> list[Atoms]:
        """The Bellman backups, mixed with the returns."""
        return self.mixed_with_returns(self.bellman_backups(batch), batch)

    def mixed_with_returns(self, targets: list[Atoms], batch: Batch) -> list[Atoms]:
        """(1 - rate) * target + rate * return, for each member."""
        if self.mixing_rate.always_zero:
            return targets
        rate, returns = self.mixing_rate(), self.bellman_backups(batch.extras[TO_EPISODE_END])
        return [target.backed_up(rate * whole.mean(), 1 - rate) for target, whole in zip(targets, returns, strict=True)]


class PALAlgorithmParameters(MixedMonteCarloAlgorithmParameters):
    """The settings of mixed Monte Carlo, and those of advantage learning."""

    pal_alpha: ScheduledFraction = 0.9
    """The share of the action's gap to the best action that is taken off its target."""
    persistent_advantage_learning: bool = False
    """Whether the gap is the smaller of those in this state and the next, which favours repeating an action."""


class PALAgentParameters(MixedMonteCarloAgentParameters):
    """Advantage learning, which widens the gap between the best action and the others (Bellemare et al., 2016)."""

    path = "PALAgent"

    algorithm: PALAlgorithmParameters = PALAlgorithmParameters()


class PALAgent(MixedMonteCarloAgent):
    """Lowers each action's target by a share of its gap to the best action."""

    def __init__(self, params: PALAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.alpha = Scheduled(params.algorithm.pal_alpha)
        self.persistent = params.algorithm.persistent_advantage_learning
        if self.alpha.always_zero:
            params.algorithm.refuse_changed("persistent_advantage_learning", because="pal_alpha is 0")

    def backups(self, batch: Batch) -> list[Atoms]:
        """The Bellman backups less alpha times the gaps, mixed with the returns."""
        gaps = self.gaps(batch.observation, batch.choice)
        if self.persistent:  # after termination, all actions are worth the same
            gaps = gaps.minimum(torch.where(batch.discount > 0, self.gaps(batch.next_observation, batch.choice), 0))
        pairs = zip(self.bellman_backups(batch), gaps.unbind(), strict=True)
        return self.mixed_with_returns([target.shifted(-self.alpha() * gap) for target, gap in pairs], batch)

    def gaps(self, observation: Observation, choice: Tensor) -> Tensor:
        """[members, B]: how far the target network puts the action below the best. Infinite if it is illegal."""
        values = torch.stack([atoms.mean() for atoms in Pass(observation)(self.target_q)], -1)
        if MASK in observation:
            values = legal_values(values, observation[MASK].unsqueeze(-1))
        return (values.amax(1) - pick(values, choice)).T
