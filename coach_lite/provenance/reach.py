"""Follows names through the user's source, from some components to all the code that they use."""

import ast
import copy
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..secrets.source import is_stand_in
from .scopes import FUNCTIONS, Chain, Scope, Statement, imports_in
from .sources import SourceFile, Sources

DISPLAY_METHODS = ("render", "close", "__repr__", "__str__", "extra_repr")
_MODULE = ("torch", "nn", "Module")


@dataclass
class ClassUse:
    """Which parts of a class count. Other methods do only once some code that counts mentions them."""

    is_called: Callable[[str], bool] = lambda method: method not in DISPLAY_METHODS
    is_left_out: Callable[[str], bool] = lambda member: False


def _torch_calls(method: str) -> bool:
    return (method.startswith("__") or hasattr(torch.nn.Module, method)) and method not in DISPLAY_METHODS


_LAYER = ClassUse(_torch_calls)


class Target(NamedTuple):
    """A name in a scope, and the attributes that are read from it."""

    scope: Scope
    name: str
    rest: Chain = ()


class Program:
    """The scopes of the user's files, and what names mean in them."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._scopes: dict[object, Scope] = {}

    def scope_of(self, file: SourceFile) -> Scope:
        """The top level of a file."""
        if file not in self._scopes:
            self._scopes[file] = Scope(file, file.tree.body)
        return self._scopes[file]

    def definition(self, file: SourceFile, qualified_name: str) -> list[Target]:
        """Where a class or function is defined, though that be within a function."""
        scope = self.scope_of(file)
        *functions, last = qualified_name.split(".<locals>.")
        for name in (part for function in functions for part in function.split(".")):
            nodes = [statement.node for statement in scope.definitions.get(name, ())]
            if not (nodes and isinstance(nodes[-1], (*FUNCTIONS, ast.ClassDef))):
                return []
            if nodes[-1] not in self._scopes:
                self._scopes[nodes[-1]] = Scope(file, nodes[-1].body, scope)
            scope = self._scopes[nodes[-1]]
        return [found for found in self.meanings(scope, tuple(last.split("."))) if isinstance(found, Target)]

    def meanings(self, scope: Scope, chain: Chain, seen: frozenset[object] = frozenset()) -> Iterator[Target | Chain]:
        """The user's definitions that a chain may refer to, or the full name of what it takes from a library."""
        name = chain[0]
        if (scope, name) in seen:
            return
        seen |= {(scope, name)}
        if name in scope.definitions:
            yield Target(scope, name, chain[1:])
        for imported in scope.imports.get(name, ()):
            yield from self.imported((*imported, *chain[1:]), seen) or [imported]
        if name not in scope.definitions and name not in scope.imports:
            for module in scope.imports.get("*", ()):
                yield from self.imported((*module, *chain), seen)
            if scope.parent:
                yield from self.meanings(scope.parent, chain, seen)

    def imported(self, chain: Chain, seen: frozenset[object] = frozenset()) -> list[Target | Chain]:
        """Likewise for a chain that starts with a top-level module. Nothing, if that is a library."""
        if not (self.sources.named(chain[0]) or self.sources.is_namespace(chain[0])):
            return []
        for length in range(len(chain), 0, -1):
            if file := self.sources.named(".".join(chain[:length])):
                scope = self.scope_of(file)
                if length < len(chain) and (found := list(self.meanings(scope, chain[length:], seen))):
                    return found
                if length == len(chain):  # the module itself is passed around, so any of its names may be used
                    return [*(Target(scope, name) for name in scope.definitions)]
        return []


class Reach:
    """The code that some definitions use: by name, such as `Task.step` or `GOAL`, the statements that make each up."""

    def __init__(self, program: Program, uses: dict[tuple[Scope, str], ClassUse], default: ClassUse) -> None:
        self.program, self._uses, self._default = program, uses, default
        self.names: set[tuple[Scope, str]] = set()
        self.units: dict[str, dict[Scope, list[Statement]]] = defaultdict(lambda: defaultdict(list))
        self.statements: set[Statement] = set()
        """Those at the top of their scopes."""
        self._libraries: dict[str, set[str]] = defaultdict(set)
        self._mentioned: set[str] = set()
        self._unmentioned: list[tuple[str, Statement]] = []
        self._pending: list[Statement] = []

    def add(self, scope: Scope, name: str) -> None:
        """Count every statement that defines this name."""
        if (scope, name) not in self.names:
            self.names.add((scope, name))
            for statement in scope.definitions.get(name, ()):
                self.add_statement(name, statement)

    def add_statement(self, unit: str, statement: Statement) -> None:
        """Count a statement as part of the named unit."""
        self.statements.add(statement)
        if isinstance(statement.node, ast.ClassDef):
            self._add_class(unit, statement)
        else:
            self._count(unit, statement)

    def complete(self, also: list[Scope]) -> None:
        """Follow everything that was added. Statements in `also` count where they alter something that does."""
        while True:
            while self._pending:
                self._follow(self._pending.pop())
            self._add_mentioned_methods()
            for scope in dict.fromkeys([*also, *(statement.scope for statement in self.statements)]):
                self._add_alterations(scope)
            if not self._pending:
                return

    def digests(self) -> dict[str, str]:
        """A digest of each unit."""
        texts = {unit: sorted(map(_joined, scopes.values())) for unit, scopes in self.units.items()}
        for name, origins in self._libraries.items():
            texts[name] = [*texts.get(name, ()), *sorted(origins)]
        return {unit: digest("\n".join(texts[unit])) for unit in sorted(texts)}

    def files(self) -> list[SourceFile]:
        """The files that hold this code."""
        return list(dict.fromkeys(scope.file for scopes in self.units.values() for scope in scopes))

    def counted(self) -> Iterator[Statement]:
        """The statements of all the units. A class's head and each of its methods are separate ones."""
        return (statement for scopes in self.units.values() for items in scopes.values() for statement in items)

    def library_uses(self) -> set[str]:
        """The full names of what this code takes from libraries, such as `os.getpid`."""
        chains = [chain for statement in self.counted() for chain in statement.chains]
        return {".".join((origin, *chain[1:])) for chain in chains for origin in self._libraries.get(chain[0], ())}

    def secrets(self) -> list[str]:
        """The placeholders of the secrets that were written in this code."""
        nodes = (node for statement in self.counted() for node in ast.walk(statement.node))
        return sorted({str(vars(node)["args"][1].value) for node in nodes if is_stand_in(node)})

    def _count(self, unit: str, statement: Statement) -> None:
        self.units[unit][statement.scope].append(statement)
        self._pending.append(statement)

    def _add_class(self, name: str, statement: Statement) -> None:
        default = _LAYER if self._is_layer(statement) else self._default
        use, head = self._uses.get((statement.scope, name), default), copy.copy(statement.node)
        members = [(_member_name(node), node) for node in head.body]
        members = [(member, node) for member, node in members if not use.is_left_out(member)]
        head.body = [node for _, node in members if not isinstance(node, FUNCTIONS)] or [ast.Pass()]
        self._count(name, Statement(head, statement.scope, statement.conditions))
        for member, node in members:
            if isinstance(node, FUNCTIONS):
                method = f"{name}.{member}", Statement(node, statement.scope)
                if use.is_called(member):
                    self._count(*method)
                else:
                    self._unmentioned.append(method)

    def _is_layer(self, statement: Statement, seen: frozenset[Statement] = frozenset()) -> bool:
        """Whether it is a class whose only base in a library is `nn.Module`, so that torch alone calls its methods."""
        if not isinstance(statement.node, ast.ClassDef) or statement in seen:
            return False
        answers = []
        for base in statement.node.bases:
            chain = tuple(ast.unparse(base).split("."))
            meanings = list(self.program.meanings(statement.scope, chain))
            answers.append(bool(meanings))
            for meaning in meanings:
                if isinstance(meaning, Target):
                    definitions = meaning.scope.definitions[meaning.name]
                    answers += [self._is_layer(item, seen | {statement}) for item in definitions]
                else:
                    answers.append((*meaning, *chain[1:]) == _MODULE)
        return bool(answers) and all(answers)

    def _add_mentioned_methods(self) -> None:
        prefixes = tuple(text for text in self._mentioned if text.endswith("_") and text.strip("_"))
        waiting, self._unmentioned = self._unmentioned, []
        for unit, statement in waiting:
            if statement.node.name in self._mentioned or statement.node.name.startswith(prefixes):
                self._count(unit, statement)
            else:
                self._unmentioned.append((unit, statement))

    def _follow(self, statement: Statement) -> None:
        self._mentioned |= statement.attributes
        if isinstance(statement.node, ast.ClassDef):  # as in `step = _step`
            self._mentioned |= statement.free_names
        scope = statement.scope
        inner = [pair for node in ast.walk(statement.node) for pair in imports_in(node, scope.file)]
        for chain in dict.fromkeys(statement.chains):
            found = list(self.program.meanings(scope, chain)) if chain[0] in statement.free_names else []
            for name, imported in inner:
                found += self.program.imported((*imported, *chain[1:])) if name == chain[0] else []
            for meaning in found:
                if isinstance(meaning, Target):
                    self.add(meaning.scope, meaning.name)
                else:
                    self._libraries[chain[0]].add(".".join(meaning))

    def _add_alterations(self, scope: Scope) -> None:
        for statement in scope.statements:
            for chain in () if statement in self.statements else statement.changed:
                for target in self.program.meanings(scope, chain):
                    if isinstance(target, Target) and (unit := self._altered(target, statement)):
                        self.add_statement(unit, statement)
            for chain in statement.decorators:
                for target in self.program.meanings(scope, chain):
                    if isinstance(target, Target) and self._fills_table(target):
                        self.add(scope, statement.node.name)

    def _fills_table(self, decorator: Target) -> bool:
        """Whether a decorator enters what it is given in a registry that counts."""
        if decorator.rest:  # a method of the registry, as in `@REWARDS.register("dense")`
            return (decorator.scope, decorator.name) in self.names
        statements = decorator.scope.definitions[decorator.name]
        chains = [chain for statement in statements for chain in statement.filled]
        tables = [table for chain in chains for table in self.program.meanings(decorator.scope, chain)]
        return any(isinstance(table, Target) and (table.scope, table.name) in self.names for table in tables)

    def _altered(self, target: Target, statement: Statement) -> str | None:
        """The name that counts, if the statement stores into it, calls a method of it, or calls what assigns it."""
        if target.rest or not isinstance(statement.node, ast.Expr):
            return target.name if (target.scope, target.name) in self.names else None
        assigned = sorted(target.scope.writers.get(target.name, ()))
        return next((name for name in assigned if (target.scope, name) in self.names), None)


def _member_name(node: ast.stmt) -> str:
    target = node.target if isinstance(node, ast.AnnAssign) else node
    return getattr(target, "name", None) or getattr(target, "id", "")


def _joined(statements: list[Statement]) -> str:
    return ";".join(
        statement.text for statement in sorted(statements, key=lambda item: getattr(item.node, "lineno", 0))
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
