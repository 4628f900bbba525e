"""A batched simulator as the environments of a run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...random_streams import apart
from ...spaces import Spaces, covers
from ..base import Environments
from ..calls import CallLog, Outcome, call_batch, saved_calls
from ..capabilities import read_spaces
from ..given_objects import label
from ..gym import GymVectorEnvironment
from ..levels import blaming
from ..running_statistics import refuse_running_statistics
from ..tensors.device_environments import DeviceEnvironments
from ..tensors.layout import Transition
from .batch import Batch
from .conventions import Convention

_CPU = torch.device("cpu")
_CRITICS_GROUPS = {"critic": ("policy", "actor"), "privileged_state": ("state",)}
"""The names that libraries give a critic's group of observations, each with those of the actor's group beside it."""


class SimulatorEnvironments(DeviceEnvironments):
    """All its environments, however many are asked for. Its episodes cannot be saved, so a resume starts new ones."""

    split: Callable[[], Environments] | None = None
    """Makes the same task as separate environments, for an agent that cannot leave filler steps out."""

    def __init__(
        self, params: GymVectorEnvironment, seed: np.random.SeedSequence, convention: Convention, is_borrowed: bool
    ) -> None:
        super().__init__(params, seed, convention.count)
        self._params, self.convention, self._is_borrowed = params, convention, is_borrowed
        self.advance, self.steps_taken = self._advance, 0
        """Training does not use `advance`, so those are the steps of evaluation."""
        with ExitStack() as on_failure, blaming(params, "level", params.level), self._apart():
            on_failure.callback(self.close)
            unused = "wrappers", "frame_skip", "max_episode_steps", "max_replay_steps"
            params.refuse_changed(*unused[: 3 + bool(params.max_replay_steps)], because="the batch is stepped whole")
            if params.num_workers:
                params.refuse_changed("num_workers", because="the batch is stepped whole")
            self._first = convention.start(self._seeds(0)[0])
            observation_space, self._action_space = convention.spaces(self._first[0])
            spaces, self._mask_source = read_spaces(
                observation_space,
                self._action_space,
                params.ignored_observations,
                self._first[1],
                has_method=callable(convention.attribute("action_masks")),
                use_masks=params.use_action_masks,
            )
            self.spaces = replace(spaces, privileged=_critics_keys(spaces)) if convention.device else spaces
            self.device = convention.device or _CPU
            self.batch = self._tried_batch()
            on_failure.pop_all()
        self.takes_filler_steps = self.batch.takes_filler_steps
        place = f" on {convention.device}" if convention.device else ""
        self.description = f"{self.num_envs} x {label(params.level)}, stepped as one batch{place}"

    def _apart(self) -> Any:
        """Simulators seed the global generators when they are reset."""
        sequence = np.random.SeedSequence(self._seeds(self._seeded_resets))
        return apart(sequence, self.convention.device or _CPU)

    def _tried_batch(self) -> Batch:
        logged = self._params.logged_info
        batch = Batch(self.convention, self.spaces, self._action_space, self._mask_source, logged, self.device)
        batch.try_step(self._first)
        self.monitor = batch.monitor
        return batch

    def use_device(self, device: torch.device) -> None:
        """Only one that computes on the host follows the policy's device."""
        if self.convention.device is None and device != self.device:
            self.device = device
            with self._apart():
                self._first = self.convention.start(self._seeds(0)[0])
                self.batch = self._tried_batch()

    def start(self, seeds: list[int]) -> dict[str, Tensor]:
        with self.failing(), apart(np.random.SeedSequence(seeds), self.device):
            observation = self.batch.start(seeds[0])
        self.monitor.check()
        return observation

    def start_afresh(self) -> dict[str, Tensor]:
        """Start the episodes of training, from seeds that it has not had yet."""
        self._seeded_resets += 1
        return self.start(self._seeds(self._seeded_resets))

    def _advance(self, action: Tensor) -> Transition:
        self.steps_taken += 1
        return self.batch.step(action)

    def exchange(self) -> None:
        """The simulator's part of a step of training."""
        with self.failing():
            self.batch.exchange()

    def check_for_training(self) -> None:
        """Refuse wrappers that learn statistics."""
        with blaming(self._params, "level", self._params.level):
            refuse_running_statistics(self.convention.env)

    def state(self) -> dict[str, np.ndarray]:
        """The counts of episodes, and the calls so far."""
        tallies = {name: rows.numpy(force=True).copy() for name, rows in self.monitor.tallies().items()}
        return tallies | {"seeded_resets": np.array([self._seeded_resets])} | self._calls.state()

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Repeat the calls. Every environment must then `start_afresh`."""
        self._restore_tallies(state)
        calls = saved_calls(state)
        self._calls = CallLog(calls)
        return self._resume([], state, calls, self._seeds(self._seeded_resets))

    def _restore_tallies(self, state: dict[str, np.ndarray]) -> None:
        self.monitor.clear()
        self._seeded_resets = int(state["seeded_resets"][0])
        for name, rows in self.monitor.tallies().items():
            if name in state:
                rows.copy_(torch.tensor(state[name]))

    @contextmanager
    def lending(self, for_good: bool) -> Iterator[list[int]]:
        """Others' episodes are not counted. Unless `for_good`, every environment must then `start_afresh`."""
        self.monitor.check()
        state = self.state()
        try:
            yield [] if for_good else list(range(self.num_envs))
        finally:
            self._restore_tallies(state)

    def identities(self) -> set[int]:
        return {id(self.convention.core)}

    def render(self) -> Any:
        frame = self.convention.env.render()
        frame = frame.numpy(force=True) if isinstance(frame, Tensor) else frame
        return frame[0] if np.ndim(frame) == 4 else frame

    def close(self) -> None:
        if not self._is_borrowed:
            self.convention.close()

    def _require_method(self, method: str) -> None:
        self.convention.method(method)

    def _call(self, call: str) -> list[Outcome]:
        return call_batch(call, self.convention.method, self.num_envs)


def _critics_keys(spaces: Spaces) -> tuple[str, ...]:
    def group(name: str) -> list[str]:
        return [key for key in spaces.observations if covers(name, key)]

    return tuple(key for name, beside in _CRITICS_GROUPS.items() if any(map(group, beside)) for key in group(name))
