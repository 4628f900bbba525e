"""Runs on logged data. One that has no environment is scored by an off-policy estimate, and its data is its level."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel

from .settings import Settings

ESTIMATOR = "sequential_doubly_robust"
ESTIMATE_METRIC = f"estimated_return/{ESTIMATOR}"
_DATA = [f"agent_params.memory.load_memory_from_file_path.{field}" for field in ("filepath", "source", "dataset_id")]
_DISCOUNT = "agent_params.algorithm.discount"


class StoredEstimate(BaseModel, allow_inf_nan=False):
    refused: str = ""
    value: float | None = None
    low: float | None = None
    high: float | None = None


class StoredEstimates(BaseModel):
    """`off_policy_evaluation` in result.json"""

    episodes: int
    logged: dict[str, float]
    estimates: dict[str, StoredEstimate]


class HeldOut(NamedTuple):
    """What the held-out episodes say besides a run's score."""

    interval: tuple[float, float] | None
    """None where too few episodes have any weight, which makes the estimate unreliable."""
    logged_return: float | None
    """That of the logging policy."""


def counts_updates(settings: Settings) -> bool:
    return settings.get("type") == "BatchRLGraphManager"


def is_estimated(settings: Settings) -> bool:
    return settings.get("env_params.type") == "NoEnvironment"


def data_level(settings: Settings) -> str:
    """Estimates can be compared only on the same data and with the same discount."""
    data = _first(settings, _DATA) or "logged data"
    discount = _first(settings, [_DISCOUNT, f"{_DISCOUNT}.initial_value"])
    return f"{data} (discount {discount})" if discount else data


def without_data_level(settings: Settings) -> Settings:
    return {path: text for path, text in settings.items() if path not in (*_DATA, _DISCOUNT)}


def _first(settings: Settings, paths: Iterable[str]) -> str | None:
    return next((settings[path] for path in paths if path in settings), None)
