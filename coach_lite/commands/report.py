"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders with runs below them.")],
    out: Annotated[Path, typer.Option(help="The page. The table goes beside it, as CSV.")] = Path("report.html"),
    baseline: Annotated[
        str | None, typer.Option(help="The method to compare the others with. By default, the first found.")
    ] = None,
    figures: Annotated[Path | None, typer.Option(help="A folder for PDF figures, and for the table in LaTeX.")] = None,
    figure_metric: Annotated[
        list[str] | None, typer.Option(help="A metric to draw in the figures, in place of the returns. Repeatable.")
    ] = None,
    smoothing: Annotated[
        int,
        typer.Option(metavar="PERCENT", help="The width of the curves' moving average, in percent of their length."),
    ] = 0,
    watch: Annotated[
        bool, typer.Option("--watch", help="Until Ctrl+C, serve a page that follows the runs, to this machine only.")
    ] = False,
    port: Annotated[int | None, typer.Option(help="The port for --watch. By default, any free one.")] = None,
) -> None:
    """Compare runs in one offline page, with curves, statistics and the settings that differ."""
    from ..reports import build

    build.report(
        directories,
        out,
        baseline=baseline,
        figures=figures,
        figure_metrics=figure_metric or (),
        smoothing=smoothing,
        watch=watch,
        port=port,
    )
