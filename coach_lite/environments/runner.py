"""Steps one environment into its row of the buffers, and remembers enough to replay its episode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from ..errors import InputError, RunError
from ..spaces import MASK, Spaces
from .base import Episode
from .buffers import StepBuffers
from .calls import Outcome, make_call
from .capabilities import (
    LARGEST_REWARD,
    MaskSource,
    describe,
    failure,
    find_method,
    mask_reader,
    read_metrics,
    read_reward,
)
from .codec import action_reader, encode_leaf
from .global_generators import Occasion, OwnStreams
from .levels import Recipe
from .observation_writer import Writer, all_finite, observation_writer
from .precision import PrecisionCheck
from .returns import explained, read_info, read_reset
from .saved_games import SavedGame
from .step_info import InfoReader
from .step_log import StepLog
from .vectors import VectorOfOne
from .wrappers import Scorekeeper


@dataclass
class Plan:
    """All that a process needs to make and step its share of the environments."""

    recipe: Recipe
    spaces: Spaces
    mask_source: MaskSource
    refuses_late_masks: bool
    """Whether a mask in a later info would be missed, because the first reset showed none."""
    logged_info: list[str]
    max_replay_steps: int
    seeds: list[int]
    """For each environment, the seed of what its constructor and its called methods draw from global generators."""
    generators: list[str]
    """The global generators in which each environment needs streams of its own."""
    requires_info: bool = True
    """Whether a step without one of the spaces' `info_keys` is refused."""


class Runner:
    def __init__(
        self, plan: Plan, buffers: StepBuffers, index: int, env: gymnasium.Env, keeper: Scorekeeper | None
    ) -> None:
        self.plan, self.buffers, self.index, self.env, self.keeper = plan, buffers, index, env, keeper
        self.rows = {key: array[index, ...] for key, array in buffers.observation.items()}
        self.next_rows = {key: array[index, ...] for key, array in buffers.next_observation.items()}
        read_mask = mask_reader(env, plan.mask_source)
        self.write = observation_writer(plan.spaces, self.rows, read_mask)
        self.write_next = observation_writer(plan.spaces, self.next_rows, read_mask)
        self.read_action = action_reader(plan.spaces, buffers.action[index])
        self.action_bytes = buffers.action[index].data
        self.rewards: Any = buffers.reward.data
        self.max_replay_steps = plan.max_replay_steps
        self.final_info: dict[str, Any] = {}
        self.log: StepLog | None = None
        self.info = InfoReader(buffers.info, index, plan.requires_info) if buffers.info else None
        self.streams = OwnStreams(plan.generators, env)
        self.call_streams = OwnStreams(plan.generators, env)  # apart, so that a call that only looks changes nothing
        self.resets = 0
        self.resets_before_game = 0

        self.seed = 0
        self.generator: dict[str, Any] | None = None  # its state before this game's reset, unless that was seeded
        self.actions = bytearray()
        self.total_reward = 0.0
        self.length = 0
        self.failed = False

        self.calls_made = 0
        self.calls_before_seed = 0
        self.call_steps: list[int] = []
        """For each call in this game, the number of steps before it."""
        self.call_generators: dict[str, Any] = {}
        """By its number, the generator's state before each call that drew from it."""

    def step(self) -> bool:
        """Take the row's action and write the outcome. True if the episode ended, and `restart` must follow."""
        self.length += 1
        if self.length <= self.max_replay_steps:
            self.actions += self.action_bytes
        try:
            action = self.read_action()
            result = self.streams.step(self.env, action) if self.plan.generators else self.env.step(action)
            observation, reward, terminated, truncated, info = result
            if not (isinstance(reward, float) and -LARGEST_REWARD <= reward <= LARGEST_REWARD):
                reward = read_reward(reward)
            self.rewards[self.index] = reward
            self.total_reward += float(reward)
            if self.info:
                self.info.add(info)
            if self.log:
                self.log.add(reward, info, bool(terminated or truncated))
            if not (terminated or truncated):
                self.write_next(observation, info, False)
                return False
            self.write_next(observation, info, True)
        except (Exception, SystemExit) as error:
            raise self.failure(explained(error)) from error
        (self.buffers.terminated if terminated else self.buffers.truncated)[self.index] = True
        self.final_info = read_info(info)
        return True

    def restart(self) -> Episode | None:
        """Begin the next episode. Returns the game that ended, unless a wrapper lets it go on, as after a lost life."""
        try:
            if self.plan.refuses_late_masks and MASK in self.final_info:
                raise InputError(
                    f"the info has an {MASK!r}, but reset's had none. Add it, or set use_action_masks=False."
                )
            metrics = read_metrics(self.final_info, self.plan.logged_info)
        except InputError as error:
            raise self.failure(error) from error
        episode = Episode(self.index, self.score, self.length, metrics | (self.info.metrics() if self.info else {}))
        generator = self._generator_state()
        games = self.keeper and self.keeper.kept_score.games
        self._reset(None)
        if self.keeper and self.keeper.kept_score.games == games:
            return None
        self._begin_game(generator)
        return episode

    def start(self, seed: int) -> None:
        self.seed, self.calls_before_seed, self.failed = seed, self.calls_made, False
        self.resets = 0
        if self.log:
            self.log.begin()
        gymnasium.Env.reset(self.env.unwrapped, seed=seed)  # seeds np_random, which some environments forget to do
        self._reset(seed)
        self._begin_game(None)

    def start_later_game(self, generator: dict[str, Any], resets: int) -> None:
        """After `start`, begin the game that had this state of the generator and this many resets before it."""
        self.env.unwrapped.np_random.bit_generator.state = generator
        self.resets = resets
        self._reset(None)
        self._begin_game(generator)

    def find_method(self, name: str) -> Callable[..., Any]:
        core = self.env.unwrapped
        if isinstance(core, VectorOfOne) and (hasattr(core, name) or not self.env.has_wrapper_attr(name)):
            return core.method(name)
        return find_method(self.env, name)

    def call(self, call: str) -> Outcome:
        """Make an encoded call, and note its place in the game."""
        generator = self._generator_state()
        try:
            with self.call_streams.seeded(self.plan.seeds[self.index], Occasion.CALL, self.calls_made):
                outcome = Outcome(make_call(call, self.find_method))
        except (Exception, SystemExit) as error:
            outcome = Outcome(problem=describe(error))
        if repr(generator) != repr(self._generator_state()):  # some states hold arrays
            self.call_generators[str(self.calls_made)] = generator
        self.calls_made += 1
        if self.length <= self.max_replay_steps:
            self.call_steps.append(self.length)
        return outcome

    @property
    def score(self) -> float:
        return self.keeper.kept_score.total if self.keeper else self.total_reward

    def failure(self, error: BaseException) -> RunError:
        self.failed = True
        if not all_finite(action := self.buffers.action[self.index]):
            error = RunError(f"the agent's action is {action}, so its policy has diverged. Lower the learning rate.")
        return failure(self.index, self.length, error)

    def show_next_observation(self, check: PrecisionCheck) -> None:
        """Show `check` the next observation that is acted on. The writers are exchanged, so other steps pay nothing."""
        writers = self.write, self.write_next

        def write_and_show(write: Writer, observation: Any, info: Any, final: bool) -> None:
            write(observation, info, final)
            if not final:
                self.write, self.write_next = writers
                check.add(observation)

        self.write, self.write_next = (partial(write_and_show, write) for write in writers)

    def check_finite(self, rows: dict[str, np.ndarray]) -> None:
        for key, leaf in self.plan.spaces.observations.items():
            if leaf.dtype.kind == "f" and not all_finite(rows[key]):
                encode_leaf(key, leaf.box(leaf.shape), rows[key])  # raises, naming the element

    def save(self, undo_step: bool) -> SavedGame:
        """The running game: how it began and where it stands, and its actions. `undo_step` leaves out the last one."""
        length = self.length - undo_step
        record = {
            "seed": self.seed,
            "generator": self.generator,
            "resets": self.resets_before_game,
            "length": length,
            "outcome": None if undo_step else self.outcome(),
            "calls_before_seed": self.calls_before_seed,
            "call_steps": self.call_steps,
            "call_generators": self.call_generators,
        }
        # A game that has just begun has no step to undo. One that failed would be likely to fail again.
        if self.failed or not 0 <= length <= self.max_replay_steps:
            return record | {"length": None}, b""
        return record, bytes(self.actions[: length * self.action_bytes.nbytes])

    def outcome(self) -> str:
        """What a replay of the game must arrive at, besides the observation."""
        return repr((self.total_reward, self.score, self._generator_state()))

    def _generator_state(self) -> Any:
        generator = getattr(self.env.unwrapped.np_random, "bit_generator", None)  # a RandomState has none
        return generator and generator.state

    def _reset(self, seed: int | None) -> None:
        try:
            if self.plan.generators:
                with self.streams.seeded(self.seed, Occasion.RESET, self.resets):
                    result = self.env.reset(seed=seed)
            else:
                result = self.env.reset(seed=seed)
            observation, info = read_reset(result)
            self.resets += 1
            self.write(observation, info, False)
            self.check_finite(self.rows)
        except (Exception, SystemExit) as error:
            self.failed = True
            raise failure(self.index, 0, error) from error

    def _begin_game(self, generator: dict[str, Any] | None) -> None:
        self.generator, self.resets_before_game = generator, self.resets - 1
        self.actions.clear()
        self.call_steps = []
        self.total_reward = 0.0
        self.length = 0
        if self.info:
            self.info.begin()
