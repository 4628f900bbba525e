"""The checks that torch's operators make on the values of their arguments.

Inductor leaves most of them out. It does check indices, but ends the whole process if one fails in a parallel loop.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..torch_internals.operators import factorisation_check, index_put_in_gradients

aten = torch.ops.aten


class Check(NamedTuple):
    holds: Tensor
    error: type[Exception]
    message: str
    stand_in: tuple[Tensor, Tensor] | None = None
    """An argument, and a copy without its bad values, with which the step can run to its end and then raise."""
    may_be_caught: bool = True
    """Whether users' code might fall back on something else. Nobody does so for bad integers."""


def _probabilities(values: Tensor, message: str) -> Check:
    return Check((values >= 0) & (values <= 1), RuntimeError, message)


def _indices(index: Tensor, holds: Tensor, error: type[Exception], message: str) -> Check:
    return Check(holds, error, message, (index, index * holds), may_be_caught=False)


def _in_range(index: Tensor, table: Tensor, dim: int, from_the_end: bool = False) -> Tensor:
    size = table.shape[dim] if table.dim() else 1
    return (index >= (-size if from_the_end else 0)) & (index < size)


def _cross_entropy(prediction: Tensor, target: Tensor, *_: Any) -> list[Check]:
    checks = []
    for name, values in (("input", prediction), ("target", target)):
        check = _probabilities(values, f"all elements of {name} should be between 0 and 1")
        checks.append(check._replace(stand_in=(values, values.where(check.holds, 0.5))))  # Inductor checks them too
    return checks


def _class_likelihood(scores: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int) -> list[Check]:
    holds = _in_range(target, scores, min(1, scores.dim() - 1)) | (target == ignored)
    return [_indices(target, holds, IndexError, "Target is out of bounds.")]


def _class_likelihood_gradient(gradient: Tensor, *args: Any) -> list[Check]:
    return _class_likelihood(*args[:5])


def _selection(table: Tensor, dim: int, index: Tensor, *_: Any) -> list[Check]:
    return [_indices(index, _in_range(index, table, dim), IndexError, "index out of range in self")]


def _filling(table: Tensor, dim: int, index: Tensor, *_: Any) -> list[Check]:
    holds = _in_range(index, table, dim, from_the_end=True)
    return [_indices(index, holds, IndexError, f"index is out of bounds for dimension {dim}")]


def _embedding(table: Tensor, index: Tensor, *_: Any) -> list[Check]:
    return _selection(table, 0, index)


def _embedding_gradient(gradient: Tensor, index: Tensor, rows: int, *_: Any) -> list[Check]:
    return _selection(gradient.new_empty(rows, 0), 0, index)


def _gather(table: Tensor, dim: int, index: Tensor, *_: Any) -> list[Check]:
    return [_indices(index, _in_range(index, table, dim), RuntimeError, f"index is out of bounds for dimension {dim}")]


def _indexing(table: Tensor, indices: list[Tensor | None], *_: Any) -> list[Check]:
    checks, dim = [], 0
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            dim += index.dim()
            continue
        if index is not None:
            message = f"index is out of bounds for dimension {dim} with size {table.shape[dim]}"
            checks.append(_indices(index, _in_range(index, table, dim, from_the_end=True), IndexError, message))
        dim += 1
    return checks


def _bernoulli(*args: Tensor) -> list[Check]:
    return [_probabilities(args[-1], "Expected p_in >= 0 && p_in <= 1 to be true, but got false.")]


def _normal(mean: Any, deviation: Any = 1, *_: Any) -> list[Check]:
    if not isinstance(deviation, Tensor):
        return []
    return [Check(deviation >= 0, RuntimeError, "normal expects all elements of std >= 0.0")]


def _whole_division(dividend: Any, divisor: Any) -> list[Check]:
    if not isinstance(divisor, Tensor) or torch.result_type(dividend, divisor).is_floating_point:
        return []
    stand_in = divisor, divisor + (divisor == 0)
    return [Check(divisor != 0, RuntimeError, "ZeroDivisionError", stand_in, may_be_caught=False)]


def _factorisation(status: Tensor, name: str) -> list[Check]:
    message = f"{name}: The factorization failed, because the input is singular or not positive-definite."
    return [Check(status == 0, torch.linalg.LinAlgError, message)]


@cache
def _rules() -> dict[Any, Callable[..., list[Check]]]:
    rules: dict[Callable[..., list[Check]], list[Any]] = {
        _cross_entropy: [aten.binary_cross_entropy],
        _class_likelihood: [aten.nll_loss_forward, aten.nll_loss2d_forward],
        _class_likelihood_gradient: [aten.nll_loss_backward, aten.nll_loss2d_backward],
        _selection: [aten.index_select, aten.index_add, aten.index_add_, aten.index_copy, aten.index_copy_],
        _filling: [aten.index_fill, aten.index_fill_],
        _embedding: [aten.embedding],
        _embedding_gradient: [aten.embedding_dense_backward],
        _gather: [
            *(aten.gather, aten.scatter, aten.scatter_, aten.scatter_add, aten.scatter_add_),
            *(aten.scatter_reduce, aten.scatter_reduce_),
        ],
        _indexing: [aten.index.Tensor, aten.index_put, aten.index_put_, index_put_in_gradients()],
        _bernoulli: [aten.bernoulli.default, aten.bernoulli.Tensor, aten.bernoulli_.Tensor],
        _normal: [aten.normal],
        _whole_division: [
            *(aten.floor_divide, aten.floor_divide_, aten.div.Tensor_mode, aten.div_.Tensor_mode),
            *(aten.remainder, aten.remainder_, aten.fmod, aten.fmod_),
        ],
        _factorisation: [factorisation_check()],
    }
    return {operator: rule for rule, operators in rules.items() for operator in operators}


def rule_for(operator: Any) -> Callable[..., list[Check]] | None:
    """The function that takes this operator's positional arguments and returns its checks, if it has any."""
    return _rules().get(operator) or _rules().get(operator.overloadpacket)
