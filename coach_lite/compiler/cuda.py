"""Fuses each recording's kernels with Inductor, and captures them as one CUDA graph."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from .recording import Recording, define_step


def compile_recordings(
    recordings: Mapping[str, Recording], say: Callable[[str], None]
) -> dict[str, Callable[[], None]]:
    say("Compiling and capturing CUDA graphs, which takes about half a minute the first time.")
    captured: dict[str, Callable[[], None]] = {}
    for name, recording in recordings.items():
        try:
            captured[name] = _Graph(recording, _fused(recording))
        except RuntimeError as error:
            say(f"The {name} step runs eagerly, which is slower, because {str(error).strip().splitlines()[0]}")
    return captured


def _fused(recording: Recording) -> Callable[..., Any]:
    import torch._inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Inductor's advice is not the user's to act on
        graph = make_fx(define_step(recording.source), tracing_mode="fake")(*recording.inputs)
        options = {"fallback_random": True, "compile_threads": 1, "reorder_for_locality": False}
        return torch._inductor.compile(graph, recording.inputs, options)  # type: ignore[arg-type]


class _Graph:
    def __init__(self, recording: Recording, function: Callable[..., Any]) -> None:
        self.inputs = recording.inputs  # the graph knows only their addresses
        device, step = self.inputs[0].device, recording.replaying(partial(function, *self.inputs))
        # Capture needs a real call first, whose writes and random draws are then undone.
        before = [(tensor, tensor.cpu()) for tensor in recording.written]
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device), torch.random.fork_rng([device]), torch.no_grad():
            try:
                step()
                with torch.cuda.graph(self.graph):
                    step()
            finally:
                for tensor, values in before:
                    tensor.copy_(values)

    def __call__(self) -> None:
        self.graph.replay()
