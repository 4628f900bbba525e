"""A data set that a function makes on the spot, by acting in the run's environment."""

import numpy as np
from pydantic import NonNegativeInt

from ..filters.base import row_bounds
from ..parameters import Count, Fraction, Reference
from ..references import resolve
from ..spaces import OBSERVATION
from . import experts
from .base import DataContext, Dataset
from .logged import Arrays, LoggedData, action_offsets
from .recorder import record_steps

_FOR_ANOTHER_TASK = (
    "is the controller that makes the data for the preset's own task, and does not fit this one. Give a function of"
    " your own, or data, as in --set 'load_memory_from_file_path=CsvDataset(\"log.csv\")'."
)


class ScriptedDataset(Dataset):
    """Experience that is logged when the run starts, by letting a function act in the environment."""

    path = "play_script"

    policy: Reference | None
    """A function from one observation, an array or a flat dict of them, to an action. None acts at random."""
    steps: Count = 20_000
    """How many steps are logged."""
    epsilon: Fraction = 0.0
    """The chance that an action is replaced by a uniformly random one."""
    seed: NonNegativeInt = 0
    """Decides the data, which is therefore the same whatever the run's seed."""


def play_script(params: ScriptedDataset, context: DataContext) -> LoggedData:
    if context.environment is None:
        raise params.error("", "needs an environment to act in. Give env_params.")
    with context.environment.build(np.random.SeedSequence(params.seed), 1) as environments:
        if params.policy is None:
            params.refuse_changed("epsilon", because="every action is random without a policy")
            return record_steps(environments, None, params.steps, 1.0, params.seed)
        spaces, script = environments.spaces, resolve(params.policy)
        offsets, (low, high) = action_offsets(spaces), row_bounds(spaces.actions)
        is_bundled = getattr(script, "__module__", None) == experts.__name__

        def act(observation: Arrays, starting: np.ndarray) -> np.ndarray:
            given = {key: rows[0].copy() for key, rows in observation.items()}
            try:
                answer = script(given[OBSERVATION] if given.keys() == {OBSERVATION} else given)
            except Exception as error:
                if not is_bundled:
                    raise
                raise params.error("policy", _FOR_ANOTHER_TASK) from error
            action = np.asarray(answer, np.float64).ravel()
            if action.shape == offsets.shape:
                action = action - offsets
                if ((low <= action) & (action <= high)).all() and not (action[spaces.actions.dimensions :] % 1).any():
                    return action[None]
            problem = f"returned {answer!r:.80}. Return an action within the task's action space."
            raise params.error("policy", _FOR_ANOTHER_TASK if is_bundled else problem)

        return record_steps(environments, act, params.steps, params.epsilon, params.seed)
