"""Sets the mode of layers for the length of one call, and leaves them as they were.

Between calls, `training` is the user's to set: a layer in training mode follows each call's mode, and a layer in eval
mode stays in it.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import cache
from typing import Any

import torch
from torch import nn

from ..torch_internals.modules import children_of
from .layers import BatchRenormLayer, Dropout, NoisyDenseLayer

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_RESHAPES = (nn.Flatten, nn.Unflatten)
_PLAIN_LAYERS = (nn.Linear, nn.ReLU, nn.Tanh, nn.Sigmoid, nn.ELU, nn.SELU, nn.LeakyReLU, nn.SiLU)


class Mode(Enum):
    """What a forward pass is for."""

    LEARN = auto()
    """Dropout, batch statistics and weight noise are on."""
    ACT = auto()
    """Only weight noise is on. Targets are computed this way too."""
    EVALUATE = auto()
    """Nothing is random."""


class NetworkPart(nn.Module):
    """A tower or a branch, which is called as a whole in one mode."""

    paused: tuple[nn.Module, ...] = ()
    """The layers that are in eval mode only because the whole network is. They still follow each call's mode."""

    def pause(self) -> None:
        """Put every layer in eval mode, for whoever calls the layers directly."""
        self.paused += tuple(layer for layer in self.modules() if layer.training)
        self.eval()

    def resume(self) -> None:
        """Undo `pause`. Layers that were in eval mode before it stay so."""
        if self.paused:
            pinned = _pinned(list(self.modules()), self.paused)
            self.train()
            for layer in pinned:
                layer.training = False
            del self.paused


def call_in_mode(module: nn.Module, mode: Mode, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with the layers of `module` in `mode`."""
    evaluating = mode is Mode.EVALUATE
    layers = _layers_with_modes(module, evaluating)
    if not layers:
        return function(*arguments)
    before = [layer.training for layer in layers]
    pinned = _pinned(layers, module.paused if isinstance(module, NetworkPart) else ())
    pinned += [layer for layer in layers if is_frozen_batch_norm(layer)]
    noisy = [layer for layer in layers if evaluating and isinstance(layer, NoisyDenseLayer) and layer.noisy]
    following = set(layers).difference(pinned)
    try:
        for layer in reversed(layers):  # a parent's own `train` method has the last word on its children
            _switch(layer, mode is Mode.LEARN and layer in following)
        for layer in pinned:
            _switch(layer, False)
        for layer in noisy:
            layer.noisy = False
        return function(*arguments)
    finally:
        for layer, training in zip(layers, before, strict=True):
            _switch(layer, training)
            if layer.training != training:  # its own `train` method disagrees
                layer.training = training
        for layer in noisy:
            layer.noisy = True


@contextmanager
def leaving_no_trace(module: nn.Module, device: torch.device) -> Iterator[None]:
    """For trial calls: afterwards, torch's random streams and the module's buffers are as they were."""
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []), ExitStack() as stack:
        for buffer in module.buffers():
            if 0 not in buffer.stride():  # an expanded buffer cannot be written to
                stack.callback(buffer.copy_, buffer.clone())
        yield


def _layers_with_modes(module: nn.Module, evaluating: bool) -> list[nn.Module]:
    """The layers that may read their mode, parents first. They are found anew each time, as users may swap them."""
    layers: list[nn.Module] = []
    pending: list[Any] = [module]
    for layer in pending:
        kind: type = type(layer)
        if _ignores_mode(kind, evaluating):
            pending += children_of(layer)
        elif layer is not None:
            layers += layer.modules()
    return layers


@cache
def _ignores_mode(kind: type, evaluating: bool) -> bool:
    if kind is NoisyDenseLayer:
        return not evaluating
    if kind.__module__.startswith("coach_lite."):
        return kind not in (Dropout, BatchRenormLayer)
    return kind in (*_CONTAINERS, *_RESHAPES, *_PLAIN_LAYERS)


def _pinned(layers: list[nn.Module], paused: Collection[nn.Module]) -> list[nn.Module]:
    """The layers that the user put in eval mode."""
    return [layer for layer in layers if not layer.training and layer not in paused]


def is_frozen_batch_norm(layer: nn.Module) -> bool:
    """Its statistics are as much a part of what it has learnt as its weights are."""
    return isinstance(layer, BATCH_NORMS) and layer.affine and not any(w.requires_grad for w in layer.parameters())


def _switch(layer: nn.Module, training: bool) -> None:
    if type(layer).train is not nn.Module.train:
        layer.train(training)
    elif layer.training != training:
        layer.training = training
