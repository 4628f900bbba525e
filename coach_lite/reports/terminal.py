"""The table of scores in the terminal."""

from collections import defaultdict
from pathlib import Path

import rich.box
import rich.table
from rich.console import Console
from rich.padding import Padding

from .rows import Row
from .runs import LeftOut
from .table import Section, Table


def print_report(table: Table, left_out: list[LeftOut], written: list[Path]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for section in table.sections():
        console.print(printable(section.title), style="bold")
        console.print(_grid(section, table.baseline))
        # Words go below the figures, where they have the whole width.
        for line in [*filter(None, [section.remark]), *_findings(section)]:
            console.print(Padding.indent(printable(line), 2))
        for line in _by_words("Note on {methods}: {words}.", [(row.note, row) for row in section.rows]):
            console.print(Padding.indent(printable(line), 2), style="yellow")
        console.print()
    console.print(f"{printable(table.explanation())}\n", style="dim")
    causes = [
        printable(f"Why {row.method} lacks a score on {row.level}: {row.cause}") for row in table.rows if row.cause
    ]
    for line in [*causes, *left_out_lines(left_out)]:
        console.print(line, style="yellow", soft_wrap=True)
    console.print(printable(f"Wrote {', '.join(map(str, written))}"), soft_wrap=True)


def _grid(section: Section, baseline: str) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    grid.add_column("Method", overflow="fold")
    for heading in ("Runs", "IQM", "P(improvement)"):
        grid.add_column(heading, justify="right", no_wrap=True)
    for row in section.rows:
        improvement = "baseline" if row.method == baseline else str(section.improvement(row))
        cells = [printable(row.method), row.runs_text, str(section.iqm(row)), improvement]
        grid.add_row(*cells, style="bold" if section.is_best(row) else None)
    return grid


def _findings(section: Section) -> list[str]:
    best = [("Highest IQM", row) for row in section.rows if section.is_best(row)]
    verdicts = [(row.verdict.capitalize(), row) for row in section.rows]
    return _by_words("{words}: {methods}.", best + verdicts)


def _by_words(pattern: str, remarks: list[tuple[str, Row]]) -> list[str]:
    """One line for all the methods of which the same is said."""
    methods = defaultdict(list)
    for words, row in remarks:
        methods[words].append(row.method)
    return [pattern.format(words=words, methods=", ".join(names)) for words, names in methods.items() if words]


def left_out_lines(left_out: list[LeftOut]) -> list[str]:
    return [printable(f"Left out {directory}: {reason}") for directory, reason in left_out]


def printable(text: str) -> str:
    """Control characters spelt out, so that a name cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
