"""Operations that Inductor compiles poorly for the CPU, each rewritten in a form that it compiles well."""

from functools import reduce
from typing import Any

import numpy as np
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
        return torch.ops.mkldnn._linear_pointwise(left, right.t(), bias, "none", [], "")
    return NotImplemented


def _affine(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    return NotImplemented if scales or bias.shape != right.shape[1:] else _product(left, right, bias)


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


def _tanh(x: Tensor) -> Any:
    """A rational function within 4e-7 of tanh, and several times as fast as the library's."""
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-_TANH_LIMIT, _TANH_LIMIT)
    square: Any = x * x
    top, bottom = (reduce(lambda total, term: total * square + term, terms) for terms in _TANH_POLYNOMIALS)
    return (x * top / bottom).clamp(-1, 1)


def _lambert_convergent(depth: int) -> list[list[float]]:
    """tanh(x) / x = 1 / (1 + s / (3 + s / (5 + ...))) with s = x * x, as two polynomials in s, highest power first."""
    top, bottom = np.polynomial.Polynomial([0]), np.polynomial.Polynomial([1])
    for odd in range(2 * depth - 1, 0, -2):
        top, bottom = bottom, odd * bottom + np.polynomial.Polynomial([0, 1]) * top
    return [(polynomial.coef[::-1] / bottom.coef[0]).tolist() for polynomial in (top, bottom)]


_TANH_LIMIT = 9.0
_TANH_POLYNOMIALS = _lambert_convergent(13)

REWRITES: dict[Any, Any] = {
    aten.mm.default: _product,
    aten.addmm.default: _affine,
    aten.tanh.default: _tanh,
    aten.index.Tensor: _gather,
    aten.clone.default: _interleave,
}


def _dense(operand: Any, may_be_transposed: bool = False) -> Any:
    """With gaps between its rows, an operand would send oneDNN to a reference loop that is 100 times slower."""
    operand = ir.ExternKernel.realize_input(operand)
    size = operand.get_size()
    transposed = may_be_transposed and list(operand.get_stride()) == [1, size[0]]
    strides = [1, size[0]] if transposed else ir.FlexibleLayout.contiguous_strides(size)
    return ir.ExternKernel.require_exact_strides(operand, strides)


class _Linear(mkldnn_ir.LinearUnary):
    """Inductor's own lowering wants frozen weights, and copies a transposed one that oneDNN can read as it is."""

    @classmethod
    def require_contiguous(cls, x: Any) -> Any:
        return x  # `_lower_linear` has chosen the layouts


if _HAS_ONEDNN:

    @lowering.register_lowering(torch.ops.mkldnn._linear_pointwise.default, type_promotion_kind=None)
    def _lower_linear(rows: Any, weight: Any, bias: Any, *activation: Any) -> Any:
        operands = _dense(rows), _dense(weight, may_be_transposed=True), None if bias is None else _dense(bias)
        return ir.TensorBox.create(_Linear.create(*operands, *activation))
