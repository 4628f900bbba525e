"""Turns the settings into a recipe from which any process can make the environment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...errors import InputError, import_extra, suggest
from ..levels import (
    blaming,
    find,
    first_index,
    names_code,
    simulator_arguments,
    takes_index,
    takes_render_mode,
    users_wrappers,
)
from .settings import PettingZooEnvironment


@dataclass(frozen=True)
class GameRecipe:
    """Makes one wrapped environment. It holds objects rather than names, so a worker needs no registry."""

    creator: Callable[..., Any]
    wrappers: list[Callable[[Any], Any]]
    first_index: int | None
    """The `env_index` of the first copy, if the creator takes one."""

    def make(self, index: int) -> Any:
        """The copy with this index."""
        env = self.creator(**({} if self.first_index is None else {"env_index": self.first_index + index}))
        for wrap in self.wrappers:
            env = wrap(env)
        pettingzoo = import_extra("pettingzoo", "pettingzoo")
        if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
            raise InputError(
                f"it gives a {type(env).__name__}, which is neither PettingZoo's ParallelEnv nor its AECEnv. Subclass"
                " one of them. For one agent, use BasicRLGraphManager and GymVectorEnvironment."
            )
        return env


def recipe_of(params: PettingZooEnvironment, render_mode: str | None) -> GameRecipe:
    """Find the level and the wrappers."""
    with blaming(params, "level", params.level):
        level = _find_level(params.level)
    if render_mode and not takes_render_mode(level):
        raise params.error("level", "does not draw. Give its constructor a parameter render_mode.")
    arguments = simulator_arguments(params, render_mode)
    index = first_index() if takes_index(level, arguments) else None
    return GameRecipe(partial(level, **arguments), users_wrappers(params), index)


def _find_level(level: Any) -> Callable[..., Any]:
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    if isinstance(level, str) and level.startswith("mpe2."):
        import_extra("mpe2", "mpe")
    if not isinstance(level, str) or names_code(level) or level.startswith("<"):
        return find(level)
    for kind, registry in (("parallel", pettingzoo.parallel_registry), ("aec", pettingzoo.aec_registry)):
        if level in registry:
            return partial(pettingzoo.make, kind, registry[level])
    hint = suggest(level, pettingzoo.aec_registry)
    hint = hint if hint.startswith("Did") else "`pettingzoo.pprint_registry()` lists the ids."
    raise InputError(f"no such PettingZoo id. {hint} Name other code as in 'mpe2.simple_tag_v4:parallel_env'.")
