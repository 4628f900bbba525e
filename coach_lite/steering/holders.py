"""The places in a run's modules that hold a setting: finding them, and giving them another value.

A holder is a `Scheduled`, a plain copy of the number, or a field of a module's `params`. It goes by its dotted name.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import reduce
from typing import Any

from torch import Tensor, nn

from ..parameters import Parameters
from ..schedules import Schedule, Scheduled, as_schedule

_HOOK = "settings_changed"
_NOT_SETTINGS = frozenset(vars(nn.Module()))


def distinct_copy[Tree: Parameters](params: Tree) -> Tree:
    """A copy in which no two settings are one object, so that `Scheduled.source` tells which it was made from."""
    copy = params.revalidated()
    for _, node in copy.walk():
        vars(node).update({name: float(repr(value)) for name, value in node if type(value) is float})
    return copy


def first_value(setting: float | Schedule) -> float:
    """What a component gets that takes a setting as a plain number."""
    return setting.value(0) if isinstance(setting, Schedule) else setting


class Holders:
    def __init__(self, **modules: nn.Module) -> None:
        self.root = nn.ModuleDict(modules)

    def made_from(self, setting: Any) -> list[str]:
        """Each `Scheduled` whose constructor was given this very object."""
        parts = self.root.named_modules()
        return [name for name, part in parts if isinstance(part, Scheduled) and part.source is setting]

    def get(self, name: str) -> Any:
        return reduce(getattr, name.split("."), self.root)

    def number(self, name: str) -> float | None:
        """The holder's present value. A field of `params` that holds a schedule has none."""
        held = self.get(name)
        if isinstance(held, Schedule):
            return None
        return float(held.tensor if isinstance(held, Scheduled) else held)

    def assign(self, settings: Mapping[str, float | Schedule]) -> None:
        """Give each named holder its setting, and let the components check them. A refusal changes nothing."""
        with ExitStack() as undo:
            owners = [self.get(name.rpartition(".")[0]) for name in settings]
            hooks = [getattr(owner, _HOOK) for owner in owners if hasattr(owner, _HOOK)]
            for hook in hooks:
                undo.callback(hook)
            for owner, (name, setting) in zip(owners, settings.items(), strict=True):
                _assign(owner, name.rpartition(".")[2], setting, undo)
            for hook in hooks:
                hook()
            undo.pop_all()


def _assign(owner: Any, attribute: str, setting: float | Schedule, undo: ExitStack) -> None:
    held = getattr(owner, attribute)
    if isinstance(held, Scheduled):
        undo.callback(vars(held).update, schedule=held.schedule, always_zero=held.always_zero)
        undo.callback(held.tensor.copy_, held.tensor.clone())
        held.follow(as_schedule(setting))
    elif isinstance(held, Tensor):
        undo.callback(held.copy_, held.clone())
        held.fill_(first_value(setting))
    else:
        undo.callback(setattr, owner, attribute, held)
        setattr(owner, attribute, setting if isinstance(owner, Parameters) else first_value(setting))


class Difference:
    """What one setting changes in the policy, judging by two that were built with its old and its new value."""

    def __init__(self, before: nn.Module, after: nn.Module, old: Any, new: float | Schedule) -> None:
        self.scheduled: list[str] = []
        """Each `Scheduled` that holds the setting."""
        self.copies: list[str] = []
        """The other holders."""
        self.derived: list[str] = []
        """What is worked out from the setting, and so would keep its old value."""
        self.added: list[str] = []
        """Each `Scheduled` that only the new value calls for."""
        then, now = dict(_contents(before)), dict(_contents(after))
        for name in then | now:
            owner, was = then.get(name, (None, None))
            owner, held = now.get(name, (owner, None))
            if _summary(was) == _summary(held):
                continue
            if isinstance(held, Scheduled) and not isinstance(was, Scheduled):
                self.added.append(name)
            elif isinstance(held, Scheduled) and held.schedule == as_schedule(new):
                self.scheduled.append(name)
            elif held is None and isinstance(was, Scheduled) and old is not None and was.schedule == as_schedule(old):
                self.scheduled.append(name)  # the new value makes it needless, as a factor of 1 does
            elif isinstance(owner, Parameters) or (_is_copy(was, old) and _is_copy(held, new)):
                self.copies.append(name)
            elif not hasattr(owner, _HOOK):
                self.derived.append(name)


def _contents(policy: nn.Module) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """By name, each thing that a setting could have gone into, after its owner."""
    for path, module in policy.named_modules(prefix="policy"):
        if isinstance(module, Scheduled):
            yield path, (policy.get_submodule(path.rpartition(".")[0].partition(".")[2]), module)
            continue
        for key, value in (vars(module) | dict(module.named_buffers(recurse=False, remove_duplicate=False))).items():
            if isinstance(value, Parameters) and not isinstance(value, Schedule):
                yield from ((f"{path}.{key}.{field}", (value, item)) for field, item in value)
            elif key not in _NOT_SETTINGS and value is not None:
                yield f"{path}.{key}", (module, value)


def _summary(value: Any) -> Any:
    """Equal for equal numbers. Objects that hold no plain numbers all count as the same."""
    if isinstance(value, Scheduled):
        return value.schedule
    if isinstance(value, Tensor):
        return value.shape, repr(value.sum().item())
    if type(value) in (list, tuple):
        return list(map(_summary, value))
    if type(value) is dict:
        return list(map(_summary, value.values()))
    if isinstance(value, Schedule):
        return value
    return repr(value) if isinstance(value, int | float | str) else None


def _is_copy(held: Any, setting: Any) -> bool:
    is_number = isinstance(held, float) or (isinstance(held, Tensor) and held.numel() == 1)
    return is_number and setting is not None and math.isclose(float(held), first_value(setting), rel_tol=1e-6)
