"""A learning unit: one policy, and all that it learns with. It knows nothing of where its experience comes from."""

import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acting.policy import Policy
from ..agents.base import Agent
from ..compiler.fast_path import FastPath
from ..compiler.origins import is_users, users_override
from ..compiler.python_state import PythonState
from ..memories.base import Memory
from ..metrics import Averages, Row
from ..random_streams import RandomStreams, Stream, global_state, restore_global_state, seed_globals, stream
from ..units import TrainingSteps
from .actor import Actor
from .counters import Counters, Interval
from .learner import BEGIN, END, Learner
from .role import SOLE, Role
from .scheduled_settings import Schedules
from .trial_update import try_update
from .unit_memory import make_memory, refuse_unsaved_tensors
from .users_objectives import UsersObjectives

_SECONDS_BETWEEN_THOROUGH_LOOKS = 0.1


def unit_stream(seed: int, name: str, purpose: Stream, *more: int) -> np.random.SeedSequence:
    """A unit's stream depends on its name alone, and so not on which other units the run has."""
    if name == SOLE:
        return stream(seed, purpose, *more)
    return stream(seed, Stream.UNITS, zlib.crc32(name.encode()), purpose, *more)


def _overrides_rounds(part: object, base: type) -> bool:
    return any(getattr(type(part), hook) is not getattr(base, hook) for hook in (BEGIN, END))


class LearningUnit:
    """A policy with its memory, learner, clocks, schedules, random streams and fast path.

    A collector puts functions that call `actor` in `collecting_steps`, and runs them with `run`. The trainer then
    calls `learn_what_is_due`. Rounds of updates follow the unit's own counters, and schedules follow the run's.
    """

    def __init__(self, name: str, role: Role, policy: Policy, run_counters: Counters, total: int | None) -> None:
        """`total` is the length of the run, if that is counted in steps."""
        self.name, self.policy, self.agent, self.plan = name, policy, policy.agent, policy.plan
        self.device, self.cadence = policy.device, role.cadence or policy.plan.cadence
        self.run_counters, self.counters = run_counters, run_counters if name == SOLE else Counters()
        self.averages, self.streams = Averages(), RandomStreams(self.device)
        self.memory = make_memory(policy, role)
        self._users_objectives: UsersObjectives | None = None
        samples_itself = users_override(self.memory, "sample")
        if is_users(self.agent) or samples_itself:
            self._users_objectives = UsersObjectives(self.plan.objectives, self.memory, samples_itself)
            self.plan = replace(self.plan, objectives=self._users_objectives.objectives)
        self.actor = Actor(policy, self.memory)
        self.learner = Learner(self.agent, self.plan, self.memory, self.averages)
        self._has_users_hooks = self.learner.has_users_hooks or users_override(self.memory, BEGIN, END)
        self._has_rounds = self._has_users_hooks or _overrides_rounds(self.agent, Agent)
        self._has_rounds |= _overrides_rounds(self.memory, Memory)
        """Whether anything happens around a round. An agent that learns on every step would feel the empty calls."""
        self._next_thorough_look = 0.0
        self._repeatable_changes: set[str] = set()
        self.schedules = Schedules(policy, self.learner, total)
        self.agent.check_on(self.memory.current())
        self.collecting_steps: dict[str, Callable[[], None]] = {}
        """The collector's tensor functions for this unit. The fast path puts compiled versions here."""

    def rehearse(self, clock: Callable[[], int], unread: tuple[type, ...]) -> None:
        """Record every step without effect, so that a mistake shows before training. The arguments are `FastPath`'s."""
        with self.memory.seeming_filled():
            if self._users_objectives and is_users(self.agent):
                self._users_objectives.number_shared_names(try_update(self.learner))
            self.fast_path = FastPath([self.learner.steps, self.collecting_steps], self.device, clock, unread)
        refuse_unsaved_tensors(self.memory, self.fast_path.rehearsals)
        components = PythonState(tuple(filter(is_users, self.policy.modules())), unread)
        components.follow_every_name()
        self._python_states = [components, *(rehearsal.state for rehearsal in self.fast_path.rehearsals)]

    @property
    def steps(self) -> dict[str, Callable[[], None]]:
        """All of its tensor functions, compiled or not."""
        return self.learner.steps | self.collecting_steps

    def run(self, step: str) -> None:
        """Call one of `collecting_steps` with the unit's own random streams."""
        with self.streams:
            self.collecting_steps[step]()

    def end_episodes(self, lanes: list[int], last_rewards: np.ndarray | None = None) -> None:
        """Follows `actor.observe`, outside any compiled step, with the lanes whose episodes it ended."""
        if lanes and self.memory.episodic:
            with self.streams:
                self.memory.end_episodes(lanes, last_rewards)
            if users_override(self.memory, "end_episodes"):
                self.fast_path.check()

    def seed(self, seed: int, *more: int) -> None:
        """Start its random streams anew."""
        with self.streams:
            seed_globals(unit_stream(seed, self.name, Stream.TRAINING, *more), self.device)

    def start_clocks(self) -> None:
        """Set the intervals and the schedules from the counters, before the first step of a new or resumed run."""
        self._rounds = Interval(self.cadence.period, self.counters)
        self._moves_in_rounds: Interval | None = None
        self._moves_between_rounds: Interval | None = None
        if isinstance(period := self.learner.target_period, TrainingSteps):
            self._moves_in_rounds = Interval(period, self.counters, times=len(self.learner.cycle))
        elif period:
            self._moves_between_rounds = Interval(period, self.counters)
        self._can_sample = False
        self.schedules.seek_acting(0 if self.counters.heating_up else self.run_counters.steps)
        self.schedules.seek_learning(self.counters.steps_at_last_round)

    @property
    def intervals(self) -> list[Interval]:
        """Those on which `learn_what_is_due` acts."""
        return [self._rounds, self._moves_between_rounds] if self._moves_between_rounds else [self._rounds]

    def learn_what_is_due(self) -> None:
        """Move the schedules on, and do the rounds of updates and the moves of targets that the counters call for."""
        self.schedules.seek_acting(self.run_counters.steps)
        if rounds := self._rounds.due():
            with self.streams:
                self.learn(rounds)
        if self._moves_between_rounds:
            for _ in range(self._moves_between_rounds.due()):
                self.learner.move_targets()

    def learn(self, rounds: int) -> None:
        """Do these rounds of updates, unless the memory has nothing to sample yet."""
        learner, counters = self.learner, self.counters
        self._can_sample = self._can_sample or self.memory.can_sample()
        # A rollout learns with the values from its start, or the last one would meet a rate that has decayed to 0.
        start = counters.steps - self.memory.round_steps
        counters.steps_at_last_round = start * self.run_counters.steps // max(counters.steps, 1)
        self.schedules.seek_learning(counters.steps_at_last_round)
        for _ in range(rounds if self._can_sample else 0):
            if self._has_rounds:
                self._call_hook(learner.begin_round)
            for _ in range(self.cadence.updates_from(self.memory)):
                learner.update(counters.updates)
                counters.updates += 1
                if self._moves_in_rounds and self._moves_in_rounds.due():
                    learner.move_targets()
            if self._has_rounds:
                self._call_hook(learner.end_round)

    @torch.no_grad()
    def _call_hook(self, hook: Callable[[], None]) -> None:
        hook()
        if self._has_users_hooks:
            self.fast_path.check()

    def metrics(self) -> Row:
        """The counters, the means since the last call, and the value of each setting that follows a schedule."""
        is_fast = bool(self.fast_path.fast_steps)
        self._collect(is_thorough=not is_fast or time.perf_counter() > self._next_thorough_look)
        return {**self.counters.totals(), **self.averages.drain(), **self.schedules.metrics()}

    def _collect(self, is_thorough: bool = True) -> None:
        if is_thorough:  # a walk through all layers, which is too slow for rows that come every few milliseconds
            self.learner.refuse_stray_weights()
            self._next_thorough_look = time.perf_counter() + _SECONDS_BETWEEN_THOROUGH_LOOKS
        if self._users_objectives:
            self._users_objectives.check_addresses()
        self.learner.collect()

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        yield from ((f"learner/{name}", tensor) for name, tensor in self.learner.state_dict().items())
        yield from ((f"memory/{name}", tensor) for name, tensor in self.memory.contents())
        if self.memory.context.lanes_sit_out:  # a lane may have acted, and still await the outcome
            yield "actor/next_state", self.actor.next_state

    @contextmanager
    def making_repeatable_changes(self) -> Iterator[None]:
        """A block that may change what the collecting steps read, and that a resume runs again."""
        states = self._python_states[-len(self.collecting_steps) :]
        unchanged = [place for state in states for place in state.places.values() if not place.changed()]
        try:
            yield
        finally:
            self._repeatable_changes |= {str(place.attribute) for place in unchanged if place.changed()}
            self.fast_path.check()

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that `restore` needs besides the policy: a part for JSON, and arrays that may be live views."""
        self._collect()
        with self.streams:
            notes = {"counters": asdict(self.counters), "sums": self.averages.sums, "random": global_state(self.device)}
        changes = [change for state in self._python_states for change in state.users_changes()]
        names = {str(change) for change in changes if not self.learner.comes_from_freezing(*change)}
        unsaved = sorted(names - self._repeatable_changes)
        return notes | {"unsaved": unsaved}, {name: tensor.numpy(force=True) for name, tensor in self._tensors()}

    def restore(self, notes: dict[str, Any], arrays: Mapping[str, np.ndarray], seed: int) -> None:
        """Go on from `state`, once the policy is loaded. `start_clocks` must follow."""
        self.counters.restore(notes["counters"])
        self.averages.restore(notes["sums"])
        for name, tensor in self._tensors():
            tensor.copy_(torch.from_numpy(arrays[name]))
        self.seed(seed, self.counters.steps)  # in case it was saved on another device
        with self.streams:
            restore_global_state(notes["random"], self.device)
