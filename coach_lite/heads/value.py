"""Heads that predict values. All give `Atoms`, so any of them serves any agent that needs a value."""

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..functional.atoms import Atoms, squared_or_huber
from ..networks.head import Head, HeadContext, HeadParameters
from ..networks.layers import Dense, Initializer, Layer
from ..parameters import Count
from ..schedules import Scheduled, ScheduledPositive


class ValueHeadParameters(HeadParameters):
    """The base of heads that predict the value of a state, or of each action."""

    dueling: bool = False
    """Whether action values are a state value plus advantages with a mean of zero, each with its own layers."""


class ValueHead(Head):
    """`forward` gives `Atoms` of [B, outputs, atoms]; `loss` scores one output's [B, atoms] against target `Atoms`."""

    auxiliary = False
    can_be_critic = True
    predicts = Atoms

    def value_layers(self, atoms: int) -> nn.Module:
        """Layers from features to [B, outputs, atoms], dueling if the parameters say so."""
        outputs, dueling = self.context.outputs, getattr(self.params, "dueling", False)
        if dueling and outputs == 1:
            raise self.params.error("dueling", "compares actions, but this agent wants one value. Set it to False.")
        per_output = self.layers(outputs * atoms).append(nn.Unflatten(-1, (outputs, atoms)))
        return _Dueling(self.layers(atoms), per_output) if dueling else per_output

    def refuse_unused_settings(self) -> None:
        """Also refuse `dueling` in a head that does not apply it."""
        super().refuse_unused_settings()
        if getattr(self.params, "dueling", False) and not any(isinstance(part, _Dueling) for part in self.modules()):
            raise self.params.error("dueling", f"has no effect: {type(self).__name__} does not call value_layers().")

    def priority(self, prediction: Atoms, target: Atoms) -> Tensor:
        """How surprising each row is, for prioritised replay."""
        return (prediction.mean() - target.mean()).abs()

    def metrics(self, prediction: Atoms, target: Atoms) -> dict[str, Tensor]:
        """Further figures for the log, with one entry for each row."""
        return {}

    def begin_round(self, values: Tensor, targets: Tensor) -> None:
        """PPO calls this before its epochs, with the value and the target of each step of the rollout."""

    def loss_from_rollout(self, prediction: Atoms, target: Atoms, old_value: Tensor) -> Tensor:
        """The loss under an agent that also knows the value from before its update."""
        return self.loss(prediction, target)


def check_pair(prediction: Atoms, target: Atoms) -> None:
    """Refuse what a value head cannot score soundly: other shapes than [B, atoms], or a target that can move."""
    if not (isinstance(prediction, Atoms) and isinstance(target, Atoms)):
        raise InputError("a value head scores Atoms against Atoms. Wrap plain values [B] with cl.Atoms.scalar.")
    shapes = tuple(prediction.locations.shape), tuple(target.locations.shape)
    if len(shapes[0]) != 2 or len(shapes[1]) != 2:
        raise InputError(
            f"a value head scores [B, atoms] against [B, atoms], not {shapes[0]} against {shapes[1]}."
            " Pick one output with .select(batch.choice) or .only()."
        )
    if any(part is not None and part.requires_grad for part in target):
        raise InputError(
            "the target of a value head gets gradients, so it would move towards the prediction."
            " Compute it under `with torch.no_grad():`."
        )


class _Dueling(nn.Module):
    def __init__(self, value: nn.Module, advantage: nn.Module) -> None:
        super().__init__()
        self.value, self.advantage = value, advantage

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        return self.value(features).unsqueeze(1) + advantage - advantage.mean(1, keepdim=True)


class QHeadParameters(ValueHeadParameters):
    """One value for each action, or a single value as a critic."""

    path = "ScalarValueHead"


class DuelingQHeadParameters(QHeadParameters):
    """A Q head with dueling streams (Wang et al., 2016), each with a hidden layer of 512 units by default."""

    dueling: bool = True
    scheme: list[Layer] = [Dense(units=512)]


class ScalarValueHead(ValueHead):
    """Predicts each value as a single number."""

    uses_huber = True

    def __init__(self, params: HeadParameters, context: HeadContext) -> None:
        super().__init__(params, context)
        self.values = self.value_layers(1)

    def forward(self, features: Tensor) -> Atoms:
        """One atom for each output."""
        return Atoms(self.values(features))

    def loss(self, prediction: Atoms, target: Atoms) -> Tensor:
        """The squared or Huber error against the target's mean."""
        check_pair(prediction, target)
        error = prediction.mean() - target.mean()
        return squared_or_huber(error, self.context.huber)


class VHeadParameters(HeadParameters):
    """A single value: of the state, or of the state and action where the network embeds both."""

    path = "VHead"

    initializer: Initializer = "normalized_columns"


class DDPGVHeadParameters(VHeadParameters):
    """DDPG's critic."""


class TD3VHeadParameters(VHeadParameters):
    """TD3's critic. The twins are the streams of the middleware below it."""

    initializer: Initializer = "xavier"


class SACQHeadParameters(VHeadParameters):
    """SAC's twin critics: two copies, each with hidden layers of its own."""

    initializer: Initializer = "xavier"
    scheme: list[Layer] = [Dense(units=256), Dense(units=256)]
    num_output_head_copies: Count = 2


class VHead(ScalarValueHead):
    """A scalar value head with one output."""

    def __init__(self, params: HeadParameters, context: HeadContext) -> None:
        if context.outputs != 1:
            raise params.error("", "gives one value, but this agent needs one for each action. Use QHeadParameters.")
        super().__init__(params, context)


class PPOVHeadParameters(VHeadParameters):
    """A state value that gains nothing by moving far from its value at the start of the update."""

    path = "PPOVHead"

    clip_range: ScheduledPositive = 0.2
    """How far the value may move, in the units of the filtered reward."""


class PPOVHead(VHead):
    """A state value with PPO's clipped loss."""

    def __init__(self, params: PPOVHeadParameters, context: HeadContext) -> None:
        if not context.several_epochs:
            raise params.error("", "clips against the value before PPO's epochs. Use VHeadParameters with this agent.")
        super().__init__(params, context)
        self.clip_range = Scheduled(params.clip_range)

    def loss_from_rollout(self, prediction: Atoms, target: Atoms, old_value: Tensor) -> Tensor:
        """The larger of the plain loss and that of the value clipped to near the old one."""
        clipped = old_value + (prediction.mean() - old_value).clamp(-self.clip_range(), self.clip_range())
        return torch.maximum(self.loss(prediction, target), self.loss(Atoms.scalar(clipped), target))
