"""One call of `improve`: it opens the run's folder, builds the trainer, and writes down how training ended."""

from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from ..errors import RunError
from ..loop.settings import RunParameters
from ..loop.trainer import Trainer
from ..off_policy_evaluation.estimates import as_metrics, as_text
from ..references import blaming_users_code
from ..secrets.messages import redacted
from ..steering.holders import distinct_copy
from ..steering.steering import Steering
from ..storage.checkpoints import Checkpoint
from ..storage.policy_weights import extra_state
from ..storage.run_directory import RUN, new_run_path
from ..storage.transfer import take_weights
from ..system.console import quoted
from .callbacks import end_callbacks
from .failures import RunInterruptedError, cause_of, kind_of
from .launch import Launch
from .run import Run
from .run_record import RunRecord
from .training import Training


class Session:
    """Starts a run or continues it, and takes it to its end."""

    def __init__(self, params: RunParameters, launch: Launch) -> None:
        self.launch = launch
        self.record = RunRecord(params, launch, self._say)
        self._params = distinct_copy(params)  # the record keeps the settings that the run started with
        self._training: Training | None = None

    def execute(self) -> dict[str, Any]:
        """Return the contents of result.json. The callbacks hear of the end, however it comes."""
        try:
            result = self._execute_in_folder()
        except BaseException as error:
            try:
                end_callbacks(self.launch.callbacks, None)
            except Exception as later:  # the first error is the one that explains the run
                error.add_note(redacted(f"After that, a callback's on_end failed: {cause_of(later)}"))
            raise
        end_callbacks(self.launch.callbacks, result)
        return result

    def _say(self, text: str) -> None:
        if self._training:
            self._training.users_code_ran = True
        text = redacted(text)
        for callback in self.launch.callbacks:
            callback.on_message(text)

    def _execute_in_folder(self) -> dict[str, Any]:
        try:
            with self.record, ExitStack() as self._stack:
                return self._execute()
        except OSError as error:
            raise RunError(f"{error}. Any checkpoints are intact, and --resume continues from the last.") from error

    def _execute(self) -> dict[str, Any]:
        out, checkpoint = self.launch.out, None
        if out and (out / RUN).exists():
            checkpoint = self.record.reopen(out)
            self._params = distinct_copy(self.record.params)
            if result := self.record.earlier_result(checkpoint):
                return result
            if not checkpoint:
                self._say(f"{out} has no checkpoint, so training starts again from step 0.")
            training = self._build(checkpoint)
        else:
            training = self._build(None)  # first, so that bad settings leave no folder behind
            self.record.claim(out or new_run_path(self._params.name or "run"), resume=False)
        training.start(checkpoint)
        with training.signals:
            try:
                self._start_callbacks(training)
                training.train()
                self._raise_if_interrupted(training)
                return self._finish(training)
            except BaseException as error:
                self._record_failure(training, error)
                raise

    def _build(self, checkpoint: Checkpoint | None) -> Training:
        with blaming_users_code():
            trainer = Trainer(self._params, self.record.seed, self.launch.device, self.record.threads)
        self._stack.enter_context(trainer)
        self._stack.enter_context(trainer.streams)  # callbacks draw from them too, and so repeat with the seed
        for policy in trainer.policies.values():
            extra_state(policy)  # what no checkpoint could hold is refused before any work is done
        steering = Steering(trainer)
        if checkpoint:
            for unit, policy in trainer.policies.items():
                checkpoint.load_policy(policy, unit)
            steering.restore(checkpoint.changed_settings)
        else:
            with self._params.naming_settings():
                trainer.collector.check_for_training()
            if self.launch.start_from:
                take_weights(trainer.policies, self.launch.start_from)
        self._training = self._stack.enter_context(Training(trainer, steering, self.record, self._say))
        return self._training

    def _start_callbacks(self, training: Training) -> None:
        run = Run(training)
        with training.trainer.collector.guarding_shared_variables():
            for callback in self.launch.callbacks:
                callback.on_start(run)

    def _raise_if_interrupted(self, training: Training) -> None:
        if cause := training.signals.received:
            raise RunInterruptedError(
                f"{cause}, so the run stopped at step {training.steps:,} and saved. {self._how_to_continue()}"
            )

    def _how_to_continue(self) -> str:
        return f"Continue with --out {quoted(self.record.given_path)} --resume."

    def _record_failure(self, training: Training, error: BaseException) -> None:
        """Save the last good step if the trainer still holds it, and write down why the run has no result."""
        kind = kind_of(error, interrupted=bool(training.signals.received))
        should_save = kind != "diverged" and not (training.is_over or training.signals.insisted)
        # A filter or a memory that fails has taken in part of a step, and nothing tells which part.
        is_whole = not training.is_stepping or training.trainer.collector.environment_failed
        if should_save and is_whole:
            try:
                training.save()
            except Exception as later:
                kind = "diverged" if kind_of(later) == "diverged" else kind  # which may be why an environment failed
                if cause_of(later) != cause_of(error):
                    error.add_note(redacted(f"The run could not be saved: {cause_of(later)}"))
            else:
                error.add_note(f"Saved at step {training.steps:,}. {self._how_to_continue()}")
        elif should_save:
            steps = training.saved_steps or 0
            error.add_note(f"The step was half done, so it was not saved. A resume goes on from step {steps:,}.")
        with suppress(OSError):  # a full disk may be the very cause
            self.record.write_failure(kind, cause_of(error), training.steps)

    def _finish(self, training: Training) -> dict[str, Any]:
        """The last checkpoint holds nothing of this, so a longer run can go on from it as if it had never ended."""
        evaluator, counters = training.evaluator, training.trainer.counters
        try:
            with training.signals.at_once():  # all is saved, so there is nothing to wait for
                final, estimates = evaluator.final(), evaluator.estimates()
        except KeyboardInterrupt:
            self._raise_if_interrupted(training)
            raise
        training.journal.add(training.metrics() | final.metrics() | as_metrics(estimates), training.seconds)
        training.journal.catch_up()
        if not training.stopped:
            training.journal.report()
        if not counters.updates:
            self._say("The run ended before its first update, so it has learned nothing. Give it more steps.")
        result = {
            **counters.totals(),
            "seconds": training.seconds,
            "steps_per_second": training.steps / max(training.seconds, 1e-9),
            "evaluation_return": float(np.mean(final.returns)) if final.returns else None,
            "evaluation_std": float(np.std(final.returns)) if final.returns else None,
            "evaluation_episodes": len(final.returns),
            "capped_episodes": final.capped,
            "stopped_early": training.stopped,
            "best": evaluator.best,
            **final.against(training.trainer.params.episode_limits()),
        }
        if estimates:
            result["off_policy_evaluation"] = estimates
            self._say(as_text(estimates))
        self.record.write_result(result)
        return result
