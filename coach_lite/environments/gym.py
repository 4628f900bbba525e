"""Gymnasium environments, stepped in this process and in workers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from pydantic import NonNegativeInt

from ..errors import InputError
from ..parameters import Count, Reference
from .base import EnvironmentParameters, Environments, Episode
from .buffers import StepBuffers
from .levels import Recipe, blaming, creator, find, find_level
from .reading import attribute, failure, goal_function, read_spaces
from .runner import Plan
from .share import Share
from .wrappers import FrameSkip

Wrap = Callable[[gymnasium.Env], gymnasium.Env]


class GymVectorEnvironment(EnvironmentParameters):
    """Any Gymnasium environment. As in Coach, "vector" only says that no image preprocessing is added."""

    path = "GymEnvironments"

    additional_simulator_parameters: dict[str, Any] = {}
    """Keyword arguments for the environment's constructor."""
    wrappers: list[Reference | tuple[Reference, dict[str, Any]]] = []
    """Gymnasium wrappers, innermost first. Each is a class or `module:Name`, alone or paired with its keywords."""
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
    """Processes that step environments beside the main one. None chooses from the cost of a step and the cores."""
    max_replay_steps: NonNegativeInt = 100_000
    """The longest running episode that resuming replays. 0 never replays, as real equipment needs."""


class GymEnvironments(Environments):
    def __init__(
        self,
        params: GymVectorEnvironment,
        seed: np.random.SeedSequence,
        num_envs: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(params, seed, num_envs)
        recipe = self._recipe(params, render_mode)
        with blaming(params, "level", params.level):
            first = self._env, _ = recipe.make()
        with ExitStack() as stack:
            with ExitStack() as until_shared:
                until_shared.callback(self._env.close)
                plan = self._plan(params, recipe)
                self.buffers = StepBuffers.allocate(self.spaces, self.num_envs)
                until_shared.pop_all()
            self._share = Share(plan, self.buffers, range(self.num_envs), first)
            stack.callback(self._share.close)
            self._stack = stack.pop_all()
        self.description = f"{self.num_envs} x {params.level}, stepped in this process"
        self.compute_reward = goal_function(attribute(self._env, "compute_reward"), np.float32)
        self.compute_terminated = goal_function(attribute(self._env, "compute_terminated"), bool)

    def _recipe(self, params: Any, render_mode: str | None) -> Recipe:
        arguments = params.additional_simulator_parameters | ({"render_mode": render_mode} if render_mode else {})
        with blaming(params, "level", params.level):
            create = creator(find_level(params.level), arguments, own_limit=params.max_episode_steps is not None)
        skip: list[Wrap] = [partial(FrameSkip, frames=params.frame_skip)] * (params.frame_skip > 1)
        return Recipe(create, skip + outer_wrappers(params), keeps_score=bool(params.wrappers))

    def _plan(self, params: GymVectorEnvironment, recipe: Recipe) -> Plan:
        env = self._env
        try:
            result = env.reset(seed=self._seeds(0)[0])  # only a reset shows whether the info holds a mask
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise InputError(f"it must return (observation, info), but returned {result!r:.80}.")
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
        if mask_source and params.frame_skip > 1:
            raise params.error("frame_skip", "would repeat an action after its mask forbids it. Set it to 1.")
        return Plan(recipe, self.spaces, mask_source, params.logged_info, params.max_replay_steps)

    def step(self) -> Sequence[Episode]:
        return self._share.step()

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._stack.close()

    def _everywhere(self, method: str, *arguments: Any) -> list[Any]:
        return list(getattr(self._share, method)(*arguments))

    def _reset(self, seeds: list[int]) -> None:
        self._everywhere("start", dict(enumerate(seeds)))

    def _reset_one(self, index: int, seed: int) -> None:
        self._everywhere("start", {index: seed})

    def _running_episodes(self) -> tuple[list[Any], dict[str, np.ndarray]]:
        games = self._everywhere("save")
        records = [record | {"action_bytes": len(actions)} for record, actions in games]
        return records, {"actions": np.frombuffer(b"".join(actions for _, actions in games)).copy()}

    def _resume(self, episodes: list[Any], arrays: dict[str, np.ndarray], spare_seeds: list[int]) -> list[int]:
        logs = np.split(arrays["actions"].view(np.uint8), np.cumsum([record["action_bytes"] for record in episodes]))
        return self._everywhere("resume", list(zip(episodes, map(bytes, logs), spare_seeds, strict=False)))


def outer_wrappers(params: GymVectorEnvironment) -> list[Wrap]:
    """The user's wrappers, then the time limit."""
    wrappers: list[Wrap] = []
    for entry in params.wrappers:
        name, keywords = (entry, {}) if isinstance(entry, str) else entry
        with blaming(params, "wrappers", name):
            wrappers.append(partial(find(name), **keywords))
    if params.max_episode_steps is not None:
        wrappers.append(partial(gymnasium.wrappers.TimeLimit, max_episode_steps=params.max_episode_steps))
    return wrappers
