# ruff: noqa: F401
from .errors import InputError, RunError, SettingError
from .parameters import Parameters
from .projections.entropy import EntropyProjectionParameters
from .projections.frobenius import FrobeniusProjectionParameters
from .projections.kl import KLProjectionParameters
from .projections.wasserstein import WassersteinProjectionParameters
from .schedules import ConstantSchedule, ExponentialSchedule, LinearSchedule, PieceWiseSchedule, Schedule, Scheduled
from .units import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
