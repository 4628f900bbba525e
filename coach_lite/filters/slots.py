"""What the slots of an agent that hold filters by name have in common."""

from typing import Any

from ..errors import suggest
from ..parameters import Parameters
from .base import Filter


class Slot(Parameters):
    positional = True

    def _require(self, field: str, name: str, entries: dict[str, Any]) -> None:
        if name not in entries:
            raise self.error(field, f"has no {name!r}. {suggest(name, entries) if entries else 'It is empty.'}")

    def _without(self, field: str, name: str, entries: dict[str, Any]) -> dict[str, Any]:
        self._require(field, name, entries)
        return {key: value for key, value in entries.items() if key != name}


def with_filter(filters: dict[str, Any], name: str, added: Filter, first: bool) -> dict[str, Any]:
    return ({name: added} if first else {}) | filters | {name: added}
