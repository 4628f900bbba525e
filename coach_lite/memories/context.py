"""What a memory is told when it is built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..filters.inputs import InputPipeline
from ..schedules import Scheduled
from ..spaces import Leaf

DURATION = "duration"
"""Where lanes sit steps out, the column of the power to which each record raises the agent's discount."""


class DataSize(NamedTuple):
    """How much a data set holds."""

    steps: int
    episodes: int


@dataclass(frozen=True)
class MemoryContext:
    """What a memory will store, and the batches that it must serve."""

    leaves: dict[str, Leaf]
    """What each observation holds after the input filter, with any mask and recurrent state."""
    columns: dict[str, Leaf]
    """The action, and whatever else the agent notes while acting."""
    stacking: Mapping[str, Any]
    pre_network: InputPipeline
    discount: Scheduled
    num_envs: int
    """The number of lanes. Each holds the steps of one environment, or of one agent in one environment."""
    batch_size: int | None
    sequence_length: int
    """A batch consists of sequences of this many consecutive steps."""
    n_step: int
    device: torch.device
    environments: Any = None
    """What has the task's `compute_reward` and `compute_terminated`, if there are environments."""
    input_filter: InputPipeline | None = None
    """The filter that the records have been through."""
    lanes_sit_out: bool = False
    """Whether a lane can sit a step out. Each then has a clock of its own, and each record a duration."""
    data_size: DataSize | None = None
    """The size of the data set, if that is all that the memory will ever hold."""
    group_size: int = 1
    """How many lanes each environment has: one for each of its agents that share the policy."""
