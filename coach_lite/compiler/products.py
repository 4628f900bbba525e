"""Chooses how each matrix product runs on the CPU: fused if it is thin, through oneDNN if large, or else by BLAS."""

from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir, lowering, mkldnn_ir

aten = torch.ops.aten
# BLAS here is MKL, which does not use AVX-512 on AMD processors and so is half as fast. oneDNN costs 10 µs a call.
_LARGE = 1_000_000
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Any:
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


PRODUCTS = {aten.mm.default: _product, aten.addmm.default: _affine}


class _Linear(mkldnn_ir.LinearUnary):
    """Inductor's own lowering wants frozen weights, and copies a transposed one that oneDNN can read as it is."""

    @classmethod
    def require_contiguous(cls, x: Any) -> Any:
        return cls.require_stride1(x)


if _HAS_ONEDNN:

    @lowering.register_lowering(torch.ops.mkldnn._linear_pointwise.default, type_promotion_kind=None)
    def _lower_linear(*arguments: Any) -> Any:
        return ir.TensorBox.create(_Linear.create(*arguments))
