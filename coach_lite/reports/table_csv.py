"""The table of final scores as CSV."""

import csv
import io

from .exports import Part
from .rows import Row
from .table import Table

CSV_MARK = (
    "level,method,scored_runs,unscored_runs,iqm,iqm_low,iqm_high,"
    "baseline,probability_of_improvement,probability_low,probability_high,note"
)
"""How the CSV file of every report has begun."""
CSV_HEADER = f"{CSV_MARK},failed_runs,stopped_runs,final_episodes,cause,rank,p_value,adjusted_p_value,verdict"
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads the names in a local code page


def csv_parts(table: Table) -> list[Part]:
    return [Part(f"{_BYTE_ORDER_MARK}{CSV_HEADER}\r\n"), *(Part(_line(table, row), row.method) for row in table.rows)]


def _line(table: Table, row: Row) -> str:
    cells = [table.title(row.level), row.method, row.scored_runs, row.unscored_runs, *(row.iqm or [None] * 3)]
    cells += [table.baseline, *(row.improvement or [None] * 3), row.note]
    cells += [row.failed_runs, row.stopped_runs, row.final_episodes, row.cause, row.rank]
    cells += [row.test.p_value, row.test.adjusted_p_value, row.verdict] if row.test else [None] * 3
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_inert, cells))
    return line.getvalue()


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
