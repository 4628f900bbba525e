"""MLflow. Its own environment variables and functions choose the store and the experiment."""

import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from filelock import FileLock

from ..typed_json import dotted_leaves
from .base import Ending, Entry, TrackedRun, Tracker

_STATUS = {"finished": "FINISHED", "interrupted": "KILLED"}
_LONGEST_KEY, _LONGEST_VALUE = 240, 6000
_SQLITE = "sqlite:///"


class MLflow(Tracker):
    """Settings become parameters by their dotted paths, and each column a metric over steps."""

    name = "mlflow"

    def open(self, run: TrackedRun) -> str:
        """Log to the run that the user has open, or else to one of its own."""
        mlflow = self.library
        self.is_users = mlflow.active_run() is not None
        with _opening_alone(mlflow.get_tracking_uri()):
            self.client = mlflow.MlflowClient()
            self.id = str((mlflow.active_run() or self._start(run)).info.run_id)
        try:
            self._write_settings(run.settings)
        except Exception:
            self._end("FAILED")  # or the next run would take it for the user's
            raise
        return self.id

    def _start(self, run: TrackedRun) -> Any:
        if run.earlier_id and self._exists(run.earlier_id):
            return self.library.start_run(run.earlier_id)
        return self.library.start_run(run_name=run.name, tags={"group": run.group})

    def _exists(self, run_id: str) -> bool:
        try:
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        except self.library.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def _write_settings(self, tree: dict[str, Any]) -> None:
        """A parameter can never change, so a new value, such as a longer run's length, becomes a tag."""
        entities, known = self.library.entities, self.client.get_run(self.id).data.params
        settings = {_key(path): str(value)[:_LONGEST_VALUE] for path, value in dotted_leaves(tree)}
        new = [entities.Param(key, value) for key, value in settings.items() if key not in known]
        changed = {key: value for key, value in settings.items() if known.get(key, value) != value}
        tags = [entities.RunTag(f"changed.{key}", value) for key, value in changed.items()]
        self.client.log_batch(self.id, params=new, tags=tags, synchronous=True)

    def write(self, entries: Sequence[Entry]) -> None:
        """Log all the rows as one batch."""
        metrics = [
            self.library.entities.Metric(_key(name), float(value), int(entry.time * 1000), entry.steps)
            for entry in entries
            for name, value in entry.values.items()
        ]
        self.client.log_batch(self.id, metrics=metrics, synchronous=True)

    def close(self, ending: Ending) -> None:
        """Log the scores, and the outcome as a tag."""
        try:
            self.write([Entry(ending.steps, ending.scores, time.time())])
            self.client.set_tag(self.id, "outcome", ending.outcome)
        finally:
            self._end(_STATUS.get(ending.outcome, "FAILED"))

    def _end(self, status: str) -> None:
        active = self.library.active_run()
        if not self.is_users and active and active.info.run_id == self.id:
            self.library.end_run(status)


def _opening_alone(uri: str) -> AbstractContextManager[Any]:
    """The runs of a sweep would otherwise all create the tables of a new database at once."""
    return FileLock(uri.removeprefix(_SQLITE) + ".lock") if uri.startswith(_SQLITE) else nullcontext()


def _key(name: str) -> str:
    """The name with only the characters that MLflow takes. It must also be a plain relative path."""
    return re.sub(r"[^\w./ -]|^[./]+|/[./]+|/$", "_", name[-_LONGEST_KEY:])
