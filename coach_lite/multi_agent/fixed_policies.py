"""Policies that do not learn: a random one, a user's function, and the policy of another run."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator

from ..acting.trained_policies import any_policy
from ..acting.trained_policy import TrainedPolicy
from ..data.recorder import uniform_rows
from ..environments.capabilities import describe
from ..environments.codec import decode_observation, encode_action
from ..environments.games.roster import Member
from ..environments.levels import blaming, find
from ..errors import InputError, RunError
from ..introspection import parameters_of
from ..parameters import Parameters, Reference
from ..spaces import MASK
from .players import Player, Table


class FixedPolicyParameters(Parameters):
    """The base of the policies that do not learn."""

    positional = True
    is_fixed_policy: ClassVar[bool] = True
    """Its code is part of what the run trains on, and not of the policies that it saves."""

    def player_for(self, table: Table, member: Member) -> Player:
        """A player for this agent of the table's group. It holds no lanes yet."""
        player: Player = self.build(table, member)
        return player

    def opponent_for(self, table: Table, member: Member, deterministic: bool) -> Player:
        """The same in an evaluation, whose other side leaves out its evaluation noise if `deterministic`."""
        return self.player_for(table, member)


class RandomPolicyParameters(FixedPolicyParameters):
    """Takes any legal action with equal probability."""

    path = "RandomPlayer"


class RandomPlayer(Player):
    def __init__(self, params: RandomPolicyParameters, table: Table, member: Member) -> None:
        super().__init__(table)
        if not member.spaces.actions.bounded.all():
            raise params.error("", f"needs actions with finite bounds, which the agent {member.name!r} lacks.")

    def choose(self, active: np.ndarray) -> None:
        step, actions = self.table.buffers.step, self.table.group.spaces.actions
        mask = step.observation[MASK][active] if MASK in step.observation else None
        generator: Any = np.random  # the global stream is the run's own here, and checkpoints hold it
        step.action[active] = uniform_rows(actions, mask, int(active.sum()), generator)


class ScriptedPolicyParameters(FixedPolicyParameters):
    """Lets a function choose the actions."""

    path = "ScriptedPlayer"

    function: Reference
    """Takes one observation and returns an action. If it has parameters `mask` or `agent`, it is given those too."""
    _found: Any = None

    def bound(self) -> Self:
        """A copy that keeps the function which its name means now, even where a run's kept code has the same name."""
        copy = self.model_copy()
        copy._found = self.found()
        return copy

    def found(self) -> Callable[..., Any]:
        """The function itself."""
        with blaming(self, "function", self.function):
            function: Callable[..., Any] = self._found or find(self.function)
        return function


class ScriptedPlayer(Player):
    def __init__(self, params: ScriptedPolicyParameters, table: Table, member: Member) -> None:
        super().__init__(table)
        self._member, self._name = member, params.function.rpartition(":")[2]
        self._function = params.found()
        with blaming(params, "function", params.function):
            self._keywords = parameters_of(self._function).keys() & {"mask", "agent"}
        actions = member.spaces.actions
        self._first_options = np.cumsum([0, *actions.choices[:-1]])

    def choose(self, active: np.ndarray) -> None:
        step = self.table.buffers.step
        for lane in np.flatnonzero(active).tolist():
            try:
                step.action[lane] = self._answer({key: rows[lane] for key, rows in step.observation.items()})
            except Exception as error:
                raise RunError(
                    f"the script {self._name} of the agent {self._member.name!r}: {describe(error)}"
                ) from error

    def _answer(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        spaces = self._member.spaces
        observation, mask = decode_observation(spaces, rows), rows[MASK].astype(np.int8) if spaces.masked else None
        if self._member.mask_source == "observation":
            observation[MASK] = mask
        offered = {"mask": mask, "agent": self._member.id}
        action = self._function(observation, **{name: offered[name] for name in self._keywords})
        row = encode_action(spaces, action)
        if spaces.masked and not rows[MASK][self._first_options + row[spaces.actions.dimensions :].astype(int)].all():
            raise InputError(f"it chose {action!r:.80}, which the action mask forbids.")
        return row


def _path_as_text(given: Any) -> Any:
    """A resume may come from another working directory."""
    return Path(given).expanduser().absolute().as_posix() if isinstance(given, str | PathLike) else given


class SavedPolicyParameters(FixedPolicyParameters):
    """The policy of another run."""

    path = "coach_lite.deployment.saved_player:SavedPlayer"

    run: Annotated[str, BeforeValidator(_path_as_text)]
    """The run's folder."""
    checkpoint: str = "last"
    """Either "last", "best", or the name of a folder in its checkpoints."""
    agent: str | None = None
    """Whose policy it is in that run. None is the agent of the same name, or else the run's only policy."""
    deterministic: bool | None = None
    """True takes the best action, and False explores. None explores, except as the opponent in an evaluation."""
    preset: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    """The preset's file, which a run with custom components needs."""

    def opponent_for(self, table: Table, member: Member, deterministic: bool) -> Player:
        """Unless it is told otherwise, it acts as the other side does, so that a run is even with itself."""
        player: Player = self.build(table, member, deterministic if self.deterministic is None else None)
        return player


def as_fixed_policy(given: Any) -> Any:
    """What a short form stands for: "random", a function or its `module:Name`, a run's folder, or a trained policy."""
    if isinstance(given := any_policy(given), TrainedPolicy):
        checkpoint = given.saved_checkpoint()
        return SavedPolicyParameters(run=checkpoint.parents[1], checkpoint=checkpoint.name)  # type: ignore[arg-type]
    if isinstance(given, str) and given == "random":
        return RandomPolicyParameters()
    if isinstance(given, str | PathLike) and (":" not in str(given) or Path(given).expanduser().is_dir()):
        return SavedPolicyParameters(run=given)  # type: ignore[arg-type]
    if isinstance(given, type) and issubclass(given, Parameters):
        raise InputError(f"{given.__name__} is a class. Give an instance: {given.__name__}().")
    return ScriptedPolicyParameters(function=given) if isinstance(given, str) or callable(given) else given


FixedPolicy = Annotated[FixedPolicyParameters, BeforeValidator(as_fixed_policy)]
