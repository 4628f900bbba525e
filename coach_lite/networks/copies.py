"""Copies of users' modules, including those that `copy.deepcopy` alone fails on, or leaves tied to the original."""

import copy
import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn


def module_copy[Module: nn.Module](module: Module, shared: Iterable[Tensor] = ()) -> Module:
    """A deep copy, in which the `shared` tensors are the very same ones."""
    copies: dict[int, Any] = {id(tensor): tensor for tensor in shared}
    closures = []
    for value in _held_by(module):
        if id(value) in copies:
            continue
        if isinstance(value, Tensor) and not value.is_leaf:  # such as the weight that `weight_norm` works out
            copies[id(value)] = value.detach().clone()
        elif isinstance(value, FunctionType) and value.__closure__:  # such as a hook that writes to `self`
            copies[id(value)] = _with_empty_cells(value)
            closures.append(value)
    twin = copy.deepcopy(module, copies)
    _replace_functions(twin, {function: copies[id(function)] for function in closures})
    for function in closures:
        for old, new in zip(function.__closure__ or (), copies[id(function)].__closure__, strict=True):
            with suppress(ValueError):  # the variable was never assigned
                new.cell_contents = copies.get(id(old.cell_contents), old.cell_contents)
    for layer, original in zip(twin.modules(), module.modules(), strict=True):
        if isinstance(layer, torch.jit.ScriptModule):  # it clones its weights itself, into tensors that are no leaves
            for name, weight in original.named_parameters(recurse=False):
                setattr(layer, name, copy.deepcopy(weight, copies))
    return twin


def _held_by(module: nn.Module) -> Iterator[Any]:
    """The attributes of every layer, and the entries of those that are containers, where hooks are kept."""
    for layer in module.modules():
        for value in vars(layer).values():
            yield value
            if isinstance(value, dict | list | tuple):
                yield from value.values() if isinstance(value, dict) else value


def _replace_functions(module: nn.Module, twins: dict[FunctionType, FunctionType]) -> None:
    """Do so in the places that `_held_by` reads. `copy.deepcopy` keeps a function, whatever its memo says."""

    def replaced(value: Any) -> Any:
        return twins.get(value, value) if isinstance(value, FunctionType) else value

    for layer in module.modules():
        for name, value in vars(layer).items():
            if isinstance(value, dict):
                value.update({key: replaced(item) for key, item in value.items() if replaced(item) is not item})
            elif isinstance(value, list):
                value[:] = map(replaced, value)
            elif isinstance(value, tuple) and any(replaced(item) is not item for item in value):
                vars(layer)[name] = getattr(value, "_make", tuple)(map(replaced, value))
            else:
                vars(layer)[name] = replaced(value)


def _with_empty_cells(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def made_afresh[Module: nn.Module](make: Callable[[], Module]) -> Module:
    """What `make` returns, copied if any of its weights existed before, so that no run alters a user's global."""
    earlier = {id(found): found for found in gc.get_objects() if issubclass(type(found), nn.Parameter)}
    module = make()
    return module_copy(module) if any(id(weight) in earlier for weight in module.parameters()) else module
