"""A run's logs: its rows of metrics, which also go to the callbacks, and what the callbacks changed."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import InputError
from ..metrics import Row, as_csv, columns_of
from ..secrets.messages import redacted
from ..secrets.settings import hidden
from ..storage.run_directory import write_atomically
from .callbacks import Callback

CHANGES = "changes.jsonl"
_MOST_ENTRIES = 1000
_SECONDS_BETWEEN_TRIES = 60


class Journal:
    """The rows of metrics.csv."""

    def __init__(self, file: Path, rows: list[Row], callbacks: Sequence[Callback]) -> None:
        self.file, self.rows, self.callbacks = file, rows, callbacks
        self._refused_at: float | None = None
        self._rewrite()

    def add(self, row: Row, seconds: float) -> None:
        """Write a row, or add to the last one if that is of the same step."""
        completes = bool(self.rows) and self.rows[-1]["steps"] == row["steps"]
        row = self.rows.pop() | row if completes else row
        last = self.rows[-1] if self.rows else {"steps": 0, "seconds": 0.0}
        speed = (row["steps"] - last["steps"]) / max(seconds - last["seconds"], 1e-9)
        self.rows.append(row | {"seconds": seconds, "steps_per_second": speed})
        if self._refused_at is not None and time.monotonic() - self._refused_at < _SECONDS_BETWEEN_TRIES:
            return
        try:
            if completes or row.keys() - self._columns or self._refused_at is not None:
                self._rewrite()
            else:
                with self.file.open("a", encoding="utf-8", newline="") as file:
                    file.write(as_csv(self._columns, self.rows[-1:], header=False))
        except PermissionError:  # on Windows a spreadsheet locks the file that it shows, which must not end the run
            self._refused_at = time.monotonic()

    def catch_up(self) -> None:
        """Write the rows that a locked file has held back, or raise if it is still locked."""
        if self._refused_at is not None:
            self._rewrite()

    def report(self) -> bool:
        """Show the last row to every callback. True if one of them wants the run to stop."""
        answers, errors = [], []
        for callback in self.callbacks:
            try:
                answers.append(callback.on_metrics(dict(self.rows[-1])))
            except (Exception, SystemExit) as error:  # a resume does not show the row again, so the others need it now
                errors.append(error)
        if errors:
            raise errors[0]
        return any(map(_is_true, answers))

    def _rewrite(self) -> None:
        self._columns = columns_of(self.rows)
        write_atomically(self.file, as_csv(self._columns, self.rows).encode())
        self._refused_at = None


def _is_true(answer: Any) -> bool:
    """Only a boolean counts, NumPy's and torch's too. `return run.save()` gives a path, and does not mean to stop."""
    if isinstance(answer, np.generic | np.ndarray | Tensor) and math.prod(answer.shape) == 1:
        answer = answer.item()
    return answer is True


class ChangeLog:
    """One line of JSON for each change that a callback made. The file appears with the first."""

    def __init__(self, file: Path, count: int) -> None:
        """`count` changes came before the checkpoint. Any later ones are undone by resuming, and so are dropped."""
        self.file, self.count = file, count
        if file.exists():
            lines = file.read_bytes().splitlines(keepends=True)
            write_atomically(file, b"".join(lines[:count]))

    def add(self, change: dict[str, Any]) -> None:
        """Append one change."""
        self.count += 1
        with self.file.open("a", encoding="utf-8", newline="") as file:
            file.write(redacted(json.dumps(change)) + "\n")


def describe_call(method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """A call of the environments as the log shows it. Checkpoints store calls whole, so none may hold a secret."""
    given = {"arguments": _plain(arguments), "keywords": _plain(keywords)}
    if hidden(given) != given:
        raise InputError(
            f"cannot call {method!r} with a secret, because checkpoints store each call. Give it to the environment's"
            " constructor, or let the method read it from a file."
        )
    return {"call": method, **given}


def _plain(value: Any) -> Any:
    """The value as JSON can show it. Nothing is read back from the log, so a large array may be cut short."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_ENTRIES:
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else repr(value)
