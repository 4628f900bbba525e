"""Tells users' code and objects from those of coach_lite and of what it stands on."""

import dis
import itertools
import sys
import traceback
from pathlib import Path
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType

_LIBRARIES = {"coach_lite", "torch", "sympy", "mpmath", "numpy", "pydantic", "typing_extensions", "lazy_loader"}
_LIBRARIES |= sys.stdlib_module_names
_WITHOUT_HIDDEN_STATE = {
    *("abc", "argparse", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum"),
    *("functools", "inspect", "itertools", "logging", "math", "numbers", "operator", "re", "types", "typing"),
    "warnings",
}
_IMMUTABLE_TYPE = 1 << 8


def is_users(thing: object) -> bool:
    """Whether this object, class, module or dict of globals belongs to neither coach_lite nor what it stands on."""
    return package_of(thing) not in _LIBRARIES


def users_override(thing: object, *methods: str) -> bool:
    """Whether a user's class defines one of these methods of this object."""
    return any(is_users(kind) and vars(kind).keys() & set(methods) for kind in type(thing).__mro__)


def package_of(thing: object) -> str:
    if type(thing) is dict:
        name = thing.get("__name__", "")
    elif isinstance(thing, ModuleType):
        name = thing.__name__
    else:
        name = (thing if isinstance(thing, type) else type(thing)).__module__
    return "collections" if name.startswith("namedtuple_") else name.partition(".")[0]


def is_written_in_c(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def may_hide_state(thing: object) -> bool:
    """Whether it can give other answers while no Python object changes, as `time`, `os` or a C library's object can."""
    if isinstance(thing, FunctionType | BuiltinFunctionType):
        package = (thing.__module__ or "builtins").partition(".")[0]
    else:
        package = "builtins" if type(thing) is dict else package_of(thing)
    if package in sys.stdlib_module_names:
        return isinstance(thing, bytearray | memoryview) or package.lstrip("_") not in _WITHOUT_HIDDEN_STATE
    is_python = isinstance(thing, FunctionType | ModuleType | type) or not is_written_in_c(type(thing))
    return package not in _LIBRARIES and not is_python


def frames_of_the_step() -> list[FrameType]:
    """The running frames, innermost first, down to the one that records."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return list(itertools.takewhile(lambda frame: frame.f_code.co_name != "record_operations", frames))


def users_running_line() -> str:
    """Where users' code is within the step at this moment, if it is running."""
    for frame in frames_of_the_step():
        if is_users(frame.f_globals):
            return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
    return ""


def users_may_catch_errors() -> bool:
    """Whether a running function of the user's has an `except` clause."""
    for frame in frames_of_the_step():
        if is_users(frame.f_globals):
            names = [instruction.opname for instruction in dis.get_instructions(frame.f_code)]
            if "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names):
                return True
    return False
