"""Reads users' classes and functions without their annotations, which Python evaluates only on demand."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any


def members_of(kind: type) -> dict[str, Any]:
    """What a class defines. The function that Python makes of its annotations is no part of its behaviour."""
    return {name: member for name, member in vars(kind).items() if name != "__annotate_func__"}


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its parameters, also if an annotation names something that is imported only for type checkers."""
    if sys.version_info < (3, 14):  # on the machine that runs the CUDA tests
        return inspect.signature(function).parameters
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
