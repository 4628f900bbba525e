"""Records one call of a step as straight-line source code over the tensors that it touches.

A step takes no arguments and returns nothing: it reads and writes tensors that outlive it. Recording runs it on
the real tensors but withholds its writes, which takes milliseconds and needs none of the compiler's imports.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_BATCH_NORMS = (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)  # write without declaring it
_DRAWS = {aten.rand: "uniform_", aten.rand_like: "uniform_", aten.randn: "normal_", aten.randn_like: "normal_"}
_DRAWS |= {getattr(aten, name): name for name in ("uniform_", "normal_", "exponential_", "bernoulli_")}
_HOST_READS = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__repr__)  # never reach the dispatcher


class UntraceableError(Exception):
    """The step does something that a replay of its tensor operations would not repeat."""


@dataclass
class Recording:
    source: str
    """Defines `step(*inputs)`. It holds no tensor values, so together with `signature` it identifies the program."""
    inputs: list[Tensor]
    written: list[Tensor]
    """The inputs that the step may change."""
    draws: list[Callable[[], object]]
    """These fill inputs with random numbers. Inside the program, the compiler would be free to reorder them."""

    def replaying(self, program: Callable[[], Any]) -> Callable[[], None]:
        """The step, given its source compiled and bound to `inputs`."""
        draws = self.draws

        def step() -> None:
            for draw in draws:
                draw()
            program()

        return step if draws else program

    @property
    def signature(self) -> list[tuple[list[int], str]]:
        return [(list(tensor.shape), str(tensor.dtype).removeprefix("torch.")) for tensor in self.inputs]


def define_step(source: str) -> Callable[..., tuple[()]]:
    names: dict[str, Any] = {"torch": torch, "aten": aten, "device": torch.device, "inf": torch.inf, "nan": torch.nan}
    exec(source, names)
    return names["step"]


def record(step: Callable[[], None], device: torch.device) -> Recording:
    """Record `step`, leaving every tensor and torch's random streams as they were."""
    recorder = _Recorder(device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), _HostReadGuard(), recorder:
        step()
    arguments = ", ".join(f"input{index}" for index in range(len(recorder.inputs)))
    source = "\n    ".join([f"def step({arguments}):", *recorder.lines, "return ()"])
    written = [tensor for tensor in recorder.inputs if _storage(tensor) in recorder.written]
    return Recording(source, recorder.inputs, written, recorder.draws)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


class _HostReadGuard(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _HOST_READS:
            raise UntraceableError(f"it reads a tensor's values on the host ({func.__name__})")
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise UntraceableError("it assigns to a tensor's .data rather than changing it in place")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.lines: list[str] = []
        self.inputs: list[Tensor] = []
        self.input_index: dict[tuple[int, torch.dtype], int] = {}
        self.names: dict[int, tuple[str, Tensor]] = {}  # holding the tensor keeps its id from being reused
        self.lasting: set[int] = set()
        self.temporary: set[int] = set()
        self.written: set[int] = set()
        self.draws: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports dynamo, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._check(func, args)
        if func is aten.lift_fresh.default:
            func = aten.clone.default  # a literal tensor is new on each call, whatever is then written to it
        arguments = [*map(self._text, args), *(f"{key}={self._text(value)}" for key, value in kwargs.items())]
        result = self._run_without_lasting_writes(func, args, kwargs)
        name = f"v{len(self.lines)}"
        if (method := _DRAWS.get(func.overloadpacket)) and not any(isinstance(item, Tensor) for item in args[1:]):
            in_place, numbers = method == func.overloadpacket.__name__, torch.zeros_like(result)
            self.draws.append(partial(getattr(numbers, method), *(args[1:] if in_place else ())))
            func, arguments = ("aten.copy_", arguments[:1]) if in_place else ("aten.clone", [])
            arguments.append(self._text(numbers))
        self.lines.append(f"{name} = {func}({', '.join(arguments)})")
        several = isinstance(result, Sequence)
        for index, tensor in enumerate(result if several else [result]):
            if isinstance(tensor, Tensor):
                self.names[id(tensor)] = f"{name}[{index}]" if several else name, tensor
                if _storage(tensor) not in self.lasting:
                    self.temporary.add(_storage(tensor))
        return result

    def _check(self, func: Any, args: Any) -> None:
        if func.namespace != "aten":
            raise UntraceableError(f"it calls the custom operator {func}")
        if func is aten.index.Tensor:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
        if reads:
            raise UntraceableError(f"it reads a tensor's values on the host ({func})")
        for tensor in tree_leaves(args):
            if isinstance(tensor, Tensor) and tensor.device.type != self.device.type:
                raise UntraceableError(f"it uses a tensor on {tensor.device} rather than {self.device} ({func})")

    def _run_without_lasting_writes(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not func._schema.is_mutable and func not in _BATCH_NORMS:
            return func(*args, **kwargs)
        in_place = func.overloadpacket.__name__.endswith("_") and isinstance(args[0], Tensor)
        targets = [args[0]] if in_place else tree_leaves((args, kwargs))
        self.written.update(_storage(target) for target in targets if isinstance(target, Tensor))
        if in_place:
            return args[0] if _storage(args[0]) in self.lasting else func(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, lambda x: x.clone() if _storage(x) in self.lasting else x, (args, kwargs))
        return func(*args, **kwargs)

    def _text(self, value: Any) -> str:
        if isinstance(value, Tensor):
            if id(value) not in self.names:
                self.names[id(value)] = self._as_input(value), value
            return self.names[id(value)][0]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._text, value))}]"
        if isinstance(value, torch.Generator):
            raise UntraceableError("it draws from a torch.Generator of its own")
        return repr(value)

    def _as_input(self, tensor: Tensor) -> str:
        """Pass each storage once, so that the compiler sees that a flat buffer and its views are one."""
        if _storage(tensor) in self.temporary:
            raise UntraceableError("it aliases a tensor behind torch's back")
        self.lasting.add(_storage(tensor))
        whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
        index = self.input_index.setdefault((_storage(tensor), tensor.dtype), len(self.inputs))
        if index == len(self.inputs):
            self.inputs.append(tensor.detach() if whole else tensor.new_empty(0).set_(tensor.untyped_storage()))
        shape, start = list(tensor.shape), tensor.storage_offset()
        if whole and self.inputs[index].shape == tensor.shape:
            return f"input{index}"
        if tensor.is_contiguous():
            return f"input{index}.view(-1)[{start}:{start + tensor.numel()}].view({shape})"
        return f"input{index}.as_strided({shape}, {list(tensor.stride())}, {start})"
