"""How the methods are told apart in a chart: by colour, and by a marker, which also works in grey."""

from typing import NamedTuple

# The first six stay apart under the common kinds of colour blindness (Okabe and Ito's palette).
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6F3BC2", "#333333"),
    *("#8C564B", "#8FA500", "#E6198C", "#9AA0A8", "#9C0A1F", "#14286E", "#1FCFB8", "#1E5A1E"),
)
MARKERS = {
    "circle": "o",
    "square": "s",
    "triangle-up": "^",
    "diamond": "D",
    "triangle-down": "v",
    "cross": "P",
    "x": "X",
}
"""Plotly's name for each, and Matplotlib's."""


class Style(NamedTuple):
    colour: str
    marker: str


def style_at(place: int) -> Style:
    """The two counts have no common factor, so the first 112 styles all differ."""
    return Style(COLOURS[place % len(COLOURS)], list(MARKERS)[place % len(MARKERS)])
