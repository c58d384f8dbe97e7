"""Read an ONNX file as a Graph."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import AttributeProto, NodeProto, helper
from torch import Tensor

from ..errors import ModelError
from ..reading import validated
from . import limits, onnx_ops, onnx_reference
from .onnx_classifiers import LINEAR, class_labels, simplified
from .onnx_encoders import ENCODERS, cut_encoders
from .onnx_nodes import in_running_order, kind_of, needed, origin_of
from .onnx_tensors import DTYPES, TensorReader, dtype_of
from .operands import WAY_ROUND
from .program import Graph, GraphInput, Operation, Ref, Supplied, row_dtype

OLDEST_OPSET = 7  # before it, broadcasting followed other rules
NOT_ON_A_COLUMN = (
    "which is supported only on the inputs' own values, one row at a time; put it before the other steps, "
    "and export with a dynamic batch axis"
)
IN_FLOAT = frozenset(
    {
        LINEAR,
        *(f"ai.onnx.ml.{name}" for name in ("LinearRegressor", "Scaler", "Normalizer", "FeatureVectorizer")),
    }
)
"""Operators whose result is float32, whatever they are given."""
MIXES_TYPES = frozenset({"BatchNormalization", "RMSNormalization", "Pow", "Dropout"})
PLAIN = frozenset(
    {"Gemm", "MatMul", "Add", "Sub", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softmax"}
    | {"Identity", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
)


def _outputs(graph: onnx.GraphProto) -> list[str]:
    """The outputs to analyse: a classifier's probabilities without its label, and as a plain tensor."""
    for node in graph.node:
        if kind_of(node) == "ai.onnx.ml.ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
    floats = {0, onnx.TensorProto.BFLOAT16} | {
        code for code, dtype in DTYPES.items() if dtype.is_floating_point
    }
    names = [output.name for output in graph.output if output.type.tensor_type.elem_type in floats]
    if not names:
        raise ModelError("the model has no floating-point output; export its scores or probabilities")
    return names


def _input(info: onnx.ValueInfoProto) -> GraphInput:
    tensor = info.type.tensor_type
    text = tensor.elem_type == onnx.TensorProto.STRING
    dtype = torch.int64 if text else dtype_of(tensor.elem_type, f"input {info.name!r}")
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    if not tensor.HasField("shape") or min(sizes[1:], default=0) < 0:
        raise ModelError(
            f"input {info.name!r} has no fixed shape; export it with only the batch axis dynamic"
        )
    batched = bool(sizes) and sizes[0] < 1
    return GraphInput(info.name, (1, *sizes[1:]) if batched else tuple(sizes), dtype, batched, text)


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
    kind = kind_of(node)
    if kind not in onnx_ops.OPERATORS:
        raise ModelError(
            f"{origin_of(node)} is an operator {NOT_ON_A_COLUMN if kind in ENCODERS else WAY_ROUND}"
        )
    named = _attributes(node, tensors)
    if kind in ("Cast", "ConstantOfShape"):
        filled = named["value"].dtype if "value" in named else torch.float32
        target = dtype_of(named["to"], origin_of(node)) if kind == "Cast" else filled
        named["to"] = Supplied.DTYPE if target == dtype else target
    if kind in ("LayerNormalization", "RMSNormalization"):
        stash = dtype_of(named.get("stash_type", onnx.TensorProto.FLOAT), origin_of(node))
        named["stash_type"] = Supplied.DTYPE if stash == dtype else stash
    context: dict[str, dict[str, Any]] = {
        "Softmax": {"opset": opset},
        "LogSoftmax": {"opset": opset},
        "Reshape": {"frozen": Supplied.FROZEN_BATCH},
        "BatchNormalization": {"results": len(list(filter(None, node.output)))},
        "Split": {"parts": len(node.output)},
    }
    if kind in IN_FLOAT:
        named["dtype"] = Supplied.DTYPE if dtype == torch.float32 else torch.float32
    named |= context.get(kind, {})
    args = [kind, *(Ref(name) if name else None for name in node.input)]
    return Operation(onnx_ops.run, args, named, tuple(node.output), origin_of(node))


def _require_wired(nodes: Sequence[NodeProto], given: Sequence[str], outputs: Sequence[str]) -> None:
    defined = set(given)
    if len(defined) < len(given):
        raise ModelError("two inputs or weights of the model have the same name; export it again")
    for node in nodes:
        if not defined.issuperset(filter(None, node.input)) or defined.intersection(node.output):
            raise ModelError(
                f"{origin_of(node)} reads an undefined value or redefines one; export the model again"
            )
        defined.update(filter(None, node.output))
    if not defined.issuperset(outputs):
        raise ModelError("no node computes the model's output; export it again")


def _is_plain(nodes: Sequence[NodeProto], inputs: Sequence[GraphInput], constants: dict[str, Tensor]) -> bool:
    current = [x.name for x in inputs]
    for node in nodes:
        if (
            kind_of(node) not in PLAIN
            or [name for name in node.input if name and name not in constants] != current
        ):
            return False
        current = node.output[:1]
    return all(x.dtype.is_floating_point for x in inputs)


def _column_names(model: onnx.ModelProto, inputs: Sequence[GraphInput]) -> tuple[str, ...] | None:
    for entry in model.metadata_props:
        if entry.key == "input_names":
            names: Any = json.loads(entry.value) if entry.value.startswith('["') else [None]
            return tuple(names) if all(isinstance(name, str) for name in names) else None
    columns = (len(inputs) > 1 or any(x.text for x in inputs)) and all(
        math.prod(x.shape) == 1 for x in inputs
    )
    return tuple(x.name for x in inputs) if columns else None


def _stored_labels(model: onnx.ModelProto) -> dict[str, tuple[Any, ...]]:
    """The labels that export_onnx has stored for inputs that hold their positions."""
    stored = {entry.key: entry.value for entry in model.metadata_props}
    if model.producer_name != "torchabstract" or "categories" not in stored:
        return {}
    return validated(
        json.loads(stored["categories"]), dict[str, tuple[str | int | float | bool, ...]], ModelError
    )


def _lacks_casts(nodes: Sequence[NodeProto], types: dict[str, torch.dtype]) -> bool:
    """Whether float meets double where ONNX wants one type, as some converters write it, and nothing casts.

    No runtime takes such a file as it is. Any other file keeps its types, since they decide its rounding.
    """
    if any(kind_of(node) in ("Cast", "CastLike") for node in nodes):
        return False
    floats = {name: dtype for name, dtype in types.items() if dtype.is_floating_point}
    for node in nodes:
        met = [floats[name] for name in node.input if name in floats]
        if len(set(met)) > 1 and kind_of(node) not in MIXES_TYPES:
            if torch.float16 in met:
                raise ModelError(f"{origin_of(node)} mixes float16 with a wider type; export the model again")
            return True
        if met and kind_of(node) != "Shape":
            floats |= dict.fromkeys(filter(None, node.output), met[0])
    return False


def _widened(
    inputs: list[GraphInput], constants: dict[str, Tensor]
) -> tuple[list[GraphInput], dict[str, Tensor]]:
    """Every float as a double, which changes no weight."""
    inputs = [replace(x, dtype=torch.float64) if x.dtype == torch.float32 else x for x in inputs]
    return inputs, {name: x.double() if x.dtype == torch.float32 else x for name, x in constants.items()}


def _is_tabular(model: onnx.ModelProto, nodes: Sequence[NodeProto], inputs: Sequence[GraphInput]) -> bool:
    """Whether it reads the values of a table's columns, and not codes that someone has given them."""
    labelled = any(x.text or x.dtype == torch.bool for x in inputs) or any(
        kind_of(n) in ENCODERS for n in nodes
    )
    one_row = all(x.shape[:1] == (1,) for x in inputs)
    if not one_row and any(x.text for x in inputs):
        raise ModelError("it takes text in batches of a fixed size; export it with a dynamic batch axis")
    return one_row and (labelled or model.producer_name == "skl2onnx")


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    opsets = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import
    }
    if not model.graph.output:
        raise ValueError("it holds no graph")
    if any(node.domain in ("", "ai.onnx") for node in model.graph.node) and opsets.get("", 0) < OLDEST_OPSET:
        raise ModelError(
            f"the model's opset is older than {OLDEST_OPSET}; upgrade it with onnx.version_converter"
        )
    return opsets | {"": max(opsets.get("", 0), OLDEST_OPSET)}


def read_onnx(data: bytes, folder: Path) -> Graph:
    model = onnx.ModelProto.FromString(data)
    limits.require_at_most(len(model.graph.node), limits.OPERATIONS, "operations")
    opsets, classes, outputs = _opsets(model), class_labels(model.graph), _outputs(model.graph)
    nodes, used = needed(in_running_order(model.graph.node), outputs)

    tensors = TensorReader(folder)
    stored = [(t.name, tensors.decode(t)) for t in model.graph.initializer if t.name in used]
    stored += [(node.output[0], _constant(node, tensors)) for node in nodes if kind_of(node) == "Constant"]
    nodes = [node for node in nodes if kind_of(node) != "Constant"]
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = [_input(info) for info in model.graph.input if info.name not in defaults]
    _require_wired(nodes, [x.name for x in inputs] + [name for name, _ in stored], outputs)
    constants = dict(stored)
    if _lacks_casts(nodes, {x.name: x.dtype for x in inputs} | {k: x.dtype for k, x in constants.items()}):
        inputs, constants = _widened(inputs, constants)

    def operation(node: NodeProto) -> Operation:
        return _operation(node, tensors, opsets[""], dtype)

    dtype = row_dtype(inputs, constants)
    names, encoding = _column_names(model, inputs), None
    if _is_tabular(model, nodes, inputs):
        nodes, inputs, encoding = cut_encoders(nodes, inputs, outputs, names, opsets, constants, operation)
        dtype = row_dtype(inputs, constants)
    operations = tuple(map(operation, needed(simplified(nodes, constants), outputs)[0]))
    plain = len(outputs) == 1 and not encoding and _is_plain(nodes, inputs, constants)
    graph = Graph(tuple(inputs), constants, operations, tuple(outputs), names, plain)
    graph = replace(graph, encoding=encoding, classes=classes, categories=_stored_labels(model))
    return replace(graph, reference=functools.partial(onnx_reference.evaluate, nodes, opsets, graph))
