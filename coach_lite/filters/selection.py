"""Filters that select or rearrange the elements of an observation, and leave their values alone."""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated, ClassVar

import torch
from pydantic import Field, StrictInt
from torch import Tensor

from ..errors import suggest
from ..spaces import Leaf
from .base import FromArray, ObservationFilter, ObservationTransform


class _SelectionFilter(ObservationFilter):
    on_categories = "apply"


class _Selection(ObservationTransform):
    def _move_bounds(self) -> None:
        """Bounds go where their elements go, and give the new shape."""
        low, high = self(torch.stack([torch.tensor(self.leaf.low), torch.tensor(self.leaf.high)])).numpy()
        self.leaf = replace(self.leaf, shape=low.shape, low=low, high=high)


class ObservationCropFilter(_SelectionFilter):
    """Keeps a range of each axis."""

    path = "ObservationCrop"

    crop_low: Annotated[list[Annotated[int, Field(ge=0)]], FromArray]
    """The first index to keep, for each axis."""
    crop_high: Annotated[list[Annotated[int, Field(ge=-1)]], FromArray]
    """The index after the last to keep, for each axis. -1 keeps the axis to its end."""


class ObservationCrop(_Selection):
    def __init__(self, params: ObservationCropFilter, leaf: Leaf) -> None:
        super().__init__(params, leaf)
        for field in ("crop_low", "crop_high"):
            if len(getattr(params, field)) != len(leaf.shape):
                raise params.error(field, f"needs one entry for each of the {len(leaf.shape)} axes.")
        self.window = [slice(None)]
        for axis, (low, high, length) in enumerate(zip(params.crop_low, params.crop_high, leaf.shape, strict=True)):
            end = length if high == -1 else high
            if not low < end <= length:
                raise params.error("crop_high", f"keeps {low}:{end} of axis {axis}. Give a range within 0:{length}.")
            self.window.append(slice(low, end))
        self._move_bounds()

    def forward(self, observation: Tensor) -> Tensor:
        return observation[tuple(self.window)]


class ObservationMoveAxisFilter(_SelectionFilter):
    """Moves one axis, and keeps the order of the others."""

    path = "ObservationMoveAxis"

    axis_origin: int
    """The axis to move."""
    axis_target: int
    """Its place afterwards."""


class ObservationMoveAxis(_Selection):
    def __init__(self, params: ObservationMoveAxisFilter, leaf: Leaf) -> None:
        super().__init__(params, leaf)
        self.origin = params.axis_among("axis_origin", len(leaf.shape)) + 1
        self.target = params.axis_among("axis_target", len(leaf.shape)) + 1
        self._move_bounds()

    def forward(self, observation: Tensor) -> Tensor:
        return observation.movedim(self.origin, self.target)


class ObservationSqueezeFilter(_SelectionFilter):
    """Removes axes of length 1."""

    path = "ObservationSqueeze"

    axis: int | None = None
    """The axis to remove. None removes every axis of length 1."""


class ObservationSqueeze(_Selection):
    def __init__(self, params: ObservationSqueezeFilter, leaf: Leaf) -> None:
        super().__init__(params, leaf)
        axes = [axis for axis, length in enumerate(leaf.shape) if length == 1]
        if params.axis is not None:
            if (axis := params.axis_among("axis", len(leaf.shape))) not in axes:
                raise params.error("axis", f"has length {leaf.shape[axis]}. Name an axis of length 1.")
            axes = [axis]
        self.shape = [length for axis, length in enumerate(leaf.shape) if axis not in axes]
        self._move_bounds()

    def forward(self, observation: Tensor) -> Tensor:
        return observation.reshape(-1, *self.shape)


class _ReductionMethod(StrEnum):
    Keep = "Keep"
    Discard = "Discard"


class ObservationReductionBySubPartsNameFilter(_SelectionFilter):
    """Keeps or discards elements of a vector. Those that remain stay in their order."""

    path = "ObservationReduction"
    ReductionMethod: ClassVar = _ReductionMethod

    part_names: Annotated[list[StrictInt | str], FromArray, Field(min_length=1)]
    """The elements: indices, or names from `all_part_names`."""
    reduction_method: _ReductionMethod
    """Whether to "Keep" or "Discard" them."""
    all_part_names: list[str] | None = None
    """A name for each element, as Gymnasium spaces have none. Elements that share a name are one part."""


class ObservationReduction(_Selection):
    kept: Tensor

    def __init__(self, params: ObservationReductionBySubPartsNameFilter, leaf: Leaf) -> None:
        super().__init__(params, leaf)
        if len(leaf.shape) != 1:
            raise params.error("", "selects from a vector. Use ObservationCropFilter for other shapes.")
        if params.all_part_names is not None and len(params.all_part_names) != leaf.size:
            raise params.error("all_part_names", f"needs one name for each of the {leaf.size} elements.")
        chosen = {index for part in params.part_names for index in _indices(params, part, leaf.size)}
        kept = chosen if params.reduction_method == _ReductionMethod.Keep else set(range(leaf.size)) - chosen
        if not kept:
            raise params.error("part_names", "discards every element. List fewer.")
        self.hold("kept", sorted(kept), torch.int64)
        self._move_bounds()

    def forward(self, observation: Tensor) -> Tensor:
        return observation.index_select(1, self.kept)


def _indices(params: ObservationReductionBySubPartsNameFilter, part: int | str, size: int) -> list[int]:
    if isinstance(part, int):
        if not -size <= part < size:
            raise params.error("part_names", f"has the index {part}. Give indices from 0 to {size - 1}.")
        return [part % size]
    if params.all_part_names is None:
        raise params.error("part_names", f"has {part!r}, but elements have no names. Give indices or all_part_names.")
    if part not in params.all_part_names:
        raise params.error("part_names", f"has the unknown name {part!r}. {suggest(part, params.all_part_names)}")
    return [index for index, name in enumerate(params.all_part_names) if name == part]
