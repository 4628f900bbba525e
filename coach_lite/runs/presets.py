"""Finds and loads presets: Python files that define `graph_manager`."""

import ast
from pathlib import Path
from typing import TYPE_CHECKING

from .. import sb3_names
from ..errors import InputError, suggest
from ..references import SHIPPED_PRESETS, blaming_users_code, kept_stand_in, load_file
from ..secrets.messages import redacting_errors
from ..storage.run_directory import RUN
from ..system.console import quoted

if TYPE_CHECKING:
    from .graph_manager import GraphManager


def _shipped_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED_PRESETS.glob("[!_]*.py"))}


def list_presets() -> dict[str, str]:
    """The shipped presets' names, each with the first line of its description. None of them is executed."""
    descriptions = {name: ast.get_docstring(ast.parse(file.read_bytes())) for name, file in _shipped_files().items()}
    return {name: (text or "").partition("\n")[0] for name, text in descriptions.items()}


def find_preset(preset: str | Path) -> Path:
    shipped = _shipped_files()
    if kept := kept_stand_in(Path(preset)):
        return kept
    if Path(preset).is_file():
        return Path(preset).resolve()
    if str(preset).lower() in shipped:
        return shipped[str(preset).lower()]
    if (Path(preset) / RUN).is_file():
        command = f"coach-lite run --resume {quoted(preset)}"
        raise InputError(f"{preset} is a run, not a preset. To continue it, write `{command}`.")
    advice = suggest(sb3_names.PRESETS.get(str(preset).lower(), Path(preset).stem), shipped)
    raise InputError(f"{str(preset)!r} is neither a file nor a shipped preset. {advice}")


def load_preset(preset: str | Path) -> "GraphManager":
    """The graph manager of a file or a shipped preset, as a copy that is free to change."""
    from .graph_manager import GraphManager

    file = find_preset(preset)
    with redacting_errors(), blaming_users_code():
        manager = getattr(load_file(file), "graph_manager", None)
    if not isinstance(manager, GraphManager):
        raise InputError(f"{file} is not a preset. It must set `graph_manager = cl.BasicRLGraphManager(...)`.")
    manager = manager.revalidated()
    manager.name, manager._preset = manager.name or file.stem, file
    return manager
