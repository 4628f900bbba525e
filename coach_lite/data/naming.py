"""Gives a table's columns the names of the layout, from those that users give and those that other libraries use."""

import re
from collections.abc import Mapping, Sequence

from ..errors import InputError, suggest
from ..spaces import ACTION
from .layout import DONE, ENVIRONMENT, EPISODE, KINDS, NEXT, REWARD, STATE, TERMINATED, TRUNCATED, is_read, normalised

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
_OTHER_ENVIRONMENTS = ("env_id", "env_index", "env_idx", "env")


def layout_names(header: Sequence[str], renaming: Renaming) -> list[str]:
    """The name under which each column is read, which is empty for one that is left out."""
    given = {normalised(old): normalised(new or "") for old, new in renaming.items()}
    states = (STATE, *_OTHER_NAMES[STATE])
    successors = {NEXT + old: NEXT + new for old, new in given.items() if new.startswith(states)}
    names = _renamed([normalised(name) for name in header], successors | given)
    stems = {_stem(name) for name in names} | {STATE for name in names if name.startswith(STATE)}
    says_all_about_ends = {EPISODE, TERMINATED} <= stems
    changes = {}
    for name, others in (_OTHER_NAMES if says_all_about_ends else _OTHER_NAMES | _OTHER_FLAGS).items():
        other = next((other for other in others if other in stems), None)
        if other and name not in stems:
            changes[other] = name
            if name == STATE:
                spellings = (NEXT + other, f"new_{other}", f"{other}_next")
                changes[next(filter(stems.__contains__, spellings), NEXT + other)] = NEXT + name
    if not {EPISODE, ENVIRONMENT} & stems and (other := next(filter(names.__contains__, _OTHER_ENVIRONMENTS), None)):
        changes[other] = ENVIRONMENT
    return _renamed(names, changes)


def check_renaming(header: Sequence[str], renaming: Renaming) -> None:
    """Refuse a new name for a column that is not there, and one under which nothing is read."""
    names = list(zip(map(normalised, header), layout_names(header, renaming), strict=True))
    for old, new in renaming.items():
        results = [result for name, result in names if normalised(old) in (name, _stem(name))]
        if not results:
            raise InputError(f"`columns` names {old!r}, but there is no such column. {suggest(old, header):.300}")
        if new and not any(map(is_read, results)):
            known = suggest(new, [STATE, ACTION, *KINDS])
            raise InputError(f"`columns` calls {old!r} {new!r}, but no column of that name is read. {known}")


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
