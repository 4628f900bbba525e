"""Opens a run directory as data. Whatever code it needs must come from the user, through a preset."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import torch

from ..environments.codec import spaces_from_json
from ..errors import InputError
from ..loading import blaming_users_code, resolve
from ..parameters import TAG, Parameters
from ..training.checkpoints import CheckpointFolder
from ..training.experience import dataset_of
from ..training.graph_manager import BasicRLGraphManager
from ..training.policy import Policy
from ..training.random_streams import Stream, apart, stream
from ..training.run_directory import PARAMETERS, RUN, read_facts, read_json
from .presets import load_preset

Preset = str | Path | BasicRLGraphManager | None
_HARMLESS = re.compile(r"(coach_lite\.environments\.tasks\.[a-z]\w*|gymnasium\.wrappers(\.[a-z]\w*)?):[A-Z]\w*")


class SavedRun:
    def __init__(self, path: str | Path, checkpoint: str, preset: Preset) -> None:
        self.path = Path(path)
        self.facts = read_facts(self.path)
        self._stored = read_json(self.path / PARAMETERS)
        self._vouched: set[str] = set()
        if preset is not None:
            manager = preset if isinstance(preset, BasicRLGraphManager) else load_preset(preset)
            self._vouched = set(_import_strings(json.loads(manager.model_dump_json())))
        try:
            self.params = BasicRLGraphManager.from_stored(self._stored)
        except InputError as error:
            if tags := [
                text for key, text in _texts(self._stored) if key == TAG and ":" in text and text in str(error)
            ]:
                raise self._needs_preset(f"the class {tags[0]!r}") from error
            fix = "If a later version of coach_lite wrote it, upgrade."
            raise InputError(f"cannot use {self.path / PARAMETERS}: {error}\n{fix}") from error
        if dataset_of(self.params.agent_params):  # a policy needs no data, so what the run names is never opened
            self.params.agent_params.memory.load_memory_from_file_path = None  # type: ignore[attr-defined]
        self.require_trust(self.params.agent_params)
        self.checkpoint = CheckpointFolder(self.path).choose(checkpoint)

    def require_trust(self, params: Parameters, given: Any = None) -> None:
        """Refuse the code that the stored settings name in `params`, unless the preset or `given` names it too."""
        unvouched = set(_import_strings(self._stored)) - self._vouched - set(_import_strings(given))
        for name in _import_strings(json.loads(params.model_dump_json())):
            if name in unvouched and not _is_harmless(name):
                raise self._needs_preset(repr(name), " If the run was given it by --level or --set, give that again.")

    def _needs_preset(self, what: str, more: str = "") -> InputError:
        copy = f" The run's own copy is {self.path / str(self.facts['preset'])}." if self.facts.get("preset") else ""
        return InputError(
            f"{self.path} uses {what}, and opening a run executes none of its code. If you trust the preset that"
            f" names it, give that with --preset FILE, or preset= in Python.{copy}{more}"
        )

    def policy(self) -> Policy:
        """The checkpoint's policy, on the CPU. It needs no environment."""
        params = self.params
        try:
            spaces = spaces_from_json(self.facts["spaces"])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the spaces in {self.path / RUN} are damaged. Restore the file.") from error
        with params.naming_settings(), blaming_users_code(), apart(stream(0, Stream.WEIGHTS), torch.device("cpu")):
            policy = Policy(params.agent_params, params.env_params, spaces)
        self.checkpoint.load_policy(policy)
        return policy.requires_grad_(False)


def _import_strings(tree: Any) -> Iterator[str]:
    """Every text that could name code. All such names have a colon, in whichever setting they stand."""
    return (text for key, text in _texts(tree) if ":" in text and not (key == TAG and _is_loaded_class(text)))


def _is_loaded_class(tag: str) -> bool:
    try:
        return bool(Parameters.subclass(tag))
    except InputError:
        return False


def _texts(tree: Any, key: Any = None) -> Iterator[tuple[Any, str]]:
    if isinstance(tree, str):
        yield key, tree
    elif isinstance(tree, dict | list | tuple):
        for name, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _texts(item, name)


def _is_harmless(name: str) -> bool:
    """Whether it is a bundled task, or one of Gymnasium's own wrappers other than those that write files."""
    if not _HARMLESS.fullmatch(name):
        return False
    found = resolve(name)
    return isinstance(found, type) and issubclass(found, gymnasium.Env) and not found.__module__.endswith("rendering")
