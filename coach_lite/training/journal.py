"""A run's rows of metrics: into metrics.csv, and out to the callbacks."""

from collections.abc import Sequence
from pathlib import Path

from .callbacks import Callback
from .metrics import Row, as_csv, columns_of
from .run_directory import write_atomically


class Journal:
    def __init__(self, file: Path, rows: list[Row], callbacks: Sequence[Callback]) -> None:
        self.file, self.rows, self.callbacks = file, rows, callbacks
        self._rewrite()

    def add(self, row: Row, seconds: float) -> None:
        """Write a row, or add to the last one if that is of the same step."""
        completes = bool(self.rows) and self.rows[-1]["steps"] == row["steps"]
        row = self.rows.pop() | row if completes else row
        last = self.rows[-1] if self.rows else {"steps": 0, "seconds": 0.0}
        speed = (row["steps"] - last["steps"]) / max(seconds - last["seconds"], 1e-9)
        self.rows.append(row | {"seconds": seconds, "steps_per_second": speed})
        if completes or row.keys() - self._columns:
            self._rewrite()
        else:
            with self.file.open("a", encoding="utf-8", newline="") as file:
                file.write(as_csv(self._columns, self.rows[-1:], header=False))

    def report(self) -> bool:
        """Show the last row to every callback. True if one of them wants the run to stop."""
        answers = [callback.on_metrics(dict(self.rows[-1])) for callback in self.callbacks]
        return any(answers)

    def _rewrite(self) -> None:
        self._columns = columns_of(self.rows)
        write_atomically(self.file, as_csv(self._columns, self.rows).encode())
