"""Reads logged episodes from a CSV file."""

import difflib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from ..environments.precision import LARGE
from ..errors import InputError, SettingError, suggest
from ..filters.base import ROUNDING, row_bounds
from ..parameters import Count
from ..spaces import ACTION, MASK, Leaf, Spaces
from . import csv_layout as layout
from .base import DataContext, Dataset, DiscreteActionSpace, SpacesDefinition
from .csv_episodes import group_rows, read_ends
from .csv_layout import ALL_PROBABILITIES, EPISODE, NEXT, PROBABILITY, REWARD, STEP, TERMINATED, TRUNCATED, Groups
from .csv_room import ADVICE
from .csv_table import Table
from .logged import Arrays, LoggedData, action_offsets, joined
from .rounding import check_rounding

PathText = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]

_KINDS = {EPISODE: "text", STEP: "Float64", REWARD: "Float32", TERMINATED: "flag", TRUNCATED: "flag"}
_KINDS |= {PROBABILITY: "Float64", ALL_PROBABILITIES: "list"}
_VAGUE_ENDS = ("done", "dones", "terminal", "terminals", "game_over", "timeout", "timeouts")
_ROUNDED_PROBABILITY = 0.005  # as from printing two decimals


class CsvDataset(Dataset):
    """A table with a row for each step: `episode_id`, `state_feature_*`, `action` and `reward`."""

    path = "read_csv"

    filepath: PathText | list[PathText]
    """The file, relative to the working directory, or several whose episodes are put together."""
    is_episodic: bool = True
    """Where no column says how an episode's last row came about: whether the task ended there, or only the log."""
    max_episode_steps: Count | None = None
    """The log's time limit. An unmarked episode with this many rows was cut off."""


def read_csv(params: CsvDataset, context: DataContext) -> LoggedData:
    files = [params.filepath] if isinstance(params.filepath, str) else params.filepath
    if not files:
        raise params.error("filepath", "must name at least one file.")
    first = _read_file(params, context, files[0])
    others = [_read_file(params, replace(context, spaces=first.spaces), file) for file in files[1:]]
    return joined([first, *others]) if others else first


def _read_file(params: CsvDataset, context: DataContext, file: str) -> LoggedData:
    try:
        return _read(params, context, Table(Path(file).expanduser()))
    except SettingError:
        raise
    except (InputError, OSError) as error:
        raise InputError(f"cannot use {file}: {error}") from error
    except MemoryError:
        raise InputError(f"cannot use {file}: it does not fit into memory. {ADVICE}") from None


def _read(params: CsvDataset, context: DataContext, table: Table) -> LoggedData:
    names, spaces = table.positions.keys(), context.spaces
    groups, successors = (layout.state_groups(names, spaces, prefix) for prefix in ("", NEXT))
    actions = layout.matching(names, ACTION)
    for name, found in {f"{layout.STATE}_0": groups.keys() - {MASK}, ACTION: actions, REWARD: REWARD in names}.items():
        if not found:
            raise InputError(f"it has no column {name!r}. Rename or add one. {suggest(name, names)}")
    if successors and {k: len(v) for k, v in successors.items()} != {k: len(v) for k, v in groups.items()}:
        raise InputError(f"only some states have a column that starts with {NEXT!r}. Give one for each, or none.")
    if TERMINATED in names:
        params.refuse_changed("is_episodic", "max_episode_steps", because=f"the file has a column {TERMINATED!r}")
    kinds = {name: kind for name, kind in _KINDS.items() if name in names} | dict.fromkeys(actions, "Float64")
    for key, columns in (*groups.items(), *successors.items()):
        whole = spaces and key in spaces.observations and spaces.observations[key].dtype.kind != "f"
        kinds |= dict.fromkeys(columns, "Float64" if whole else "Float32")
    notes = _note_unused([name for name in names if name not in kinds], kinds)
    table.load(kinds)
    lengths = group_rows(table)
    if spaces is None:
        definition = context.definition or SpacesDefinition()
        action_space = definition.action or _count_actions(table, actions, groups)
        spaces = layout.implied_spaces(groups, action_space.leaves(), definition)
    layout.check_fit(groups, actions, spaces)
    observation, action = _observations(table, groups, spaces), _actions(table, actions, spaces)
    if spaces.masked and spaces.actions.is_discrete:
        table.refuse(~_taken(observation[MASK], action), actions[0], f"is forbidden by the row's {MASK}")
    terminated, assumed = read_ends(table, lengths, params.is_episodic, params.max_episode_steps)
    finals, has_final = _finals(table, successors, spaces, observation, lengths.cumsum() - 1)
    chances = _probabilities(table, action, spaces) if spaces.actions.is_discrete else (None, None)
    reward = table.numbers(REWARD).copy()
    _check_rounding(table, groups, spaces, lengths)
    return LoggedData(
        spaces, observation, action, reward, lengths, terminated, finals, has_final, *chances, (*notes, *assumed)
    )


def _note_unused(unused: list[str], used: dict[str, str]) -> list[str]:
    """Refuse a column that looks as if it was meant to be read."""
    for name in unused:
        if name in _VAGUE_ENDS and TERMINATED not in used:
            fix = f"Call it {TERMINATED!r} if it marks real ends only, {TRUNCATED!r} if time limits only, or remove it."
            raise InputError(f"the column {name!r} does not say whether episodes ended or were cut off. {fix}")
        wanted = [*(known for known in _KINDS if known not in used), f"{layout.STATE}_{name.rpartition('_')[2]}"]
        if near := difflib.get_close_matches(name, wanted, 1, 0.88):
            raise InputError(f"the column {name!r} is unknown. Call it {near[0]!r}, or remove it.")
    return [f"These columns are not used: {', '.join(unused):.300}."] * bool(unused)


def _count_actions(table: Table, columns: list[str], groups: Groups) -> DiscreteActionSpace:
    fix = "Give spaces_definition an action: DiscreteActionSpace, or BoxActionSpace with the bounds."
    if len(columns) > 1:
        raise InputError(f"it has several action columns, whose range is unknown. {fix}")
    values = table.numbers(columns[0])
    table.refuse((values != values.round()) | (values < 0), columns[0], "is not a whole number from 0 on", fix)
    if MASK in groups:
        return DiscreteActionSpace(num_actions=len(groups[MASK]))
    if ALL_PROBABILITIES in table.positions:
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
        known |= table.frame[f"{name} given"].to_numpy()
    inner = known.copy()
    inner[last] = False
    for key, columns in groups.items():
        for name, states in zip(columns, observation[key].reshape(len(known), -1).T, strict=True):
            values = table.numbers(name, optional=True)
            table.refuse(known & np.isnan(values), name, "")
            differs = inner & ~np.isclose(values, np.roll(states, -1), 1e-4, 1e-6)
            table.refuse(differs, name, "is not the state in the episode's next row", "Add the rows between them.")
    for key, array in _observations(table, groups, spaces, last[known[last]]).items():
        finals[key][known[last]] = array
    return finals, known[last]


def _probabilities(table: Table, action: np.ndarray, spaces: Spaces) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Those of the actions taken, and of all actions."""
    taken = everything = None
    if ALL_PROBABILITIES in table.positions:
        lists, count = table.frame[ALL_PROBABILITIES], spaces.actions.choices[0]
        table.refuse(lists.list.len().fill_null(0).to_numpy() != count, ALL_PROBABILITIES, f"is not {count} numbers")
        everything = lists.explode().to_numpy().reshape(-1, count)
        sums_to_one = np.abs(everything.sum(1) - 1) <= min(_ROUNDED_PROBABILITY * count, 0.05) + 1e-9
        possible = ((everything >= 0) & (everything <= 1)).all(1) & sums_to_one
        table.refuse(~possible, ALL_PROBABILITIES, "is not a list of probabilities that add up to 1")
        taken = _taken(everything, action)
        table.refuse(taken == 0, ALL_PROBABILITIES, "gives no chance to the action that was taken")
    if PROBABILITY in table.positions:
        given = table.numbers(PROBABILITY)
        table.refuse((given <= 0) | (given > 1), PROBABILITY, "is not above 0 and at most 1")
        if taken is not None:
            table.refuse(abs(given - taken) > _ROUNDED_PROBABILITY, PROBABILITY, f"contradicts {ALL_PROBABILITIES}")
        taken = given
    return taken, everything


def _taken(columns: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(columns, action.astype(np.int64), 1)[:, 0]
