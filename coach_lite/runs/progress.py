"""Shows a run's progress: a bar on a terminal, a chart in a notebook, and plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from ..metrics import Row
from ..score_text import limit_lines, score_text
from ..secrets.messages import redacted
from ..system.console import escape_unencodable_output
from .callbacks import Callback
from .notebook_chart import NotebookChart


class Notices(Callback):
    """Prints only a run's messages."""

    def __init__(self) -> None:
        escape_unencodable_output()
        # In a notebook, rich would make a separate piece of HTML of each line.
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)
        self.run: Any = None
        self.closed = False

    def on_start(self, run: Any) -> None:
        """Keep the run, so that a closed output can stop it."""
        self.run = run
        self._stop_if_closed()

    def on_message(self, text: str) -> None:
        """Print the line."""
        with self._printing():
            self.console.print(text)

    @contextmanager
    def _printing(self) -> Iterator[None]:
        """A closed pipe or a lost terminal ends the run as a signal does, after the other callbacks have had a turn."""
        try:
            yield
        except (OSError, SystemExit):  # rich answers a closed pipe with SystemExit
            self.closed = self.console.quiet = True
            self._stop_if_closed()

    def _stop_if_closed(self) -> None:
        if self.closed and self.run:
            self.run.interrupt("the output was closed")


class _Lines:
    """Progress in a log."""

    seconds_between_updates = 5.0

    def __init__(self, console: Console) -> None:
        self.console = console

    def show(self, share: float, text: str) -> None:
        self.console.print(f"{share:4.0%}  {text}")

    def close(self) -> None:
        pass


class _Bar:
    """Progress on a terminal."""

    seconds_between_updates = 0.2

    def __init__(self, console: Console) -> None:
        columns = BarColumn(None), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=console, auto_refresh=False)
        self.task = self.bar.add_task("starting", total=1)
        self.bar.start()

    def show(self, share: float, text: str) -> None:
        self.bar.update(self.task, completed=share, description=text, refresh=True)

    def close(self) -> None:
        self.bar.stop()


class ProgressDisplay(Notices):
    """Prints a run's messages, its progress and its result."""

    def __init__(self) -> None:
        super().__init__()
        self.view: _Lines | _Bar | NotebookChart = _Lines(self.console)
        self.unshown = False
        self.latest: Row = {}
        self.last_line = -float("inf")

    def on_start(self, run: Any) -> None:
        """Say what is trained, and where."""
        super().on_start(run)
        self.began = time.monotonic(), run.trainer.share_done
        with self._printing():
            self._show_start(run)

    def on_metrics(self, row: Row) -> None:
        """Show the latest return and speed."""
        with self._printing():
            self._show_row(row)

    def on_end(self, result: dict[str, Any] | None) -> None:
        """Show the result."""
        with self._printing():
            self._show_end(result)

    def _show_start(self, run: Any) -> None:
        trainer, execution = run.trainer, ", eagerly" * run.launch.eager
        heading = (
            f"Training {run.params.name or 'an agent'} with seed {run.seed} on {trainer.device}{execution}.\n"
            f"Environments: {trainer.collector.description}.\nRun directory: {run.record.given_path}"
        )
        self.console.print(redacted(heading))
        if Console().is_jupyter:
            self.view = NotebookChart(run.rows)
        elif self.console.is_terminal:
            self.view = _Bar(self.console)

    def _show_row(self, row: Row) -> None:
        self.latest |= row
        share = self.run.trainer.share_done
        if isinstance(self.view, NotebookChart):
            self.view.add(row)
        self.unshown = time.monotonic() - self.last_line < self.view.seconds_between_updates and share < 1
        if not self.unshown and (share < 1 or "evaluation_return" in row or not isinstance(self.view, _Lines)):
            self._show_latest()

    def _show_latest(self) -> None:
        now, share = time.monotonic(), self.run.trainer.share_done
        self.last_line = now
        parts = [f"{self.latest['steps']:,} steps"]
        for name, label in (("training_return", "return"), ("evaluation_return", "evaluation")):
            parts += [f"{label} {score_text(self.latest[name])}"] if name in self.latest else []
        parts += [f"{self.latest['steps_per_second']:,.0f} steps/s"] if "steps_per_second" in self.latest else []
        if self.began[1] < share < 1:
            left = (now - self.began[0]) * (1 - share) / (share - self.began[1])
            parts.append(f"{timedelta(seconds=round(min(left, 1e9)))} left")
        self.view.show(share, "  ".join(parts))

    def _show_end(self, result: dict[str, Any] | None) -> None:
        if self.unshown and not isinstance(self.view, _Lines):  # the run was stopped, and this stays on the screen
            self._show_latest()
        self.view.close()
        if result:
            self.console.print(
                f"Trained for {result['steps']:,} steps in {result['seconds']:,.1f} s"
                f" ({result['steps_per_second']:,.0f} steps/s)."
            )
        if result and result["evaluation_return"] is not None:
            self.console.print(
                f"Evaluation return: {score_text(result['evaluation_return'])}"
                f" (mean of {result['evaluation_episodes']} episodes,"
                f" deviation {score_text(result['evaluation_std'])})."
            )
            for line in limit_lines(result):
                self.console.print(line)
