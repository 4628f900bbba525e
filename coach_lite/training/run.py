"""One run from start to end: the loop, and around it evaluation, metrics and checkpoints."""

import json
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..environments.base import Environments
from ..environments.codec import spaces_to_json
from ..errors import RunError
from ..loading import blaming_users_code
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .callbacks import Callback
from .checkpoints import POLICY, TRAINING, CheckpointFolder, write_checkpoint
from .counters import Interval
from .evaluation import Evaluation, evaluate
from .metrics import Row
from .random_streams import Stream, apart, stream
from .run_directory import FORMAT, PARAMETERS, RESULT, RUN, RunDirectory, check_same_settings, new_run_path, read_json
from .settings import RunParameters
from .trainer import Trainer

_TRAINING_TIME_PER_SAVING_TIME = 25


@dataclass(frozen=True)
class Launch:
    """How a run is started, as opposed to what it learns."""

    out: Path | None
    seed: int
    resume: bool
    device: str
    threads: int | None
    eager: bool
    preset: Path | None
    callbacks: Sequence[Callback]


class Run:
    def __init__(self, params: RunParameters, launch: Launch) -> None:
        self.params, self.launch, self.seed = params, launch, launch.seed
        self.settings = json.loads(params.model_dump_json())
        self.rows: list[Row] = []
        self.best: dict[str, float] | None = None
        self.seconds = 0.0
        """The time spent training, without start-up, evaluation and checkpoints."""
        self._evaluation_environments: Environments | None = None
        self._signal: int | None = None
        self._saved_at: int | None = None

    def say(self, text: str) -> None:
        for callback in self.launch.callbacks:
            callback.on_message(text)

    def execute(self) -> dict[str, Any]:
        result = None
        try:
            with ExitStack() as self._stack:
                self._set_up()
                if (result := self._earlier_result()) is None:
                    self._start()
                    self._train()
                    result = self._finish()
            return result
        except OSError as error:
            raise RunError(f"{error}. The last checkpoint is intact, and --resume continues from it.") from error
        finally:
            for callback in self.launch.callbacks:
                callback.on_end(result)

    def _set_up(self) -> None:
        launch, threads = self.launch, self.launch.threads
        if launch.out and launch.resume and (launch.out / RUN).exists():
            check_same_settings(launch.out, self.settings, self.seed)
            threads = threads or read_json(launch.out / RUN)["threads"]  # sums depend on how they are divided
        with blaming_users_code():
            self.trainer = self._stack.enter_context(Trainer(self.params, self.seed, launch.device, threads))
        self.path = launch.out or new_run_path(self.params.name or "run")
        self.directory = self._stack.enter_context(RunDirectory(self.path, launch.resume))
        self.checkpoints = CheckpointFolder(self.path)

    def _earlier_result(self) -> dict[str, Any] | None:
        if not (self.path / RESULT).exists():
            return None
        before = read_json(self.path / PARAMETERS)["schedule_params"]["improve_steps"]["num_steps"]
        if self.params.schedule_params.improve_steps.num_steps > before:
            return None
        self.say(f"{self.path} is already finished. A larger --steps extends it.")
        return read_json(self.path / RESULT)

    def _start(self) -> None:
        trainer = self.trainer
        checkpoint = self.checkpoints.newest_sound("step", (POLICY, TRAINING), self.say)
        if self.params.vis_params.print_networks_summary:
            self.say(trainer.policy.describe())
        if not self.launch.eager:
            trainer.compile(self.say)
        if checkpoint is None:
            trainer.begin()
        else:
            notes = checkpoint.notes
            checkpoint.load_policy(trainer.policy)
            restarted = trainer.restore(notes["trainer"], checkpoint.arrays(TRAINING))
            self.rows, self.best, self.seconds = notes["rows"], notes["best"], notes["seconds"]
            self._saved_at = self._steps()
            self.say(f"Resuming at step {self._steps():,}.")
            if restarted:
                self.say(f"The resume is not exact: the episodes of the environments {restarted} had to restart.")
        self._describe_in_files()
        for callback in self.launch.callbacks:
            callback.on_start(self)

    def _describe_in_files(self) -> None:
        trainer, preset = self.trainer, self.launch.preset
        if not (self.path / RUN).exists():
            facts = {"format": FORMAT, "name": self.params.name or "run", "level": self.params.env_params.level}
            facts |= {"seed": self.seed, "device": trainer.device.type, "threads": trainer.threads}
            facts["versions"] = {name: version(name) for name in ("coach_lite", "torch", "gymnasium", "numpy")}
            facts |= {"graph": trainer.policy.describe(), "spaces": spaces_to_json(trainer.policy.spaces)}
            self.directory.write_json(RUN, facts)
        if preset and not (self.path / preset.name).exists():
            shutil.copyfile(preset, self.path / preset.name)
        (self.path / RESULT).unlink(missing_ok=True)
        self.directory.write_json(PARAMETERS, self.settings)
        self.directory.write_metrics(self.rows)
        for kind in ("step", "best"):  # what lies beyond a resumed checkpoint belongs to a future that was lost
            newest = self.checkpoints.named(kind, self._steps())
            self.checkpoints.prune(kind, lambda _, path: path <= newest)  # noqa: B023

    def _steps(self) -> int:
        return self.trainer.counters.totals()["steps"]

    def _train(self) -> None:
        trainer, schedule, counters = self.trainer, self.params.schedule_params, self.trainer.counters
        rollout = trainer.agent.playing_period.num_steps if trainer.agent.on_policy else 1
        row_period = -(-self.params.vis_params.steps_between_metrics // rollout) * rollout
        rows = Interval(EnvironmentSteps(num_steps=row_period), counters)
        period = schedule.steps_between_evaluation_periods if schedule.evaluation_steps.num_steps else None
        evaluations = Interval(period, counters) if period else None
        wait = self.params.checkpoint_params.checkpoint_save_secs
        next_save, stop = float("inf") if wait is None else self.seconds + wait, False
        with self._deferring_signals():
            while not (stop or trainer.finished or self._signal):
                began, evaluate_now, log_now = time.perf_counter(), 0, 0
                deadline = began + next_save - self.seconds
                while True:
                    trainer.step()
                    if not counters.heating_up:
                        evaluate_now, log_now = evaluations.due() if evaluations else 0, rows.due()
                    if evaluate_now or log_now or self._signal or trainer.finished or time.perf_counter() > deadline:
                        break
                row = trainer.metrics() if evaluate_now or log_now else None
                self.seconds += time.perf_counter() - began
                if row:
                    stop = self._log(row | (self._evaluate_in_training() if evaluate_now else {}))
                if wait is not None and self.seconds >= next_save:
                    next_save = self.seconds + max(wait, self._save() * _TRAINING_TIME_PER_SAVING_TIME)
            self._save()
        if self._signal:
            raise RunError(f"stopped at step {self._steps():,} and saved. Continue with --out {self.path} --resume.")

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM wait for the end of the step, so that it can be saved. A second one does not wait."""

        def defer(number: int, frame: object) -> None:
            self._signal = number
            signal.signal(number, before[signal.Signals(number)])

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.getsignal(number) for number in numbers}
        try:
            for number in numbers:
                signal.signal(number, defer)
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _log(self, row: Row) -> bool:
        last = self.rows[-1] if self.rows else {"steps": 0, "seconds": 0.0}
        speed = (row["steps"] - last["steps"]) / max(self.seconds - last["seconds"], 1e-9)
        self.rows.append(row | {"seconds": self.seconds, "steps_per_second": speed})
        self.directory.append_metrics(self.rows)
        return any([callback.on_metrics(dict(self.rows[-1])) for callback in self.launch.callbacks])  # noqa: C419

    def _evaluate(self, length: EnvironmentEpisodes | EnvironmentSteps, sequence: np.random.SeedSequence) -> Evaluation:
        schedule = self.params.schedule_params
        count = min(schedule.num_evaluation_envs, length.num_steps)
        if self._evaluation_environments is None or self._evaluation_environments.num_envs != count:
            with apart(sequence, self.trainer.device):
                self._evaluation_environments = self._stack.enter_context(self.params.env_params.build(sequence, count))
        cap = schedule.max_evaluation_episode_steps
        evaluation = evaluate(self.trainer.policy, self._evaluation_environments, length, sequence, cap)
        if evaluation.capped:
            self.say(f"{evaluation.capped} evaluation episodes were cut off at max_evaluation_episode_steps, {cap:,}.")
        return evaluation

    def _evaluate_in_training(self) -> Row:
        steps = self._steps()
        length = self.params.schedule_params.evaluation_steps
        metrics = self._evaluate(length, stream(self.seed, Stream.EVALUATION, steps)).metrics()
        if self.best is None or metrics["evaluation_return"] >= self.best["evaluation_return"]:
            self.best = {"steps": steps, "evaluation_return": metrics["evaluation_return"]}
            write_checkpoint(self.checkpoints.named("best", steps), self.best, self.trainer.policy)
            self.checkpoints.prune("best", lambda rank, _: rank == 0)
        return metrics

    def _save(self) -> float:
        """Write a checkpoint unless this step has one, and return the seconds that it took."""
        began = time.perf_counter()
        if self._saved_at != self._steps():
            state, arrays = self.trainer.state()
            notes = {"trainer": state, "rows": self.rows, "best": self.best, "seconds": self.seconds}
            write_checkpoint(self.checkpoints.named("step", self._steps()), notes, self.trainer.policy, arrays)
            self.checkpoints.prune("step", lambda rank, _: rank < self.params.checkpoint_params.checkpoints_to_keep)
            self._saved_at = self._steps()
        return time.perf_counter() - began

    def _finish(self) -> dict[str, Any]:
        episodes = EnvironmentEpisodes(num_steps=self.params.schedule_params.final_evaluation_episodes)
        final = Evaluation([], 0)
        if episodes.num_steps:
            final = self._evaluate(episodes, stream(self.seed, Stream.FINAL_EVALUATION))
        earlier = self.rows.pop() if self.rows and self.rows[-1]["steps"] == self._steps() else {}
        self.directory.write_metrics(self.rows)
        self._log(earlier | self.trainer.metrics() | final.metrics())
        if not self.trainer.counters.updates:
            self.say("The run ended before its first update, so the policy is untrained. Give it more steps.")
        result = {
            **self.trainer.counters.totals(),
            "seconds": self.seconds,
            "steps_per_second": self._steps() / max(self.seconds, 1e-9),
            "evaluation_return": float(np.mean(final.returns)) if final.returns else None,
            "evaluation_std": float(np.std(final.returns)) if final.returns else None,
            "evaluation_episodes": len(final.returns),
            "capped_episodes": final.capped,
            "best": self.best,
        }
        self.directory.write_json(RESULT, result)
        return result
