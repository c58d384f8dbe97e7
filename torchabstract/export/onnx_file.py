"""The plainest ONNX: one flat input and a chain of Gemm and Relu, which every verifier reads.

Curves, products and norms take the standard operators for them.
"""

import json
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import capture
from ..capture.modules import is_affine, is_plain_head, rounded_norm, runs
from ..capture.tiers import Normalisation, Tier, around, tiers_of
from ..domain.names import checked_names
from ..errors import ArgumentError, DomainError, ModelError
from ..files import write_atomically
from ..network import Network
from ..rewrites import kinks_as_relus

# Old enough for Marabou and for any onnxruntime in use; onnx's own default is ahead of both.
_OPSET = 13
_LATER_OPSETS = {"HardSwish": 14, "Mish": 18, "Gelu": 20}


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
    `input_names` are stored for `ta.load`, and default to the model's own. So are its `categories`.
    """
    write_atomically(path, onnx_bytes(model, input_names=input_names, logits=logits))


def onnx_bytes(model: nn.Module, *, input_names: Sequence[str] | None = None, logits: bool = False) -> bytes:
    """The file that `export_onnx` writes."""
    model = capture.as_module(model, None)
    lowered = capture.lower(model, logits=logits)
    network = lowered.network
    names = getattr(model, "input_names", None) if input_names is None else input_names
    try:
        names = None if names is None else checked_names(names, network.n_inputs)
    except DomainError as error:
        raise ArgumentError(f"input_names must be {network.n_inputs} strings: {error}") from error
    stated, own_names = capture.stated_labels(model), getattr(model, "input_names", None)
    default = checked_names(None, network.n_inputs)
    renamed = zip(own_names or default, names or default, strict=False)
    labels = {new: stated[old] for old, new in renamed if old in stated}
    tiers = lowered.tiers if _has_products(network) else tiers_of(file_form(network).layers)
    return _file(network, tiers, names, labels, lowered.centre)


def _has_products(network: Network) -> bool:
    return "square" in network.curves


def file_form(network: Network) -> Network:
    """The network with the neurons that its file has. More ReLUs would break the spelling of a product."""
    return network if _has_products(network) else kinks_as_relus(network)


def network_bytes(network: Network, input_names: Sequence[str] | None = None) -> bytes:
    """The network as an ONNX file."""
    return _file(network, tiers_of(file_form(network).layers), input_names)


class _Writer:
    """The nodes and constants of a graph. Each method adds some, and returns the name of its result."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, role: str, values: Tensor) -> str:
        from onnx import numpy_helper

        stored = values.cpu().to(self.dtype) if values.is_floating_point() else values
        if not stored.isfinite().all():
            raise ModelError("a folded weight is too large for float32; export model.double() instead")
        self.constants.append(numpy_helper.from_array(stored.numpy(), f"{role}{len(self.nodes)}"))
        return self.constants[-1].name

    def node(self, operator: str, *operands: str, **attributes: Any) -> str:
        from onnx import helper

        index = len(self.nodes)
        name = f"{operator.lower()}{index}"
        self.nodes.append(helper.make_node(operator, operands, [name], f"node{index}", **attributes))
        return name

    def gemm(self, x: str, weight: Tensor, bias: Tensor) -> str:
        return self.node("Gemm", x, self.constant("weight", weight), self.constant("bias", bias), transB=1)

    def split(self, z: str, widths: list[int]) -> list[str]:
        if len(widths) == 1:
            return [z]
        name = self.node("Split", z, self.constant("widths", torch.tensor(widths, device="cpu")), axis=1)
        self.nodes[-1].output.extend(f"{name}_{i}" for i in range(1, len(widths)))
        return list(self.nodes[-1].output)

    def activation(self, z: str, name: str | None, slope: Tensor) -> str:
        match name:
            case None:
                return (
                    self.node("PRelu", z, self.constant("slope", slope))
                    if slope.any()
                    else self.node("Relu", z)
                )
            case "elu":
                return self.node("Elu", z, alpha=float(slope[0]))
            case "gelu_tanh":
                return self.node("Gelu", z, approximate="tanh")
            case "silu":
                return self.node("Mul", z, self.node("Sigmoid", z))
            case "square":
                return self.node("Mul", z, z)
            case "rsqrt":
                return self.node("Reciprocal", self.node("Sqrt", z))
        return self.node("HardSwish" if name == "hardswish" else name.capitalize(), z)

    def norm(self, v: str, norm: Normalisation) -> str:
        norm = rounded_norm(norm, self.dtype)
        weight, eps = torch.tensor([norm.weight, norm.eps], dtype=self.dtype, device="cpu")
        total = self.node(
            "ReduceSum", self.node("Mul", v, v), self.constant("axes", torch.tensor([1], device="cpu"))
        )
        variance = self.node(
            "Add", self.node("Mul", total, self.constant("share", weight)), self.constant("eps", eps)
        )
        return self.node("Div", v, self.node("Sqrt", variance))

    def tier(self, x: str, tier: Tier) -> str:
        z = self.gemm(x, tier.layer.weight, tier.layer.bias)
        if is_affine(tier):
            return z
        plain = runs(tier)
        pieces = iter(self.split(z, [len(slope) for _, slope in plain] + tier.joint_widths))
        results = [self.activation(next(pieces), *run) for run in plain]
        if tier.products:
            results.append(self.node("Mul", next(pieces), next(pieces)))
        results += map(self.norm, pieces, tier.norms)
        return self.node("Concat", *results, axis=1) if results[1:] else results[0]


def _file(
    network: Network,
    tiers: Sequence[Tier],
    input_names: Sequence[str] | None,
    labels: object = None,
    centre: Tensor | None = None,
) -> bytes:
    from onnx import TensorProto, helper

    wide = network.dtype == torch.float64
    writer, value = _Writer(torch.float64 if wide else torch.float32), "x"
    if centre is not None:  # not Sub, whose constant Marabou adds
        value = writer.node("Add", value, writer.constant("shift", -centre))
    for tier in around(tiers, centre):
        value = writer.tier(value, tier)
    if head := network.head:
        value = writer.node(head.kind.capitalize(), value)
        if not is_plain_head(head):
            writer.gemm(value, head.weight, head.bias)
    writer.nodes[-1].output[0] = "y"
    kind = TensorProto.DOUBLE if wide else TensorProto.FLOAT
    x = helper.make_tensor_value_info("x", kind, ["batch", network.n_inputs])
    y = helper.make_tensor_value_info("y", kind, ["batch", network.n_outputs])
    opset = max(_LATER_OPSETS.get(node.op_type, _OPSET) for node in writer.nodes)
    model = helper.make_model(
        helper.make_graph(writer.nodes, "network", [x], [y], writer.constants),
        ir_version=8 if opset < 19 else 9,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="torchabstract",
    )
    stored = {"input_names": None if input_names is None else list(input_names), "categories": labels or None}
    helper.set_model_props(
        model, {key: json.dumps(value) for key, value in stored.items() if value is not None}
    )
    return model.SerializeToString()
