"""The bases of agents that follow a policy gradient, or learn from their latest rollout and then discard it."""

import math
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from ..functional.atoms import Atoms, mean_value
from ..functional.batches import Batch, Observation
from ..functional.decisions import ActionDistribution
from ..functional.returns import generalized_advantages
from ..heads.policy import PolicyHead
from ..heads.value import ValueHead
from ..memories.base import Memory, MemoryContext
from ..memories.rollout import Rollout
from ..networks.head import Head
from ..networks.network import Branch, Pass
from ..parameters import Count
from ..schedules import Scheduled, ScheduledFraction, ScheduledNonNegative
from ..spaces import MASK
from ..units import EnvironmentSteps
from .base import Agent, AgentContext
from .composition import refuse_random_layers
from .plan import Cadence
from .settings import AgentParameters, AlgorithmParameters

_USABLE_STEPS = 8  # with fewer, advantages see too few rewards; with more, a run has too few rollouts
_FEW_ENVIRONMENTS = 32  # among so few, a rollout is only short if it was meant to be


class RolloutAlgorithmParameters(AlgorithmParameters):
    """The settings of an agent that learns from long rollouts, which are counted over all environments."""

    num_consecutive_playing_steps: EnvironmentSteps = EnvironmentSteps(num_steps=2048)
    """The length of a rollout over all environments, rounded up so that each takes as many steps."""
    min_steps_per_environment: Count | None = None
    """A rollout that would give each environment fewer is lengthened. None is 8 with over 32 environments, else 1."""

    def rollout_steps(self, num_envs: int) -> int:
        """The length of a rollout over all environments, before it is rounded up."""
        asked = self.num_consecutive_playing_steps.num_steps
        if asked < 2:
            raise self.error("num_consecutive_playing_steps", "a rollout needs at least 2 steps.")
        least = self.min_steps_per_environment or (_USABLE_STEPS if num_envs > _FEW_ENVIRONMENTS else 1)
        return asked if math.ceil(asked / num_envs) >= least else least * num_envs

    def rollout_notices(self, num_envs: int) -> list[str]:
        """What the user is told if the rollout is longer than was asked for."""
        asked, steps = self.num_consecutive_playing_steps.num_steps, self.rollout_steps(num_envs)
        if steps == asked or self.min_steps_per_environment:
            return []
        return [
            f"Rollouts have {steps:,} steps rather than the {asked:,} of num_consecutive_playing_steps, so that each of"
            f" the {num_envs:,} environments takes {steps // num_envs}: with fewer, rewards hardly reach the actions"
            " that earned them. To choose that number, set agent_params.algorithm.min_steps_per_environment."
        ]

    def keep_stored_behaviour(self, num_envs: int) -> None:
        """For settings read from a run. One stored without `min_steps_per_environment` was never lengthened."""
        if "min_steps_per_environment" not in self.model_fields_set and self.rollout_notices(num_envs):
            self.min_steps_per_environment = 1


class SegmentAlgorithmParameters(AlgorithmParameters):
    """The settings of an agent that learns from short rollouts, which are counted for each environment."""

    elsewhere = {
        "apply_gradients_every_x_episodes": "Each update takes one segment from each of env_params.num_envs.",
        "num_consecutive_playing_steps": "Use num_steps_between_gradient_updates, which counts for each environment.",
    }

    num_steps_between_gradient_updates: Count = 5
    """The steps that each environment takes between updates, rounded up to whole sequences if a network recurs."""

    def rollout_steps(self, num_envs: int) -> int:
        """The length of a rollout over all environments, before it is rounded up."""
        return self.num_steps_between_gradient_updates * num_envs


class RolloutAgent(Agent):
    """An agent that learns from its latest rollout, and then discards it. A subclass defines `decide` and `losses`.

    Its algorithm parameters are those of a rollout or of a segment.
    """

    on_policy = True
    reuses_rollout = False
    """Whether it needs the annotations outside its updates."""

    def __init__(self, params: AgentParameters, context: AgentContext, epochs: int = 1, **head_context: Any) -> None:
        """`epochs` is the number of passes over each rollout."""
        super().__init__(params, context, **head_context)
        algorithm = params.algorithm
        if not isinstance(algorithm, RolloutAlgorithmParameters | SegmentAlgorithmParameters):
            raise params.error("algorithm", "must give the length of a rollout. Subclass RolloutAlgorithmParameters.")
        if isinstance(algorithm, RolloutAlgorithmParameters):
            self.notices += algorithm.rollout_notices(context.num_envs)
        block = context.num_envs * self.sequence_length
        self.rollout_size = math.ceil(algorithm.rollout_steps(context.num_envs) / block) * block
        self.epochs = epochs
        self.updates = epochs * math.ceil(self.rollout_size / (self.batch_size or self.rollout_size))
        self.update_annotates = self.updates == 1 and not self.reuses_rollout  # one step to compile, and to call
        self.compiles_rounds = not self.update_annotates

    def cadence(self) -> Cadence:
        """A round follows each rollout, with an update for each batch of each epoch."""
        return Cadence(EnvironmentSteps(num_steps=self.rollout_size), self.updates)

    def make_memory(self, context: MemoryContext) -> Memory:
        """A memory that holds one rollout, with its annotations."""
        memory = Rollout(self.params.algorithm, context, self.rollout_size, self.epochs)
        with torch.no_grad():
            memory.annotate(self.annotate(memory.everything()))  # sets the columns aside, for the compiler to find
        return memory

    def annotate(self, rollout: Batch) -> dict[str, Any]:
        """Columns computed once from the whole rollout, which come back in `Batch.extras`. It changes no state."""
        return {}

    def begin_round(self, memory: Rollout) -> None:
        """Annotate the new rollout, unless its only update does that."""
        if not self.update_annotates:
            memory.annotate(self.annotate(memory.everything()))

    @torch.no_grad()
    def sample(self, memory: Rollout) -> Batch:
        """The next batch of the rollout."""
        if self.update_annotates:
            memory.annotate(self.annotate(memory.everything()))
        return memory.sample()

    def by_time(self, *columns: Tensor) -> list[Tensor]:
        """Columns of the whole rollout as [time, env]."""
        return [column.view(-1, self.context.num_envs) for column in columns]


class PolicyAlgorithmParameters(AlgorithmParameters):
    """The settings of an agent with a stochastic policy."""

    beta_entropy: ScheduledNonNegative = 0.0
    """The weight of the entropy bonus."""


class PolicyAgent(Agent):
    """An agent with a stochastic policy, on any action space. A subclass defines `losses`."""

    decision = ActionDistribution

    def __init__(
        self,
        params: AgentParameters,
        context: AgentContext,
        role: type[Head] = PolicyHead,
        example: str = "PolicyHeadParameters",
        **options: Any,
    ) -> None:
        """`role` is the kind of its policy head, and `example` names a parameter class of that kind."""
        super().__init__(params, context, **options)
        if not isinstance(params.algorithm, PolicyAlgorithmParameters):
            raise params.error("algorithm", "must weigh the entropy bonus. Subclass PolicyAlgorithmParameters.")
        self.policy = self.claim(role, ensemble=False, example=example)
        self.beta_entropy = Scheduled(params.algorithm.beta_entropy)
        if not self.exploration.on_policy:
            problem = "does not draw from the policy's own distribution, which would bias the gradient."
            raise self.params.error(
                "exploration", f"{type(self.params.exploration).__name__} {problem} Set it to None."
            )

    def check_on(self, observation: Observation) -> None:
        """Also refuse layers that make the policy random in other ways than its distribution."""
        super().check_on(observation)
        refuse_random_layers(self.policy, observation)

    def decide(self, forward: Pass) -> ActionDistribution:
        """The policy's distribution over the legal actions."""
        return forward(self.policy)[0].masked(forward.observation.get(MASK))

    def entropy_bonus(self, distribution: ActionDistribution) -> dict[str, Tensor]:
        """The loss term that rewards entropy, or nothing if its weight is always 0."""
        return {} if self.beta_entropy.always_zero else {"entropy": -self.beta_entropy() * distribution.entropy()}


class PolicyGradientRescaler(StrEnum):
    """What multiplies the gradient of the log-probability."""

    TOTAL_RETURN = "TOTAL_RETURN"
    FUTURE_RETURN = "FUTURE_RETURN"
    FUTURE_RETURN_NORMALIZED_BY_EPISODE = "FUTURE_RETURN_NORMALIZED_BY_EPISODE"
    FUTURE_RETURN_NORMALIZED_BY_TIMESTEP = "FUTURE_RETURN_NORMALIZED_BY_TIMESTEP"
    A_VALUE = "A_VALUE"
    GAE = "GAE"


class AdvantageAlgorithmParameters(PolicyAlgorithmParameters):
    """The settings of an agent that estimates advantages with a critic."""

    policy_gradient_rescaler: PolicyGradientRescaler = PolicyGradientRescaler.GAE
    """GAE, or A_VALUE for the return to the end of the rollout minus the value."""
    gae_lambda: ScheduledFraction = 0.95
    """The decay of the advantage's trace."""
    estimate_state_value_using_gae: bool = True
    """Whether the critic's target is the lambda-return rather than the return to the end of the rollout."""


class AdvantageAgent(PolicyAgent, RolloutAgent):
    """A policy beside a critic, which may be any value head."""

    def __init__(self, params: AgentParameters, context: AgentContext, *policy_head: Any, **options: Any) -> None:
        super().__init__(params, context, *policy_head, **options)
        self.critic = self.claim(ValueHead, example="VHeadParameters")
        algorithm = params.algorithm
        if not isinstance(algorithm, AdvantageAlgorithmParameters):
            raise params.error("algorithm", "must say how to find advantages. Subclass AdvantageAlgorithmParameters.")
        if algorithm.policy_gradient_rescaler not in (PolicyGradientRescaler.GAE, PolicyGradientRescaler.A_VALUE):
            raise algorithm.error("policy_gradient_rescaler", "an agent with a critic takes GAE or A_VALUE.")
        self.gae_for_policy = algorithm.policy_gradient_rescaler == PolicyGradientRescaler.GAE
        self.gae_for_critic = algorithm.estimate_state_value_using_gae
        if not (self.gae_for_policy or self.gae_for_critic):
            algorithm.refuse_changed("gae_lambda", because="neither the policy nor the critic uses GAE")
        self.gae_lambda = Scheduled(algorithm.gae_lambda)

    def value(self, observation: Observation, critic: Branch | None = None) -> Tensor:
        """The value of each row to the critic, or to a further one, averaged over its members."""
        return mean_value(Pass(observation)(critic or self.critic)).squeeze(1)

    def annotate(self, rollout: Batch) -> dict[str, Any]:
        """The "advantage", "value" and "value_target" of each step."""
        return self.estimates(rollout, self.value(rollout.observation), self.value(rollout.next_observation))

    def estimates(self, rollout: Batch, value: Tensor, next_value: Tensor) -> dict[str, Any]:
        """The same from these values. For a further critic, give a rollout with the reward that it learns."""
        columns = self.by_time(rollout.reward, value, next_value, rollout.discount, rollout.done)
        advantages = {
            gae: generalized_advantages(*columns, self.gae_lambda() if gae else 1.0).flatten()  # type: ignore[call-arg]
            for gae in sorted({self.gae_for_policy, self.gae_for_critic})
        }
        target = value + advantages[self.gae_for_critic]
        return {"advantage": advantages[self.gae_for_policy], "value": value, "value_target": target}

    def critics(self, annotations: dict[str, Any]) -> list[tuple[Branch, dict[str, Any]]]:
        """Each critic, with its `estimates` among these annotations. An agent with a further critic adds it."""
        return [(self.critic, annotations)]

    def critic_loss(self, forward: Pass, batch: Batch) -> dict[str, Tensor]:
        """The loss term of each critic against its annotated target."""
        terms = {}
        for critic, estimates in self.critics(batch.extras):
            target, old_value = Atoms.scalar(estimates["value_target"]), estimates["value"]
            pairs = zip(critic.members, forward(critic), strict=True)
            losses = [head.loss_from_rollout(atoms.only(), target, old_value) for head, atoms in pairs]
            terms[critic.name] = critic.total(losses)
        return terms

    def critic_metrics(self, annotations: dict[str, Any]) -> dict[str, Tensor]:
        """The values, and the share of their targets' variance that they explain."""
        value, target = annotations["value"], annotations["value_target"]
        error, spread = (target - value).var(correction=0), target.var(correction=0)
        # The floor is relative, since any fixed one would pass off the values of small rewards as perfect.
        unexplained = error / spread.maximum(1e-8 * error).clamp(min=torch.finfo(error.dtype).tiny)
        return {"value": value, "explained_variance": 1 - unexplained}
