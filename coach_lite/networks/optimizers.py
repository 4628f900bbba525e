"""Optimisers. Most weights lie in one flat buffer, so that a step is a few operations however many layers there are."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ..parameters import Parameters, Positive
from ..schedules import Scheduled, ScheduledNonNegative, ScheduledPositive
from .flat_weights import buffer_name, fit_for_buffer, flatten_weights, has_low_precision, refresh_master
from .setting_reads import reads_of

Decay = Annotated[float, Field(ge=0, lt=1)]
State = dict[str, Tensor]

_OPTIONAL_SETTINGS = ("optimizer_epsilon", "adam_optimizer_beta1", "adam_optimizer_beta2", "rms_prop_optimizer_decay")


class GradientClippingMethod(StrEnum):
    """What `clip_gradients` limits."""

    ClipByGlobalNorm = "ClipByGlobalNorm"
    ClipByNorm = "ClipByNorm"
    ClipByValue = "ClipByValue"


class OptimizerParameters(Parameters):
    """The settings of an optimiser of your own. Its `path` names a subclass of `Optimizer`."""


class OptimizationParameters(Parameters):
    """The settings of a network that say how its weights move."""

    learning_rate: ScheduledNonNegative = 2.5e-4
    """The optimiser's step size."""
    optimizer_type: Literal["Adam", "RAdam", "RMSProp"] | OptimizerParameters = "Adam"
    """The named ones follow the formulas of torch.optim. A parameter object names an optimiser of your own."""
    optimizer_epsilon: Positive = 1e-4
    """Added to the root of the second moment."""
    adam_optimizer_beta1: Decay = 0.9
    """The decay of Adam's first moment."""
    adam_optimizer_beta2: Decay = 0.99
    """The decay of Adam's second moment."""
    rms_prop_optimizer_decay: Decay = 0.9
    """The decay of RMSProp's second moment."""
    clip_gradients: ScheduledPositive | None = None
    """The limit for gradients, or None for no limit."""
    gradients_clipping_method: GradientClippingMethod = GradientClippingMethod.ClipByGlobalNorm
    """Whether the limit is on the norm over the network, the norm of each tensor, or each value."""
    l2_regularization: ScheduledNonNegative = 0.0
    """The weight of half the sum of squared weights in the loss."""


@dataclass(eq=False)
class WeightGroup:
    """Weights that the optimiser moves as one tensor: the flat buffer, or a single weight in its own shape."""

    weights: list[nn.Parameter]
    flat: Tensor | None
    state: State
    master: Tensor | None = None
    """The float32 copy of a weight of lower precision, in which small steps add up."""


class Optimizer(nn.Module):
    """Moves the weights of one network. A subclass defines `change`, and `initial_state` if it remembers anything.

    The learning rate, L2 regularisation, clipping, frozen weights and checkpoints are taken care of.
    """

    elementwise: ClassVar[bool] = False
    """Whether it treats each number on its own. It then gets most weights joined into one vector, which is faster."""

    def __init__(self, params: OptimizerParameters, network: OptimizationParameters) -> None:
        """`params` are the optimiser's own settings, and `network` are those of its network."""
        super().__init__()
        if network.clip_gradients is None:
            network.refuse_changed("gradients_clipping_method", because="clip_gradients is None")
        self.params = params
        self.learning_rate = Scheduled(network.learning_rate)
        self.l2 = Scheduled(network.l2_regularization)
        self.limit = None if network.clip_gradients is None else Scheduled(network.clip_gradients)
        self.clipping = network.gradients_clipping_method
        self.groups: list[WeightGroup] = []
        self.weights: list[nn.Parameter] = []
        """The weights that have a state, which are those that have been trainable at some time."""
        self.dormant: dict[str, nn.Parameter] = {}
        """The weights that have been frozen all along, by their paths in the network."""

    def initial_state(self, weights: Tensor) -> State:
        """The tensors to keep for these weights from one step to the next, by name."""
        return {}

    def change(self, weights: Tensor, gradient: Tensor, state: State) -> Tensor:
        """The amount to subtract from the weights, given their clipped gradient. It updates `state`."""
        signature = "change(weights, gradient, state)"
        raise self.params.error("path", f"{type(self).__name__} must define {signature}.")

    def attach(self, network: nn.Module) -> None:
        """Take charge of the network's weights. Frozen ones get no state until they are unfrozen."""
        device = next(network.parameters(), torch.empty(0)).device
        self.to(device)
        for layer in network.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # the gradient is the same, in the form that a step takes
        joined = fit_for_buffer(network) if self.elementwise else []
        self.flat = flatten_weights(joined, device)
        if joined:
            state = self._checked_state(self.flat)
            for name, tensor in state.items():
                self.register_buffer(name, tensor)
            self._add(WeightGroup(joined, self.flat, state))
        known = set(joined)
        self.dormant = {path: weight for path, weight in network.named_parameters() if weight not in known}
        self.adopt_unfrozen()

    def has_unfrozen_weights(self) -> bool:
        """Whether a dormant weight has become trainable."""
        return any(weight.requires_grad for weight in self.dormant.values())

    def adopt_unfrozen(self) -> None:
        """Give a state to each of those."""
        for path in [path for path, weight in self.dormant.items() if weight.requires_grad]:
            self.adopt(path)

    def adopt(self, path: str) -> None:
        """Give a dormant weight its state. The weight stays where it is in memory."""
        weight = self.dormant.pop(path)
        master = weight.detach().float() if has_low_precision(weight) else None
        state = self._checked_state(_as_real(weight.detach()) if master is None else master)
        for name, tensor in (state if master is None else state | {"master": master}).items():
            self.register_buffer(buffer_name(path, name), tensor)
        self._add(WeightGroup([weight], None, state, master))

    def _add(self, group: WeightGroup) -> None:
        self.groups.append(group)
        self.weights += group.weights

    def _checked_state(self, weights: Tensor) -> State:
        state = self.initial_state(weights)
        if not isinstance(state, dict) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
            problem = f"{type(self).__name__}.initial_state must return a dict of tensors."
            raise self.params.error("path", f"{problem} Write a counter as weights.new_zeros(()).")
        return {name: tensor.to(weights.device, copy=True) for name, tensor in state.items()}

    @property
    def trainable(self) -> list[nn.Parameter]:
        """The weights that learn at present, in the order in which `step` takes their gradients."""
        return [weight for weight in self.weights if weight.requires_grad]

    def is_finite(self) -> bool:
        """Whether all the weights that it has moved are finite."""
        tensors = (group.weights[0].detach() if group.flat is None else group.flat for group in self.groups)
        # A finite sum is the quicker proof, but one of finite numbers can overflow.
        return all(cmath.isfinite(tensor.sum().item()) or tensor.isfinite().all() for tensor in tensors)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        """Apply the gradients of `trainable`. Frozen weights stay as they are, and so does their state."""
        if not gradients:
            return
        given = dict(zip(self.trainable, gradients, strict=True))
        groups = [group for group in self.groups if any(weight in given for weight in group.weights)]
        clipped = self._clipped([self._pieces(group, given) for group in groups])
        for group, gradient in zip(groups, clipped, strict=True):
            if group.flat is None:
                self._move_one(group, gradient)
            elif all(weight in given for weight in group.weights):
                group.flat.sub_(self._change(group.flat, gradient, group.state))
            else:
                self._move_part(group, group.flat, gradient)

    def _pieces(self, group: WeightGroup, given: dict[nn.Parameter, Tensor]) -> list[Tensor]:
        """The gradient of each of the group's weights as a vector, with the L2 term."""
        pieces = []
        for weight in group.weights:
            gradient = given[weight] if weight in given else torch.zeros_like(weight)
            gradient = gradient if group.master is None else gradient.float()
            if weight in given and not self.l2.always_zero:
                gradient = gradient + self.l2() * weight
            pieces.append(_as_real(gradient))
        return [piece.flatten() for piece in pieces]

    def _clipped(self, groups: list[list[Tensor]]) -> list[Tensor]:
        """One vector for each group, given its pieces."""
        if self.limit is None:
            return [torch.cat(pieces) for pieces in groups]
        limit = self.limit()
        if self.clipping == GradientClippingMethod.ClipByValue:
            return [torch.cat(pieces).clamp(-limit, limit) for pieces in groups]
        if self.clipping == GradientClippingMethod.ClipByNorm:
            return [torch.cat([piece * _shrinkage(piece.norm(), limit) for piece in pieces]) for pieces in groups]
        vectors = [torch.cat(pieces) for pieces in groups]
        norms = [vector.norm() for vector in vectors]
        shrinkage = _shrinkage(norms[0] if len(norms) == 1 else torch.stack(norms).norm(), limit)
        return [torch.cat([vector * shrinkage]) for vector in vectors]

    def _move_one(self, group: WeightGroup, gradient: Tensor) -> None:
        weight = _as_real(group.weights[0].detach())
        values = weight if group.master is None else refresh_master(group.master, weight)
        values.sub_(self._change(values, gradient.view(weight.shape), group.state))
        if group.master is not None:
            weight.copy_(values)

    def _move_part(self, group: WeightGroup, flat: Tensor, gradient: Tensor) -> None:
        """Move the flat buffer, some of whose weights have been frozen since it was made."""
        learns = torch.cat([flat.new_full([w.numel()], w.requires_grad, dtype=torch.bool) for w in group.weights])
        before = {name: tensor.clone() for name, tensor in group.state.items() if tensor.shape == flat.shape}
        flat.sub_(torch.where(learns, self._change(flat, gradient, group.state), 0))
        for name, earlier in before.items():
            group.state[name].copy_(torch.where(learns, group.state[name], earlier))

    def _change(self, weights: Tensor, gradient: Tensor, state: State) -> Tensor:
        """Call `change`, which may also assign new tensors to the entries of its state."""
        updated = dict(state)
        change = self.change(weights, gradient, updated)
        name = type(self).__name__
        if not isinstance(change, Tensor) or change.shape != weights.shape:
            problem = f"{name}.change must return a tensor in the shape of the weights: the amount to subtract."
            raise self.params.error("path", problem)
        if updated.keys() != state.keys():
            problem = f"{name}.change has added or removed {sorted(updated.keys() ^ state.keys())} in its state."
            raise self.params.error("path", f"{problem} Create every entry in initial_state.")
        replaced = {key: tensor.clone() for key, tensor in updated.items() if tensor is not state[key]}
        change = change.clone() if replaced else change  # either may be an earlier entry, which is now overwritten
        for key, tensor in replaced.items():
            state[key].copy_(tensor)
        return change


def _as_real(tensor: Tensor) -> Tensor:
    """A complex number is moved as two real ones, as in torch.optim."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _shrinkage(norm: Tensor, limit: Tensor) -> Tensor:
    return limit / norm.clamp(min=limit)


class _MomentOptimizer(Optimizer):
    """What Adam and RMSProp have in common: running means of the gradient and of its square."""

    elementwise = True
    decays: Tensor

    def __init__(self, params: OptimizerParameters, network: OptimizationParameters, *decays: float) -> None:
        super().__init__(params, network)
        self.epsilon = Scheduled(network.optimizer_epsilon)
        self.register_buffer("decays", torch.tensor(decays, dtype=torch.float64), persistent=False)

    def initial_state(self, weights: Tensor) -> State:
        """Both moments, and each decay to the power of the number of steps."""
        return {
            "decay_powers": torch.ones_like(self.decays),
            "first_moment": torch.zeros_like(weights),
            "second_moment": torch.zeros_like(weights),
        }


class Adam(_MomentOptimizer):
    """Adam (Kingma and Ba, 2015), with the network's `optimizer_epsilon` and `adam_optimizer_beta` settings."""

    def __init__(self, params: OptimizerParameters, network: OptimizationParameters) -> None:
        super().__init__(params, network, network.adam_optimizer_beta1, network.adam_optimizer_beta2)

    def change(self, weights: Tensor, gradient: Tensor, state: State) -> Tensor:
        """The rate times the first moment over the root of the second, both corrected for starting at zero."""
        first, second = self._advance_moments(gradient, state)
        first_bias, second_bias = (1 - state["decay_powers"].mul_(self.decays)).to(weights.dtype).unbind()
        spread = second.sqrt() * second_bias.rsqrt() + self.epsilon(weights.dtype)
        return self.learning_rate(weights.dtype) / first_bias * first / spread

    def _advance_moments(self, gradient: Tensor, state: State) -> tuple[Tensor, Tensor]:
        first, second = state["first_moment"], state["second_moment"]
        first_rate, second_rate = (1 - self.decays).to(first.dtype).unbind()
        second.add_(second_rate * (gradient * gradient - second))
        first.add_(first_rate * (gradient - first))
        return first, second


class RAdam(Adam):
    """Rectified Adam (Liu et al., 2020), which takes smaller steps while the second moment rests on few gradients."""

    def initial_state(self, weights: Tensor) -> State:
        """Adam's, and the number of steps."""
        return super().initial_state(weights) | {"steps": self.decays.new_zeros(1)}

    def change(self, weights: Tensor, gradient: Tensor, state: State) -> Tensor:
        """Adam's change times the rectifier, or plain momentum in the first steps, for which there is none."""
        first, second = self._advance_moments(gradient, state)
        first_bias, second_bias = (1 - state["decay_powers"].mul_(self.decays)).unbind()
        longest = 2 / (1 - self.decays[1]) - 1
        length = longest - 2 * state["steps"].add_(1)[0] * (1 - second_bias) / second_bias  # of a like moving average
        rectifier = ((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)).sqrt()
        scale = (rectifier * second_bias.sqrt()).to(weights.dtype) / (second.sqrt() + self.epsilon(weights.dtype))
        rate = self.learning_rate(weights.dtype) / first_bias.to(weights.dtype)
        return rate * first * torch.where(length > 5, scale, 1)


class RMSProp(_MomentOptimizer):
    """RMSProp, with the network's `optimizer_epsilon` and `rms_prop_optimizer_decay`."""

    def __init__(self, params: OptimizerParameters, network: OptimizationParameters) -> None:
        super().__init__(params, network, 0.0, network.rms_prop_optimizer_decay)

    def change(self, weights: Tensor, gradient: Tensor, state: State) -> Tensor:
        """The rate times the gradient over the root of the second moment."""
        second = state["second_moment"]
        _, second_rate = (1 - self.decays).to(weights.dtype).unbind()
        second.add_(second_rate * (gradient * gradient - second))
        return self.learning_rate(weights.dtype) * gradient / (second.sqrt() + self.epsilon(weights.dtype))


_BY_NAME = {"Adam": Adam, "RAdam": RAdam, "RMSProp": RMSProp}


def make_optimizer(
    params: OptimizationParameters, network: nn.Module, defaults: OptimizationParameters | None = None
) -> Optimizer:
    """The optimiser of a network. A setting that it does not read must be as in `defaults`, or at its own default."""
    kind = params.optimizer_type
    with reads_of(params) as read:
        optimizer = _BY_NAME[kind](OptimizerParameters(), params) if isinstance(kind, str) else _build(kind, params)
    unread = [name for name in _OPTIONAL_SETTINGS if name not in read]
    chosen = [name for name in unread if defaults is None or getattr(params, name) != getattr(defaults, name)]
    params.refuse_changed(*chosen, because=f"the optimiser is {type(optimizer).__name__}")
    optimizer.attach(network)
    return optimizer


def _build(params: OptimizerParameters, network: OptimizationParameters) -> Optimizer:
    component = params.component()
    if not (isinstance(component, type) and issubclass(component, Optimizer)):
        raise params.error("path", f"{params.path} must be a subclass of coach_lite.Optimizer.")
    optimizer: Optimizer = params.build(network)
    return optimizer
