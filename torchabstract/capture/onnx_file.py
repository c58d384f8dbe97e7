"""Read an ONNX file as a Graph."""

import functools
import graphlib
import heapq
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import AttributeProto, NodeProto, helper
from torch import Tensor

from ..errors import ModelError
from ..text import printable
from . import limits, onnx_ops, onnx_reference
from .onnx_tensors import DTYPES, TensorReader, dtype_of
from .operands import WAY_ROUND
from .program import Graph, Input, Operation, Ref, Setting, row_dtype

OLDEST_OPSET = 7  # before it, broadcasting followed other rules
AFTER_ENCODER = (
    "which is not supported; export the steps that follow it, and declare one-hot columns in the domain "
    "with one_hot= (--one-hot)"
)
MIXES_TYPES = frozenset({"BatchNormalization", "RMSNormalization", "Pow", "Dropout"})
PLAIN = frozenset(
    {"Gemm", "MatMul", "Add", "Sub", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softmax"}
    | {"Identity", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
)


def _kind(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _origin(node: NodeProto) -> str:
    return f"node {node.name or next(iter(node.output), '')!r} ({printable(str(node.op_type))})"


def _outputs(graph: onnx.GraphProto) -> list[str]:
    """The outputs to analyse: a classifier's probabilities without its label, and as a plain tensor."""
    for node in graph.node:
        if _kind(node) == "ai.onnx.ml.ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
    floats = {0, onnx.TensorProto.BFLOAT16} | {
        code for code, dtype in DTYPES.items() if dtype.is_floating_point
    }
    names = [output.name for output in graph.output if output.type.tensor_type.elem_type in floats]
    if not names:
        raise ModelError("the model has no floating-point output; export its scores or probabilities")
    return names


def _in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each node after those that it reads, and else in the file's order, which the model hash follows."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    sorter = graphlib.TopologicalSorter(
        {i: [makers[name] for name in node.input if name in makers] for i, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as cycle:
        raise ModelError(f"{_origin(nodes[cycle.args[1][0]])} depends on itself; export it again") from None
    ordered: list[NodeProto] = []
    ready: list[int] = []
    while sorter.is_active():
        for i in sorter.get_ready():
            heapq.heappush(ready, i)
        first = heapq.heappop(ready)
        ordered.append(nodes[first])
        sorter.done(first)
    return ordered


def _needed(graph: onnx.GraphProto, outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names of the values that those use."""
    used, nodes = set(outputs), []
    for node in reversed(_in_running_order(graph.node)):
        if used.intersection(filter(None, node.output)):
            used.update(node.input)
            nodes.append(node)
    return nodes[::-1], used - {""}


def _input(info: onnx.ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    dtype = dtype_of(tensor.elem_type, f"input {info.name!r}")
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    if not tensor.HasField("shape") or min(sizes[1:], default=0) < 0:
        raise ModelError(
            f"input {info.name!r} has no fixed shape; export it with only the batch axis dynamic"
        )
    batched = bool(sizes) and sizes[0] < 1
    return Input(info.name, (1, *sizes[1:]) if batched else tuple(sizes), dtype, batched)


def _attributes(node: NodeProto, tensors: TensorReader) -> dict[str, Any]:
    attributes = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            value = tensors.decode(value)
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return attributes


def _constant(node: NodeProto, tensors: TensorReader) -> Tensor:
    ((form, value),) = _attributes(node, tensors).items()
    types = {"value": None, "value_float": torch.float32, "value_int": torch.int64}
    return torch.as_tensor(value, dtype=types[form.removesuffix("s")], device="cpu")


def _operation(node: NodeProto, tensors: TensorReader, opset: int, dtype: torch.dtype) -> Operation:
    kind, named = _kind(node), _attributes(node, tensors)
    if kind in ("Cast", "ConstantOfShape"):
        filled = named["value"].dtype if "value" in named else torch.float32
        target = dtype_of(named["to"], _origin(node)) if kind == "Cast" else filled
        named["to"] = Setting.DTYPE if target == dtype else target
    if kind in ("LayerNormalization", "RMSNormalization"):
        stash = dtype_of(named.get("stash_type", onnx.TensorProto.FLOAT), _origin(node))
        named["stash_type"] = Setting.DTYPE if stash == dtype else stash
    context: dict[str, dict[str, Any]] = {
        "Softmax": {"opset": opset},
        "LogSoftmax": {"opset": opset},
        "Reshape": {"frozen": Setting.FROZEN_BATCH},
        "BatchNormalization": {"results": len(list(filter(None, node.output)))},
        "Split": {"parts": len(node.output)},
        "ai.onnx.ml.Scaler": {"dtype": Setting.DTYPE if dtype == torch.float32 else torch.float32},
    }
    named |= context.get(kind, {})
    args = [kind, *(Ref(name) if name else None for name in node.input)]
    return Operation(onnx_ops.run, args, named, tuple(node.output), _origin(node))


def _require_wired(nodes: Sequence[NodeProto], given: Sequence[str], outputs: Sequence[str]) -> None:
    defined = set(given)
    if len(defined) < len(given):
        raise ModelError("two inputs or weights of the model have the same name; export it again")
    for node in nodes:
        if _kind(node) not in onnx_ops.OPERATORS:
            way_round = AFTER_ENCODER if node.op_type.endswith("Encoder") else WAY_ROUND
            raise ModelError(f"{_origin(node)} is an operator {way_round}")
        if not defined.issuperset(filter(None, node.input)) or defined.intersection(node.output):
            raise ModelError(
                f"{_origin(node)} reads an undefined value or redefines one; export the model again"
            )
        defined.update(filter(None, node.output))
    if not defined.issuperset(outputs):
        raise ModelError("no node computes the model's output; export it again")


def _is_plain(nodes: Sequence[NodeProto], inputs: Sequence[Input], constants: dict[str, Tensor]) -> bool:
    current = [x.name for x in inputs]
    for node in nodes:
        if (
            _kind(node) not in PLAIN
            or [name for name in node.input if name and name not in constants] != current
        ):
            return False
        current = node.output[:1]
    return all(x.dtype.is_floating_point for x in inputs)


def _column_names(model: onnx.ModelProto, inputs: Sequence[Input]) -> tuple[str, ...] | None:
    for entry in model.metadata_props:
        if entry.key == "input_names":
            names: Any = json.loads(entry.value) if entry.value.startswith('["') else [None]
            return tuple(names) if all(isinstance(name, str) for name in names) else None
    columns = len(inputs) > 1 and all(math.prod(x.shape) == 1 for x in inputs)
    return tuple(x.name for x in inputs) if columns else None


def _lacks_casts(nodes: Sequence[NodeProto], types: dict[str, torch.dtype]) -> bool:
    """Whether float meets double where ONNX wants one type, as some converters write it, and nothing casts.

    No runtime takes such a file as it is. Any other file keeps its types, since they decide its rounding.
    """
    if any(_kind(node) in ("Cast", "CastLike") for node in nodes):
        return False
    floats = {name: dtype for name, dtype in types.items() if dtype.is_floating_point}
    for node in nodes:
        met = [floats[name] for name in node.input if name in floats]
        if len(set(met)) > 1 and _kind(node) not in MIXES_TYPES:
            if torch.float16 in met:
                raise ModelError(f"{_origin(node)} mixes float16 with a wider type; export the model again")
            return True
        if met and _kind(node) != "Shape":
            floats |= dict.fromkeys(filter(None, node.output), met[0])
    return False


def _widened(inputs: list[Input], constants: dict[str, Tensor]) -> tuple[list[Input], dict[str, Tensor]]:
    """Every float as a double, which changes no weight."""
    inputs = [replace(x, dtype=torch.float64) if x.dtype == torch.float32 else x for x in inputs]
    return inputs, {name: x.double() if x.dtype == torch.float32 else x for name, x in constants.items()}


def read_onnx(data: bytes, folder: Path) -> Graph:
    model = onnx.ModelProto.FromString(data)
    limits.require_at_most(len(model.graph.node), limits.OPERATIONS, "operations")
    opsets = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import
    }
    if not model.graph.output:
        raise ValueError("it holds no graph")
    if opsets.get("", 0) < OLDEST_OPSET:
        raise ModelError(
            f"the model's opset is older than {OLDEST_OPSET}; upgrade it with onnx.version_converter"
        )
    outputs = _outputs(model.graph)
    nodes, used = _needed(model.graph, outputs)

    tensors = TensorReader(folder)
    stored = [(t.name, tensors.decode(t)) for t in model.graph.initializer if t.name in used]
    stored += [(node.output[0], _constant(node, tensors)) for node in nodes if _kind(node) == "Constant"]
    nodes = [node for node in nodes if _kind(node) != "Constant"]
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = [_input(info) for info in model.graph.input if info.name not in defaults]
    _require_wired(nodes, [x.name for x in inputs] + [name for name, _ in stored], outputs)
    constants = dict(stored)
    if _lacks_casts(nodes, {x.name: x.dtype for x in inputs} | {k: x.dtype for k, x in constants.items()}):
        inputs, constants = _widened(inputs, constants)

    dtype = row_dtype(inputs, constants)
    operations = tuple(_operation(node, tensors, opsets[""], dtype) for node in nodes)
    plain = len(outputs) == 1 and _is_plain(nodes, inputs, constants)
    graph = Graph(tuple(inputs), constants, operations, tuple(outputs), _column_names(model, inputs), plain)
    return replace(graph, reference=functools.partial(onnx_reference.evaluate, nodes, opsets, graph))
