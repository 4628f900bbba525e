"""Proximal policy optimisation (Schulman et al., 2017): several epochs on each rollout, held near the old policy.

Clipping, a KL penalty and the head's own constraint can each do the holding, alone or together.
"""

from typing import Any

import torch
from torch import Tensor

from ..functional.batches import Batch
from ..functional.returns import standardized
from ..heads.policy import PolicyTarget
from ..heads.ppo import PPOHead, PPOHeadParameters, TrustRegionPPOHeadParameters
from ..heads.value import VHeadParameters
from ..memories.rollout import Rollout
from ..networks.embedders import InputEmbedderParameters
from ..networks.head import HeadParameters
from ..networks.layers import Layer
from ..networks.middlewares import FCMiddlewareParameters
from ..networks.network import Mode, NetworkParameters, Pass
from ..networks.stacks import dense_layers
from ..parameters import Count, Positive
from ..schedules import Scheduled, ScheduledFraction, ScheduledNonNegative, ScheduledPositive
from ..spaces import OBSERVATION
from ..units import EnvironmentSteps
from .base import AgentContext
from .on_policy import AdvantageAgent, AdvantageAlgorithmParameters, RolloutAlgorithmParameters
from .plan import Losses
from .settings import AgentParameters


def _tanh_network(*heads: HeadParameters, scheme: list[Layer] | None = None, **settings: Any) -> NetworkParameters:
    layers: dict[str, Any] = {"activation_function": "tanh"} | ({"scheme": scheme} if scheme else {})
    return NetworkParameters(
        input_embedders_parameters={OBSERVATION: InputEmbedderParameters(**layers)},
        middleware_parameters=FCMiddlewareParameters(**layers),
        heads_parameters=list(heads),
        use_separate_networks_per_head=len(heads) > 1,
        **settings,
    ).revalidated()


class ClippedPPOAlgorithmParameters(AdvantageAlgorithmParameters, RolloutAlgorithmParameters):
    """The settings of PPO, which by default clips the likelihood ratio."""

    elsewhere = {"value_targets_mix_fraction": "The critic learns by gradient steps: lower its learning_rate instead."}

    optimization_epochs: Count = 10
    """Passes over each rollout."""
    clip_likelihood_ratio_using_epsilon: ScheduledPositive | None = 0.2
    """How far the likelihood ratio may leave 1 and still gain. None does not clip."""
    clipping_decay_schedule: ScheduledNonNegative = 1.0
    """Multiplies that range."""
    use_kl_regularization: bool = False
    """Whether KL(old || new) is penalised, with a coefficient that adapts after each rollout."""
    target_kl_divergence: ScheduledPositive = 0.01
    """The coefficient grows by half above 1.3 times this, and shrinks by a third below 0.7 times it."""
    initial_kl_coefficient: Positive = 1.0
    """The first coefficient."""
    high_kl_penalty_coefficient: ScheduledNonNegative = 1000.0
    """The weight of the squared excess of the mean KL over twice the target."""
    beta_entropy: ScheduledNonNegative = 0.01


class ClippedPPOAgentParameters(AgentParameters):
    """What other libraries call PPO."""

    path = "PPOAgent"

    algorithm: ClippedPPOAlgorithmParameters = ClippedPPOAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "main": _tanh_network(VHeadParameters(), PPOHeadParameters(), batch_size=64)
    }


class PPOAlgorithmParameters(ClippedPPOAlgorithmParameters):
    """PPO's settings, with a KL penalty in place of clipping."""

    num_consecutive_playing_steps: EnvironmentSteps = EnvironmentSteps(num_steps=5000)
    gae_lambda: ScheduledFraction = 0.96
    clip_likelihood_ratio_using_epsilon: ScheduledPositive | None = None
    use_kl_regularization: bool = True


class PPOAgentParameters(ClippedPPOAgentParameters):
    """PPO with an adaptive KL penalty."""

    algorithm: ClippedPPOAlgorithmParameters = PPOAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "actor": _tanh_network(PPOHeadParameters(), batch_size=128),
        "critic": _tanh_network(VHeadParameters(), batch_size=128),
    }


class TrustRegionPPOAlgorithmParameters(ClippedPPOAlgorithmParameters):
    """PPO's settings, with neither clipping nor an entropy bonus."""

    clip_likelihood_ratio_using_epsilon: ScheduledPositive | None = None
    beta_entropy: ScheduledNonNegative = 0.0


class TrustRegionPPOAgentParameters(ClippedPPOAgentParameters):
    """PPO held in a trust region by its head's projection (Otto et al., 2021), with 64-64 networks."""

    algorithm: ClippedPPOAlgorithmParameters = TrustRegionPPOAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "main": _tanh_network(
            VHeadParameters(),
            TrustRegionPPOHeadParameters(),
            scheme=dense_layers(64),
            batch_size=64,
            learning_rate=3e-4,
            optimizer_epsilon=1e-5,
            adam_optimizer_beta2=0.999,
        )
    }


class PPOAgent(AdvantageAgent):
    """Learns from each rollout for several epochs, and is held near the policy that gathered it."""

    reuses_rollout = True
    kl_coefficient: Tensor

    def __init__(self, params: ClippedPPOAgentParameters, context: AgentContext) -> None:
        epochs = params.algorithm.optimization_epochs
        super().__init__(params, context, PPOHead, "PPOHeadParameters", epochs=epochs, several_epochs=True)
        algorithm, epsilon = params.algorithm, params.algorithm.clip_likelihood_ratio_using_epsilon
        self.penalises = algorithm.use_kl_regularization
        if self.batch_size == 1:
            network = params.network_wrappers[self.network_of(self.policy)]
            raise network.error("batch_size", "must be at least 2, since each batch's advantages are standardised.")
        if epsilon is None:
            algorithm.refuse_changed("clipping_decay_schedule", because="the ratio is not clipped")
            if not (self.penalises or self.policy.head.constrains):
                raise algorithm.error(
                    "clip_likelihood_ratio_using_epsilon",
                    "nothing holds the policy near the old. Set this, use_kl_regularization or a trust-region head.",
                )
        if not self.penalises:
            fields = ("target_kl_divergence", "initial_kl_coefficient", "high_kl_penalty_coefficient")
            algorithm.refuse_changed(*fields, because="use_kl_regularization is False")
        self.epsilon = None if epsilon is None else Scheduled(epsilon)
        self.clipping_decay = Scheduled(algorithm.clipping_decay_schedule)
        self.target_kl = Scheduled(algorithm.target_kl_divergence)
        self.high_kl_penalty = Scheduled(algorithm.high_kl_penalty_coefficient)
        self.register_buffer("kl_coefficient", torch.tensor(algorithm.initial_kl_coefficient))

    def annotate(self, rollout: Batch) -> dict[str, Any]:
        """The advantages, and the "old" distribution with its "old_log_prob" of each action."""
        old = self.decide(Pass(rollout.observation))
        return super().annotate(rollout) | {"old": old, "old_log_prob": old.log_prob(rollout.action)}

    def begin_round(self, memory: Rollout) -> None:
        """Annotate the rollout, and show the heads the old distribution and the value targets."""
        super().begin_round(memory)
        for critic, estimates in self.critics(memory.annotations):
            for head in critic.members:
                head.begin_round(estimates["value"], estimates["value_target"])
        self.policy.head.begin_round(memory.annotations["old"])

    def losses(self, batch: Batch) -> Losses:
        """The surrogate with any penalties, the critic's error and the entropy bonus."""
        forward, old = Pass(batch.observation, Mode.LEARN), batch.extras["old"]
        new, terms = self.policy.head.constrain(self.decide(forward), old)
        clip_range = None if self.epsilon is None else self.epsilon() * self.clipping_decay()
        advantage = standardized(batch.extras["advantage"])
        target = PolicyTarget(batch.action, advantage, batch.extras["old_log_prob"], clip_range)
        terms |= {self.policy.name: self.policy.loss([new], [target])}
        if self.penalises:
            kl = old.kl(new)
            excess = (kl.mean() - 2 * self.target_kl()).clamp(min=0)
            terms["kl_penalty"] = self.kl_coefficient * kl + self.high_kl_penalty() * excess.square()
        return Losses(terms | self.critic_loss(forward, batch) | self.entropy_bonus(new), forward=forward)

    def end_round(self, memory: Rollout) -> dict[str, Tensor]:
        """Measure how far the policy has moved, and adapt the KL penalty to that."""
        new, old = self.decide(Pass(memory.everything().observation)), memory.annotations["old"]
        metrics = self.critic_metrics(memory.annotations) | {"entropy": new.entropy(), "kl/raw": new.kl(old)}
        if self.penalises:
            excess = old.kl(new).mean() / self.target_kl()
            factor = torch.where(excess > 1.3, 1.5, torch.where(excess < 0.7, 1 / 1.5, 1.0))
            # Unbounded, a long calm spell would leave a coefficient that takes as long to recover.
            metrics["kl_coefficient"] = self.kl_coefficient.mul_(factor).clamp_(1e-6, 1e6)
        return metrics | self.policy.head.end_round(new, old)
