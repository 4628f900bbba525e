"""Resumes a run from its folder alone."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..acting.trained_policy import RunOrPolicy, folder_of
from ..errors import InputError
from ..provenance.fingerprint import TRAINING, UsersCode
from ..references import FILE_MODULE_PREFIX
from ..secrets.messages import redacting_errors
from ..secrets.settings import filled_from_environment
from ..storage.checkpoints import CheckpointFolder
from ..storage.resume_checks import PLATFORM
from ..storage.run_directory import PARAMETERS, RUN
from ..storage.stored_run import StoredRun, texts_in
from .callbacks import Callback
from .graph_manager import GraphManager
from .presets import load_preset


def resume(
    run: RunOrPolicy,
    steps: int | None = None,
    *,
    level: Any = None,
    settings: dict[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    eager: bool | None = None,
    accept_code_changes: bool = False,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Continue a run with its own settings, options and code. This executes the source files that the run has kept.

    `steps` extends it. `level` gives the environment again, if that was an object such as an instance or a lambda.
    `settings` gives a secret or an argument again, or changes one of the settings that a resume may change.
    """
    given = {"device": device, "threads": threads, "eager": eager}
    with reopened(folder_of(run), settings, level, steps, given, quiet) as (manager, launch):
        return manager.improve(**launch, accept_code_changes=accept_code_changes, callbacks=callbacks, quiet=quiet)


@contextmanager
def reopened(
    path: Path,
    settings: dict[str, Any] | None,
    level: Any,
    steps: int | None,
    given: dict[str, Any],
    quiet: bool = False,
) -> Iterator[tuple[GraphManager, dict[str, Any]]]:
    """The run's graph manager, and the arguments of `improve` that continue it, except where others are `given`."""
    if not ((path / RUN).is_file() and (path / PARAMETERS).is_file()):
        raise InputError(f"{path} holds no run to resume. To start one there, name a preset.")
    stored = StoredRun(path)
    launch = _launch(stored) | {name: value for name, value in given.items() if value is not None}
    if not isinstance(level, str | None):  # it comes with its own code, which is then what runs and is compared
        with redacting_errors():
            manager = _with_present_code(stored).override(settings, level, steps)
            stored.require_whole(manager)
            yield manager, launch
        return
    kept = stored.open_kept_code()
    with redacting_errors(), stored.own_code():
        if stored.index.files and not (kept.is_shipped or quiet):
            print(f"Executing the code that {path} has kept: {', '.join(stored.index.files)}.", file=sys.stderr)
        manager = _manager(stored, quiet)
        manager._preset = kept.preset
        if manager.lacks_objects() and kept.preset:
            manager.take_objects(load_preset(kept.preset))
        manager = manager.override(settings, level, steps)
        stored.require_whole(manager)
        stored.require_secrets_in_code(UsersCode(manager, kept.preset).reach(TRAINING).secrets())
        yield manager, launch


def _manager(stored: StoredRun, quiet: bool) -> GraphManager:
    assert stored.kept
    has_custom_code = any((stored.index.fingerprint or {}).values())
    try:
        if has_custom_code or not stored.kept.is_shipped:  # a user's preset may also register or configure something
            stored.execute_kept_code()
    except InputError as error:
        if has_custom_code:
            raise
        if any(text.startswith(FILE_MODULE_PREFIX) for _, text in texts_in(stored.tree)):  # as in format 1
            raise _needs_preset(stored, error) from error
        if not quiet:
            print(f"The kept preset no longer loads, so only the stored settings are used: {error}", file=sys.stderr)
    return _from_settings(stored)


def _with_present_code(stored: StoredRun) -> GraphManager:
    manager = _from_settings(stored)
    manager._preset = stored.loaded_preset()
    return manager


def _from_settings(stored: StoredRun) -> GraphManager:
    stored.import_classes()
    try:
        return GraphManager.from_stored(filled_from_environment(stored.tree, trusted=True))
    except InputError as error:
        raise _needs_preset(stored, error) from error


def _needs_preset(stored: StoredRun, cause: InputError) -> InputError:
    return InputError(
        f"cannot resume {stored.path} from its folder alone: {cause}\n"
        "Name its preset, or in Python call improve(resume=True) on its graph manager."
    )


def _launch(stored: StoredRun) -> dict[str, Any]:
    folder = CheckpointFolder(stored.path)
    checkpoint = folder.newest_first("step")
    options = stored.facts.get("options")
    if not isinstance(options, dict):  # format 1 says only how it ran
        sound = folder.newest_sound(lambda _: None)
        platform = sound.notes[PLATFORM] if sound else stored.facts
        options = {"device": platform["device"], "eager": platform.get("execution") == "eager"}
    launch = {name: options[name] for name in ("device", "threads", "eager") if name in options}
    start_from = None if checkpoint else stored.facts.get("start_from")
    return launch | {"out": stored.path, "resume": True, "start_from": start_from}
