"""ONNX files against onnxruntime."""

import copy
import gzip
import pickle

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.graphs import assert_loads_as_it_runs, build, runtime_outputs, saved
from tests.corpus import CORPUS, NAMES, needs_corpus
from torchabstract.capture import limits, lower, onnx_ops

ROW = "(float[N, 4] x) => (float[N, M] y)"
IMAGE = "(float[N, 2, 5, 6] x) => (float[N, C, H, W] y)"
F32 = np.float32
DROPOUT = {"p": F32(0.5), "none": F32(0), "on": True, "off": False}
STATISTICS = {"s": F32([1] * 4), "b": F32([0] * 4), "m": F32([0] * 4), "v": F32([1] * 4)}


def dense():
    body = "{h = Gemm(x, w, b) r = Relu(h) y = MatMul(r, v)}"
    return build(ROW + body, w=(4, 4), b=(4,), v=(4, 2))


GRAPHS = {
    "transposed_b": build(ROW + "{y = Gemm<transB=1>(x, w, b)}", w=(4, 4), b=(4,)),
    "transposed_a": build(
        ROW + "{t = Transpose(x) y = Gemm<transA=1, alpha=0.3, beta=2.0>(t, w, b)}", w=(4, 4), b=(1, 4)
    ),
    "weights_first": build(ROW + "{t = Gemm<transB=1>(w, x, b) y = Transpose(t)}", w=(4, 4), b=(4, 1)),
    "variable_bias": build(ROW + "{r = Relu(x) y = Gemm(r, w, x)}", w=(4, 4)),
    "one_axis": build("(float[4] x) => (float[2] y) {h = MatMul(x, w) y = Add(h, b)}", w=(4, 2), b=(2,)),
    "sub_either_way": build(ROW + "{h = Sub(x, a) y = Sub(b, h)}", a=(4,), b=(4,)),
    "shared_product": build(
        ROW + "{m = MatMul(x, w) p = Add(m, a) q = Add(m, b) y = Sum(p, q, m)}", w=(4, 4), a=(4,), b=(4,)
    ),
    "old_clip": build(ROW + "{h = Clip<min=-1.0>(x) y = Clip<min=-3.4e38, max=0.5>(h)}", 9),
    "upper_clip": build(ROW + '{y = Clip(x, "", high)}', high=F32(0.5)),
    "slopes": build(ROW + "{h = LeakyRelu(x) y = PRelu(h, s)}", s=(4,)),
    "old_norm": build(
        ROW + "{y = BatchNormalization<momentum=0.9>(x, s, b, m, v)}",
        9,
        s=(4,),
        b=(4,),
        m=(4,),
        v=F32([1, 2, 3, 4]),
    ),
    "backward_slice": build(ROW + "{y = Slice(x, a, b, c, d)}", a=[-1], b=[-(2**62)], c=[1], d=[-2]),
    "backward_from_before": build(ROW + "{y = Slice(x, a, b, c, d)}", a=[-9], b=[-20], c=[1], d=[-1]),
    "out_of_order": build(ROW + "{y = Add(r, h) r = Relu(h) h = MatMul(x, w)}", w=(4, 4)),
    "idle_dropout": build(ROW + "{h = Dropout(x, p, off) y = Dropout(h, none, on)}", **DROPOUT),
    "split": build(ROW + "{a, b = Split<axis=1>(x) y = Max(a, b)}"),
    "old_softmax": build("(float[N, 3, 1] x) => (float[N, 3, 1] y) {y = Softmax<axis=1>(x)}", 11),
    "two_in_two_out": build(
        "(float[N, 1] a, float[N, 3] b) => (float[N, 3] y, float[N, 1] z) {y = Add(a, b) z = Abs(a)}"
    ),
    "rows_that_mix": build("(float[3, 2] x) => (float[3, 2] y) {m = ReduceMean<axes=[0]>(x) y = Sub(x, m)}"),
    "half": build("(float16[N, 4] x) => (float16[N, 2] y) {y = MatMul(x, w)}", w=np.ones((4, 2), np.float16)),
    "same_conv": build(
        IMAGE + '{y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w, b)}', w=(3, 2, 2, 3), b=(3,)
    ),
    "uneven_conv": build(IMAGE + "{y = Conv<pads=[1, 0, 0, 2], group=2>(x, w)}", w=(2, 1, 2, 2)),
    "uneven_pool": build(IMAGE + "{y = AveragePool<kernel_shape=[2, 3], pads=[0, 1, 1, 0]>(x)}"),
    "padded_pool": build(
        IMAGE + "{y = AveragePool<kernel_shape=[2, 3], pads=[0, 1, 0, 1], count_include_pad=1>(x)}"
    ),
    "reflect": build(IMAGE + '{y = Pad<mode="reflect">(x, p)}', p=[0, 0, 1, 2, 0, 0, 0, 1]),
    # As tf2onnx writes Keras's PReLU and channels-last convolution.
    "keras_prelu": build(ROW + "{p = Relu(x) n = Neg(x) r = Relu(n) s = Mul(a, r) y = Add(p, s)}", a=(4,)),
    "keras_conv": build(
        """(float[N, 3, 3, 2] x) => (float[N, M] y) {
            t = Transpose<perm=[0, 3, 1, 2]>(x) c = Conv(t, w) r = Relu(c) u = Transpose<perm=[0, 2, 3, 1]>(r)
            s = Shape(u) i = Cast<to=6>(s) n = Slice(i, zero, one) j = Concat<axis=0>(n, rest)
            k = Cast<to=7>(j) y = Reshape(u, k)}""",
        w=(2, 2, 2, 2),
        zero=[0],
        one=[1],
        rest=np.int32([-1]),
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name, tmp_path):
    assert_loads_as_it_runs(saved(GRAPHS[name], tmp_path))


def test_a_keras_embedding_needs_indices_that_are_not_negative(tmp_path):
    text = """(int32[N, 2] x) => (float[N, 2, 3] y) {
        wrapped = Add(x, count) f = Cast<to=1>(x) below = Less(f, zero) above = Not(below)
        p = Cast<to=6>(below) q = Cast<to=6>(above) a = Mul(p, wrapped) b = Mul(q, x) i = Add(a, b)
        y = Gather(table, i)}"""
    path = saved(build(text, count=np.int32(4), zero=F32(0), table=(4, 3)), tmp_path)
    model = assert_loads_as_it_runs(path, ta.Domain([0, 1], [3, 2], integer=[True, True]))
    with pytest.raises(ta.DomainError, match="whole numbers from 0"):
        lower(model, ta.Domain([-1, 1], [3, 2], integer=[True, True]))


def test_a_chain_becomes_plain_layers(tmp_path):
    model = assert_loads_as_it_runs(saved(dense(), tmp_path))
    assert [type(layer) for layer in model] == [nn.Linear, nn.ReLU, nn.Linear]
    assert (model.n_inputs, model.input_names) == (4, None)
    x = torch.ones(2, 4)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))


def test_loading_keeps_the_rounding_of_what_folds_away(tmp_path):
    graph = build(ROW + "{h = Add(x, c) g = Sub(h, c) y = MatMul(g, w)}", c=F32(1e4), w=np.eye(4, dtype=F32))
    assert (lower(ta.load(saved(graph, tmp_path)), ta.Domain.binary(4)).rounding() > 4e-4).all()


@pytest.mark.parametrize("graph", [dense(), GRAPHS["keras_conv"]])
def test_a_loaded_model_is_an_ordinary_module(graph, tmp_path):
    state = torch.get_rng_state()
    with torch.inference_mode():
        model = ta.load(saved(graph, tmp_path))
    assert torch.equal(state, torch.get_rng_state())
    x = torch.ones(3, model.n_inputs)
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(x), model(x))
    double = copy.deepcopy(model).double()
    torch.testing.assert_close(double(x.double()).float(), model(x))
    assert lower(double).network.dtype == torch.float64
    model(x).sum().backward()
    assert next(model.parameters()).grad is not None
    with pytest.raises(ta.DomainError, match=f"has 5 inputs but the model takes {model.n_inputs}"):
        lower(model, ta.Domain.binary(5))


def test_double_weights_behind_a_float_input(tmp_path):
    weight = np.full((4, 1), 1 / 3)
    model = ta.load(saved(build(ROW + "{y = MatMul(x, w)}", w=weight), tmp_path))
    assert model(torch.eye(4)).tolist() == weight.tolist()


def test_a_half_file_with_float_statistics_keeps_its_rounding(tmp_path):
    text = """(float16[N, 4] x) => (float16[N, 1] y) {
        n = BatchNormalization<epsilon=0.0>(x, s, b, m, v) y = MatMul(n, w)}"""
    path = saved(build(text, **STATISTICS, w=np.float16([[1], [0.04], [0], [0]])), tmp_path)
    domain = ta.Domain([100, 0, 0, 0], [101, 1, 1, 1])
    low, high = runtime_outputs(path, torch.tensor([[100.0, 0, 0, 0], [100, 1, 0, 0]]))
    assert high - low == 0.0625
    model = assert_loads_as_it_runs(path, domain)
    assert not ta.insignificant(model, domain, 0.05, [1], timeout=1).proved


@pytest.mark.parametrize(
    "graph",
    [
        build(
            ROW + "{y = BatchNormalization(x, s, b, m, v)}", **STATISTICS | dict.fromkeys("mv", np.ones(4))
        ),
        build(
            "(float[N, 2] a, double[N, 2] b) => (float[N, 2] y, double[N, 2] z) {y = Add(a, a) z = Neg(b)}"
        ),
    ],
)
def test_a_double_beside_a_float_does_not_hide_its_rounding(graph, tmp_path):
    assert lower(ta.load(saved(graph, tmp_path)), ta.Domain([0] * 4, [1] * 4)).rounding()[0] > 2**-25


def test_a_file_without_inputs_is_a_constant(tmp_path):
    text = "(float[N, 0] x) => (float[N, 1] y) {y = Gemm(x, w, b)}"
    model = ta.load(saved(build(text, w=(0, 1), b=F32([2.5])), tmp_path))
    assert model(torch.zeros(3, 0)).tolist() == [[2.5]] * 3
    assert lower(model).network.layers[0].bias.tolist() == [2.5]


def test_a_fixed_batch_is_a_batch(tmp_path):
    text = "(float[3, 2, 2] x) => (float[3, 1] y) {f = Reshape(x, s) y = MatMul(f, w)}"
    model = ta.load(saved(build(text, s=[3, -1], w=F32([[1], [2], [3], [4]])), tmp_path))
    assert model(torch.eye(4)).tolist() == [[1], [2], [3], [4]]


REFUSED = {
    r"\(Sin\) is an operator which is not supported": build(ROW + "{y = Sin(x)}"),
    r"\(Erf\) uses erf outside a GELU": build(ROW + "{y = Erf(x)}"),
    r"\(Div\) divides by zero": build(ROW + "{y = Div(x, s)}", s=F32([1, 0, 1, 1])),
    r"\(MatMul\) has a weight.*not finite": build(ROW + "{y = MatMul(x, w)}", w=np.full((4, 1), np.nan, F32)),
    r"\(Relu\) cannot be run.*novelty": build(ROW + "{y = Relu<novelty=1>(x)}"),
    r"\(Gemm\) cannot be run": build(ROW + "{y = Gemm(x, w)}", w=(3, 3)),
    r"\(Dropout\) is a dropout that is switched on": build(ROW + '{y = Dropout(x, "", on)}', **DROPOUT),
    r"'y' \(BatchNormalization\) normalises by the statistics of its batch": build(
        ROW + "{y, p, q = BatchNormalization<training_mode=1>(x, s, b, m, v)}", **STATISTICS
    ),
    r"statistics of its batch": build(
        ROW + "{y, p, q, r, t = BatchNormalization(x, s, b, m, v)}", 9, **STATISTICS
    ),
    r"mixes float16": build(ROW + "{y = Add(x, h)}", h=np.float16(1)),
    r"steps backwards": build(ROW + "{y = Slice(x, a, b, c, a)}", a=[-1], b=[2**63 - 1], c=[1]),
    r"depends on itself": build(ROW + "{y = Add(x, h) h = Relu(y)}"),
    r"undefined value": build(ROW + "{y = Add(x, missing)}"),
    r"no fixed shape": build("(float[N, K] x) => (float[N, K] y) {y = Relu(x)}"),
    r"opset is older": build(ROW + "{y = Relu(x)}", 6),
    r"has the type INT8": build(ROW + "{y = Add(x, q)}", q=np.int8(1)),
    r"depend on that row alone": build(ROW + "{m = ReduceMean<axes=[0]>(x) y = Sub(x, m)}"),
    r"padded image": build(
        IMAGE + "{y = AveragePool<kernel_shape=[9000, 9000], pads=[4500, 4500, 4500, 4500]>(x)}"
    ),
    r"runtimes disagree": build(
        IMAGE + '{y = Conv<auto_pad="SAME_UPPER", strides=[3, 3]>(x, w)}', w=(1, 2, 1, 1)
    ),
    r"limit": build(ROW + "{e = Expand(x, s) y = Relu(e)}", s=[10**6, 10**6, 1]),
    r"more than 100,000 inputs": build("(float[N, 99999999999] x) => (float[N, K] y) {y = Relu(x)}"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(message, tmp_path):
    with pytest.raises(ta.ModelError, match=f"model.onnx: .*{message}"):
        ta.load(saved(REFUSED[message], tmp_path))


def test_a_misread_operator_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_ops.OPERATORS, "Gemm", lambda x, w, b: x @ w.T + b)
    with pytest.raises(ta.ModelError, match="where the weights read from it give"):
        ta.load(saved(dense(), tmp_path))


@pytest.mark.parametrize(
    "content", [b"", b"not a model", dense().SerializeToString()[:90], pickle.dumps([1])]
)
def test_other_files(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ta.ModelError, match="not a readable ONNX"):
        ta.load(tmp_path / "model.onnx")


def test_gzip_and_the_size_limit(tmp_path, monkeypatch):
    data, path = dense().SerializeToString(), tmp_path / "model.onnx.gz"
    path.write_bytes(gzip.compress(data))
    assert_loads_as_it_runs(path, source=data)
    path.write_bytes(gzip.compress(bytes(2**21)))
    monkeypatch.setattr(limits, "FILE_BYTES", 2**20)
    with pytest.raises(ta.FileError, match="larger than the limit"):
        ta.load(path)
    with pytest.raises(ta.FileError, match="cannot read"):
        ta.load(tmp_path / "absent.onnx")


def test_external_data_stays_in_the_folder(tmp_path):
    path = tmp_path / "inner" / "model.onnx"
    path.parent.mkdir()
    onnx.save(dense(), path, save_as_external_data=True, location="data", size_threshold=0)
    assert_loads_as_it_runs(path)
    (path.parent / "short").write_bytes(b"1234")
    (path.parent / "data").rename(tmp_path / "data")
    (path.parent / "link").symlink_to(tmp_path / "data")
    outside = dict.fromkeys(["../data", str(tmp_path / "data"), "link"], "leads out of the model's folder")
    for location, message in (
        outside | {"data": "put that file beside", "short": "does not hold all"}
    ).items():
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ta.FileError, match=message):
            ta.load(path)


CORPUS_REFUSALS = {
    "multiInput_add": "no ordinary batch axis",
    "oneInput_twoBranches": "no ordinary batch axis",
}


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("**/*.onnx")), ids=lambda path: path.stem)
def test_corpus(path, tmp_path):
    source = onnx.load(path)
    if path.stem in CORPUS_REFUSALS:
        with pytest.raises(ta.ModelError, match=CORPUS_REFUSALS[path.stem]):
            ta.load(path)
        if len(source.graph.output) > 1:  # the way round that the message names
            del source.graph.output[1:]
            model = ta.load(saved(source, tmp_path))
            x = torch.randn(5, 12 if "one" in path.stem else 10, generator=torch.Generator().manual_seed(0))
            expected = runtime_outputs(source.SerializeToString(), x)
            torch.testing.assert_close(
                model(x.view(-1, model.n_inputs)).view(5, -1), expected, rtol=1e-4, atol=1e-4
            )
        return
    if source.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.DOUBLE:
        for tensor in source.graph.initializer:  # onnxruntime refuses the mixed types as they are
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(float), tensor.name)
            )
    domain = ta.Domain.load(path.with_suffix(".domain.json")) if path.stem in NAMES else None
    assert_loads_as_it_runs(path, domain, source.SerializeToString())
