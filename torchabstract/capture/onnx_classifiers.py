"""A classifier as scikit-learn's exporter writes it: its labels, and the last steps to its probabilities.

It gives two classes the scores (−z, z), takes the sigmoid of both, and divides probabilities by their sum. In
exact arithmetic that is (1 − sigmoid(z), sigmoid(z)) and a division by 1, which is one head on one logit.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

from .onnx_nodes import attribute, kind_of

LINEAR = "ai.onnx.ml.LinearClassifier"
OURS = "torchabstract"


def class_labels(graph: GraphProto) -> list[str] | None:
    """From the node that lists them, or from the table in which the largest score is looked up."""
    largest = {node.output[0] for node in graph.node if kind_of(node) == "ArgMax"}
    tables = {t.name: t for t in graph.initializer if t.data_location != TensorProto.EXTERNAL}
    for node in graph.node:
        if labels := attribute(node, "classlabels_strings", "classlabels_ints", "classlabels_int64s"):
            return list(map(str, labels))
        picks = kind_of(node) == "ai.onnx.ml.ArrayFeatureExtractor" and largest.intersection(node.input[1:])
        if picks and node.input[0] in tables:
            return list(map(str, numpy_helper.to_array(tables[node.input[0]]).ravel().tolist()))
    return None


def _are_opposite(values: Any) -> bool:
    """Whether there are two along the last axis, and one is minus the other."""
    values = np.asarray(values)
    return values.shape[-1:] == (2,) and bool((values[..., 0] == -values[..., 1]).all())


def simplified(nodes: Sequence[NodeProto], constants: Mapping[str, Tensor]) -> list[NodeProto]:
    """The nodes, with the steps above in their plain form. Some may then be unused."""
    makers = {name: node for node in nodes for name in node.output}
    opposite: set[str] = set()  # values of the form (−z, z)
    adding_up: set[str] = set()  # values that are positive, and add up to 1 along their second and last axis

    def made_by(name: str, kind: str) -> NodeProto | None:
        return makers[name] if name in makers and kind_of(makers[name]) == kind else None

    def is_opposite(name: str, rank: int = 1) -> bool:
        stored = name in constants and constants[name].ndim >= rank
        return name in opposite or (stored and _are_opposite(constants[name]))

    def is_own_sum(x: str, divisor: str) -> bool:
        total = made_by(divisor, "ReduceSum")
        if total is None or not attribute(total, "keepdims", default=1):
            return False
        axes = attribute(total, "axes") or [constants[a].item() for a in total.input[1:] if a in constants]
        size = made_by(total.input[0], "Abs")
        return axes == [1] and (size or total).input[0] == x

    def ours(kind: str, node: NodeProto, x: str, y: str) -> NodeProto:
        adding_up.add(y)
        return helper.make_node(kind, [x], [y], node.name, domain=OURS)

    result = []
    for node in nodes:
        kind, x, y = kind_of(node), next(iter(node.input), ""), node.output[-1]
        weighted = kind == "MatMul" and node.input[1] in constants and is_opposite(node.input[1], rank=2)
        if weighted or (kind == "Add" and all(map(is_opposite, node.input))):
            opposite.add(y)
        elif kind == "Sigmoid" and x in opposite and any(_divides(other, y) for other in nodes):
            node = ours("TwoClasses", node, x, y)
        elif kind == LINEAR:
            squash, intercepts = attribute(node, "post_transform"), attribute(node, "intercepts", default=[])
            weights = np.reshape(attribute(node, "coefficients"), (len(intercepts) or 1, -1)).T
            if squash == "SOFTMAX":
                adding_up.add(y)
            elif squash == "LOGISTIC" and _are_opposite(weights) and _are_opposite(intercepts):
                result.append(scores := _without_squash(node))
                node = ours("TwoClasses", node, scores.output[-1], y)
        elif x in adding_up and (_is_l1(node) or (kind == "Div" and is_own_sum(x, node.input[1]))):
            node = ours("Renormalised", node, x, y)
        result.append(node)
    return result


def _without_squash(classifier: NodeProto) -> NodeProto:
    label, probabilities = classifier.output
    outputs = [label, f"{probabilities} (scores)"]
    scores = helper.make_node(
        classifier.op_type, classifier.input, outputs, classifier.name, domain=classifier.domain
    )
    scores.attribute.extend(a for a in classifier.attribute if a.name != "post_transform")
    return scores


def _is_l1(node: NodeProto) -> bool:
    return kind_of(node) == "ai.onnx.ml.Normalizer" and attribute(node, "norm") == "L1"


def _divides(node: NodeProto, name: str) -> bool:
    return (_is_l1(node) or kind_of(node) == "Div") and node.input[0] == name
