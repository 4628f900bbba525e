"""Makes Inductor write a result to memory once, where it would compute it anew inside each loop that reads it."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ...torch_internals.inductor import lowering
from ...torch_internals.operators import is_mutable
from ..draws import may_draw
from .matmul import bare_product

aten = torch.ops.aten
_LEAST_REPEATS, _LEAST_ELEMENTS = 32, 2048
_LEAST_ROWS, _NARROW = 128, 8

_library = torch.library.Library("coach_lite", "FRAGMENT")
_library.define("stored(Tensor tensor) -> Tensor")
_library.impl("stored", torch.empty_like, "Meta")
stored = torch.ops.coach_lite.stored.default


@lowering.register_lowering(stored, type_promotion_kind=None)
def _lower_stored(tensor: Any) -> Any:
    tensor.realize()
    return lowering.clone(tensor)


_library.define("stored_by_columns(Tensor tensor) -> Tensor")
_library.impl("stored_by_columns", torch.empty_like, "Meta")
_stored_by_columns = torch.ops.coach_lite.stored_by_columns.default


@lowering.register_lowering(_stored_by_columns, type_promotion_kind=None)
def _lower_stored_by_columns(tensor: Any) -> Any:
    columns = lowering.clone(lowering.permute(tensor, [1, 0]))
    columns.realize()
    columns.freeze_layout()
    return lowering.clone(lowering.permute(columns, [1, 0]))


def store_values(module: GraphModule) -> None:
    _store_repeated_values(module)
    _store_activations(module)
    _store_narrow_tables(module)
    _store_batches(module)
    module.recompile()


def _store_activations(module: GraphModule) -> None:
    """Inductor would compute a tanh again in each loop of the gradient."""
    for node in module.graph.find_nodes(op="call_function", target=aten.tanh.default):
        if _size(node) >= _LEAST_ELEMENTS:
            _pass_through(node, stored)


def _store_batches(module: GraphModule) -> None:
    """Store the addresses and the rows that a batch gathers, or each loop that reads them would gather them again."""
    for node in module.graph.find_nodes(op="call_function", target=aten.index.Tensor):
        if len(node.args[1]) == 1 and _size(node.args[1][0]) >= _LEAST_ROWS:
            with module.graph.inserting_before(node):
                node.update_arg(1, [module.graph.call_function(stored, (node.args[1][0],))])
            if not any(user.target is _stored_by_columns for user in node.users):
                _pass_through(node, stored)


def _store_narrow_tables(module: GraphModule) -> None:
    """Lay out a network's outputs of a few columns, and all tables like them, so that loops run along their rows.

    Inductor's loops follow the layouts of what they touch, and a row of two numbers leaves a vector nearly empty.
    """
    if any(may_draw(node.target) for node in module.graph.nodes if hasattr(node.target, "tags")):
        return  # the order in which torch draws follows the layout
    outputs = {_shape(node) for node in module.graph.find_nodes(op="call_function", target=bare_product)}
    narrow = {(rows, columns) for rows, columns in outputs if rows >= _LEAST_ROWS and 1 < columns <= _NARROW}
    for node in [node for node in module.graph.nodes if _shape(node) in narrow]:
        operator: Any = node.target
        if node.meta["val"].dtype == torch.bool:
            continue  # Inductor transposes flags one at a time
        if not node.all_input_nodes or getattr(operator, "is_view", True) or is_mutable(operator):
            continue
        if not (_is_pointwise(node) and len(node.users) == 1 and _is_pointwise(*node.users)):
            _pass_through(node, _stored_by_columns)


def _pass_through(node: Node, operator: Any) -> None:
    with node.graph.inserting_after(node):
        result = node.graph.call_function(operator, (node,))
    result.meta["val"] = node.meta["val"]
    node.replace_all_uses_with(result, lambda user: user is not result)


def _shape(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape) if _size(node) else ()


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _store_repeated_values(module: GraphModule) -> None:
    """Store what a pointwise operation broadcasts, such as Adam's corrections or a row's share of the loss."""
    for node in list(module.graph.nodes):
        if _is_pointwise(node) and (size := _size(node)) >= _LEAST_ELEMENTS:
            for operand in node.all_input_nodes:
                if 0 < _size(operand) <= size // _LEAST_REPEATS:
                    with module.graph.inserting_before(node):
                        node.replace_input_with(operand, module.graph.call_function(stored, (operand,)))


def _size(node: Node) -> int:
    return node.meta["val"].numel() if isinstance(node.meta.get("val"), torch.Tensor) else 0
