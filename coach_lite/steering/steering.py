"""Changes settings while a run trains, and remembers the changes for its checkpoints."""

import math
from typing import Any

import numpy as np
import torch

from ..acting.policy import Policy
from ..errors import InputError
from ..loop.role import unit_prefix
from ..loop.trainer import Trainer
from ..loop.unit import LearningUnit
from ..metrics import Row
from ..networks.module_embedder import lending_backbones
from ..overrides import full_path, set_setting, settings_in
from ..parameters import Parameters
from ..random_streams import drawing_spare_weights
from ..references import blaming_users_code
from ..schedules import Schedule
from .holders import Difference, Holders, first_value

_DISCOUNT = "agent_params.algorithm.discount"
_NOT_HELD = "it is read once, when the run starts. Only a number that a component holds in a Scheduled can change."


class _Setting:
    """One setting of a tree, reached through the innermost parameter object, so that a change validates little."""

    def __init__(self, root: Parameters, path: str) -> None:
        self.path = path
        location, self.owner = [item for item in root.walk() if not item[0] or path.startswith(f"{item[0]}.")][-1]
        self.key = path.removeprefix(f"{location}.")
        if self.key not in dict(settings_in(self.owner)):
            raise self.owner.no_such_setting(self.key)
        self.holders: list[str] = []
        self.surveyed = False
        """Whether `holders` is known to be complete."""

    @property
    def value(self) -> Any:
        return next(value for key, value in settings_in(self.owner) if key == self.key)

    @value.setter
    def value(self, value: Any) -> None:
        set_setting(self.owner, self.key, value)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path} cannot change during a run: {reason}")


class Steering:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.params = trainer, trainer.params
        parts = {
            unit_prefix(name) + part: getattr(unit, part)
            for name, unit in trainer.units.items()
            for part in ("policy", "memory", "learner")
        }
        self.holders = Holders(**parts)
        self._changed: dict[str, _Setting] = {}
        self._by_ending: dict[str, _Setting] = {}

    def set(self, ending: str, value: Any) -> str | None:
        """Returns the setting's whole path, or None if it had this value already. A refusal changes nothing."""
        with self.params.naming_settings():
            setting = self._find(ending)
            old = setting.value
            setting.value = _own_copy(value)
            try:
                if is_new := setting.value != old:
                    self._apply(setting, old)
            except BaseException:
                setting.value = old
                raise
        if not is_new:
            setting.value = old  # the very object, by which its holders are found
            return None
        self._changed[setting.path] = self._by_ending[ending] = setting
        return setting.path

    def stored(self, path: str) -> Any:
        """A changed setting's value, fit for JSON."""
        value = self._changed[path].value
        return value.model_dump(mode="json") if isinstance(value, Schedule) else value

    def metrics(self) -> Row:
        """The present value of each changed setting."""
        root = f"{self.params.agents_setting}."
        return {
            f"setting/{path.removeprefix(root)}": float(self.holders.get(setting.holders[0]).tensor)
            for path, setting in self._changed.items()
        }

    def state(self) -> dict[str, Any]:
        return {
            path: {
                "value": self.stored(path),
                "holders": {name: self.holders.number(name) for name in setting.holders},
                "surveyed": setting.surveyed,
            }
            for path, setting in self._changed.items()
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Make the changes of a checkpoint again, before the trainer is compiled and restored."""
        with self.params.naming_settings():
            for path, change in state.items():
                self._changed[path] = setting = _Setting(self.params, path)
                setting.value, setting.holders = change["value"], list(change["holders"])
                setting.surveyed = change["surveyed"]
            changed = self._changed.values()  # together, since a component may check one against another
            self.holders.assign({name: setting.value for setting in changed for name in setting.holders})
        for unit in self.trainer.units.values():
            unit.schedules.find()

    def _find(self, ending: str) -> _Setting:
        if ending in self._by_ending:
            return self._by_ending[ending]
        path = full_path(self.params, ending)
        return self._changed.get(path) or _Setting(self.params, path)

    def _apply(self, setting: _Setting, old: Any) -> None:
        """Carry the value that the tree now has to the modules."""
        new, units, counters = setting.value, self._units_with(setting), self.trainer.counters
        self._check_kind(setting, old, new)
        if not units:
            raise setting.refusal(_NOT_HELD)
        if isinstance(new, Schedule):
            new.value(1, units[0].schedules.total)  # refuses a schedule that needs a length which the run lacks
        holders = setting.holders
        if not setting.surveyed:
            holders = list(dict.fromkeys(name for unit in units for name in self._survey(unit, setting, old, new)))
        self.holders.assign(dict.fromkeys(holders, new))
        if old is None or isinstance(old, Schedule) or isinstance(new, Schedule):
            for unit in units:
                unit.schedules.find()
                unit.schedules.seek_acting(0 if counters.heating_up else counters.steps)
                unit.schedules.seek_learning(unit.counters.steps_at_last_round)
        if not setting.surveyed:
            for other in self._changed.values():  # a setting that was None no longer follows the one that stood in
                other.holders = [name for name in other.holders if name not in holders]
            setting.holders = holders
            setting.surveyed = old is None or first_value(old) != first_value(new)  # or plain copies did not show

    def _units_with(self, setting: _Setting) -> list[LearningUnit]:
        """Those whose agent has the setting."""
        units = self.trainer.units.values()
        return [unit for unit in units if setting.path.startswith(f"{self._path_of(unit)}.")]

    def _path_of(self, unit: LearningUnit) -> str:
        return self.params.path_of(self.trainer.collector.roles[unit.name].agent_params)

    def _check_kind(self, setting: _Setting, old: Any, new: Any) -> None:
        if setting.path.startswith("env_params."):
            raise setting.refusal("the environments are already made. Change them with run.call_environments.")
        if isinstance(setting.owner, Schedule):
            raise setting.refusal("it is part of a schedule. Set the whole schedule.")
        if new is None and isinstance(old, float | Schedule):
            raise setting.refusal(
                "None would change the graph. Give a number that has no effect, such as a wide limit."
            )
        if not (isinstance(new, float | Schedule) and isinstance(old, float | Schedule | None)):
            raise setting.refusal(_NOT_HELD)
        if setting.path == _DISCOUNT and getattr(self.trainer.collector, "evaluation", None):
            raise setting.refusal("the estimates from held-out episodes, which choose the best policy, depend on it.")

    def _survey(self, unit: LearningUnit, setting: _Setting, old: Any, new: float | Schedule) -> list[str]:
        """The holders of a setting in one unit, with a `Scheduled` first.

        Building the policy with each value runs the components' own checks, and shows all that the setting goes into.
        """
        with lending_backbones(unit.policy):
            before, after = (self._policy_with(unit, setting, value) for value in (old, new))
            difference = Difference(before, after, old, new)
        prefix = unit_prefix(unit.name)
        outside = [
            name for name in self.holders.made_from(old) if name.startswith((f"{prefix}memory.", f"{prefix}learner."))
        ]
        scheduled = [*(prefix + name for name in difference.scheduled), *outside]
        if difference.added or (old is None and not scheduled):
            raise setting.refusal(f"the run started with {old}, which left it out. Start the run with another number.")
        if not (scheduled or setting.holders):
            raise setting.refusal(_NOT_HELD)
        if difference.derived:
            raise setting.refusal(
                f"{difference.derived[0]} was worked out from it when the run started. Work that out from the"
                " Scheduled where it is used, or in a method settings_changed() of the component."
            )
        return [*setting.holders, *scheduled, *(prefix + name for name in difference.copies)]

    def _policy_with(self, unit: LearningUnit, setting: _Setting, value: Any) -> Policy:
        params = self.params.revalidated()
        set_setting(params, setting.path, _own_copy(value))
        with params.naming_settings(), blaming_users_code(), drawing_spare_weights():
            learner = params.learners()[self._path_of(unit)]
            return Policy(learner, params.env_params, unit.policy.spaces, unit.agent.context.num_envs)


def _own_copy(value: Any) -> Any:
    """The value in a form that the caller cannot change afterwards."""
    if isinstance(value, Parameters):
        return value.revalidated()
    if isinstance(value, np.generic | np.ndarray | torch.Tensor) and math.prod(value.shape) == 1:
        return value.item()
    return value
