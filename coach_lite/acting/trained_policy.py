"""A trained policy on its own: raw observations in, the environment's actions out."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..compiler.recording import UntraceableError
from ..compiler.rehearsal import record
from ..compiler.replay import replayed
from ..environments.codec import action_reader, encode_observation
from ..environments.observation_writer import all_finite, observation_writer
from ..errors import InputError
from ..functional.batches import Observation
from ..random_streams import RandomStreams, apart, global_state, restore_global_state, seed_globals
from ..sb3_names import HOW_TO_IMPORT, is_model
from ..spaces import MASK
from .policy import Policy, PolicyState

_CALLS_BEFORE_RECORDING = 50  # recording costs about as much as these, which a batch size that keeps changing saves
_GENERATORS = threading.RLock()  # a seeded policy borrows the global generators, so threads take turns
_ELSEWHERE = {
    "predict": "Use act(observation), which returns the action alone. It is the best one, unless deterministic=False.",
    "save": "It is saved already, in the folder policy.path. cl.load_policy opens that.",
    "learn": "To train on, repeat cl.train with out=policy.path, resume=True and more steps.",
    "evaluate": "Use cl.evaluate(policy).",
    "export": "Use cl.export_onnx(policy, file).",
}


class TrainedPolicy:
    """Acts on the CPU. It has buffers and may remember the episode, so no threads may share it."""

    path: Path | None = None
    """The run directory."""
    checkpoint: Path | None = None
    """The folder that the weights were read from."""
    result: dict[str, Any] | None = None
    """The contents of the run's result.json, or None if the run had not finished."""
    preset: Any = None
    """The graph manager or preset that it was trained or loaded with, which lets `evaluate` find its environment."""

    def __init__(self, module: Policy) -> None:
        self.module, self.spaces = module, module.spaces.for_acting
        self._leaf = next(iter(self.spaces.observations.values()))
        route = self._leaf.route
        is_sole = len(self.spaces.observations) == len(route) == 1 and isinstance(route[0], str)
        self._sole_key = route[0] if is_sole else None
        """An actor's only key may be left out, as a simulator's own policies take it."""
        self._single = self._actor = self._make_actor(())
        self._single.best.speed_up()  # now, so that no call in a control loop is slower than the others
        self._in_episode = False
        self._streams: RandomStreams | None = None

    def __repr__(self) -> str:
        return f"<policy of {type(self.module.agent).__name__}{f' from {self.path}' if self.path else ''}>"

    if not TYPE_CHECKING:  # type checkers should go on reporting misspelt names

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"a policy has no attribute {name!r}. {_ELSEWHERE.get(name, '')}".rstrip())

    def __getstate__(self) -> dict[str, Any]:
        """Actors hold functions of their own buffers, which a copy would share. The preset may hold equipment."""
        state = {name: value for name, value in vars(self).items() if name not in ("_single", "_actor", "preset")}
        if self._streams:
            with _GENERATORS, self._streams:
                state["_streams"] = global_state(self.module.device)
        return state | {"_memory": (self._actor.batch, self._actor.state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        batch, memory = state.pop("_memory")
        TrainedPolicy.__init__(self, state["module"])
        vars(self).update(state)
        if batch:
            self._actor = self._make_actor(batch)
        for name, rows in memory.items():
            self._actor.state[name].copy_(rows)
        if state["_streams"]:
            self._streams = RandomStreams(self.module.device)
            with _GENERATORS, self._streams:
                restore_global_state(state["_streams"], self.module.device)

    def saved_checkpoint(self) -> Path:
        """The folder that holds these very weights."""
        if self.checkpoint is None:
            raise InputError("run.policy has no checkpoint of its own. Use the folder that run.save() returns.")
        return self.checkpoint

    def act(self, observation: Any, mask: Any = None, *, deterministic: bool = True) -> Any:
        """The action for one raw observation, or the actions for a batch with one more leading axis.

        It is the best action. With `deterministic=False` it is a sample, drawn as the agent explored at the checkpoint.
        """
        actor = self._given(observation, mask)
        if deterministic:
            actor.best()
        elif self._streams:
            with _GENERATORS, self._streams:
                actor.sample()
        else:
            actor.sample()
        self._in_episode = True
        return actor.read()

    def inspect(self, observation: Any, mask: Any = None) -> dict[str, Any]:
        """What the agent predicts for one raw observation, or for each row of a batch, as NumPy values.

        The keys are those of `q_values`, `probabilities`, `mean`, `std` and `value` that the agent has. They are what
        the next call of `act` would decide by, and the policy's memory of the episode stays as it is.
        """
        return self._given(observation, mask).inspect()

    def seed(self, seed: int) -> None:
        """Make samples repeat, whatever else draws random numbers. Until then they come from torch's generator."""
        if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"the seed must be a whole number, 0 or greater, but got {seed!r}.")
        self._draw_from(np.random.SeedSequence(int(seed)))

    def reset(self, rows: Any = None) -> None:
        """Start new episodes: all, or those `rows` of a batch, given as booleans or as indices."""
        if self._in_episode and (rows is None or np.size(rows)):
            for state in self._actor.state.values():
                try:
                    state.numpy()[... if rows is None else np.ravel(rows)] = 0
                except IndexError as error:
                    raise InputError(f"cannot reset these rows: {error}. Give booleans or indices.") from None
            self._in_episode = rows is not None

    def _draw_from(self, sequence: np.random.SeedSequence) -> None:
        self._streams = RandomStreams(self.module.device)
        with _GENERATORS, self._streams:
            seed_globals(sequence, self.module.device)

    def _given(self, observation: Any, mask: Any) -> "_Actor":
        """The actor for this shape of batch, with the observation in its buffers."""
        if self._sole_key and isinstance(observation, np.ndarray | torch.Tensor | list):
            observation = {self._sole_key: observation}
        batch = self._batch_shape(observation)
        if batch != self._actor.batch:
            if self._in_episode and self._actor.state:
                before, now = (f"a batch of {rows[0]}" if rows else "one" for rows in (self._actor.batch, batch))
                raise InputError(f"the policy remembers the episodes of {before}, but got {now}. Call reset() first.")
            self._actor = self._make_actor(batch) if batch else self._single
        if isinstance(mask, bool):
            raise InputError(f"the second argument is an action mask. Did you mean deterministic={mask}?")
        if self.spaces.masked:
            mask = observation.get(MASK) if mask is None and isinstance(observation, Mapping) else mask
        elif mask is not None:
            raise InputError("this policy was trained without action masks, and cannot obey one. Leave it out.")
        self._actor.take(observation, mask)
        return self._actor

    def _make_actor(self, batch: tuple[int, ...]) -> "_Actor":
        return _Actor(self.module, batch)

    def _batch_shape(self, observation: Any) -> tuple[int, ...]:
        leaf = self._leaf
        try:
            value = leaf.pick(observation)
            shape = value.shape if type(value) is np.ndarray else np.shape(value)
        except (LookupError, TypeError, ValueError):
            return ()  # the codec says what is wrong with it
        if shape == leaf.shape or shape[1:] != leaf.shape:
            return ()
        if not shape[0]:
            raise InputError("the batch of observations is empty. Give at least one.")
        return shape[:1]


RunOrPolicy = str | Path | TrainedPolicy | Mapping[str, TrainedPolicy]


def folder_of(run: RunOrPolicy, place: str = "first") -> Path:
    """The run directory that a path or a policy stands for. `place` says which argument it is."""
    path = getattr(run, "path", None) if isinstance(run, TrainedPolicy | Mapping) else run
    if not isinstance(path, str | PathLike):
        advice = f" {HOW_TO_IMPORT}" if is_model(run) else ""
        raise InputError(f"give a run's folder or its policy {place}, not {run!r:.80}.{advice}")
    return Path(path).expanduser()


class LivePolicy(TrainedPolicy):
    """Acts with the weights that a run has at each call, and leaves the run's random streams as they were."""

    def __init__(self, module: Policy, sequence: np.random.SeedSequence) -> None:
        super().__init__(module)
        self._sequence = sequence
        self._draw_from(sequence)

    def act(self, observation: Any, mask: Any = None, *, deterministic: bool = True) -> Any:
        """The action for one raw observation, or for a batch, by the run's present weights."""
        with apart(self._sequence, self.module.device):
            return super().act(observation, mask, deterministic=deterministic)

    def inspect(self, observation: Any, mask: Any = None) -> dict[str, Any]:
        """What the agent predicts with the run's present weights."""
        with apart(self._sequence, self.module.device):
            return super().inspect(observation, mask)

    def _make_actor(self, batch: tuple[int, ...]) -> "_Actor":
        return _LiveActor(self.module, batch)


class _Actor:
    """Acts on one shape of batch. Python's overhead would dominate, so it has fixed buffers and recorded steps."""

    records = True

    def __init__(self, module: Policy, batch: tuple[int, ...]) -> None:
        self.module, self.batch, spaces = module, batch, module.spaces.for_acting
        count = batch[0] if batch else 1
        self.rows = {
            key: np.zeros((count, *leaf.shape), leaf.stored_dtype) for key, leaf in spaces.observations.items()
        }
        for key, leaf in spaces.observations.items():
            self.rows[key][:] = leaf.low if leaf.categorical else 0  # recording needs valid input
        if spaces.masked:
            self.rows[MASK] = np.ones((count, sum(spaces.actions.choices)), bool)
        self.floats = [rows for rows in self.rows.values() if rows.dtype.kind == "f"]
        self.observation = {key: torch.from_numpy(rows) for key, rows in self.rows.items()}
        self.state = {name: rows.cpu() for name, rows in module.initial_state(count).items()}
        self.action = torch.zeros(count, spaces.actions.width, dtype=torch.float64)
        part = ... if batch else (0, ...)
        self.write = observation_writer(spaces, {key: rows[part] for key, rows in self.rows.items()}, lambda _, m: m)
        self.read = action_reader(spaces, self.action.numpy()[part])
        changing = list(self.observation.values())
        self.best = _Step(partial(self._act, module), changing, self.records)
        self.sample = _Step(partial(self._act, module.sample), changing, self.records)

    def take(self, observation: Any, mask: Any) -> None:
        self.write(observation, mask, False)
        if not all(map(all_finite, self.floats)):
            spaces = self.module.spaces.for_acting
            encode_observation(spaces, observation, mask, self.batch)  # raises, naming the element

    @torch.no_grad()
    def inspect(self) -> dict[str, Any]:
        predictions = self.module.inspect(*self._inputs())
        arrays = {name: (rows.float() if rows.is_floating_point() else rows) for name, rows in predictions.items()}
        return {name: rows.numpy(force=True).copy()[... if self.batch else 0] for name, rows in arrays.items()}

    def _inputs(self) -> tuple[Observation, PolicyState]:
        return self.observation, self.state

    @torch.no_grad()
    def _act(self, respond: Callable[..., tuple[torch.Tensor, PolicyState]]) -> None:
        action, state = respond(*self._inputs())
        self.action.copy_(action)
        for name, rows in state.items():
            self.state[name].copy_(rows)


class _LiveActor(_Actor):
    records = False  # a recording would hold the weights as constants

    def _inputs(self) -> tuple[Observation, PolicyState]:
        device = self.module.device
        observation = {key: rows.to(device) for key, rows in self.observation.items()}
        return observation, {name: rows.to(device) for name, rows in self.state.items()}


class _Step:
    """A function of fixed buffers. Once it has been called often, its recording is replayed in its place."""

    def __init__(self, function: Callable[[], object], changing: list[torch.Tensor], records: bool) -> None:
        self.function: Callable[[], Any] = function
        self.changing, self.records, self.calls = changing, records, 0

    def speed_up(self) -> None:
        if self.records:
            self.records = False
            with suppress(UntraceableError):
                self.function = replayed(record(self.function, torch.device("cpu")), self.changing)

    def __call__(self) -> None:
        self.calls += 1
        if self.calls == _CALLS_BEFORE_RECORDING:
            self.speed_up()
        self.function()
