"""ONNX operators in torch. Inputs come by position and attributes by name, so an unknown attribute fails."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import limits, onnx_ml_ops
from .program import BATCH_STATISTICS, LIVE_DROPOUT, Refused, with_one_row

Integers = Tensor | Sequence[int]
FLOAT_1E_5 = 9.999999747378752e-06  # defaults of attributes are float32
SOFTPLUS_IS_LINEAR = 40.0  # ONNX has no threshold; from here on, softplus(x) rounds to x even in float64


def _ints(values: Integers | None) -> list[int]:
    """Axes, sizes and the like: attributes in old opsets, inputs in new ones."""
    return values.reshape(-1).tolist() if isinstance(values, Tensor) else list(values or ())


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.t() if transA else a, b.t() if transB else b
    return torch.addmm(a.new_zeros(()) if c is None else c, a, b, beta=beta, alpha=alpha)


def _div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return x if min is None and max is None else x.clamp(min, max)


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return F.prelu(x.reshape(1, -1), slope.expand_as(x).reshape(-1)).reshape(x.shape)


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(_flatten(x, axis=1 if axis is None else axis), 1).reshape(x.shape)

    return operator


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    results: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or results > 1:  # before opset 14, asking for the statistics is what turns training on
        raise Refused(BATCH_STATISTICS)
    operands = x, scale, bias, mean.detach(), variance.detach()
    widest = functools.reduce(torch.promote_types, (operand.dtype for operand in operands))
    wide, scale, bias, mean, variance = (operand.to(widest) for operand in operands)
    return torch.batch_norm(wide, scale, bias, mean, variance, False, 0.0, epsilon, False).to(x.dtype)


def _dropout(x: Tensor, ratio: Any = 0.5, training_mode: Tensor | None = None, *, seed: int = 0) -> Tensor:
    if training_mode and (ratio is None or ratio):
        raise Refused(LIVE_DROPOUT)
    return x


def _reshape(x: Tensor, shape: Tensor, *, frozen: int | None, allowzero: int = 0) -> Tensor:
    sizes = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(_ints(shape))]
    return x.reshape(with_one_row(x, sizes, frozen))


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(_ints(axes))


def _unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    rank = x.ndim + len(_ints(axes))
    return functools.reduce(torch.unsqueeze, sorted(axis % rank for axis in _ints(axes)), x)


def _slice(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    count = len(_ints(starts))
    cuts = zip(_ints(starts), _ints(ends), _ints(steps) or [1] * count, strict=True)
    for axis, (start, end, step) in zip(_ints(axes) or range(count), cuts, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):  # empty by the specification, whole in onnxruntime
            raise Refused("steps backwards to the largest integer, on which runtimes disagree; give its end")
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        kept = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = x.index_select(axis, kept.start + kept.step * torch.arange(len(kept), device=x.device))
    return x


def _split(
    x: Tensor, split: Integers | None = None, *, parts: int, axis: int = 0, num_outputs: int = 0
) -> Sequence[Tensor]:
    return x.split(_ints(split) or math.ceil(x.shape[axis] / parts), axis)


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = range(x.ndim)[axis]
    picked = x.movedim(axis, 0)[indices.reshape(-1)].movedim(0, axis)
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise ValueError("batch_dims is not supported")
    return x[indices.unbind(-1)]


def _features(x: Tensor, indices: Tensor) -> Tensor:
    return _gather(torch.atleast_2d(x), indices.reshape(-1), axis=-1)


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    accumulate = {"none": False, "add": True}[reduction]
    return x.index_put(indices.unbind(-1), updates, accumulate)


def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if reduction != "none":
        raise ValueError("a reduction is not supported")
    return x.scatter(axis, indices.long() % x.shape[axis], updates)


def _pad(
    x: Tensor, pads: Integers, value: Any = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    sizes = _ints(pads)
    for i, axis in enumerate(range(x.ndim) if axes is None else _ints(axes)):
        before, after, length = sizes[i], sizes[i + len(sizes) // 2], x.shape[axis]
        if mode == "constant":
            x = F.pad(x.movedim(axis, -1), (before, after), value=float(value or 0)).movedim(-1, axis)
        elif before or after:
            places = torch.arange(-before, length + after, device=x.device)
            mirrored = length - 1 - (length - 1 - places.abs()).abs()
            modes = {"edge": places.clamp(0, length - 1), "wrap": places % length, "reflect": mirrored}
            x = x.index_select(axis, modes[mode])
    return x


def _margins(
    x: Tensor, reach: Sequence[int], strides: Sequence[int], pads: Sequence[int] | None, auto_pad: str
) -> list[int]:
    """The padding of a sliding window, in the order that torch.nn.functional.pad takes."""
    axes = len(reach)
    if auto_pad in ("NOTSET", "VALID"):
        pads = pads or [0] * 2 * axes
        padded = (size + abs(pads[i]) + abs(pads[i + axes]) for i, size in enumerate(x.shape[2:]))
        limits.require_at_most(math.prod(padded), limits.VALUES, "values in a padded image")
        return [pads[i + side * axes] for i in reversed(range(axes)) for side in (0, 1)]
    margins = []
    for size, span, stride in reversed(list(zip(x.shape[2:], reach, strides, strict=True))):
        total = (math.ceil(size / stride) - 1) * stride + span - size
        if total < -1:  # onnxruntime then shifts the windows, and the reference evaluator does not
            raise ValueError("runtimes disagree on auto_pad where the stride outruns the kernel; give pads")
        total = max(total, 0)
        before = {"SAME_UPPER": total // 2, "SAME_LOWER": total - total // 2}[auto_pad]
        margins += [before, total - before]
    return margins


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    axes = weight.ndim - 2
    strides, dilations = strides or [1] * axes, dilations or [1] * axes
    reach = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations, strict=True)]
    x = F.pad(x, _margins(x, reach, strides, pads, auto_pad))
    return getattr(F, f"conv{axes}d")(x, weight, bias, strides, 0, dilations, group)


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    if any(gap != 1 for gap in dilations):
        raise ValueError("dilated pooling is not supported")
    pool, strides = getattr(F, f"avg_pool{len(kernel_shape)}d"), strides or [1] * len(kernel_shape)
    margins = _margins(x, kernel_shape, strides, pads, auto_pad)
    if margins[::2] == margins[1::2]:
        return pool(x, kernel_shape, strides, margins[::-2], bool(ceil_mode), bool(count_include_pad))
    padded, share = (
        pool(F.pad(t, margins), kernel_shape, strides, 0, bool(ceil_mode)) for t in (x, torch.ones_like(x))
    )
    return padded if count_include_pad else padded / share


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
) -> Tensor:
    """Axis by axis. A place in the padding reads another place of its window, which changes no maximum."""
    axes = len(kernel_shape)
    strides, dilations = strides or [1] * axes, dilations or [1] * axes
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel_shape, dilations, strict=True)]
    margins = _margins(x, reach, strides, pads, auto_pad)[::-1]
    for i in range(axes):
        (after, before), length = margins[2 * i : 2 * i + 2], x.shape[2 + i]
        last = length + after - reach[i] + (strides[i] - 1 if ceil_mode else 0)
        starts = torch.arange(-before, min(last + 1, length), strides[i], device=x.device)
        places = starts[:, None] + torch.arange(0, reach[i], dilations[i], device=x.device)
        inside = (places >= 0) & (places < length)
        places = places.where(inside, places.where(inside, -1).amax(1, keepdim=True))
        x = x.index_select(2 + i, places.flatten()).unflatten(2 + i, places.shape).amax(3 + i)
    return x


def _stashed(x: Tensor, stash: torch.dtype) -> Tensor:
    """x in the type that a norm takes its statistics in. Torch's kernels widen a half by themselves."""
    return x.to(stash) if stash.itemsize < x.dtype.itemsize else x


def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    stash_type: torch.dtype,
    axis: int = -1,
    epsilon: float = FLOAT_1E_5,
) -> Tensor:
    shape, stashed = x.shape[axis:], _stashed(x, stash_type)
    if stashed is x and all(part is None or part.shape == shape for part in (scale, bias)):
        return F.layer_norm(x, shape, scale, bias, epsilon)
    scaled = F.layer_norm(stashed, shape, eps=epsilon).to(x.dtype) * scale
    return scaled if bias is None else scaled + bias


def _rms_norm(
    x: Tensor, scale: Tensor, *, stash_type: torch.dtype, axis: int = -1, epsilon: float = FLOAT_1E_5
) -> Tensor:
    normalised = F.rms_norm(_stashed(x, stash_type), x.shape[axis:], eps=epsilon)
    return normalised.to(x.dtype).to(scale.dtype) * scale


def _selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return torch.ops.aten.elu(x, alpha, gamma)


def _pow(x: Tensor, power: Tensor) -> Tensor:
    single = power.numel() == 1 and power.ndim <= x.ndim
    return x.pow(power.item() if single else power).to(x.dtype)


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in dim:
        limits.require_at_most(x.shape[axis], limits.OPERATIONS, "factors in a product")
        x = functools.reduce(torch.mul, x.split(1, axis)) if x.shape[axis] else x.prod(axis, keepdim=True)
    return x if keepdim else x.squeeze(dim)


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(
        x: Tensor, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not _ints(axes) and noop_with_empty_axes:
            return x
        return function(x, dim=_ints(axes) or list(range(x.ndim)), keepdim=bool(keepdims))

    return operator


def _constant_of_shape(shape: Tensor, *, to: torch.dtype, value: Tensor | None = None) -> Tensor:
    return torch.full(_ints(shape), 0 if value is None else value.item(), dtype=to, device=shape.device)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gemm": _gemm,
    "MatMul": lambda a, b: a @ b,
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _div,
    "Neg": lambda x: -x,
    "Sum": lambda *terms: functools.reduce(torch.add, terms),
    "Mean": lambda *terms: functools.reduce(torch.add, terms) / len(terms),
    "ReduceSum": _reduce(torch.sum),
    "ReduceMean": _reduce(torch.mean),
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "Relu": lambda x: x.relu(),
    "LeakyRelu": lambda x, *, alpha=0.009999999776482582: F.leaky_relu(x, alpha),  # 0.01 in float32
    "PRelu": _prelu,
    "Abs": lambda x: x.abs(),
    "Clip": _clip,
    "Max": lambda *terms: functools.reduce(torch.maximum, terms),
    "Min": lambda *terms: functools.reduce(torch.minimum, terms),
    "Sigmoid": lambda x: x.sigmoid(),
    "Tanh": lambda x: x.tanh(),
    "Gelu": lambda x, *, approximate="none": F.gelu(x, approximate=approximate),
    "Erf": lambda x: x.erf(),
    "Elu": lambda x, *, alpha=1.0: F.elu(x, alpha),
    "Selu": _selu,
    "Celu": lambda x, *, alpha=1.0: F.celu(x, alpha),
    "Swish": lambda x, *, alpha=1.0: F.silu(x) if alpha == 1 else x * (alpha * x).sigmoid(),
    "Softplus": lambda x: F.softplus(x, threshold=SOFTPLUS_IS_LINEAR),
    "Softsign": lambda x: F.softsign(x),
    "Mish": lambda x: F.mish(x),
    "HardSwish": lambda x: F.hardswish(x),
    "HardSigmoid": lambda x, *, alpha=0.20000000298023224, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Exp": lambda x: x.exp(),
    "Log": lambda x: x.log(),
    "Sqrt": lambda x: x.sqrt(),
    "Reciprocal": lambda x: x.reciprocal(),
    "Pow": _pow,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "MaxPool": _max_pool,
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMin": _reduce(torch.amin),
    "ReduceProd": _reduce(_product),
    "ReduceL1": _reduce(lambda x, dim, keepdim: x.abs().sum(dim, keepdim)),
    "ReduceSumSquare": _reduce(lambda x, dim, keepdim: x.square().sum(dim, keepdim)),
    "ReduceL2": _reduce(torch.linalg.vector_norm),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": lambda x, *, to, saturate=1, round_mode="up": x.to(to),
    "CastLike": lambda x, like, *, saturate=1, round_mode="up": x.to(like.dtype),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": lambda x, indices, *, axis=0: x.gather(axis, indices.long() % x.shape[axis]),
    "GatherND": _gather_nd,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter,
    "Pad": _pad,
    "Expand": lambda x, shape: torch.broadcast_tensors(x, x.new_zeros(()).expand(_ints(shape)))[0],
    "Tile": lambda x, repeats: x.repeat(_ints(repeats)),
    "Where": lambda condition, a, b: torch.where(condition, a, b),
    "IsNaN": lambda x: x.isnan(),
    **onnx_ml_ops.OPERATORS,
    "ai.onnx.ml.ArrayFeatureExtractor": _features,
    # The rest serve to compute shapes and weights. On the input's values they are refused.
    "Shape": lambda x, *, start=0, end=None: torch.tensor(
        x.shape[start:end], dtype=torch.int64, device=x.device
    ),
    "ConstantOfShape": _constant_of_shape,
    "Range": lambda start, limit, step: torch.arange(start.item(), limit.item(), step.item()).to(start),
    "Mod": lambda a, b, *, fmod=0: a.fmod(b) if fmod else a.remainder(b),
    "Equal": lambda a, b: a == b,
    "Less": lambda a, b: a.lt(b),
    "Greater": lambda a, b: a.gt(b),
    "Not": lambda x: x.logical_not(),
}


def run(kind: str, /, *inputs: Tensor | None, **attributes: Any) -> Any:
    return OPERATORS[kind](*inputs, **attributes)
