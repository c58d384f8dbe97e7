"""Run a model once and write down what its kernels do to the input.

Watching kernels, not source code, sees hooks, parametrizations and TorchScript as they really act. Node ids
are kept per storage, laid out like the numbers in it, so views and in-place writes alias as they do in torch.
Every way in which an input's value could reach Python is refused, so the one run stands for all inputs.
"""

import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..errors import ModelError
from ..text import printable
from . import limits
from .operands import WAY_ROUND, Call, Traced, numbers
from .program import Operation
from .rules import PREDICATES, RULES
from .steps import CONSTANT, Ids, Unsupported
from .tape import Tape

NUMERIC = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64)
SHAPE_ONLY = frozenset(
    name for kind in ("empty", "zeros", "ones", "full") for name in (f"{kind}_like", f"new_{kind}")
)
EXITS = frozenset(
    {"item", "tolist", "numpy", "data_ptr", "storage", "apply_", "map_", "map2_", "__array__", "__dlpack__"}
    | {"__bool__", "__float__", "__int__", "__index__", "__complex__", "__contains__", "__reduce_ex__"}
    | {"__format__", "__repr__"}
)
# It asks whether arguments are valid only in order to raise, so the answer cannot steer the output.
ARGUMENT_CHECKS = "torch.distributions.distribution"
CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
LEAK = (
    "reads values that depend on the input into Python ({}), so it could take another path for another "
    "input; write it with tensor operations such as relu and clamp, and remove hooks that log values"
)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def address_of(tensor: Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided and tensor.numel() else None


def running_layer(model: nn.Module, frames: Iterable[FrameType]) -> str:
    """How to name the first of the model's layers that these stack frames belong to, and the user's line."""
    names = {id(module): name for name, module in model.named_modules()}
    line = ""
    for frame in frames:
        owner = frame.f_locals.get("self")
        if isinstance(owner, Operation):
            return owner.origin
        package = frame.f_globals.get("__name__", "torch").partition(".")[0]
        if not line and package not in ("torch", "torchabstract"):
            line = f", line {frame.f_lineno} of {printable(Path(frame.f_code.co_filename).name)}"
        if names.get(id(owner)):
            return f"layer {names[id(owner)]!r} ({type(owner).__name__}{line})"
        if owner is model:
            return f"the model ({type(model).__name__}{line})"
    return f"the model ({type(model).__name__})"


class Watcher(TorchDispatchMode):
    """Follows a row through a model's kernels. A subclass keeps track of what depends on the row."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.refusal: ModelError | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first call imports torch._dynamo, which takes a second

    def layer(self) -> str:
        return running_layer(self.model, (frame for frame, _ in traceback.walk_stack(None)))

    def refuse(self, complaint: str) -> NoReturn:
        self.refusal = self.refusal or ModelError(f"{self.layer()} {complaint}")
        raise self.refusal

    def depends(self, value: Any) -> bool:
        raise NotImplementedError

    @staticmethod
    def name_of(func: Any) -> str:
        return func.overloadpacket.__name__ if func.namespace == "aten" else str(func)

    def decomposed(self, func: Any, args: Any, kwargs: Any) -> Any:
        """In inference mode, torch has not yet broken composite operators such as linear into kernels."""
        if not torch.is_inference_mode_enabled():
            return NotImplemented
        with self:
            return func.decompose(*args, **kwargs)

    def require_repeatable(self, func: Any) -> None:
        if torch.Tag.nondeterministic_seeded in func.tags:
            name = self.name_of(func)
            self.refuse(f"uses {name}, which can be random in eval mode; give dropout training=self.training")

    def written(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        if not operator._schema.is_mutable:
            return []
        given = {spec.name: arg for spec, arg in zip(operator._schema.arguments, args, strict=False)} | kwargs
        specs = (spec for spec in operator._schema.arguments if spec.alias_info and spec.alias_info.is_write)
        written = tensors_in([given.get(spec.name) for spec in specs])
        if {address_of(p) for p in self.model.parameters()} & {address_of(t) for t in written} - {None}:
            self.refuse("changes its own weights as it runs; apply the change once, outside forward")
        return written

    def watch(self, run: Callable[[Tensor], Tensor], row: Tensor) -> Tensor:
        try:
            with np.errstate(all="ignore"), Exits(self), self:
                return run(row)
        finally:
            if self.refusal:  # even if the model has caught it
                raise self.refusal


class Recorder(Watcher):
    def __init__(self, model: nn.Module, row: Tensor) -> None:
        super().__init__(model)
        self.tape = Tape(row.numel())
        self._touched = 0.0
        # Holding the storage keeps its address from being used again.
        self._storages: dict[int | None, tuple[torch.UntypedStorage, torch.dtype, Ids]] = {}
        self._write(row, np.arange(self.tape.inputs.start, self.tape.inputs.stop))

    def _view(self, tensor: Tensor, address: int | None) -> Ids:
        _, dtype, ids = self._storages[address]
        if dtype != tensor.dtype or tensor.is_neg():
            self.refuse(f"reinterprets the bits of a {dtype} tensor; convert it with .to()")
        strides = [stride * ids.itemsize for stride in tensor.stride()]
        return np.ndarray(tensor.shape, ids.dtype, ids, int(tensor.storage_offset()) * ids.itemsize, strides)

    def _write(self, tensor: Tensor, ids: Ids) -> None:
        if tensor.layout != torch.strided or tensor.is_quantized:
            self.refuse("makes a sparse or quantized tensor; use the dense floating-point model")
        if not tensor.numel():
            return
        if (address := address_of(tensor)) not in self._storages:
            storage = tensor.untyped_storage()
            blank = np.full(storage.nbytes() // tensor.element_size(), CONSTANT)
            self._storages[address] = storage, tensor.dtype, blank
        self._view(tensor, address)[...] = ids

    def _write_opaque(self, tensors: list[Tensor], sources: list[Ids], complaint: str) -> None:
        for tensor in tensors:
            origin = np.concatenate([ids.ravel() for ids in sources])
            self._write(tensor, self.tape.opaque(origin, tensor.shape, f"{self.layer()} {complaint}"))

    def _traced(self, tensor: Tensor) -> Ids | None:
        """A view of the tensor's ids, if any of its elements depends on the input."""
        if (address := address_of(tensor)) not in self._storages:
            return None
        ids = self._view(tensor, address)
        return ids if np.count_nonzero(ids != CONSTANT) else None

    def depends(self, value: Any) -> bool:
        return any(self._traced(tensor) is not None for tensor in tensors_in(value))

    def read(self, tensor: Tensor) -> Ids:
        ids = self._traced(tensor)
        return self._with_constants(tensor, np.full(tensor.shape, CONSTANT) if ids is None else ids.copy())

    def _with_constants(self, tensor: Tensor, ids: Ids) -> Ids:
        """Fills in nodes for the elements that do not depend on the input."""
        if np.count_nonzero(fixed := ids == CONSTANT):
            # Memory that is yet to be filled may hold anything, so only using a NaN is an error.
            values, nodes = numbers(tensor)[fixed], ids[fixed]
            finite = np.isfinite(values)
            nodes[finite] = self.tape.constant(values[finite])
            complaint = f"{self.layer()} gives values that are not finite; repair its weights"
            nodes[~finite] = self.tape.opaque(nodes[:0], nodes[~finite].shape, complaint)
            ids[fixed] = nodes
        return ids

    def _operand(self, value: Any, sources: list[Ids], copy: bool) -> Any:
        if isinstance(value, (list, tuple)):
            return [self._operand(item, sources, copy) for item in value]
        if not isinstance(value, Tensor):
            return value
        if (ids := self._traced(value)) is None:
            return value.clone() if copy else value
        sources.append(self._with_constants(value, ids.copy()))
        return Traced(sources[-1], value.dtype)

    def _make_room(self, name: str, args: tuple[Any, ...], tensors: list[Tensor], pointwise: bool) -> None:
        """A small file can describe huge tensors, so look at sizes before a kernel runs."""
        operands = max(map(Tensor.numel, tensors), default=0)
        size = max(operands, limits.result_size(name, args, pointwise))
        self._touched += size
        limits.require_at_most(size, limits.WEIGHTS, "elements in a tensor")
        limits.require_at_most(self._touched, 10 * limits.WEIGHTS, "elements in all of its tensors")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, tags = self.name_of(func), func.tags
        if name not in RULES and (result := self.decomposed(func, args, kwargs)) is not NotImplemented:
            return result
        self.require_repeatable(func)
        self._make_room(
            name, args, tensors := tensors_in((*args, *kwargs.values())), torch.Tag.pointwise in tags
        )
        written = self.written(func, args, kwargs)
        if name in SHAPE_ONLY or all(self._traced(tensor) is None for tensor in tensors):
            return func(*args, **kwargs)
        if torch.Tag.inplace_view in tags and name not in ("resize_", "resize_as_", "set_"):
            return func(*args, **kwargs)

        sources: list[Ids] = []
        operands = self._operand(args, sources, copy=bool(written))
        named = {key: self._operand(value, sources, False) for key, value in kwargs.items()}
        returned = tensors_in(result := func(*args, **kwargs))
        results = written + [
            t for t in returned if address_of(t) not in self._storages and all(t is not w for w in written)
        ]
        if not (returned or written):
            self.refuse(LEAK.format(name))
        if not results:  # a view
            return result
        try:
            rule = RULES.get(name.removesuffix("_"))
            if (
                rule is None
                or (results[0].dtype not in NUMERIC and name not in PREDICATES)
                or "out" in kwargs
            ):
                raise Unsupported(f"uses {name.strip('_')}, {WAY_ROUND}")
            if results[0].numel() or torch.Tag.dynamic_output_shape in tags:
                found = rule(Call(self.tape, func, results[0], self.layer), *operands, **named)
                for ids in found if isinstance(found, tuple) else [found]:
                    self._write(results[0], ids)
                    del results[0]
            self._write_opaque(results, sources, f"uses a second result of {name.strip('_')}, {WAY_ROUND}")
        except Unsupported as reason:
            if torch.Tag.dynamic_output_shape in tags or torch.Tag.inplace_view in tags:
                self.refuse(str(reason))  # the result's shape alone could steer the model
            self._write_opaque(results, sources, str(reason))
        except ModelError as error:
            self.refusal = self.refusal or error
            raise
        except Exception as error:
            self.refuse(f"calls {func} in a way that is not supported ({error}); use a plainer form of it")
        return result


class Exits(TorchFunctionMode):
    """Refuses the ways out of a tensor that pass no kernel."""

    def __init__(self, recorder: Watcher) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in EXITS and self.recorder.depends(args):
            if name == "__bool__" and sys._getframe(1).f_globals.get("__name__") == ARGUMENT_CHECKS:
                return True
            self.recorder.refuse(LEAK.format(name.strip("_")))
        if name in ("conv1d", "conv2d", "conv3d") and len(args) > 1 and args[0].ndim < args[1].ndim:
            raise ValueError(f"{name} got no batch axis")  # it would take the batch for its channels
        if name in CONSTRUCTORS:
            lists = [arg for arg in (*args, *(kwargs or {}).values()) if isinstance(arg, list | tuple)]
            if self.recorder.depends(lists):
                self.recorder.refuse(LEAK.format(f"{name} of a list"))
        return func(*args, **(kwargs or {}))


def record(model: nn.Module, run: Callable[[Tensor], Tensor], row: Tensor) -> Tape:
    """The tape of run(row), where run calls the model and row has shape (1, n)."""
    recorder = Recorder(model, row)
    output = recorder.watch(run, row)
    limits.require_at_most(output.numel(), limits.COLUMNS, "outputs")
    recorder.tape.finish(recorder.read(output).ravel())
    return recorder.tape
