"""The interface of wherever a run is scored."""

from contextlib import ExitStack

import numpy as np

from ..acting.evaluation import Evaluation
from ..loop.trainer import Trainer
from ..units import EnvironmentEpisodes, EnvironmentSteps


class Arena(ExitStack):
    """Opens what evaluations need, and closes it with the run. By default it never gets in the way of training."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.trainer = trainer

    def evaluate(
        self, length: EnvironmentEpisodes | EnvironmentSteps, sequence: np.random.SeedSequence, is_last: bool
    ) -> Evaluation:
        """Play with the trainer's present weights. Unless it `is_last`, training can go on afterwards."""
        raise NotImplementedError

    def prepare_to_compile(self) -> None:
        """Have the trainer compile the periodic evaluations too, where that is possible and pays."""

    def can_begin(self, waited: int) -> bool:
        """Whether an evaluation that fell due so many steps ago can begin."""
        return True

    def are_free(self) -> bool:
        """Whether training can be interrupted for one."""
        return True
