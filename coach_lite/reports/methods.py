"""Decide which runs are seeds of one method. Runs that learn differently are never pooled on a level."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from .first_format import complete_settings
from .logged_runs import is_estimated
from .origins import add_origins
from .outcomes import State
from .read_values import add_read_values
from .runs import LeftOut, Run
from .settings import matters
from .steering import add_changes
from .styles import Style, style_at
from .users_code import CODE, LEVEL_CODE

UNSET = "(none)"
_UNNAMED = "run"


@dataclass(eq=False)
class Method:
    name: str
    style: Style
    levels: dict[str, list[Run]]
    """One run per seed, for each level."""
    seeds_apart: Counter[str] = field(default_factory=Counter)
    """For each level, the seeds that another method holds only because a callback stopped them, or did not."""

    def scores(self, level: str) -> list[float]:
        return [run.outcome.score for run in self.levels.get(level, []) if run.outcome.score is not None]

    def losses(self, levels: Iterable[str]) -> list[str]:
        """A curve is the mean of the runs that got so far, so its legend says how many did not."""
        outcomes = [run.outcome for level in levels for run in self.levels.get(level, [])]
        lost = Counter(outcome.state.value for outcome in outcomes if not outcome.finished)
        return [f"{count} {state}" for state, count in lost.items()]


def group_methods(runs: list[Run]) -> tuple[list[Method], list[LeftOut]]:
    """The methods in the order found, and the runs that only repeat a seed."""
    complete_settings(runs)
    add_read_values(runs)
    add_origins(runs)
    add_changes(runs)
    methods: dict[str, Method] = {}
    repeats = []
    for title, namesakes in _by_title(runs).items():
        for name, variant in _variants(title, namesakes).items():
            for stopped, part in sorted(_group(variant, lambda run: run.outcome.state is State.STOPPED).items()):
                method = Method(f"{name} (stopped early)" if stopped else name, style_at(len(methods)), {})
                while method.name in methods:
                    method.name += "'"
                methods[method.name] = method
                method.seeds_apart.update(
                    level for level, _ in {run.sample for run in variant} - {run.sample for run in part}
                )
                repeats += _add_seeds(method, part)
    return list(methods.values()), repeats


def _by_title(runs: list[Run]) -> dict[str, list[Run]]:
    """Runs that were given no name go by their agent's, if that tells them apart."""
    titles = {run: run.identity.label or run.identity.name for run in runs}
    agents = {run: _agent_classes(run) for run in runs if titles[run] == _UNNAMED}
    if len(set(agents.values())) > 1:
        titles |= agents
    return _group(runs, titles.__getitem__)


def _agent_classes(run: Run) -> str:
    paths = [path for path in run.settings if re.fullmatch(r"agent_params\.type|agents_params\.[^.]+\.type", path)]
    return " and ".join(
        dict.fromkeys(run.settings[path].removesuffix("AgentParameters") or run.settings[path] for path in paths)
    )


def _add_seeds(method: Method, runs: list[Run]) -> list[LeftOut]:
    """Keep the most telling run of each seed, and return the others."""
    repeats = []
    for (level, seed), copies in sorted(_group(runs, lambda run: run.sample).items()):
        kept = max(copies, key=lambda run: (run.outcome.score is not None, run.outcome.failed, run.reached("steps")))
        method.levels.setdefault(level, []).append(kept)
        reason = f"repeats seed {seed} of {kept.directory}, so it is not another sample."
        repeats += [LeftOut(run.directory, reason) for run in copies if run is not kept]
    return repeats


def levels_of(methods: Iterable[Method]) -> list[str]:
    return sorted({level for method in methods for level in method.levels})


def runs_on(methods: Iterable[Method], level: str) -> list[Run]:
    return [run for method in methods for run in method.levels.get(level, [])]


def estimated_levels(methods: Sequence[Method]) -> list[str]:
    """Those that are data sets, on which the scores are off-policy estimates."""
    return [level for level in levels_of(methods) if any(is_estimated(run.settings) for run in runs_on(methods, level))]


def differing(runs: Sequence[Run]) -> list[str]:
    """The paths of the settings that are not the same in all `runs`."""
    paths = dict.fromkeys(path for run in runs for path in run.settings)
    return [path for path in paths if len({run.settings.get(path) for run in runs}) > 1]


def _variants(title: str, runs: list[Run]) -> dict[str, list[Run]]:
    # A label vouches for settings that are tuned per level, but not for differences within a level.
    labelled = all(run.identity.label for run in runs)
    if labelled and len(presets := _group(runs, lambda run: run.identity.name)) > 1:
        shares_level = len({(run.identity.name, run.identity.level) for run in runs}) > len(_by_level(runs))
        if shares_level:
            parts = [_variants(f"{name}: {title}", group) for name, group in presets.items()]
            return {name: variant for part in parts for name, variant in part.items()}
    paths = [path for level in _by_level(runs) for path in differing(level)]
    if not labelled:
        paths = [path for path in differing(runs) if path in paths or not path.startswith(LEVEL_CODE)]
    paths = [path for path in dict.fromkeys(paths) if matters(path)]
    if not paths:
        return {title: runs}

    # Name the variants by as few settings as tell them apart, outermost first and code last.
    telling: list[str] = []
    for path in sorted(paths, key=_naming_order):
        if len(_split(runs, [*telling, path])) > len(_split(runs, telling)):
            telling.append(path)
    rest = f", {len(paths) - len(telling)} more" if len(paths) > len(telling) else ""
    variants: dict[str, list[Run]] = {}
    for values, variant in _split(runs, telling).items():
        shown = [UNSET if value is None else value for value in values]
        settings = ", ".join(f"{_short(path, paths)}={value}" for path, value in zip(telling, shown, strict=True))
        variants[f"{title} ({settings}{rest})"] = variant
    return variants


def _naming_order(path: str) -> tuple[bool, int]:
    return path.startswith((CODE, LEVEL_CODE)), path.removesuffix(".type").count(".")


def _short(path: str, paths: list[str]) -> str:
    """The shortest ending of `path` that means something and that none of the other `paths` has."""
    parts = path.removesuffix(".type").split(".")
    for start in reversed(range(len(parts))):
        ending = ".".join(parts[start:])
        vague = parts[start].isdigit() or parts[start] in ("num_steps", "value", "initial_value", "final_value")
        if not vague and sum(other.removesuffix(".type").endswith(f".{ending}") for other in paths) <= 1:
            return ending
    return path


def _by_level(runs: list[Run]) -> list[list[Run]]:
    return list(_group(runs, lambda run: run.identity.level).values())


def _split(runs: list[Run], paths: list[str]) -> dict[tuple[str | None, ...], list[Run]]:
    return _group(runs, lambda run: tuple(run.settings.get(path) for path in paths))


def _group[Key: Hashable](runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups
