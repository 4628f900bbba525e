"""A data set as a unit's only experience."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ..acting.chosen_actions import choices_in
from ..acting.policy import Policy
from ..agents.plan import Cadence
from ..data.logged import LoggedData
from ..environments.base import Episode
from ..environments.given_objects import label
from ..errors import InputError
from ..memories.context import DataSize
from ..off_policy_evaluation.estimates import Estimates, OffPolicyEvaluation
from ..schedules import as_schedule
from ..units import EnvironmentSteps
from .collector import Collector
from .role import SOLE, Role
from .settings import SingleAgentParameters
from .unit import LearningUnit
from .unit_memory import check_takes_logged_data, prepare_loading


class LoggedCollector(Collector):
    """Loads the data into the memory at the start. Nothing is gathered after that, so a step is one update."""

    steps_at_once = 1
    counts_updates = True

    def __init__(
        self, params: SingleAgentParameters, data: LoggedData, ratio: float, epsilon: float, can_play: bool
    ) -> None:
        """It learns from the share `ratio` of the episodes. The rest judge the policy, with `epsilon` exploration."""
        super().__init__()
        self.spaces, self.can_play, self.notes = data.spaces, can_play, list(data.notes)
        self._fingerprint = data.fingerprint().encode()
        training, held_out = data.split(ratio) if ratio < 1 else (data, None)
        discount = as_schedule(params.agent_params.algorithm.discount).value(0)
        self.evaluation = OffPolicyEvaluation(training, held_out, discount, epsilon) if held_out else None
        self.description = f"none in training, which uses {len(training):,} of {len(data):,} logged steps"
        self.notes.append(f"The {len(data.lengths):,} logged episodes have a mean return of {data.returns.mean():.4g}.")
        if can_play:
            self.notes.append(
                f"The policy is made for {label(params.env_params.level)} and scored there. For data from another"
                " task, give that as the level, or set env_params=None."
            )
        elif not self.evaluation:
            self.notes.append("With no environment and no held-out discrete actions, this run cannot score its policy.")
        self._data = training.learnable()
        size, cadence = DataSize(len(self._data), len(self._data.lengths)), Cadence(EnvironmentSteps(num_steps=1))
        self.roles = {
            SOLE: Role(params.agent_params, params.env_params, data.spaces, lanes=1, data_size=size, cadence=cadence)
        }
        self._load: Callable[[], None] | None = None

    def check_policy(self, policy: Policy) -> None:
        """Refuse an agent that learns only from its own actions."""
        check_takes_logged_data(policy)

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Refuse data that does not fit the unit."""
        self._load = prepare_loading(units[SOLE].policy, units[SOLE].memory, self._data)

    def begin(self) -> None:
        """Load the data."""
        assert self._load is not None
        self._load()
        self._load = None

    def step(self, heating_up: bool) -> Sequence[Episode]:
        """There is nothing to gather."""
        return ()

    def state(self) -> dict[str, np.ndarray]:
        """The data's fingerprint. The data itself is saved with the memory."""
        return {"data": np.frombuffer(self._fingerprint, np.uint8).copy()}

    def check_same(self, state: dict[str, np.ndarray]) -> None:
        """Refuse to go on with other data."""
        if state["data"].tobytes() != self._fingerprint:
            raise InputError("the data is not what this run began with. Put it back, or start a new run with --from.")

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """The restored memory holds the data already."""
        self._load = None
        return []

    def estimate(self, policy: Policy, name: str) -> Estimates | None:
        """Estimates from the held-out episodes, if there are any."""
        return self.evaluation.estimate(partial(choices_in, policy), name) if self.evaluation else None
