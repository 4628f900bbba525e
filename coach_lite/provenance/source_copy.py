"""Copies the user's source files into a run's folder."""

import os
import shutil
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from .. import kept_imports
from ..references import SHIPPED_PRESETS, loaded_files
from ..system.files import flush
from .fingerprint import UNCALLED, UsersCode
from .sources import SourceFile

CODE = "code"
SHIPPED = "shipped_presets"
SCRIPT_END = "__coach_lite_script_end__"
"""The global of a kept script that holds the line at which it had started training."""


class SourceCopy:
    """The files by their names below `code/`, and the `index` that run.json holds about them."""

    def __init__(self, code: UsersCode) -> None:
        files = code.files()
        own = [file for file in files if file.path.parent != SHIPPED_PRESETS]
        # Files keep their places relative to each other, since they may find each other by relative paths.
        place = Path if len({file.path.drive for file in own}) < 2 else _drive_as_folder
        origin = Path(os.path.commonpath([place(_import_root(file)) for file in own])) if own else None
        names = {file: f"{SHIPPED}/{file.path.name}" for file in files}
        names |= {file: place(file.path).relative_to(origin).as_posix() for file in own if origin}
        self.contents = {name: file.content for file, name in names.items()}
        loaded = [file for file in files if file.path in loaded_files() or file is code.preset]
        imported = [file for file in own if file not in loaded and file is not code.script]
        used = [file for file in code.reach(UNCALLED).files() if file in imported]
        script = code.script if code.script in names else None
        statements = [item.node for item in code.reach(UNCALLED).statements if item.scope.file is script]
        self.index: dict[str, Any] = {
            "origin": origin and kept_imports.original_of(origin),
            "files": sorted(self.contents),
            "preset": names.get(code.preset) if code.preset else None,
            "loaded": [names[file] for file in loaded],
            "modules": {
                file.name.partition(".")[0]: place(_import_root(file)).relative_to(origin).as_posix()
                for file in imported
                if origin and file.name
            },
            "imported": [*code.level_packages(), *(file.name for file in used if file.name in sys.modules)],
            "script": script and names[script],
            "script_lines": sorted({node.lineno for node in statements if hasattr(node, "lineno")}),
            "script_end": script and _running_line(),
            "fingerprint": code.fingerprint(),
        }

    def write(self, run: Path, earlier: str | None) -> None:
        """Replace the run's copy. The one before is deleted, or else renamed to `earlier`."""
        partial = run / f".{CODE}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        for name, content in self.contents.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(content)
            flush(partial / name)
        if earlier and (run / CODE).exists() and not (run / earlier).exists():
            (run / CODE).rename(run / earlier)
        shutil.rmtree(run / CODE, ignore_errors=True)
        if self.contents:
            partial.rename(run / CODE)


def _drive_as_folder(path: Path) -> Path:
    """Files on two of Windows' drives have no folder in common, so the copy gives each drive one."""
    return Path("/", "".join(filter(str.isalnum, path.drive)), *path.parts[1:])


def _running_line() -> int | None:
    """The line of the script's top level that is being executed."""
    main = vars(sys.modules["__main__"])
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    lines = [line for frame, line in stack if frame.f_globals is main and frame.f_code.co_name == "<module>"]
    return lines[-1] if lines else main.get(SCRIPT_END)


def _import_root(file: SourceFile) -> Path:
    """The folder from which the file's module name leads to it."""
    depth = file.name.count(".") + (file.path.name == "__init__.py" and bool(file.name))
    return file.path.parents[min(depth, len(file.path.parents) - 1)]
