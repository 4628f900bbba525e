"""What a preset defines, and the Python way to run it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from ..acting.policy import Policy, describe_policies
from ..acting.trained_policies import any_policy
from ..acting.trained_policy import RunOrPolicy, TrainedPolicy, folder_of
from ..errors import InputError
from ..loop.role import SOLE
from ..loop.settings import RunParameters, SingleAgentParameters
from ..overrides import full_path, set_setting
from ..parameters import as_json, with_types
from ..provenance.fingerprint import UsersCode
from ..provenance.kept_script import refuse_training
from ..random_streams import Stream, drawing_spare_weights, stream
from ..references import blaming_users_code, reopen_file
from ..secrets.messages import redacting_errors
from ..secrets.settings import hidden
from ..spaces import Spaces
from ..storage.run_directory import check_unused
from ..units import EnvironmentSteps
from .callbacks import Callback, checked
from .given_environment import replace_level
from .launch import Launch
from .progress import ProgressDisplay
from .session import Session
from .tracking import trackers


class GraphManager(RunParameters):
    """What every kind of graph manager can do: change its settings, describe its networks, and train."""

    shortest_heatup: ClassVar[int] = 0
    """How far `train` may shorten the heat-up to fit a short run."""
    _preset: Path | None = PrivateAttr(None)

    def revalidated(self) -> Self:
        """A copy that is checked as a whole, and still knows its preset's file."""
        if self._preset:
            reopen_file(self._preset)
        with self.naming_settings():
            copy = super().revalidated()
        copy._preset = self._preset
        return copy

    def override(self, settings: dict[str, Any] | None = None, level: Any = None, steps: int | None = None) -> Self:
        """A copy with other `settings` by dotted path, another level, or another total of environment steps."""
        copy = self.revalidated()
        for path, value in (settings or {}).items():
            hidden(value if isinstance(value, str) else None, path.rpartition(".")[2])  # before an error can quote it
        with copy.naming_settings():
            if level is not None:
                replace_level(copy, level)
            paths = copy._change(settings or {})
            if steps is not None:
                if any(path.startswith("schedule_params.improve_steps") for path in paths):
                    raise InputError("--steps and schedule_params.improve_steps both set the length. Give only one.")
                heatup = copy.schedule_params.heatup_steps
                before = heatup.num_steps if isinstance(heatup, EnvironmentSteps) else 0
                if steps <= before:
                    fix = f"the heat-up of {before:,}. Give more, or lower schedule_params.heatup_steps"
                    raise InputError(f"{steps:,} steps leave nothing to train on{f' after {fix}' if before else ''}.")
                copy.schedule_params.improve_steps = EnvironmentSteps(num_steps=steps - before)
        return copy.revalidated()

    def _change(self, settings: dict[str, Any]) -> list[str]:
        """Returns the full paths. Evaluation's settings come last, since they start from those of training."""
        paths = []
        settings = self._with_batch_size_of_each_network(settings)
        for given in sorted(settings, key=lambda path: path.startswith("evaluation_env_params")):
            if given.startswith("evaluation_env_params.") and self.evaluation_env_params is None:
                self.evaluation_env_params = self.env_params.revalidated()
            paths.append(path := full_path(self, given))
            set_setting(self, path, with_types(settings[given]))
            for name, env in self.environments_by_setting().items():
                if path == f"{name}.num_envs" and env.is_instance() and env.num_envs != settings[given]:
                    reason = f"is {env.num_envs}, since an instance is never copied. For more, give its class."
                    raise env.error("num_envs", reason)
        return paths

    def _with_batch_size_of_each_network(self, settings: dict[str, Any]) -> dict[str, Any]:
        """All networks must agree on their batch size, so its bare name means that of each."""
        paths = [
            f"{path}.network_wrappers.{name}.batch_size"
            for path, learner in self.learners().items()
            for name in learner.network_wrappers
        ]
        expanded: dict[str, Any] = {}
        for given, value in settings.items():
            expanded |= dict.fromkeys(paths if given == "batch_size" and len(paths) > 1 else [given], value)
        return expanded

    def describe(self) -> str:
        """The network graph for the environment's spaces, with shapes and sizes."""
        params = self.revalidated()
        params.note_secrets()
        with (
            redacting_errors(),
            params.naming_settings(),
            blaming_users_code(),
            drawing_spare_weights(),
        ):
            return describe_policies(params.untrained_policies())

    def note_secrets(self) -> None:
        """Look for secrets in the settings and in the user's code, so that no later message shows one."""
        hidden(as_json(self))
        UsersCode(self, self._preset).files()

    def untrained_policies(self) -> dict[str, Policy]:
        """A new policy for each learning unit, by the unit's name."""
        raise NotImplementedError

    def improve(
        self,
        out: str | Path | None = None,
        seed: int | None = None,
        *,
        resume: bool = False,
        accept_code_changes: bool = False,
        start_from: RunOrPolicy | None = None,
        device: str = "auto",
        threads: int | None = None,
        eager: bool = False,
        callbacks: Sequence[Callback] = (),
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Train, and return the contents of result.json with the run directory under "path".

        `out` defaults to a new folder under runs/. `seed` defaults to 0, or to that of the run being resumed.
        `start_from` is another run, its policy or one of its checkpoints, whose weights this run begins with.
        `accept_code_changes` resumes although the training code has changed, and records that in run.json.
        """
        refuse_training()
        params, path = self.revalidated(), None if out is None else Path(out).expanduser()
        if path is not None:
            check_unused(path, resume)
        elif resume:
            raise InputError("resuming needs the run's directory. Give it with --out.")
        if seed is not None and seed < 0:
            raise InputError(f"the seed must be 0 or greater, but got {seed}.")
        if accept_code_changes and not resume:
            raise InputError("--accept-code-changes is for a run that is resumed. Add --resume, or leave it out.")
        listeners = [*([] if quiet else [ProgressDisplay()]), *checked(callbacks)]
        listeners += trackers(params.vis_params)
        if isinstance(start_from := any_policy(start_from), TrainedPolicy):
            start_from = start_from.saved_checkpoint()
        source = None if start_from is None else folder_of(start_from, "as start_from").resolve()
        launch = Launch(
            path, seed, resume, source, device, threads, eager, self._preset, listeners, accept_code_changes
        )
        with redacting_errors():
            session = Session(params, launch)
            return session.execute() | {"path": session.record.given_path}


class BasicRLGraphManager(GraphManager, SingleAgentParameters):
    """One agent in one kind of environment."""

    def spaces(self) -> Spaces:
        """The observation and action spaces, before any filter. The environment is made and closed to find them."""
        with self.env_params.build(stream(0, Stream.WEIGHTS), 1) as environments:
            return environments.spaces

    def untrained_policies(self) -> dict[str, Policy]:
        """A new policy for the environment's spaces."""
        return {SOLE: Policy(self.agent_params, self.env_params, self.spaces())}
