"""Checkpoints: folders of safetensors and JSON, with checksums, that appear whole or not at all."""

import hashlib
import json
import re
import shutil
import tempfile
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor

from ..acting.policy import Policy
from ..errors import InputError, RunError
from ..loop.learner import Learner
from ..loop.role import SOLE, unit_prefix
from ..off_policy_evaluation.estimates import score_of
from ..schedules import Scheduled
from ..steering.holders import Holders
from ..system.files import flush, move
from .optimizer_state import fit_learner
from .policy_weights import read_weights, separate_what_differs, write_weights
from .run_directory import FORMAT, METRICS, RESULT, check_format

MANIFEST, NOTES, POLICY, TRAINING = "manifest.json", "state.json", "policy.safetensors", "training.safetensors"
CHANGED_SETTINGS = "changed_settings"
_REPLACED = ".replaced"


def _policy_file(unit: str) -> str:
    return POLICY if unit == SOLE else f"policy.{unit}.safetensors"


class DamagedCheckpointError(InputError):
    """A checkpoint whose files are missing, truncated or altered."""


class Checkpoint:
    """A checkpoint on disk. Each file is checked when it is first asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            version, self.checksums = int(manifest["format"]), dict(manifest["sha256"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DamagedCheckpointError(f"the checkpoint {path} is damaged: cannot read {MANIFEST}.") from error
        check_format(path, version)
        self._verified: set[str] = set()
        self.notes: dict[str, Any] = json.loads(self.file(NOTES).read_bytes())
        self._scheduled: dict[str, float] = self.notes.pop("scheduled")
        self._frozen: list[str] | None = self.notes.pop("frozen", None)
        self.changed_settings: dict[str, Any] = self.notes.pop(CHANGED_SETTINGS, {})
        """By path, the `value` that a callback gave to a setting, and the present number in each of its `holders`."""

    def file(self, name: str) -> Path:
        """The path of one of its files, once that has passed its checksum."""
        path = self.path / name
        if name not in self._verified and not (path.is_file() and _checksum(path) == self.checksums.get(name)):
            raise DamagedCheckpointError(f"the checkpoint {self.path} is damaged: {name} fails its checksum.")
        self._verified.add(name)
        return path

    def arrays(self, name: str) -> Mapping[str, np.ndarray]:
        """The arrays in one of its files, by name."""
        return _LazyArrays(self.file(name))

    @property
    def units(self) -> list[str]:
        """The names of the learning units whose policies it holds."""
        files = (re.fullmatch(r"policy\.(.+)\.safetensors", name) for name in self.checksums)
        return [file[1] for file in files if file] or [SOLE]

    def weights(self, unit: str = SOLE) -> dict[str, Tensor]:
        """The state dict of a unit's policy."""
        return read_weights(self.file(_policy_file(unit)))

    def training_state(self, learners: Mapping[str, Learner]) -> Mapping[str, np.ndarray]:
        """The arrays that a trainer restores. Each learner is first given a state for each weight that has one here."""
        saved = self.arrays(TRAINING)
        places = {unit: "learner/" if unit == SOLE else f"units/{unit}/learner/" for unit in learners}
        migrated = [fit_learner(learner, saved, places[unit]) for unit, learner in learners.items()]
        return ChainMap(*migrated, saved)  # type: ignore[arg-type]

    def load_policy(self, policy: Policy, unit: str = SOLE) -> None:
        """Give the policy the saved weights, frozen as they were, and the values of its schedules and settings."""
        fix = "Use the settings and components that it was trained with."
        saved, prefix = self.weights(unit), unit_prefix(unit)
        separate_what_differs(policy, saved)
        try:
            policy.load_state_dict(saved)
        except RuntimeError as error:
            raise InputError(f"the weights in {self.path} do not fit the policy. {fix}\n{error}") from error
        if self._frozen is not None:
            frozen = set(self._frozen)
            for name, weight in policy.agent.online.named_parameters():
                weight.requires_grad_(prefix + name not in frozen)
        for name, part in _schedules(policy).items():
            if prefix + name in self._scheduled:
                part.tensor.fill_(self._scheduled[prefix + name])
        numbers = {
            name.removeprefix(prefix): number
            for change in self.changed_settings.values()
            for name, number in change["holders"].items()
            if name.startswith(f"{prefix}policy.") and number is not None
        }
        try:
            Holders(policy=policy).assign(numbers)
        except AttributeError as error:
            raise InputError(f"the settings changed in {self.path} do not fit the policy. {fix}\n{error}") from error


def _schedules(policy: Policy) -> dict[str, Scheduled]:
    return {name: part for name, part in policy.named_modules() if isinstance(part, Scheduled) and not part.constant}


class _LazyArrays(Mapping[str, np.ndarray]):
    """Views of the mapped file, so that loading a large replay memory does not hold it twice."""

    def __init__(self, path: Path) -> None:
        self.file = safe_open(path, "pt")  # the NumPy reader copies
        self.names = set(self.file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        return self.file.get_tensor(name).numpy()

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.file.keys())

    def __len__(self) -> int:
        return len(self.file.keys())


def write_checkpoint(
    path: Path, notes: dict[str, Any], policies: Mapping[str, Policy], training: dict[str, np.ndarray] | None = None
) -> None:
    """Write each unit's policy, and what else a run needs in order to resume if `training` is given."""
    notes = notes | {"frozen": [], "scheduled": {}}
    for unit, policy in policies.items():
        prefix, weights = unit_prefix(unit), policy.agent.online.named_parameters()
        notes["frozen"] += [prefix + name for name, weight in weights if not weight.requires_grad]
        notes["scheduled"] |= {prefix + name: float(part.tensor) for name, part in _schedules(policy).items()}
    partial = path.with_name(f".{path.name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        (partial / NOTES).write_text(json.dumps(notes, default=np.generic.item))
        for unit, policy in policies.items():
            write_weights(policy, partial / _policy_file(unit))
        if training is not None:
            save_file({key: np.asarray(array, order="C") for key, array in training.items()}, partial / TRAINING)
        for file in partial.glob("*.safetensors"):
            shutil.copymode(partial / NOTES, file)  # safetensors makes files that only their owner reads
        checksums = {file.name: _checksum(file) for file in sorted(partial.iterdir())}
        (partial / MANIFEST).write_text(json.dumps({"format": FORMAT, "sha256": checksums}, indent=2), newline="")
        for file in (*partial.iterdir(), partial):
            flush(file)
        replaced = path.with_name(f".{path.name}{_REPLACED}")
        if path.exists():  # renamed rather than deleted, so that a kill at any moment leaves one of the two
            shutil.rmtree(replaced, ignore_errors=True)
            move(path, replaced)
        move(partial, path)
        flush(path.parent)
        shutil.rmtree(replaced, ignore_errors=True)
    except (OSError, SafetensorError) as error:
        shutil.rmtree(partial, ignore_errors=True)
        fix = "Earlier checkpoints are intact. Make room, and continue with --resume."
        raise RunError(f"cannot write the checkpoint {path}: {error}. {fix}") from error


class CheckpointFolder:
    """A run's checkpoints: `step_N` holds everything, and `best_N` only the policy with the best evaluation."""

    def __init__(self, run: Path) -> None:
        self.path = run / "checkpoints"

    def named(self, kind: str, steps: int) -> Path:
        """Where the checkpoint of this kind, "step" or "best", lies after so many steps."""
        return self.path / f"{kind}_{steps:012d}"

    def newest_first(self, kind: str) -> list[Path]:
        """The checkpoints of this kind."""
        return sorted(self.path.glob(f"{kind}_{'[0-9]' * 12}"), reverse=True)

    def choose(self, which: str) -> Checkpoint:
        """The checkpoint "last", "best", or one by its name. No other ever stands in for a damaged one."""
        names = [path.name for kind in ("step", "best") for path in self.newest_first(kind)]
        if which == "best" and (best := self.newest_first("best")):
            return max(map(Checkpoint, best), key=_merit)
        if which == "last" and (steps := self.newest_first("step")):
            return Checkpoint(steps[0])
        if which in names:
            return Checkpoint(self.path / which)
        if not names:
            raise InputError(f"{self.path.parent} has no checkpoint yet. Wait for one, or stop the run with Ctrl-C.")
        cause = " Only a run that evaluates during training keeps one." * (which == "best")
        raise InputError(f"{self.path.parent} has no checkpoint {which!r}.{cause} Choose from: {', '.join(names)}.")

    def newest_sound(self, say: Callable[[str], None]) -> Checkpoint | None:
        """The newest that a run can resume at, or None if there is none at all. Nothing on disk is lost."""
        for replaced in self.path.glob(f".*{_REPLACED}"):  # a kill came before its successor took its place
            if not (path := self.path / replaced.stem.removeprefix(".")).exists():
                move(replaced, path)
        paths = self.newest_first("step")
        for path in paths:
            if checkpoint := _if_sound(path, (TRAINING,), say):
                return checkpoint
        if paths:
            raise InputError(f"no checkpoint in {self.path} is whole. Restore one, or start a new run.")
        return None

    def fall_back_to(self, checkpoint: Checkpoint, say: Callable[[str], None]) -> None:
        """Set the newer, damaged checkpoints aside, with the metrics and result that training will now replace."""
        for path in self.newest_first("step"):
            if path > checkpoint.path:
                aside = self._set_aside(path, say)
                for file in (self.path.parent / name for name in (METRICS, RESULT)):
                    if file.exists():
                        shutil.copy(file, aside)

    def recover_best(self, say: Callable[[str], None]) -> Checkpoint | None:
        """The best policy so far. A kill may have left its predecessor too."""
        found = {path: _if_sound(path, (), say) for path in self.newest_first("best")}
        for path in [path for path, checkpoint in found.items() if checkpoint is None]:
            self._set_aside(path, say)
        best = max(filter(None, found.values()), key=_merit, default=None)
        self.keep_only("best", [best.path] if best else [])
        return best

    def _set_aside(self, path: Path, say: Callable[[str], None]) -> Path:
        aside = Path(tempfile.mkdtemp(prefix=f"damaged_{path.name}_", dir=self.path))
        aside.rmdir()  # only its unused name is needed
        move(path, aside)
        say(f"The damaged checkpoint is kept as {aside}.")
        return aside

    def keep_only(self, kind: str, kept: Collection[Path]) -> None:
        """Delete the others of this kind. Renaming comes first, so none is ever half there."""
        for path in self.newest_first(kind):
            if path not in kept:
                shutil.rmtree(discarded := path.with_name(f".{path.name}.discarded"), ignore_errors=True)
                with suppress(PermissionError):  # on Windows, one that is being read stays until the next time
                    path.rename(discarded)
        for leftover in self.path.glob(f".{kind}_*"):
            shutil.rmtree(leftover, ignore_errors=True)


def _if_sound(path: Path, files: tuple[str, ...], say: Callable[[str], None]) -> Checkpoint | None:
    """The checkpoint, if its policies and these further files pass their checksums."""
    try:
        checkpoint = Checkpoint(path)
        for name in (*map(_policy_file, checkpoint.units), *files):
            checkpoint.file(name)
    except DamagedCheckpointError as error:
        say(f"Passing over a checkpoint: {error}")
        return None
    return checkpoint


def _merit(best: Checkpoint) -> tuple[float, int]:
    return score_of(best.notes) or 0.0, best.notes["steps"]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
