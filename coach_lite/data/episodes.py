"""Finds the episodes among the rows of a table, and how each of them ended."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from .base import TableSettings
from .layout import DONE, ENVIRONMENT, EPISODE, STEP, TERMINATED, TRUNCATED
from .naming import how_to_rename
from .table import NOT_UTF8, ROW, Table

Flags = dict[str, np.ndarray]
_FOLLOW = "does not follow its episode's step before"


class Episodes(NamedTuple):
    lengths: np.ndarray
    terminated: np.ndarray
    notes: list[str]
    """What had to be assumed."""


def flags_among(names: Collection[str]) -> list[str]:
    """The columns that mark ends. Beside ids and `terminated`, `done` has nothing to add."""
    needless = {DONE} if EPISODE in names and TERMINATED in names else set()
    return [name for name in (TERMINATED, TRUNCATED, DONE) if name in names and name not in needless]


def check_settings_apply(table: Table, params: TableSettings) -> None:
    """Refuse settings that the columns overrule."""
    if TERMINATED in table.names:
        idle = ["is_episodic", "max_episode_steps"] if EPISODE in table.names else ["is_episodic"]
        params.refuse_changed(*idle, because=f"the data has a column {table.own_name(TERMINATED)!r}")


def check_ends_are_clear(table: Table, params: TableSettings) -> None:
    """Refuse columns and settings that leave open where or how episodes end."""
    names, limit = table.names, params.max_episode_steps
    if DONE in names and not names.keys() & {TERMINATED, TRUNCATED} and not limit and params.is_episodic:
        own = table.own_name(DONE)
        raise InputError(
            f"the column {own!r} does not say whether episodes ended or were cut off. If it marks real ends only,"
            f" {how_to_rename(own, TERMINATED)}, and if time limits only, {TRUNCATED!r} in that place. If it marks"
            f" both, give max_episode_steps, or add a column {TRUNCATED!r}."
        )
    if not (EPISODE in names or STEP in names or flags_among(names) or limit):
        raise InputError(
            f"nothing says where its episodes end. Add a column {EPISODE!r}, or flags {TERMINATED!r} and {TRUNCATED!r}."
            f" If one has another name, {how_to_rename('NAME', EPISODE)}. An index of pandas is read only if it has a"
            " name. If all episodes are equally long, give max_episode_steps."
        )


def find_episodes(table: Table, params: TableSettings) -> Episodes:
    """Also puts each episode's rows together and in order."""
    has_ids = EPISODE in table.names
    environment = _group_by_environment(table)
    lengths = _group_by_ids(table, environment) if has_ids else None
    flags = {name: table.flags(name) for name in flags_among(table.names)}
    if lengths is None:
        lengths = _split_at_ends(table, environment, flags, params.max_episode_steps)
    last = lengths.cumsum() - 1
    for name, marked in flags.items():
        flags[name], marked[last] = marked[last], False
        table.refuse(
            marked, name, "ends an episode that has later rows", f"Give those a new {EPISODE}.{_shared_ids(table)}"
        )
    terminated, notes = _terminated(flags, lengths, params), []
    if not has_ids:
        unfinished = np.diff(environment[last], append=-1) != 0
        for marked in flags.values():
            unfinished &= ~marked
        terminated &= ~unfinished
        notes = _notes_without_ids(table, flags, lengths, unfinished.sum())
    notes += _note_on_parts(table, lengths)
    if not flags.keys() & {TERMINATED, TRUNCATED}:
        counts = f"{terminated.sum():,} episodes count as ended and {(~terminated).sum():,} as cut off"
        notes.append(f"The data has no {TERMINATED!r} column, so {counts}. See is_episodic and max_episode_steps.")
    return Episodes(lengths, terminated, notes)


def _group_by_environment(table: Table) -> np.ndarray:
    """Puts each environment's rows together, in the order that they have, and gives each row a number for it."""
    if ENVIRONMENT not in table.names:
        return np.zeros(len(table.frame), np.int8)
    names = table.frame[ENVIRONMENT]
    table.refuse((names == "").to_numpy(), ENVIRONMENT, "")
    environment = _first_with_same(names)
    order = environment.argsort(kind="stable")
    table.frame = table.frame[order]
    return environment[order]


def _first_with_same(names: Any) -> np.ndarray:
    """For each entry of a series of texts, where that text first comes."""
    _, first, inverse = np.unique(names.rank("dense").to_numpy(), return_index=True, return_inverse=True)
    return first[inverse]


def _group_by_ids(table: Table, environment: np.ndarray) -> np.ndarray:
    """Equal ids in two environments are two episodes."""
    ids = table.frame[EPISODE]
    table.refuse((ids == "").to_numpy(), EPISODE, "")
    starts = np.flatnonzero(ids.ne_missing(ids.shift()).to_numpy() | (np.diff(environment, prepend=0) != 0))
    names, lengths = ids.gather(starts), np.diff(starts, append=len(ids))
    garbled = names.str.contains(NOT_UTF8, literal=True).to_numpy().repeat(lengths)
    table.refuse(garbled, EPISODE, "is not UTF-8, so ids cannot be told apart", "Save the file as CSV in UTF-8.")
    decimals, exponent = names.str.extract_groups(r"^\d[.,]?(\d*)[eE]\+(\d{1,3})$").struct.unnest()
    # R writes the exact 100000 as 1e+05, and a spreadsheet begins to round at twelve digits.
    rounded = exponent.cast(int) > decimals.str.len_bytes().replace(0, 10)
    rounded_rows = rounded.fill_null(False).to_numpy().repeat(lengths)
    table.refuse(rounded_rows, EPISODE, "was rounded by a spreadsheet or as a float", "Save the ids as text.")
    apart = _shared_ids(table)
    if ENVIRONMENT in table.names:
        names = table.frame[ENVIRONMENT].gather(starts) + "\0" + names
    if STEP not in table.names:
        table.refuse(
            ~names.is_first_distinct().to_numpy().repeat(lengths),
            EPISODE,
            "comes back after another episode, so it could continue the earlier one or be new",
            f"Give each episode its own id, or add a column {STEP!r} that counts its steps.{apart}",
        )
        return lengths
    episode, step = _first_with_same(names).repeat(lengths), table.numbers(STEP)
    if names.is_duplicated().any() or (np.diff(step)[np.diff(episode) == 0] != 1).any():
        order = np.lexsort((step, episode))
        table.frame, episode, step = table.frame[order], episode[order], step[order]
    same = np.diff(episode) == 0
    fix = f"Add the missing steps, remove repeated ones, or give each unbroken part its own id.{apart}"
    table.refuse(np.r_[False, same & (np.diff(step) != 1)], STEP, _FOLLOW, fix)
    return np.diff(np.flatnonzero(np.r_[True, ~same, True]))


def _shared_ids(table: Table) -> str:
    """Advice for ids that are unique only within a file or an environment."""
    files = " If each file counts its own episodes, give a list of the files."
    environments = f" If each environment counts its own episodes, {how_to_rename('NAME', ENVIRONMENT)}."
    return files * bool(table.part_starts) + environments * (ENVIRONMENT not in table.names)


def _split_at_ends(table: Table, environment: np.ndarray, flags: Flags, limit: int | None) -> np.ndarray:
    """An episode begins after a flag, where the count of steps starts again, and after `limit` rows with neither."""
    rows = np.arange(len(table.frame))
    begins = np.diff(environment, prepend=-1) != 0
    for marked in flags.values():
        begins[1:] |= marked[:-1]
    if STEP in table.names:
        step = table.numbers(STEP)
        begins |= step == step.min()
        fix = f"Put the rows in order and add any that are missing, or add a column {EPISODE!r}."
        table.refuse(~begins & (np.diff(step, prepend=0) != 1), STEP, _FOLLOW, fix)
    if limit:
        begins = (rows - np.maximum.accumulate(rows * begins)) % limit == 0
    return np.diff(np.flatnonzero(begins), append=len(rows))


def _terminated(flags: Flags, lengths: np.ndarray, params: TableSettings) -> np.ndarray:
    """`flags` are those of each episode's last row."""
    if TERMINATED in flags:
        return flags[TERMINATED].copy()
    never = np.zeros(len(lengths), bool)
    is_within_limit = lengths < (params.max_episode_steps or np.inf)
    return params.is_episodic & flags.get(DONE, ~never) & ~flags.get(TRUNCATED, never) & is_within_limit


def _notes_without_ids(table: Table, flags: Flags, lengths: np.ndarray, unfinished: int) -> list[str]:
    found = f"{len(lengths):,} episodes of {lengths.min():,} to {lengths.max():,} steps"
    rows = f"the rows of each {table.own_name(ENVIRONMENT)!r}" if ENVIRONMENT in table.names else "its rows"
    notes = [f"The data has no {EPISODE!r} column, so {rows} are taken in order. They make {found}."]
    if flags and unfinished:
        where = f" in {unfinished:,} of the environments" * (ENVIRONMENT in table.names)
        notes.append(f"The last episode has no end flag{where}, and counts as cut off.")
    if flags.keys() == {TERMINATED}:
        notes.append(f"If a time limit also ended episodes, give max_episode_steps, or add a column {TRUNCATED!r}.")
    return notes


def _note_on_parts(table: Table, lengths: np.ndarray) -> list[str]:
    rows, ends = table.frame[ROW].to_numpy(), lengths.cumsum()
    first, last = (np.searchsorted(table.part_starts, rows[at], "right") for at in (ends - lengths, ends - 1))
    spanning = (first != last).sum()
    return [f"{spanning:,} episodes go on in the next file. If each file is a log of its own, give a list."] * bool(
        spanning
    )
