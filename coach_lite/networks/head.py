"""The base of every head. A direct subclass is an auxiliary task, which trains beside any agent."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..parameters import Count, Positive
from ..schedules import ScheduledNonNegative
from ..spaces import ActionSpace, Leaf
from .layers import Dense, Layer, takes_initializer
from .module_embedder import Backbones
from .stacks import Stack, StackParameters, make_layer


def _no_joined_features(head: "HeadParameters") -> int:
    """By default a head gets only its tower's features."""
    return 0


@dataclass(frozen=True)
class HeadContext:
    """What a head is told about its place."""

    features: int
    """The size of its input."""
    observations: dict[str, Leaf]
    actions: ActionSpace
    outputs: int = 1
    """How many values the agent wants from a value head: one for each action, or one."""
    several_epochs: bool = False
    """Whether the agent reuses each rollout, and so has old predictions to stay close to."""
    huber: bool = False
    """Whether the network asks for the Huber loss in place of the squared error."""
    dense: type[Dense] | None = None
    """The dense layer that the exploration policy asks for."""
    distribution: Any = None
    """The agent's `ReturnDistributionParameters`. None stands for their defaults."""
    backbones: Backbones = field(default_factory=Backbones, compare=False)
    """The users' modules that the agent's networks have built so far, of which frozen ones are shared."""
    privileged: tuple[str, ...] = ()
    """The keys of the observations that only critics see."""
    joined_features: Callable[["HeadParameters"], int] = field(default=_no_joined_features, compare=False)
    """How many of a head's `features` come from the agent, and not from the tower."""


class HeadParameters(StackParameters):
    """The settings that every head has."""

    name: str | None = None
    """Names the head in the graph and its loss in the metrics. None derives it from the component's class."""
    scheme: list[Layer] = []
    """Hidden layers of the head's own, before its output layer."""
    num_output_head_copies: Count = 1
    """Copies with independent weights on the same features. Their losses add up."""
    rescale_gradient_from_head_by_factor: ScheduledNonNegative = 1.0
    """Multiplies the gradient that flows from the head into the layers below. 0 leaves them untouched."""
    loss_weight: ScheduledNonNegative = 1.0
    """Multiplies the head's loss, but not entropy bonuses or penalties."""
    output_gain: Positive = 1.0
    """Scales the initial weights of the output layer."""
    output_bias_initializer: float = 0.0
    """The initial bias of the output layer."""


class Head(nn.Module):
    """Defines `forward(features)` and `loss(prediction, target)`.

    An auxiliary head's target is the whole `Batch`. The others get the target that their agent builds.
    """

    auxiliary = True
    """False for the kinds of head that only an agent can train."""
    can_be_critic = False
    """Whether it may see privileged observations, since it only judges what another head does."""
    uses_huber = False
    """Whether it reads `context.huber`."""
    predicts: type = object
    """What `forward` must return."""
    only_for: Literal["one Discrete action", "continuous actions"] | None = None
    """The action space that it needs, if it does not take them all."""

    def __init__(self, params: HeadParameters, context: HeadContext) -> None:
        super().__init__()
        fits = context.actions.is_box if self.only_for == "continuous actions" else context.actions.is_discrete
        if self.only_for and not fits:
            problem = f"{type(params).__name__} needs {self.only_for}, but the actions are {context.actions}."
            raise params.error("", f"{problem} Use a head that suits them.")
        self.params, self.context = params, context
        self.summary: list[str] = []

    def layers(self, outputs: int, bias: Tensor | float | None = None) -> nn.Sequential:
        """The scheme's hidden layers and a linear output, with every setting of `HeadParameters` applied."""
        params, dense = self.params, self.params.dense_layer or self.context.dense
        stack = Stack(params, params.scheme, (self.context.features,), dense)
        output: Any = make_layer(Dense(units=outputs), (stack.size,), dense, params.initializer, params.output_gain)
        with torch.no_grad():
            if params.output_gain != 1 and not takes_initializer(output):
                self._output_tensor(output, "weight").mul_(params.output_gain)
            if bias is not None or params.output_bias_initializer:
                self._output_tensor(output, "bias")[:] = params.output_bias_initializer if bias is None else bias
        self.summary.append(" -> ".join([*stack.summary, f"{type(output).__name__.removesuffix('Layer')} {outputs}"]))
        return stack.append(output)

    def _output_tensor(self, output: nn.Module, name: str) -> Tensor:
        if not isinstance(tensor := getattr(output, name, None), Tensor):
            problem = f"this head sets the initial `{name}` of its output layer, but {type(output).__name__} has none."
            raise self.params.error("dense_layer", f"{problem} Give it one, as torch's Linear has.")
        return tensor

    def forward(self, features: Tensor) -> Any:
        """The prediction for each row of features."""
        raise self.params.error("path", f"{type(self).__name__} must define forward(features).")

    def loss(self, prediction: Any, target: Any) -> Tensor:
        """One loss for each row, unreduced."""
        raise self.params.error("path", f"{type(self).__name__} must define loss(prediction, target).")

    def refuse_unused_settings(self) -> None:
        """Refuse the settings of layers that this head has not built."""
        if not self.summary:
            fields = ("scheme", "dense_layer", "initializer", "output_gain", "output_bias_initializer")
            self.params.refuse_changed(*fields, because=f"{type(self).__name__} does not call self.layers()")
        if not self.params.scheme:
            hidden = ("activation_function", "batchnorm", "layer_norm", "dropout_rate")
            self.params.refuse_changed(*hidden, because="the head's scheme has no hidden layers")
