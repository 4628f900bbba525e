"""Tells an object's state from its configuration, by what its code alters once it has been made."""

import dis
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import CodeType, FunctionType

from ..introspection import members_of

_CONSTRUCTORS = ("__init__", "__post_init__")
_ALWAYS_CALLED = ("reset", "step")
_ALTERING_METHODS = (
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "remove", "clear", "add", "discard", "update"),
    *("setdefault", "fill", "sort", "reverse", "put", "push"),
)
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


@cache
def state_names(kind: type) -> frozenset[str]:
    """The attributes that its methods alter, other than those methods that only the constructor calls."""
    methods = methods_of(kind)
    setup = _called_from(set(_CONSTRUCTORS), methods)
    later = _called_from(methods.keys() - setup | set(_ALWAYS_CALLED), methods) - set(_CONSTRUCTORS)
    return frozenset(name for method in later for code in methods.get(method, ()) for name in altered_by(code))


def methods_of(kind: type) -> dict[str, list[CodeType]]:
    """By name, the code of each method and property, in the class and in its bases."""
    methods: dict[str, list[CodeType]] = {}
    for base in kind.__mro__:
        for name, member in members_of(base).items():
            for function in (member.fget, member.fset) if isinstance(member, property) else (member,):
                while isinstance(function, FunctionType):
                    methods.setdefault(name, []).append(function.__code__)
                    function = getattr(function, "__wrapped__", None)
    return methods


def _called_from(starts: set[str], methods: dict[str, list[CodeType]]) -> set[str]:
    found, waiting = set(starts), list(starts)
    while waiting:
        for code in methods.get(waiting.pop(), ()):
            new = (names_in(code) & methods.keys()) - found - set(_CONSTRUCTORS)
            found |= new
            waiting += new
    return found


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function mentions."""
    return {name for part in _with_inner(code) for name in part.co_names}


def altered_by(code: CodeType) -> Iterator[str]:
    """The attributes and shared variables that a function assigns, stores into, or grows and shrinks."""
    for part in _with_inner(code):
        steps = list(dis.get_instructions(part))
        # In `self.grid[x] = 1`, the store and the load of `grid` begin at the same place in the source.
        targets = {_start(step) for step in steps if step.opname in _STORES}
        for step, following in pairwise(steps):
            if isinstance(step.argval, str) and step.opname.endswith(("_ATTR", "_GLOBAL", "_DEREF")):
                is_changed = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _ALTERING_METHODS
                if is_changed or _start(step) in targets:
                    yield step.argval


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
