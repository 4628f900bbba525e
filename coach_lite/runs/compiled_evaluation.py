"""Compiles a run's periodic evaluations on a tensor environment, which would else take longer than its training."""

from ..acting.device_play import DevicePlay
from ..environments.base import Environments
from ..environments.tensors.environment import TensorEnvironment, TensorEnvironments
from ..loop.settings import RunParameters
from ..loop.trainer import Trainer
from ..random_streams import Stream, apart, stream

_EVALUATIONS_WORTH_COMPILING = 5


def is_worth_compiling(params: RunParameters) -> bool:
    """Whether the run evaluates on a tensor environment, and may do so more than a few times."""
    schedule = params.schedule_params
    period, length = schedule.evaluation_period(), schedule.improve_steps
    if not (isinstance(params.evaluated_in, TensorEnvironment) and period):
        return False
    return type(period) is not type(length) or length.num_steps >= _EVALUATIONS_WORTH_COMPILING * period.num_steps


def compiled_play(trainer: Trainer, environments: Environments) -> DevicePlay | None:
    """A play whose step the trainer will compile with its own and keep up to date, unless it cannot be recorded."""
    assert isinstance(environments, TensorEnvironments)
    with apart(stream(0, Stream.EVALUATION), trainer.device):
        play = DevicePlay(trainer.policy, environments, deterministic=False)
        play.start([0] * environments.num_envs)
        play.has_fast_path = True
        return play if trainer.fast_path.add_if_traceable(play.steps) else None
