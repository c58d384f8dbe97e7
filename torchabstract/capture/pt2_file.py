"""Read an archive of torch.export.save as a Graph.

torch.export.load unpickles parts of an archive and evaluates its shape expressions as Python. We read only
the JSON graph and the raw weights, and call only the operators listed here.
"""

import io
import json
import math
import operator
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..errors import ModelError
from ..text import printable
from . import limits
from .operands import WAY_ROUND
from .program import (
    BATCH_STATISTICS,
    LIVE_DROPOUT,
    Graph,
    GraphInput,
    Operation,
    Ref,
    Refused,
    Supplied,
    row_dtype,
    with_one_row,
)

DTYPES = {
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}
MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
RESHAPES = frozenset({"view", "reshape", "_unsafe_view"})
DROPOUTS = frozenset({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"})
NORMS = {"batch_norm": 7, "_native_batch_norm_legit_no_training": 6}  # where each takes its eps
_LISTED = """
    linear addmm mm bmm mv dot matmul add sub rsub neg mul div sum mean embedding
    conv1d conv2d conv3d convolution avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d
    adaptive_avg_pool3d _adaptive_avg_pool2d relu relu6 leaky_relu prelu abs clamp clip clamp_min clamp_max
    hardtanh maximum minimum sigmoid tanh softmax _softmax log_softmax _log_softmax
    flatten unflatten squeeze unsqueeze t transpose permute numpy_T mT movedim expand expand_as view_as slice
    select narrow split split_with_sizes chunk unbind cat concat concatenate hstack column_stack stack index
    index_select index_put gather flip roll repeat pad constant_pad_nd where masked_fill
    to _to_copy type_as clone copy contiguous detach alias lift_fresh_copy fill zero zeros ones full
    zeros_like ones_like full_like new_zeros new_ones arange sym_size _weight_norm sqrt rsqrt reciprocal
    exp pow min max eq slice_scatter select_scatter scatter linalg_vector_norm isnan isinf nan_to_num
    gelu silu elu selu celu softplus softsign mish hardswish hardsigmoid log_sigmoid glu erf log log1p expm1
    square layer_norm native_layer_norm rms_norm _fused_rms_norm var std var_mean amax amin addcmul addcdiv
    max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d einsum tensordot reshape_as
"""
OPERATORS = RESHAPES.union(_LISTED.split())
ARITHMETIC = {
    f"_operator.{f.__name__}": f for f in (operator.add, operator.sub, operator.mul, operator.floordiv)
}


def _call(name: str, overload: str, frozen: int | None, /, *args: Any, **named: Any) -> Any:
    """An ATen operator."""
    if name.removesuffix("_") in DROPOUTS:
        x, share, training = args
        if training and share:
            raise Refused(LIVE_DROPOUT)
        return x
    if name == "batch_norm" and args[5]:
        raise Refused(BATCH_STATISTICS)
    if name in NORMS and args[3] is not None:
        x, weight, bias, mean, variance = args[:5]
        eps = args[NORMS[name]]
        return torch.batch_norm(x, weight, bias, mean.detach(), variance.detach(), False, 0.0, eps, False)
    if name in RESHAPES:
        args = (args[0], with_one_row(*args, frozen))  # type: ignore[call-arg]
    return getattr(getattr(torch.ops.aten, name), overload)(*args, **named)


def _size(function: Any, a: int, b: int) -> int:
    limits.require_at_most(abs(a) + abs(b), 2**64, "elements in a tensor")
    return function(operator.index(a), operator.index(b))


def _dtype(code: int) -> torch.dtype:
    if code not in DTYPES:
        raise ModelError("the model has a tensor of a type that is not supported; export it unquantized")
    return DTYPES[code]


def _argument(argument: dict[str, Any], dtype: torch.dtype) -> Any:
    ((form, value),) = argument.items()
    match form:
        case "as_tensor":
            return Ref(value["name"])
        case "as_name":
            return Ref(value)
        case "as_tensors":
            return [Ref(item["name"]) for item in value]
        case "as_sym_int" | "as_optional_tensor":
            return _argument(value, dtype)
        case "as_sym_ints" | "as_optional_tensors":
            return [_argument(item, dtype) for item in value]
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string":
            return value
        case "as_float":
            return float(value)  # infinities are written as text
        case "as_floats":
            return [float(item) for item in value]
        case "as_none" | "as_layout":
            return None
        case "as_device":
            return Supplied.DEVICE
        case "as_memory_format":
            return MEMORY_FORMATS[value]
        case "as_scalar_type":
            return Supplied.DTYPE if _dtype(value) == dtype else _dtype(value)
    raise ValueError(f"it has an argument of the kind {form!r}")


def _origin(node: dict[str, Any]) -> str:
    innermost = node.get("metadata", {}).get("nn_module_stack", "").split(";")[-1].split(",")
    if len(innermost) == 3 and innermost[1]:
        return f"layer {innermost[1]!r} ({printable(innermost[2].rpartition('.')[2])})"
    return f"node {node.get('name') or node['target']!r}"


def _results(node: dict[str, Any], dtype: torch.dtype) -> list[str]:
    results = [_argument(item, dtype) for item in node["outputs"]]
    return [
        getattr(ref, "name", "") for item in results for ref in (item if isinstance(item, list) else [item])
    ]


def _operation(node: dict[str, Any], dtype: torch.dtype) -> Operation | None:
    target = node["target"]
    name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
    if name in ("_assert_tensor_metadata", "sym_constrain_range_for_size"):
        return None
    known = name.removesuffix("_") in OPERATORS | DROPOUTS or name in NORMS
    if not (known and overload in getattr(torch.ops.aten, name).overloads()) and target not in ARITHMETIC:
        raise ModelError(f"{_origin(node)} uses {printable(name)}, {WAY_ROUND}")
    args = [_argument(item["arg"], dtype) for item in node["inputs"] if item.get("kind") != 2]
    named = {item["name"]: _argument(item["arg"], dtype) for item in node["inputs"] if item.get("kind") == 2}
    if name == "add_" and args[0].name.endswith("num_batches_tracked"):
        raise ModelError(f"{_origin(node)} {BATCH_STATISTICS}")
    outputs = _results(node, dtype)
    if target in ARITHMETIC:
        return Operation(_size, [ARITHMETIC[target], *args], {}, outputs, _origin(node))
    return Operation(_call, [name, overload, Supplied.FROZEN_BATCH, *args], named, outputs, _origin(node))


def _run_block(parameters: list[str], body: tuple[Operation, ...], results: list[str], /, *args: Any) -> Any:
    settings, operands = args[: len(Supplied)], args[len(Supplied) :]
    values = dict(zip(Supplied, settings, strict=True)) | dict(zip(parameters, operands, strict=True))
    for operation in body:
        operation.run(values)
    return [values[name] for name in results]


def _operations(graph: dict[str, Any], dtype: torch.dtype) -> Iterator[Operation]:
    """A graph's nodes. A `with torch.no_grad()` block is a graph inside it, with names of its own."""
    limits.require_at_most(len(graph["nodes"]), limits.OPERATIONS, "operations")
    for node in graph["nodes"]:
        if node["target"] == "torch.ops.higher_order.wrap_with_set_grad_enabled":
            _, block, *operands = (item["arg"] for item in node["inputs"])
            inner = block["as_graph"]["graph"]
            parameters = [_argument(item, dtype).name for item in inner["inputs"]]
            layout = [parameters, tuple(_operations(inner, dtype)), _results(inner, dtype)]
            args = [*layout, *Supplied, *(_argument(operand, dtype) for operand in operands)]
            yield Operation(_run_block, args, {}, _results(node, dtype), _origin(node))
        elif operation := _operation(node, dtype):
            yield operation


class _Archive:
    def __init__(self, data: bytes) -> None:
        self.zip = zipfile.ZipFile(io.BytesIO(data))
        self.members = {name.partition("/")[2]: name for name in self.zip.namelist()}
        self.unpacked = 0

    def read(self, name: str, limit: int = limits.FILE_BYTES) -> bytes:
        size = self.zip.getinfo(self.members[name]).file_size
        self.unpacked += size
        limits.require_at_most(size, limit, f"bytes in {name!r}")
        limits.require_at_most(self.unpacked, limits.FILE_BYTES, "bytes when unpacked")
        with self.zip.open(self.members[name]) as member:
            return member.read(size)

    def json(self, name: str) -> Any:
        return json.loads(self.read(name, limits.GRAPH_BYTES))

    def tensors(self, kind: str) -> dict[str, Tensor]:
        tensors, count = {}, 0
        for name, entry in self.json(f"data/{kind}/model_{kind}_config.json")["config"].items():
            if entry["use_pickle"]:
                raise ModelError(
                    f"{name!r} is stored as a pickle, which could run code; export plain tensors"
                )
            meta, data = entry["tensor_meta"], bytearray(self.read(f"data/{kind}/{entry['path_name']}"))
            sizes, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
            count += math.prod(map(operator.index, sizes))
            limits.require_at_most(count, limits.WEIGHTS, "weights")
            flat = torch.frombuffer(data or bytearray(8), dtype=_dtype(meta["dtype"]))
            if not data and math.prod(sizes):
                raise ValueError(f"it holds no values for {name!r}")
            tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"]).clone()
        return tensors


def _input(name: str, meta: dict[str, Any]) -> GraphInput:
    if not all("as_int" in size for size in meta["sizes"][1:]):
        raise ModelError(f"input {name!r} has no fixed shape; export it with only the batch axis dynamic")
    shape = tuple(operator.index(size.get("as_int", 1)) for size in meta["sizes"])
    return GraphInput(name, shape, _dtype(meta["dtype"]), any("as_int" not in size for size in meta["sizes"]))


def read_pt2(data: bytes) -> Graph:
    archive = _Archive(data)
    if "data/weights/model_weights_config.json" not in archive.members:
        raise ModelError(
            "the archive holds a pickle or another format, and loading never runs a pickle. Export the model "
            "to ONNX, or with torch.export.save of torch 2.9 or later, or pass the nn.Module itself"
        )
    if "byteorder" in archive.members and archive.read("byteorder") != b"little":
        raise ModelError("the archive was saved on a big-endian machine; export the model to ONNX there")
    module = archive.json("models/model.json")["graph_module"]
    graph, signature = module["graph"], module["signature"]
    stored = archive.tensors("weights") | archive.tensors("constants")

    inputs, constants = [], {}
    for item in signature["input_specs"]:
        ((role, spec),) = item.items()
        if role == "user_input":
            name = spec["arg"]["as_tensor"]["name"]
            inputs.append(_input(name, graph["tensor_values"][name]))
        elif role != "constant_input":  # whose value the exporter has written into the graph
            constants[spec["arg"]["name"]] = stored[spec[f"{role}_name"]]
    if any("user_output" not in item for item in signature["output_specs"]):
        raise ModelError("the model changes its buffers as it runs; call model.eval() before exporting it")
    dtype = row_dtype(inputs, constants)
    outputs = (item["as_tensor"]["name"] for item in graph["outputs"] if "as_none" not in item)
    return Graph(tuple(inputs), constants, tuple(_operations(graph, dtype)), tuple(outputs))
