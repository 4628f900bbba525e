"""The short way to train. It is a thin layer over `override` and `improve`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..acting.trained_policies import TrainedPolicies
from ..acting.trained_policy import TrainedPolicy
from ..agents.settings import AgentParameters
from ..deployment.restored_policy import restored_policy, trained_policy
from ..errors import InputError, RunError
from ..parameters import is_number
from ..runs.callbacks import Callback, checked
from ..runs.failures import RunInterruptedError
from ..runs.graph_manager import GraphManager
from ..runs.progress import Notices
from ..secrets.messages import redacted
from ..storage.checkpoints import CheckpointFolder
from ..storage.policy_facts import read_policy_facts
from ..storage.run_directory import PARAMETERS, RUN, read_facts, read_json
from .adaptation import on_environment, with_length

_KEYWORDS = {
    "--out": "out=",
    "--resume": "resume=True",
    "--steps": "steps=",
    "--seed": "seed=",
    "--from": "start_from=",
    "--level": "env=",
    "--device": "device=",
    "--threads": "threads=",
    "--eager": "eager=True",
    "--accept-code-changes": "accept_code_changes=True",
}


def train(
    preset: str | Path | GraphManager | AgentParameters,
    env: Any = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    callbacks: Sequence[Callback] | Callback | None = None,
    eager: bool = False,
    device: str = "auto",
    threads: int | None = None,
    resume: bool = False,
    accept_code_changes: bool = False,
    start_from: Any = None,
    quiet: bool = False,
    settings: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> TrainedPolicy | Any:
    """Train, and return the policy. Its `path` is the run directory, and its `result` the contents of result.json.

    `preset` is a shipped preset's name, a file, a graph manager or agent parameters, and is left as it is. `env` takes
    the place of its environment: an id, a class, a function, an instance or a vector environment.

    `steps` is the total, heat-up included. `out` defaults to a new folder under runs/, and `resume` continues the run
    in it. `start_from` is a policy, a run or a checkpoint whose weights this run begins with.

    Any other keyword changes the setting whose path ends with it, as in `discount=0.98`. Two underscores stand for a
    dot, as in `main__learning_rate=1e-3`. `settings` takes dotted paths as they are.

    A run with several agents returns `TrainedPolicies`, a mapping from each agent's name to its policy.

    Ctrl-C, or a notebook's stop button, saves the run and then raises `KeyboardInterrupt`.
    """
    folder = Path.cwd()  # an environment may change the working directory
    listeners = checked(() if callbacks is None else callbacks)
    with _advice_in_python():
        changes = _merged(settings, keywords)
        if env is not None and changes.keys() & {"level", "env_params.level", "env_params"}:
            raise InputError("the environment is given twice: as the second argument, and as a setting. Give it once.")
        stored = _stored_settings(out, resume)
        manager, notes = with_length(on_environment(preset, env), changes, _whole("steps", steps), stored)
        escort = _Escort([] if quiet else notes)
        try:
            result = manager.improve(
                out,
                _whole("seed", seed),
                resume=resume,
                accept_code_changes=accept_code_changes,
                start_from=start_from,
                device=str(device),
                threads=_whole("threads", threads),
                eager=eager,
                callbacks=[escort, *listeners],
                quiet=quiet,
            )
        except RunInterruptedError as error:
            if error.is_ctrl_c:
                raise KeyboardInterrupt(escort.after_interruption()) from None
            raise
    path = folder / result["path"]
    checkpoint, facts = CheckpointFolder(path).choose("last"), read_facts(path)

    def load(agent: str | None) -> TrainedPolicy:
        policy = trained_policy(restored_policy(manager, path, facts, checkpoint, agent), path, checkpoint)
        policy.preset = manager
        return policy

    agents = [agent for unit in read_policy_facts(path, facts).values() for agent in unit.spaces.agents]
    return TrainedPolicies(agents, load) if agents else load(None)


class _Escort(Callback):
    """Says how the preset was adapted, and learns where the run is."""

    def __init__(self, notes: list[str]) -> None:
        self.notes = notes

    def on_start(self, run: Any) -> None:
        self.run = run
        for note in self.notes:
            Notices().on_message(note)

    def after_interruption(self) -> str:
        path = repr(self.run.record.given_path.as_posix())
        return redacted(
            f"The run stopped at step {self.run.steps:,} and saved. cl.load_policy({path}) gives the policy so far."
            f" To continue, make the same call with out={path}, resume=True."
        )


@contextmanager
def _advice_in_python() -> Iterator[None]:
    """The layers below advise in the words of the command line, so an error gets the keywords for those."""
    try:
        yield
    except Exception as error:
        advice = str(error) if isinstance(error, InputError | RunError) else ""
        mentioned = re.findall(r"--[a-z-]+", "\n".join([advice, *getattr(error, "__notes__", ())]))
        if pairs := [f"{option} as {keyword}" for option, keyword in _KEYWORDS.items() if option in mentioned]:
            error.add_note(f"In cl.train, write {' and '.join(pairs)}")
        raise


def _merged(settings: Mapping[str, Any] | None, keywords: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise InputError("settings must be a dict of values by path, such as {'main.learning_rate': 1e-3}.")
    changes = dict(settings or {})
    for keyword, value in keywords.items():
        path = keyword if "." in keyword else keyword.replace("__", ".")
        if path in changes:
            raise InputError(f"{path} is given twice. Give it once.")
        changes[path] = value
    return changes


def _whole(name: str, number: Any) -> int | None:
    """1e5 is a common way to write a number of steps."""
    if number is None:
        return None
    if not is_number(number) or number % 1:
        raise InputError(f"{name} must be a whole number, but got {number!r}.")
    return int(number)


def _stored_settings(out: str | Path | None, resume: bool) -> dict[str, Any] | None:
    """The settings of the run that is being continued, if there is one."""
    if out is None:
        return None
    path = Path(out).expanduser()
    if (path / RUN).exists() and not resume:
        raise InputError(
            f"{path} already holds a run, which is never overwritten. Add resume=True to continue it, or to get its"
            " policy if it is finished. To train afresh, choose another `out`, or leave that out."
        )
    return read_json(path / PARAMETERS) if resume and (path / PARAMETERS).exists() else None
