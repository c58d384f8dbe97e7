"""A model file whose impacts are known: relu(x @ WEIGHTS + 100) is linear on small inputs."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

WEIGHTS = [2.0, -0.5, 0.0, 1.0]


def write_model(path, names=None, sigmoid=False):
    """With names, each input is a tensor of its own, as scikit-learn writes a model fitted on a DataFrame."""

    def tensor(name, width):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])

    nodes = [helper.make_node("Concat", names, ["x"], axis=1)] if names else []
    nodes += [
        helper.make_node("Gemm", ["x", "w", "bias"], ["z"]),
        helper.make_node("Relu", ["z"], ["h"]),
        helper.make_node("Gemm", ["h", "v", "shift"], ["logit" if sigmoid else "y"]),
        *([helper.make_node("Sigmoid", ["logit"], ["y"])] if sigmoid else []),
    ]
    values = {"w": [[weight] for weight in WEIGHTS], "bias": [100], "v": [[1, -3]], "shift": [-100, 300]}
    constants = [numpy_helper.from_array(np.float32(value), name) for name, value in values.items()]
    inputs = [tensor(name, 1) for name in names] if names else [tensor("x", len(WEIGHTS))]
    graph = helper.make_graph(nodes, "linear", inputs, [tensor("y", 2)], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
