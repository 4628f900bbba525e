"""Steps one environment into its row of the buffers, and remembers enough to replay its episode."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from ..errors import InputError, RunError
from ..spaces import MASK, Spaces
from .base import Episode
from .buffers import StepBuffers
from .codec import action_reader, encode_leaf
from .levels import Recipe
from .reading import LARGEST_REWARD, MaskSource, failure, mask_reader, read_metrics, read_reward
from .wrappers import Scorekeeper
from .writing import all_finite, observation_writer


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

        self.seed = 0
        self.generator: dict[str, Any] | None = None  # its state before this game's reset, unless that was seeded
        self.actions = bytearray()
        self.total_reward = 0.0
        self.length = 0

    def step(self) -> bool:
        """Take the row's action and write the outcome. True if the episode ended, and `restart` must follow."""
        self.length += 1
        if self.length <= self.max_replay_steps:
            self.actions += self.action_bytes
        try:
            observation, reward, terminated, truncated, info = self.env.step(self.read_action())
            if not (isinstance(reward, float) and -LARGEST_REWARD <= reward <= LARGEST_REWARD):
                reward = read_reward(reward)
            self.rewards[self.index] = reward
            self.total_reward += float(reward)
            if not (terminated or truncated):
                self.write_next(observation, info, False)
                return False
            self.write_next(observation, info, True)
        except (Exception, SystemExit) as error:
            raise self.failure(error) from error
        (self.buffers.terminated if terminated else self.buffers.truncated)[self.index] = True
        self.final_info = info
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
        episode = Episode(self.index, self.score, self.length, metrics)
        generator = self._generator_state()
        games = self.keeper and self.keeper.games
        self._reset(None)
        if self.keeper and self.keeper.games == games:
            return None
        self._begin_game(generator)
        return episode

    def start(self, seed: int) -> None:
        self.seed = seed
        gymnasium.Env.reset(self.env.unwrapped, seed=seed)  # seeds np_random, which some environments forget to do
        self._reset(seed)
        self._begin_game(None)

    @property
    def score(self) -> float:
        return self.keeper.score if self.keeper else self.total_reward

    def failure(self, error: BaseException) -> RunError:
        if not all_finite(action := self.buffers.action[self.index]):
            error = RunError(f"the agent's action is {action}, so its policy has diverged. Lower the learning rate.")
        return failure(self.index, self.length, error)

    def check_finite(self, rows: dict[str, np.ndarray]) -> None:
        for key, leaf in self.plan.spaces.observations.items():
            if leaf.dtype.kind == "f" and not all_finite(rows[key]):
                encode_leaf(key, leaf.box(leaf.shape), rows[key])  # raises, naming the element

    def save(self) -> tuple[dict[str, Any], bytes]:
        """The running game: how it began and where it stands, and its actions."""
        record = {"seed": self.seed, "generator": self.generator, "length": self.length, "outcome": self._outcome()}
        return record, bytes(self.actions) if self.length <= self.max_replay_steps else b""

    def resume(self, record: dict[str, Any], actions: bytes, spare_seed: int) -> bool:
        """Replay a saved game up to the observation in the buffers. If that fails, start afresh and return False."""
        complete = self.max_replay_steps and len(actions) == record["length"] * self.action_bytes.nbytes
        exact = bool(complete) and self._replays(record, np.frombuffer(actions).reshape(-1, len(self.action_bytes)))
        if not exact:
            self.start(spare_seed)
        return exact

    def _replays(self, record: dict[str, Any], actions: np.ndarray) -> bool:
        buffers = self.buffers
        outputs = [*self.next_rows.values()]
        outputs += [array[self.index, ...] for array in (buffers.reward, buffers.terminated, buffers.truncated)]
        saved_outputs = [row.copy() for row in outputs]
        expected = {key: row.copy() for key, row in self.rows.items()}
        try:
            self.start(record["seed"])  # also for a later game: the seed may have chosen the task
            if record["generator"] is not None:
                self.env.unwrapped.np_random.bit_generator.state = record["generator"]
                self._reset(None)
                self._begin_game(record["generator"])
            reached = self.rows
            for action in actions:
                buffers.action[self.index] = action
                reached = self.rows if self.step() else self.next_rows
                if reached is self.rows and self.restart():
                    return False
            same = all(np.array_equal(reached[key], row) for key, row in expected.items())
            for key, row in expected.items():
                self.rows[key][...] = row
            return same and self._outcome() == record["outcome"]
        except RunError:  # on another course, the saved actions may be illegal
            return False
        finally:
            for row, saved in zip(outputs, saved_outputs, strict=True):
                row[...] = saved

    def _outcome(self) -> str:
        return repr((self.total_reward, self.score, self._generator_state()))

    def _generator_state(self) -> Any:
        generator = getattr(self.env.unwrapped.np_random, "bit_generator", None)  # a RandomState has none
        return generator and generator.state

    def _reset(self, seed: int | None) -> None:
        try:
            observation, info = self.env.reset(seed=seed)
            self.write(observation, info, False)
            self.check_finite(self.rows)
        except (Exception, SystemExit) as error:
            raise failure(self.index, 0, error) from error

    def _begin_game(self, generator: dict[str, Any] | None) -> None:
        self.generator = generator
        self.actions.clear()
        self.total_reward = 0.0
        self.length = 0
