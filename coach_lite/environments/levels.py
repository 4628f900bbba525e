"""Turns a level into a recipe from which any process can make the environment."""

import dataclasses
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ..errors import InputError, SettingError, import_extra, install_hint, suggest
from ..introspection import parameters_of
from ..parameters import Parameters
from ..references import loaded_files, resolve
from .borrowed import Borrowed
from .capabilities import describe
from .code_survey import is_known
from .compatibility import compatible
from .given_objects import is_description, is_vector, label
from .tensors.task import TensorEnv
from .wrappers import RepairWatcher, Scorekeeper

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}
SEVERAL_AGENTS = "For several agents, use MultiAgentGraphManager with PettingZooEnvironment, or a preset such as mappo"
_first_index: ContextVar[int] = ContextVar("first_index", default=0)


@contextmanager
def indexed_from(first: int) -> Iterator[None]:
    """The environments that are built in the block get an `env_index` from this one on."""
    token = _first_index.set(first)
    try:
        yield
    finally:
        _first_index.reset(token)


def first_index() -> int:
    """The `env_index` of the first of the environments that are being built."""
    return _first_index.get()


class BatchMadeError(InputError):
    """A level gave a vector environment. That is kept, since a simulator may be opened only once."""

    def __init__(self, env: Any) -> None:
        super().__init__("it gives a vector environment. Use GymVectorEnvironment or BatchedEnvironment for it.")
        self.env = env


@dataclasses.dataclass
class Recipe:
    """Makes one wrapped environment. It holds objects rather than names, so a worker needs no registry."""

    creators: list[Callable[[], Any]]
    """One for each environment, or one for all."""
    wrappers: list[Callable[[gymnasium.Env], gymnasium.Env]]
    keeps_score: bool
    """Whether the wrappers might change rewards or end an episode before the game is over."""
    takes_index: bool = False
    """Whether the creators are given an `env_index`."""
    is_borrowed: bool = False
    """Whether the creators return the user's own instances, which stay open."""
    first_index: int = dataclasses.field(default_factory=first_index)

    @property
    def makers(self) -> list[Callable[..., Any]]:
        return [*self.creators, *self.wrappers]

    def make(self, index: int) -> tuple[gymnasium.Env, Scorekeeper | None]:
        _quieten_mujoco()
        own_index = {"env_index": self.first_index + index} if self.takes_index else {}
        env = self.creators[index % len(self.creators)](**own_index)
        if is_vector(env):
            raise BatchMadeError(env)
        env = compatible(env)
        if not isinstance(env, gymnasium.Env):
            fix = "Use BatchedEnvironment for it" if hasattr(env, "num_envs") else "Subclass gymnasium.Env"
            fix = "Use TensorEnvironment for it" if isinstance(env, TensorEnv) else fix
            fix = SEVERAL_AGENTS if hasattr(env, "possible_agents") else fix
            raise InputError(f"it gives a {type(env).__name__}, which is not a gymnasium.Env. {fix}.")
        env = Borrowed(env) if self.is_borrowed else env
        keeper = Scorekeeper(env) if self.keeps_score else None
        env = keeper or env
        for wrap in self.wrappers:
            env = compatible(wrap(env))
            env = RepairWatcher(env, keeper) if keeper else env
        return env, keeper


def _quieten_mujoco() -> None:
    """By itself it prints a model's warnings for every copy, and leaves a log file in the working directory."""
    if (mujoco := sys.modules.get("mujoco")) and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_show_once)


@cache
def _show_once(message: str) -> None:
    print(f"MuJoCo: {message}", file=sys.stderr)


@contextmanager
def blaming(params: Parameters, field: str, name: Any, advice: str = "") -> Iterator[None]:
    """Report a failure to find or make `name` as a fault in this setting."""
    try:
        yield
    except SettingError:
        raise
    except Exception as error:
        raise params.error(field, f"cannot use {label(name)!r}: {describe(error)}\n{advice}".rstrip()) from error


def find(name: Any) -> Any:
    """The object at `module:Name` or `file.py:Name`, which may lie beside the preset or in the working directory."""
    if not isinstance(name, str):
        return name
    if is_description(name):
        raise InputError("that only describes an object that a run was given. Give the object itself.")
    location, _, attribute = name.rpartition(":")
    if location.endswith(".py"):
        script = getattr(sys.modules["__main__"], "__file__", "script")
        files = (home.parent / location for home in [*reversed(loaded_files()), Path(script)])
        name = f"{next((file for file in files if file.is_file()), location)}:{attribute}"
    else:
        _look_in_working_directory(location)
    return resolve(name)


def _look_in_working_directory(module: str) -> None:
    """Let a module be imported from there if it is nowhere else. A console script has no such entry in its path."""
    top = module.partition(".")[0]
    if not top.isidentifier() or top in sys.modules or importlib.util.find_spec(top):
        return
    if Path(f"{top}.py").is_file() or Path(top).is_dir():
        sys.path.append(str(Path.cwd()))


def names_code(level: str) -> bool:
    """Whether it is `module:Name` or `file.py:Name`, and not a Gymnasium id."""
    module, _, name = level.rpartition(":")
    return bool(module) and all(part.isidentifier() for part in name.split("."))


def find_level(level: Any) -> EnvSpec | Callable[..., Any]:
    """The registration, class or function that a level names."""
    if not isinstance(level, str) or is_description(level):
        return find(level)
    if not level:
        raise InputError("no level is given. Name a Gymnasium id, such as 'CartPole-v1', or 'module:Class'.")
    module, _, name = level.rpartition(":")
    if names_code(level):
        return find(level)
    if module:  # Gymnasium's form for a package that registers its ids on import
        _look_in_working_directory(module)
        importlib.import_module(module)
    elif name not in gymnasium.registry and (name.startswith("ALE/") or "NoFrameskip" in name):
        import_extra("ale_py", "atari")
    elif name.startswith("MinAtar/"):
        games = import_extra("minatar.gym", "minatar")
        if "MinAtar/Breakout-v1" not in gymnasium.registry:  # importing it registers nothing
            games.register_envs()
    if name not in gymnasium.registry:
        versions = [key for key in gymnasium.registry if key.split("-v")[0] == name.split("-v")[0]]
        hint = suggest(name, versions[-1:] or gymnasium.registry)
        hint = hint if hint.startswith("Did") else "`gymnasium.pprint_registry()` lists the ids."
        raise InputError(f"no such Gymnasium id. {hint} If a package registers it, write 'package:{name}'.")
    return _loaded(gymnasium.registry[name])


def _loaded(spec: EnvSpec) -> EnvSpec:
    if not isinstance(entry := spec.entry_point, str):
        return spec
    try:
        loaded: Any = load_env_creator(entry)
        return dataclasses.replace(spec, entry_point=loaded)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        for package, extra in _EXTRAS.items():
            if entry.startswith(package):
                raise InputError(f"its simulator is not installed. {install_hint(extra)}") from error
        raise


def is_known_simulator(level: Any) -> bool:
    """Whether the level is a task of Gymnasium, ALE, envpool or coach_lite."""
    if not isinstance(level, str) or ".py:" in level:
        return False
    if level.startswith("envpool:"):
        return True
    with suppress(Exception):  # building it says what is wrong
        found = find_level(level)
        maker = (found.entry_point or found.vector_entry_point) if isinstance(found, EnvSpec) else found
        return is_known(maker.partition(":")[0] if isinstance(maker, str) else maker.__module__)
    return False


def _parameters_of(level: EnvSpec | Callable[..., Any]) -> list[inspect.Parameter]:
    maker: Any = level.entry_point if isinstance(level, EnvSpec) else level
    with suppress(TypeError, ValueError):  # some extensions have no signature
        return list(parameters_of(maker).values())
    return []


def takes_index(level: EnvSpec | Callable[..., Any], arguments: dict[str, Any]) -> bool:
    """Whether the constructor has a parameter `env_index` that the user has not filled."""
    bound = level.kwargs if isinstance(level, EnvSpec) else level.keywords if isinstance(level, partial) else {}
    return "env_index" not in {*arguments, *bound} and any(item.name == "env_index" for item in _parameters_of(level))


def needs_count(level: EnvSpec | Callable[..., Any], arguments: dict[str, Any]) -> bool:
    """Whether it has an unfilled `num_envs` with no default or one above 1, and so makes a batch."""
    if isinstance(level, EnvSpec) or "num_envs" in {
        *arguments,
        *(level.keywords if isinstance(level, partial) else ()),
    }:
        return False
    defaults = [item.default for item in _parameters_of(level) if item.name == "num_envs"]
    return any(count is inspect.Parameter.empty or (isinstance(count, int) and count > 1) for count in defaults)


def takes_render_mode(level: EnvSpec | Callable[..., Any]) -> bool:
    """Whether the constructor can be told how to draw."""
    return any(item.name == "render_mode" or item.kind is item.VAR_KEYWORD for item in _parameters_of(level))


def users_wrappers(params: Any) -> list[Callable[[Any], Any]]:
    """The `wrappers` of the settings, each with its keywords."""
    wrappers: list[Callable[[Any], Any]] = []
    for entry in params.wrappers:
        name, keywords = entry if isinstance(entry, tuple | list) else (entry, {})
        with blaming(params, "wrappers", name):
            wrappers.append(partial(find(name), **keywords))
    return wrappers


def simulator_arguments(params: Any, render_mode: str | None) -> dict[str, Any]:
    return params.additional_simulator_parameters | ({"render_mode": render_mode} if render_mode else {})


def creator(level: EnvSpec | Callable[..., Any], arguments: dict[str, Any], own_limit: bool) -> Callable[[], Any]:
    """A function that makes the level, without the checking wrappers: every step is checked anyway."""
    if not isinstance(level, EnvSpec):
        return partial(level, **arguments)
    limit = None if own_limit else level.max_episode_steps
    spec = dataclasses.replace(level, order_enforce=False, disable_env_checker=True, max_episode_steps=limit)
    return partial(gymnasium.make, spec, **arguments)
