"""Checks that an environment has the spaces that a policy was made for."""

from typing import Any

from ..errors import InputError
from ..spaces import Spaces
from .codec import spaces_to_json


def check_same_spaces(trained: Spaces, offered: Spaces, name: str = "the environment") -> None:
    """Refuse other shapes, keys or actions. The bounds of observations may differ, and so may what only critics see."""
    if difference := difference_of_spaces(trained.for_acting, offered.without(trained.privileged)):
        part, has, had = difference
        raise InputError(
            f"{name} does not fit the policy. It has {part}: {has:.300}, but the policy was trained with"
            f" {had:.300}. Use an environment with the same spaces."
        )


def difference_of_spaces(first: Spaces, second: Spaces) -> tuple[str, str, str] | None:
    """The first part in which they differ, what the second has there, and what the first has."""
    before, now = spaces_to_json(first), spaces_to_json(second)
    for leaf in (*before["observations"], *now["observations"]):
        if not leaf["categorical"]:  # the policy keeps the bounds that it was trained with
            del leaf["low"], leaf["high"]
    for part in ("observations", "actions", "masked"):
        if before[part] != now[part]:
            return part, *_difference(now[part], before[part])
    return None


def _difference(first: Any, second: Any) -> tuple[str, str]:
    """Each side in words, without what they have in common."""
    if not isinstance(first, list):
        return str(first), str(second)
    keys = [[leaf["key"] for leaf in leaves] for leaves in (first, second)]
    if keys[0] != keys[1]:
        return f"the keys {keys[0]}", f"the keys {keys[1]}"
    one, other = next(pair for pair in zip(first, second, strict=True) if pair[0] != pair[1])
    has, had = (
        ", ".join(f"{field} {value}" for field, value in leaf.items() if value != rest.get(field))
        for leaf, rest in ((one, other), (other, one))
    )
    return f"{one['key']!r} with {has}", had
