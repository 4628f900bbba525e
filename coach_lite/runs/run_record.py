"""What a run's folder says about the run: its facts, its settings, its code, and how it ended."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from ..acting.policy import describe_policies
from ..errors import InputError
from ..loop.settings import RunParameters
from ..loop.trainer import Trainer
from ..parameters import as_json
from ..provenance.fingerprint import UsersCode
from ..provenance.kept_code import read_index
from ..provenance.source_copy import CODE, SourceCopy
from ..secrets.messages import redacted
from ..secrets.settings import hidden
from ..secrets.source import without_secrets
from ..storage import run_directory as files
from ..storage.checkpoints import Checkpoint, CheckpointFolder
from ..storage.code_changes import (
    changed_values,
    check_same_code,
    earlier_fingerprint,
    note_values_left,
    training_changes,
)
from ..storage.policy_facts import policy_facts
from ..storage.resume_checks import PLATFORM, check_length, check_same_run, doubtful_secrets
from ..storage.run_directory import FAILURE, PARAMETERS, RESULT, RUN
from .launch import Launch


class RunRecord(ExitStack):
    """Holds the folder's lock from `claim` or `reopen` until it is closed."""

    def __init__(self, params: RunParameters, launch: Launch, say: Callable[[str], None]) -> None:
        super().__init__()
        self.params, self.launch, self.say = params, launch, say
        self.seed, self.threads = int(launch.seed or 0), launch.threads
        hidden(settings := as_json(params))  # the settings may show that a text in the code is secret, and the reverse
        self._code = UsersCode(params, launch.preset)
        self._copy = SourceCopy(self._code)
        self._settings = hidden(settings)
        self._changed_code: list[str] = []

    def claim(self, path: Path, resume: bool) -> None:
        """Lock the folder, and refuse it if it holds anything that the run would overwrite."""
        self.enter_context(files.locked(path))
        files.check_unused(path, resume)  # again: another process may have come and gone since the first look
        self.given_path = path
        """The folder as the user named it, for messages."""
        self.path = path.absolute()  # an environment or a callback may change the working directory
        self.checkpoints = CheckpointFolder(self.path)

    def reopen(self, path: Path) -> Checkpoint | None:
        """Claim an existing run, check that this launch continues it, and find where."""
        self.claim(path, self.launch.resume)
        facts, checkpoint = files.read_facts(path), self.checkpoints.newest_sound(self.say)
        if self.launch.seed is None:
            self.seed = facts["seed"]
        if checkpoint or (path / PARAMETERS).exists():  # otherwise it was killed while writing its first files
            now: dict[str, Any] = {"seed": self.seed}
            if self.launch.start_from or not checkpoint:
                now["start_from"] = self.launch.start_from and self.launch.start_from.as_posix()
            check_same_run(path, self.params, {name: facts.get(name) for name in now}, now)
            self._settings = hidden(as_json(self.params))
            for line in doubtful_secrets(files.read_json(path / PARAMETERS), self._settings):
                self.say(line)
            if checkpoint or (path / RESULT).exists():
                self._changed_code = check_same_code(path, facts, self._code, self.launch.accept_code_changes)
            elif before := earlier_fingerprint(path, facts, self._code):  # it starts again, so nothing is mixed
                self._changed_code = training_changes(before, self._code) or changed_values(path, before, self._code)
        if checkpoint:
            check_length(path, self.params, checkpoint.notes)
            if checkpoint.notes[PLATFORM]["device"] == "cpu":  # sums depend on how they are divided among threads
                self.threads = self.threads or checkpoint.notes[PLATFORM]["threads"]
        return checkpoint

    def earlier_result(self, checkpoint: Checkpoint | None) -> dict[str, Any] | None:
        """The stored result, if the run is finished and is not being extended."""
        if not (self.path / RESULT).exists():
            return None
        result, stored = (files.read_json(self.path / name) for name in (RESULT, PARAMETERS))
        longer = (
            self.params.schedule_params.improve_steps.num_steps
            > stored["schedule_params"]["improve_steps"]["num_steps"]
        )
        if longer and not checkpoint:
            raise InputError(f"{self.given_path} has lost its checkpoints, so it cannot be extended. Start a new run.")
        if longer or (checkpoint and checkpoint.path != self.checkpoints.named("step", result["steps"])):
            return None
        cause = f": a callback stopped it at step {result['steps']:,}" * result["stopped_early"]
        if self._changed_code:
            self.say(f"The result is that of the earlier code. Changed since:{self._code.describe(self._changed_code)}")
        self.say(f"{self.given_path} is already finished{cause}. A larger --steps extends it.")
        return result

    def write_start(self, trainer: Trainer, resumed: bool) -> None:
        """Write the run's facts, code and settings. A kill at any point leaves a folder that can be resumed."""
        self.callback(note_values_left, self.path, self._code)
        is_new = not (self.path / PARAMETERS).exists()
        earlier = {} if is_new else files.read_facts(self.path)
        facts = earlier | ({} if resumed else self._facts(trainer)) | {"format": files.FORMAT}
        facts |= {"options": self._options(earlier), "level": self._settings["env_params"]["level"]}
        copy = self._copy if self._changed_code or "source" not in earlier else None
        if copy:
            facts |= {"preset": self.launch.preset and self.launch.preset.name, "source": copy.index}
        aside = self._note_changed_code(facts, trainer) if resumed and self._changed_code else None
        if is_new:
            files.write_json(self.path / RUN, facts)
        if copy:
            self._keep_code(copy, aside, earlier)
        (self.path / RESULT).unlink(missing_ok=True)  # first, or it would pass for the result of the new length
        (self.path / FAILURE).unlink(missing_ok=True)
        files.write_json(self.path / PARAMETERS, self._settings)
        if not is_new:
            files.write_json(self.path / RUN, facts)

    def write_result(self, result: dict[str, Any]) -> None:
        """Write result.json, which marks the run as finished."""
        files.write_json(self.path / RESULT, result)

    def write_failure(self, kind: Literal["diverged", "error", "interrupted"], cause: str, steps: int) -> None:
        """Say why the run has no result. A resume removes the file."""
        files.write_json(self.path / FAILURE, {"kind": kind, "cause": redacted(cause), "steps": int(steps)})

    def _facts(self, trainer: Trainer) -> dict[str, Any]:
        source = self.launch.start_from
        facts = {"format": files.FORMAT, "name": self._settings["name"] or "run", "seed": self.seed}
        facts |= {"device": trainer.device.type, "threads": trainer.threads, "start_from": source and source.as_posix()}
        facts["versions"] = {name: version(name) for name in ("coach_lite", "torch", "gymnasium", "numpy")}
        return facts | policy_facts(trainer) | {"graph": redacted(describe_policies(trainer.policies))}

    def _options(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """What a resume from the folder repeats. It cannot make callbacks, so any that are gone are named."""
        launch, kinds = self.launch, map(type, self.launch.callbacks)
        callbacks = [kind.__name__ for kind in kinds if not kind.__module__.startswith("coach_lite.")]
        if gone := [name for name in earlier.get("options", {}).get("callbacks", ()) if name not in callbacks]:
            self.say(f"The run goes on without the callbacks that it had: {', '.join(gone)}.")
        return {"device": launch.device, "threads": launch.threads, "eager": launch.eager, "callbacks": callbacks}

    def _note_changed_code(self, facts: dict[str, Any], trainer: Trainer) -> str:
        """Add the accepted changes to the facts, and return the name under which the earlier code stays."""
        steps, notes = trainer.counters.totals()["steps"], facts.get("code_changes", [])
        aside = f"{CODE}_{len(notes) + 1}_until_step_{steps}"
        facts["code_changes"] = [*notes, {"steps": steps, "changed": self._changed_code, "earlier_code": aside}]
        self.say(f"From step {steps:,} on, the run uses changed code:{self._code.describe(self._changed_code)}")
        return aside

    def _keep_code(self, copy: SourceCopy, aside: str | None, earlier: dict[str, Any]) -> None:
        before = read_index(self.path, earlier)
        if before.fingerprint is None and before.preset and (old := self.path / Path(before.preset).name).is_file():
            files.write_atomically(old, content := without_secrets(old.read_bytes()))  # format 1 kept it whole
            if aside:
                (self.path / aside).mkdir(exist_ok=True)
                files.write_atomically(self.path / aside / old.name, content)
        copy.write(self.path, aside)
        if self._code.preset:
            files.write_atomically(self.path / self._code.preset.path.name, self._code.preset.content)
