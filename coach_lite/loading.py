"""Turns `path` strings into Python objects, and objects back into strings."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError, RunError, suggest

_FILE_MODULE_PREFIX = "coach_lite_file_"
_loaded: dict[tuple[Path, bytes], ModuleType] = {}
_set_aside: dict[Path, dict[str, ModuleType]] = {}  # by folder, the modules whose names another folder has taken
_ENDS = (".py", "/__init__.py")


def load_file(file: Path) -> ModuleType:
    """Execute a Python file, once for each content: a second execution would make its classes anew."""
    file = file.resolve()
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    source = file.read_bytes()
    module = _loaded.get((file, source)) or ModuleType(_FILE_MODULE_PREFIX + file.stem.replace(".", "_"))
    module.__file__ = str(file)
    _bring_forward(module)
    if (file, source) not in _loaded:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    _loaded[file, source] = _loaded.pop((file, source), module)  # last, as the latest of this file's contents
    return module


def reopen_file(file: Path) -> None:
    """Make a loaded file the one that its name means again, without reading it anew."""
    if modules := [module for (path, _), module in _loaded.items() if path == file]:
        _bring_forward(modules[-1])


def _bring_forward(module: ModuleType) -> None:
    """Make names mean this file and the files beside it, as for a script, though another folder has the same names."""
    folder = Path(str(module.__file__)).parent
    sys.modules[module.__name__] = module
    for other, modules in _set_aside.items():
        for name in [] if other == folder else list(sys.modules):
            if _lies_in(other, name) and any((folder / f"{name.partition('.')[0]}{end}").exists() for end in _ENDS):
                modules[name] = sys.modules.pop(name)
    sys.modules.update(_set_aside.pop(folder, {}))
    _set_aside[folder] = {}
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _lies_in(folder: Path, name: str) -> bool:
    """Whether the module of this name was imported from this folder."""
    file, top = vars(sys.modules[name]).get("__file__") if sys.modules[name] else None, name.partition(".")[0]
    return isinstance(file, str) and file.startswith((f"{folder}/{top}.py", f"{folder}/{top}/"))


def loaded_files() -> list[Path]:
    """The files that `load_file` has executed, which a worker process must execute too."""
    return list(dict.fromkeys(file for file, _ in _loaded))


def resolve(path: str, home: ModuleType | None = None) -> Any:
    """The object at `package.module:Name`, at `file.py:Name` (relative to `home`), or at `Name` in `home`."""
    location, _, name = path.rpartition(":")
    if location.endswith(".py"):
        module = load_file(Path(getattr(home, "__file__", None) or "here").parent / location)
    elif location:
        try:
            module = importlib.import_module(location)
        except ModuleNotFoundError as error:
            raise InputError(f"cannot import {location!r}: {error}. Check the name, or install it.") from error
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
    libraries = (str(Path(__file__).parent), *(sysconfig.get_path(name) for name in ("stdlib", "scripts")), "<")
    places = [(frame.filename, frame.lineno, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((str(error.filename), error.lineno, (error.text or "").strip()))
    own = [place for place in places if not place[0].startswith(libraries) and "site-packages" not in place[0]]
    return "{}, line {}:\n    {}".format(*own[-1]) if own else None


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
