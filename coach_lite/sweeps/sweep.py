"""Trains presets over seeds, levels and a grid of settings."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from ..errors import InputError, RunError
from ..parameters import as_json
from ..runs.presets import find_preset
from ..secrets import known
from .arguments import MOST_RUNS, checked_folder, folder_lock, length_paths, seed_range
from .jobs import Job, Variant
from .pool import Pool
from .scheduler import SweepRun, train_all
from .values import as_source, caption, check_distinct, choices_of, note_secrets, spread
from .variant_check import VariantFacts, check

if TYPE_CHECKING:
    from ..runs.graph_manager import GraphManager


def sweep(
    presets: "str | Path | GraphManager | Sequence[str | Path | GraphManager]",
    out: str | Path,
    seeds: int = 5,
    *,
    first_seed: int = 0,
    levels: Sequence[str] = (),
    grid: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    label: str | None = None,
    cores: int | None = None,
    ray: str | None = None,
    device: str = "cpu",
    eager: bool = False,
    accept_code_changes: bool = False,
    quiet: bool = False,
) -> list[SweepRun]:
    """Train every combination of preset, level, point of the grid and seed, in folders below `out`.

    Finished runs are skipped and others resumed. If any run fails, `RunError` is raised once the rest have ended.
    If the training code has changed since some of them began, that needs `accept_code_changes`.
    """
    presets = presets if isinstance(presets, list | tuple) else [presets]  # type: ignore[list-item]
    levels = [levels] if isinstance(levels, str) else levels
    axes = {paths: choices_of(paths, values) for paths, values in (grid or {}).items()}
    fixed = spread({path: as_source(value) for path, value in (settings or {}).items()})
    check_distinct(["env_params.level"] * bool(levels), fixed, axes, length_paths(steps))
    numbers = seed_range(first_seed, seeds)
    count = len(presets) * max(len(levels), 1) * math.prod(map(len, axes.values())) * seeds
    if not 0 < count <= MOST_RUNS:
        raise InputError(f"this sweep has {count:,} runs, and the limits are 1 and {MOST_RUNS:,}.")
    out = checked_folder(out)
    note_secrets(fixed)
    options: dict[str, Any] = {"device": device, "eager": eager, "accept_code_changes": accept_code_changes}
    bases = [replace(_base(preset), steps=steps, **options) for preset in presets]
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    places: list[str | None] = [*levels] if levels else [None]
    variants = [
        (replace(base, level=level, settings=fixed | spread(point)), point)
        for point, level, base in itertools.product(points, places, bases)
    ]
    with Pool(cores, ray, device) as pool:
        jobs = _plan(pool, variants, out, numbers, label)
        with folder_lock(out):
            return train_all(pool, jobs, quiet)


def _base(preset: Any) -> Variant:
    if isinstance(preset, str | Path):
        return Variant(find_preset(preset))
    if not hasattr(preset, "improve"):
        raise InputError(f"{preset!r:.80} is not a preset. Give a file, a shipped preset's name or a graph manager.")
    if "__main__:" in json.dumps(as_json(preset)):
        raise InputError("a run cannot import classes from a script or notebook. Define them in a preset file.")
    return Variant(preset._preset, pickled=cloudpickle.dumps(preset))


def _plan(
    pool: Pool, variants: list[tuple[Variant, dict[str, str]]], out: Path, seeds: range, label: str | None
) -> dict[SweepRun, tuple[Job, str]]:
    """Each run's job and graph, with all the variants of a seed before the next seed."""
    found: dict[int, VariantFacts] = {}
    contents: dict[bytes, bytes] = {}  # one copy of each file, however many variants use it

    def examine(index: int) -> None:
        variant, point = variants[index]
        try:
            (found[index],) = pool.ask(check, variant, out, seeds, caption(point))
            known.entries.update(found[index].secrets)
            found[index].files = {name: contents.setdefault(data, data) for name, data in found[index].files.items()}
        except (InputError, RunError) as error:
            name = variant.preset.stem if variant.preset else ""
            which = ", ".join(filter(None, [name, caption(point), variant.level]))
            raise type(error)(f"{which}: {error}" if which else str(error)) from None

    pool.each(examine, range(len(variants)), len(variants), local=True)
    jobs = {}
    taken: set[object] = set()
    for seed, (index, (variant, point)) in itertools.product(seeds, enumerate(variants)):
        facts = found[index]
        run = SweepRun(facts.name, facts.level, point, seed, facts.folders[seed], facts.results.get(seed))
        marks = {str(run.path).lower(), (facts.settings, seed)}
        if marks & taken:
            raise InputError(f"the sweep holds {run} twice. Remove one, or give each preset a `name` of its own.")
        taken |= marks
        jobs[run] = Job(variant, seed, run.path, facts.files, label), facts.graph
    return jobs
