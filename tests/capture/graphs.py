"""Small ONNX files written out as text, and onnxruntime as the judge of what they compute."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper

import torchabstract as ta
from torchabstract.capture import lower


def build(text, opset=17, **weights):
    """A weight given as a tuple is random, with that shape."""
    text = text.replace('""', "absent")  # the parser of onnx 1.17 takes no empty name
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.ml": 1]> g {text}')
    for node in model.graph.node:
        node.input[:] = ["" if name == "absent" else name for name in node.input]
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.normal(size=value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def runtime_outputs(source, x):
    """The floating-point outputs for each flat row of x, run one row at a time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(source, options)
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
    types |= {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
    rows = []
    for row in x.numpy():
        feeds = {}
        for spec in session.get_inputs():
            shape = [size if isinstance(size, int) else 1 for size in spec.shape]
            part, row = np.split(row, [np.prod(shape, dtype=int)])
            feeds[spec.name] = part.reshape(shape).astype(types[spec.type])
        outputs = [
            np.array(list(y[0].values())) if isinstance(y, list) else y for y in session.run(None, feeds)
        ]
        rows.append(np.concatenate([y.ravel() for y in outputs if y.dtype.kind == "f"]))
    return torch.from_numpy(np.stack(rows))


def assert_loads_as_it_runs(path, domain=None, source=None):
    """The loaded module, and the network lowered from it, agree with onnxruntime within the allowance."""
    model = ta.load(path)
    domain = domain or ta.Domain([-3.0] * model.n_inputs, [3.0] * model.n_inputs)
    lowered = lower(model, domain)
    x = domain.sample(40, torch.Generator().manual_seed(0)).to(lowered.network.dtype)
    expected = runtime_outputs(source or path, x).double()
    close = {"rtol": 0, "atol": 400 * torch.finfo(x.dtype).eps * expected.abs().max().item()}
    torch.testing.assert_close(model(x).double(), expected, **close)
    torch.testing.assert_close(model(x[:2]).double(), expected[:2], **close)
    torch.testing.assert_close(lowered.network(x.double()), expected, **close)
    assert ((lowered.network(x.double()) - expected).abs() <= 2 * lowered.rounding() + lowered.drift).all()
    return model
