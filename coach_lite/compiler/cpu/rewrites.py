"""Operations that Inductor compiles poorly for the CPU, each rewritten in a form that it compiles well."""

from typing import Any

import torch
from torch import Tensor

from .matmul import affine, product
from .stored_values import stored

aten = torch.ops.aten
_WIDE_ROW = 256
_LARGEST_MASKED_SUM = 4096


def _gather(table: Tensor, indices: list[Tensor | None]) -> Any:
    """Left alone, Inductor would work out a frame's place in the replay memory for each of its pixels."""
    if len(indices) != 1 or indices[0] is None or table[0].numel() < _WIDE_ROW:
        return NotImplemented
    rows = stored(table.index_select(0, stored(indices[0].flatten())))
    return rows.view(*indices[0].shape, *table.shape[1:])


def _interleave(images: Tensor, memory_format: torch.memory_format | None = None) -> Any:
    """Inductor would vectorise along the few channels of an image. This has it go along the pixels."""
    if memory_format != torch.channels_last or images.shape[1] > 4:
        return NotImplemented
    return torch.stack(images.unbind(1), -1).permute(0, 3, 1, 2)


def _running_sum(values: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """Inductor has no scan for the CPU. For a small one, a masked sum costs less than leaving the kernel."""
    if not values.dim() or values.numel() * values.shape[dim] > _LARGEST_MASKED_SUM:
        return NotImplemented
    index = torch.arange(values.shape[dim])
    terms = values.movedim(dim, -1).unsqueeze(-2).masked_fill(index > index[:, None], 0)
    return terms.sum(-1, dtype=dtype).movedim(-1, dim).contiguous()


def _scatter_add(table: Tensor, dim: int, index: Tensor, values: Tensor) -> Any:
    """The gradient of picking one entry of each row. Inductor would add atomically, or leave it to torch."""
    if not table.dim() or table.shape[dim] > _WIDE_ROW or table.dtype != torch.float32:
        return NotImplemented
    one_entry = list(table.shape)
    one_entry[dim] = 1
    if list(index.shape) != one_entry or values.shape != index.shape:
        return NotImplemented
    places = torch.arange(table.shape[dim]).view(-1, *[1] * (table.dim() - 1 - dim % table.dim()))
    return table + torch.where(places == index, values, 0)


def _layer_norm(rows: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Any:
    """Inductor would take the root of a row's variance again for each vector of the row, and again in the gradient."""
    if rows.dtype != torch.float32 or weight is None or bias is None or not rows.numel():
        return NotImplemented
    axes = list(range(-len(shape), 0))
    mean = stored(rows.mean(axes, keepdim=True))
    centred = rows - mean
    scale = stored((centred.square().mean(axes, keepdim=True) + epsilon).rsqrt())
    return (centred * scale * weight + bias).contiguous(), mean, scale


REWRITES: dict[Any, Any] = {
    aten.mm.default: product,
    aten.addmm.default: affine,
    aten.cumsum.default: _running_sum,
    aten.scatter_add.default: _scatter_add,
    aten.index.Tensor: _gather,
    aten.clone.default: _interleave,
    aten.native_layer_norm.default: _layer_norm,
}
