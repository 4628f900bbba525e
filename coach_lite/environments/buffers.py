"""The arrays through which the training loop and the environments exchange a step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..spaces import MASK, Spaces

ALIGNMENT = 64


class Entry(NamedTuple):
    """Where one array lies in the block."""

    name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class StepBuffers:
    """One row for each environment. The arrays keep their addresses, so compiled code can read them in place."""

    observation: dict[str, np.ndarray]
    """What the agent acts on next. After the end of an episode, this starts the following one."""
    next_observation: dict[str, np.ndarray]
    """The true successor of the step just taken, final observations included."""
    reward: np.ndarray
    info: dict[str, np.ndarray]
    """The step's number for each of the spaces' `info_keys`."""
    terminated: np.ndarray
    truncated: np.ndarray
    """Never set together with `terminated`."""
    action: np.ndarray
    """Written by the caller, as `ActionSpace` lays it out."""
    block: np.ndarray
    """The bytes of every array but `action`."""
    layout: list[Entry]

    @classmethod
    def allocate(cls, spaces: Spaces, num_envs: int, memory: Callable[[int], Any] = bytearray) -> Self:
        """Lay the arrays out in `memory(size)`, a zeroed buffer that other processes may share."""
        leaves = {key: (leaf.shape, leaf.stored_dtype) for key, leaf in spaces.observations.items()}
        if spaces.masked:
            leaves[MASK] = (sum(spaces.actions.choices),), np.dtype(bool)
        rows = {f"{part}/{key}": row for part in ("observation", "next_observation") for key, row in leaves.items()}
        rows["reward"] = (), np.dtype(np.float32)
        rows |= {f"info/{key}": rows["reward"] for key in spaces.info_keys}
        rows["terminated"] = rows["truncated"] = (), np.dtype(bool)
        rows["action"] = (spaces.actions.width,), np.dtype(np.float64)

        layout, size = [], 0
        for name, (shape, dtype) in rows.items():
            layout.append(Entry(name, size, (num_envs, *shape), dtype))
            size += math.ceil(num_envs * math.prod(shape) * dtype.itemsize / ALIGNMENT) * ALIGNMENT
        raw = np.frombuffer(memory(size + ALIGNMENT), np.uint8)
        raw = raw[-raw.ctypes.data % ALIGNMENT :]
        arrays = {name: np.ndarray(shape, dtype, raw.data, offset) for name, offset, shape, dtype in layout}
        action = layout.pop()
        return cls(
            observation={key: arrays[f"observation/{key}"] for key in leaves},
            next_observation={key: arrays[f"next_observation/{key}"] for key in leaves},
            reward=arrays["reward"],
            info={key: arrays[f"info/{key}"] for key in spaces.info_keys},
            terminated=arrays["terminated"],
            truncated=arrays["truncated"],
            action=arrays["action"],
            block=raw[: action.offset],
            layout=layout,
        )
