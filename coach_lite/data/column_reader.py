"""Reads logged episodes from the columns of a table, whatever its format."""

import difflib

import numpy as np

from ..environments.given_objects import label
from ..environments.precision import LARGE
from ..errors import InputError
from ..filters.base import ROUNDING, row_bounds
from ..spaces import ACTION, MASK, Leaf, Spaces
from . import layout
from .base import DataContext, DiscreteActionSpace, SpacesDefinition, TableSettings
from .episodes import check_ends_are_clear, check_settings_apply, find_episodes, flags_among
from .layout import ALL_PROBABILITIES, KINDS, NEXT, PROBABILITY, REWARD, STATE, Groups
from .logged import Arrays, LoggedData, action_offsets
from .naming import check_renaming, how_to_rename
from .rounding import check_rounding
from .table import Kinds, Table

_ROUNDED_PROBABILITY = 0.005  # as from printing two decimals


def read_columns(params: TableSettings, context: DataContext, table: Table) -> LoggedData:
    if not context.has_borrowed_settings:
        check_renaming(table.header, params.columns)
        check_settings_apply(table, params)
    names, spaces = table.names.keys(), context.spaces
    groups, successors = (layout.state_groups(names, spaces, table.routes, prefix) for prefix in ("", NEXT))
    actions = layout.matching(names, ACTION)
    for name, found in {STATE: groups.keys() - {MASK}, ACTION: actions, REWARD: REWARD in names}.items():
        if not found:
            raise _missing(table, name)
    if successors and {k: len(v) for k, v in successors.items()} != {k: len(v) for k, v in groups.items()}:
        raise InputError(f"only some states have a column that starts with {NEXT!r}. Give one for each, or none.")
    kinds = {name: kind for name, kind in KINDS.items() if name in names and kind != "flag"}
    kinds |= dict.fromkeys(flags_among(names), "flag") | dict.fromkeys(actions, "Float64")
    for key, columns in (*groups.items(), *successors.items()):
        whole = spaces and key in spaces.observations and spaces.observations[key].dtype.kind != "f"
        kinds |= dict.fromkeys(columns, "Float64" if whole else "Float32")
    notes = _note_unused(table, kinds)
    check_ends_are_clear(table, params)
    table.load(kinds)
    lengths, terminated, assumed = find_episodes(table, params)
    if spaces is None:
        definition = context.definition or SpacesDefinition()
        action_space = definition.action or _count_actions(table, actions, groups)
        spaces = layout.implied_spaces(groups, table.routes, action_space.leaves(), definition)
    layout.check_fit(groups, actions, spaces, _other_task_advice(context))
    if context.has_counted_actions:
        fix = "Give spaces_definition an action: DiscreteActionSpace, with the number of actions."
        is_new = table.numbers(actions[0]) >= spaces.actions.choices[0]
        table.refuse(is_new, actions[0], "is an action that the first table lacks", fix)
    observation, action = _observations(table, groups, spaces), _actions(table, actions, spaces)
    if spaces.masked and spaces.actions.is_discrete:
        table.refuse(~_taken(observation[MASK], action), actions[0], f"is forbidden by the row's {MASK}")
    finals, has_final = _finals(table, successors, spaces, observation, lengths.cumsum() - 1)
    chances = _probabilities(table, action, spaces) if spaces.actions.is_discrete else (None, None)
    reward = table.numbers(REWARD).copy()
    _check_rounding(table, groups, spaces, lengths)
    return LoggedData(
        spaces, observation, action, reward, lengths, terminated, finals, has_final, *chances, (*notes, *assumed)
    )


def _other_task_advice(context: DataContext) -> str:
    """A preset that was given other data still has its own environment."""
    if context.environment is None:
        return ""
    task = label(context.environment.level)
    return f" If the data is not from {task}, give its task as the level, or set env_params=None to learn without one."


def _missing(table: Table, name: str) -> InputError:
    others = [table.own_name(other) for other in table.names if not layout.is_read(other)]
    near = next(iter(difflib.get_close_matches(name, others, 1)), "NAME")
    each = f" For several, the new names are such as '{STATE}_speed'." * (name == STATE)
    unused = f" These columns are not used: {', '.join(others):.300}." * bool(others)
    return InputError(f"it has no column {name!r}. Add one, or {how_to_rename(near, name)}.{each}{unused}")


def _note_unused(table: Table, used: Kinds) -> list[str]:
    """Refuse a column that looks as if it was meant to be read."""
    unused = {name: table.own_name(name) for name in table.names if name not in used}
    absent = [known for known in KINDS if known not in table.names and known not in (layout.DONE, layout.ENVIRONMENT)]
    for name, own in unused.items():
        if near := difflib.get_close_matches(name, [*absent, f"{STATE}_{name.rpartition('_')[2]}"], 1, 0.88):
            fix = f"Call it {near[0]!r}, or to leave it out, {how_to_rename(own, None)}."
            raise InputError(f"the column {own!r} is unknown. {fix}")
    return [f"These columns are not used: {', '.join(unused.values()):.300}."] * bool(unused)


def _count_actions(table: Table, columns: list[str], groups: Groups) -> DiscreteActionSpace:
    fix = "Give spaces_definition an action: DiscreteActionSpace, or BoxActionSpace with the bounds."
    if len(columns) > 1:
        raise InputError(f"it has several action columns, whose range is unknown. {fix}")
    values = table.numbers(columns[0])
    table.refuse((values != values.round()) | (values < 0), columns[0], "is not a whole number from 0 on", fix)
    if MASK in groups:
        return DiscreteActionSpace(num_actions=len(groups[MASK]))
    if ALL_PROBABILITIES in table.names:
        counts = table.frame[ALL_PROBABILITIES].list.len().fill_null(0)
        table.refuse(counts.to_numpy() == 0, ALL_PROBABILITIES, "is not a list of probabilities")
        return DiscreteActionSpace(num_actions=counts.mode().max())
    seen = np.unique(values)
    if (gaps := seen != np.arange(len(seen))).any():
        problem = f"is an action although {gaps.argmax()} never is, so the number of actions is unclear"
        table.refuse(values == seen[-1], columns[0], problem, f"Number them from 0. {fix}")
    return DiscreteActionSpace(num_actions=len(seen))


def _within(table: Table, name: str, values: np.ndarray, low: float, high: float, whole: bool) -> np.ndarray:
    inside = (values.round() if whole else values).clip(low, high)
    wrong = np.abs(values - inside) > (0 if whole else ROUNDING * (1 + np.abs(inside)))
    table.refuse(wrong, name, f"is not a {'whole ' * whole}number from {low:g} to {high:g}")
    return inside


def _actions(table: Table, columns: list[str], spaces: Spaces) -> np.ndarray:
    offsets = action_offsets(spaces)
    low, high = (bound + offsets for bound in row_bounds(spaces.actions))
    entries = [
        _within(table, name, table.numbers(name), low[index], high[index], index >= spaces.actions.dimensions)
        for index, name in enumerate(columns)
    ]
    return np.stack(entries, 1) - offsets


def _observations(table: Table, groups: Groups, spaces: Spaces, rows: np.ndarray | None = None) -> Arrays:
    """All rows, or only `rows` of columns that may have empty cells."""
    leaves = spaces.observations | {MASK: Leaf.box([sum(spaces.actions.choices)], np.bool_, 0, 1)}
    arrays = {}
    for key in (key for key in leaves if key in groups):
        leaf, entries = leaves[key], []
        for name, low, high in zip(groups[key], leaf.low.ravel(), leaf.high.ravel(), strict=True):
            values = table.numbers(name, optional=rows is not None)
            values = values if leaf.dtype.kind == "f" else _within(table, name, values, low, high, True)
            entries.append(values if rows is None else values[rows])
        arrays[key] = np.stack(entries, 1).astype(leaf.stored_dtype, copy=False).reshape(-1, *leaf.shape)
    return arrays


def _check_rounding(table: Table, groups: Groups, spaces: Spaces, lengths: np.ndarray) -> None:
    names = [name for key, leaf in spaces.observations.items() if not leaf.categorical for name in groups[key]]
    large = [name for name in (*names, REWARD) if table.frame[name].abs().max() > LARGE]
    for name, exact in table.unrounded(large):
        check_rounding(f"the column {name!r}", exact, lengths)


def _finals(
    table: Table, groups: Groups, spaces: Spaces, observation: Arrays, last: np.ndarray
) -> tuple[Arrays, np.ndarray]:
    finals = {key: array[last] for key, array in observation.items()}
    known = np.zeros(len(table.frame), bool)
    for name in (name for columns in groups.values() for name in columns):
        known |= table.given(name)
    inner = known.copy()
    inner[last] = False
    fix = "Add the rows between them, or mark the row as 'truncated' and begin a new episode."
    for key, columns in groups.items():
        for name, states in zip(columns, observation[key].reshape(len(known), -1).T, strict=True):
            values = table.numbers(name, optional=True)
            table.refuse(known & np.isnan(values), name, "")
            differs = inner & ~np.isclose(values, np.roll(states, -1), 1e-4, 1e-6)
            table.refuse(differs, name, "is not the state in the episode's next row", fix)
    for key, array in _observations(table, groups, spaces, last[known[last]]).items():
        finals[key][known[last]] = array
    return finals, known[last]


def _probabilities(table: Table, action: np.ndarray, spaces: Spaces) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Those of the actions taken, and of all actions."""
    taken = everything = None
    if ALL_PROBABILITIES in table.names:
        lists, count = table.frame[ALL_PROBABILITIES], spaces.actions.choices[0]
        table.refuse(lists.list.len().fill_null(0).to_numpy() != count, ALL_PROBABILITIES, f"is not {count} numbers")
        everything = lists.explode().to_numpy().reshape(-1, count)
        sums_to_one = np.abs(everything.sum(1) - 1) <= min(_ROUNDED_PROBABILITY * count, 0.05) + 1e-9
        possible = ((everything >= 0) & (everything <= 1)).all(1) & sums_to_one
        table.refuse(~possible, ALL_PROBABILITIES, "is not a list of probabilities that add up to 1")
        taken = _taken(everything, action)
        table.refuse(taken == 0, ALL_PROBABILITIES, "gives no chance to the action that was taken")
    if PROBABILITY in table.names:
        given = table.numbers(PROBABILITY)
        table.refuse((given <= 0) | (given > 1), PROBABILITY, "is not above 0 and at most 1")
        if taken is not None:
            table.refuse(abs(given - taken) > _ROUNDED_PROBABILITY, PROBABILITY, f"contradicts {ALL_PROBABILITIES}")
        taken = given
    return taken, everything


def _taken(columns: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(columns, action.astype(np.int64), 1)[:, 0]
