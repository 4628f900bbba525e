"""A run's settings as text by dotted path, in the form in which runs are compared and shown. No secret is in them."""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from ..errors import InputError
from ..secrets.settings import anonymous
from ..typed_json import CLASS, Unloaded, decode, dotted_leaves, is_plain
from .files import json_object, read_file

Settings = dict[str, str]
# These change neither what is learned nor what the final score estimates.
INCIDENTAL = (
    *("name", "vis_params", "checkpoint_params", "preset_validation_params", "env_params.num_workers"),
    *("schedule_params.type", "schedule_params.steps_between_evaluation_periods", "schedule_params.evaluation_steps"),
    *("schedule_params.num_evaluation_envs", "evaluation_env_params.num_workers"),
)
_LONGEST_TEXT = 300


class StoredSettings(NamedTuple):
    typed: Settings
    untyped: Settings
    """As format 1 would have stored them, in which a tuple is a list."""


class _Member(str):
    """An Enum's member, whose class a report must not import. Its value is taken to be its name in lower case."""

    shown: str

    def __repr__(self) -> str:
        return self.shown


def read_settings(directory: Path) -> StoredSettings:
    """Every setting but the level."""
    values = read_file(
        directory / "parameters.json", lambda path: dict(dotted_leaves(_value(anonymous(json_object(path)))))
    )
    if "agent_params.type" not in values and not any(path.startswith("agents_params.") for path in values):
        raise InputError("parameters.json: there are no agent_params, so these are not a run's settings.")
    if values.pop("env_params.level", None) == values.get("evaluation_env_params.level"):
        values.pop("evaluation_env_params.level", None)
    values.pop("evaluation_env_params", None)  # it is None, as in the runs from before there was such a setting
    typed = {path: as_text(value) for path, value in values.items()}
    untyped = {
        path: typed[path] if is_plain(value) else as_text(_untyped(value))
        for path, value in values.items()
        if not path.endswith(f".{CLASS}")
    }
    return StoredSettings(typed, untyped)


def matters(path: str) -> bool:
    return not f"{path}.".startswith(tuple(f"{setting}." for setting in INCIDENTAL))


def as_text(value: Any) -> str:
    """JSON where that says everything, and otherwise Python. A long text is cut, and a digest keeps it distinct."""
    if type(value) is str:
        text = value
    elif is_plain(value):
        text = json.dumps(value, ensure_ascii=False)
    else:
        with np.printoptions(threshold=sys.maxsize, linewidth=sys.maxsize, floatmode="unique"):
            text = repr(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:60]}... #{digest(text)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def _value(stored: Any) -> Any:
    """The Python value of a stored one. An object of a user's class becomes a dict of its fields."""
    if isinstance(stored, list):
        return [_value(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    content = {key: _value(item) for key, item in stored.items()}
    if isinstance(content.get("$fields"), dict):
        return {CLASS: content.get(CLASS), **content["$fields"]}
    if CLASS in content:
        if (name := content.get("$member", content.get("$flags"))) is None:
            return content[CLASS]
        member = _Member(str(name).lower())
        member.shown = f"{str(content[CLASS]).rpartition(':')[2]}.{name}"
        return member
    if len(content) != 1 or not next(iter(content)).startswith("$"):
        return content
    value = decode(content, dict)
    return next(iter(content.values())) if isinstance(value, Unloaded) else value


def _untyped(value: Any) -> Any:
    value = value.as_posix() if isinstance(value, Path) else value  # Windows could not make runs of format 1
    return json.loads(to_json(value, fallback=repr, inf_nan_mode="strings", bytes_mode="hex"))
