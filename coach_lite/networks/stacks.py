"""A stack of layers: the part that embedders, middlewares and heads have in common."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor, nn

from ..parameters import Parameters, is_number
from .layers import (
    Activation,
    AfterLayer,
    BatchnormActivationDropout,
    BatchRenorm,
    Conv2d,
    Dense,
    DenseKind,
    DropoutRate,
    Flatten,
    Initializer,
    Layer,
    LayerNorm,
    ResidualBlock,
    Shape,
    initialize,
    takes_initializer,
)
from .modes import Mode, call_in_mode
from .precision import cast_around


class StackParameters(Parameters):
    """The settings that apply to all the layers of a scheme."""

    activation_function: Activation = "relu"
    """Follows each dense or convolution layer of the scheme."""
    batchnorm: bool = False
    """Whether batch normalisation follows each of those layers."""
    layer_norm: bool = False
    """Whether layer normalisation follows each of those layers, as if the scheme had a `LayerNorm` there."""
    dropout_rate: DropoutRate = 0.0
    """The share of units dropped after each of those layers while learning."""
    dense_layer: DenseKind | None = None
    """The class that stands in for each plain `Dense` layer, such as `NoisyNetDense`."""
    initializer: Initializer = "xavier"
    """How the weights of built-in layers start. Biases start at zero, but "torch" leaves both as torch draws them."""

    @field_validator("scheme", mode="before", check_fields=False)
    @classmethod
    def _take_one_width(cls, scheme: Any) -> Any:
        return [scheme] if is_number(scheme) else scheme

    def refuse_layer_settings(self, *fields: str) -> None:
        """For an empty scheme. The activation is let through, since presets set it everywhere before emptying one."""
        unused = ("batchnorm", "layer_norm", "dropout_rate", "initializer", *fields)
        self.refuse_changed(*unused, because="the scheme has no layers")


def make_layer(
    layer: Layer, shape: Shape, dense: type[Dense] | None, initializer: Initializer, gain: float
) -> nn.Module:
    """Build a layer, or the dense layer that stands in for it, with its initial weights."""
    module = (dense(units=layer.units) if dense and type(layer) is Dense else layer).build(shape)
    if takes_initializer(module):
        initialize(module, initializer, gain)
    elif isinstance(module, nn.Module):
        cast_around(module)
    return module


class Stack(nn.Sequential):
    """Maps rows of a given shape to vectors of `size` features."""

    def __init__(
        self, params: StackParameters, layers: Sequence[Layer], shape: Shape, dense: type[Dense] | None = None
    ) -> None:
        super().__init__()
        self.params = params
        self.summary: list[str] = []
        dense = params.dense_layer or dense
        layers = _with_layer_norms(params, layers) if params.layer_norm else layers
        for previous, layer, following in zip([None, *layers], layers, [*layers[1:], None], strict=False):
            if isinstance(layer, ResidualBlock):
                module = layer.build(shape, params, dense)
            else:
                module = make_layer(layer, shape, dense, params.initializer, _gain(params))
            with torch.no_grad():
                shape = tuple(call_in_mode(module, Mode.ACT, module, torch.zeros(2, *shape)).shape[1:])
            self.append(module)
            names = [type(module).__name__.removesuffix("Layer"), "x".join(map(str, shape))]
            activated = previous if isinstance(layer, LayerNorm) else layer
            if _takes_activation(activated) and not isinstance(following, LayerNorm):
                self.extend(after := AfterLayer(params, shape))
                names += [type(part).__name__ for part in after]
            elif isinstance(module, AfterLayer):
                names = [type(part).__name__ for part in module]
            self.summary.append(" ".join(names))
        if layers and all(isinstance(layer, LayerNorm | BatchRenorm) for layer in layers):
            params.refuse_changed("batchnorm", "dropout_rate", "dense_layer", because="the scheme only normalises")
        if len(shape) != 1:
            self.append(nn.Flatten())
        self.size = math.prod(shape)


def _with_layer_norms(params: StackParameters, layers: Sequence[Layer]) -> list[Layer]:
    normalised: list[Layer] = []
    for layer, following in zip_longest(layers, layers[1:]):
        normalised.append(layer)
        if _takes_activation(layer) and not isinstance(following, LayerNorm):
            normalised.append(LayerNorm())
    if layers and len(normalised) == len(layers):
        params.refuse_changed("layer_norm", because="no dense or convolution layer of the scheme lacks a LayerNorm")
    return normalised


def _gain(params: StackParameters) -> float:
    return math.sqrt(2) if params.initializer == "orthogonal" else 1.0


def _takes_activation(layer: Layer | None) -> bool:
    bare = BatchnormActivationDropout | BatchRenorm | Flatten | LayerNorm | ResidualBlock
    return layer is not None and not isinstance(layer, bare)


class ResidualLayer(nn.Module):
    def __init__(self, params: ResidualBlock, shape: Shape, scheme: StackParameters, dense: type[Dense] | None) -> None:
        super().__init__()
        if len(shape) not in (1, 3):
            raise params.error("", f"needs a vector or an image, but gets the shape {shape}. Put Flatten() before it.")

        def inner_layer(given: Shape, units: int) -> nn.Module:
            layer = Dense(units=units) if len(shape) == 1 else Conv2d(num_filters=units, kernel_size=3, padding=1)
            return make_layer(layer, given, dense, scheme.initializer, _gain(scheme))

        hidden = (params.units or shape[0], *shape[1:])
        self.norm = LayerNorm().build(shape) if params.layer_norm else nn.Sequential()
        self.first = inner_layer(shape, hidden[0])
        self.between = AfterLayer(scheme, hidden)
        self.second = inner_layer(hidden, shape[0])

    def forward(self, input: Tensor) -> Tensor:
        return input + self.second(self.between(self.first(self.norm(input))))


def dense_layers(*widths: int) -> list[Layer]:
    """A scheme of one dense layer for each width."""
    return [Dense(units=width) for width in widths]


def renormalized_layers(*widths: int) -> list[Layer]:
    """A scheme of one dense layer for each width, with `BatchRenorm` before each and after the last."""
    return [BatchRenorm(), *(layer for width in widths for layer in (Dense(units=width), BatchRenorm()))]


def convolutions(*layers: tuple[int, int, int]) -> list[Layer]:
    return [Conv2d(num_filters=filters, kernel_size=kernel, strides=stride) for filters, kernel, stride in layers]
