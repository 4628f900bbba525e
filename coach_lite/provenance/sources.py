"""Finds and reads the user's Python files, without importing any."""

import ast
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType

from ..references import is_users, loaded_by, loaded_files, loaded_modules, source_of
from ..secrets.source import without_secrets


class SourceFile:
    """A user's file as it was loaded, without its secrets."""

    def __init__(self, path: Path, name: str, source: bytes) -> None:
        self.path, self.name = path, name
        self.content = without_secrets(source)
        try:
            self.tree = ast.parse(self.content)
        except (SyntaxError, ValueError):  # importing it would fail too, so the run cannot depend on it
            self.tree = ast.parse("")

    def origin_of(self, node: ast.ImportFrom) -> str:
        """The full name of the module that a statement of this file imports from."""
        package = self.name if self.path.name == "__init__.py" else self.name.rpartition(".")[0]
        if self.name == "__main__":
            package = getattr(sys.modules["__main__"], "__package__", None) or ""
        try:
            return importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        except ImportError:
            return ""

    @cached_property
    def imported_names(self) -> list[str]:
        """The modules that it may import, anywhere in its code."""
        return list(self._imported_names())

    def _imported_names(self) -> Iterator[str]:
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{self.origin_of(node)}.{alias.name}".removesuffix(".*") for alias in node.names)
            elif isinstance(node, ast.Call) and _called_name(node) in ("import_module", "__import__"):
                for name in node.args[:1]:
                    yield from [str(name.value)] if isinstance(name, ast.Constant) else self._names_like(name)

    def _names_like(self, name: ast.expr) -> list[str]:
        """The modules that a computed name may mean, as far as its beginning tells, as in `f"rewards.{kind}"`."""
        while isinstance(name, ast.BinOp | ast.JoinedStr):
            name = name.left if isinstance(name, ast.BinOp) else [*name.values, ast.Constant("")][0]
        if not (isinstance(name, ast.Constant) and isinstance(name.value, str) and name.value.strip(".")):
            return []
        package, dot, _ = name.value.rpartition(".")
        place = _locate(package) if package else self.path
        if place is None:
            return []
        modules = pkgutil.iter_modules([str(place if place.is_dir() else place.parent)], package + dot)
        return [module.name for module in modules if module.name.startswith(name.value)]


class Sources:
    """Reads each file once. `earlier` gives some files another content, by their path."""

    def __init__(self, earlier: Mapping[Path, bytes] | None = None) -> None:
        self._earlier = earlier or {}
        self._files: dict[tuple[Path, bytes], SourceFile] = {}
        self._named: dict[str, SourceFile | None] = {}

    def of_module(self, module: ModuleType | None) -> SourceFile | None:
        """The file of a module, if that is the user's."""
        file = getattr(module, "__dict__", {}).get("__file__")
        if module is None or not isinstance(file, str) or not self._is_wanted(Path(file)):
            return None
        source = source_of(module)
        return None if source is None else self._read(Path(file), module.__name__, source)

    def at(self, path: Path, name: str = "") -> SourceFile | None:
        """The file at a path, as it was last loaded."""
        path = path.resolve()
        if module := loaded_modules().get(path):
            return self.of_module(module)
        return self._read(path, name, path.read_bytes()) if path.is_file() and self._is_wanted(path) else None

    def named(self, name: str) -> SourceFile | None:
        """The file of the module that `import name` means."""
        if name not in self._named:
            if name in sys.modules:
                self._named[name] = self.of_module(sys.modules[name])
            else:
                path = _locate(name)
                is_wanted = path and path.is_file() and self._is_wanted(path)
                self._named[name] = self._read(path, name, path.read_bytes()) if path and is_wanted else None
        return self._named[name]

    def imported_with(self, text: bytes) -> list[SourceFile]:
        """The user's imported modules whose source has this text."""
        places = [(module, getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
        own = [module for module, file in places if isinstance(file, str) and is_users(Path(file))]
        imported = [module for module in own if isinstance(module, ModuleType) and vars(module).get("__spec__")]
        return [file for module in imported if text in (source_of(module) or b"") and (file := self.of_module(module))]

    def is_namespace(self, name: str) -> bool:
        """Whether it is a user's package with no `__init__.py`."""
        path = _locate(name)
        return bool(path and path.is_dir() and is_users(path))

    def with_imports(self, files: list[SourceFile]) -> list[SourceFile]:
        """The files, and every file of the user's that they import or load."""
        found = dict.fromkeys(files)
        pending = list(found)
        while pending:
            file = pending.pop()
            names = [name for full in (file.name, *file.imported_names) for name in _with_packages(full)]
            for other in (*map(self.named, names), *map(self.at, loaded_by(file.path))):
                if other and other not in found and not any(other.path == known.path for known in found):
                    found[other] = None
                    pending.append(other)
        return list(found)

    def _is_wanted(self, path: Path) -> bool:
        return (path.suffix == ".py" and is_users(path)) or path in loaded_files()

    def _read(self, path: Path, name: str, source: bytes) -> SourceFile:
        key = path.absolute(), self._earlier.get(path, source)
        if key not in self._files:
            self._files[key] = SourceFile(key[0], name, key[1])
        return self._files[key]


def _called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _with_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)] if all(map(str.isidentifier, parts)) else []


def _locate(name: str) -> Path | None:
    """A module's file, or a namespace package's folder. `find_spec` would import the packages above it."""
    top, *parts = name.split(".")
    spec = None
    with suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(top)
    if spec is None:
        return None
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    if not parts:
        return Path(spec.origin) if spec.has_location and spec.origin else next(iter(folders), None)
    places = [folder.joinpath(*parts) for folder in folders]
    choices = (path for place in places for path in (place / "__init__.py", place.with_suffix(".py"), place))
    return next((path for path in choices if path.exists()), None)
