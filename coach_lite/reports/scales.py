"""The scale on which the scores of a section are drawn."""

import math
from dataclasses import dataclass

from .table import Section

_LEAST_SPAN = 0.1
"""As a share of the scores' size, so that scores which are close also look close."""
_MOST_STEPS = 5


@dataclass
class Scale:
    ticks: dict[float, str]
    """Round numbers and their labels. The first and the last enclose every score."""

    def percent(self, score: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        return round(100 * (score - low) / (high - low), 1)


def score_range(section: Section) -> tuple[float, float] | None:
    scores = [score for row in section.rows for score in row.scores]
    if not scores:
        return None
    # The interval of an off-policy estimate reaches beyond the scores.
    scores += [end for row in section.rows for end in row.iqm or () if end is not None]
    low, high = min(scores), max(scores)
    span = max(high - low, _LEAST_SPAN * max(abs(low), abs(high))) or 1
    spare = (span - (high - low)) / 2
    return low - spare, high + spare


def score_scale(section: Section) -> Scale:
    if (ends := score_range(section)) is None:
        return Scale({})
    low, high = ends
    least_step = (high - low) / _MOST_STEPS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least_step)
    ticks = [step * place for place in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Scale({tick: f"{tick:,.6g}" for tick in ticks})
