"""Checkpoints: folders of safetensors and JSON, with checksums, that appear whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ..errors import InputError, RunError
from .policy import Policy
from .run_directory import FORMAT

MANIFEST, NOTES, POLICY, TRAINING = "manifest.json", "state.json", "policy.safetensors", "training.safetensors"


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
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, but this version reads up to {FORMAT}. Upgrade coach_lite.")
        self._verified: set[str] = set()
        self.notes: dict[str, Any] = json.loads(self.file(NOTES).read_bytes())

    def file(self, name: str) -> Path:
        path = self.path / name
        if name not in self._verified and not (path.is_file() and _checksum(path) == self.checksums.get(name)):
            raise DamagedCheckpointError(f"the checkpoint {self.path} is damaged: {name} fails its checksum.")
        self._verified.add(name)
        return path

    def arrays(self, name: str) -> Mapping[str, np.ndarray]:
        return _LazyArrays(self.file(name))

    def load_policy(self, policy: Policy) -> None:
        policy.load_state_dict({name: torch.from_numpy(array) for name, array in self.arrays(POLICY).items()})


class _LazyArrays(Mapping[str, np.ndarray]):
    """Reads one array at a time, so that loading a large replay memory does not hold all of it twice."""

    def __init__(self, path: Path) -> None:
        self.file = safe_open(path, "numpy")

    def __getitem__(self, name: str) -> np.ndarray:
        return self.file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.file.keys())

    def __len__(self) -> int:
        return len(self.file.keys())


def write_checkpoint(
    path: Path, notes: dict[str, Any], policy: Policy, training: dict[str, np.ndarray] | None = None
) -> None:
    weights = {name: tensor.numpy(force=True) for name, tensor in policy.state_dict().items()}
    partial = path.with_name(f".{path.name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        (partial / NOTES).write_text(json.dumps(notes))
        for name, arrays in ((POLICY, weights), (TRAINING, training)):
            if arrays is not None:
                save_file({key: np.asarray(array, order="C") for key, array in arrays.items()}, partial / name)
        checksums = {file.name: _checksum(file) for file in sorted(partial.iterdir())}
        (partial / MANIFEST).write_text(json.dumps({"format": FORMAT, "sha256": checksums}, indent=2))
        for file in (*partial.iterdir(), partial):
            _flush(file)
        shutil.rmtree(path, ignore_errors=True)  # a leftover from beyond the point that the run resumed at
        partial.rename(path)
        _flush(path.parent)
    except (OSError, SafetensorError) as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise RunError(f"cannot write the checkpoint {path}: {error}. Earlier checkpoints are intact.") from error


class CheckpointFolder:
    """A run's checkpoints: `step_N` holds everything, and `best_N` only the policy with the best evaluation."""

    def __init__(self, run: Path) -> None:
        self.path = run / "checkpoints"

    def named(self, kind: str, steps: int) -> Path:
        return self.path / f"{kind}_{steps:012d}"

    def newest_first(self, kind: str) -> list[Path]:
        return sorted(self.path.glob(f"{kind}_{'[0-9]' * 12}"), reverse=True)

    def newest_sound(self, kind: str, files: tuple[str, ...], say: Callable[[str], None]) -> Checkpoint | None:
        """The newest whose `files` are whole, or None if there is none at all. Damaged ones are reported."""
        damage = None
        for path in self.newest_first(kind):
            try:
                checkpoint = Checkpoint(path)
                for name in files:
                    checkpoint.file(name)
                return checkpoint
            except DamagedCheckpointError as error:
                damage = error
                say(f"Passing over a checkpoint: {error}")
        if damage:
            raise InputError(f"no checkpoint in {self.path} is whole. Restore one, or start a new run.") from damage
        return None

    def prune(self, kind: str, keep: Callable[[int, Path], bool]) -> None:
        """Delete those that `keep(rank, path)` rejects. Renaming comes first, so none is ever half there."""
        for rank, path in enumerate(self.newest_first(kind)):
            if not keep(rank, path):
                path.rename(path.with_name(f".{path.name}.discarded"))
        for leftover in self.path.glob(f".{kind}_*"):
            shutil.rmtree(leftover, ignore_errors=True)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
