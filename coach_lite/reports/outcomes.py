"""How a run ended, from its result.json or its failure.json."""

import json
import math
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ..errors import InputError
from .files import json_object, read_file
from .logged_runs import ESTIMATOR, HeldOut, StoredEstimate, StoredEstimates


class State(Enum):
    """Each value reads well after a count of runs."""

    FINISHED = "finished"
    STOPPED = "stopped early"
    UNEVALUATED = "finished without an evaluation"
    UNESTIMATED = "finished without an estimate"
    NOT_FINITE = "finished without a finite score"
    DIVERGED = "diverged"
    ERROR = "failed with an error"
    INTERRUPTED = "interrupted"
    UNFINISHED = "unfinished"


class Result(BaseModel):
    """result.json"""

    evaluation_return: float | None
    evaluation_episodes: int | None = None
    stopped_early: bool = False
    steps: int | None = None
    off_policy_evaluation: StoredEstimates | None = None


class Failure(BaseModel):
    """failure.json"""

    kind: Literal["diverged", "error", "interrupted"]
    cause: object
    """Text. It is not declared so, since an exception's message need not be valid Unicode."""
    steps: int


@dataclass(frozen=True)
class Outcome:
    state: State
    score: float | None = None
    """The final evaluation return, or its estimate. No value from the middle of training stands in for it."""
    episodes: int | None = None
    """How many episodes the score is the mean of."""
    steps: int | None = None
    cause: str = ""
    held_out: HeldOut | None = None
    """Only where the score is an estimate."""

    @property
    def finished(self) -> bool:
        return self.state in (State.FINISHED, State.STOPPED, State.UNEVALUATED, State.UNESTIMATED, State.NOT_FINITE)

    @property
    def failed(self) -> bool:
        return self.state in (State.NOT_FINITE, State.DIVERGED, State.ERROR)

    @property
    def unknown(self) -> bool:
        """Whether the run has neither a score nor a failure, so that it could rank anywhere."""
        return self.score is None and not self.failed


def read_outcome(directory: Path, is_estimated: bool) -> Outcome:
    if (directory / "result.json").exists():
        result = read_file(directory / "result.json", lambda path: Result.model_validate(json_object(path)))
        return _estimated(result) if is_estimated else _evaluated(result)
    if not (directory / "failure.json").exists():
        return Outcome(State.UNFINISHED)
    try:
        failure = read_file(
            directory / "failure.json", lambda path: Failure.model_validate(json.loads(path.read_bytes()))
        )
    except InputError as error:  # leaving the run out would flatter its method
        return Outcome(State.ERROR, cause=str(error))
    cause = str(failure.cause).encode(errors="backslashreplace").decode()
    return Outcome(State[failure.kind.upper()], steps=failure.steps, cause=cause)


def _evaluated(result: Result) -> Outcome:
    if result.evaluation_return is None:
        return Outcome(State.UNEVALUATED)
    if not math.isfinite(result.evaluation_return):
        return Outcome(State.NOT_FINITE)
    return Outcome(_scored_state(result), result.evaluation_return, result.evaluation_episodes, result.steps)


def _estimated(result: Result) -> Outcome:
    if (stored := result.off_policy_evaluation) is None:
        return Outcome(State.UNESTIMATED, cause="estimates need one Discrete action and held-out episodes")
    figure = stored.estimates.get(ESTIMATOR, StoredEstimate())
    if figure.value is None:
        return Outcome(State.UNESTIMATED, cause=figure.refused)
    interval = None if figure.low is None or figure.high is None else (figure.low, figure.high)
    held_out = HeldOut(interval, stored.logged.get("return"))
    return Outcome(_scored_state(result), figure.value, stored.episodes, result.steps, held_out=held_out)


def _scored_state(result: Result) -> State:
    return State.STOPPED if result.stopped_early else State.FINISHED
