"""What an ONNX graph computes according to the onnx package's evaluator, as a check on our reading of it.

The classes stand in for operators that the evaluator lacks or gets wrong. They follow the ONNX
specification, and share no code with onnx_ops.py.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch import Tensor

from .onnx_nodes import attribute
from .program import Graph


class BatchNormalization(OpRun):
    """The evaluator's own takes the attribute `momentum` as a sign of training in old opsets."""

    def _run(self, x: Any, *statistics: Any, epsilon: float = 1e-5, **_: Any) -> tuple[Any]:
        scale, bias, mean, variance = (s.reshape(-1, *[1] * (x.ndim - 2)) for s in statistics)
        return (((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype),)


class Softplus(OpRun):
    """That of onnx 1.17 overflows."""

    def _run(self, x: Any) -> tuple[Any]:
        return (np.logaddexp(x, 0),)


class Gelu(OpRun):
    """That of onnx 1.17 needs declared types for the values inside the graph."""

    def _run(self, x: Any, approximate: str = "none") -> tuple[Any]:
        z = x.astype(np.float64)
        if approximate == "tanh":
            gate = np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))
        else:
            gate = np.vectorize(math.erf, otypes=[float])(z / math.sqrt(2))
        return ((z * (1 + gate) / 2).astype(x.dtype),)


class HardSwish(OpRun):
    """The evaluator's own takes 1/6 in float32, even for float64."""

    def _run(self, x: Any) -> tuple[Any]:
        return ((x * np.clip(x + 3, 0, 6) / 6).astype(x.dtype),)


class GlobalMaxPool(OpRun):
    """That of onnx 1.17 takes every input for a 2-D image."""

    def _run(self, x: Any) -> tuple[Any]:
        return (x.max(tuple(range(2, x.ndim)), keepdims=True),)


class Slice(OpRun):
    """The evaluator's own slices as Python does, which clamps a start before the first element otherwise."""

    def _run(self, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> tuple[Any]:
        for i, axis in enumerate(range(len(starts)) if axes is None else axes):
            length, step = x.shape[axis], 1 if steps is None else int(steps[i])
            start, end = (int(at) + length * bool(at < 0) for at in (starts[i], ends[i]))
            last = length if step > 0 else length - 1
            start, end = min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last)
            x = x.take(list(range(start, end, step)), axis)
        return (x,)


class Swish(OpRun):
    """onnx 1.17 has none."""

    def _run(self, x: Any, alpha: float = 1.0) -> tuple[Any]:
        return ((x / (1 + np.exp(-alpha * x))).astype(x.dtype),)


class RMSNormalization(OpRun):
    """onnx 1.17 has none."""

    def _run(self, x: Any, scale: Any, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> tuple[Any]:
        mean_square = np.square(x, dtype=float).mean(tuple(range(x.ndim)[axis:]), keepdims=True)
        return ((x / np.sqrt(mean_square + epsilon) * scale).astype(scale.dtype),)


def _same_padding(length: int, reach: int, stride: int, auto_pad: str) -> tuple[int, int]:
    total = max((math.ceil(length / stride) - 1) * stride + reach - length, 0)
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


class SameConv(OpRun):
    """A Conv with auto_pad, for which onnx 1.17 works out the padding from the wrong axes."""

    def _run(self, *operands: Any, auto_pad: str, **given: Any) -> tuple[Any]:
        x, weight = operands[:2]
        strides, gaps = (given.get(name) or [1] * (x.ndim - 2) for name in ("strides", "dilations"))
        axes = zip(x.shape[2:], weight.shape[2:], strides, gaps, strict=True)
        sides = [_same_padding(n, (k - 1) * gap + 1, stride, auto_pad) for n, k, stride, gap in axes]
        feeds = {name: value for name, value in zip("xwb", operands, strict=False) if value is not None}
        pads = [side[end] for end in (0, 1) for side in sides]
        node = helper.make_node(
            "Conv",
            list(feeds),
            ["y"],
            strides=strides,
            dilations=gaps,
            pads=pads,
            group=int(given.get("group", 1)),
        )
        (y,) = ReferenceEvaluator(node).run(None, feeds)
        return (y,)


def _windows(
    x: Any, *, kernel_shape: Any, auto_pad: str, ceil_mode: int = 0, **given: Any
) -> Iterator[tuple[int, list[tuple[list[int], int]]]]:
    """Each pooled axis with its windows: their places in the input, and their size with the padding."""
    for i, kernel in enumerate(kernel_shape):
        length = x.shape[2 + i]
        stride, gap = (given[name][i] if given.get(name) else 1 for name in ("strides", "dilations"))
        before, after = given["pads"][i :: len(kernel_shape)] if given.get("pads") else (0, 0)
        reach = (kernel - 1) * gap + 1
        if auto_pad.startswith("SAME"):
            before, after = _same_padding(length, reach, stride, auto_pad)
        count = (math.ceil if ceil_mode else math.floor)((length + before + after - reach) / stride) + 1
        starts = (k * stride - before for k in range(count))
        spans = [range(start, min(start + reach, length + after), gap) for start in starts if start < length]
        yield 2 + i, [([place for place in span if 0 <= place < length], len(span)) for span in spans]


class AveragePool(OpRun):
    """The evaluator's own misplaces the windows under ceil_mode."""

    def _run(self, x: Any, count_include_pad: int = 0, **geometry: Any) -> tuple[Any]:
        y = x.astype(np.float64)
        for axis, windows in _windows(x, **geometry):
            means = [
                y.take(places, axis).sum(axis) / (size if count_include_pad else len(places))
                for places, size in windows
            ]
            y = np.stack(means, axis)
        return (y.astype(x.dtype),)


class MaxPool(OpRun):
    """The evaluator's own misplaces the windows under ceil_mode and uneven padding."""

    def _run(self, x: Any, **geometry: Any) -> tuple[Any]:
        for axis, windows in _windows(x, **geometry):
            x = np.stack([x.take(places, axis).max(axis) for places, _ in windows], axis)
        return (x,)


STAND_INS: list[Any] = [
    BatchNormalization,
    RMSNormalization,
    Softplus,
    Swish,
    Gelu,
    HardSwish,
    SameConv,
    GlobalMaxPool,
    Slice,
    AveragePool,
    MaxPool,
]


def _as_evaluated(node: NodeProto) -> NodeProto:
    if node.op_type == "Dropout":  # which is off, or the file would have been refused
        return helper.make_node("Identity", node.input[:1], node.output[:1])
    if node.op_type != "Conv" or not attribute(node, "auto_pad", default="").startswith("SAME"):
        return node
    same = helper.make_node(SameConv.__name__, node.input, node.output)
    same.attribute.extend(node.attribute)
    return same


def evaluator(nodes: Sequence[NodeProto], opsets: dict[str, int]) -> ReferenceEvaluator:
    plain = list(map(_as_evaluated, nodes))
    return ReferenceEvaluator(helper.make_graph(plain, "", [], []), opsets=opsets, new_ops=list(STAND_INS))


def evaluate(
    nodes: Sequence[NodeProto], opsets: dict[str, int], graph: Graph, inputs: list[Tensor]
) -> list[Tensor]:
    """The outputs of the graph with these nodes, for its inputs as the file lays them out."""
    feeds = graph.constants | {spec.name: x for spec, x in zip(graph.inputs, inputs, strict=True)}
    with np.errstate(all="ignore"):
        outputs = evaluator(nodes, opsets).run(
            list(graph.outputs), {name: x.numpy() for name, x in feeds.items()}
        )
    return [torch.from_numpy(np.array(y)) for y in outputs]
