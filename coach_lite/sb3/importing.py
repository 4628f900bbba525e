"""Stores a model of Stable-Baselines3 as a run."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..acting.policy import Policy
from ..errors import InputError, import_extra
from ..parameters import as_json
from ..random_streams import drawing_spare_weights
from ..runs.callbacks import Callback
from ..runs.graph_manager import BasicRLGraphManager
from ..secrets.messages import redacting_errors
from ..secrets.settings import hidden
from ..storage.run_directory import PARAMETERS, RESULT, RUN, read_json
from .graph_manager import ImportedGraphManager


def from_stable_baselines3(model: Any, env: Any = None, *, out: str | Path | None = None) -> ImportedGraphManager:
    """Import a loaded PPO, MaskablePPO, A2C, DQN, SAC, TD3 or DDPG model, and return a preset that goes on training it.

    The policy is checked against the model, and stored as a run of no steps in `out`, which defaults to a folder
    under runs/. The preset names that folder in `imported_run`. The same import, made again, gets the same folder.

    `env` defaults to the model's own. It may be any environment that `train` takes, or a vector environment of
    Stable-Baselines3. `VecNormalize` and `VecFrameStack` are taken from that, or else from the model's.
    """
    import_extra("stable_baselines3", "sb3")
    from .conversion import convert

    with redacting_errors(), drawing_spare_weights():
        manager, policy = convert(model, env)
        manager.weights_digest = _digest(_as_bytes(policy))
        # A script that is run again must get the same folder, or it could not resume what it began.
        usual = Path("runs", str(manager.name), "import_" + _digest([json.dumps(hidden(as_json(manager))).encode()]))
    try:
        path = _store(manager, policy, usual if out is None else Path(out).expanduser())
    except InputError:
        if out is not None:
            raise
        path = _store(manager, policy, None)  # the usual folder is in use, or has been trained on
    return manager.override({"imported_run": str(path.resolve())})


def _store(manager: ImportedGraphManager, policy: Policy, out: Path | None) -> Path:
    """Write a run of no steps, unless `out` holds this very import already."""
    empty = manager.override({"schedule_params.improve_steps": 0, "schedule_params.final_evaluation_episodes": 0})
    is_stored = out is not None and _holds_import(out, manager.weights_digest)
    if out is not None and (out / RUN).exists() and not is_stored:
        raise InputError(f"{out} already holds a run of another policy. Choose another `out`, or leave that out.")
    options: dict[str, Any] = {"resume": is_stored, "accept_code_changes": is_stored, "callbacks": [_Loading(policy)]}
    return Path(BasicRLGraphManager.improve(empty, out, device="cpu", eager=True, quiet=True, **options)["path"])


def _holds_import(path: Path, digest: str | None) -> bool:
    is_untrained = (path / RESULT).exists() and not read_json(path / RESULT)["steps"]
    return is_untrained and read_json(path / PARAMETERS).get("weights_digest") == digest


def _as_bytes(policy: Policy) -> Iterator[bytes]:
    for value in policy.state_dict().values():
        if isinstance(value, torch.Tensor):
            yield value.contiguous().view(-1).view(torch.uint8).numpy().tobytes()


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:12]


class _Loading(Callback):
    """Gives a run its policy, and ends it before its heat-up."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def on_start(self, run: Any) -> None:
        run.trainer.policy.load_state_dict(self.policy.state_dict())
        run._training.stopped = True
