"""PPO that explores by random network distillation (Burda et al., 2019).

A predictor learns to imitate a frozen random network. Its error is large on observations that it has seldom seen, and
is paid as a bonus.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..filters.inputs import InputFilter
from ..filters.normalization import ObservationNormalizationFilter
from ..filters.return_scale import ReturnScale
from ..functional.batches import Batch
from ..heads.features import FeatureHead, FeatureHeadParameters
from ..heads.value import ValueHead, VHeadParameters
from ..memories.rollout import Rollout
from ..networks.middlewares import FCMiddlewareParameters
from ..networks.network import Branch, Mode, NetworkParameters, Pass
from ..networks.stacks import dense_layers
from ..parameters import Count
from ..schedules import Scheduled, ScheduledFraction, ScheduledNonNegative
from ..spaces import OBSERVATION, Leaf
from .base import AgentContext
from .plan import Losses, Objective
from .ppo import ClippedPPOAgentParameters, ClippedPPOAlgorithmParameters, PPOAgent


class RNDPPOAlgorithmParameters(ClippedPPOAlgorithmParameters):
    """Clipped PPO's settings, and those of the bonus."""

    bonus_weight: ScheduledNonNegative = 0.5
    """The weight of the bonus's advantage, beside the reward's with a weight of 1."""
    bonus_discount: ScheduledFraction = 0.99
    """The discount of the bonus, whose returns go on across the ends of episodes."""
    predictor_period: Count = 4
    """The predictor learns from one batch in so many. With more, an observation stays novel for longer."""


def _main_network() -> NetworkParameters:
    network = ClippedPPOAgentParameters().network_wrappers["main"]
    network.heads_parameters = [*network.heads_parameters, VHeadParameters(name="bonus_value")]
    return network


def _novelty_network() -> NetworkParameters:
    return NetworkParameters(
        middleware_parameters=FCMiddlewareParameters(scheme=[]),
        heads_parameters=[
            FeatureHeadParameters(name="prediction", scheme=dense_layers(128)),
            FeatureHeadParameters(name="random_features"),
        ],
        use_separate_networks_per_head=True,
        batch_size=64,
    )


class RNDPPOAgentParameters(ClippedPPOAgentParameters):
    """Clipped PPO with a bonus for novel observations, for tasks that seldom pay a reward."""

    path = "RNDPPOAgent"

    algorithm: RNDPPOAlgorithmParameters = RNDPPOAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {"main": _main_network(), "novelty": _novelty_network()}


class RNDPPOAgent(PPOAgent):
    """A second critic learns the bonus, and the policy follows the advantage A_reward + bonus_weight A_bonus."""

    def __init__(self, params: RNDPPOAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        self.bonus_critic = self.claim(ValueHead, "bonus_value", example="VHeadParameters")
        self.prediction = self.claim(FeatureHead, "prediction", ensemble=False)
        self.random_features = self.claim(FeatureHead, "random_features", ensemble=False)
        self._freeze_random_features()
        # A random network cannot adapt to the scale of its input, so that is standardised whatever the other filters.
        normalizer = InputFilter(observation_filters={OBSERVATION: {"normalize": ObservationNormalizationFilter()}})
        self.normalizer = normalizer.build(context.observations, context.num_envs, discount=0.0, stored=False)
        self.bonus_scale = ReturnScale(context.num_envs)
        self.bonus_weight = Scheduled(params.algorithm.bonus_weight)
        self.bonus_discount = Scheduled(params.algorithm.bonus_discount)
        self.predictor_period = params.algorithm.predictor_period

    def _freeze_random_features(self) -> None:
        prediction, random = self.prediction, self.random_features
        if {self.network_of(prediction), self.network_of(random)} != {"novelty"}:
            raise self.params.error("network_wrappers", "needs both heads of features in a network called 'novelty'.")
        if prediction.tower is random.tower:
            network = self.params.network_wrappers["novelty"]
            raise network.error("use_separate_networks_per_head", "must be True, since the random layers never learn.")
        if prediction.head.size != random.head.size:
            raise prediction.params.error("num_features", "must equal that of the head 'random_features'.")
        random.params.refuse_changed("loss_weight", "rescale_gradient_from_head_by_factor", because="it never learns")
        random.tower.requires_grad_(False)
        random.requires_grad_(False)

    def inputs_of(self, network: str) -> dict[str, Leaf]:
        """The network of the bonus gets pixels that are standardised already."""
        leaves = super().inputs_of(network)
        if network != "novelty":
            return leaves
        return {key: leaf if leaf.categorical else Leaf.box(leaf.shape) for key, leaf in leaves.items()}

    def features(self, batch: Batch, mode: Mode = Mode.ACT) -> tuple[Tensor, Tensor]:
        """The predicted and the random features of each step's successor."""
        observation = self.normalizer(batch.next_observation)
        return Pass(observation, mode)(self.prediction)[0], Pass(observation)(self.random_features)[0]

    def novelty(self, batch: Batch) -> Tensor:
        """The predictor's error on each step's successor."""
        return self.prediction.head.loss(*self.features(batch))

    def begin_round(self, memory: Rollout) -> None:
        """Let the statistics of observations and bonuses follow the new rollout, and then annotate it."""
        rollout = memory.everything()
        self.normalizer.update(rollout.next_observation)
        (novelty,) = self.by_time(self.novelty(rollout))
        self.bonus_scale.update(novelty, self.bonus_discount().expand_as(novelty))
        super().begin_round(memory)

    def annotate(self, rollout: Batch) -> dict[str, Any]:
        """PPO's annotations with the mixed advantage, each step's "novelty", and the estimates of the "bonus"."""
        annotations, novelty, lanes = super().annotate(rollout), self.novelty(rollout), self.context.num_envs
        value = self.value(rollout.observation, self.bonus_critic)
        next_value = self.value(rollout.next_observation, self.bonus_critic)
        # Dying loses no bonus, since the return goes on in the next episode. Otherwise the agent would shun all risk.
        terminated = rollout.done & (rollout.discount == 0)
        next_value = torch.where(terminated, torch.cat([value[lanes:], next_value[-lanes:]]), next_value)
        endless = replace(
            rollout,
            reward=self.bonus_scale(novelty),
            discount=self.bonus_discount().expand_as(novelty),
            done=rollout.done & ~terminated,
        )
        bonus = self.estimates(endless, value, next_value)
        advantage = annotations["advantage"] + self.bonus_weight() * bonus["advantage"]
        return annotations | {"advantage": advantage, "novelty": novelty, "bonus": bonus}

    def critics(self, annotations: dict[str, Any]) -> list[tuple[Branch, dict[str, Any]]]:
        """The critics of the reward and of the bonus."""
        return [*super().critics(annotations), (self.bonus_critic, annotations["bonus"])]

    def predictor_losses(self, batch: Batch) -> Losses:
        """The predictor's error."""
        prediction, target = self.features(batch, Mode.LEARN)
        return Losses({self.prediction.name: self.prediction.loss([prediction], [target])})

    def objectives(self) -> list[Objective]:
        """PPO's, and the predictor's in some of the updates."""
        return [Objective(self.losses), Objective(self.predictor_losses, ["novelty"], self.predictor_period)]

    def end_round(self, memory: Rollout) -> dict[str, Tensor]:
        """PPO's metrics, the novelty and those of the bonus's critic."""
        critic = {f"bonus/{name}": rows for name, rows in self.critic_metrics(memory.annotations["bonus"]).items()}
        return super().end_round(memory) | critic | {"bonus/novelty": memory.annotations["novelty"]}
