"""Turns `path` strings into Python objects, and objects back into strings."""

import importlib
import os
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from . import kept_imports
from .errors import InputError, RunError, suggest
from .secrets.messages import redacted

FILE_MODULE_PREFIX = "coach_lite_file_"
_loaded: dict[tuple[Path, bytes], ModuleType] = {}
_set_aside: dict[Path, dict[str, ModuleType]] = {}  # by folder, the modules whose names another folder has taken
_ENDS = (".py", "/__init__.py")
_sources: WeakKeyDictionary[ModuleType, tuple[object, bytes]] = WeakKeyDictionary()
_executing: list[Path] = []
_loaded_by: dict[Path, list[Path]] = {}

_PACKAGE = Path(__file__).resolve().parent
SHIPPED_PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "presets"  # in a clone
_LIBRARIES = tuple(
    os.path.join(form(folder), "")
    for folder in (
        str(_PACKAGE),
        *site.getsitepackages(),
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "scripts")),
    )
    for form in (os.path.abspath, os.path.realpath)
    if folder != sys.prefix
)


@cache
def is_users(file: Path) -> bool:
    """Whether a file belongs to neither coach_lite, Python nor an installed library."""
    if "site-packages" in file.parts or "dist-packages" in file.parts or str(file).startswith((*_LIBRARIES, "<")):
        return False
    is_installed = any(entry.name in _installed_in(entry.parent) for entry in (file, *file.parents))
    return not (is_installed or os.path.realpath(file).startswith(_LIBRARIES))


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The packages and modules that an installer has put in this folder, as `pip install --target` does."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return frozenset(re.split("[/,]", line)[0] for text in records for line in text.splitlines())


def load_file(file: Path) -> ModuleType:
    """Execute a Python file, once for each content: a second execution would make its classes anew."""
    kept_imports.install()
    file = kept_stand_in(file) or file.resolve()
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    source = file.read_bytes()
    module = _loaded.get((file, source)) or ModuleType(FILE_MODULE_PREFIX + file.stem.replace(".", "_"))
    module.__file__ = str(file)
    _bring_forward(module)
    if (file, source) not in _loaded:
        _execute(file, source, module)
    if _executing:
        _loaded_by[_executing[-1]].append(file)
    _loaded[file, source] = _loaded.pop((file, source), module)  # last, as the latest of this file's contents
    return module


def _execute(file: Path, source: bytes, module: ModuleType) -> None:
    _sources[module], _loaded_by[file] = (None, source), []
    _executing.append(file)
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    finally:
        _executing.pop()


def kept_stand_in(file: Path) -> Path | None:
    """The kept file that is meant by this path, while a run's kept code is in use."""
    return kept_imports.stand_in(file, by_name=bool(_executing) or not file.exists())


def source_of(module: ModuleType) -> bytes | None:
    """A module's source when it was first asked for. A later edit of its file does not change what runs."""
    spec = vars(module).get("__spec__")  # reloading makes a new one
    if module not in _sources or _sources[module][0] is not spec:
        with suppress(OSError):
            _sources[module] = spec, Path(str(module.__file__)).read_bytes()
    return _sources[module][1] if module in _sources else None


def note_source(module: ModuleType, source: bytes) -> None:
    """Make `source_of` give this source for a module that was not imported."""
    _sources[module] = None, source


def reopen_file(file: Path) -> None:
    """Make a loaded file the one that its name means again, without reading it anew."""
    if modules := [module for (path, _), module in _loaded.items() if path == file]:
        _bring_forward(modules[-1])


def _bring_forward(module: ModuleType) -> None:
    """Make names mean this file and the files beside it, as for a script, though another folder has the same names."""
    folder = Path(str(module.__file__)).parent
    sys.modules[module.__name__] = module
    others = [other for other in _set_aside if other != folder]
    for name in _names_that_exist_in(folder) if others else []:
        if home := next((other for other in others if _lies_in(other, name)), None):
            _set_aside[home][name] = sys.modules.pop(name)
    sys.modules.update(_set_aside.pop(folder, {}))
    _set_aside[folder] = {}
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _names_that_exist_in(folder: Path) -> list[str]:
    """Those of the imported modules whose top-level package or file this folder has too."""
    tops = {name: name.partition(".")[0] for name in list(sys.modules)}
    found = {top for top in set(tops.values()) if any(os.path.exists(f"{folder / top}{end}") for end in _ENDS)}
    return [name for name, top in tops.items() if top in found]


def _lies_in(folder: Path, name: str) -> bool:
    """Whether the module of this name was imported from this folder."""
    file, top = vars(sys.modules[name]).get("__file__") if sys.modules[name] else None, name.partition(".")[0]
    stem = f"{folder}{os.sep}{top}"
    return isinstance(file, str) and file.startswith((f"{stem}.py", stem + os.sep))


def loaded_files() -> list[Path]:
    """The files that `load_file` has executed, which a worker process must execute too."""
    return list(dict.fromkeys(file for file, _ in _loaded))


def loaded_modules() -> dict[Path, ModuleType]:
    """For each of those files, the module of its latest content."""
    return {file: module for (file, _), module in _loaded.items()}


def loaded_by(file: Path) -> list[Path]:
    """The files that were loaded while this one was executed, such as a preset that it builds on."""
    return _loaded_by.get(file, [])


class LoadedFiles:
    """Which files are loaded at one moment, so that others can take their place for a while."""

    def __init__(self) -> None:
        self._loaded = dict(_loaded)
        self._set_aside = {folder: dict(modules) for folder, modules in _set_aside.items()}

    @staticmethod
    def clear() -> None:
        _loaded.clear()
        _set_aside.clear()

    def restore(self) -> None:
        _loaded.update(self._loaded)
        _set_aside.update(self._set_aside)


def resolve(path: str, home: ModuleType | None = None) -> Any:
    """The object at `package.module:Name`, at `file.py:Name` (relative to `home`), or at `Name` in `home`."""
    location, _, name = path.rpartition(":")
    if location.endswith(".py"):
        module = load_file(Path(getattr(home, "__file__", None) or "here").parent / location)
    elif location:
        try:
            module = importlib.import_module(location)
        except ModuleNotFoundError as error:
            fix = "Check the name, or install it."
            if f"{location}.".startswith(f"{error.name}."):  # and not something that the module imports
                fix += f" For a file of your own, give its path, as in '{location.replace('.', '/')}.py:{name}'."
            raise InputError(f"cannot import {location!r}: {error}. {fix}") from error
    elif home is not None:
        module = home
    else:
        raise InputError(f"{path!r} names no module. Write it as 'module:Name' or 'file.py:Name'.")
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        where = getattr(module, "__file__", module.__name__)
        raise InputError(f"{where} defines no {name!r}. {suggest(name, public)}") from None


def reference(target: Any) -> str:
    """The string that `resolve` turns back into this class or function."""
    name = getattr(target, "__qualname__", "<unnamed>")
    if "<" in name:
        raise InputError(f"{target!r} cannot be saved by name. Define it at the top level of a file.")
    return f"{target.__module__}:{name}"


def users_line(error: BaseException) -> str | None:
    """The innermost line of a traceback that is in neither coach_lite nor an installed library."""
    places = [(frame.filename, frame.lineno, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((str(error.filename), error.lineno, (error.text or "").strip()))
    own = [place for place in places if is_users(Path(place[0]))]
    return redacted("{}, line {}:\n    {}".format(*own[-1])) if own else None


@contextmanager
def blaming_users_code() -> Iterator[None]:
    """Report an error that passes through a user's file as bad input, with that line."""
    try:
        yield
    except Exception as error:
        line = users_line(error)
        if line is None or isinstance(error, RunError):
            raise
        if isinstance(error, InputError):
            if not hasattr(error, "__notes__"):
                error.add_note(f"In {line}")
            raise
        blamed = InputError(f"{type(error).__name__}: {getattr(error, 'msg', error)}")
        blamed.add_note(f"In {line}")
        raise blamed from error
