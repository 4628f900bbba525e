"""The class attributes and globals of an environment's code. Each process has its own, so they can come to differ."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from itertools import islice
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import RunError
from ..code_survey import CodeSurvey, attributes_of, is_users_class

if TYPE_CHECKING:
    from .worker_group import WorkerGroup

_MOST_ITEMS = 256  # a global may be a whole data set, and this is read for every row of metrics
_DEPTH = 6
_RECORDS = ("SimpleNamespace", "Namespace", "RunningMeanStd")  # libraries' classes that only hold values
_UNRELATED = ("metadata", "_abc_impl")  # Gymnasium's vector environments write to their class's metadata


def shared_values(survey: CodeSurvey) -> dict[str, Any]:
    """A summary of each variable's present value, which can be compared with that of another time or process."""
    values = {label: namespace.get(name) for label, (namespace, name) in survey.globals.items()}
    values |= {label: cell.cell_contents for label, cell in survey.cells.items()}
    for owner in survey.classes:
        for name, value in vars(owner).items():
            if not name.startswith("__") and name not in _UNRELATED:
                values[f"{owner.__qualname__}.{name}"] = value
    return {label: _summary(value, _DEPTH) for label, value in values.items()}


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The variables that have another value in `second`, or that are only in `second`."""
    return sorted(label for label, value in second.items() if first.get(label) != value)


class SharedVariableGuard:
    """While callbacks run beside workers, the shared variables must stay as they are."""

    def __init__(self, survey: CodeSurvey, group: "WorkerGroup") -> None:
        self._survey, self._group = survey, group
        self._guarded: dict[str, Any] | None = None

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """A block that refuses a change which would reach only some of the environments."""
        self._guarded = shared_values(self._survey) if self._group.workers else None
        try:
            yield
            self.refuse_changes()
        finally:
            self._guarded = None

    def refuse_changes(self) -> None:
        """Raise if something has changed within the block."""
        if self._guarded is not None and (changed := differences(self._guarded, shared_values(self._survey))):
            raise RunError(
                f"a callback changed {', '.join(changed)}, which the environments in worker processes cannot see."
                " Make the change in a method of the environment, and call that with run.call_environments. Or set"
                " env_params.num_workers=0."
            )

    def accept_changes(self) -> None:
        """After the call of a method: what that has changed, it has changed in every process."""
        if self._guarded is not None:
            self._guarded = shared_values(self._survey)


def _summary(value: Any, depth: int) -> Any:
    kind = type(value)
    if issubclass(kind, str | bytes):
        return repr(value[:_MOST_ITEMS])
    if value is None or issubclass(kind, int | float | np.generic | Enum):
        return repr(value)
    if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.flat[:_MOST_ITEMS].tobytes()
    if kind is FunctionType:
        return value.__code__.co_name, value.__code__.co_firstlineno
    if not depth or issubclass(kind, type):
        return kind.__name__
    if issubclass(kind, set | frozenset):
        return len(value)  # their order differs among processes
    if issubclass(kind, dict | list | tuple | deque):
        items = value.items() if issubclass(kind, dict) else value
        return len(value), [_summary(item, depth - 1) for item in islice(items, _MOST_ITEMS)]
    if kind.__name__ in _RECORDS or is_users_class(kind):
        return _summary(attributes_of(value), depth)
    return kind.__name__  # such as a queue or shared memory, which processes may rightly share
