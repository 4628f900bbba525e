"""The training loop's body: a collector gathers a step, and each learning unit does what has fallen due.

It touches no files.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from ..acting.policy import Policy
from ..agents.base import Agent
from ..agents.plan import Plan
from ..compiler import cuda
from ..compiler.fast_path import FastPath
from ..environments.base import Environments
from ..environments.simulators.conventions import Convention
from ..errors import InputError
from ..memories.base import Memory
from ..metrics import Averages, Row
from ..networks.summary import count_work
from ..random_streams import RandomStreams, Stream, apart, global_state, restore_global_state, seed_globals, stream
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .collector import Collector
from .counters import Counters, Interval, count_experience, passes_until, unit_of
from .device_collector import DeviceCollector
from .hardware import choose_device, choose_threads
from .learner import Learner
from .role import SOLE, Role
from .scheduled_settings import Schedules
from .settings import RunParameters
from .tensor_collector import TensorCollector
from .unit import LearningUnit, unit_stream

_UNREAD = (Environments, Convention, Averages, RandomStreams)
_CPU = torch.device("cpu")
_MOST_PASSES = 256  # at once, so that signals and the clock are still heeded soon


class Trainer:
    """Build it, call `compile` if wanted, then `begin` or `restore`, then `step` until `finished`.

    It leaves the global random generators as they are, so nothing that runs between its steps changes its results.
    A loop that has nothing between them is quicker within `with trainer.streams`.
    """

    def __init__(self, params: RunParameters, seed: int = 0, device: str = "cpu", threads: int | None = None) -> None:
        self.params, self.seed, self.counters = params, seed, Counters()
        length = params.schedule_params.improve_steps
        self._end = unit_of(length), length.num_steps
        with params.naming_settings():
            try:
                self._build(partial(params.collector, seed), device, threads)
            except InputError as error:
                if not hasattr(self, "collector"):
                    raise
                self._build(partial(_fallback, self.collector, error), device, threads)

    def _build(self, make_collector: Callable[[], Collector], device: str, threads: int | None) -> None:
        params = self.params
        with ExitStack() as stack, apart(stream(self.seed, Stream.WEIGHTS), _CPU):
            available = torch.get_num_threads()
            stack.callback(torch.set_num_threads, available)
            torch.set_num_threads(1)  # the initial weights must not depend on the machine
            self.collector = stack.enter_context(make_collector())
            policies = {name: self._build_policy(name, role) for name, role in self.collector.roles.items()}
            work = max(map(_work_of_an_update, policies.values()))
            self.device = choose_device(device, work, self.collector.device)
            as_tensors = isinstance(self.collector, TensorCollector)
            self.threads = choose_threads(threads, work, self.device, available, as_tensors)
            torch.set_num_threads(self.threads)
            if self.device.type == "cuda":
                stack.enter_context(cuda.running_on(self.device))
            self.units = {name: self._build_unit(name, policy.to(self.device)) for name, policy in policies.items()}
            self._named = [unit for name, unit in self.units.items() if name != SOLE]
            assert len(self._named) == len(self.units) or len(self.units) == 1, "a unit among others needs a name"
            self.streams = RandomStreams(self.device) if self._named else self.unit.streams
            """What the collector draws from."""
            self.averages = Averages() if self._named else self.unit.averages
            self.collector.connect(self.units)
            self._on_device = self.collector if isinstance(self.collector, DeviceCollector) else None
            self._waits_for_episodes = any(_waits_for_episodes(params, unit) for unit in self.units.values())
            for unit in self.units.values():
                unit.rehearse(self._ticks, _UNREAD)
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _build_policy(self, name: str, role: Role) -> Policy:
        seed_globals(unit_stream(self.seed, name, Stream.WEIGHTS), _CPU)  # whatever was drawn before
        policy = Policy(role.agent_params, role.env_params, role.spaces, role.lanes)
        self.collector.check_policy(policy)
        if not self.collector.is_hierarchy:
            algorithm = role.agent_params.algorithm
            algorithm.refuse_changed(*algorithm.hierarchy_settings, because="the agent is not a level of a hierarchy")
        if lacking := [key for key in role.agent_params.info_keys() if key not in role.spaces.info_keys]:
            raise role.agent_params.error(
                "",
                f"the agent learns from each step's info[{lacking[0]!r}], which is not read from tensor environments,"
                " batched simulators or logged data. Give a Gymnasium id, or a class or function that makes one"
                " environment.",
            )
        schedule = self.params.schedule_params
        if policy.plan.on_policy and schedule.heatup_steps.num_steps:
            raise schedule.error("heatup_steps", "an on-policy agent cannot learn from random actions. Set it to 0.")
        return policy

    def _build_unit(self, name: str, policy: Policy) -> LearningUnit:
        if name != SOLE:  # other units' weights have been drawn since
            seed_globals(unit_stream(self.seed, name, Stream.WEIGHTS, 1), _CPU)
        length = self.params.schedule_params.improve_steps
        total = length.num_steps if isinstance(length, EnvironmentSteps) or self.collector.counts_updates else None
        return LearningUnit(name, self.collector.roles[name], policy, self.counters, total)

    @property
    def unit(self) -> LearningUnit:
        """The only unit."""
        if len(self.units) > 1:
            raise InputError(f"this run has several policies. Take one from trainer.units: {', '.join(self.units)}.")
        return next(iter(self.units.values()))

    @property
    def policies(self) -> dict[str, Policy]:
        """Each unit's policy, by the unit's name."""
        return {name: unit.policy for name, unit in self.units.items()}

    def acting_policy(self, agent: str | None = None) -> Policy:
        """What acts outside training, with the present weights."""
        policies = self.policies
        spaces = {name: policy.spaces for name, policy in policies.items()}
        return self.params.acting_policy(spaces, policies.__getitem__, agent)

    @property
    def execution(self) -> str:
        """How the steps run: the fastest way that any unit has."""
        ways = {unit.fast_path.execution for unit in self.units.values()}
        return next(way for way in ("compiled", "replayed", "eager") if way in ways)

    @property
    def policy(self) -> Policy:
        """The only unit's filters, networks and exploration."""
        return self.unit.policy

    @property
    def agent(self) -> Agent:
        """The only unit's agent."""
        return self.unit.agent

    @property
    def plan(self) -> Plan:
        """What the only unit's agent has asked of the loop."""
        return self.unit.plan

    @property
    def memory(self) -> Memory:
        """The only unit's memory."""
        return self.unit.memory

    @property
    def learner(self) -> Learner:
        """The only unit's learner."""
        return self.unit.learner

    @property
    def schedules(self) -> Schedules:
        """The only unit's settings that follow a schedule."""
        return self.unit.schedules

    @property
    def fast_path(self) -> FastPath:
        """The only unit's fast path."""
        return self.unit.fast_path

    @property
    def steps(self) -> dict[str, Callable[[], None]]:
        """The only unit's tensor functions, compiled or not."""
        return self.unit.steps

    def compile(self, say: Callable[[str], None] = print) -> None:
        """Put compiled steps in the place of all that can be compiled. `say` is told of the others."""
        with self.streams:
            for unit in self.units.values():
                unit.fast_path.compile(say)

    def _ticks(self) -> int:
        return (self.counters.heatup_steps + self.counters.steps) // self.collector.steps_at_once

    def check_steps(self, holds_objects: bool = True) -> None:
        """Have the compiled steps follow whatever code outside them has changed. The argument is `FastPath.check`'s."""
        for unit in self.units.values():
            unit.fast_path.check(holds_objects)

    def begin(self) -> None:
        """Start a new run."""
        for unit in self._named:
            unit.seed(self.seed)
        with self.streams:
            seed_globals(stream(self.seed, Stream.TRAINING), self.device)
            self.collector.begin()
        self._end_heatup_if_due()
        for unit in self.units.values():
            unit.start_clocks()

    @property
    def finished(self) -> bool:
        """Whether the run has reached its length."""
        return not self.counters.heating_up and getattr(self.counters, self._end[0]) >= self._end[1]

    @property
    def share_done(self) -> float:
        """How much of its length after heat-up the run has behind it, from 0 to 1."""
        unit, length = self._end
        return 0.0 if self.counters.heating_up else min(getattr(self.counters, unit) / max(length, 1), 1.0)

    def advance(self, intervals: Sequence[Interval] = (), last_step: float = math.inf) -> None:
        """Like `step`, but where the collector can, take at once all the steps before which nothing falls due.

        The caller waits for `intervals`, and for `last_step`, which includes heat-up. Results are those of `step`.
        """
        if not (self._on_device and self._on_device.can_run_ahead):
            return self.step()
        counters, lanes, unit = self.counters, self.collector.steps_at_once, self.unit
        limits = [_MOST_PASSES, passes_until(counters, "steps", last_step - counters.heatup_steps, lanes)]
        if counters.heating_up:
            heatup = self.params.schedule_params.heatup_steps
            limits.append(passes_until(counters, unit_of(heatup), heatup.num_steps, lanes))
        else:
            limits += [interval.passes_left(lanes) for interval in (*intervals, *unit.intervals)]
            limits.append(passes_until(counters, *self._end, lanes))
        self.step(max(int(min(limits)), 1))

    def step(self, passes: int = 1) -> None:
        """Take one step of experience, then do the learning that has fallen due. Only `advance` gives `passes`."""
        if not self.streams.in_use:
            if torch.get_num_threads() != self.threads:  # another trainer has set its own
                torch.set_num_threads(self.threads)
            with self.streams:
                return self.step(passes)
        counters, collector = self.counters, self.collector
        if self._on_device:
            self._collect_on_device(self._on_device, passes)
            if self._waits_for_episodes or counters.heating_up or self.finished:
                self._count_episodes()
        else:
            count_experience(counters, self.averages, collector.steps_at_once, collector.step(counters.heating_up))
        if counters.heating_up:
            return self._end_heatup_if_due()
        for unit in self.units.values():
            unit.learn_what_is_due()
        if self._named:
            counters.updates = sum(unit.counters.updates for unit in self._named)

    def _collect_on_device(self, collector: DeviceCollector, passes: int) -> None:
        counters = self.counters
        if passes > 1 and not counters.heating_up and (schedules := self.schedules).acting_moves_after(counters.steps):
            for _ in range(passes - 1):
                counters.steps += collector.collect(False, 1)
                schedules.seek_acting(counters.steps)
            passes = 1
        counters.steps += collector.collect(counters.heating_up, passes)

    def _count_episodes(self) -> None:
        """Bring the count up to date with the device. An environment's bad value is raised here."""
        if self._on_device:
            self.counters.episodes += self._on_device.new_episodes()

    def _end_heatup_if_due(self) -> None:
        heatup = self.params.schedule_params.heatup_steps
        if getattr(self.counters, unit_of(heatup)) >= heatup.num_steps:
            for counters in (self.counters, *(unit.counters for unit in self._named)):
                counters.end_heatup()

    def metrics(self) -> Row:
        """The counters, the means since the last call, and the value of each setting that follows a schedule."""
        if self._on_device:
            self._count_episodes()
            self._on_device.report(self.averages)
        if not self._named:
            return self.unit.metrics()
        row = {**self.counters.totals(), **self.averages.drain()}
        return row | {f"{unit.name}/{key}": value for unit in self._named for key, value in unit.metrics().items()}

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that `restore` needs besides the policies: a part for JSON, and arrays that may be live views."""
        self._count_episodes()
        with self.streams:
            saved = {f"environments/{name}": array for name, array in self.collector.state().items()}
            notes, arrays = self._state_of_named_units() if self._named else self.unit.state()
        return notes, arrays | saved

    def _state_of_named_units(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        units: dict[str, Any] = {}
        arrays: dict[str, np.ndarray] = {}
        for unit in self._named:
            units[unit.name], own = unit.state()
            arrays |= {f"units/{unit.name}/{name}": array for name, array in own.items()}
        notes = {"counters": asdict(self.counters), "sums": self.averages.sums, "random": global_state(self.device)}
        unsaved = sorted({change for own_notes in units.values() for change in own_notes["unsaved"]})
        return notes | {"unsaved": unsaved, "units": units}, arrays

    def restore(self, notes: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> list[int]:
        """Go on from `state`, once the policies are loaded. Returns the environments whose episodes had to restart."""
        saved = dict(_under("environments/", arrays))
        self.collector.check_same(saved)
        with self.streams:
            if self._named:
                self._restore_named_units(notes, arrays)
            else:
                self.unit.restore(notes, arrays, self.seed)
            with apart(stream(self.seed, Stream.ENVIRONMENTS, self.counters.steps), self.device):
                restarted = self.collector.restore(saved)
        for unit in self.units.values():
            unit.start_clocks()
        return restarted

    def _restore_named_units(self, notes: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.counters.restore(notes["counters"])
        self.averages.restore(notes["sums"])
        seed_globals(stream(self.seed, Stream.TRAINING, self.counters.steps), self.device)  # if saved on another device
        restore_global_state(notes["random"], self.device)
        for unit in self._named:
            unit.restore(notes["units"][unit.name], dict(_under(f"units/{unit.name}/", arrays)), self.seed)


def _fallback(collector: Collector, refusal: InputError) -> Collector:
    """The collector's fallback. If it has none, what was refused stays so."""
    with suppress(InputError):
        if fallback := collector.fallback():
            return fallback
    raise refusal


def _waits_for_episodes(params: RunParameters, unit: LearningUnit) -> bool:
    """Whether anything after heat-up falls due by the count of episodes."""
    schedule = params.schedule_params
    of_the_run = schedule.improve_steps, schedule.steps_between_evaluation_periods
    durations = *of_the_run, unit.cadence.period, unit.learner.target_period
    return any(isinstance(duration, EnvironmentEpisodes) for duration in durations)


def _work_of_an_update(policy: Policy) -> int:
    return count_work(policy.agent.online) * (policy.plan.batch_size or policy.agent.context.num_envs)


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    return ((name.removeprefix(prefix), arrays[name]) for name in arrays if name.startswith(prefix))
