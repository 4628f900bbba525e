"""Holds a compiled program against its recording before it is used, since a compiler can be wrong."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..tensor_trees import tensors_in
from ..torch_internals.operators import ASSERT_ON_DEVICE, OperatorMode, storage_of
from .recording import Recording, Step, define_step
from .undo import SMALL, Region, UndoLog, random_state, same_draws_afterwards, targets_of

aten = torch.ops.aten
Indices = list[Tensor | None]

_MOST_ENTRIES = 2**15
_TRIALS = 3  # rounding can tip an argmax or a threshold in one trial, but a wrong program fails them all
# In bytes, for the trials after a failed one. Adam's moments for a wide network are larger than `SMALL`, and while
# they are zero, Adam turns the rounding error of a gradient near zero into a step of its own.
_LARGEST_STIRRED = 2**27
# Among a million ReLUs rounding tips some in every trial, and each changes a few gradients noticeably. So the trials
# after a failed one also accept a large region whose error is at most this share of its change, both as lengths.
_MOST_ERROR_OVERALL = 0.02


def agrees(program: Step, recording: Recording) -> bool:
    """Whether the program does what the recording does. The inputs must be those of a real call, and are kept."""
    generator = torch.Generator().manual_seed(0)
    for trial in range(_TRIALS):
        agreed = None
        if ASSERT_ON_DEVICE not in recording.source:  # a GPU does not recover from a value that is out of range
            with suppress(Exception), _stirred(recording, generator, _LARGEST_STIRRED if trial else SMALL):
                agreed = _trial(program, recording, bool(trial))
        if agreed is None:
            with suppress(Exception):  # if the error is the step's own, it will recur eagerly
                agreed = _trial(program, recording, bool(trial), undefined_counts=True)
        if agreed:
            return True
    return False


def run_without_effect(program: Step, recording: Recording) -> None:
    _trial(program, recording)


@torch.no_grad()
def _trial(program: Step, recording: Recording, is_repeat: bool = False, undefined_counts: bool = False) -> bool | None:
    """Whether both give the same, or None if the recording's own results are not finite and so say little."""
    device = recording.inputs[0].device
    reference = recording.replaying(partial(define_step(recording.source), *recording.inputs))
    saving = _SavingWrites(recording)
    log = saving.log
    try:
        with same_draws_afterwards(device):
            saving.run(reference)
            expected_stream = random_state(device)
        saving.blank_contested_entries()
        samples = [_sample(region) for region in log.regions]
        log.undo()
        with same_draws_afterwards(device):
            program()
            found_stream = random_state(device)
        saving.blank_contested_entries()
        if not undefined_counts and any(_became_undefined(before, after) for _, before, after in samples):
            return None
        # Fused half-precision operations round once where eager ones round at every step.
        is_rough = "float16" in f"{recording.source}{recording.signature}"
        results = (
            (before, expected, region.read().flatten()[part])
            for region, (part, before, expected) in zip(log.regions, samples, strict=True)
        )
        return torch.equal(expected_stream, found_stream) and all(
            _close(*result, is_rough) or (is_repeat and _close_overall(*result)) for result in results
        )
    finally:
        log.undo()
        log.regions.clear()


def _sample(region: Region) -> tuple[Any, Tensor, Tensor]:
    """Which entries to compare, and what they held before and hold now.

    Of a large region, such as all weights, they are an even spread of those that changed and of all.
    """
    before, after = region.before.flatten(), region.read().flatten()
    if len(after) <= _MOST_ENTRIES:
        return slice(None), before, after.clone()
    pieces = zip(before.split(_MOST_ENTRIES), after.split(_MOST_ENTRIES), strict=True)
    stride = len(after) // _MOST_ENTRIES | 1
    parts = [torch.arange(0, len(after), stride, device=after.device)]
    for number, (old, new) in enumerate(pieces):
        parts.append((old != new).nonzero().flatten()[::stride] + number * _MOST_ENTRIES)
    part = torch.cat(parts)
    return part, before[part], after[part]


def _became_undefined(before: Tensor, after: Tensor) -> bool:
    return bool((after.isnan() & ~before.isnan()).any())


def _close(before: Tensor, expected: Tensor, found: Tensor, is_rough: bool) -> bool:
    """Errors are measured against what the step changed, since one update moves a weight very little."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(expected, found)
    change = (expected - before).abs().nan_to_num(posinf=0)
    of_own_change, of_typical_change = (0.1, 0.2) if is_rough else (0.01, 0.001)
    rounding = 1e-5 if expected.itemsize > 2 else 2 * torch.finfo(expected.dtype).eps
    allowed = of_own_change * change + of_typical_change * change.float().square().mean().sqrt()
    allowed += rounding * expected.abs().nan_to_num(posinf=0)
    same = (expected == found) | (expected.isnan() & found.isnan())
    return bool((same | ((expected - found).abs() <= allowed)).all())


def _close_overall(before: Tensor, expected: Tensor, found: Tensor) -> bool:
    if len(expected) <= _MOST_ENTRIES or not expected.is_floating_point():
        return False
    return bool((found - expected).norm() < _MOST_ERROR_OVERALL * (expected - before).norm())


@contextmanager
def _stirred(recording: Recording, generator: torch.Generator, most_bytes: int) -> Iterator[None]:
    """Make zeros and equal values differ for a while. A step that mixes up two empty buffers would else look right.

    The new values are small and positive, and others only shrink, so most stay valid as variances or probabilities.
    """
    log, written = UndoLog(), set(map(storage_of, recording.written))
    try:
        for tensor in recording.inputs:
            is_small = tensor.is_floating_point() and tensor.nbytes <= most_bytes
            if is_small and (storage_of(tensor) in written or not tensor.any()):
                log.save(tensor)
                noise = torch.rand(tensor.shape, generator=generator, device="cpu").to(tensor)
                tensor.copy_(torch.where(tensor.abs() < 1e-8, 0.01 * noise, tensor * (1 - 0.1 * noise)))
        yield
    finally:
        log.undo()


class _SavingWrites(OperatorMode):
    """Saves all that the recording overwrites, and so all that the program should."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.log = UndoLog()
        self.written = {storage_of(tensor): tensor for tensor in recording.written}
        self.rounded: set[int] = set()
        """Storages whose values depend on rounding. As indices, they might send the program to other rows."""
        self.contested: list[tuple[Tensor, Indices]] = []
        """The entries to which a single call gave several values, as a memory does where it discards rows."""

    def run(self, step: Step) -> None:
        with self:
            step()

    def blank_contested_entries(self) -> None:
        """torch leaves open which of their values they keep, and on a GPU that differs from kernel to kernel."""
        for target, indices in self.contested:
            aten.index_put_(target, indices, target.new_zeros(()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for target in targets_of(func, args, kwargs):
            if (whole := self.written.get(storage_of(target))) is None:
                continue
            if func is aten.index_put_.default:
                self._note_indexed_write(whole, *args, **kwargs)
            self.log.save_target(whole, target, func, args)
        is_rounded = any(map(self._is_rounded, tensors_in(args)))
        result = func(*args, **kwargs)
        for tensor in tensors_in(result):
            (self.rounded.add if is_rounded else self.rounded.discard)(storage_of(tensor))
        return result

    def _note_indexed_write(
        self, whole: Tensor, target: Tensor, indices: Indices, values: Tensor, accumulate: bool = False
    ) -> None:
        if any(map(self._is_rounded, tensors_in(indices))):
            self.log.save(whole)
        if not accumulate and values.numel() > 1 and (repeated := _repeated(indices)):
            self.contested.append((target, repeated))

    def _is_rounded(self, tensor: Tensor) -> bool:
        return tensor.is_floating_point() or storage_of(tensor) in self.rounded


def _repeated(indices: Indices) -> Indices:
    """The indices of the entries that these name more than once, or an empty list if there are none."""
    given = tensors_in(indices)
    if any(index.dtype in (torch.bool, torch.uint8) or not index.numel() for index in given):
        return []
    places = torch.stack([index.flatten() for index in torch.broadcast_tensors(*given)])
    places, counts = places.unique(dim=1, return_counts=True)
    if counts.max() == 1:
        return []
    along_each_axis = iter(places[:, counts > 1])
    return [None if index is None else next(along_each_axis) for index in indices]
