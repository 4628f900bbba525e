"""Operations that Inductor compiles poorly for the CPU, each rewritten in a form that it compiles well."""

from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims, ir, lowering, mkldnn_ir

aten = torch.ops.aten
# BLAS here is MKL, which does not use AVX-512 on AMD processors and so is half as fast. oneDNN costs 10 µs a call.
_LARGE = 1_000_000
_WIDE_ROW = 256
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Any:
    """A thin product fuses with its neighbours, a large one goes through oneDNN, and the rest through BLAS."""
    (rows, inner), columns = left.shape, right.shape[1]
    if min(rows, inner, columns) == 1 and rows * inner * columns < _LARGE:
        product = (left.unsqueeze(-1) * right).sum(1)
        return product if bias is None else product + bias
    if _HAS_ONEDNN and rows * inner * columns >= _LARGE and left.dtype == torch.float32:
        weight = right.t() if right.is_contiguous() else right.t().contiguous()
        return torch.ops.mkldnn._linear_pointwise(left.contiguous(), weight, bias, "none", [], "")
    return NotImplemented


def _affine(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    return NotImplemented if scales or bias.shape != right.shape[1:] else _product(left, right, bias.contiguous())


def _stored(tensor: Tensor) -> Tensor:
    """Makes Inductor write a result to memory once, rather than compute it anew inside each loop that reads it."""
    return inductor_prims.force_stride_order(tensor, torch.empty(tensor.shape, device="meta").stride())


def _gather(table: Tensor, indices: list[Tensor | None]) -> Any:
    """Left alone, Inductor would work out a frame's place in the replay memory for each of its pixels."""
    if len(indices) != 1 or indices[0] is None or table[0].numel() < _WIDE_ROW:
        return NotImplemented
    rows = _stored(table.index_select(0, _stored(indices[0].flatten())))
    return rows.view(*indices[0].shape, *table.shape[1:])


def _interleave(images: Tensor, memory_format: torch.memory_format | None = None) -> Any:
    """Inductor would vectorise along the few channels of an image. This has it go along the pixels."""
    if memory_format != torch.channels_last or images.shape[1] > 4:
        return NotImplemented
    return torch.stack(images.unbind(1), -1).permute(0, 3, 1, 2)


REWRITES: dict[Any, Any] = {
    aten.mm.default: _product,
    aten.addmm.default: _affine,
    aten.index.Tensor: _gather,
    aten.clone.default: _interleave,
}


class _Linear(mkldnn_ir.LinearUnary):
    """Inductor's own lowering wants frozen weights, and copies a transposed one that oneDNN can read as it is."""

    @classmethod
    def require_contiguous(cls, x: Any) -> Any:
        return cls.require_stride1(x)


if _HAS_ONEDNN:

    @lowering.register_lowering(torch.ops.mkldnn._linear_pointwise.default, type_promotion_kind=None)
    def _lower_linear(*arguments: Any) -> Any:
        return ir.TensorBox.create(_Linear.create(*arguments))
