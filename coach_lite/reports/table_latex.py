"""The table of final scores as LaTeX, with a row for each method and a column for each level. It needs booktabs."""

import math
import re
import textwrap

from .exports import Part
from .table import Section, Table
from .terminal import printable

LATEX_MARK = "% Written by coach_lite report."
_COLUMN_WIDTH = 16
"""In characters. Five such columns fit the narrow text of LaTeX's standard classes."""
_NAME_WIDTH = 26
_LINES_ON_A_PAGE = 48
_COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
}
_ESCAPES = str.maketrans(_COMMANDS | {character: "\\" + character for character in "&%$#_{}"})


def latex_parts(table: Table) -> list[Part]:
    """Levels that do not fit side by side go in further blocks, and blocks that do not fit a page in further floats."""
    methods = list(dict.fromkeys(row.method for row in table.rows))
    blocks = _batches(table.sections(), 4 if max(map(len, methods)) <= _COLUMN_WIDTH else 3)
    parts = [Part(f"{LATEX_MARK} It needs \\usepackage{{booktabs}}.\n")]
    for number, page in enumerate(_batches(blocks, max(1, _LINES_ON_A_PAGE // (2 * len(methods) + 3)))):
        caption = "Final scores, continued." if number else _caption(table, len(methods))
        parts.append(Part(f"\\begin{{table}}[tp]\n\\caption{{{caption}}}\n"))
        parts.append(Part("\\centering\\footnotesize\\setlength{\\tabcolsep}{5pt}\n"))
        for sections in page:
            parts += _block(sections, methods)
        parts.append(Part("\\end{table}\n"))
    return parts


def _batches(items: list, most: int) -> list[list]:
    """As few as there can be, and of like sizes."""
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _caption(table: Table, methods: int) -> str:
    caption = f"IQM of final scores. {_escaped(table.about_scores())}"
    if methods > 1:
        caption += f" Bold is the highest of the {methods} methods compared."
    if any(row.test and row.test.significant for row in table.rows):
        caption += rf" $\uparrow$ and $\downarrow$ are significantly better and worse than {_escaped(table.baseline)}."
    elif any(row.test and row.test.p_value is not None for row in table.rows):
        caption += f" No difference from {_escaped(table.baseline)} is significant."
    return f"{caption} {_escaped(table.about_tests())}".strip()


def _block(sections: list[Section], methods: list[str]) -> list[Part]:
    headings = _line(["Method", *(_wrapped(section.title, _COLUMN_WIDTH, "r") for section in sections)])
    parts = [Part(f"\\medskip\n\\begin{{tabular}}{{l{'r' * len(sections)}}}\n\\toprule\n{headings}\\midrule\n")]
    for method in methods:
        if any(section.row_of(method) for section in sections):
            values, remarks = zip(*(_cell(section, method) for section in sections), strict=True)
            lines = _line([_wrapped(method, _NAME_WIDTH, "l"), *values]) + (
                _line(["", *remarks]) if any(remarks) else ""
            )
            parts.append(Part(lines, method))
    return [*parts, Part("\\bottomrule\n\\end{tabular}\\par\n")]


def _cell(section: Section, method: str) -> tuple[str, str]:
    """The figure, and in small print below it the interval and what the reader must know of the runs."""
    if (row := section.row_of(method)) is None:
        return "--", ""
    iqm = section.iqm(row)
    value = rf"\mathbf{{{_number(iqm.value)}}}" if section.is_best(row) else _number(iqm.value)
    if row.test and row.test.significant:
        value = (r"{\uparrow}\," if row.test.lead > 0 else r"{\downarrow}\,") + f"{{{value}}}"
    remarks = [f"${_number(iqm.interval)}$"] if iqm.interval else []
    remarks += [_escaped(line) for line in textwrap.wrap("; ".join(row.caveats), _COLUMN_WIDTH)]
    return f"${value}$" if value else "--", rf"{{\scriptsize {_stacked(remarks, 'r')}}}" if remarks else ""


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + " \\\\\n"


def _wrapped(text: str, width: int, alignment: str) -> str:
    return _stacked([_escaped(line) for line in textwrap.wrap(printable(text), width)], alignment)


def _stacked(lines: list[str], alignment: str) -> str:
    # The braces keep a leading [ or * from being read as an option of the line break before it.
    text = r"\\".join(f"{{{line}}}" for line in lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _number(text: str) -> str:
    """For maths mode, where a bare comma takes a space after it."""
    return re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot10^{\1\2}", re.sub(r",(?=\d)", "{,}", text))


def _escaped(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", printable(text).translate(_ESCAPES))  # two hyphens would become a dash
