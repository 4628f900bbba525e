"""The layers that a scheme can list."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeGuard

import torch
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from torch import Tensor, nn
from torch.nn import functional

from ..parameters import Count, Fraction, Parameters, Positive, is_number

Shape = tuple[int, ...]
Activation = Literal["relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "silu", "none"]
Initializer = Literal["xavier", "normalized_columns", "orthogonal", "torch"]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]

_MOST_WEIGHTS = 1_000_000_000
_MOST_RESCALING, _MOST_SHIFT = 3, 5  # of batch renormalisation, as in its paper
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),  # Coach's slope
    "silu": nn.SiLU,
}


def initialize(layer: nn.Linear | nn.Conv2d, initializer: Initializer, gain: float) -> None:
    with torch.no_grad():
        if initializer == "torch":  # the layer has drawn its own weights and biases
            layer.weight.mul_(gain)
            return
        if initializer == "xavier":
            nn.init.xavier_uniform_(layer.weight, gain)
        elif initializer == "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)
        else:
            rows = layer.weight.normal_().flatten(1)
            rows.mul_(gain / rows.norm(dim=1, keepdim=True))
        if layer.bias is not None:
            layer.bias.zero_()


class Layer(Parameters):
    """An entry of a scheme. Its component is built with the shape of one input row.

    In a scheme, a plain number stands for a `Dense` layer of that width.
    """

    positional = True

    @model_validator(mode="wrap")
    @classmethod
    def _take_width(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if not (cls is Layer and is_number(value)):
            return validate(value)
        if not value >= 1 or value % 1:
            raise ValueError("A layer's width should be a whole number, 1 or greater")
        return Dense(units=value)


class Dense(Layer):
    """A fully connected layer. It flattens its input."""

    path = "DenseLayer"

    units: Count
    """The number of outputs."""


class DenseLayer(nn.Linear):
    def __init__(self, params: Dense, shape: Shape) -> None:
        if (weights := math.prod(shape) * params.units) > _MOST_WEIGHTS:
            raise params.error("units", f"makes {weights:,} weights, and a layer may have {_MOST_WEIGHTS:,}.")
        super().__init__(math.prod(shape), params.units)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input.flatten(1), self.weight, self.bias)


class NoisyNetDense(Dense):
    """A dense layer with learned, factorised Gaussian noise on its weights (Fortunato et al., 2018)."""

    path = "NoisyDenseLayer"

    sigma0: Positive = 0.5
    """The initial noise, before division by the root of the number of inputs."""


class NoisyDenseLayer(DenseLayer):
    def __init__(self, params: NoisyNetDense, shape: Shape) -> None:
        super().__init__(params, shape)
        sigma = params.sigma0 / math.sqrt(self.in_features)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))
        self.noisy = True

    def forward(self, input: Tensor) -> Tensor:
        if not self.noisy:
            return super().forward(input)
        noise = torch.randn(self.in_features + self.out_features, device=input.device)
        inward, outward = (noise.sign() * noise.abs().sqrt()).split([self.in_features, self.out_features])
        weight = self.weight + self.weight_sigma * outward.unsqueeze(1) * inward
        return functional.linear(input.flatten(1), weight, self.bias + self.bias_sigma * outward)


DenseKind = Annotated[
    type[Dense],
    BeforeValidator(lambda value: Dense.subclass(value) if isinstance(value, str) else value),
    PlainSerializer(lambda kind: kind.tag()),
]


class Conv2d(Layer):
    """A convolution with a square kernel."""

    path = "ConvolutionLayer"

    num_filters: Count
    """The number of output channels."""
    kernel_size: Count
    """The side of the square kernel."""
    strides: Count = 1
    """The step in both directions."""
    padding: NonNegativeInt = 0
    """The rows and columns of zeros that are added on each side of the image."""

    def output_side(self, side: int) -> int:
        """The length that this layer makes of one side of an image."""
        return (side + 2 * self.padding - self.kernel_size) // self.strides + 1


class ConvolutionLayer(nn.Conv2d):
    def __init__(self, params: Conv2d, shape: Shape) -> None:
        if len(shape) != 3 or params.output_side(min(shape[1:])) < 1:
            raise params.error(
                "kernel_size",
                f"needs an image of at least {params.kernel_size} x {params.kernel_size}, but its input has the shape"
                f" {shape}. Use smaller convolutions, or Dense layers.",
            )
        super().__init__(shape[0], params.num_filters, params.kernel_size, params.strides, params.padding)
        self.positions = math.prod(map(params.output_side, shape[1:]))

    def forward(self, input: Tensor) -> Tensor:
        # In this layout, the first layer's gradient is four times as fast on the CPU.
        return super().forward(input.contiguous(memory_format=torch.channels_last))


def takes_initializer(layer: nn.Module) -> TypeGuard[nn.Linear | nn.Conv2d]:
    """Only built-in layers do. Users' own may hold pretrained weights, or have an initialisation of their own."""
    return type(layer) in (DenseLayer, NoisyDenseLayer, ConvolutionLayer)


class LayerNorm(Layer):
    """Layer normalisation (Ba et al., 2016) over a row's features, or over the channels at each place of an image.

    Directly after a dense or convolution layer, it comes before that layer's activation.
    """

    path = "LayerNormLayer"

    epsilon: Positive = 1e-5
    """Added to the variance."""


class LayerNormLayer(nn.LayerNorm):
    def __init__(self, params: LayerNorm, shape: Shape) -> None:
        self.is_image = len(shape) == 3
        super().__init__(shape[0] if self.is_image else shape[-1], params.epsilon)

    def forward(self, input: Tensor) -> Tensor:
        if self.is_image:
            return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return super().forward(input)


class BatchRenorm(Layer):
    """Batch renormalisation (Ioffe, 2017) of each feature, or of each channel of an image.

    It is batch normalisation whose outputs in learning are corrected towards those that its running statistics give.
    After a dense or convolution layer, it follows that layer's activation.
    """

    path = "BatchRenormLayer"

    momentum: Fraction = 0.01
    """How far each batch moves the running statistics."""
    epsilon: Positive = 1e-3
    """Added to the variance."""
    warmup_batches: NonNegativeInt = 100_000
    """The batches that it learns from without the correction, as plain batch normalisation."""


class BatchRenormLayer(nn.BatchNorm1d):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(self, params: BatchRenorm, shape: Shape) -> None:
        super().__init__(shape[0], params.epsilon, params.momentum)
        self.warmup_batches = params.warmup_batches

    def forward(self, input: Tensor) -> Tensor:
        rows = input.movedim(1, -1)
        if self.training:
            return self._renormalized(rows).movedim(-1, 1)
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return ((rows - self.running_mean) * scale + self.bias).movedim(-1, 1)

    def _renormalized(self, rows: Tensor) -> Tensor:
        # Measured from one of the rows, both moments come from one pass, and a large mean costs no precision.
        origin = rows.detach().flatten(0, -2)[0]
        offsets, axes = rows - origin, tuple(range(rows.dim() - 1))
        mean_offset = offsets.mean(axes)
        variance = (offsets * offsets).mean(axes) - mean_offset * mean_offset
        rescaling, shift = self._track(origin + mean_offset, variance)
        scale = self.weight * rescaling * (variance + self.eps).rsqrt()
        return offsets * scale + (self.weight * shift + self.bias - mean_offset * scale)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Move the running statistics. Returns the correction from the batch's to those from before the move."""
        is_warm = self.num_batches_tracked >= self.warmup_batches
        running_std = (self.running_var + self.eps).sqrt()
        rescaling = ((variance + self.eps).sqrt() / running_std).clamp(1 / _MOST_RESCALING, _MOST_RESCALING)
        shift = ((mean - self.running_mean) / running_std).clamp(-_MOST_SHIFT, _MOST_SHIFT)
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance, self.momentum)
        self.num_batches_tracked.add_(1)
        return torch.where(is_warm, rescaling, 1), torch.where(is_warm, shift, 0)


class ResidualBlock(Layer):
    """Adds two layers' output to its input: x + second(activation(first(layer_norm(x)))).

    They are dense layers for vectors, and 3 x 3 convolutions for images. The activation is that of the scheme.
    """

    path = "coach_lite.networks.stacks:ResidualLayer"

    units: Count | None = None
    """The features or channels between the two layers. None is as many as the input has."""
    layer_norm: bool = True
    """Whether the two layers get the input normalised."""


class BatchnormActivationDropout(Layer):
    """What follows a layer, for schemes that place it by hand."""

    path = "AfterLayer"

    batchnorm: bool = False
    """Whether to normalise over the batch."""
    activation_function: Activation = "none"
    """The activation."""
    dropout_rate: DropoutRate = 0.0
    """The share of units dropped while learning."""


class Dropout(nn.Dropout):
    """Uses plain uniform numbers, which compiled and eager steps draw alike."""

    def forward(self, input: Tensor) -> Tensor:
        return input * (torch.rand_like(input) >= self.p) / (1 - self.p) if self.training else input


class AfterLayer(nn.Sequential):
    def __init__(self, params: Any, shape: Shape) -> None:
        """`params` is any parameter object with the three fields of `BatchnormActivationDropout`."""
        super().__init__()
        if params.batchnorm:
            self.append(nn.BatchNorm2d(shape[0]) if len(shape) == 3 else nn.BatchNorm1d(shape[0]))
        if params.activation_function != "none":
            self.append(_ACTIVATIONS[params.activation_function]())
        if params.dropout_rate:
            self.append(Dropout(params.dropout_rate))


class Flatten(Layer):
    """Makes each row a vector. Dense layers and the end of a scheme do this by themselves."""

    path = "FlattenLayer"


class FlattenLayer(nn.Flatten):
    def __init__(self, params: Flatten, shape: Shape) -> None:
        super().__init__()
