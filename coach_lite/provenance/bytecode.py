"""Fingerprints code that has no file, as in a notebook, from the objects themselves."""

import dis
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from ..introspection import members_of
from ..secrets.messages import redacted
from .reach import digest

_VERSION = f"{sys.implementation.cache_tag}:"  # another version's bytecode cannot be compared


def digests(target: Any, is_left_out: Callable[[str], bool], found: dict[str, str]) -> None:
    """Add a class or function to `found`, with the functions, classes and constants of its module that it uses."""
    if target.__qualname__ in found:
        return
    found[target.__qualname__] = _VERSION
    if isinstance(target, type):
        members = {
            name: getattr(item, "fget", getattr(item, "__func__", item)) for name, item in members_of(target).items()
        }
        members = {name: item for name, item in members.items() if not is_left_out(name)}
        text = repr([(name, item) for name, item in members.items() if _is_constant(item) and name[0] != "_"])
        used = [*target.__bases__, *members.values()]
    else:
        instructions = list(_instructions(target.__code__))
        values = {name: target.__globals__.get(name, ...) for name in sorted(globals_of(target.__code__))}
        found |= {name: _digest(repr(value)) for name, value in values.items() if _is_constant(value)}
        text = repr([instructions, list(filter(_is_constant, target.__defaults__ or ()))])
        used = list(values.values())
    found[target.__qualname__] = _digest(text)
    for item in used:
        if isinstance(item, type | FunctionType) and item.__module__ == target.__module__:
            digests(item, is_left_out, found)


def digest_of(code: CodeType) -> str:
    """That of one function's own instructions."""
    return _digest(repr(list(_instructions(code))))


def globals_of(code: CodeType) -> set[str]:
    """The globals that a function reads and does not assign."""
    instructions = list(_instructions(code))
    names = {value for operation, value in instructions if operation == "LOAD_GLOBAL"}
    return names - {value for operation, value in instructions if operation == "STORE_GLOBAL"}


def is_comparable(before: str, now: str) -> bool:
    """Whether two digests were made in the same way."""
    return before.rpartition(":")[0] == now.rpartition(":")[0]


def _digest(text: str) -> str:
    return _VERSION + digest(redacted(text))


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in (bool, int, float, str, type(None))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            yield from _instructions(value)
        elif instruction.opname not in ("NOP", "EXTENDED_ARG"):
            value = sorted(map(repr, value)) if isinstance(value, frozenset) else value
            yield instruction.opname, None if instruction.opcode in dis.hasjrel else value
