"""Fill in the page's templates, and pack the curves for its scripts."""

import base64
from collections import Counter, defaultdict
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from ..comparison import Comparison
from ..curves import BAND_SEEDS, MOST_SMOOTHING, axis_title, curve, student_factors
from ..methods import Method, levels_of, runs_on
from ..metrics_file import AXES
from ..outcomes import State
from ..runs import Run
from ..scales import score_scale
from ..table_csv import csv_parts
from ..table_latex import latex_parts
from .differences import Holder, differences, holder

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(
    comparison: Comparison, generator: str, smoothing: int, watched: bool = False, with_scripts: bool = True
) -> bytes:
    """A `watched` page keeps asking for a later one, which needs no scripts."""
    runs = comparison.runs
    page = _TEMPLATES.get_template("page.html").render(
        plotly=get_plotlyjs() if with_scripts else None,
        generator=generator,
        watched=watched,
        smoothing=smoothing,
        most_smoothing=MOST_SMOOTHING,
        band_seeds=BAND_SEEDS,
        data=_data(comparison),
        runs=runs,
        endings=Counter(run.outcome.state.value for _, run in runs if run.outcome.state is not State.FINISHED),
        table=comparison.table,
        score_scale=score_scale,
        styles={method.name: method.style for method in comparison.methods},
        differences=differences(comparison.methods),
        graphs=_graphs(comparison.methods),
        left_out=comparison.left_out,
    )
    return page.encode(errors="backslashreplace")


def _data(comparison: Comparison) -> dict[str, Any]:
    levels, metrics = levels_of(comparison.methods), comparison.metrics
    most_seeds = max(len(runs) for method in comparison.methods for runs in method.levels.values())
    return {
        "levels": levels,
        "metrics": metrics,
        "axisTitles": [
            {axis: axis_title(runs_on(comparison.methods, level), axis) for axis in AXES} for level in levels
        ],
        "studentFactors": [None if np.isnan(factor) else factor for factor in student_factors(most_seeds)],
        "exports": {"csv": csv_parts(comparison.table), "tex": latex_parts(comparison.table)},
        "methods": [
            {
                "name": method.name,
                **method.style._asdict(),
                "levels": [_curves(method, level, metrics) for level in levels],
            }
            for method in comparison.methods
        ],
    }


def _curves(method: Method, level: str, metrics: list[str]) -> dict[str, Any] | None:
    if not (runs := method.levels.get(level)):
        return None
    packed = {axis: [_pack(runs, metric, axis) for metric in metrics] for axis in AXES}
    return {"seeds": [str(run.identity.seed) for run in runs], "losses": method.losses([level]), **packed}


def _pack(runs: list[Run], metric: str, axis: str) -> str | None:
    """Rows of float32 in base64: a third of the size of JSON numbers, and only decoded when drawn."""
    if (found := curve(runs, metric, axis)) is None:
        return None
    with np.errstate(over="ignore"):
        rows = np.vstack([found.x, found.seeds]).astype("<f4")
    return base64.b64encode(rows.tobytes()).decode()


def _graphs(methods: list[Method]) -> dict[str, list[Holder]]:
    """Each distinct network graph, and the methods that use it."""
    users = defaultdict(list)
    for method in methods:
        levels_with = defaultdict(list)
        for level, runs in method.levels.items():
            for graph in dict.fromkeys(run.identity.graph for run in runs if run.identity.graph):
                levels_with[graph].append(level)
        for graph, levels in levels_with.items():
            users[graph].append(holder(method, levels))
    return users
