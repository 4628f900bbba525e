"""Vector figures for papers, drawn without a browser."""

import io
import math
import re
import textwrap
from collections.abc import Iterator

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from .comparison import Comparison
from .curves import BAND_SEEDS, Curve, axis_title, curve
from .methods import Method, levels_of, runs_on
from .rows import Row
from .scales import score_range
from .styles import MARKERS, Style
from .table import Section

# Publishers refuse Type 3 fonts, and a name with dollar signs is not TeX.
STYLE: dict = {
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 7.5,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaee",
    "grid.linewidth": 0.5,
}
# In inches. The widths are those of one column of a paper, and of both.
_COLUMN, _PAGE = 3.25, 6.75
_CHARACTER, _LINE, _TICK_LABEL = 0.062, 0.135, 0.45
_FILE_AXES = {"steps": "steps", "seconds": "time"}
_MARKERS_ON_A_LINE = 5


def render_figures(comparison: Comparison, metrics: list[str], smoothing: int, generator: str) -> dict[str, bytes]:
    """PDF files by name: the scores, and each metric against steps and against time."""
    files: dict[str, bytes] = {}
    with matplotlib.rc_context(STYLE):
        for title, figure in _figures(comparison, metrics, smoothing):
            name = re.sub(r"[^\w-]+", "_", title).encode()[-200:].decode(errors="ignore")
            while f"{name}.pdf".casefold() in map(str.casefold, files):
                name += "_"
            file = io.BytesIO()
            figure.savefig(file, format="pdf", metadata={"Creator": generator})
            files[f"{name}.pdf"] = file.getvalue()
    return files


def _figures(comparison: Comparison, metrics: list[str], smoothing: int) -> Iterator[tuple[str, Figure]]:
    yield "scores", _scores(comparison)
    methods, levels = comparison.methods, levels_of(comparison.methods)
    for metric in metrics:
        logged = {run.identity.level for _, run in comparison.runs if metric in run.metrics}
        for axis, word in _FILE_AXES.items():
            yield f"{metric}_by_{word}", _curves(methods, levels, metric, axis, smoothing)
            for level in sorted(logged):
                yield f"{level}_{metric}_by_{word}", _curves(methods, [level], metric, axis, smoothing)


def _width(panels: int) -> float:
    return _COLUMN if panels == 1 else _PAGE


def _panels(titles: list[str], columns: int, height: float, below: float = 0) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(_width(len(titles)), height * rows + below), layout="constrained")
    titles = [textwrap.fill(title, 28) for title in titles]
    return figure, [figure.add_subplot(rows, columns, index + 1, title=title) for index, title in enumerate(titles)]


def _line_style(style: Style) -> dict:
    marker = {"marker": MARKERS[style.marker], "markersize": 4.2, "markeredgecolor": "white", "markeredgewidth": 0.4}
    return {"color": style.colour, "linewidth": 1.1, **marker}


def _curves(methods: list[Method], levels: list[str], metric: str, axis: str, smoothing: int) -> Figure:
    curves = {
        (level, method): found.smoothed(smoothing)
        for method in methods
        for level in levels
        if level in method.levels and (found := curve(method.levels[level], metric, axis))
    }
    drawn = list(dict.fromkeys(method for _, method in curves))
    names = [textwrap.fill(", ".join([method.name, *method.losses(levels)]), 42) for method in drawn]
    longest = max((len(line) for name in names for line in name.splitlines()), default=0)
    legend_columns = max(1, int(_width(len(levels)) / (0.45 + _CHARACTER * longest)))
    legend_rows = math.ceil(len(names) / legend_columns)
    legend_lines = legend_rows * max((name.count("\n") + 1.2 for name in names), default=0)

    titles = [axis_title(runs_on(methods, level), axis) for level in levels]
    columns = 2 if len(levels) == 4 else min(3, len(levels))
    figure, panels = _panels(levels, columns, 1.9 if columns == 3 else 2.3, below=0.15 + _LINE * legend_lines)
    for place, (level, panel) in enumerate(zip(levels, panels, strict=True)):
        panel.grid()
        panel.margins(x=0)
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if place % columns == 0:
            panel.set_ylabel(_metric_label(metric) + (f"\n(smoothed over {smoothing}%)" if smoothing else ""))
        if place + columns >= len(levels) or len(set(titles)) > 1:
            panel.set_xlabel(titles[place])
        here = [method for method in drawn if (level, method) in curves]
        for order, method in enumerate(here):
            _draw_curve(panel, curves[level, method], method.style, (order + 0.5) / len(here))
        if not here:
            panel.set(xticks=[], yticks=[])
            panel.text(0.5, 0.5, "Not logged", ha="center", transform=panel.transAxes)
    if drawn:
        lines = [Line2D([], [], **_line_style(method.style)) for method in drawn]
        spacing: dict = {"ncols": math.ceil(len(names) / legend_rows), "columnspacing": 1.2, "handletextpad": 0.5}
        figure.legend(lines, names, loc="outside lower center", frameon=False, **spacing)
    return figure


def _metric_label(metric: str) -> str:
    lines = [metric] if len(metric) <= 28 else re.split("(?<=/)", metric)
    return "\n".join(textwrap.fill(line, 28) for line in lines)


def _draw_curve(panel: Axes, found: Curve, style: Style, phase: float) -> None:
    """`phase`, from 0 to 1, keeps the markers of different methods apart."""
    mean, margin = found.mean, found.margin
    panel.fill_between(found.x, mean - margin, mean + margin, color=style.colour, alpha=0.13, linewidth=0)
    if 1 < len(found.seeds) < BAND_SEEDS:
        panel.plot(found.x, found.seeds.T, color=style.colour, alpha=0.35, linewidth=0.5)
    gap = math.ceil(len(found.x) / _MARKERS_ON_A_LINE)
    line: dict = _line_style(style) | {"markevery": (int(phase * gap), gap)}
    if not found.complete.all():
        panel.plot(found.x, mean, alpha=0.4, **line)
    panel.plot(found.x, np.where(found.complete, mean, np.nan), **line)


def _scores(comparison: Comparison) -> Figure:
    sections = comparison.table.sections()
    styles = {method.name: method.style for method in comparison.methods}
    labels = [[_row_label(row) for row in section.rows] for section in sections]
    longest = max(len(line) for names in labels for label in names for line in label.splitlines())
    lines = max(sum(_row_heights(names)) for names in labels)
    columns = min(len(sections), 2 if longest > 14 else 3)
    key = textwrap.fill(_key(comparison), int(_width(len(sections)) / 0.048))
    height = 0.55 + _LINE * lines
    figure, panels = _panels([section.title for section in sections], columns, height, _LINE * (key.count("\n") + 1))
    figure.supxlabel(key, fontsize=6.5)
    for section, names, panel in zip(sections, labels, panels, strict=True):
        heights = np.array(_row_heights(names))
        places = heights.cumsum() - heights / 2
        panel.set_yticks(places, names)
        panel.set_ylim(heights.sum(), 0)
        _draw_scale(panel, section, _width(len(sections)) / columns - _CHARACTER * longest)
        for row, place, label in zip(section.rows, places, panel.get_yticklabels(), strict=True):
            _draw_scores(panel, row, place, styles[row.method].colour)
            label.set_fontweight("bold" if section.is_best(row) else "normal")
    return figure


def _row_label(row: Row) -> str:
    arrow = ("↑ " if row.test.lead > 0 else "↓ ") if row.test and row.test.significant else ""
    caveats = textwrap.wrap(f"({'; '.join(row.caveats)})", 26, max_lines=4) if row.caveats else []
    return "\n".join([*textwrap.wrap(arrow + row.method, 26), *caveats])


def _row_heights(labels: list[str]) -> list[float]:
    """In lines of text."""
    return [label.count("\n") + 1.3 for label in labels]


def _key(comparison: Comparison) -> str:
    rows = comparison.table.rows
    key = "Final scores. Dots are runs, and the bar is their IQM"
    key += ", in its 95% interval." if any(row.iqm and row.iqm.low is not None for row in rows) else "."
    if comparison.table.estimated_levels:
        key += " On logged data, scores are off-policy estimates."
    if any(row.test and row.test.significant for row in rows):
        key += f" ↑ and ↓ are significantly better and worse than {comparison.table.baseline}."
    return key


def _draw_scale(panel: Axes, section: Section, width: float) -> None:
    if ends := score_range(section):
        low, high = ends
        panel.set_xlim(low - 0.05 * (high - low), high + 0.05 * (high - low))
        panel.xaxis.set_major_locator(MaxNLocator(max(3, int(width / _TICK_LABEL)), steps=[1, 2, 2.5, 5, 10]))
        panel.ticklabel_format(axis="x", scilimits=(-3, 4))
    else:
        panel.set_xticks([])
    panel.grid(axis="x")
    panel.tick_params(axis="y", length=0)


def _draw_scores(panel: Axes, row: Row, place: float, colour: str) -> None:
    if row.iqm and row.iqm.low is not None and row.iqm.high is not None:
        panel.hlines(place, row.iqm.low, row.iqm.high, color=colour, alpha=0.22, linewidth=8)
    # Equal scores would hide one another on one line.
    heights = place + np.linspace(-0.45, 0.45, len(row.scores) + 2)[1:-1]
    panel.plot(row.scores, heights, "o", color=colour, markersize=2.6, markeredgewidth=0, alpha=0.85)
    if row.iqm:
        panel.plot(row.iqm.value, place, "|", color="black", markersize=9, markeredgewidth=1.1)
