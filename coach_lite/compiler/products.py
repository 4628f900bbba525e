"""Chooses how each matrix product runs on the CPU."""

from collections.abc import Callable
from typing import Any

PRODUCTS: dict[Any, Callable[..., Any]] = {}
