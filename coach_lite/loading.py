"""Turns `path` strings into Python objects, and objects back into strings."""

import importlib
import sys
import traceback
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError, suggest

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
    libraries = (str(Path(__file__).parent), sys.prefix + "/lib", sys.base_prefix + "/lib", sys.prefix + "/bin", "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename:
            return f"{frame.filename}, line {frame.lineno}:\n    {frame.line}"
    return None
