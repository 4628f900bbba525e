"""Running games in a checkpoint: a record of each for JSON, and the actions of all of them end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

SavedGame = tuple[dict[str, Any], bytes]
"""How a game began and where it stands, and its actions."""


def pack_games(games: Sequence[SavedGame], dtype: type) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The records, and the bytes of all the actions as one array of this dtype."""
    records = [record | {"action_bytes": len(actions)} for record, actions in games]
    return records, np.frombuffer(b"".join(actions for _, actions in games), dtype).copy()


def unpack_games(records: Sequence[dict[str, Any]], actions: np.ndarray) -> list[SavedGame]:
    """The games of these records, which may be only the first of those that were packed."""
    logs = np.split(actions.view(np.uint8), np.cumsum([record["action_bytes"] for record in records], dtype=int))
    return list(zip(records, map(bytes, logs), strict=False))
