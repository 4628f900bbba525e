"""Input embedders turn observations into vectors of features."""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..functional.batches import Observation
from ..parameters import Positive, Unbounded
from ..spaces import Leaf
from .layers import Conv2d, Dense, Layer
from .stacks import Stack, StackParameters, convolutions, dense_layers


class EmbedderScheme(StrEnum):
    Empty = "Empty"
    Shallow = "Shallow"
    Medium = "Medium"
    Deep = "Deep"


_VECTOR_WIDTHS = {"Empty": (), "Shallow": (128,), "Medium": (256,), "Deep": (128, 128, 128)}
_IMAGE_LAYERS: dict[str, Sequence[tuple[int, int, int]]] = {
    "Empty": (),
    "Shallow": [(32, 3, 1)],
    "Medium": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "Deep": [(32, 5, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1), (128, 3, 2), (128, 3, 1), (256, 3, 2), (256, 3, 1)],
}
_MOST_CHANNELS = 4  # a longer axis could as well be a side of the image
_MOST_CATEGORIES = 100_000


class InputEmbedderParameters(StackParameters):
    """Embeds the observations under one key: each image on its own, and all other arrays joined into one vector."""

    path = "InputEmbedder"

    scheme: EmbedderScheme | list[Layer] = EmbedderScheme.Medium
    """A list of layers, or a name that means dense layers for vectors and convolutions for images."""
    input_rescaling: Positive | None = None
    """Divides the input. None means 255 for uint8 arrays with bounds 0 to 255, and otherwise 1."""
    input_offset: float = 0.0
    """Subtracted after rescaling."""
    input_clipping: tuple[Unbounded, Unbounded] | None = None
    """The range to clip to after that."""
    image_layout: Literal["channels_first", "channels_last"] | None = None
    """Needed only where the shape leaves it open which axis holds the channels."""


class InputEmbedder(nn.Module):
    """`size` is the number of features that it gives."""

    def __init__(self, params: InputEmbedderParameters, leaves: dict[str, Leaf], dense: type[Dense] | None) -> None:
        super().__init__()
        if params.input_clipping and params.input_clipping[0] >= params.input_clipping[1]:
            raise params.error("input_clipping", "the lower bound must come first.")
        if all(leaf.categorical for leaf in leaves.values()):
            reason = "discrete observations are one-hot encoded"
            params.refuse_changed("input_rescaling", "input_offset", "input_clipping", because=reason)
        named = isinstance(params.scheme, EmbedderScheme)
        image_layers = convolutions(*_IMAGE_LAYERS[str(params.scheme)]) if named else list(params.scheme)
        vector_layers = dense_layers(*_VECTOR_WIDTHS[str(params.scheme)]) if named else list(params.scheme)
        if not vector_layers:
            params.refuse_layer_settings("dense_layer")
        readers = [_Reader(params, key, leaf, image_layers) for key, leaf in leaves.items()]  # type: ignore[arg-type]
        vectors = [reader for reader in readers if not reader.layout]
        if len(vectors) == len(readers):
            params.refuse_changed("image_layout", because="no observation here is an image that the scheme convolves")
        self.groups = nn.ModuleList(nn.ModuleList([reader]) for reader in readers if reader.layout)
        self.stacks = nn.ModuleList(Stack(params, image_layers, r.shape, dense) for r in readers if r.layout)  # type: ignore[arg-type]
        if vectors:
            self.groups.append(nn.ModuleList(vectors))
            self.stacks.append(Stack(params, vector_layers, (sum(reader.shape[0] for reader in vectors),), dense))  # type: ignore[arg-type]
        self.size = sum(stack.size for stack in self.stacks)  # type: ignore[misc]
        self.summary = [
            " -> ".join([" + ".join(reader.summary for reader in group), *stack.summary])  # type: ignore[attr-defined, misc]
            for group, stack in zip(self.groups, self.stacks, strict=True)
        ]

    def forward(self, observation: Observation) -> Tensor:
        inputs = [join([reader(observation) for reader in group]) for group in self.groups]  # type: ignore[attr-defined]
        return join([stack(rows) for stack, rows in zip(self.stacks, inputs, strict=True)])


def join(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(features, -1)


class _Reader(nn.Module):
    """Turns one leaf into floats: one-hot, a flat vector, or a channels-first image."""

    columns: Tensor
    values: Tensor

    def __init__(self, params: InputEmbedderParameters, key: str, leaf: Leaf, image_layers: list[Layer]) -> None:
        super().__init__()
        self.key, self.categorical = key, leaf.categorical
        self.layout = None if leaf.categorical else _image_layout(params, key, leaf.shape, image_layers)
        pixels = leaf.dtype == np.uint8 and leaf.high.max() == 255
        self.rescaling = params.input_rescaling or (255.0 if pixels else 1.0)
        self.offset, self.clipping = params.input_offset, params.input_clipping
        self.shape = _as_image(leaf.shape, self.layout) if self.layout else (leaf.size,)
        notes = [self.layout] if self.layout else []
        if leaf.categorical:
            self.shape, notes = (sum(leaf.categories),), ["one-hot"]
            if self.shape[0] > _MOST_CATEGORIES:
                limit = f"{key!r} has {self.shape[0]:,} categories, and one-hot input stops at {_MOST_CATEGORIES:,}"
                raise params.error("", f"{limit}. Present it as a Box or a MultiDiscrete space.")
            starts = zip(leaf.low.ravel().astype(int), leaf.categories, strict=True)
            values = torch.cat([torch.arange(start, start + count) for start, count in starts])
            columns = torch.repeat_interleave(torch.tensor(leaf.categories))
            self.register_buffer("values", values, persistent=False)
            self.register_buffer("columns", columns, persistent=False)
        elif self.rescaling != 1:
            notes.append(f"/{self.rescaling:g}")
        self.summary = " ".join([f"{key}[{'x'.join(map(str, leaf.shape))}]", *notes])

    def forward(self, observation: Observation) -> Tensor:
        rows = observation[self.key]
        if not self.layout:
            rows = rows.reshape(rows.shape[0], -1)
        elif rows.dim() == 3:
            rows = rows.unsqueeze(1)
        elif self.layout == "channels_last":
            rows = rows.permute(0, 3, 1, 2)
        if self.categorical:
            return (rows.long()[:, self.columns] == self.values).float()
        rows = rows.float()
        if self.rescaling != 1:
            rows = rows / self.rescaling
        if self.offset:
            rows = rows - self.offset
        return rows.clamp(*self.clipping) if self.clipping else rows


def _as_image(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    if len(shape) == 2:
        return (1, *shape)
    return (shape[2], *shape[:2]) if layout == "channels_last" else shape


def _fits(layers: list[Layer], side: int) -> bool:
    for layer in layers:
        if isinstance(layer, Conv2d):
            side = (side - layer.kernel_size) // layer.strides + 1
    return side > 0


def _image_layout(params: InputEmbedderParameters, key: str, shape: tuple[int, ...], layers: list[Layer]) -> str | None:
    """How to read an array as an image, or None to flatten it: named schemes flatten what is too small for one."""
    if len(shape) not in (2, 3) or not any(isinstance(layer, Conv2d) for layer in layers):
        return None
    if params.image_layout:
        return params.image_layout
    both = ["channels_first", "channels_last"][: len(shape) - 1]
    layouts = [layout for layout in both if _fits(layers, min(_as_image(shape, layout)[1:]))]
    if not layouts:
        if not isinstance(params.scheme, EmbedderScheme):
            return both[-1]  # the convolution explains itself
        default = convolutions(*_IMAGE_LAYERS["Medium"])
        if any(_fits(default, min(_as_image(shape, layout)[1:])) for layout in both):
            least = next(side for side in itertools.count(1) if _fits(layers, side))
            problem = f"{params.scheme} needs an image of at least {least}x{least}, but {key!r} has the shape {shape}."
            raise params.error("scheme", f"{problem} Use Medium, or a list of layers.")
        return None
    if len(layouts) == 2:
        layouts = [layout for layout in both if _as_image(shape, layout)[0] <= _MOST_CHANNELS]
    if len(layouts) != 1:
        raise params.error(
            "image_layout",
            f"the shape {shape} of {key!r} does not say which axis holds the channels."
            " Set this to 'channels_first' or 'channels_last'.",
        )
    return layouts[0]
