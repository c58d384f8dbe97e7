"""The nodes of an ONNX graph: what they are called, and in what order they run."""

import graphlib
import heapq
from collections.abc import Iterable, Sequence
from typing import Any

from onnx import NodeProto, helper

from ..errors import ModelError
from ..text import printable


def kind_of(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def origin_of(node: NodeProto) -> str:
    return f"node {node.name or next(iter(node.output), '')!r} ({printable(str(node.op_type))})"


def attribute(node: NodeProto, *names: str, default: Any = None) -> Any:
    """The first of these attributes that the node has, with its text decoded."""
    value = next((helper.get_attribute_value(a) for a in node.attribute if a.name in names), default)
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each node after those that it reads, and else in the file's order, which the model hash follows."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    sorter = graphlib.TopologicalSorter(
        {i: [makers[name] for name in node.input if name in makers] for i, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as cycle:
        raise ModelError(f"{origin_of(nodes[cycle.args[1][0]])} depends on itself; export it again") from None
    ordered: list[NodeProto] = []
    ready: list[int] = []
    while sorter.is_active():
        for i in sorter.get_ready():
            heapq.heappush(ready, i)
        first = heapq.heappop(ready)
        ordered.append(nodes[first])
        sorter.done(first)
    return ordered


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names of the values that those use."""
    used, kept = set(outputs), []
    for node in reversed(nodes):
        if used.intersection(filter(None, node.output)):
            used.update(node.input)
            kept.append(node)
    return kept[::-1], used - {""}
