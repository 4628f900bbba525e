"""Gymnasium environments, stepped in this process and in workers."""

import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
from pydantic import NonNegativeInt, model_validator

from ..errors import InputError
from ..parameters import Count
from ..references import resolve
from .base import EnvironmentParameters, Environments, Episode
from .borrowed import members
from .buffers import StepBuffers
from .calls import Outcome
from .capabilities import attribute, failure, read_spaces
from .code_survey import CodeSurvey
from .given_objects import ARGUMENTS, Level, Maker, is_instance, is_vector, label
from .global_generators import Occasion, OwnStreams, generators_in_use
from .goal_functions import goal_function
from .levels import (
    Recipe,
    blaming,
    creator,
    find_level,
    is_known_simulator,
    simulator_arguments,
    takes_index,
    takes_render_mode,
    users_wrappers,
)
from .parallel.remote import remote_workers
from .parallel.shard import Shard
from .parallel.shared_variables import SharedVariableGuard
from .parallel.worker_count import divide, step_seconds
from .parallel.worker_group import WorkerGroup
from .parallel.worker_start import check_worker_count, start_workers
from .parallel.workers import DeadWorkerError
from .precision import PrecisionCheck
from .returns import read_reset
from .runner import Plan
from .running_statistics import refuse_running_statistics
from .saved_games import SavedGame, pack_games, unpack_games
from .simulators.recognition import count_in
from .step_info import info_request
from .step_log import EpisodeLog
from .wrappers import FrameSkip

Wrap = Callable[[gymnasium.Env], gymnasium.Env]
_LOST_GAME: SavedGame = {"length": None}, b""


class GymVectorEnvironment(EnvironmentParameters):
    """Any Gymnasium environment. As in Coach, "vector" only says that no image preprocessing is added."""

    path = "GymEnvironments"

    level: Level = ""
    """A Gymnasium id, a class, any function that makes the environment, an instance, or a vector environment."""
    additional_simulator_parameters: dict[str, Any] = {}
    """Keyword arguments for the environment's constructor. They may be any Python values."""
    wrappers: list[Maker | tuple[Maker, dict[str, Any]]] = []
    """Gymnasium wrappers, innermost first. Each is a class, a function or `module:Name`, alone or with its keywords."""
    frame_skip: Count = 1
    """How many times each action is repeated. The rewards are summed."""
    max_episode_steps: Count | None = None
    """Truncates episodes after this many of the agent's steps, in place of the registered time limit."""
    ignored_observations: list[str] = []
    """Observation keys that the agent does not see, such as text."""
    use_action_masks: bool = True
    """Whether to obey an `action_mask` observation key or info entry, or an `action_masks()` method."""
    logged_info: list[str] = []
    """Numeric info keys to log, read at the last step of each episode."""
    num_workers: NonNegativeInt | None = None
    """Processes that step environments beside the main one. None chooses for a library's, and starts none for yours."""
    max_replay_steps: NonNegativeInt = 100_000
    """The longest running episode that resuming replays. 0 never replays, as real equipment needs."""

    @model_validator(mode="after")
    def _count_given_copies(self) -> Self:
        if self.is_instance():
            vars(self)["num_envs"] = count_in(self.level) if is_vector(self.level) else 1
        return self

    def with_level(self, level: Any) -> EnvironmentParameters:
        """A copy for another level. An instance needs neither arguments for a constructor nor workers."""
        params = self.revalidated()
        if is_instance(level):
            params.additional_simulator_parameters, params.num_workers = {}, None
        params.level = level
        return params

    def opens_freely(self) -> bool:
        """Only the tasks of Gymnasium, ALE, envpool and coach_lite are known to be nothing but programs."""
        return is_known_simulator(self.level)

    def component(self) -> Any:
        """The class that `path` names, or what steps a vector environment that is given or made."""
        if is_vector(self.level) and members(self.level) is None:
            return resolve(f"{__package__}.batched:adapt_instance")
        named = super().component()
        return resolve(f"{__package__}.batched:adapt_any") if named is GymEnvironments else named

    def check_instance(self, render_mode: str | None) -> None:
        """Refuse what cannot be done to an environment that exists already."""
        self.refuse_changed(ARGUMENTS, because="the level is an environment that has been made already")
        if self.num_workers:
            raise self.error("num_workers", "an instance is never copied to a worker. Give its class, or a function.")
        self.check_draws(self.level, render_mode)

    def check_draws(self, env: Any, render_mode: str | None) -> None:
        """Refuse an environment that cannot be told how to draw, unless it draws in that way already."""
        if render_mode and getattr(env, "render_mode", None) != render_mode:
            raise self.error("level", f"{label(self.level)} does not draw. Make it with render_mode={render_mode!r}.")


def with_level(params: EnvironmentParameters, level: Any) -> EnvironmentParameters:
    """A copy of `params` for another level. Environment parameters take their place as a whole."""
    if isinstance(level, EnvironmentParameters):
        return level.revalidated()
    if is_instance(level) and not (isinstance(params, GymVectorEnvironment) or params.has_several_agents):
        return GymVectorEnvironment(level=level)
    return params.with_level(level)


class GymEnvironments(Environments):
    def __init__(
        self,
        params: GymVectorEnvironment,
        seed: np.random.SeedSequence,
        num_envs: int | None = None,
        render_mode: str | None = None,
        creators: list[Callable[[], Any]] | None = None,
    ) -> None:
        super().__init__(params, seed, num_envs)
        if params.is_instance():
            params.check_instance(render_mode)
            self.num_envs = min(self.num_envs, params.num_envs)
        check_worker_count(params)
        recipe = _plain_recipe(params, creators) if creators else self._recipe(params, render_mode)
        self._params = params
        self._replays_after_loan = self.num_envs > 1 and params.max_replay_steps > 0
        """Never in a single environment, which may be equipment, and no more once a replay has failed."""
        self._lent = self.num_envs
        """How many of the first environments the present loan is for."""
        with blaming(params, "level", params.level), OwnStreams().seeded(self._seeds(0)[0], Occasion.MAKING):
            first = self._env, _ = recipe.make(0)
        with ExitStack() as stack:
            stack.callback(self._env.close)
            if render_mode and not (creators or params.is_instance() or takes_render_mode(find_level(params.level))):
                params.check_draws(self._env, render_mode)
            self._group = WorkerGroup()
            self._workers = self._group.workers
            stack.callback(self._group.close)
            plan = self._plan(params, recipe)
            self._guard = SharedVariableGuard(self._survey, self._group)
            workers_note = self._start_workers(params, plan)
            with _advice_on_copies(recipe), blaming(params, "level", params.level):
                self._shard = Shard(plan, self.buffers, divide(self.num_envs, len(self._workers) + 1)[0], first)
            stack.callback(self._shard.close)
            if len(self.identities()) < len(self._shard.runners):
                reason = "gives the same environment each time. Make a new one in each call, or give that instance."
                raise params.error("level", f"{label(params.level)} {reason}")
            self._close = weakref.finalize(self, stack.pop_all().close)
        self.description = f"{self.num_envs} x {label(params.level)}, stepped in this process{workers_note}"
        self.compute_reward = goal_function(attribute(self._env, "compute_reward"), np.float32)
        self.compute_terminated = goal_function(attribute(self._env, "compute_terminated"), bool)

    def _recipe(self, params: Any, render_mode: str | None) -> Recipe:
        if instances := members(params.level):
            return replace(_plain_recipe(params, [partial(_itself, env) for env in instances]), is_borrowed=True)
        with blaming(params, "level", params.level):
            level = find_level(params.level)
        arguments = simulator_arguments(params, render_mode if takes_render_mode(level) else None)
        recipe = _plain_recipe(params, [creator(level, arguments, own_limit=params.max_episode_steps is not None)])
        return replace(recipe, takes_index=takes_index(level, arguments))

    def _start_workers(self, params: GymVectorEnvironment, plan: Plan) -> str:
        """Allocate the buffers and start any workers. Returns the end of the description."""
        self.buffers = StepBuffers.allocate(self.spaces, self.num_envs)
        if params.is_instance():
            return ""
        if start := remote_workers.get():
            self._workers += start(plan, self.buffers)
            return f" and {len(self._workers)} on a cluster"
        spare = replace(plan.recipe, first_index=plan.recipe.first_index + 1)  # it is open beside the first
        time_a_step = partial(step_seconds, replace(plan, recipe=spare))
        allocate = partial(StepBuffers.allocate, self.spaces, self.num_envs)
        shared, note = start_workers(self._group, params, plan, allocate, self.num_envs, self._survey, time_a_step)
        self.buffers = shared or self.buffers
        return note

    def _plan(self, params: GymVectorEnvironment, recipe: Recipe) -> Plan:
        env, seeds = self._env, self._seeds(0)
        try:
            with OwnStreams().seeded(seeds[0], Occasion.RESET):
                result = read_reset(env.reset(seed=seeds[0]))  # only a reset shows whether the info holds a mask
        except Exception as error:
            raise failure(0, 0, error) from error
        with blaming(params, "level", params.level):
            self.spaces, mask_source = read_spaces(
                env.observation_space,
                env.action_space,
                params.ignored_observations,
                result[1],
                has_method=callable(attribute(env, "action_masks")),
                use_masks=params.use_action_masks,
            )
        self.spaces = replace(self.spaces, info_keys=info_request().keys)
        if mask_source and params.frame_skip > 1:
            raise params.error("frame_skip", "would repeat an action after its mask forbids it. Set it to 1.")
        unmasked = params.use_action_masks and bool(self.spaces.actions.choices) and not mask_source
        self._survey = CodeSurvey(env, recipe.makers)
        return Plan(
            recipe,
            self.spaces,
            mask_source,
            refuses_late_masks=unmasked,
            logged_info=params.logged_info,
            max_replay_steps=params.max_replay_steps,
            seeds=seeds,
            generators=generators_in_use(self._survey),
            requires_info=info_request().is_required,
        )

    def guarding_shared_variables(self) -> AbstractContextManager[None]:
        return self._guard.guarding()

    def _refuse_running_statistics(self) -> None:
        try:
            refuse_running_statistics(self._env)
        except InputError as error:
            raise self._params.error("", str(error)) from None

    def _show_next_observation(self, check: PrecisionCheck) -> None:
        runners = self._shard.runners
        runners[check.begin_look(len(runners))].show_next_observation(check)

    def _step(self) -> Sequence[Episode]:
        return self._everywhere("step") if self._workers else self._shard.step()

    def scores(self) -> list[float]:
        return self._everywhere("scores")

    def keep_logs(self) -> None:
        self._everywhere("keep_logs")

    def episode_logs(self, with_infos: bool) -> list[EpisodeLog | None]:
        return self._everywhere("episode_logs", with_infos)

    def identities(self) -> set[int]:
        return {id(runner.env.unwrapped) for runner in self._shard.runners}

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._close()

    def _everywhere(self, method: str, *arguments: Any) -> list[Any]:
        return self._group.everywhere(self._shard, method, *arguments)

    def _reset(self, seeds: list[int]) -> None:
        self._everywhere("start", seeds)

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        self._guard.refuse_changes()
        return super().call(method, *arguments, **keywords)

    def _require_method(self, method: str) -> None:
        if problems := self._everywhere("missing_method", method):
            raise InputError(problems[0])

    def _call(self, call: str) -> list[Outcome]:
        outcomes = self._everywhere("call", call)
        self._guard.accept_changes()
        return outcomes

    def _running_episodes(self, undo_step: bool) -> tuple[list[Any], dict[str, np.ndarray]]:
        self._group.send("save", undo_step)
        games = self._shard.save(undo_step)
        for indices in divide(self.num_envs, len(self._workers) + 1)[1:]:
            try:
                games += self._group.receive()
            except DeadWorkerError:
                games += [_LOST_GAME] * len(indices)
        records, actions = pack_games(games, np.float64)
        return records, {"actions": actions, "replays_after_loan": np.array([self._replays_after_loan])}

    def can_lend(self) -> bool:
        return self._replays_after_loan or not self._shard.runners[0].length

    def narrow_loan(self) -> Environments:
        if self._replays_after_loan or self.num_envs == 1:
            return self
        first, runner = copy.copy(self), self._shard.runners[0]
        first.num_envs = self._lent = 1
        first.buffers, first._group, first._workers = StepBuffers.allocate(self.spaces, 1), WorkerGroup(), []
        first._shard = Shard(runner.plan, first.buffers, range(1), (runner.env, runner.keeper))
        return first

    def _take_back(self, episodes: list[Any], arrays: dict[str, np.ndarray], spare_seeds: list[int]) -> list[int]:
        lent, self._lent = self._lent, self.num_envs
        if not self._replays_after_loan:  # an episode that has only just begun needs no action repeated
            episodes = [record | {"length": None} if record["length"] else record for record in episodes]
        restarted = self._resume(episodes[:lent], arrays, None, spare_seeds)
        self._replays_after_loan &= not restarted
        return restarted

    def _resume(
        self, episodes: list[Any], arrays: dict[str, np.ndarray], calls: list[str] | None, spare_seeds: list[int]
    ) -> list[int]:
        if "replays_after_loan" in arrays:
            self._replays_after_loan = bool(arrays["replays_after_loan"][0])
        return self._everywhere("resume", unpack_games(episodes, arrays["actions"]), calls, spare_seeds)


@contextmanager
def _advice_on_copies(recipe: Recipe) -> Iterator[None]:
    """A preset chooses the number of copies, so the user may not know that there is more than one."""
    try:
        yield
    except InputError as error:
        if not recipe.first_index:
            fix = "lower num_envs" if recipe.takes_index else "set num_envs=1, or give it a parameter env_index"
            error.add_note(f"The first copy was made, and a further one failed. If copies conflict, {fix}.")
        raise


def _itself(env: Any) -> Any:
    return env


def _plain_recipe(params: GymVectorEnvironment, creators: list[Callable[[], Any]]) -> Recipe:
    skipping = partial(FrameSkip, frames=params.frame_skip, summed_info=info_request().keys)
    skip: list[Wrap] = [skipping] * (params.frame_skip > 1)
    return Recipe(creators, skip + outer_wrappers(params), keeps_score=bool(params.wrappers))


def outer_wrappers(params: GymVectorEnvironment) -> list[Wrap]:
    """The user's wrappers, then the time limit."""
    wrappers = users_wrappers(params)
    if params.max_episode_steps is not None:
        wrappers.append(partial(gymnasium.wrappers.TimeLimit, max_episode_steps=params.max_episode_steps))
    return wrappers
