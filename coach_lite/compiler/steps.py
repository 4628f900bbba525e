"""Makes steps fast: compiled libraries on the CPU, captured graphs on CUDA, and eager where neither is faithful."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import nn

from . import cpu, cuda
from .python_state import PythonState
from .recording import Recording, UntraceableError, record

Step = Callable[[], None]


def record_faithfully(step: Step, modules: Sequence[nn.Module], device: torch.device) -> Recording:
    """Record `step`, or raise `UntraceableError` if replaying the recording would not do what calling it does."""
    state = PythonState(part for module in modules for part in module.modules())
    try:
        first, second = record(step, device), record(step, device)
    finally:
        changed = state.undo_changes()
    if changed:
        raise UntraceableError(f"it changes {changed[0]} in Python")
    if first.source != second.source or not all(
        a.data_ptr() == b.data_ptr() or torch.equal(a, b) for a, b in zip(first.inputs, second.inputs, strict=True)
    ):
        raise UntraceableError("two calls ran different operations, so it depends on state outside its tensors")
    return first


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
    return {**steps, **backend.compile_recordings(recordings, say)}
