"""MkDocs hooks that add what lies outside docs/: the README, the changelog, the presets and an API reference."""

import ast
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
API_INTRODUCTION = """# Python API

This page is generated from the docstrings. Write each name as `cl.NAME`, after `import coach_lite as cl`. The classes
that only hold settings are in [Settings](settings.md).
"""
# These packages come first, as most readers want them. The others follow, under their own names.
TITLES = {"one_call": "Training", "runs": "Runs", "deployment": "Deployment", "sb3": "Stable-Baselines3"}
TESTING = """## Testing

These two are imported from `coach_lite.testing`.

::: coach_lite.testing.check_agent

::: coach_lite.testing.check_head
"""


def public_names():
    """Each public name with the module that defines it. Nothing is imported, so the build needs no torch."""
    for statement in ast.parse((ROOT / "coach_lite" / "__init__.pyi").read_text("utf-8")).body:
        yield from ((statement.module, alias.name) for alias in statement.names)


def api_page():
    settings = (ROOT / "docs" / "settings.md").read_text("utf-8")
    entries = {package: [] for package in TITLES}
    for module, name in public_names():
        if not _only_holds_settings(module, name, settings):
            entries.setdefault(module.split(".")[0], []).append(f"::: coach_lite.{module}.{name}")
    parts = [API_INTRODUCTION]
    for package, lines in entries.items():
        parts += [f"## {TITLES.get(package, package.replace('_', ' ').capitalize())}", *lines]
    return "\n\n".join([*parts, TESTING])


def _only_holds_settings(module, name, settings):
    if f"### {name}\n" not in settings:
        return False
    source = (ROOT / "coach_lite" / f"{module.replace('.', '/')}.py").read_text("utf-8")
    (definition,) = [node for node in ast.parse(source).body if getattr(node, "name", None) == name]
    methods = [node for node in definition.body if isinstance(node, ast.FunctionDef)]
    return not any(ast.get_docstring(method) for method in methods if not method.name.startswith("_"))


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = {
        "index.md": readme.replace("](docs/", "]("),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "]("),
        "api.md": api_page(),
        **{f"presets/{file.name}": file.read_text("utf-8") for file in (ROOT / "presets").glob("*.py")},
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    """In the repository these files lie above docs/, and on the site they lie beside the pages."""
    return markdown.replace("](../", "](")
