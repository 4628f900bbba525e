"""The settings of a run that follow a schedule: finding them, moving them along, and naming them in the metrics."""

import math

from torch import nn

from ..acting.policy import Policy
from ..metrics import Row
from ..schedules import LinearSchedule, Schedule, Scheduled
from .learner import Learner


class Schedules:
    """Those of one unit. Acting's move on every step, and the others with each round of updates."""

    def __init__(self, policy: Policy, learner: Learner, total: int | None) -> None:
        """`total` is the length of the run, if that is counted in steps."""
        self.agent, self.total = policy.agent, total
        self._policy, self._learner = policy, learner
        self.find()

    def find(self) -> None:
        """Look for the settings that move. A callback can give a schedule to one, or take it away."""
        policy, learner = self._policy, self._learner
        self.by_path = _moving(policy, learner.memory, learner)
        filters = policy.input_filter, policy.pre_network_filter, policy.output_filter
        self._acting = list(_moving(policy.agent.exploration, *filters).values())
        self._learning = [part for part in self.by_path.values() if part not in self._acting]
        for part in self.by_path.values():
            part.schedule.value(1, self.total)  # refuses a schedule that needs a length which the run lacks

    def acting_moves_after(self, step: int) -> bool:
        """Whether any setting of exploration or the filters may change after this step."""
        return not all(_has_ended(part.schedule, step) for part in self._acting)

    def seek_acting(self, step: int) -> None:
        """Give the settings of exploration and the filters their values at this step."""
        for part in self._acting:
            part.seek(step, self.total)

    def seek_learning(self, step: int) -> None:
        """These wait for the next round of updates, which saves moving them on every step."""
        for part in self._learning:
            part.seek(step, self.total)

    def metrics(self) -> Row:
        """The present value of each."""
        return {self._column(path): float(part.tensor) for path, part in self.by_path.items()}

    def _column(self, path: str) -> str:
        """A schedule's name in the metrics: that of the head or network that has it, if any, and its own."""
        *owners, setting = path.split(".")
        if "heads" in owners:
            network, index = owners[owners.index("heads") - 1], int(owners[owners.index("heads") + 1])
            return f"schedule/{self.agent.networks[network].branches[index].name}/{setting}"
        return f"schedule/{owners[-1]}/{setting}" if "networks" in owners else f"schedule/{setting}"


def _has_ended(schedule: Schedule, step: int) -> bool:
    """Only a plain line is known to stay put, since a subclass can have any value."""
    return type(schedule) is LinearSchedule and step >= (schedule.decay_steps or math.inf)


def _moving(*modules: nn.Module) -> dict[str, Scheduled]:
    parts = nn.ModuleList(modules).named_modules()
    return {path: part for path, part in parts if isinstance(part, Scheduled) and not part.constant}
