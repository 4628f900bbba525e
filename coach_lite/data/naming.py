"""Gives a table's columns the names of the layout, from those that users give and those that other libraries use."""

import re
from collections.abc import Mapping, Sequence

from ..errors import InputError, suggest
from ..spaces import ACTION
from .layout import DONE, EPISODE, NEXT, REWARD, STATE, TERMINATED, TRUNCATED, normalised

Renaming = Mapping[str, str | None]
"""A new name for some of the columns, or None for one to leave out."""

_OTHER_NAMES = {
    EPISODE: ("episode", "episode_index", "eps_id"),
    STATE: ("observation", "observations", "obs", "state", "states"),
    ACTION: ("actions",),
    REWARD: ("rewards",),
}
_OTHER_FLAGS = {
    TERMINATED: ("terminations", "terminateds"),
    TRUNCATED: ("truncations", "truncateds", "timeout", "timeouts"),
    DONE: ("dones", "terminal", "terminals", "game_over"),
}


def layout_names(header: Sequence[str], renaming: Renaming) -> list[str]:
    """The name under which each column is read, which is empty for one that is left out."""
    names = [normalised(name) for name in header]
    names = _renamed(names, {normalised(old): normalised(new or "") for old, new in renaming.items()})
    stems = {_stem(name) for name in names} | {STATE for name in names if name.startswith(STATE)}
    says_all_about_ends = {EPISODE, TERMINATED} <= stems
    changes = {}
    for name, others in (_OTHER_NAMES if says_all_about_ends else _OTHER_NAMES | _OTHER_FLAGS).items():
        other = next((other for other in others if other in stems), None)
        if other and name not in stems:
            changes[other] = name
            if name == STATE:
                changes[NEXT + other] = NEXT + name
    return _renamed(names, changes)


def check_renaming(header: Sequence[str], renaming: Renaming) -> None:
    """Refuse a new name for a column that is not there."""
    names = [normalised(name) for name in header]
    for old in renaming:
        if normalised(old) not in {*names, *map(_stem, names)}:
            raise InputError(f"`columns` names {old!r}, but there is no such column. {suggest(old, header):.300}")


def count_needed(names: Sequence[str]) -> int:
    """How many of the id, the state, the action and the reward are among these names."""
    return len({STATE if name.startswith(STATE) else _stem(name) for name in names} & _OTHER_NAMES.keys())


def how_to_rename(old: str, new: str | None) -> str:
    return f"give the data set columns={{{old!r}: {new!r}}}"


def _stem(name: str) -> str:
    """The name without the number at its end."""
    return re.sub(r"_?\d{1,9}$", "", name)


def _renamed(names: list[str], changes: dict[str, str]) -> list[str]:
    """A change of `obs` applies to `obs_0`, `obs_1` and so on, unless a column has that very name."""
    stems = changes.keys() - set(names)

    def renamed(name: str) -> str:
        if name in changes or (old := _stem(name)) not in stems:
            return changes.get(name, name)
        number = name.removeprefix(old).lstrip("_")
        return changes[old] and f"{changes[old]}_{number}"

    return [renamed(name) for name in names]
