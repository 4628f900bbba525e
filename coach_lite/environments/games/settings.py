"""The settings of an environment with several agents."""

from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt

from ...errors import InputError
from ...parameters import Count
from ..base import EnvironmentParameters
from ..given_objects import Maker, is_instance, level_setting


def _level(given: Any) -> Any:
    if isinstance(given, ModuleType):
        return f"{given.__name__}:{'parallel_env' if hasattr(given, 'parallel_env') else 'env'}"
    if is_instance(given):
        raise InputError("several copies are needed, so give a class or a function that makes the environment.")
    return level_setting(given)


class PettingZooEnvironment(EnvironmentParameters):
    """A parallel or turn-based PettingZoo environment, for a `MultiAgentGraphManager`."""

    path = "coach_lite.environments.games.games:Games"
    has_several_agents = True

    level: Annotated[Any, BeforeValidator(_level)] = ""
    """A PettingZoo id, or a class or function that makes the environment, itself or as `module:Name`."""
    additional_simulator_parameters: dict[str, Any] = {}
    """Keyword arguments for the environment's constructor."""
    wrappers: list[Maker | tuple[Maker, dict[str, Any]]] = []
    """PettingZoo wrappers, innermost first. Each is a class, a function or `module:Name`, alone or with keywords."""
    max_episode_steps: Count | None = None
    """Truncates games after this many steps. In a turn-based game, each turn is a step."""
    ignored_observations: list[str] = []
    """Observation keys that no agent sees, such as text."""
    use_action_masks: bool = True
    """Whether to obey an `action_mask` observation key or info entry."""
    use_state_method: bool = True
    """Whether a central critic or a mixer reads the environment's `state()`, if it has one, or all observations."""
    logged_info: list[str] = []
    """Numeric info keys to log: the mean over the agents of the value in each one's last info."""
    num_workers: NonNegativeInt | None = None
    """Processes that step environments beside the main one. None chooses for a library's, and starts none for yours."""

    def opens_freely(self) -> bool:
        """Only the tasks of PettingZoo and MPE are known to be nothing but programs."""
        return isinstance(self.level, str) and self.level.startswith(("pettingzoo.", "mpe2.", "classic/", "sisl/"))
