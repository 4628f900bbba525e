"""Feeds one unit from a `TensorEnv`. Acting, the task and recording are one step."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..agents.settings import AgentParameters
from ..environments.calls import CallLog, encode_call, make_call, saved_calls, warn_of_failed_repeat
from ..environments.capabilities import describe, missing_method
from ..environments.given_objects import label
from ..environments.tensors.attributes import AttributeWatch, move_attributes, named_tensors
from ..environments.tensors.environment import TensorEnvironment
from ..environments.tensors.host_state import HostState
from ..environments.tensors.level import Level
from ..environments.tensors.simulation import came_from_task
from ..errors import InputError, RunError
from ..random_streams import apart
from ..spaces import MASK
from .device_collector import DeviceCollector
from .role import SOLE
from .unit import LearningUnit

COLLECT, HEAT_UP = "collect", "heat-up"
_ATTRIBUTES = "attributes/"
_HEATUP_WORTH_COMPILING = 3000  # passes. So many eager ones take about as long as a compilation
_ANY_NUMBER_OF_ROWS = (
    "That was in a trial with another number of rows than num_envs, as evaluation has. Keep what differs between"
    " environments in the state, and take the number of rows from the arguments."
)


class TensorCollector(DeviceCollector):
    """The task draws from the unit's random streams, so a checkpoint needs only what it holds and the calls so far."""

    def __init__(
        self, agent: AgentParameters, params: TensorEnvironment, sequence: np.random.SeedSequence, heatup_steps: int
    ) -> None:
        self._level, self._sequence = Level(params, sequence), sequence
        super().__init__(agent, params, self._level.spaces, params.num_envs, self._level)
        self.description = f"{params.num_envs} x {label(params.level)}, as tensors"
        self._compiles_heatup = heatup_steps >= _HEATUP_WORTH_COMPILING * params.num_envs
        self._calls, self._call_count = CallLog(), 0

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Put the task on the unit's device, and give the unit the step "collect"."""
        super().connect(units)
        unit = units[SOLE]
        self.simulation = self._level.simulation(self.steps_at_once, unit.device)
        self.monitor, self._attributes = self.simulation.monitor, AttributeWatch(self._level.task)
        self._host_state = HostState(self._level.task)
        if MASK in self.simulation.trial_observation:  # a rehearsal steps the task, which may fail on an illegal action
            unit.memory.rehearse_with_mask(self.simulation.trial_observation[MASK])
        unit.collecting_steps[COLLECT] = self._collect
        self._heatup_steps: dict[str, Callable[[], None]] = unit.collecting_steps if self._compiles_heatup else {}
        if not unit.plan.heatup_using_network_decisions:
            self._heatup_steps[HEAT_UP] = partial(self._collect, heating_up=True)

    def check_for_training(self) -> None:
        """Refuse a task that only works for `num_envs` rows, which would else fail at its first evaluation."""
        count = 7 if self.steps_at_once == 5 else 5
        Level(self._level.params, self._sequence).simulation(count, self.unit.device, _ANY_NUMBER_OF_ROWS)

    def begin(self) -> None:
        """Load the logged episodes, and start the environments' first ones."""
        super().begin()
        observation = self.simulation.reset()
        self.monitor.check()
        self.actor.begin(observation)

    @property
    def can_run_ahead(self) -> bool:
        """An eager step goes pass by pass, so that the fast path can try it again on time."""
        return not self.actor.memory.episodic and COLLECT in self.unit.fast_path.fast_steps

    def take_passes(self, count: int, heating_up: bool) -> int:
        """Call the step `count` times."""
        is_random = heating_up and HEAT_UP in self._heatup_steps
        steps, name = (self._heatup_steps, HEAT_UP) if is_random else (self.unit.collecting_steps, COLLECT)
        if count == 1:
            self._take_pass(steps[name])
        else:
            self.unit.fast_path.repeat(steps, name, count)
        return count * self.steps_at_once

    def _take_pass(self, step: Callable[[], None]) -> None:
        """An eager step records nothing until the task has answered, so the run can be saved if the task fails."""
        try:
            step()
        except Exception as error:
            if not came_from_task(error):
                raise
            self.environment_failed = True
            raise RunError(f"the tensor environment failed: {describe(error)}") from error

    @torch.no_grad()
    def _collect(self, heating_up: bool = False) -> None:
        self.record(self.simulation.step(self.actor.act(heating_up=heating_up)))

    def _tensors(self) -> dict[str, Tensor]:
        return self.simulation.tensors | self.monitor.tensors()

    def state(self) -> dict[str, np.ndarray]:
        """The environments' states and statistics, the calls so far, and the task's attributes that changed."""
        changed = {_ATTRIBUTES + name: tensor for name, tensor in self._attributes.changed().items()}
        return _as_bytes(self._tensors() | changed) | self._calls.state() | self._host_state.state()

    def check_same(self, state: dict[str, np.ndarray]) -> None:
        """Refuse a checkpoint of a task whose state or metrics were laid out otherwise."""
        for name, tensor in self._tensors().items():
            if name not in state or state[name].nbytes != tensor.nbytes:
                raise InputError(
                    "the checkpoint was saved when the tensor environment had another state or other metrics, so its"
                    " episodes cannot go on. Start a new run from its weights, with --from."
                )

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Repeat the calls, and bring back every episode."""
        super().restore(state)
        for call in saved_calls(state):
            try:
                self._make_call(call)
            except RunError as error:
                warn_of_failed_repeat(call, str(error))
        attributes = {_ATTRIBUTES + name: tensor for name, tensor in named_tensors(self._level.task).items()}
        saved = {name: rows for name, rows in attributes.items() if name in state and state[name].nbytes == rows.nbytes}
        _fill_from_bytes(self._tensors() | saved, state)
        self.new_episodes()  # those in the monitor's sums were counted before the checkpoint
        self._host_state.restore(state)
        return []

    def call_environments(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of the task once. All the environments share it, and so each gives the same result."""
        call, task = encode_call(method, arguments, keywords), self._level.task
        if not callable(getattr(task, method, None)):
            raise missing_method(method, [task])
        return [self._make_call(call)] * self.steps_at_once

    def _make_call(self, call: str) -> Any:
        """Each call has a random stream of its own, so that a resume repeats its draws."""
        task, device, root = self._level.task, self.unit.device, self._sequence
        self._calls.add(call)  # even if it fails, since it may have changed something by then
        self._call_count += 1
        sequence = np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, self._call_count))
        try:
            with apart(sequence, device), self.unit.making_repeatable_changes():
                result = self.simulation.call(make_call, call, partial(getattr, task))
                move_attributes(task, device)
        except Exception as error:
            raise RunError(f"in a call of the tensor environment: {describe(error)}") from error
        return result


def _as_bytes(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """A task may use a dtype that NumPy lacks."""
    return {
        name: rows.detach().contiguous().view(-1).view(torch.uint8).numpy(force=True) for name, rows in tensors.items()
    }


@torch.no_grad()
def _fill_from_bytes(tensors: Mapping[str, Tensor], state: Mapping[str, np.ndarray]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(state[name]).view(tensor.dtype).view(tensor.shape))
