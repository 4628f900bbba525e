"""Makes steps fast: compiled libraries on the CPU, captured graphs on CUDA, and eager where neither is faithful."""

import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from . import cpu, cuda
from .python_state import PythonState, is_users
from .recording import Recording, UntraceableError, record

Step = Callable[[], None]


def record_faithfully(step: Step, modules: Sequence[nn.Module], device: torch.device) -> Recording:
    """Record `step`, or raise `UntraceableError` if replaying the recording would not do what calling it does."""
    state = PythonState(part for module in modules for part in module.modules())
    streams = random.getstate(), np.random.get_state()
    try:
        first, second = record(step, device), record(step, device)
    finally:
        changed = state.changes(undo=True)
        if pickle.dumps(streams) != pickle.dumps((random.getstate(), np.random.get_state())):
            changed.append("NumPy's or Python's random stream")
            random.setstate(streams[0])
            np.random.set_state(streams[1])
    if changed:
        raise UntraceableError(f"it changes {changed[0]} in Python")
    if first.source != second.source or not all(
        a.data_ptr() == b.data_ptr() or torch.equal(a, b) for a, b in zip(first.inputs, second.inputs, strict=True)
    ):
        raise UntraceableError("two calls ran different operations, so it depends on state outside its tensors")
    return first


class FrozenState:
    """Watches what compiled steps take for granted: users' Python state, and the addresses of the modules' tensors."""

    def __init__(self, modules: Sequence[nn.Module], say: Callable[[str], None]) -> None:
        self.state = PythonState(part for module in modules for part in module.modules() if is_users(part))
        tensors = (tensor for module in modules for tensor in (*module.parameters(), *module.buffers()))
        self.addresses, self.say = [(tensor, tensor.data_ptr()) for tensor in tensors], say

    def changed(self) -> bool:
        changes = [f"{name} changed in Python" for name in self.state.changes()]
        if any(tensor.data_ptr() != address for tensor, address in self.addresses):
            changes.append("a tensor has moved in memory")
        if changes:
            self.say(f"Running eagerly from now on, which is slower, because {changes[0]}.")
        return bool(changes)


def rehearse(steps: Mapping[str, Step], modules: Sequence[nn.Module], device: torch.device) -> None:
    """Run steps without effect, so that a mistake in one shows before training even when nothing is compiled."""
    for step in steps.values():
        with suppress(UntraceableError):
            record_faithfully(step, modules, device)


def compile_steps(
    steps: Mapping[str, Step], modules: Sequence[nn.Module], device: torch.device, say: Callable[[str], None]
) -> dict[str, Step]:
    """Fast versions of named steps, which use the tensors of `modules`. A step that stays eager is returned as is."""
    recordings = {}
    for name, step in steps.items():
        try:
            recordings[name] = record_faithfully(step, modules, device)
        except UntraceableError as reason:
            say(f"The {name} step runs eagerly, which is slower, because {reason}.")
    backend = cuda if device.type == "cuda" else cpu
    working = {name: recording for name, recording in recordings.items() if recording.written}
    return {**steps, **backend.compile_recordings(working, say)}
