"""How each ATen operator that we support is written on the tape."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import patterns, piecewise, smooth
from .operands import WAY_ROUND, Call, Traced, numbers
from .steps import CONSTANT, ONE, Array, Ids, Unsupported

BY_VALUE = "picks elements by the input's values; use fixed positions, or nn.Embedding for a table"


def _mul(call: Call, a: Any, b: Any) -> Ids:
    if isinstance(a, Traced) and isinstance(b, Traced):
        return smooth.multiply(call, call.ids(a), call.ids(b))
    return call.sum((b, a) if isinstance(a, Traced) else (a, b))


def _div(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> Ids:
    if rounding_mode:
        raise Unsupported("divides with rounding, which jumps; use true division")
    if isinstance(b, Traced):
        return _mul(call, a, Traced(smooth.reciprocal(call, call.ids(b)), call.out.dtype))
    divisor = numbers(b)
    if not divisor.all():
        raise Unsupported("divides by zero; in a scaler, set the std of a constant column to 1")
    return call.tape.sum((1 / divisor, call.ids(a)), dtype=call.out.dtype, roundings=2)


def _accumulate(combine: Callable[..., Ids]) -> Callable[..., Ids]:
    """x + value·combine(a, b)."""

    def rule(call: Call, x: Any, a: Any, b: Any, value: float = 1) -> Ids:
        a = a if isinstance(a, Traced) or isinstance(b, Traced) else Traced(call.ids(a), call.out.dtype)
        return call.sum((1, x), (value, Traced(combine(call, a, b), call.out.dtype)), roundings=1)

    return rule


def _clamp(call: Call, x: Any, low: Any = None, high: Any = None) -> Ids:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    ids = piecewise.clamp(call.tape, call.ids(x), numbers(low), numbers(high))
    return call.tape.sum((1, ids), dtype=call.out.dtype, roundings=2) if call.rounds(low, high) else ids


def _extreme(sign: int) -> Callable[..., Ids]:
    def rule(call: Call, a: Any, b: Any) -> Ids:
        if isinstance(a, Traced) and isinstance(b, Traced):
            return piecewise.maximum(call.tape, call.ids(a), call.ids(b), sign)
        x, bound = (a, b) if isinstance(a, Traced) else (b, a)
        return _clamp(call, x, bound, None) if sign > 0 else _clamp(call, x, None, bound)

    return rule


def _kink(call: Call, x: Any, slope: Any) -> Ids:
    return call.tape.kink(call.ids(x), numbers(slope), call.out.dtype)


def _largest(sign: int) -> Callable[..., Ids]:
    """max or min over axes. With one argument they take all elements."""

    def rule(call: Call, x: Traced, dim: Any = None, *_: Any, **__: Any) -> Ids:
        if isinstance(dim, Traced | Tensor):
            return _extreme(sign)(call, x, dim)
        return piecewise.largest(call.tape, call.gathered(x, dim), sign).reshape(call.out.shape)

    return rule


def _coarse_roundings(out: Tensor, kernel: str) -> int:
    """What TF32 or bfloat16 products cost a float32 term, counted in float32 roundings, where they are on."""
    if out.dtype != torch.float32:
        return 0
    backend: Any = torch.backends.mkldnn
    if out.is_cuda:
        backend = torch.backends.cudnn if kernel == "conv" else torch.backends.cuda
    precision = getattr(getattr(backend, kernel, None), "fp32_precision", None)
    if precision is None:  # torch before 2.9
        setting = {"high": "tf32", "medium": "bf16"}.get(torch.get_float32_matmul_precision())
        precision = "tf32" if out.is_cuda and kernel == "conv" and backend.allow_tf32 else setting
    return {"tf32": 2**15, "bf16": 2**18}.get(precision or "", 0)  # two operands, each perhaps truncated


def _product(call: Call, ids: Ids, weight: Tensor, alpha: float, bias: Array, roundings: int) -> Ids:
    """alpha·ids @ weight + bias, for a bias of two axes that broadcasts."""
    inputs, outputs = weight.shape
    roundings += _coarse_roundings(call.out, "matmul")
    rows = []
    for place, row in enumerate(ids):
        terms = np.empty((outputs, 1 + inputs))  # the only copy of what may be most of the model
        torch.from_numpy(terms[:, 1:].T).copy_(weight.detach().cpu())
        if alpha != 1:
            terms[:, 1:] *= alpha
        terms[:, 0] = bias[place if len(bias) > 1 else 0]
        rows.append(call.tape.affine(np.concatenate([[ONE], row]), terms, call.out.dtype, roundings))
    return np.array(rows)


def _matrix(x: Any, shape: tuple[int, ...], item: int | None = None) -> Any:
    if isinstance(x, Traced):
        return Traced((x.ids if item is None else x.ids[item]).reshape(shape), x.dtype)
    return (x if item is None else x[item]).reshape(shape)


def _addmm(call: Call, c: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Ids:
    if isinstance(c, Traced):
        product = Traced(_addmm(call, 0, a, b), c.dtype)
        return call.sum((alpha, product), (beta, c))
    bias, roundings = np.atleast_2d(beta * numbers(c)), 0 if alpha == beta == 1 else 2
    if isinstance(a, Traced) and isinstance(b, Traced):
        products = call.tape.product(a.ids[:, None], b.ids.T, call.out.dtype)
        index = np.concatenate([np.full((*products.shape[:2], 1), ONE), products], -1)
        weight = np.full(index.shape, alpha, np.float64)
        weight[..., 0] = bias
        return call.tape.affine(
            index, weight, call.out.dtype, roundings + _coarse_roundings(call.out, "matmul")
        )
    if isinstance(a, Traced):
        return _product(call, a.ids, b, alpha, bias, roundings)
    if isinstance(b, Traced):
        return _product(call, b.ids.T, a.T, alpha, bias.T, roundings).T
    return call.ids(a @ b)


def _bmm(call: Call, a: Any, b: Any) -> Ids:
    count, rows, columns = call.out.shape
    pairs = ((_matrix(a, (rows, -1), i), _matrix(b, (-1, columns), i)) for i in range(count))
    return np.stack([_addmm(call, 0, *pair) for pair in pairs])


def _mv(call: Call, a: Any, b: Any) -> Ids:
    return _addmm(call, 0, _matrix(a, (call.out.numel(), -1)), _matrix(b, (-1, 1))).reshape(call.out.shape)


def _reduction(mean: bool) -> Callable[..., Ids]:
    def rule(call: Call, x: Traced, dim: Sequence[int] | None = None, *_: Any, **__: Any) -> Ids:
        ids = call.gathered(x, dim).reshape(*call.out.shape, -1)
        weight = np.full(ids.shape[-1], 1 / ids.shape[-1] if mean else 1.0)
        return call.tape.affine(ids, weight, call.out.dtype, roundings=2 * mean)

    return rule


def _normalise(call: Call, x: Traced, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Ids:
    *training, _, eps = rest
    if any(training):
        raise Unsupported("normalises by statistics of its input; use BatchNorm with running statistics")
    shape = (-1,) + (1,) * (x.ids.ndim - 2)
    spread = np.sqrt(numbers(variance) + eps)
    if not spread.all():
        raise Unsupported("divides by zero, since a variance and eps are both 0; give it a positive eps")
    scale = ((1 if weight is None else numbers(weight)) / spread).reshape(shape)
    shift = 0 if bias is None else numbers(bias).reshape(shape)
    terms = (scale, x.ids), (-scale * numbers(mean).reshape(shape), ONE), (shift, ONE)
    # Kernels differ in how they form the scale; an approximate reciprocal square root costs the most.
    return call.tape.sum(*terms, dtype=call.out.dtype, roundings=10)


def _convolution(call: Call, x: Any, weight: Any, bias: Any, *geometry: Any) -> Ids:
    *spacing, transposed, _, groups = geometry
    if transposed:
        raise Unsupported("is a transposed convolution, which is not supported; use a Linear layer")
    kernel = numbers(weight)
    channels, _, *window = kernel.shape
    stride, padding, dilation = (np.broadcast_to(values, len(window)) for values in spacing)
    call.tape.make_room(call.out.numel() * kernel[0].size)
    padded = np.pad(call.ids(x), [(0, 0), (0, 0), *((p, p) for p in padding)])  # with the node ZERO
    reach = tuple((np.array(window) - 1) * dilation + 1)
    views: Any = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, padded.ndim)))
    views = views[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    # (batch, group, channel in the group, position, offset), then channel and offset become the terms.
    patches = views.reshape(len(padded), groups, kernel.shape[1], -1, math.prod(window)).swapaxes(2, 3)
    patches = patches.reshape(len(padded), groups, 1, -1, kernel[0].size)
    index = np.concatenate([patches, np.full((*patches.shape[:-1], 1), ONE)], -1)
    shift = np.zeros(channels) if bias is None else numbers(bias)
    terms = np.column_stack([kernel.reshape(channels, -1), shift]).reshape(groups, channels // groups, 1, -1)
    ids = call.tape.affine(index, terms, call.out.dtype, _coarse_roundings(call.out, "conv"))
    return ids.reshape(call.out.shape)


def _windows(call: Call, x: Traced, axes: int, *options: Any, **named: Any) -> tuple[Ids, Array]:
    """The nodes in each window of a pooling, and their weights. Short windows are filled up with weight 0."""
    # The operator's response to unit images gives its windows and divisors, whatever the options.
    area = math.prod(x.ids.shape[-axes:])
    call.tape.make_room(area * area)
    units = torch.eye(area, dtype=torch.float64, device="cpu").reshape(area, 1, *x.ids.shape[-axes:])
    response = call.operator(units, *options, **named)
    matrix = (response if isinstance(response, Tensor) else response[0]).reshape(area, -1).T.numpy()
    window = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, 1).max()]
    return x.ids.reshape(-1, area)[:, window], np.take_along_axis(matrix, window, 1)


def _average_pool(axes: int) -> Callable[..., Ids]:
    def rule(call: Call, x: Traced, *options: Any, **named: Any) -> Ids:
        index, weight = _windows(call, x, axes, *options, **named)
        return call.tape.affine(index, weight, call.out.dtype, roundings=3).reshape(call.out.shape)

    return rule


def _max_pool(axes: int) -> Callable[..., Ids]:
    def rule(call: Call, x: Traced, *options: Any, **named: Any) -> Ids:
        index, weight = _windows(call, x, axes, *options, **named)
        if (weight < 0).any():
            raise Unsupported("has a window that holds only padding; use less padding or dilation")
        index = np.where(weight > 0, index, index[..., :1])
        return piecewise.largest(call.tape, index).reshape(call.out.shape)

    return rule


def _move(*data: int) -> Callable[..., Ids]:
    """An operator that only rearranges its arguments at these positions does the same to their ids."""

    def rule(call: Call, *args: Any, **named: Any) -> Ids:
        def convert(x: Any, is_data: bool) -> Any:
            if isinstance(x, list | tuple):
                return [convert(item, is_data) for item in x]
            if is_data:
                ids = torch.from_numpy(call.ids(x).astype(np.float64))
                return ids if isinstance(x, Traced | Tensor) else ids.item()
            if isinstance(x, Traced):
                raise Unsupported(BY_VALUE)
            return x.cpu() if isinstance(x, Tensor) else x

        moved = call.operator(*(convert(x, i in data) for i, x in enumerate(args)), **named)
        return moved.numpy().astype(np.int64)

    return rule


def _embedding(call: Call, table: Any, positions: Any, *_: Any) -> Ids:
    if isinstance(table, Traced):
        return _move(0)(call, table, positions)
    return piecewise.lookup(call.tape, numbers(table), positions.ids, call.layer())


def _index(call: Call, x: Any, indices: list[Any]) -> Ids:
    if not isinstance(x, Traced) and len(indices) == 1 and indices[0].dtype in (torch.int32, torch.int64):
        return _embedding(call, x, indices[0])
    return _move(0)(call, x, indices)


def _less(call: Call, x: Any, other: Any) -> Ids:
    """Keras asks whether an index is negative. It is not, if the domain rules that out."""
    whole = isinstance(x, Traced) and (
        not x.dtype.is_floating_point or call.tape.from_integers.issuperset(x.ids.flat)
    )
    if not whole or isinstance(other, Traced) or numbers(other).any():
        raise Unsupported(f"compares values that depend on the input, {WAY_ROUND}")
    call.tape.assumed.append(call.tape.whole(x.ids, (0, math.inf), call.layer()).ravel())
    return np.array(CONSTANT)


def _not_finite(call: Call, x: Traced) -> Ids:
    """No input is NaN or infinite. x stays on the tape, so that its overflow counts as rounding."""
    if call.out.any():
        raise Unsupported("finds values that are not finite; narrow the domain or use model.double()")
    call.tape.assumed.append(x.ids.ravel())
    return np.array(CONSTANT)


def _index_put(call: Call, x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Ids:
    if accumulate:
        raise Unsupported("accumulates into indexed elements; use a sum or a Linear layer")
    return _move(0, 2)(call, x, indices, values)


def _greater(call: Call, x: Any, other: Any) -> Ids:
    """Exporters spell the threshold of a Softplus with it."""
    complaint = f"compares values that depend on the input, {WAY_ROUND}"
    if not isinstance(x, Traced) or isinstance(other, Traced) or numbers(other).size != 1:
        raise Unsupported(complaint)
    return call.tape.fragment(x.ids, f"{call.layer()} {complaint}", "gt", x.dtype, numbers(other).item())


def _where(call: Call, condition: Any, a: Any, b: Any) -> Ids:
    if all(isinstance(x, Traced) for x in (condition, a, b)):
        ids = np.broadcast_arrays(condition.ids, call.ids(a), call.ids(b))
        if (found := patterns.softplus_with_threshold(call, *ids)) is not None:
            return found
    return _move(1, 2)(call, condition, a, b)


# Questions about the input. Their answer is no throughout the domain, or they are part of a pattern.
PREDICATES: dict[str, Callable[..., Ids]] = {
    "lt": _less,
    "gt": _greater,
    "isnan": _not_finite,
    "isinf": _not_finite,
}

# A rule gives the nodes of the operator's first result, or a tuple for its first few.
RULES: dict[str, Callable[..., Ids | tuple[Ids, ...]]] = {
    "add": lambda call, a, b, alpha=1: call.sum((1, a), (alpha, b)),
    "sub": lambda call, a, b, alpha=1: call.sum((1, a), (-alpha, b)),
    "rsub": lambda call, a, b, alpha=1: call.sum((-alpha, a), (1, b)),
    "neg": lambda call, x: call.sum((-1, x)),
    "mul": _mul,
    "div": _div,
    "sum": _reduction(mean=False),
    "mean": _reduction(mean=True),
    "addmm": _addmm,
    "mm": lambda call, a, b: _addmm(call, 0, a, b),
    "bmm": _bmm,
    "mv": _mv,
    "dot": _mv,
    "convolution": _convolution,
    "_convolution": lambda call, *args: _convolution(call, *args[:9]),
    "avg_pool2d": _average_pool(2),
    "avg_pool3d": _average_pool(3),
    "_adaptive_avg_pool2d": _average_pool(2),
    "_adaptive_avg_pool3d": _average_pool(3),
    "native_batch_norm": _normalise,
    "cudnn_batch_norm": _normalise,
    "_native_batch_norm_legit": _normalise,
    "_native_batch_norm_legit_no_training": _normalise,
    "relu": lambda call, x: _kink(call, x, 0),
    "abs": lambda call, x: _kink(call, x, -1),
    "leaky_relu": lambda call, x, slope=0.01: _kink(call, x, slope),
    "_prelu_kernel": _kink,
    "clamp": _clamp,
    "clamp_min": _extreme(1),
    "clamp_max": _extreme(-1),
    "maximum": _extreme(1),
    "minimum": _extreme(-1),
    "hardtanh": lambda call, x, low=-1, high=1: _clamp(call, x, low, high),
    **dict.fromkeys(["amax", "max"], _largest(1)),
    **dict.fromkeys(["amin", "min"], _largest(-1)),
    **{f"max_pool{n}d{suffix}": _max_pool(n) for n in (2, 3) for suffix in ("", "_with_indices")},
    **{f"adaptive_max_pool{n}d": _max_pool(n) for n in (2, 3)},
    "hardsigmoid": lambda call, x: call.tape.sum(
        (1 / 6, _clamp(call, x, -3, 3)), (0.5, ONE), dtype=call.out.dtype, roundings=4
    ),
    "addcmul": _accumulate(_mul),
    "addcdiv": _accumulate(_div),
    **smooth.RULES,
    **PREDICATES,
    "nan_to_num": lambda call, x, *_, **__: x.ids,
    "embedding": _embedding,
    "index": _index,
    "index_put": _index_put,
    "clone": lambda call, x, **_: x.ids,
    "_to_copy": lambda call, x, **_: call.ids(x),
    "copy": lambda call, _, source, non_blocking=False: call.ids(source),
    "fill": lambda call, _, value: call.ids(value),
    "zero": lambda call, _: call.ids(0),
    "constant_pad_nd": lambda call, x, pad, value=0: _move(0, 2)(call, x, pad, value),
    "scatter": lambda call, x, dim, index, values: _move(0, 3)(call, x, dim, index, values),
    "slice_scatter": _move(0, 1),
    "select_scatter": _move(0, 1),
    "where": _where,
    "masked_fill": _move(0, 2),
    **dict.fromkeys(["cat", "stack", "index_select", "gather", "flip", "roll", "repeat"], _move(0)),
    **{f"{kind}_pad{n}d": _move(0) for kind in ("reflection", "replication") for n in (1, 2, 3)},
}
