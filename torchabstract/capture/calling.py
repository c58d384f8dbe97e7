"""Call a user's model on flat rows, and work out the shapes that it takes."""

import contextlib
import inspect
import itertools
import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..errors import DomainError, Error, ModelError
from . import limits
from .borrowing import device_of
from .program import WrongShape
from .recorder import record, running_layer, tensors_in
from .tape import Tape

MAX_GUESSES = 2_000
NAME_SHAPES = (
    "If it takes other shapes or types, set model.example_input_array to a batch of its input, "
    "or to a tuple or dict with one for each argument"
)


Seen = TypeVar("Seen")
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Signature:
    """A model's input tensors, without their batch axis. A flat row holds them one after the other."""

    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[torch.dtype, ...]
    dtype: torch.dtype  # of the flat rows
    device: torch.device
    example: Arguments | None = None  # whose tensors the inputs replace; without it, each is one argument

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes))

    def row(self, point: Tensor | None) -> Tensor:
        """(1, width): a copy of the point as the model takes it, or zeros."""
        row = torch.zeros(self.width, device="cpu") if point is None else point
        return row.to(self.device, self.dtype, copy=True)[None]

    def call(self, model: nn.Module, rows: Tensor) -> Tensor:
        """(batch, width) to (batch, outputs)."""
        parts = rows.split([math.prod(shape) for shape in self.shapes], 1) if self.shapes[1:] else [rows]
        layout = zip(parts, self.shapes, self.dtypes, strict=True)
        inputs = (x.to(dtype).contiguous().view(len(rows), *shape) for x, shape, dtype in layout)
        if self.example is None:
            result = model(*inputs)
        else:
            args, named = pytree.tree_map_only(Tensor, lambda _: next(inputs), self.example)
            result = model(*args, **named)
        outputs = [y.reshape(len(rows), -1) for y in tensors_in(result) if y.numel()]
        if not outputs:
            raise ModelError(f"the model returns {type(result).__name__} with no numbers; return a tensor")
        return torch.cat(outputs, 1) if outputs[1:] else outputs[0]


def _forward(model: nn.Module) -> inspect.Signature:
    if not isinstance(model, torch.jit.ScriptModule):
        return inspect.signature(getattr(model, "_orig_mod", model).forward)
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    arguments = model.forward.schema.arguments[1:]  # type: ignore[attr-defined]
    return inspect.Signature(
        [
            inspect.Parameter(a.name, kind, default=None if a.has_default_value() else required)
            for a in arguments
        ]
    )


def _arity(model: nn.Module) -> int:
    parameters = _forward(model).parameters.values()
    return max(1, sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters))


def _ways_to_pass(model: nn.Module, example: Any) -> Iterator[Arguments]:
    """Spread out over the arguments where that fits, as Lightning does it, and then as one argument."""
    with contextlib.suppress(TypeError):
        if isinstance(example, dict):
            bound = _forward(model).bind(**example)
            yield bound.args, bound.kwargs  # in the order of the arguments
        elif isinstance(example, list | tuple):
            yield _forward(model).bind(*example).args, {}
    yield (example,), {}


def _like(example: Arguments, dtype: torch.dtype, device: torch.device) -> Signature:
    tensors = [leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, Tensor)]
    floats = [x.dtype for x in tensors if x.is_floating_point()]
    dtype = max(floats, key=lambda kind: kind.itemsize, default=dtype)
    shapes = tuple(tuple(x.shape[1:]) for x in tensors)
    return Signature(shapes, tuple(x.dtype for x in tensors), dtype, device, example)


def _likely_widths(model: nn.Module) -> list[int]:
    matrices = [p.shape[1] for p in model.parameters() if p.ndim == 2]
    sides = (side for tensor in model.state_dict().values() for side in getattr(tensor, "shape", ()))
    images = [p.shape[1] * side**2 for p in model.parameters() if p.ndim == 4 for side in range(1, 65)][:64]
    return list(dict.fromkeys([*matrices[:1], *range(1, 65), *filter(None, sides), *images]))


def _shapes(model: nn.Module, width: int) -> Iterator[tuple[int, ...]]:
    """What one input of this many numbers may look like: a vector, a sequence or a square image."""
    yield (width,)
    if width == 1:
        yield ()
    kernel = next((p for p in model.parameters() if p.ndim > 2), None)
    first = next((m for m in model.modules() if hasattr(m, "in_channels")), None)
    channels = int(getattr(first, "in_channels", 1 if kernel is None else kernel.shape[1]))
    for axes in (1, 2) if kernel is None else (kernel.ndim - 2,):
        side = round((width / max(channels, 1)) ** (1 / axes))
        if channels * side**axes == width:
            yield (channels, *[side] * axes)


def _splits(model: nn.Module, arity: int, width: int | None) -> Iterator[tuple[int, ...]]:
    if width is None:
        widths = _likely_widths(model)
        return itertools.product(widths if arity == 1 else sorted(widths)[: 32 // arity], repeat=arity)
    cuts = ((0, *inner, width) for inner in itertools.combinations(range(1, width), arity - 1))
    return (tuple(b - a for a, b in itertools.pairwise(cut)) for cut in cuts)


def _guesses(model: nn.Module, width: int | None) -> Iterator[list[Signature]]:
    """Groups of signatures, the likeliest first. Within a group, none is likelier than another."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.get_default_dtype())
    device = device_of(model)
    example = getattr(model, "example_input_array", None)
    if any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(example)):
        for arguments in _ways_to_pass(model, example):
            signature = _like(arguments, dtype, device)
            if width not in (None, signature.width):
                raise DomainError(f"the domain has {width} inputs but the model takes {signature.width}")
            yield [signature]
        return
    arity = _arity(model)
    splits = list(itertools.islice(_splits(model, arity, width), MAX_GUESSES + 1))
    if len(splits) > MAX_GUESSES:
        raise ModelError(f"cannot tell how the inputs divide among the model's arguments. {NAME_SHAPES}")
    groups = [[split] for split in splits] if arity == 1 else [splits]
    looks_up = any("Embedding" in getattr(m, "original_name", type(m).__name__) for m in model.modules())
    types = list(itertools.product([dtype, torch.int64] if looks_up else [dtype], repeat=arity))
    for group in groups:
        for dtypes in types:
            yield [Signature(tuple((n,) for n in split), dtypes, dtype, device) for split in group]
        for dtypes in types:
            layouts = (s for split in group for s in itertools.product(*(_shapes(model, n) for n in split)))
            yield [Signature(s, dtypes, dtype, device) for s in layouts if any(len(x) != 1 for x in s)]


def _record(model: nn.Module, signature: Signature, point: Tensor | None) -> Tape:
    limits.require_at_most(signature.width, limits.COLUMNS, "inputs")
    return record(model, lambda rows: signature.call(model, rows), signature.row(point))


def _describe(model: nn.Module, error: Exception) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return f"{running_layer(model, reversed(frames))} raises {type(error).__name__}: {error}".splitlines()[0]


def tapes(model: nn.Module, point: Tensor | None) -> Iterator[tuple[Signature, Tape]]:
    """Each of the likeliest ways to call a borrowed model on rows like `point`, with its tape."""
    return calls(model, point, _record)


def calls(
    model: nn.Module, point: Tensor | None, watch: Callable[[nn.Module, Signature, Tensor | None], Seen]
) -> Iterator[tuple[Signature, Seen]]:
    """The same ways, each with what `watch` sees when it calls the model so."""
    failure = None
    for group in _guesses(model, None if point is None else len(point)):
        found = False
        for signature in group:
            try:
                seen = watch(model, signature, point)
            except Exception as error:  # whatever the model raises at a shape that it does not take
                if isinstance(error, Error) and not isinstance(error, WrongShape):
                    raise
                failure = failure or error
            else:
                found = True
                yield signature, seen
        if found:
            return
    cause = _describe(model, failure) if failure else "it has more arguments than there are inputs"
    if point is None:
        raise ModelError(f"cannot find an input that the model runs on ({cause}). {NAME_SHAPES}") from failure
    width = None
    with contextlib.suppress(Error):
        width = next(calls(model, None, watch))[0].width
    if width not in (None, len(point)):
        raise DomainError(f"the domain has {len(point)} inputs but the model takes {width}") from failure
    raise (ModelError if width is None else DomainError)(
        f"the model does not run on the {len(point)} lower bounds of the domain ({cause}). {NAME_SHAPES}"
    ) from failure
