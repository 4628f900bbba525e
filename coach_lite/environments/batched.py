"""Chooses how to step an existing vector environment: whole, as a simulator, or as separate environments."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ..errors import InputError, SettingError
from .base import Environments
from .given_objects import label
from .gym import GymEnvironments, GymVectorEnvironment
from .levels import BatchMadeError, blaming, find_level, needs_count, simulator_arguments
from .sb3_vectors import Sb3Vector
from .vectors import Vector, VectorMaker, VectorOfOne
from .whole_batch import WholeBatch

_HIDING_SCORES = ("reward_clipping", "reward_clip", "episodic_life", "life_loss_info")
_FEW_ENVIRONMENTS = 32  # so few gain little from one batch, and as batches of one they resume exactly


class BatchedEnvironment(GymVectorEnvironment):
    """An existing vector environment, under any autoreset mode.

    `level` is an id for `gymnasium.make_vec`, `envpool:ID`, or a function that takes `num_envs`.
    """

    path = "adapt"

    batch_next_step: bool | None = None
    """Whether one in next-step mode is stepped whole, or as batches of one. None is whole with over 32 environments."""

    def keep_stored_behaviour(self) -> None:
        """A run that was stored without `batch_next_step` stepped batches of one."""
        if "batch_next_step" not in self.model_fields_set and self.num_envs > _FEW_ENVIRONMENTS:
            self.batch_next_step = False


def adapt_any(
    params: GymVectorEnvironment,
    seed: np.random.SeedSequence,
    num_envs: int | None = None,
    render_mode: str | None = None,
) -> Environments:
    """Make copies of the level, unless it turns out to make a batch of environments."""
    if not params.is_instance():
        with blaming(params, "level", params.level):
            makes_batch = needs_count(find_level(params.level), params.additional_simulator_parameters)
        if makes_batch:
            return adapt(params, seed, num_envs, render_mode)
    try:
        return GymEnvironments(params, seed, num_envs, render_mode)
    except SettingError as error:
        if not isinstance(error.__cause__, BatchMadeError):
            raise
        made = error.__cause__.env
    with ExitStack() as on_failure:
        on_failure.callback(getattr(made, "close", int))
        params.check_draws(made, render_mode)
        environments = _adapt_batch(params, seed, made, num_envs, render_mode)
        on_failure.pop_all()
    return environments


def adapt(
    params: GymVectorEnvironment,
    seed: np.random.SeedSequence,
    num_envs: int | None = None,
    render_mode: str | None = None,
) -> Environments:
    """Step the vector environment whole where that is right and enough, and otherwise each environment alone."""
    for name in _HIDING_SCORES:
        if params.additional_simulator_parameters.get(name):
            raise params.error("additional_simulator_parameters", f"{name!r} hides the true score. Use Atari instead.")
    if params.is_instance():
        return GymEnvironments(params, seed, num_envs, render_mode)
    # Only here, since a worker imports this module, and starts a second sooner without torch.
    from .simulators.conventions import HostArrays, convention_of
    from .simulators.environment import SimulatorEnvironments

    seeds = [0] * (num_envs or params.num_envs)
    with blaming(params, "level", params.level):
        module, _, name = label(params.level).partition(":")
        level = name if module == "envpool" else find_level(params.level)
        make = VectorMaker(level, simulator_arguments(params, render_mode))
        env = make(seeds)
        if convention := convention_of(env):
            return SimulatorEnvironments(params, seed, convention, is_borrowed=False)
        vector = Vector(make, seeds, env)
    creators: list[Callable[[], Any]] = [partial(VectorOfOne, make)]
    per_environment = params.wrappers or params.frame_skip > 1 or params.max_episode_steps or params.num_workers
    if type(env) in (SyncVectorEnv, AsyncVectorEnv):  # only lists of environments, which lose less in our hands
        creators = list(env.env_fns)
    elif num_envs is None and not per_environment:
        if vector.avoids_filler_steps:
            return WholeBatch(params, seed, vector)
        choice = getattr(params, "batch_next_step", True)
        if len(seeds) > _FEW_ENVIRONMENTS if choice is None else choice:
            environments = SimulatorEnvironments(params, seed, HostArrays(vector), is_borrowed=False)
            environments.split = partial(GymEnvironments, params, seed, None, None, creators)
            return environments
    env.close()
    return GymEnvironments(params, seed, num_envs, render_mode, creators)


def adapt_instance(
    params: GymVectorEnvironment,
    seed: np.random.SeedSequence,
    num_envs: int | None = None,
    render_mode: str | None = None,
) -> Environments:
    """Step the user's own vector environment whole, with all its copies, however many are asked for."""
    params.check_instance(render_mode)
    return _adapt_batch(params, seed, params.level, num_envs, render_mode)


def _adapt_batch(
    params: GymVectorEnvironment, seed: np.random.SeedSequence, given: Any, count: int | None, render_mode: str | None
) -> Environments:
    """A batch that exists already. It is closed with the run if the level has made it."""
    from .simulators.conventions import HostArrays, convention_of
    from .simulators.environment import SimulatorEnvironments

    is_borrowed = params.is_instance()
    with blaming(params, "level", params.level):
        if convention := convention_of(given):
            return SimulatorEnvironments(params, seed, convention, is_borrowed)
        env = given if isinstance(given, VectorEnv) else Sb3Vector(given)
        vector = Vector(VectorMaker(env, {}), [0] * env.num_envs)
    if not is_borrowed:
        vector.close = given.close  # type: ignore[method-assign]
    if vector.avoids_filler_steps:
        unused = "wrappers", "frame_skip", "max_episode_steps", *["num_workers"] * bool(params.num_workers)
        params.refuse_changed(*unused, because="the vector environment is stepped whole")
        return WholeBatch(params, seed, vector)

    def split() -> Environments:
        with blaming(params, "level", params.level):
            creators: list[Callable[[], Any]] = [partial(VectorOfOne, _maker_of_the_same(env))]
        return GymEnvironments(params, seed, count or env.num_envs, render_mode, creators)

    if params.wrappers or params.frame_skip > 1 or params.max_episode_steps:
        return split()
    if count:  # for evaluation or recording, where each episode should have a seed of its own
        with suppress(InputError):
            return split()
    environments = SimulatorEnvironments(params, seed, HostArrays(vector), is_borrowed)
    environments.split = split
    return environments


def _maker_of_the_same(env: VectorEnv) -> VectorMaker:
    """For a registered simulator that cannot reset one environment alone, provided that it is as it was made."""
    if (spec := env.unwrapped.spec) and spec.vector_entry_point and env is env.unwrapped:
        arguments = {name: item for name, item in spec.kwargs.items() if name not in ("num_envs", "vectorization_mode")}
        make = VectorMaker(replace(spec, kwargs={}), arguments)
        with closing(make([0] * env.num_envs)) as fresh:
            numbers = {name: item for name, item in vars(fresh).items() if isinstance(item, int | float | str)}
        if all(vars(env).get(name) == item for name, item in numbers.items() if name not in ("low", "high")):
            return make
    raise InputError(
        "it resets in the next step, and cannot be made again as separate environments, which wrappers, frame_skip"
        " and max_episode_steps need. Leave those out, or give a function of num_envs."
    )
