"""The names of a table's columns, and the spaces that they imply."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..spaces import ACTION, MASK, OBSERVATION, Leaf, Spaces
from .base import SpacesDefinition

EPISODE, STEP, REWARD, TERMINATED, TRUNCATED = "episode_id", "transition_number", "reward", "terminated", "truncated"
PROBABILITY, ALL_PROBABILITIES = "action_probability", "all_action_probabilities"
STATE, NEXT = "state_feature", "next_"
DONE = "done"
"""A flag for an end of either kind."""
ENVIRONMENT = "environment_number"
"""Which of several environments that ran side by side took the step."""
KINDS = {EPISODE: "text", STEP: "Float64", REWARD: "Float32", PROBABILITY: "Float64", ALL_PROBABILITIES: "list"}
KINDS |= {ENVIRONMENT: "text"} | dict.fromkeys((TERMINATED, TRUNCATED, DONE), "flag")
"""How each column with a fixed name is read."""

Groups = dict[str, list[str]]
"""For each observation key, its columns in order."""
Routes = dict[str, tuple[str, ...]]
"""For each observation key that is a field of a struct, the fields that lead to it, as the source spells them."""


def normalised(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_vector(name: str) -> bool:
    """Whether the column belongs to a state, an action or a mask, which may have many entries."""
    return bool(re.fullmatch(rf"({NEXT})?({STATE}.*|{MASK}_?\d*)|{ACTION}_?\d*", name))


def is_read(name: str) -> bool:
    return name in KINDS or is_vector(name)


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def state_names(key: str, size: int) -> list[str]:
    """The columns under which an observation key is written."""
    if key in (MASK, OBSERVATION):
        return numbered(STATE if key == OBSERVATION else MASK, size)
    return [f"{STATE}_{key}"] if size == 1 else numbered(f"{STATE}_{key}", size)


def in_order(found: Iterable[tuple[str, str]]) -> list[str]:
    """Columns, each given after its number, in numeric order. A gap would shift all later entries of the array."""
    pairs = sorted((int(number or 0), name) for number, name in found)
    for expected, (number, name) in enumerate(pairs, min(pairs[0][0], 1) if pairs else 0):
        if number != expected:
            problem = f"number {expected} is missing before" if number > expected else "another has the number of"
            fix = "Number them from 0 or 1, without gaps, or give them names that do not end in _ and a number."
            raise InputError(f"among the columns, {problem} {name!r}. {fix}")
    return [name for _, name in pairs]


def matching(names: Iterable[str], prefix: str) -> list[str]:
    """The column `prefix`, or those with a number after it."""
    return in_order((match[1], name) for name in names if (match := re.fullmatch(rf"{prefix}_?(\d*)", name)))


def state_groups(names: Collection[str], spaces: Spaces | None, routes: Routes, prefix: str = "") -> Groups:
    """The columns of the observations, or with the prefix `NEXT` those of their successors."""
    known = {normalised(key): key for key in (spaces.observations if spaces else routes)}
    found: dict[str, list[tuple[str, str]]] = {}
    for name in names:
        if match := re.fullmatch(rf"{prefix}{STATE}_?(.*)", name):
            key, _, number = match[1].rpartition("_")
            if match[1] in known or not number.isdecimal():
                key, number = match[1], ""
            found.setdefault(known.get(key, key or OBSERVATION), []).append((number, name))
    for key in found.keys() - {OBSERVATION, *known.values()}:
        if all(int(number) > 1 for number, _ in found[key] if number):  # as in pm_10, where it is part of the name
            for number, name in found.pop(key):
                found.setdefault(f"{key}_{number}" if number else key, []).append(("", name))
    groups = {key: in_order(found[key]) for key in sorted(found)}
    mask = matching(names, prefix + MASK)
    return groups | ({MASK: mask} if mask and (spaces is None or spaces.masked) else {})


def check_fit(groups: Groups, actions: list[str], spaces: Spaces, advice: str) -> None:
    wanted = {key: leaf.size for key, leaf in spaces.observations.items()}
    wanted |= {MASK: sum(spaces.actions.choices)} if spaces.masked else {}
    if {key: len(columns) for key, columns in groups.items()} != wanted:
        needed = ", ".join(_span(state_names(key, size)) for key, size in wanted.items())
        found = ", ".join(map(_span, groups.values()))
        problem = f"the task needs the columns {needed}, but the data has {found}."
        raise InputError(f"{problem} Rename, add or remove some.{advice}")
    if len(actions) != spaces.actions.width:
        problem = f"the actions are {spaces.actions}, but the data has {_span(actions)}."
        raise InputError(f"{problem} Give a column to each.{advice}")


def implied_spaces(
    groups: Groups, routes: Routes, action_leaves: dict[str, Leaf], definition: SpacesDefinition
) -> Spaces:
    """A column with a name of its own is one number, and numbered columns are a vector."""
    leaves = {}
    for key, columns in groups.items():
        if key != MASK:
            box = Leaf.box(() if columns == [f"{STATE}_{normalised(key)}"] else [len(columns)])
            route = () if groups.keys() - {MASK} == {OBSERVATION} else (key,)
            leaves[key] = replace(box, route=routes.get(key, route))
    for key, count in definition.discrete_states.items():
        if key not in leaves or leaves[key].size != 1:
            raise definition.error("discrete_states", f"{key!r} must be one column. The states are {list(leaves)}.")
        box = Leaf.box((), np.int64, 0, count - 1)
        leaves[key] = replace(box, categorical=True, route=leaves[key].route)
    return Spaces(leaves, action_leaves, MASK in groups)


def action_names(spaces: Spaces) -> list[str]:
    return [ACTION] if spaces.actions.width == 1 else numbered(ACTION, spaces.actions.width)


def _span(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
