"""Refuses logged numbers that vary by too little for their size, since learning reads them as float32."""

import numpy as np

from ..environments.precision import LARGE, LARGEST_LOSS, NEGLIGIBLE, describe_variation
from ..errors import InputError


def check_rounding(name: str, exact: np.ndarray, lengths: np.ndarray) -> None:
    """`exact` has one number for each step of episodes with these lengths.

    Both their deviation and most of their changes in a step must survive, since a clock's range hides its ticks.
    """
    error = exact - exact.astype(np.float32)
    if error.std() > max(LARGEST_LOSS * exact.std(), NEGLIGIBLE):
        raise _refusal(name, exact.std(), exact.mean())
    changes = np.abs(np.diff(exact))
    judged = (changes > 0) & (np.abs(exact[1:]) > LARGE)
    judged[lengths.cumsum()[:-1] - 1] = False
    lost = judged & (np.abs(np.diff(error)) > np.maximum(LARGEST_LOSS * changes, NEGLIGIBLE))
    if lost.sum() > judged.sum() / 2:
        raise _refusal(name, np.median(changes[lost]), exact[lost.argmax()])


def _refusal(name: str, variation: float, size: float) -> InputError:
    return InputError(
        f"{name} {describe_variation(variation, size)}. Learning reads float32, so it would miss that variation."
        " Subtract an origin, such as the value at each episode's start, or leave it out."
    )
