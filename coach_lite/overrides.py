"""Changes a setting by its dotted path, and reads values as they are typed on a command line."""

import ast
import difflib
from collections.abc import Iterator
from typing import Any

from .errors import InputError, suggest
from .parameters import Parameters, foreign_advice
from .units import Duration, is_count

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}
_LIST_OF_SETTINGS = (
    "`coach-lite show PRESET` lists them. An argument of the environment belongs in additional_simulator_parameters."
)


def parse_assignment(text: str) -> tuple[str, Any]:
    path, equals, value = text.partition("=")
    if not (path.strip() and equals):
        raise InputError(f"{text!r} is not a setting. Write PATH=VALUE, as in agent_params.algorithm.discount=0.9.")
    return path.strip(), parse_value(value.strip())


def parse_value(text: str) -> Any:
    """A literal, a parameter object such as `LinearSchedule(1, 0)`, a list of those, or else plain text."""
    try:
        return _value(ast.parse(text, mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError):
        return text


def _value(node: ast.expr) -> Any:
    """Nothing is executed but the constructors of parameter classes."""
    if isinstance(node, ast.Call):
        kind = Parameters.subclass(ast.unparse(node.func).removeprefix("cl."))
        return kind(*map(_value, node.args), **{str(item.arg): _value(item.value) for item in node.keywords})
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_value, node.elts))
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    return ast.literal_eval(node)


def settings_in(holder: Any, location: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted path and the value of each setting below `holder`, with the entries of dicts and lists."""
    entries: Any = ()
    if isinstance(holder, Parameters):
        entries = holder
    elif isinstance(holder, dict):
        entries = holder.items()
    elif isinstance(holder, list | tuple):
        entries = enumerate(holder)
    for key, value in entries:
        path = f"{location}.{key}" if location else str(key)
        yield path, value
        yield from settings_in(value, path)


def full_path(root: Parameters, path: str) -> str:
    """The path from `root` of the one setting whose path ends with `path`."""
    keys = path.split(".")
    if keys[0] in type(root).model_fields:
        return path
    known = [known for known, _ in settings_in(root)]
    idle = tuple(f"{name}." for name in root.idle_settings())
    for count in range(len(keys), 0, -1):  # the last keys may be a new entry of a dict, or misspelt
        ending = "." + ".".join(keys[:count])
        matches = [".".join([match, *keys[count:]]) for match in known if match.endswith(ending)]
        matches = [match for match in matches if not match.startswith(idle)] or matches
        if len(matches) == 1:
            return matches[0]
        if matches and count == len(keys):
            listed = "".join(f"\n  {match}" for match in matches)
            raise InputError(f"{path!r} could be any of these settings:{listed}\nWrite more of the path.")
    endings = {".".join(match.split(".")[-len(keys) :]) for match in known}
    hints = [node.elsewhere.get(keys[-1]) for _, node in root.walk()] + [foreign_advice(keys[-1])]
    hints += [f"Did you mean {near!r}?" for near in difflib.get_close_matches(path, endings, n=1)]
    raise root.error(path, f"no such setting. {next(filter(None, hints), _LIST_OF_SETTINGS)}")


def set_setting(root: Parameters, path: str, value: Any) -> None:
    """Change the setting that `path`, or a path with this ending, names."""
    path = full_path(root, path)
    _with_value(root, path.split("."), value, path)


def _with_value(holder: Any, keys: list[str], value: Any, path: str) -> Any:
    """`holder` with the value at `keys` replaced. Each parameter object on the way validates its new field."""
    if not keys:  # a duration's setting itself refuses a number that is no count
        return type(holder)(num_steps=value) if isinstance(holder, Duration) and is_count(value) else value
    if isinstance(holder, Parameters):
        if keys[0] not in type(holder).model_fields:
            raise holder.no_such_setting(keys[0])
        setattr(holder, keys[0], _with_value(getattr(holder, keys[0]), keys[1:], value, path))
        return holder
    if isinstance(holder, dict):
        names = [".".join(keys[:count]) for count in range(len(keys), 0, -1)]  # observation keys contain dots
        if name := next((name for name in names if name in holder), None):
            return holder | {name: _with_value(holder[name], keys[name.count(".") + 1 :], value, path)}
        if len(keys) == 1:
            return holder | {keys[0]: value}
        raise InputError(f"{path}: there is no entry {keys[0]!r}. {suggest(keys[0], holder)}")
    if isinstance(holder, list | tuple):
        if not keys[0].isdigit() or int(keys[0]) >= len(holder):
            raise InputError(f"{path}: {keys[0]!r} is not an index of a list of {len(holder)}, which counts from 0.")
        index = int(keys[0])
        return type(holder)([*holder[:index], _with_value(holder[index], keys[1:], value, path), *holder[index + 1 :]])
    place = path.removesuffix("." + ".".join(keys))
    raise InputError(f"{path}: {place} is {holder!r}, which holds no {keys[0]!r}. Set that as a whole.")
