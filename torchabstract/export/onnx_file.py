"""The plainest ONNX: one flat input and a chain of Gemm and Relu, which every verifier reads."""

import json
import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .. import capture
from ..domain.names import checked_names
from ..errors import ArgumentError, DomainError, ModelError
from ..files import write_atomically
from ..network import Network
from ..passes.networks import pure_relu

# Old enough for Marabou and for any onnxruntime in use; onnx's own default is ahead of both.
_IR_VERSION = 8
_OPSET = 13


def export_onnx(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    logits: bool = False,
) -> None:
    """Write model as one self-contained file that maps "x" of shape (batch, n) to "y" of shape (batch, m).

    Scalers, BatchNorm, branches and leaky slopes are folded into the chain. A final sigmoid, tanh or softmax
    stays, unless `logits` is set. The file is float64 for a float64 model, and float32 for any other.
    `input_names` are stored for `ta.load`, and default to the model's own.
    """
    write_atomically(path, onnx_bytes(model, input_names=input_names, logits=logits))


def onnx_bytes(model: nn.Module, *, input_names: Sequence[str] | None = None, logits: bool = False) -> bytes:
    """The file that `export_onnx` writes."""
    network = capture.lower(model, logits=logits).network
    names = getattr(model, "input_names", None) if input_names is None else input_names
    try:
        names = None if names is None else checked_names(names, network.n_inputs)
    except DomainError as error:
        raise ArgumentError(f"input_names must be {network.n_inputs} strings: {error}") from error
    return network_bytes(network, names)


def network_bytes(network: Network, input_names: Sequence[str] | None = None) -> bytes:
    """The network as an ONNX file."""
    from onnx import TensorProto, helper, numpy_helper

    wide = network.dtype == torch.float64
    nodes, constants, value = [], [], "x"
    steps = _steps(network)
    for index, (operator, parameters) in enumerate(steps):
        name = "y" if index == len(steps) - 1 else f"{operator.lower()}{index}"
        for role, tensor in parameters.items():
            stored = tensor.to("cpu", torch.float64 if wide else torch.float32)
            if not stored.isfinite().all():
                raise ModelError("a folded weight is too large for float32; export model.double() instead")
            constants.append(numpy_helper.from_array(stored.numpy(), f"{role}{index}"))
        operands = [value, *(f"{role}{index}" for role in parameters)]
        transposed = 1 if parameters else None
        nodes.append(helper.make_node(operator, operands, [name], f"node{index}", transB=transposed))
        value = name
    kind = TensorProto.DOUBLE if wide else TensorProto.FLOAT
    x = helper.make_tensor_value_info("x", kind, ["batch", network.n_inputs])
    y = helper.make_tensor_value_info("y", kind, ["batch", network.n_outputs])
    model = helper.make_model(
        helper.make_graph(nodes, "network", [x], [y], constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="torchabstract",
    )
    if input_names is not None:
        helper.set_model_props(model, {"input_names": json.dumps(list(input_names))})
    return model.SerializeToString()


def _steps(network: Network) -> list[tuple[str, dict[str, Tensor]]]:
    """Each node's operator and constants, in order."""
    steps: list[tuple[str, dict[str, Tensor]]] = []
    for layer in pure_relu(network).layers:
        steps += [("Gemm", {"weight": layer.weight, "bias": layer.bias}), ("Relu", {})]
    steps.pop()
    if head := network.head:
        steps.append((head.kind.capitalize(), {}))
        if head.bias.any() or not head.weight.equal(torch.eye(head.weight.shape[1]).to(head.weight)):
            steps.append(("Gemm", {"weight": head.weight, "bias": head.bias}))
    return steps
