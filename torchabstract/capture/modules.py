"""From a Network back to plain torch layers, and what identifies a model."""

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from ..errors import Error
from ..network import Network
from .calling import borrowed, tapes
from .lowering import lower
from .tape import Tape

if TYPE_CHECKING:
    from ..domain import Domain


def _parameter(values: Tensor, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(values.detach().to(dtype, copy=True))


def _linear(weight: Tensor, bias: Tensor, dtype: torch.dtype) -> nn.Linear:
    linear = nn.Linear(1, 1, device="meta")  # initialising a real one would draw random numbers
    linear.out_features, linear.in_features = weight.shape
    linear.weight, linear.bias = _parameter(weight, dtype), _parameter(bias, dtype)
    return linear


def _activation(slope: Tensor, dtype: torch.dtype) -> nn.Module:
    if not slope.any():
        return nn.ReLU()
    prelu = nn.PReLU(len(slope), device="meta")
    prelu.weight = _parameter(slope, dtype)
    return prelu


@torch.inference_mode(False)
def to_module(network: Network, dtype: torch.dtype) -> nn.Sequential:
    """The network as Linear, ReLU and PReLU layers and its head, in eval mode, rounded to dtype."""
    modules: list[nn.Module] = []
    for layer in network.layers:
        modules.append(_linear(layer.weight, layer.bias, dtype))
        if (layer.slope != 1).any():
            modules.append(_activation(layer.slope, dtype))
    if head := network.head:
        modules.append({"sigmoid": nn.Sigmoid(), "tanh": nn.Tanh(), "softmax": nn.Softmax(-1)}[head.kind])
        if head.bias.any() or not torch.equal(head.weight, torch.eye(len(head.bias)).to(head.weight)):
            modules.append(_linear(head.weight, head.bias, dtype))
    return nn.Sequential(*modules).eval()


def trace(model: nn.Module, domain: "Domain | None" = None) -> fx.GraphModule:
    """The model's eval-mode function as a graph of plain layers on (batch, n). It shares nothing with it.

    Scalers, BatchNorm and hooks are folded into the Linear layers, whose weights are then rounded to the
    model's dtype. `domain` is needed only where the model does not show how many inputs it takes.
    """
    lowered = lower(model, domain)
    with torch.inference_mode(False):
        chain = to_module(lowered.network, lowered.network.dtype).to(lowered.device)
    graph = fx.Graph()
    value = graph.placeholder("x")
    for name, _ in chain.named_children():
        value = graph.call_module(name, (value,))
    graph.output(value)
    return fx.GraphModule(chain, graph)


def _description(tape: Tape) -> Iterator[Any]:
    number = np.zeros(tape.size, np.int64)  # counts only the nodes in use
    for nodes in slice(tape.inputs.stop), *(step.nodes for step in tape.steps):
        number[nodes] = 1
    number = number.cumsum()
    yield from (tape.inputs, number[tape.outputs])
    for step in tape.steps:
        yield number[step.index]
        yield from (v for key, v in vars(step).items() if key not in ("nodes", "index", "layer", "within"))


def fingerprint(model: nn.Module, domain: "Domain | None" = None) -> str:
    """The SHA-256 of every operation and weight between the model's input and its output.

    Names, modes and devices do not count, but hooks and the code of `forward` do. A model that cannot be
    recorded is identified by its weights and the types of its layers.
    """
    digest = hashlib.sha256()
    with borrowed(model):
        try:
            signature, tape = next(tapes(model, None if domain is None else domain.lower))
            parts = [signature.dtype, *_description(tape)]
        except Error:
            parts = [type(module).__name__ for module in model.modules()]
            parts += [t.detach().cpu().double().numpy() for t in (*model.parameters(), *model.buffers())]
    for part in parts:
        digest.update(repr(getattr(part, "shape", part)).encode())
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
