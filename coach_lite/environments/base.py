"""What the training loop needs from a set of environments."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..errors import InputError
from ..parameters import Count, Parameters, Reference
from ..spaces import Spaces
from .buffers import StepBuffers
from .calls import CallLog, Outcome, encode_call, results_of, saved_calls, warn_of_failed_repeat
from .given_objects import describe_if_needed, is_description, is_instance, map_values
from .goal_functions import GoalFunction
from .precision import PrecisionCheck
from .step_log import EpisodeLog


class Episode(NamedTuple):
    """A finished game."""

    env: int
    total_reward: float
    """The environment's own score, before any wrapper or filter changes rewards."""
    length: int
    metrics: dict[str, float]


class EnvironmentParameters(Parameters):
    """The base of all environment settings: which task to make, and how many copies of it."""

    positional = True
    default_stack_size: ClassVar[int | None] = None
    """How many observations the default input filter stacks."""
    default_reward_clipping: ClassVar[tuple[float, float] | None] = None
    """The range to which the default input filter clips rewards."""
    has_several_agents: ClassVar[bool] = False
    """Whether it builds `Games` rather than `Environments`."""

    level: Reference = ""
    """A Gymnasium id, or a class or function that makes the environment, itself or as `module:Name`."""
    num_envs: Count = 1
    """How many copies of the environment are stepped together."""
    privileged_observations: list[str] | None = None
    """Observation keys that only critics see. None is a batched simulator's own group for the critic, if it has one."""

    def with_level(self, level: Any) -> "EnvironmentParameters":
        """A copy for another level."""
        copy = self.revalidated()
        copy.level = level
        return copy

    def is_instance(self) -> bool:
        """Whether the level is an environment or a vector environment that the user has opened."""
        return is_instance(self.level)

    def opens_freely(self) -> bool:
        """Whether copies beyond `num_envs` are known to do no harm, as they may with equipment or licences."""
        return True

    def keep_stored_behaviour(self) -> None:
        """For settings read from a run: undo any default that has changed since it was stored."""

    def given_objects(self) -> dict[str, Any]:
        """By its path, each level, wrapper and argument that a run can only describe."""
        found = {}

        def note(path: str, value: Any, is_maker: bool) -> None:
            if describe_if_needed(value, is_maker) is not value:
                found[path] = value

        map_values(dict(self), note)
        return found

    def missing_objects(self) -> dict[str, Any]:
        """By its path, each description in stored settings whose object has not been given again."""
        return {path: value for path, value in self._values().items() if is_description(value)}

    def take_objects(self, donor: "EnvironmentParameters") -> None:
        """Replace each description by the object that `donor` has in the same place."""
        given = {path: value for path, value in donor._values().items() if not isinstance(value, str)}
        taken = {path: given[path] for path in self.missing_objects() if path in given}
        if taken:
            for name, setting in map_values(dict(self), lambda path, value, _: taken.get(path, value)).items():
                setattr(self, name, setting)

    def _values(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        map_values(dict(self), lambda path, value, _: found.setdefault(path, value))
        return found

    def _stored(self) -> dict[str, Any]:
        if not self.given_objects():
            return super()._stored()
        described = map_values(dict(self), lambda _, value, is_maker: describe_if_needed(value, is_maker))
        return Parameters._stored(self.model_copy(update=described))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """The copy shares the given objects, which may be equipment or large data."""
        memo = {} if memo is None else memo
        memo.update({id(value): value for value in self.given_objects().values()})
        return super().__deepcopy__(memo)

    def __getstate__(self) -> dict[Any, Any]:
        if self.is_instance():
            raise InputError(
                "an environment instance is never copied to another process. Give a class or a function that makes it."
            )
        return super().__getstate__()


def draw_seeds(seed: np.random.SeedSequence, draw: int, count: int) -> list[int]:
    """Unrelated seeds, where seed + index would let neighbouring runs share streams. Some simulators take int32."""
    sequence = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, draw))
    return (sequence.generate_state(count) >> 1).tolist()


class Environments(ABC):
    """Several copies of an environment, stepped together through `buffers`."""

    spaces: Spaces
    buffers: StepBuffers
    description: str
    """One line on how they are stepped."""
    compute_reward: GoalFunction | None = None
    """Float32 rewards for a batch of achieved and desired goals, if the environment offers them."""
    compute_terminated: GoalFunction | None = None
    """Likewise, whether reaching the achieved goal ends the episode."""
    takes_filler_steps = False
    """Whether the step after an episode's end only resets that environment, and is no transition."""

    def __init__(self, params: EnvironmentParameters, seed: np.random.SeedSequence, num_envs: int | None) -> None:
        self.num_envs = params.num_envs if num_envs is None else num_envs
        self._seed = seed
        self._seeded_resets = 0
        self._precision: PrecisionCheck | None = None
        self._calls = CallLog()
        self._known_methods: set[str] = set()
        self._last_good_block: bytes | None = None
        """The buffers as they were before a step that has not finished."""
        self._before_loan: dict[str, np.ndarray] | None = None
        """While evaluation plays in these environments, the state in which training left them."""

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        """Start an episode in every environment.

        Without `seeds`, as when training begins, they are drawn from the run's seed and the environments are checked
        for training. Evaluation gives seeds, so a stored policy can always be scored as it was trained.
        """
        if seeds is None:
            self.check_for_training()
            seeds = self._seeds(self._seeded_resets)
        if len(seeds) != self.num_envs:
            raise InputError(f"{self.num_envs} environments need as many seeds, but got {len(seeds)}")
        self._seeded_resets += 1
        self.buffers.block.fill(0)
        self._last_good_block = None
        self._reset([int(seed) for seed in seeds])

    def check_for_training(self) -> None:
        """Refuse wrappers that learn statistics, and have the steps checked for what float32 would lose."""
        if not self._precision:
            self._refuse_running_statistics()
            self._precision = PrecisionCheck(self.spaces)

    def guarding_shared_variables(self) -> AbstractContextManager[None]:
        """A block for the user's callbacks, which refuses a change that would reach only some of the environments."""
        return nullcontext()

    def step(self) -> Sequence[Episode]:
        """Take `buffers.action`, fill the other buffers, and return the games that ended. They restart at once."""
        self._last_good_block = self.buffers.block.tobytes()
        if precision := self._precision:
            precision.steps_to_next_look -= 1
            if precision.steps_to_next_look <= 0:
                self._show_next_observation(precision)
        episodes = self._step()
        self._last_good_block = None
        return episodes

    def keep_logs(self) -> None:  # noqa: B027
        """From now on, keep the rewards and infos of each episode, if this kind of environment can."""

    def episode_logs(self, with_infos: bool) -> list[EpisodeLog | None]:
        """For each environment, the log of the episode that the last step ended, if it ended one."""
        return [None] * self.num_envs

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every environment or of its wrappers, and return the result from each.

        `state` holds the calls and `restore` repeats them, so the arguments must be plain data.
        """
        call = encode_call(method, arguments, keywords)
        if method not in self._known_methods:
            self._require_method(method)
            self._known_methods.add(method)
        self._calls.add(call)  # even if it fails, since it may have changed something by then
        return results_of(method, self._call(call))

    def state(self) -> dict[str, np.ndarray]:
        """All that `restore` needs, as copies. After a step that raised, it is the state before that step."""
        if self._before_loan:
            return self._before_loan
        episodes, arrays = self._running_episodes(undo_step=self._last_good_block is not None)
        saved = {"seeded_resets": self._seeded_resets, "episodes": episodes}
        text = json.dumps(saved, default=np.ndarray.tolist)
        return {
            "episodes": np.frombuffer(text.encode(), np.uint8).copy(),
            "block": np.frombuffer(self._last_good_block or self.buffers.block.data, np.uint8).copy(),
            "action": self.buffers.action.copy(),
            **self._calls.state(),
            **(self._precision.state() if self._precision else {}),
            **arrays,
        }

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Go on from `state`. Returns the environments that had to start afresh; their last step becomes truncated."""
        buffers = self.buffers
        if state["block"].shape != buffers.block.shape or state["action"].shape != buffers.action.shape:
            raise InputError("the checkpoint was saved with other spaces, or another number of environments")
        saved = json.loads(state["episodes"].tobytes())
        self._seeded_resets = saved["seeded_resets"]
        buffers.block[:] = state["block"]
        self._last_good_block = None
        calls = saved_calls(state)
        self._calls = CallLog(calls)
        restarted = self._resume(saved["episodes"], state, calls, self._seeds(self._seeded_resets))
        self._seeded_resets += bool(restarted)
        if "precision_looks" in state:  # runs of format 1 were never checked, and go on as they began
            self._precision = PrecisionCheck(self.spaces)
            self._precision.restore(state)
        buffers.action[:] = state["action"]
        buffers.truncated[restarted] = ~buffers.terminated[restarted]
        return restarted

    @contextmanager
    def lending(self, for_good: bool) -> Iterator[list[int]]:
        """A block in which others may reset and step them. Then the running episodes are brought back, or start afresh.

        The list is filled with those that start afresh. After an error in the block, `state` is that from before it.
        """
        state = self._before_loan = self.state()
        seeded_resets, precision, self._precision = self._seeded_resets, self._precision, None
        restarted: list[int] = []
        yield restarted
        if for_good:
            return
        buffers = self.buffers
        buffers.block[:] = state["block"]
        episodes = json.loads(state["episodes"].tobytes())["episodes"]
        restarted += self._take_back(episodes, state, self._seeds(seeded_resets))
        buffers.action[:] = state["action"]
        buffers.truncated[restarted] = ~buffers.terminated[restarted]
        self._seeded_resets, self._precision, self._before_loan = seeded_resets + bool(restarted), precision, None

    def can_lend(self) -> bool:
        """Whether this is the moment for a loan. It is not if waiting would save an episode from being cut off."""
        return True

    def narrow_loan(self) -> "Environments":
        """Within `lending`, the part to play in. The rest stands still, and so needs no bringing back."""
        return self

    @property
    def were_called(self) -> bool:
        """Whether `call` may have changed them."""
        return bool(self._calls)

    def identities(self) -> set[int]:
        """The ids of the simulators in this process, which tell whether two sets of environments share one."""
        return set()

    def _take_back(self, episodes: list[Any], arrays: dict[str, np.ndarray], spare_seeds: list[int]) -> list[int]:
        """Like `_resume`, in environments that have had their calls already."""
        self._reset(spare_seeds)
        return list(range(self.num_envs))

    def _seeds(self, draw: int) -> list[int]:
        return draw_seeds(self._seed, draw, self.num_envs)

    @abstractmethod
    def scores(self) -> list[float]:
        """Each running game's own score so far."""

    @abstractmethod
    def render(self) -> Any:
        """The frame of environment 0."""

    @abstractmethod
    def close(self) -> None:
        """Release the environments and any processes. The buffers stay readable."""

    @abstractmethod
    def _reset(self, seeds: list[int]) -> None: ...

    @abstractmethod
    def _step(self) -> Sequence[Episode]: ...

    @abstractmethod
    def _refuse_running_statistics(self) -> None: ...

    @abstractmethod
    def _show_next_observation(self, check: PrecisionCheck) -> None:
        """Have the coming step show `check` the next observation of the environment whose turn it is."""

    @abstractmethod
    def _require_method(self, method: str) -> None:
        """Refuse a method that any of the environments lacks."""

    @abstractmethod
    def _call(self, call: str) -> list[Outcome]:
        """Make an encoded call in every environment, even if it fails in some."""

    def _running_episodes(self, undo_step: bool) -> tuple[list[Any], dict[str, np.ndarray]]:
        """What `_resume` needs: a part for JSON, and arrays. `undo_step` says that the last step failed."""
        return [], {}

    def _resume(
        self, episodes: list[Any], arrays: dict[str, np.ndarray], calls: list[str], spare_seeds: list[int]
    ) -> list[int]:
        """Repeat the calls, and bring back the episodes that can be. Returns those that start from `spare_seeds`."""
        if calls:
            self._reset(spare_seeds)  # a method may need what a reset sets up
        for call in calls:
            if problem := self._call(call)[0].problem:
                warn_of_failed_repeat(call, problem)
        self._reset(spare_seeds)
        return list(range(self.num_envs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
