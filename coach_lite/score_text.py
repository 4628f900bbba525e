"""How a score is printed."""

from typing import Any


def score_text(score: float) -> str:
    """At least three significant figures, and never fewer than one decimal: 0.965, 9.65, 96.5 and 9,650.0."""
    return f"{score:,.1f}" if abs(score) >= 10 or not score else f"{score:#.3g}"


def limit_lines(result: dict[str, Any]) -> list[str]:
    """A line on each limit that the policy of this result was held against."""
    return [_limit_line(key, **entry) for key, entry in result.get("limits", {}).items()]


def _limit_line(key: str, mean: float | None, limit: float) -> str:
    if mean is None:
        return f"Evaluation {key}: unknown, since not every step had info[{key!r}]."
    return f"Evaluation {key}: {score_text(mean)} an episode, against a limit of {limit:g}."
