"""Searches for good settings, writes the best out as a preset, and tests that on fresh seeds."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, RunError, import_extra
from ..overrides import parse_value
from ..runs.presets import find_preset
from ..secrets import known
from ..secrets.settings import placeholders
from ..storage.run_directory import RESULT, read_json
from .arguments import MOST_RUNS, checked_folder, folder_lock, length_paths, seed_range
from .display import Display
from .jobs import Job, Variant
from .pool import Pool
from .scheduler import SweepRun, train_all
from .values import as_source, check_distinct, note_secrets, spread
from .variant_check import check, check_values, compare_settings
from .winner import Winner, override_source, write_without_secrets

FIRST_SEED = 1000
"""Far from a sweep's, so that by default nobody reports on the seeds that they tuned on."""


def tune(
    preset: str | Path,
    out: str | Path,
    search: Mapping[str, Any],
    *,
    trials: int = 30,
    seeds: int = 3,
    test_seeds: int = 5,
    first_seed: int = FIRST_SEED,
    prune: bool = True,
    level: str | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    cores: int | None = None,
    ray: str | None = None,
    device: str = "cpu",
    eager: bool = False,
    quiet: bool = False,
) -> Winner:
    """Maximise the mean final return over `seeds`, until the study in `out` has `trials` trials.

    `search` gives each dotted path a list of choices, or "uniform(LOW, HIGH)", "log(LOW, HIGH)" or "int(LOW, HIGH)".
    """
    import_extra("optuna", "tune")
    from optuna.trial import TrialState

    from .search import distribution, extremes
    from .study import Study, values_of
    from .trials import TrialRunner

    if not isinstance(preset, str | Path):
        raise InputError("tuning writes out a changed copy of a preset, so it needs a file or a shipped preset's name.")
    if not (spaces := {paths: distribution(paths, values) for paths, values in search.items()}):
        raise InputError("there is nothing to search. Give --search, as in 'agent_params.algorithm.discount=0.9,0.99'.")
    tuning_seeds = seed_range(first_seed, seeds)
    fresh_seeds = seed_range(tuning_seeds.stop, test_seeds)
    if trials < 1 or trials * seeds + test_seeds > MOST_RUNS:
        raise InputError(f"a study needs at least 1 trial and at most {MOST_RUNS:,} runs, but got {trials:,} trials.")
    fixed = spread({path: as_source(value) for path, value in (settings or {}).items()})
    check_distinct(["env_params.level"] * bool(level), fixed, spaces, length_paths(steps))
    out = checked_folder(out)
    note_secrets(fixed)
    base = Variant(file := find_preset(preset), fixed, level, steps, device, eager)
    with Pool(cores, ray, device) as pool:
        pool.ask(check_values, base, [spread({key: text}) for key in spaces for text in extremes(spaces[key])])
        (facts,) = pool.ask(check, base, None, tuning_seeds, "")
        known.entries.update(facts.secrets)
        for paths, space in spaces.items():
            if any(note_secrets({paths: text}) for text in extremes(space)):
                raise InputError(
                    f"{paths}: a study stores its choices, so none may hold a secret. Give that with --set."
                )
        terms = {"settings": json.loads(facts.settings), "seeds": [first_seed, seeds], "code": facts.code}
        with folder_lock(out), Study(out, spaces, terms, partial(pool.ask, compare_settings, base)) as study:
            ended = len(study.having(TrialState.COMPLETE, TrialState.PRUNED))
            with Display(count := max(trials - ended, 0), quiet) as display:
                display.say(f"Trials: {trials}. Already ended: {ended}. Cores: {min(pool.size, count)}.")
                job = Job(base, 0, out / "trials", facts.files)
                runner = TrialRunner(pool, study, job, tuning_seeds, prune, display)
                pool.each(runner.run, study.trials(count), count)
            if not (complete := study.having(TrialState.COMPLETE)):
                cause = study.having(TrialState.PRUNED)[-1].user_attrs.get("failure")
                raise RunError(f"every trial failed. Correct that, and use another --out. The last: {cause}")
            best = max(complete, key=lambda trial: trial.value or 0.0)
            found = spread(values_of(best))
            name, folder = f"{facts.name}_tuned", out / f"winner_{best.number}"
            changed = replace(base, settings={"name": repr(name)} | fixed | found)
            files = facts.files | {file.name: facts.files[file.name] + override_source(changed).encode()}
            files = write_without_secrets(folder / "preset", files, file.parent)
            keys = {
                found["variable"]: key for key in known.entries for _, found in placeholders(known.placeholder(key))
            }
            winner = Variant(folder / "preset" / file.name, device=device, eager=eager, environment=keys)
            jobs = {}
            for seed in fresh_seeds:
                run = SweepRun(name, level or facts.level, {}, seed, folder / f"seed_{seed}")
                run.result = read_json(run.path / RESULT) if (run.path / RESULT).exists() else None
                jobs[run] = Job(winner, seed, run.path, files), name
            fresh = [run.result["evaluation_return"] for run in train_all(pool, jobs, quiet) if run.result]
    values = {path: parse_value(text) for path, text in found.items()}
    result = Winner(best.number, values, best.value or 0.0, fresh, folder / "preset" / file.name)
    display.say(str(result))
    return result
