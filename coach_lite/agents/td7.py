"""TD7 (Fujimoto et al., 2023): TD3 with learned embeddings, clipped values and prioritised replay.

An encoder learns z = f(s) and g(z, a), which predicts the next z. Actor and critics get these from its target copy,
which stays fixed between moves, and the target networks get them from the copy before that.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..functional.atoms import Atoms, lowest, mean_value
from ..functional.batches import Batch
from ..functional.decisions import DeterministicAction
from ..heads.actor import DDPGActorHead, DDPGActorHeadParameters
from ..heads.transition import TransitionHead, TransitionHeadParameters
from ..heads.value import TD3VHeadParameters, ValueHead
from ..memories.prioritized import PrioritizedExperienceReplay, PrioritizedExperienceReplayParameters
from ..memories.replay import ExperienceReplayParameters
from ..networks.copies import module_copy
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.head import HeadParameters
from ..networks.middlewares import AvgL1NormMiddlewareParameters
from ..networks.network import Branch, Mode, NetworkParameters, Pass
from ..networks.stacks import dense_layers
from ..schedules import ScheduledFraction
from ..spaces import ACTION, OBSERVATION
from ..units import TrainingSteps
from .base import AgentContext
from .ddpg import DDPGAgent, DDPGAlgorithmParameters, TD3AgentParameters, TD3AlgorithmParameters
from .off_policy import value_losses
from .plan import Losses, Objective
from .settings import TargetPeriod

_ELU: dict[str, Any] = {"activation_function": "elu", "initializer": "torch"}
_RAW = InputEmbedderParameters(scheme=EmbedderScheme.Empty)


def _network(**settings: Any) -> NetworkParameters:
    adam: dict[str, Any] = {"learning_rate": 3e-4, "optimizer_epsilon": 1e-8, "adam_optimizer_beta2": 0.999}
    return NetworkParameters(batch_size=256, **adam, **settings)


class TD7AlgorithmParameters(TD3AlgorithmParameters):
    """TD3's settings, with targets that are copied after 125 updates of the actor, and so 250 of the critics."""

    num_steps_between_copying_online_weights_to_target: TargetPeriod = TrainingSteps(num_steps=125)
    rate_for_copying_weights_to_target: ScheduledFraction = 1.0


class TD7AgentParameters(TD3AgentParameters):
    """TD3 with learned embeddings of states and actions, and prioritised replay (Fujimoto et al., 2023)."""

    path = "TD7Agent"

    algorithm: DDPGAlgorithmParameters = TD7AlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "encoder": _network(
            input_embedders_parameters={OBSERVATION: InputEmbedderParameters(**_ELU)},
            middleware_parameters=AvgL1NormMiddlewareParameters(scheme=dense_layers(256), **_ELU),
            heads_parameters=[TransitionHeadParameters()],
        ),
        "actor": _network(
            input_embedders_parameters={OBSERVATION: _RAW},
            middleware_parameters=AvgL1NormMiddlewareParameters(),
            heads_parameters=[DDPGActorHeadParameters(scheme=dense_layers(256, 256), initializer="torch")],
        ),
        "critic": _network(
            input_embedders_parameters={OBSERVATION: _RAW, ACTION: _RAW},
            middleware_parameters=AvgL1NormMiddlewareParameters(num_streams=2),
            heads_parameters=[TD3VHeadParameters(scheme=dense_layers(256, 256), **_ELU)],
            replace_mse_with_huber_loss=True,
        ),
    }
    memory: ExperienceReplayParameters = PrioritizedExperienceReplayParameters(alpha=0.4, beta=0)


class TD7Agent(DDPGAgent):
    """The actor also reads the state's embedding, and the critics that and the predicted next one."""

    target_extremes: Tensor
    value_range: Tensor

    def __init__(self, params: TD7AgentParameters, context: AgentContext) -> None:
        super().__init__(params, context)
        params.algorithm.refuse_changed("clip_critic_targets", because="TD7 finds the range of values by itself")
        self.encoder = self.claim(TransitionHead, ensemble=False, example="TransitionHeadParameters")
        if self.network_of(self.encoder) != "encoder" or "encoder" in map(self.network_of, (self.actor, self.critic)):
            raise params.error("network_wrappers", "'encoder' must have the transition head, and no actor or critic.")
        self.fixed_encoder = self.target_of(self.encoder)
        self.older_network = module_copy(self.networks["encoder"]).requires_grad_(False)
        self.older_encoder = self.older_network.branches[self.networks["encoder"].branches.index(self.encoder)]
        self.register_buffer("target_extremes", torch.tensor([math.inf, -math.inf]))
        self.register_buffer("value_range", torch.zeros(2))

    def joined_features(self, head: HeadParameters) -> int:
        """The action for the encoder's head, one embedding for the actor, and two for the critic."""
        encoder = self.params.network_wrappers.get("encoder")
        if not (encoder and isinstance(middleware := encoder.middleware_parameters, AvgL1NormMiddlewareParameters)):
            raise self.params.error("network_wrappers", "TD7 needs an 'encoder' with AvgL1NormMiddlewareParameters.")
        size = middleware.units
        sizes = {TransitionHead: self.context.actions.width, DDPGActorHead: size, ValueHead: 2 * size}
        return next((size for role, size in sizes.items() if role in getattr(head.component(), "__mro__", ())), 0)

    def objectives(self) -> list[Objective]:
        """The encoder learns first."""
        return [Objective(self.encoder_losses, ["encoder"]), *super().objectives()]

    def decide(self, forward: Pass) -> DeterministicAction:
        """The actor's action, or in evaluation that of the target actor if the settings say so."""
        if self.evaluates_target and forward.mode is Mode.EVALUATE:
            return forward(self.target_actor, *forward.features(self.older_encoder))[0]
        return forward(self.actor, *forward.features(self.fixed_encoder))[0]

    def inspect(self, forward: Pass, decision: DeterministicAction) -> dict[str, Tensor]:
        """The lower critic's value of the action."""
        return {"value": lowest(self._values(self.critic, self.fixed_encoder, forward, decision.action)).mean()}

    def encoder_losses(self, batch: Batch) -> Losses:
        """The error of g(f(s), a) against f(s'), which takes no gradient."""
        with torch.no_grad():
            target = Pass(batch.next_observation).features(self.encoder)
        forward = Pass(batch.observation, Mode.LEARN)
        loss = self.encoder.loss(forward(self.encoder, batch.action), target)
        return Losses({self.encoder.name: loss}, forward=forward)

    def backup(self, batch: Batch) -> Atoms:
        """r + discount * min Q_target(s', a'), with Q kept within the targets that were seen before the last move."""
        successor = Pass(batch.next_observation)
        action = self.smoothed(successor(self.target_actor, *successor.features(self.older_encoder))[0].action)
        value = lowest(self._values(self.target_critic, self.older_encoder, successor, action))
        clipped = value._replace(locations=value.locations.clamp(*self.value_range))
        return clipped.backed_up(batch.reward, batch.discount)

    def critic_losses(self, batch: Batch) -> Losses:
        """Each member's error against `backup`. A row's priority is the larger error, and at least 1."""
        with torch.no_grad():
            target = self.backup(batch)
            seen, (low, high) = target.locations, self.target_extremes
            self.target_extremes.copy_(torch.stack([low.minimum(seen.amin()), high.maximum(seen.amax())]))
        forward = Pass(batch.observation | {ACTION: batch.action}, Mode.LEARN)
        embeddings = _embeddings(self.fixed_encoder, Pass(batch.observation), batch.action)
        predictions = [atoms.only() for atoms in forward(self.critic, *embeddings)]
        errors = torch.stack([self.critic.head.priority(prediction, target) for prediction in predictions])
        losses = value_losses(forward, self.critic, predictions, [target] * len(predictions))
        return replace(losses, priority=errors.amax(0).clamp(min=1))

    def actor_losses(self, batch: Batch) -> Losses:
        """The actor's terms for the critics' mean value of its action, and any action penalty."""
        forward, state = Pass(batch.observation, Mode.LEARN), Pass(batch.observation)
        prediction = forward(self.actor, *state.features(self.fixed_encoder))[0]
        value = mean_value(self._values(self.critic, self.fixed_encoder, state, prediction.action))
        return Losses(self.actor_terms(prediction, value, batch) | self.penalties(prediction), forward=forward)

    def before_targets_move(self, memory: Any, rate: Tensor) -> None:
        """The older encoder follows the fixed one, and the ranges of values and priorities are brought up to date."""
        fixed = self.targets["encoder"]
        for own, followed in zip(self.older_network.parameters(), fixed.parameters(), strict=True):
            own.lerp_(followed, rate.to(own.dtype))
        for statistic, latest in zip(self.older_network.buffers(), fixed.buffers(), strict=True):
            statistic.copy_(latest)
        self.value_range.copy_(torch.where(self.target_extremes.isfinite(), self.target_extremes, 0))
        if isinstance(memory, PrioritizedExperienceReplay):
            memory.forget_past_priorities()

    def _values(self, critic: Branch, encoder: Branch, state: Pass, action: Tensor) -> list[Atoms]:
        judging = Pass(state.observation | {ACTION: action}, state.mode)
        return [atoms.only() for atoms in judging(critic, *_embeddings(encoder, state, action))]


def _embeddings(encoder: Branch, state: Pass, action: Tensor) -> list[Tensor]:
    """g(z, a) and z."""
    return [*state(encoder, action), *state.features(encoder)]
