"""The loop of a run: when it steps, evaluates, logs and saves."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from ..acting.policy import describe_policies
from ..loop.counters import Interval
from ..loop.role import SOLE
from ..loop.trainer import Trainer
from ..metrics import Row
from ..multi_agent.settings import MultiAgentParameters
from ..steering.steering import Steering
from ..storage.checkpoints import CHANGED_SETTINGS, Checkpoint, write_checkpoint
from ..storage.resume_checks import PLATFORM, caveats
from ..storage.run_directory import METRICS
from ..units import EnvironmentSteps
from .arena import Arena
from .callbacks import users_hold_the_run
from .evaluation_environments import EvaluationEnvironments
from .evaluator import Evaluator
from .journal import CHANGES, ChangeLog, Journal
from .match_arena import MatchArena
from .run_record import RunRecord
from .signals import DeferredSignals

_TRAINING_TIME_PER_SAVING_TIME = 25


def _arena_for(trainer: Trainer, say: Callable[[str], None]) -> Arena:
    if isinstance(trainer.params, MultiAgentParameters):
        return MatchArena(trainer, trainer.params)
    return EvaluationEnvironments(trainer, say)


class Training(ExitStack):
    """Drives a trainer that is built, in a folder that is claimed. Call `start`, and then `train`."""

    def __init__(self, trainer: Trainer, steering: Steering, record: RunRecord, say: Callable[[str], None]) -> None:
        super().__init__()
        self.trainer, self.steering, self.record, self.say = trainer, steering, record, say
        self.signals = DeferredSignals()
        self.length = trainer.params.schedule_params.improve_steps.num_steps
        self.seconds = 0.0
        """The time spent training, without start-up, evaluation and checkpoints."""
        self.stopped = False
        """Whether a callback has ended training."""
        self.is_stepping = False
        """Whether the trainer is in a step, or was when an error came. Its state may then be half updated."""
        self.is_over = False
        """Whether the loop has ended, and written its last checkpoint."""
        self.is_closed = False
        self.users_code_ran = True
        """Whether anything may have changed what the compiled steps were recorded with."""
        self._users_hold_the_run = users_hold_the_run(record.launch.callbacks)
        self._unevaluated: Row | None = None
        """A row that waits for its evaluation."""
        self._evaluation_due_at: int | None = None
        """The step at which an evaluation fell due that still waits for its environments."""
        self._saved: tuple[int, int, int, bool] | None = None
        self._arena = self.enter_context(_arena_for(trainer, say))
        self.callback(setattr, self, "is_closed", True)

    @property
    def steps(self) -> int:
        """The steps so far, heat-up included."""
        return self.trainer.counters.totals()["steps"]

    @property
    def saved_steps(self) -> int | None:
        """The step of the last checkpoint, if there is one."""
        steps = [int(path.name.rpartition("_")[2]) for path in self.record.checkpoints.newest_first("step")]
        return max(steps, default=None)

    def start(self, checkpoint: Checkpoint | None) -> None:
        """Compile, begin or go on from the checkpoint, and write the run's first files."""
        trainer, record = self.trainer, self.record
        notices = [notice for unit in trainer.units.values() for notice in unit.plan.notices]
        for note in dict.fromkeys([*trainer.collector.notes, *notices]):
            self.say(note)
        if trainer.params.vis_params.print_networks_summary:
            self.say(describe_policies(trainer.policies))
        if not record.launch.eager:
            self._arena.prepare_to_compile()
            trainer.compile(self.say)
        self._platform = {
            "device": trainer.device.type,
            "threads": trainer.threads,
            "execution": trainer.execution,
            "torch": version("torch"),
        }
        if checkpoint:
            self._restore(checkpoint)
        else:
            trainer.begin()
        record.write_start(trainer, resumed=checkpoint is not None)
        notes = checkpoint.notes if checkpoint else {}
        self.journal = Journal(record.path / METRICS, notes.get("rows", []), record.launch.callbacks)
        self.changes = ChangeLog(record.path / CHANGES, notes.get("changes", 0))
        self._saved = self._position() if checkpoint else None
        self.evaluator = Evaluator(self._arena, record.checkpoints, self.say)

    def _restore(self, checkpoint: Checkpoint) -> None:
        notes = checkpoint.notes
        learners = {name: unit.learner for name, unit in self.trainer.units.items()}
        restarted = self.trainer.restore(notes["trainer"], checkpoint.training_state(learners))
        self.record.checkpoints.fall_back_to(checkpoint, self.say)
        self.seconds, self._unevaluated = notes["seconds"], notes.get("unevaluated_row")
        self._evaluation_due_at = notes.get("evaluation_due_at")
        self.stopped = notes["stopped"] and self.length <= notes["length"]
        for line in (f"Resuming at step {self.steps:,}.", *caveats(self.trainer, notes, self._platform, restarted)):
            self.say(line)
        if notes.get("environment_failed") and not restarted:
            self.say("The resume is not exact: the actions of the step that failed are drawn again.")
        for path in checkpoint.changed_settings:
            self.say(f"{path} keeps the value that a callback gave it: {self.steering.stored(path)}.")

    def train(self) -> None:
        """Train until the run is finished, stopped or interrupted, and save."""
        trainer, params, counters = self.trainer, self.trainer.params, self.trainer.counters
        rollout = (trainer.memory.round_steps or 1) if SOLE in trainer.units else 1  # others count steps of their own
        row_period = -(-params.vis_params.steps_between_metrics // rollout) * rollout
        rows = Interval(EnvironmentSteps(num_steps=row_period), counters)
        period = params.schedule_params.evaluation_period()
        evaluations = Interval(period, counters) if period else None
        wait = params.checkpoint_params.checkpoint_save_secs
        next_save = math.inf if wait is None else self.seconds + wait
        if self._unevaluated:
            self._log(self._unevaluated, evaluate=True)
        while not (self.stopped or trainer.finished or self.signals.received):
            if self._saved and self._saved[0] == self.steps and self._saved != self._position():
                self.save()  # a callback changed something after this step was saved
            save_step = self._next_save_step()
            row, evaluate = self._take_steps(rows, evaluations, next_save - self.seconds, save_step)
            if row:
                self._log(row, evaluate)
            if wait is not None and self.seconds >= next_save:
                next_save = self.seconds + max(wait, self.save() * _TRAINING_TIME_PER_SAVING_TIME)
            elif self.steps >= save_step:
                self.save()
        self.save()
        self.is_over = True

    def metrics(self) -> Row:
        """The means since the last row, and the settings that callbacks have changed."""
        return self.trainer.metrics() | self.steering.metrics()

    def _next_save_step(self) -> float:
        period = self.trainer.params.checkpoint_params.checkpoint_save_steps
        return (self.steps // period + 1) * period if period else math.inf

    def _take_steps(
        self, rows: Interval, evaluations: Interval | None, seconds: float, last_step: float
    ) -> tuple[Row | None, bool]:
        """Train until anything else falls due. Returns the row of metrics if that did, and whether to evaluate."""
        trainer, counters, signals = self.trainer, self.trainer.counters, self.signals
        while self.users_code_ran:  # the check may itself say something to the callbacks
            self.users_code_ran = False
            trainer.check_steps(self._users_hold_the_run)
        began, evaluate_now, log_now = time.perf_counter(), False, 0
        deadline, intervals = began + seconds, [rows, evaluations] if evaluations else [rows]
        self.is_stepping = True
        try:
            while True:
                trainer.advance(intervals, last_step)
                if not counters.heating_up:
                    evaluate_now, log_now = self._evaluation_begins(evaluations) if evaluations else False, rows.due()
                if (
                    evaluate_now
                    or log_now
                    or signals.received
                    or self.users_code_ran
                    or trainer.finished
                    or counters.heatup_steps + counters.steps >= last_step
                    or time.perf_counter() > deadline
                ):
                    break
            row = self.metrics() if evaluate_now or log_now else None
        finally:
            self.seconds += time.perf_counter() - began
        self.is_stepping = False
        return row, evaluate_now

    def _evaluation_begins(self, evaluations: Interval) -> bool:
        steps = self.trainer.counters.steps
        if evaluations.due() and self._evaluation_due_at is None:
            self._evaluation_due_at = steps
        due_at = self._evaluation_due_at
        if due_at is None or not self._arena.can_begin(waited=steps - due_at):
            return False
        self._evaluation_due_at = None
        return True

    def _log(self, row: Row, evaluate: bool) -> None:
        self.users_code_ran = True
        if evaluate:
            self._unevaluated = row  # if the evaluation fails, the checkpoint keeps the row for the resumed run
            row = row | self.evaluator.in_training({CHANGED_SETTINGS: self.steering.state()})
            self._unevaluated = None
        self.journal.add(row, self.seconds)
        with self.trainer.collector.guarding_shared_variables():
            self.stopped = not self.trainer.finished and self.journal.report()  # the last row awaits its score

    def _position(self) -> tuple[int, int, int, bool]:
        """What tells one checkpoint of this run from another."""
        return self.steps, self.changes.count, len(self.journal.rows), self.stopped

    def save(self, again: bool = False) -> float:
        """Write a checkpoint, and return the seconds that it took. One that is still current needs `again`."""
        began, folder = time.perf_counter(), self.record.checkpoints
        if again or self._saved != self._position():
            self.users_code_ran = True  # environments give their state
            state, arrays = self.trainer.state()
            write_checkpoint(folder.named("step", self.steps), self._notes(state), self.trainer.policies, arrays)
            self._saved = self._position()
        kept = self.trainer.params.checkpoint_params.checkpoints_to_keep
        folder.keep_only("step", folder.newest_first("step")[:kept])
        return time.perf_counter() - began

    def _notes(self, trainer_state: dict[str, Any]) -> dict[str, Any]:
        return {
            "trainer": trainer_state,
            "rows": self.journal.rows,
            "seconds": self.seconds,
            PLATFORM: self._platform,
            "length": self.length,
            "stopped": self.stopped,
            CHANGED_SETTINGS: self.steering.state(),
            "changes": self.changes.count,
            "unevaluated_row": self._unevaluated,
            "evaluation_due_at": self._evaluation_due_at,
            "environment_failed": self.trainer.collector.environment_failed,
        }
