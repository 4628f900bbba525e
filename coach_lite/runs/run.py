"""What a callback may read of a run, and do to it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..acting.trained_policy import LivePolicy, TrainedPolicy
from ..errors import InputError, RunError
from ..loop.settings import RunParameters
from ..loop.trainer import Trainer
from ..metrics import Row
from ..random_streams import Stream, stream
from ..steering.read_only import read_only
from .journal import describe_call
from .launch import Launch
from .run_record import RunRecord

if TYPE_CHECKING:
    from .training import Training


class Run:
    """What `Callback.on_start` receives."""

    def __init__(self, training: "Training") -> None:
        self._training = training
        self._policies: dict[str | None, TrainedPolicy] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise InputError(f"run.{name} cannot be assigned. To change a setting, use run.set(path, value).")
        super().__setattr__(name, value)

    @property
    def path(self) -> Path:
        """The run directory."""
        return self.record.path

    @property
    def seed(self) -> int:
        """The seed from which every random stream comes."""
        return self.record.seed

    @property
    def steps(self) -> int:
        """The steps so far, heat-up included."""
        return self._training.steps

    @property
    def params(self) -> RunParameters:
        """The present settings. Only `set` changes them."""
        return read_only(self.trainer.params)

    @property
    def policy(self) -> TrainedPolicy:
        """Acts as the result of `load_policy` does, with the weights that the run has at each call."""
        return self.policy_of(None)

    def policy_of(self, agent: str | None) -> TrainedPolicy:
        """The same for one agent of a run that has several."""
        if agent not in self._policies:
            policy = LivePolicy(self.trainer.acting_policy(agent), stream(self.seed, Stream.EVALUATION))
            policy.path, self._policies[agent] = self.path, policy
        return self._policies[agent]

    @property
    def trainer(self) -> Trainer:
        """The agent, the memory and the counters. These are internals, which may change between versions."""
        return self._training.trainer

    @property
    def rows(self) -> list[Row]:
        """The rows of metrics.csv so far, with those from before a resume."""
        return [dict(row) for row in self._training.journal.rows]

    @property
    def record(self) -> RunRecord:
        """The run's folder and its checkpoints. This is an internal too."""
        return self._training.record

    @property
    def launch(self) -> Launch:
        """The options that the run was started with. This is an internal too."""
        return self.record.launch

    def set(self, path: str, value: Any) -> None:
        """Give a setting another number or schedule, from the next step on. `path` may be any unambiguous ending."""
        self._require_pause("set")
        steering = self._training.steering
        if changed := steering.set(path, value):
            self._training.changes.add({"steps": self.steps, "setting": changed, "value": steering.stored(changed)})

    def call_environments(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every training environment, in whichever process it is, and return one result for each."""
        self._require_pause("call_environments")
        call = describe_call(method, arguments, keywords)
        results = self.trainer.collector.call_environments(method, *arguments, **keywords)
        self._training.changes.add({"steps": self.steps, **call})
        return results

    def save(self) -> Path:
        """Write a checkpoint, and return its folder. Once training is over, the last checkpoint stays as it is."""
        if not self._training.is_over:
            self._require_pause("save")
            self._training.save(again=True)  # a callback can change what the run does not see, such as weights
        return self.record.checkpoints.named("step", self.steps)

    def interrupt(self, cause: str) -> None:
        """End the run as a signal does: it is saved after the running step, and can be resumed."""
        signals = self._training.signals
        signals.received = signals.received or cause

    def _require_pause(self, method: str) -> None:
        if self._training.is_closed:
            raise RunError(f"run.{method} came after the run had ended. Call it from on_start or on_metrics.")
        if self._training.is_stepping:
            raise RunError(f"run.{method} came in the middle of a step. Call it from on_start or on_metrics.")
