"""One way to seed, step and partly reset Gymnasium vector environments, which each do these differently."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorRewardWrapper
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers.vector import NormalizeReward

from ..errors import InputError, import_extra, suggest
from ..introspection import parameters_of
from .capabilities import find_method, layers, missing_method
from .wrappers import Step

REWARD_FILTER = 'agent_params.pre_network_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())'


@dataclass
class VectorMaker:
    level: str | EnvSpec | Callable[..., Any] | VectorEnv
    """An envpool id, a Gymnasium registration, a function of `num_envs`, or the user's own instance."""
    arguments: dict[str, Any]

    @property
    def takes_seed(self) -> bool:
        return isinstance(self.level, str) or (callable(self.level) and "seed" in parameters_of(self.level))

    def __call__(self, seeds: list[int]) -> Any:
        level = self.level
        arguments: dict[str, Any] = {**self.arguments, "num_envs": len(seeds)}
        if isinstance(level, VectorEnv):
            return level
        if isinstance(level, str):
            envpool = import_extra("envpool", "envpool")
            if level not in envpool.list_all_envs():
                raise InputError(f"envpool has no such id. {suggest(level, envpool.list_all_envs()):.200}")
            return envpool.make_gymnasium(level, seed=seeds, **arguments)
        if isinstance(level, EnvSpec):
            if str(level.vector_entry_point).startswith("ale_py"):
                arguments["reward_clipping"] = False
                arguments.pop("render_mode", None)  # it draws nothing
            return gymnasium.make_vec(level, **arguments)
        return level(**arguments, **({"seed": seeds[0]} if self.takes_seed else {}))


class Vector:
    """A vector environment, and what is known of its kind."""

    def __init__(self, make: VectorMaker, seeds: list[int], made: Any = None) -> None:
        """`made` is what `make` has given already, if it has been called."""
        self.make = make
        self.is_borrowed = isinstance(make.level, VectorEnv)
        env = make(seeds) if made is None else made
        if not isinstance(env, VectorEnv):
            raise InputError(f"it gives a {type(env).__name__}, not a vector environment. Use GymVectorEnvironment.")
        self.env = env
        core: Any = env.unwrapped
        self.is_pool = hasattr(core, "all_env_ids")
        self.is_ale = type(core).__module__.startswith("ale_py")
        self.is_list = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        # Instances may share one metadata dict, so the attribute is the safer source.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        wrappers = layers(env)[:-1]
        problem = None
        if env.num_envs != len(seeds):
            problem = f"it made {env.num_envs} environments for num_envs={len(seeds)}. Pass num_envs on to it."
        elif self.is_pool and not (make.takes_seed or self.is_borrowed):
            problem = "envpool is seeded when it is made. Give the function a `seed` parameter, and pass it on."
        elif any(isinstance(wrapper, NormalizeReward) for wrapper in wrappers):
            problem = f"NormalizeReward hides the true score. Use a reward filter instead:\n    {REWARD_FILTER}"
        elif any(isinstance(wrapper, VectorRewardWrapper) for wrapper in wrappers):
            problem = "a vector wrapper changes its rewards, which hides the true score. Use a reward filter instead."
        elif mode is None:
            problem = "it does not say how it resets. Set metadata['autoreset_mode'] on it."
        if problem:
            self.close()
            raise InputError(problem)
        self.mode = AutoresetMode(mode)
        if wrappers and self.is_list and self.mode == AutoresetMode.SAME_STEP and not self.is_borrowed:
            # These keep `final_obs` uncopied, so the reset of an environment that reuses its array overwrites it.
            core.close()
            wrappers[-1].env = type(core)([partial(_copying, fn) for fn in core.env_fns], autoreset_mode=self.mode)

    @property
    def avoids_filler_steps(self) -> bool:
        """Whether a finished environment can start again without a step of the others."""
        is_bare = self.env is self.env.unwrapped
        resets_by_mask = ((self.is_pool or self.is_ale) and is_bare) or (self.is_list and self.is_borrowed)
        return self.mode != AutoresetMode.NEXT_STEP or resets_by_mask

    def close(self) -> None:
        if not self.is_borrowed:
            self.env.close()

    def start(self, seeds: list[int]) -> tuple[Any, dict[str, Any]]:
        if self.is_pool:
            self.close()
            self.env = self.make(seeds)
            return self.env.reset()
        seed: Any = np.array(seeds) if self.is_ale else seeds if self.is_list else seeds[0]
        return self.env.reset(seed=seed)

    def restart(self, indices: list[int]) -> list[tuple[Any, dict[str, Any]]]:
        """Reset these environments, and return the observation and info of each."""
        mask = np.zeros(self.env.num_envs, bool)
        mask[indices] = True
        observations, infos = self.env.reset(options={"reset_mask": mask})
        rows = range(len(indices)) if self.is_pool else indices  # envpool returns only the rows that it reset
        return [(row(observations, index), row(infos, index)) for index in rows]

    def method(self, name: str) -> Callable[..., list[Any]]:
        """A function that calls this method for all the environments, and returns one result for each."""
        if self.is_pool:
            raise InputError("the environments of envpool have no methods to call. Use GymVectorEnvironment.")
        core: Any = self.env.unwrapped
        if hasattr(core, "method_of_each"):
            return core.method_of_each(name)
        for layer in layers(self.env)[: -1 if self.is_list else None]:
            if callable(whole := getattr(layer, name, None)):
                return lambda *arguments, **keywords: [whole(*arguments, **keywords)] * core.num_envs
        if isinstance(core, SyncVectorEnv):
            methods = [find_method(env, name) for env in core.envs]
            return lambda *arguments, **keywords: [each(*deepcopy(arguments), **deepcopy(keywords)) for each in methods]
        # Asked first, because an error in one of its processes ends that process.
        if isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", name)):
            return lambda *arguments, **keywords: list(core.call(name, *arguments, **keywords))
        raise missing_method(name, layers(self.env))


def _copying(create: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    return gymnasium.wrappers.TransformObservation(create(), deepcopy, None)


def row(batch: Any, index: int) -> Any:
    """One environment's part of a batched observation or info."""
    if isinstance(batch, Mapping):
        present = (key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][index])
        return {key: row(batch[key], index) for key in present if not (str(key)[:1] == "_" and key[1:] in batch)}
    if isinstance(batch, tuple):
        return tuple(row(part, index) for part in batch)
    return batch[index] if isinstance(batch, list) or np.ndim(batch) else batch


def stack_actions(space: gymnasium.Space, actions: list[Any]) -> Any:
    if not isinstance(actions[0], dict | tuple):
        return np.array(actions)
    batch: Any = create_empty_array(space, len(actions))
    return concatenate(space, actions, batch)


def final_step(infos: Mapping[str, Any], index: int) -> tuple[Any, dict[str, Any]]:
    """The last observation and info of an episode that was reset in the same step."""
    if "final_obs" not in infos:
        raise InputError("it resets in the same step, but its info has no 'final_obs'. Add it, as Gymnasium does.")
    return row(infos["final_obs"], index), row(infos.get("final_info", infos), index)


class VectorOfOne(gymnasium.Env):
    """A vector environment of one, as an ordinary environment. Its filler step then holds up no other."""

    def __init__(self, make: VectorMaker) -> None:
        self.vector = Vector(make, [0])
        env = self.vector.env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.ended = False
        self.actions: Any = None
        self.following: tuple[Any, dict[str, Any]] = None, {}
        if hasattr(env, "action_masks"):
            self.action_masks = lambda: self.vector.env.action_masks()[0]  # type: ignore[attr-defined]
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(env.unwrapped, name):
                setattr(self, name, getattr(env.unwrapped, name))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        vector, ended = self.vector, self.ended
        self.ended = False
        if ended and vector.mode == AutoresetMode.NEXT_STEP:  # taken even before a seeded reset: some stay due for it
            observations, *_, infos = vector.env.step(self.actions)
            self.following = row(observations, 0), row(infos, 0)
        if seed is None and ended and vector.mode != AutoresetMode.DISABLED:
            return self.following
        observations, infos = vector.env.reset() if seed is None else vector.start([seed])
        if not (vector.is_pool or vector.is_ale):  # those two keep their generators to themselves
            generator: Any = vector.env.unwrapped.np_random
            self.np_random = generator[0] if vector.is_list else generator  # so that resuming finds it
        return row(observations, 0), row(infos, 0)

    def step(self, action: Any) -> Step:
        self.actions = stack_actions(self.action_space, [action])
        observations, rewards, terminated, truncated, infos = self.vector.env.step(self.actions)
        observation, info = self.following = row(observations, 0), row(infos, 0)
        self.ended = bool(terminated[0] or truncated[0])
        if self.ended and self.vector.mode == AutoresetMode.SAME_STEP:
            observation, info = final_step(infos, 0)
        return observation, rewards[0], terminated[0], truncated[0], info

    def method(self, name: str) -> Callable[..., Any]:
        for_all = self.vector.method(name)
        return lambda *arguments, **keywords: for_all(*arguments, **keywords)[0]

    def render(self) -> Any:
        return first_frame(self.vector.env)

    def close(self) -> None:
        self.vector.env.close()


def first_frame(env: VectorEnv) -> Any:
    if env.render_mode is None:
        raise InputError(f"{type(env.unwrapped).__name__} cannot draw. Watch the policy on the single environment.")
    frames = env.render()
    return None if frames is None else frames[0]
