"""Deterministic policy gradients: DDPG (Lillicrap et al., 2016), and TD3 (Fujimoto et al., 2018) as other defaults."""

from typing import Any

import torch
from torch import Tensor

from ..exploration.base import ExplorationParameters
from ..exploration.noise import AdditiveNoiseParameters, OUProcessParameters
from ..functional.atoms import Atoms
from ..functional.batches import Batch
from ..functional.decisions import DeterministicAction
from ..heads.actor import DDPGActorHead, DDPGActorHeadParameters
from ..heads.value import DDPGVHeadParameters, TD3VHeadParameters
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters
from ..networks.network import Mode, NetworkParameters, Pass
from ..parameters import Count
from ..schedules import Scheduled, ScheduledFraction, ScheduledNonNegative
from ..spaces import ACTION, OBSERVATION
from .base import AgentContext
from .continuous_control import ContinuousControlAgent
from .off_policy import OffPolicyAgentParameters, OffPolicyAlgorithmParameters
from .plan import Losses


def _network(**settings: Any) -> NetworkParameters:
    return NetworkParameters(optimizer_epsilon=1e-8, adam_optimizer_beta2=0.999, **settings)


def _batch_normalized(network: NetworkParameters) -> NetworkParameters:
    network = network.revalidated()
    actors = [head for head in network.heads_parameters if isinstance(head, DDPGActorHeadParameters)]
    stacks: list[Any] = [part for key, part in network.input_embedders_parameters.items() if part and key != ACTION]
    stacks += [network.middleware_parameters] if actors else []
    for part in [stack for stack in stacks if stack.scheme not in ("Empty", [])] + actors:
        part.batchnorm = True
    return network


class DDPGAlgorithmParameters(OffPolicyAlgorithmParameters):
    """The settings of deterministic policy gradients."""

    elsewhere = {
        "num_q_networks": "Set num_streams on the critic's middleware.",
        "use_non_zero_discount_for_terminal_states": "Time limits always bootstrap, and terminations never do.",
    }

    rate_for_copying_weights_to_target: ScheduledFraction = 0.001
    action_penalty: ScheduledNonNegative = 0.0
    """The weight of the mean square of the action before tanh, which keeps the actor from saturating."""
    clip_critic_targets: tuple[float, float] | None = None
    """The range to which the critic's targets are clipped."""
    policy_noise: ScheduledNonNegative = 0.0
    """The deviation of the noise on the target's action, on the scale -1 to 1."""
    noise_clipping: ScheduledNonNegative = 0.5
    """The limit of that noise."""
    update_policy_every_x_episode_steps: Count = 1
    """Updates of the critic for each update of the actor."""
    use_target_network_for_evaluation: bool = False
    """Whether evaluation, and the saved policy, act with the target actor, which averages recent actors."""


class DDPGAgentParameters(OffPolicyAgentParameters):
    """Deep deterministic policy gradients (Lillicrap et al., 2016)."""

    path = "DDPGAgent"
    elsewhere = {"use_batchnorm": "Give it to the constructor, or set batchnorm on the layers that should have it."}

    algorithm: DDPGAlgorithmParameters = DDPGAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "actor": _network(heads_parameters=[DDPGActorHeadParameters()], learning_rate=1e-4, batch_size=64),
        "critic": _network(
            input_embedders_parameters={
                OBSERVATION: InputEmbedderParameters(),
                ACTION: InputEmbedderParameters(scheme=EmbedderScheme.Shallow),
            },
            heads_parameters=[DDPGVHeadParameters()],
            learning_rate=1e-3,
            batch_size=64,
        ),
    }
    exploration: ExplorationParameters | None = OUProcessParameters()

    def __init__(self, /, *args: Any, use_batchnorm: bool = False, **settings: Any) -> None:
        """`use_batchnorm` turns on `batchnorm` all through the actor, and in the critic before the action joins."""
        super().__init__(*args, **settings)
        if not isinstance(use_batchnorm, bool):
            raise self.error("use_batchnorm", f"must be True or False, but got {use_batchnorm!r}.")
        if use_batchnorm:
            self.network_wrappers = {name: _batch_normalized(net) for name, net in self.network_wrappers.items()}


class TD3AlgorithmParameters(DDPGAlgorithmParameters):
    """DDPG's settings, with noise on the target's action and an actor that learns half as often."""

    rate_for_copying_weights_to_target: ScheduledFraction = 0.005
    policy_noise: ScheduledNonNegative = 0.2
    update_policy_every_x_episode_steps: Count = 2


class TD3AgentParameters(DDPGAgentParameters):
    """DDPG with twin critics, a delayed actor and smoothed targets (Fujimoto et al., 2018)."""

    algorithm: DDPGAlgorithmParameters = TD3AlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = {
        "actor": _network(heads_parameters=[DDPGActorHeadParameters()], learning_rate=1e-3, batch_size=100),
        "critic": _network(
            input_embedders_parameters={
                OBSERVATION: InputEmbedderParameters(),
                ACTION: InputEmbedderParameters(scheme=EmbedderScheme.Shallow),
            },
            middleware_parameters=FCMiddlewareParameters(num_streams=2),
            heads_parameters=[TD3VHeadParameters()],
            learning_rate=1e-3,
            batch_size=100,
        ),
    }
    exploration: ExplorationParameters | None = AdditiveNoiseParameters(noise_schedule=0.05)


class DDPGAgent(ContinuousControlAgent):
    """A deterministic actor that climbs its critic. Both have target networks."""

    decision: type = DeterministicAction

    def __init__(self, params: DDPGAgentParameters, context: AgentContext) -> None:
        algorithm = params.algorithm
        period = algorithm.update_policy_every_x_episode_steps
        super().__init__(params, context, DDPGActorHead, "DDPGActorHeadParameters", period)
        self.target_actor = self.target_of(self.actor)
        self.action_penalty = Scheduled(algorithm.action_penalty)
        self.policy_noise, self.noise_limit = Scheduled(algorithm.policy_noise), Scheduled(algorithm.noise_clipping)
        if self.policy_noise.always_zero:
            algorithm.refuse_changed("noise_clipping", because="policy_noise is 0")
        self.evaluates_target = algorithm.use_target_network_for_evaluation
        self.target_range = algorithm.clip_critic_targets
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise algorithm.error("clip_critic_targets", "the lower bound must come first.")

    def decide(self, forward: Pass) -> DeterministicAction:
        """The actor's action, or in evaluation that of the target actor if the settings say so."""
        return forward(self.target_actor if self.evaluates_target and forward.mode is Mode.EVALUATE else self.actor)[0]

    def propose(self, forward: Pass) -> DeterministicAction:
        """The action that the actor learns from. It is the decision, unless a subclass makes something else of it."""
        return self.decide(forward)

    def backup(self, batch: Batch) -> Atoms:
        """r + discount * min Q_target(s', a'), where a' is the target actor's action with any noise."""
        action = self.smoothed(Pass(batch.next_observation)(self.target_actor)[0].action)
        target = self.next_value(batch, action).backed_up(batch.reward, batch.discount)
        return target._replace(locations=target.locations.clamp(*self.target_range)) if self.target_range else target

    def smoothed(self, action: Tensor) -> Tensor:
        """The target actor's action with any `policy_noise`, within the bounds."""
        if self.policy_noise.always_zero:
            return action
        noise = (self.policy_noise() * torch.randn_like(action)).clamp(-self.noise_limit(), self.noise_limit())
        return (action + noise).clamp(-1, 1)

    def actor_losses(self, batch: Batch) -> Losses:
        """The actor's terms for the first critic's value of its action, and any action penalty."""
        forward = Pass(batch.observation, Mode.LEARN)
        prediction = self.propose(forward)
        value = self.values(self.critic, batch.observation, prediction.action)[0].mean()
        return Losses(self.actor_terms(prediction, value, batch) | self.penalties(prediction), forward=forward)

    def penalties(self, prediction: DeterministicAction) -> dict[str, Tensor]:
        """The action penalty by its name, if there is one."""
        if self.action_penalty.always_zero or prediction.unsquashed is None:
            return {}
        return {"action_penalty": self.action_penalty() * prediction.unsquashed.square().mean(-1)}

    def actor_terms(self, prediction: DeterministicAction, value: Tensor, batch: Batch) -> dict[str, Tensor]:
        """The actor's losses by name, given the critic's value of the predicted action."""
        return {self.actor.name: self.actor.loss([prediction], [value])}
