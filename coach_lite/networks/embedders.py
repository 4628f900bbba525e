"""Input embedders turn observations into vectors of features."""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError
from ..functional.batches import Observation
from ..parameters import Positive, Unbounded
from ..spaces import Leaf
from .layers import Conv2d, Dense, Layer, ResidualBlock
from .stacks import Stack, StackParameters, convolutions, dense_layers


class EmbedderScheme(StrEnum):
    """Named stacks, of dense layers for vectors and of convolutions for images."""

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
    flatten_input: bool = False
    """Whether a scheme that starts with a layer of your own gets all arrays as one vector, not each in its shape."""

    @classmethod
    def _from_stored(cls, tree: dict[str, Any]) -> Self:
        """A tree without `flatten_input` comes from a version in which users' layers always got a vector."""
        params = super()._from_stored(tree)
        if {"image_layout", "input_offset"} <= tree.keys() and "flatten_input" not in tree:
            params.flatten_input = params.starts_with_users_layer() and params.path == InputEmbedderParameters.path
        return params

    def refuse_empty_clipping(self) -> None:
        """Refuse an `input_clipping` that leaves no range."""
        if self.input_clipping and self.input_clipping[0] >= self.input_clipping[1]:
            raise self.error("input_clipping", "the lower bound must come first.")

    def starts_with_users_layer(self) -> bool:
        """Whether the input goes straight to a layer that is neither built in nor a kind of `Dense`."""
        first = self.scheme[0] if isinstance(self.scheme, list) and self.scheme else None
        is_built_in = type(first).__module__ == Layer.__module__
        return not (first is None or is_built_in or isinstance(first, Dense))


class InputEmbedder(nn.Module):
    """`size` is the number of features that it gives."""

    def __init__(self, params: InputEmbedderParameters, leaves: dict[str, Leaf], dense: type[Dense] | None) -> None:
        super().__init__()
        params.refuse_empty_clipping()
        if not params.starts_with_users_layer():
            params.refuse_changed("flatten_input", because="the scheme does not start with a layer of your own")
        if all(leaf.categorical for leaf in leaves.values()):
            reason = "discrete observations are one-hot encoded"
            params.refuse_changed("input_rescaling", "input_offset", "input_clipping", because=reason)
        named = isinstance(params.scheme, EmbedderScheme)
        image_layers: list[Any] = convolutions(*_IMAGE_LAYERS[str(params.scheme)]) if named else list(params.scheme)
        vector_layers = named_layers(str(params.scheme)) if named else list(params.scheme)
        if not vector_layers:
            params.refuse_layer_settings("dense_layer")
        readers = [_Reader(params, key, leaf, image_layers) for key, leaf in leaves.items()]
        vectors = [reader for reader in readers if len(reader.shape) == 1]
        shaped = [reader for reader in readers if len(reader.shape) > 1]
        if not any(reader.layout for reader in readers):
            params.refuse_changed("image_layout", because="no observation here is an image that the scheme convolves")
        self.flat_images = [reader.key for reader in vectors if _is_camera_image(leaves[reader.key])]
        """The keys of the pictures that it reads as plain vectors, although they are large enough to convolve."""
        self.groups = nn.ModuleList(nn.ModuleList([reader]) for reader in shaped)
        self.stacks = nn.ModuleList(_shaped_stack(params, image_layers, reader, dense) for reader in shaped)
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


def named_layers(scheme: str) -> list[Layer]:
    """The dense layers that a scheme's name means for vectors."""
    return dense_layers(*_VECTOR_WIDTHS[scheme])


def join(features: list[Tensor]) -> Tensor:
    """Rows of features, side by side."""
    return features[0] if len(features) == 1 else torch.cat(features, -1)


def two_rows(leaf: Leaf, device: torch.device) -> Tensor:
    """Values within the leaf's bounds, in as many rows as batch norm needs."""
    rows = np.zeros((2, *leaf.shape)).clip(leaf.low, leaf.high)
    return torch.from_numpy(rows.astype(leaf.stored_dtype)).to(device)


def _has_pixels(leaf: Leaf) -> bool:
    return bool(leaf.dtype == np.uint8 and leaf.high.max() == 255)


def _is_camera_image(leaf: Leaf) -> bool:
    """A filter may have turned its pixels into floats, so the shape decides."""
    has_channels = len(leaf.shape) == 3 and min(leaf.shape[0], leaf.shape[2]) <= _MOST_CHANNELS
    is_picture = has_channels or (len(leaf.shape) == 2 and _has_pixels(leaf))
    return is_picture and not leaf.categorical and _fits(convolutions(*_IMAGE_LAYERS["Medium"]), sorted(leaf.shape)[-2])


class Scaling:
    """Turns an array into floats, with an embedder's rescaling, offset and clipping."""

    def __init__(self, params: InputEmbedderParameters, leaf: Leaf) -> None:
        self.rescaling = params.input_rescaling or (255.0 if _has_pixels(leaf) else 1.0)
        self.offset, self.clipping = params.input_offset, params.input_clipping

    def __call__(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        if self.rescaling != 1:
            rows = rows / self.rescaling
        if self.offset:
            rows = rows - self.offset
        return rows.clamp(*self.clipping) if self.clipping else rows


def channels_first(rows: Tensor, layout: str) -> Tensor:
    """Rows of images in this layout, as [rows, channels, height, width]."""
    if rows.dim() == 3:
        return rows.unsqueeze(1)
    return rows.permute(0, 3, 1, 2) if layout == "channels_last" else rows


class _Reader(nn.Module):
    """Turns one leaf into floats: one-hot, a flat vector, a channels-first image, or an array in its own shape."""

    columns: Tensor
    values: Tensor

    def __init__(self, params: InputEmbedderParameters, key: str, leaf: Leaf, image_layers: list[Layer]) -> None:
        super().__init__()
        self.key, self.categorical = key, leaf.categorical
        self.layout = None if leaf.categorical else _image_layout(params, key, leaf.shape, image_layers)
        self.scaling = Scaling(params, leaf)
        self.shape: tuple[int, ...] = (leaf.size,)
        if self.layout:
            self.shape = _as_image(leaf.shape, self.layout)
        elif len(leaf.shape) > 1 and _keeps_shapes(params):
            self.shape = leaf.shape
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
        elif self.scaling.rescaling != 1:
            notes.append(f"/{self.scaling.rescaling:g}")
        self.summary = " ".join([f"{key}[{'x'.join(map(str, leaf.shape))}]", *notes])

    def forward(self, observation: Observation) -> Tensor:
        rows = observation[self.key]
        if self.layout:
            rows = channels_first(rows, self.layout)
        elif len(self.shape) == 1:
            rows = rows.reshape(rows.shape[0], -1)
        if self.categorical:
            return (rows.long()[:, self.columns] == self.values).float()
        return self.scaling(rows)


def _shaped_stack(
    params: InputEmbedderParameters, layers: list[Layer], reader: _Reader, dense: type[Dense] | None
) -> Stack:
    try:
        return Stack(params, layers, reader.shape, dense)
    except (RuntimeError, ValueError, IndexError) as error:
        if isinstance(error, InputError) or not _keeps_shapes(params):
            raise
        problem = f"gets {reader.key!r} in the shape {reader.shape}, and fails with {type(error).__name__}: {error}"
        fix = "For a vector, set flatten_input=True. To move an image's channels first, set image_layout."
        raise params.error("scheme", f"{problem}\n{fix}") from error


def _keeps_shapes(params: InputEmbedderParameters) -> bool:
    return params.starts_with_users_layer() and not params.flatten_input


def _as_image(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    if len(shape) == 2:
        return (1, *shape)
    return (shape[2], *shape[:2]) if layout == "channels_last" else shape


def _fits(layers: list[Layer], side: int) -> bool:
    for layer in layers:
        if isinstance(layer, Conv2d):
            side = layer.output_side(side) if side > 0 else side
    return side > 0


def _image_layout(params: InputEmbedderParameters, key: str, shape: tuple[int, ...], layers: list[Layer]) -> str | None:
    """How to read an array as an image, or None to flatten it: named schemes flatten what is too small for one."""
    if len(shape) not in (2, 3):
        return None
    convolves = any(isinstance(layer, Conv2d) for layer in layers)
    if params.image_layout and (convolves or _keeps_shapes(params) or (layers and type(layers[0]) is ResidualBlock)):
        return params.image_layout
    if not convolves:
        return None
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
