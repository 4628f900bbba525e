"""Runs a step once, writes down its tensor operations, and takes its writes back.

This takes milliseconds, and needs none of the compiler's imports.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from ..tensor_trees import map_tensors, tensors_in
from ..torch_internals.operators import ASSERT_ON_DEVICE, OperatorMode, is_mutable, missing_name, storage_of
from .argument_checks import Check, rule_for
from .draws import drawn_ahead, may_draw, reads_no_values
from .functions import FunctionGuard
from .origins import users_may_catch_errors, users_running_line
from .recording import Recording, Step, UntraceableError
from .undo import UndoLog, random_state, same_draws_afterwards, targets_of

aten = torch.ops.aten
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)


def record_operations(step: Step, device: torch.device, needs_checks: Callable[[], bool]) -> Recording:
    """Record `step`, leaving every tensor and torch's random streams as they were.

    Operators keep their checks of values wherever `needs_checks` says so.
    """
    if name := missing_name():
        raise UntraceableError(f"this version of torch has no {name}, which recording needs")
    recorder = _Recorder(device, needs_checks)
    try:
        with (
            same_draws_afterwards(device),
            torch.autograd.set_multithreading_enabled(False),  # on CUDA, gradient hooks would run out of sight
        ):
            with FunctionGuard(recorder.refuse, recorder.defer), recorder:
                step()
            recorder.refuse_a_moved_generator()
    except Exception:
        if not recorder.refusal:
            raise
    finally:
        recorder.log.undo()
        recorder.log.regions.clear()  # the recorder itself waits for the garbage collector
    if recorder.refusal:  # also if the step has caught the error
        raise UntraceableError(recorder.refusal)
    return recorder.finish()


class _Recorder(OperatorMode):
    def __init__(self, device: torch.device, needs_checks: Callable[[], bool]) -> None:
        super().__init__()
        self.device, self.needs_checks = device, needs_checks
        self.recording, self.log = Recording(), UndoLog()
        self.refusal = ""
        self.operators_error: Exception | None = None
        self.lines: list[str] = []
        # Only weak references to results are held, so that recording needs no more memory than the step.
        self.names = WeakIdKeyDictionary()
        self.temporary: dict[int, StorageWeakRef] = {}
        self.positions: dict[tuple[int, torch.dtype], int] = {}
        self.lasting: dict[int, Tensor] = {}
        """The input that spans each storage which the step did not make."""
        self.written: set[int] = set()
        self.borrowed: set[int] = set()
        """Copies that stand for tensors in NumPy's memory."""
        self.draws_ahead = True
        self.is_paused = False
        self.deferred: list[Check] = []
        self.stream = self._stream_now()
        """The state of torch's generator after the latest draw."""

    def refuse(self, reason: str) -> NoReturn:
        line = users_running_line()
        self.refusal = self.refusal or (f"{reason}, in {line}" if line else reason)
        raise UntraceableError(self.refusal)

    def refuse_a_moved_generator(self) -> None:
        """A replay only ever draws the next numbers."""
        if not self._is_stream(self._stream_now()):
            self.refuse("it seeds or rewinds torch's generator, as checkpointing does around dropout")

    def _stream_now(self) -> Tensor:
        with self._unrecorded():
            return random_state(self.device)

    def _is_stream(self, state: Tensor) -> bool:
        with self._unrecorded():
            return torch.equal(state, self.stream)

    def defer(self, check: Check) -> bool:
        """Record a check that Python was about to make, and say whether it holds now."""
        self._refuse_a_caught(check)
        self.deferred.append(check)
        with self._unrecorded():
            return bool(check.holds.all())

    @contextmanager
    def _unrecorded(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False

    def finish(self) -> Recording:
        recording = self.recording
        arguments = ", ".join(f"input{index}" for index in range(len(recording.inputs)))
        recording.source = "\n    ".join([f"def step({arguments}):", *self.lines, "return ()"])
        recording.written = [tensor for tensor in recording.inputs if storage_of(tensor) in self.written]
        for target, other in itertools.product(recording.written, recording.inputs):
            if target is not other and _overlap(target, other):
                self.refuse("it writes to memory that it also uses through a tensor of another type or storage")
        return recording

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._record(func, args, kwargs or {})
        except Exception as error:
            if error is self.operators_error or self.refusal:
                raise
            self.refuse(f"{func} could not be recorded: {error!r}")

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        """An error here is the step's own. Any other is the recorder's, and must not stop the run."""
        try:
            return func(*args, **kwargs)
        except Exception as error:
            self.operators_error = error
            raise

    def _record(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.is_paused or func.namespace == "profiler":  # torch.optim names its steps for the profiler
            return self._call(func, args, kwargs)
        while self.deferred:  # only within an operator's call can the recorder make tensors of its own unseen
            self._add_check(self.deferred.pop())
        self._refuse_what_cannot_be_replayed(func, args)
        if func is aten.lift_fresh.default:
            return self._literal(args[0])
        arguments = [*map(self._text, self._checked(func, args))]
        arguments += [f"{key}={self._text(value)}" for key, value in kwargs.items()]
        self._save_targets(func, args, kwargs)
        if may_draw(func):
            return self._draw(func, args, kwargs, arguments)
        return self._add_line(func, arguments, self._call(func, args, kwargs))

    def _add_line(self, operator: Any, arguments: list[str], result: Any) -> Any:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {operator}({', '.join(arguments)})")
        several = isinstance(result, Sequence)
        for index, tensor in enumerate(result if several else [result]):
            if isinstance(tensor, Tensor):
                self.names[tensor] = f"{name}[{index}]" if several else name
                if storage_of(tensor) not in self.lasting:
                    self.temporary[storage_of(tensor)] = StorageWeakRef(tensor.untyped_storage())
        return result

    def _refuse_what_cannot_be_replayed(self, func: Any, args: Any) -> None:
        if func.namespace != "aten":
            self.refuse(f"it calls the custom operator {func}")
        if func in _INDEXING:
            masked = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
            reads = masked and (func is aten.index.Tensor or args[2].numel() > 1)
        else:
            reads = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
        if reads:
            self.refuse(f"it reads a tensor's values on the host ({func})")
        for tensor in tensors_in(args):
            if tensor.device.type != self.device.type:
                self.refuse(f"it uses a tensor on {tensor.device} rather than {self.device} ({func})")
        if torch.Tag.inplace_view in func.tags and storage_of(args[0]) not in self.temporary:
            self.refuse(f"it changes the shape or the storage of a tensor that outlives it ({func})")

    def _save_targets(self, func: Any, args: Any, kwargs: Any) -> None:
        for target in targets_of(func, args, kwargs):
            storage = storage_of(target)
            if storage in self.borrowed:
                self.refuse("it writes to a NumPy array through a tensor")
            if storage in self.lasting:
                self.written.add(storage)
                self.log.save_target(self.lasting[storage], target, func, args)

    def _literal(self, tensor: Tensor) -> Tensor:
        """A literal tensor is new on each call, whatever is then written to it."""
        copy = self._add_line(aten.clone.default, [self._new_input(tensor)], tensor.clone())
        if not tensor.untyped_storage().resizable():
            self.borrowed.add(storage_of(copy))
        return copy

    def _draw(self, func: Any, args: Any, kwargs: Any, arguments: list[str]) -> Any:
        self.refuse_a_moved_generator()
        result = self._call(func, args, kwargs)
        before, self.stream = self.stream, self._stream_now()
        if not (self.draws_ahead and reads_no_values(func, args, kwargs)):
            # This draw stays in the program, so those that follow it must too.
            self.draws_ahead &= self._is_stream(before)
            self.recording.draws_within = True
            return self._add_line(func, arguments, result)
        numbers, draw = drawn_ahead(func, args, kwargs, result)
        self.recording.draws.append((f"{func}{arguments}", numbers, draw))
        if is_mutable(func):
            return self._add_line(aten.copy_.default, [arguments[0], self._new_input(numbers)], result)
        return self._add_line(aten.clone.default, [self._new_input(numbers)], result)

    def _checked(self, func: Any, args: Any) -> Any:
        """Record the operator's checks, and return the arguments to record it with."""
        if not (self.needs_checks() and (rule := rule_for(func))):
            return args
        with self:
            checks = rule(*args)
        stand_ins = {id(check.stand_in[0]): check.stand_in[1] for check in checks if check.stand_in}
        for check in checks:
            self._refuse_a_caught(check)
            self._add_check(check)
        kept = 1 if is_mutable(func) else 0  # what it writes to
        return (*args[:kept], *map_tensors(lambda tensor: stand_ins.get(id(tensor), tensor), args[kept:]))

    def _refuse_a_caught(self, check: Check) -> None:
        """A compiled step raises only once it has ended."""
        if check.may_be_caught and users_may_catch_errors():
            self.refuse("it may catch an error that depends on a tensor's values")

    def _add_check(self, check: Check) -> None:
        recording = self.recording
        with self:
            holds = check.holds.all()
        if self.device.type == "cuda":  # as eager operators do there, since the host never waits for a step
            self._add_line(ASSERT_ON_DEVICE, [self._text(holds), repr(check.message)], None)
            return
        if recording.failed is None:
            recording.failed = torch.frombuffer(bytearray(4), dtype=torch.int32)
            self._new_input(recording.failed)
        recording.errors.append((check.error, check.message))
        with self:
            recording.failed.masked_fill_(~holds & (recording.failed == 0), len(recording.errors))

    def _text(self, value: Any) -> str:
        if isinstance(value, Tensor):
            if (name := self.names.get(value)) is None:
                name = self.names[value] = self._as_input(value)
            return name
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._text, value))}]"
        if isinstance(value, torch.Generator):
            self.refuse("it draws from a torch.Generator of its own")
        return repr(value)

    def _new_input(self, tensor: Tensor) -> str:
        count, text = len(self.recording.inputs), self._as_input(tensor)
        self.recording.literals.update(range(count, len(self.recording.inputs)))
        return text

    def _as_input(self, tensor: Tensor) -> str:
        """Pass each storage once, so that the compiler sees that a flat buffer and its views are one."""
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            self.refuse("it uses a sparse or a conjugated tensor")
        storage, inputs = storage_of(tensor), self.recording.inputs
        if storage in self.temporary:
            self.refuse("it aliases a tensor behind torch's back")
        whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
        index = self.positions.setdefault((storage, tensor.dtype), len(inputs))
        if index == len(inputs):
            inputs.append(tensor.detach() if whole else tensor.new_empty(0).set_(tensor.untyped_storage()))
            self.lasting.setdefault(storage, inputs[index])
        shape, start = list(tensor.shape), tensor.storage_offset()
        if whole and inputs[index].shape == tensor.shape:
            return f"input{index}"
        if tensor.is_contiguous():
            return f"input{index}.view(-1)[{start}:{start + tensor.numel()}].view({shape})"
        return f"input{index}.as_strided({shape}, {list(tensor.stride())}, {start})"


def _overlap(one: Tensor, other: Tensor) -> bool:
    return one.data_ptr() < other.data_ptr() + other.nbytes and other.data_ptr() < one.data_ptr() + one.nbytes
