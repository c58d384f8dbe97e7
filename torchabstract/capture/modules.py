"""From a Network back to plain torch layers."""

import torch
from torch import Tensor, fx, nn

from ..domain import Domain
from ..network import Network
from .lowering import lower


def _parameter(values: Tensor, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(values.detach().to(dtype, copy=True))


def _linear(weight: Tensor, bias: Tensor, dtype: torch.dtype) -> nn.Linear:
    # Linear.__init__ draws random numbers, and on the meta device it makes an older torch import sympy.
    linear = nn.Linear.__new__(nn.Linear)
    nn.Module.__init__(linear)
    linear.out_features, linear.in_features = weight.shape
    linear.weight, linear.bias = _parameter(weight, dtype), _parameter(bias, dtype)
    return linear


def _activation(slope: Tensor, dtype: torch.dtype) -> nn.Module:
    if not slope.any():
        return nn.ReLU()
    prelu = nn.PReLU(len(slope), device="cpu")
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
        if head.bias.any() or not torch.equal(
            head.weight, torch.eye(len(head.bias), device=head.bias.device).to(head.weight)
        ):
            modules.append(_linear(head.weight, head.bias, dtype))
    return nn.Sequential(*modules).eval()


def trace(model: nn.Module, domain: Domain | None = None) -> fx.GraphModule:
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
