"""A file of the table in parts, so that the page can save it without the methods that are unticked."""

from typing import NamedTuple


class Part(NamedTuple):
    text: str
    method: str | None = None
    """None for a part that is always there."""


def joined(parts: list[Part]) -> str:
    return "".join(part.text for part in parts)
