"""What is asked of a run's process, and what it answers. Presets are loaded only there, each on its own."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import InputError
from ...loading import load_file
from ...training.overrides import parse_value
from ...training.run_directory import RUN, read_json, write_json
from ..presets import load_preset

if TYPE_CHECKING:
    from ...training.graph_manager import BasicRLGraphManager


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

    def manager(self) -> "BasicRLGraphManager":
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
        manager = manager.override(settings, self.level, self.steps)
        for name, on_one_core in (("num_workers", 0), ("num_threads", 1)):
            if name in type(manager.env_params).model_fields:
                setattr(manager.env_params, name, on_one_core)
        return manager


@dataclass(frozen=True)
class Job:
    variant: Variant
    seed: int
    out: Path
    files: dict[str, bytes]
    """The preset and the files beside it that it uses, by relative path, as they were when it was checked."""
    label: str | None = None
    mirrored: bool = False
    """Whether the run's files must be sent back, because `out` is on another machine."""


class Progress(NamedTuple):
    share: float
    """How much of the training is done. The first event comes once the steps are compiled."""
    row: dict[str, float]


class Finished(NamedTuple):
    result: dict[str, Any]


def write_label(run: Path, label: str | None) -> None:
    if label and (facts := read_json(run / RUN)).get("label") != label:
        write_json(run / RUN, facts | {"label": label})
