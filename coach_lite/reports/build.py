"""`report`: read runs, compare them and write the files."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, import_extra, suggest

if TYPE_CHECKING:
    from .comparison import Comparison
    from .table import Table

GENERATOR = "coach_lite report"
Location = str | PathLike[str]


def report(
    directories: Location | Iterable[Location],
    out: Location = "report.html",
    *,
    baseline: str | None = None,
    figures: Location | None = None,
    figure_metrics: Iterable[str] = (),
    smoothing: int = 0,
    watch: bool = False,
    port: int | None = None,
) -> "Table":
    """Compare the runs in or below `directories`. Print the table of final scores, and return it.

    The page goes to `out`, and the table to a CSV file beside it. `baseline` is the method that the others are
    compared with, by default the first found. `figures` is a folder for the table in LaTeX, and for PDF figures of the
    scores and of `figure_metrics`, by default the returns. `smoothing` is the width of the curves' moving average, in
    percent of their length.

    With `watch`, a page that refreshes itself is first served to this machine, on `port` or any free one, until Ctrl+C.
    """
    for module in ("jinja2", "pandas", "plotly", "scipy", *(["matplotlib"] if figures else [])):
        import_extra(module, "report")
    from .comparison import compare
    from .curves import MOST_SMOOTHING
    from .exports import joined
    from .page.render import render_page
    from .table_csv import CSV_MARK, csv_parts
    from .terminal import print_report

    page, figure_metrics = Path(out).expanduser(), list(figure_metrics)
    folder = Path(figures).expanduser() if figures else None
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page} does not end in .html. Name the page, as in report.html.")
    if figure_metrics and not folder:
        raise InputError("Metrics for figures were given, but no folder for them. Give --figures too.")
    if smoothing not in range(MOST_SMOOTHING + 1):
        raise InputError(f"Smoothing is a whole percentage of a curve, from 0 to {MOST_SMOOTHING}, not {smoothing!r}.")
    if port is not None and not watch:
        raise InputError("A port was given, but nothing is served. Give --watch too.")
    sheet = page.with_suffix(".csv")
    _refuse_foreign(page, f'<meta name="generator" content="{GENERATOR}">')
    _refuse_foreign(sheet, CSV_MARK)

    given = [directories] if isinstance(directories, str | PathLike) else directories
    sources = [Path(directory).expanduser() for directory in given]
    read = partial(compare, sources, baseline, skip=folder)
    render = partial(render_page, generator=GENERATOR, smoothing=int(smoothing))
    if watch:
        _watch(partial(read, watched=True), render, baseline, port or 0)

    comparison = read()
    files = {page: render(comparison), sheet: joined(csv_parts(comparison.table)).encode()}
    if folder:
        files |= _paper_files(comparison, folder, figure_metrics, int(smoothing))
    _write(files)
    print_report(comparison.table, comparison.left_out, [page, sheet, *([folder] if folder else [])])
    return comparison.table


def _watch(read: Callable[[], "Comparison"], render: Callable[..., bytes], baseline: str | None, port: int) -> None:
    from .styles import Style, style_at
    from .terminal import printable
    from .watch import serve_until_interrupted

    styles: dict[str, Style] = {}

    def latest() -> "Comparison":
        comparison = read()
        for method in comparison.methods:  # one that starts later must not take another's colour
            method.style = styles.setdefault(method.name, style_at(len(styles)))
        return comparison

    first = latest().table.baseline  # a wrong folder or baseline is refused now, in the terminal
    if baseline not in (None, first):
        print(
            printable(f"No run of {baseline!r} has started. Until one does, the baseline is {first!r}."),
            file=sys.stderr,
        )
    pages = {"": lambda: render(latest(), watched=True), "update": lambda: render(latest(), with_scripts=False)}
    serve_until_interrupted(pages, port)


def _paper_files(comparison: "Comparison", folder: Path, metrics: list[str], smoothing: int) -> dict[Path, bytes]:
    from .curves import LEADING_METRICS
    from .exports import joined
    from .figures import render_figures
    from .metrics_file import AXES
    from .table_latex import LATEX_MARK, latex_parts
    from .terminal import printable

    logged = [*comparison.metrics, *AXES]
    for metric in metrics:
        if metric not in logged:
            raise InputError(printable(f"No run logged the metric {metric!r}. {suggest(metric, logged)}"))
    metrics = metrics or [metric for metric in LEADING_METRICS if metric in logged]
    _refuse_foreign(folder / "scores.tex", LATEX_MARK)
    files = {folder / "scores.tex": joined(latex_parts(comparison.table)).encode()}
    for name, content in render_figures(comparison, metrics, smoothing, GENERATOR).items():
        _refuse_foreign(folder / name, f"/Creator ({GENERATOR})")
        files[folder / name] = content
    return files


def _refuse_foreign(path: Path, mark: str) -> None:
    """Only a file that an earlier report wrote, and so carries `mark`, may be replaced."""
    try:
        ours = not path.exists() or (path.is_file() and mark.encode() in path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Write the report elsewhere.") from error
    if not ours:
        raise InputError(f"{path} exists and is not from a report. Move it, or write the report elsewhere.")


def _write(files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Write the report elsewhere.") from error
