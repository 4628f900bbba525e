"""Carries a plan to a worker, together with the user's code that it refers to."""

import io
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any, Self

import cloudpickle

from ...references import load_file, loaded_files

_MAIN_GUARD = re.compile(rb"^if __name__ == .__main__.:", re.MULTILINE)


class _Pickler(cloudpickle.Pickler):
    """Notes the folder of each class and function that it meets. Those of a script or notebook go by value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.folders: set[Path] = set()

    def reducer_override(self, target: Any) -> Any:
        module = sys.modules.get(target.__module__) if isinstance(target, type | FunctionType) else None
        if file := getattr(module, "__file__", None):
            self.folders.add(Path(file).resolve().parent)
        return super().reducer_override(target)


@dataclass
class WorkerPayload:
    """All that a fresh interpreter needs to make its environments."""

    plan: bytes
    files: list[Path]
    """Executed first, since they may define, register or configure what the plan uses."""
    argv: list[str]

    @classmethod
    def pack(cls, plan: Any) -> Self:
        """Pickle the plan, and find the user's files that it needs."""
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        pickler.dump(plan)
        # A preset imports torch, so it is left out where the environment comes from a library.
        files = [
            file
            for file in (*_guarded_script(), *loaded_files())
            if file.is_file() and any(_is_beside(folder, file) for folder in pickler.folders)
        ]
        return cls(stream.getvalue(), files, sys.argv)

    def unpack(self) -> Any:
        """Execute those files, and return the plan."""
        sys.argv = self.argv
        for file in self.files:
            load_file(file)
        return cloudpickle.loads(self.plan)


def _is_beside(folder: Path, file: Path) -> bool:
    installed = "site-packages" in folder.parts or folder.is_relative_to(Path(__file__).resolve().parents[2])
    return folder == file.parent or (folder.is_relative_to(file.parent) and not installed)


def _guarded_script() -> list[Path]:
    """The running script, if executing it again would not start its work again."""
    main = sys.modules["__main__"]
    script = Path(getattr(main, "__file__", ""))
    is_script = script.is_file() and getattr(main, "__spec__", None) is None  # `python -m` modules have a spec
    return [script.resolve()] if is_script and _MAIN_GUARD.search(script.read_bytes()) else []
