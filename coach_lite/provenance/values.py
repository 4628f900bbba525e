"""Digests of the values that the user's code reads from its globals and class attributes.

The same source gives other values with another configuration file, environment variable or command line, and after a
script has assigned them.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..references import is_users, loaded_modules
from ..secrets import recognition
from ..secrets.messages import redacted
from .reach import ClassUse, Reach, Target, digest
from .scopes import FUNCTIONS, Chain, Statement
from .sources import SourceFile

_READING_METHODS = ("get", "items", "keys", "values", "copy", "index", "count", "sum", "mean", "min", "max", "astype")
_OF_THE_PROCESS = re.compile(
    r"(time|datetime|uuid|socket|tempfile|platform|getpass|multiprocessing|torch\.cuda|os\.getpid|os\.cpu_count)\b"
)
WORD = re.compile(r"[A-Za-z][A-Za-z_-]{0,19}\d{0,3}")  # any other text may be a path, an address or a key
_MOST_ITEMS, _MOST_BYTES, _MOST_LEVELS = 1000, 1 << 20, 4


class Values:
    """What the functions and classes in `reach` read. What those in `writers` alter is state, and is left out."""

    def __init__(self, reach: Reach, writers: Reach) -> None:
        self._program = reach.program
        self._readers = _definitions(reach)
        self.mentioned = {name for statement in self._readers for name in statement.attributes}
        # A function that a file calls as it is executed sets values up, and does not alter them during the run.
        calls = [statement for statement in writers.statements if isinstance(statement.node, ast.Expr)]
        setups = {chain[-1] for statement in calls for chain in statement.changed}
        functions = [statement.node for statement in _definitions(writers) if isinstance(statement.node, FUNCTIONS)]
        self._state = {name for node in functions if node.name not in setups for name in _altered_in(node)}
        self._origins: dict[str, tuple[Statement, Chain]] = {}

    def digests(self) -> dict[str, str]:
        """The present values, by a name such as `args.goal in train.py`."""
        found = {}
        for statement in self._readers:
            file = statement.scope.file
            if module := _module_of(file):
                for chain in self._chains_read_by(statement):
                    for name, text in self._read(module, chain):
                        key = f"{name} in {file.path.name}"
                        found[key], self._origins[key] = digest(text), (statement, chain)
        return dict(sorted(found.items()))

    def may_differ(self, key: str) -> bool:
        """Whether a value is made from the clock, the machine or a secret, none of which belongs to the task."""
        statement, chain = self._origins[key]
        reach = Reach(self._program, {}, ClassUse())
        for target in self._program.meanings(statement.scope, chain):
            if isinstance(target, Target):
                reach.add(target.scope, target.name)
        reach.complete([])
        from_secret = bool(reach.secrets()) or any(map(recognition.names_password, reach.units))
        return from_secret or any(map(_OF_THE_PROCESS.match, reach.library_uses()))

    def _chains_read_by(self, statement: Statement) -> set[Chain]:
        chains = {chain for chain in statement.chains if chain[0] in statement.free_names}
        if isinstance(statement.node, ast.ClassDef):  # methods read its attributes through `self`
            chains |= {(statement.node.name, name) for name in self.mentioned if name.isidentifier()}
        return chains

    def _read(self, module: ModuleType, chain: Chain) -> Iterator[tuple[str, str]]:
        value: Any = module
        path: list[str] = []
        for name in chain:
            if name not in _attributes(value):
                break
            if name in self._state or name.startswith("__"):
                return
            value = _attributes(value)[name]
            path.append(name)
        is_own_name = isinstance(value, type | FunctionType) and [value.__name__] == path[-1:]
        if not (is_own_name or isinstance(value, ModuleType)):
            yield from self._parts(".".join(path), value, _MOST_LEVELS)

    def _parts(self, name: str, value: Any, levels: int) -> Iterator[tuple[str, str]]:
        """Of a configuration, only the entries that the code names count. The others may be such as the length."""
        entries = value if isinstance(value, dict) else {} if callable(value) else _attributes(value)
        named = [key for key in entries if key in self.mentioned]
        if named and levels:
            for key in named:
                if key not in self._state:
                    yield from self._parts(f"{name}.{key}", entries[key], levels - 1)
        elif text := _text(name.rpartition(".")[2], value, _MOST_LEVELS):
            yield redacted(name), text


def _definitions(reach: Reach) -> list[Statement]:
    kinds = (*FUNCTIONS, ast.ClassDef)
    return [item for item in reach.counted() if isinstance(item.node, kinds) and not item.scope.parent]


def _module_of(file: SourceFile) -> ModuleType | None:
    return loaded_modules().get(file.path) or sys.modules.get(file.name)


def _altered_in(function: ast.AST) -> Iterator[str]:
    """The names and attributes that a function assigns, stores into, or calls a method of."""
    for node in ast.walk(function):
        target: ast.expr | None = None
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            target = node
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            target = None if node.func.attr in _READING_METHODS else node.func.value
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name | ast.Attribute):
            yield target.id if isinstance(target, ast.Name) else target.attr


def _attributes(value: Any) -> Any:
    """Those of a namespace, or of the user's own module, class or object. Reading them executes nothing."""
    kind = value if isinstance(value, type) else type(value)
    home = value if isinstance(value, ModuleType) else sys.modules.get(kind.__module__)
    file = getattr(home, "__dict__", {}).get("__file__")
    if not isinstance(value, Enum) and (kind.__name__.endswith("Namespace") or (file and is_users(Path(file)))):
        with suppress(TypeError):
            return vars(value)
    return {}


def _text(name: str, value: Any, levels: int) -> str:
    """A text that is the same in every process. It is empty for what cannot be compared, and for a secret."""
    if recognition.names_password(name) or recognition.names_group(name) or not levels:
        return ""
    if isinstance(value, Enum):
        return value.name or ""
    if isinstance(value, str):
        is_secret = recognition.is_secret(name, value) or redacted(value) != value
        return repr(str(value)) if WORD.fullmatch(value) and not is_secret else ""
    if isinstance(value, np.ndarray | np.generic):
        is_comparable = value.dtype.kind in "biuf" and value.nbytes <= _MOST_BYTES
        return f"{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}" if is_comparable else ""
    if isinstance(value, int | float | None):
        return repr(value)
    if isinstance(value, dict | list | tuple):
        if not 0 < len(value) <= _MOST_ITEMS:  # an empty one is there to be filled
            return ""
        items = value.items() if isinstance(value, dict) else ((name, item) for item in value)
        return repr([_text(str(key), item, levels - 1) for key, item in items])
    return value.__name__ if isinstance(value, type | FunctionType) else type(value).__name__
