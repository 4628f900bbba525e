"""Connects a run to the trackers that its settings switch on."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, RunError
from ..loop.settings import VisualizationParameters
from ..metrics import Row
from ..random_streams import Stream, apart, stream
from ..secrets.messages import redacted
from ..storage.run_directory import FAILURE, PARAMETERS, RUN, read_json, write_json
from ..trackers.base import Ending, TrackedRun, Tracker
from ..trackers.feed import Feed
from ..trackers.mlflow import MLflow
from ..trackers.tensorboard import TensorBoard
from ..trackers.wandb import WeightsAndBiases
from .callbacks import Callback
from .failures import cause_of

_SCORES = ("evaluation_return", "evaluation_std")


def trackers(params: VisualizationParameters) -> list[Callback]:
    """A callback for each tracker that is switched on. One whose extra is missing is refused."""
    return [Tracking(kind()) for kind in (TensorBoard, WeightsAndBiases, MLflow) if getattr(params, kind.name)]


class Tracking(Callback):
    """Feeds one tracker. Once a run has trained, nothing that the tracker does can end it.

    A file in the run's folder names the tracker's run and the last step that it has, so a resume sends the rest.
    """

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.feed: Feed | None = None
        self.has_warned = False

    def on_start(self, run: Any) -> None:
        """Open the tracker's run, and send it any earlier rows that it lacks."""
        self.run, self.file = run, run.path / f"{self.tracker.name}.json"
        try:
            with apart(stream(run.seed, Stream.EVALUATION), torch.device("cpu")):  # a client may draw random numbers
                self.feed = self._open()
        except Exception as error:
            if not run.steps:
                fix = f"Set it up, or set vis_params.{self.tracker.name} to false."
                raise RunError(f"{self.tracker.name} cannot start: {cause_of(error)}\n{fix}") from error
            self._warn(error, "The run goes on without it")
            return
        for row in run.rows:
            self.feed.add(row)

    def _open(self) -> Feed:
        run, facts = self.run, read_json(self.run.path / RUN)
        earlier = self._earlier()
        logged = min(earlier["steps"], run.steps) if self.tracker.rewinds else earlier["steps"]
        settings = read_json(run.path / PARAMETERS) | {"seed": run.seed, "run_directory": str(run.path)}
        group = redacted(facts.get("label") or facts["name"])
        name = f"{group}, {facts['level']}, seed {run.seed}"
        self.id = self.tracker.open(TrackedRun(run.path, group, name, settings, earlier["id"], logged))
        logged = logged if self.id == earlier["id"] else 0
        self._note_progress(logged)
        return Feed(self.tracker, logged, self._note_progress)

    def _earlier(self) -> dict[str, Any]:
        """A folder that was moved keeps the tracker's run. A copy gets its own, or their curves would be mixed."""
        if self.file.exists() and not self._is_copy(earlier := read_json(self.file)):
            return earlier
        return {"id": None, "steps": 0}

    def _is_copy(self, earlier: dict[str, Any]) -> bool:
        original = Path(earlier.get("folder", self.run.path), self.file.name)
        with suppress(OSError, InputError):  # the original is gone, or is not ours to read
            return not original.samefile(self.file) and read_json(original)["id"] == earlier["id"]
        return False

    def _note_progress(self, steps: int) -> None:
        write_json(self.file, {"id": self.id, "steps": steps, "folder": str(self.run.path)})

    def on_metrics(self, row: Row) -> None:
        """Queue the row."""
        if self.feed:
            self.feed.add(row)
            if (error := self.feed.error) and not self.has_warned:
                self._warn(error, "The run goes on, and the rows will be sent again")

    def on_end(self, result: dict[str, Any] | None) -> None:
        """Send the last rows and the outcome."""
        if not self.feed:
            return
        self.feed.close()
        error = self.feed.error
        try:
            self.tracker.close(self._ending(result))
        except Exception as later:
            error = error or later
        if error:
            self._warn(error, "It lacks the end of the run, but the run's folder is complete")

    def _ending(self, result: dict[str, Any] | None) -> Ending:
        if result:
            scores = {f"final_{name}": result[name] for name in _SCORES if result[name] is not None}
            return Ending("finished", result["steps"], scores)
        failure = self.run.path / FAILURE
        return Ending(read_json(failure)["kind"] if failure.exists() else "error", self.run.steps, {})

    def _warn(self, error: Exception, consequence: str) -> None:
        self.has_warned = True
        self.run.record.say(f"{self.tracker.name} failed with {cause_of(error).rstrip('.')}. {consequence}.")
