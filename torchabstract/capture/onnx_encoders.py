"""Cut the encoders off an ONNX graph, so that what is left takes only numbers.

Each element that the graph makes by moving and mapping single inputs is traced back to its column. Where
such elements come from labels and meet the rest of the graph, they become new inputs, and the nodes before
them are evaluated on each label to fill a table.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from ..errors import ModelError
from . import limits, onnx_reference
from .encoding import FLAGS, Encoding, Feature, InputColumn
from .onnx_nodes import attribute, kind_of, needed, origin_of
from .program import GraphInput, Operation, Supplied

ONE_HOT = "ai.onnx.ml.OneHotEncoder"
ENCODERS = frozenset({ONE_HOT, "ai.onnx.ml.LabelEncoder"})
MAPS = ENCODERS | {"Cast", "Where", "Equal", "Not", "And", "Or", "ai.onnx.ml.Imputer"}
MOVES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"})
PICKS = {"Gather": 0, "ai.onnx.ml.ArrayFeatureExtractor": -1}  # with the axis that each takes by default
MOVES |= {"Concat", *PICKS}
KEYS = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s", "keys_floats")


@dataclass(frozen=True, eq=False)
class Provenance:
    """For each element of a value: the one column that it depends on, and whether it comes from labels."""

    columns: Tensor
    labelled: Tensor


@dataclass(frozen=True, eq=False)
class Front:
    """The nodes that lead to one value, to be run on a row of labels."""

    nodes: Sequence[NodeProto]
    opsets: dict[str, int]
    constants: Mapping[str, Any]
    inputs: Sequence[GraphInput]
    value: str
    row: tuple[Any, ...]  # with a label that the encoders know in each column

    def run(self, rows: Sequence[Sequence[Any]]) -> list[Any]:
        evaluator = onnx_reference.evaluator(self.nodes, self.opsets)
        read = {self.value, *(name for node in self.nodes for name in node.input)}
        results: list[Any] = []
        for row in rows:
            feeds, start = dict(self.constants), 0
            for spec in self.inputs:
                cells = row[start : (start := start + math.prod(spec.shape))]
                if spec.name in read:
                    feeds[spec.name] = _array(cells, spec).reshape(spec.shape)
            results += evaluator.run([self.value], feeds)
        return results


def _array(cells: Sequence[Any], spec: GraphInput) -> Any:
    if spec.text:
        return np.array([str(cell) for cell in cells], object)
    exact = torch.tensor([float(cell) for cell in cells], dtype=torch.float64, device="cpu")
    if not spec.dtype.is_floating_point and not exact.to(spec.dtype).double().equal(exact):
        raise ValueError(f"input {spec.name!r} cannot hold {cells}")
    return exact.to(spec.dtype).numpy()


@dataclass(frozen=True, eq=False)
class EncodedElements:
    """The elements of a value that one column decides, for each of some labels."""

    front: Front
    column: int
    elements: list[int]

    def __call__(self, labels: list[Any]) -> list[Any]:
        row, at = self.front.row, self.column
        results = self.front.run([(*row[:at], label, *row[at + 1 :]) for label in labels])
        return [result.ravel()[self.elements] for result in results]


def _mapped(node: NodeProto, operands: list[Provenance]) -> Provenance | None:
    first = operands[0]
    if not all(other.columns.equal(first.columns) for other in operands):
        return None
    labelled = torch.stack([operand.labelled for operand in operands]).any(0) | (kind_of(node) in ENCODERS)
    if kind_of(node) != ONE_HOT:
        return Provenance(first.columns, labelled)
    shape = (*labelled.shape, len(attribute(node, *KEYS)))
    limits.require_at_most(math.prod(shape), limits.VALUES, "values in a one-hot encoding")
    return Provenance(first.columns[..., None].expand(shape), labelled[..., None].expand(shape))


def _moved(
    operation: Operation, operands: dict[str, Provenance], constants: dict[str, Tensor]
) -> list[Provenance]:
    """An operation that only rearranges its operands does the same to what is known of their elements."""
    results = []
    for field in "columns", "labelled":
        values: Any = ChainMap(
            {name: getattr(x, field) for name, x in operands.items()}, dict.fromkeys(Supplied), constants
        )
        operation.run(values)
        results.append([values[name] for name in operation.outputs])
    return list(map(Provenance, *results))


def _moved_size(node: NodeProto, traced: dict[str, Provenance], constants: dict[str, Tensor]) -> int:
    """At least the size of a move's result."""
    if kind_of(node) not in PICKS:
        return sum(traced[name].columns.numel() for name in node.input if name in traced)
    x, axis = traced[node.input[0]].columns, attribute(node, "axis", default=PICKS[kind_of(node)])
    return x.numel() // max(x.shape[axis], 1) * constants[node.input[1]].numel()


def _trace(
    nodes: Sequence[NodeProto],
    inputs: Sequence[GraphInput],
    constants: dict[str, Tensor],
    operation: Callable[[NodeProto], Operation],
) -> dict[str, Provenance]:
    traced, start = {}, 0
    for spec in inputs:
        columns = torch.arange(start, start := start + math.prod(spec.shape)).reshape(spec.shape)
        traced[spec.name] = Provenance(columns, torch.full(spec.shape, spec.text or spec.dtype == torch.bool))
    varying, size = set(traced), 0
    for node in nodes:
        names = [name for name in node.input if name in varying]
        varying.update(node.output if names else ())
        if not names or not traced.keys() >= set(names):
            continue
        if kind_of(node) in MAPS:
            if result := _mapped(node, [traced[name] for name in names]):
                traced[node.output[0]] = result
        elif kind_of(node) in MOVES:
            count = len(node.input) if kind_of(node) == "Concat" else 1
            if names == node.input[:count] and constants.keys() >= set(filter(None, node.input[count:])):
                size += _moved_size(node, traced, constants)
                limits.require_at_most(size, limits.WEIGHTS, "elements in all of its tensors")
                moved = _moved(operation(node), {name: traced[name] for name in names}, constants)
                traced |= zip(node.output, moved, strict=True)
    return traced


def _known_labels(
    nodes: Sequence[NodeProto], inputs: Sequence[GraphInput], traced: dict[str, Provenance]
) -> list[Any]:
    """For each column, the keys of the last encoder that reads it in its own type."""
    specs = [spec for spec in inputs for _ in range(math.prod(spec.shape))]
    labels: list[Any] = [FLAGS if spec.dtype == torch.bool else () for spec in specs]
    for node in nodes:
        if (
            kind_of(node) in ENCODERS
            and (operand := traced.get(node.input[0]))
            and (keys := attribute(node, *KEYS))
        ):
            elements = zip(operand.columns.ravel().tolist(), operand.labelled.ravel().tolist(), strict=True)
            for column, labelled in elements:
                if isinstance(keys[0], str) if specs[column].text else not labelled:
                    labels[column] = tuple(keys)
    return labels


def cut_encoders(
    nodes: Sequence[NodeProto],
    inputs: Sequence[GraphInput],
    outputs: Sequence[str],
    names: Sequence[str] | None,
    opsets: dict[str, int],
    constants: dict[str, Tensor],
    operation: Callable[[NodeProto], Operation],
) -> tuple[list[NodeProto], list[GraphInput], Encoding]:
    """The nodes and inputs of the graph's numeric part, and the encoding that leads to those inputs."""
    width = sum(math.prod(spec.shape) for spec in inputs)
    limits.require_at_most(width, limits.COLUMNS, "inputs")
    if names and len(names) != width:
        raise ModelError(f"it names {len(names)} inputs but takes {width}; export it again")
    traced = _trace(nodes, inputs, constants, operation)
    labels = _known_labels(nodes, inputs, traced)
    whole = [not spec.dtype.is_floating_point for spec in inputs for _ in range(math.prod(spec.shape))]
    columns = tuple(InputColumn(names[i] if names else None, labels[i], whole[i]) for i in range(width))
    encoded = {
        name: None for name, value in traced.items() if value.labelled.all() and value.labelled.numel()
    }
    rest, used = needed([node for node in nodes if not encoded.keys() >= set(node.output)], outputs)

    features: list[Feature] = []
    numeric = [spec for spec in inputs if spec.name in used and spec.name not in encoded]
    for spec in numeric:
        for column in traced[spec.name].columns.ravel().tolist():
            features.append(Feature(column, (len(features),)))
    start, row = len(features), tuple(known[0] if known else 0 for known in labels)
    for name in filter(used.__contains__, encoded):
        own, read = needed(nodes, [name])
        front = Front(
            own, opsets, {key: constants[key].numpy() for key in read & constants.keys()}, inputs, name, row
        )
        (sample,), sources = front.run([row]), traced[name].columns.ravel()
        if sample.dtype.kind not in "biuf" or sample.size != len(sources):
            reader = next((origin_of(node) for node in rest if name in node.input), "the output")
            raise ModelError(
                f"{reader} reads text, which is supported only in a OneHotEncoder, OrdinalEncoder or "
                "TargetEncoder; export the steps that follow it"
            )
        dtype = torch.from_numpy(np.array(sample)).dtype
        numeric.append(replace(inputs[0], name=name, shape=sample.shape, dtype=dtype, text=False))
        for column in sources.unique().tolist():
            if not labels[column]:
                raise ModelError(
                    f"no encoder lists the labels of input {column}; export the steps that follow"
                )
            elements = (sources == column).nonzero()[:, 0].tolist()
            features.append(
                Feature(column, tuple(start + i for i in elements), EncodedElements(front, column, elements))
            )
        start += len(sources)
    return rest, numeric, Encoding(columns, tuple(features))
