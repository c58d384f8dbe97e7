"""Our reading of each ONNX operator, and the evaluator that checks it at loading, against onnxruntime."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.capture.graphs import build, runtime_outputs
from torchabstract.capture.onnx_file import read_onnx
from torchabstract.capture.program import LoadedGraph

ROW = "(float[N, 6] x) => (float[N, M] y)"
SEQUENCE = "(float[N, 2, 5] x) => (float[N, C, L] y)"
IMAGE = "(float[N, 2, 5, 6] x) => (float[N, C, H, W] y)"
F32 = np.float32


def assert_runs_as_onnxruntime(model):
    data = model.SerializeToString()
    graph = read_onnx(data, Path())
    (shape,) = (spec.shape for spec in graph.inputs)
    noise = torch.randn(4, math.prod(shape), generator=torch.Generator().manual_seed(0))
    x = noise * torch.tensor([[0.01], [1], [5], [200]])
    expected = runtime_outputs(data, x)
    (checked,) = graph.reference([x.reshape(-1, *shape[1:])])
    for found in LoadedGraph(graph)(x), checked.reshape(4, -1):
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)


CURVES = """Tanh Sigmoid Gelu Gelu<approximate="tanh"> Erf Elu Elu<alpha=0.3> Selu Selu<alpha=2.0,gamma=0.5>
    Celu<alpha=0.4> Softplus Softsign Mish HardSwish HardSigmoid HardSigmoid<alpha=0.1,beta=0.3> Exp
    Reciprocal Swish Swish<alpha=1.7> ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"""


@pytest.mark.parametrize("operator", CURVES.split())
def test_curves_and_reductions(operator):
    operands = "x, axes" if operator.startswith("Reduce") else "x"
    opset = 24 if operator.startswith("Swish") else 20
    assert_runs_as_onnxruntime(build(ROW + f"{{y = {operator}({operands})}}", opset, axes=[1]))


GRAPHS = {
    "log_and_root": build(ROW + "{a = Abs(x) r = Sqrt(a) l = Log(a) y = Div(l, r)}"),
    "integer_power": build(ROW + "{y = Pow(x, p)}", p=np.int64(3)),
    "powers": build(ROW + "{y = Pow(x, p)}", p=F32([1, 2, 3, 1, 2, 3])),
    "layer_norm": build(ROW + "{y = LayerNormalization(x, s, b)}", s=(6,), b=(6,)),
    "wide_layer_norm": build(SEQUENCE + "{y = LayerNormalization<axis=1, epsilon=0.1>(x, s)}", s=(2, 5)),
    "broadcast_layer_norm": build(SEQUENCE + "{y = LayerNormalization(x, s, b)}", s=(2, 5), b=(2, 5)),
    "rms_norm": build(ROW + "{y = RMSNormalization(x, s)}", 23, s=(6,)),
    "global_max": build(SEQUENCE + "{y = GlobalMaxPool(x)}"),
    "dilated_max": build(
        IMAGE + "{y = MaxPool<kernel_shape=[2, 3], dilations=[2, 2], pads=[1, 1, 0, 1]>(x)}"
    ),
    "same_max": build(IMAGE + '{y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">(x)}'),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name):
    assert_runs_as_onnxruntime(GRAPHS[name])


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
def test_pooling_windows(pool):
    pads = [0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0]
    for kernel, stride, pad, ceil in itertools.product([2, 3], [1, 2, 3], pads, [0, 1]):
        options = f"kernel_shape={[kernel] * 2}, strides={[stride] * 2}, pads={pad}, ceil_mode={ceil}"
        assert_runs_as_onnxruntime(build(IMAGE + f"{{y = {pool}{options}>(x)}}", 22))
