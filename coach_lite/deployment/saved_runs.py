"""Opens a run directory as data. Whatever code it needs must be asked for by the user, through a preset."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import torch

from ..acting.policy import Policy
from ..acting.trained_policies import any_policy
from ..acting.trained_policy import RunOrPolicy, TrainedPolicy, folder_of
from ..errors import InputError
from ..parameters import TAG, Parameters, as_json
from ..provenance.fingerprint import ENVIRONMENT, POLICY, UNCALLED, Digests, UsersCode, changes
from ..provenance.values import Values
from ..references import resolve
from ..runs.graph_manager import GraphManager
from ..runs.presets import load_preset
from ..secrets.messages import redacting_errors
from ..secrets.settings import filled_from_environment, hidden
from ..storage.checkpoints import CheckpointFolder
from ..storage.code_changes import changed_values, check_same_policy, earlier_fingerprint
from ..storage.run_directory import PARAMETERS
from ..storage.stored_run import StoredRun, texts_in
from ..system.console import quoted
from .restored_policy import restored_policies, restored_policy

_LIBRARY_GAME = re.compile(
    r"(mpe2|pettingzoo\.[a-z]+)\.[a-z]\w*_v\d+:(parallel_|raw_)?env|coach_lite\.environments\.tasks\.foraging:Foraging"
)
Preset = str | Path | GraphManager | None
_HARMLESS = re.compile(r"(coach_lite\.environments\.tasks\.[a-z]\w*|gymnasium\.wrappers(\.[a-z]\w*)?):[A-Z]\w*")


class SavedRun:
    """`preset` vouches for the code that it names. The run's own folder, given as the preset, vouches for all of it."""

    def __init__(self, run: RunOrPolicy, checkpoint: str, preset: Preset) -> None:
        if isinstance(run := any_policy(run), TrainedPolicy):
            checkpoint = run.saved_checkpoint().name if checkpoint == "last" else checkpoint
            preset = run.preset if preset is None else preset
        self._run = StoredRun(folder_of(run))
        self.given_preset = preset
        self.path, self.facts = self._run.path, self._run.facts
        self._preset: Path | None = None
        self._unvouched: set[str] = set()
        self._donor: GraphManager | None = None
        if self._run.means_kept_code(preset):
            self._preset = self._run.open_kept_code().preset
        with self.own_code():
            if self._run.kept:
                self._run.execute_kept_code()
            else:
                self._read_preset(preset)
            self.params = self._read_settings()
            if self._donor:
                self.params.take_objects(self._donor)
            for location, learner in self.params.learners().items():
                if replay := learner.replay_settings():  # a policy needs no data, so what the run names is never opened
                    replay.load_memory_from_file_path = None
                self.require_trust(learner)
                self._run.require_whole(learner, location)
            code = UsersCode(self.params.only_learners(), self._preset, [self.params.agents_setting])
            before = earlier_fingerprint(self.path, self.facts, code)
            check_same_policy(self.path, before, code)
            self._check_values(before, code)
            self._run.require_secrets_in_code(code.reach(POLICY).secrets())
        self.checkpoint = CheckpointFolder(self.path).choose(checkpoint)

    @contextmanager
    def own_code(self) -> Iterator[None]:
        """Whatever is made from the run's settings must be made within this block."""
        with redacting_errors(), self._run.own_code():
            yield

    @contextmanager
    def own_threads(self) -> Iterator[None]:
        """Use no more threads than training did. On a busy machine, more make a small policy many times slower."""
        available = torch.get_num_threads()
        torch.set_num_threads(max(1, min(self.facts["threads"], available)))
        try:
            yield
        finally:
            torch.set_num_threads(available)

    def _read_preset(self, preset: Preset) -> None:
        vouched: set[str] = set()
        if preset is not None:
            try:
                manager = preset if isinstance(preset, GraphManager) else load_preset(preset)
            except InputError as error:
                error.add_note(f"The preset could not be loaded.{self._kept_code_advice()}")
                raise
            self._run.take_from(manager)
            self._donor = manager
            self._preset, vouched = manager._preset, set(_import_strings(as_json(manager)))
        else:  # any custom classes are loaded already, and their preset may have altered what they use
            self._preset = self._run.loaded_preset()
        named = list(_import_strings(self._run.tree))
        self._unvouched = set(filled_from_environment(named, trusted=False)) - vouched

    def _read_settings(self) -> GraphManager:
        tree = filled_from_environment(self._run.tree, trusted=bool(self._run.kept))
        try:
            return GraphManager.from_stored(tree)
        except InputError as error:
            if tags := [text for key, text in texts_in(tree) if key == TAG and ":" in text and text in str(error)]:
                raise self._needs_preset(f"the class {tags[0]!r}") from error
            fix = "If a later version of coach_lite wrote it, upgrade."
            raise InputError(f"cannot use {self.path / PARAMETERS}: {error}\n{fix}") from error

    def require_trust(self, params: Parameters, given: Any = None) -> None:
        """Refuse the code that the stored settings name in `params`, unless the preset or `given` names it too."""
        unvouched = self._unvouched - set(_import_strings(given))
        for name in _import_strings(as_json(params)):
            if name in unvouched and not _is_harmless(name):
                again = " If the run was given it by --level or --set, give that again."
                if name == getattr(params, "level", None) and name.startswith("__main__:"):
                    again += f" In Python, that is level={name.rpartition(':')[2]}."
                raise self._needs_preset(repr(name), again)

    def playing_in(self, setting: str) -> GraphManager:
        """The run's settings with this one of its environments as `env_params`, and no other."""
        params = self.params.revalidated()
        if params.lacks_objects() and self._run.kept and self._preset:
            params.take_objects(load_preset(self._preset))
        params.env_params, params.evaluation_env_params = getattr(params, setting), None
        return params

    def check_environment(self, params: GraphManager, given: Any = None, setting: str = "env_params") -> list[str]:
        """Refuse an untrusted or incomplete environment. Names and returns its changes from the run's `setting`."""
        self.require_trust(params.env_params, given)
        self._run.require_whole(params.env_params, "env_params")
        hidden(as_json(params.env_params))
        code = UsersCode(params.model_copy(update={setting: params.env_params}), self._preset, [setting])
        self._run.require_secrets_in_code(code.reach(ENVIRONMENT).secrets())
        before = earlier_fingerprint(self.path, self.facts, code)
        trained, now = as_json(getattr(self.params, setting)), as_json(params.env_params)
        is_other = any(trained.get(name) != now.get(name) for name in ("level", "wrappers"))
        is_other |= self.params.evaluation_env_params is not None  # the fingerprint covers both environments
        changed = changes(before.get(ENVIRONMENT, {}), code.digests(ENVIRONMENT), is_other) if before else []
        if changed:
            notice = f"The environment's code has changed since {self.path} was trained:{code.describe(changed)}"
            print(notice, self._kept_code_advice().strip(), sep="\n", file=sys.stderr)
        elif changed := changed_values(self.path, before, code):
            notice = f"The environment now reads other values than when {self.path} was trained:"
            if any(map(code.is_given, changed)):
                notice = f"This is not the environment that {self.path} had. These differ:"
            print(notice + code.describe(changed), file=sys.stderr)
        return changed

    def _check_values(self, before: dict[str, Digests] | None, code: UsersCode) -> None:
        """Refuse a policy that reads other values. Those that only learning reads do not matter."""
        read = Values(code.reach(POLICY), code.reach(UNCALLED)).digests()
        if changed := [name for name in changed_values(self.path, before, code) if name in read]:
            raise InputError(
                f"the policy of {self.path} now reads other values than it was trained with, so its weights would mean"
                f" something else:{code.describe(changed)}\nThey may come from a file, an environment variable or the"
                " script that started it. Give the earlier values again."
            )

    def _needs_preset(self, what: str, more: str = "") -> InputError:
        if self.given_preset is not None:
            more += " The preset that was given does not name it, as happens when its file has been renamed."
        return InputError(
            f"{self.path} uses {what}, and opening a run executes none of its code. If you trust the preset that"
            f" names it, give that with --preset FILE, or preset= in Python.{more}{self._kept_code_advice()}"
        )

    def _kept_code_advice(self) -> str:
        if self._run.kept or not self._run.index.files:
            return ""
        return f" To execute the code that the run has kept, give its folder: --preset {quoted(self.path)}."

    def policy(self, agent: str | None = None) -> Policy:
        """The checkpoint's policy, or that of one of its agents, on the CPU. It needs no environment."""
        with self.own_code():
            return restored_policy(self.params, self.path, self.facts, self.checkpoint, agent)

    def policies(self) -> dict[str, Policy]:
        """The policy of each learning unit, by the unit's name."""
        with self.own_code():
            return restored_policies(self.params, self.path, self.facts, self.checkpoint)


def _import_strings(tree: Any) -> Iterator[str]:
    """Every text that could name code. All such names have a colon, in whichever setting they stand."""
    return (text for key, text in texts_in(tree) if ":" in text and not (key == TAG and _is_loaded_class(text)))


def _is_loaded_class(tag: str) -> bool:
    try:
        return bool(Parameters.subclass(tag))
    except InputError:
        return False


def _is_harmless(name: str) -> bool:
    """Whether it is a bundled task, a game of PettingZoo or MPE, or a wrapper of Gymnasium's that writes no files."""
    if _LIBRARY_GAME.fullmatch(name):
        return True
    if not _HARMLESS.fullmatch(name):
        return False
    found = resolve(name)
    return isinstance(found, type) and issubclass(found, gymnasium.Env) and not found.__module__.endswith("rendering")
