"""What is asked of a run's process. Presets are loaded only there, each on its own."""

import hashlib
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, RunError
from ..overrides import parse_value
from ..references import load_file
from ..runs.presets import load_preset
from ..secrets import known
from ..storage.run_directory import FAILURE, RESULT, RUN, read_json, write_json

if TYPE_CHECKING:
    from ..runs.graph_manager import GraphManager


@dataclass(frozen=True)
class Variant:
    """A preset with changes: all that the seeds of one method on one level share."""

    preset: Path | None
    settings: dict[str, str] = field(default_factory=dict)
    level: str | None = None
    steps: int | None = None
    device: str = "cpu"
    eager: bool = False
    pickled: bytes | None = None
    """A graph manager that was given as an object. The preset then only supplies its classes."""
    accept_code_changes: bool = False
    secrets: dict[str, known.Entry] = field(default_factory=lambda: dict(known.entries), repr=False)
    """Those that the caller knew, which the run's process could not tell from their looks."""
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables from which the preset reads secrets."""

    def manager(self) -> "GraphManager":
        """Load the preset, which executes the user's code, and apply the changes."""
        known.entries.update(self.secrets)
        os.environ.update(self.environment)
        if self.pickled:
            if self.preset:
                load_file(self.preset)
            try:
                manager = pickle.loads(self.pickled)
            except (ImportError, AttributeError) as error:
                raise InputError(f"a run cannot import a class: {error}. Define it in a preset file.") from error
            manager._preset = self.preset
        else:
            manager = load_preset(str(self.preset))
        settings = {path: parse_value(text) for path, text in self.settings.items()}
        if settings.get("env_params.num_workers") or settings.get("num_workers"):
            raise InputError("env_params.num_workers: each of many runs has one core, and no workers. Leave it out.")
        manager = manager.override(settings, self.level, self.steps)
        if "num_workers" in type(manager.env_params).model_fields:  # the other cores have runs of their own
            manager = manager.override({"env_params.num_workers": 0})
        if hasattr(manager.evaluation_env_params, "num_workers"):
            manager = manager.override({"evaluation_env_params.num_workers": 0})
        return manager


@dataclass(frozen=True)
class Job:
    """One run to train: a variant with a seed and a folder."""

    variant: Variant
    seed: int
    out: Path
    files: dict[str, bytes]
    """The preset and the files beside it that it uses, by relative path, as they were when it was checked."""
    label: str | None = None
    is_remote: bool = False
    """Whether the run's files must be sent back, because `out` is on another machine."""

    @property
    def code(self) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if name.endswith(".py")}

    def check_unchanged(self) -> None:
        """Each run loads the preset anew, so an edit would put two methods under one name."""
        for name, content in self.code.items():
            file = Path(str(self.variant.preset)).parent / name
            if not file.is_file() or file.read_bytes() != content:
                raise RunError(f"{file} has changed since the first runs started. Undo that, or use another --out.")

    def note_failure(self, cause: str) -> None:
        """Write failure.json for a run that could not, as when its process was killed."""
        from ..storage.checkpoints import CheckpointFolder

        if (self.out / RUN).exists() and not any((self.out / name).exists() for name in (RESULT, FAILURE)):
            saved = CheckpointFolder(self.out).newest_first("step")
            steps = int(saved[0].name.rpartition("_")[2]) if saved else 0
            write_json(self.out / FAILURE, {"kind": "error", "cause": cause, "steps": steps})

    def stamp(self) -> bool:
        """Add the label and a checksum of the code to run.json. False if the run began with other code."""
        facts = read_json(self.out / RUN)
        source = b"".join(self.code.values()).replace(b"\r\n", b"\n")  # as git changes them among systems
        checksum = {"code": hashlib.sha256(source).hexdigest()} if self.code else {}
        stamped = checksum | facts | ({"label": self.label} if self.label else {})
        if stamped != facts:
            write_json(self.out / RUN, stamped)
        return checksum.items() <= stamped.items()
