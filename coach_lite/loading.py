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


def load_file(file: Path) -> ModuleType:
    """Execute a Python file, once for each content: a second execution would make its classes anew."""
    file = file.resolve()
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    source = file.read_bytes()
    module = _loaded.get((file, source)) or ModuleType(_FILE_MODULE_PREFIX + file.stem.replace(".", "_"))
    sys.modules[module.__name__] = module
    if (file, source) not in _loaded:
        module.__file__ = str(file)
        if str(file.parent) not in sys.path:
            sys.path.insert(0, str(file.parent))  # as for a script, so that it can import the files beside it
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        _loaded[file, source] = module
    return module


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
