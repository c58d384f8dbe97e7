"""From a Network back to plain torch layers, which load and run without this package."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..activations import CURVES, KINK, kind_of
from ..domain import Domain
from ..network import Head, Network
from .intake import as_module
from .lowering import lower
from .tiers import Normalisation, Tier, around, tiers_of

# Torch has a layer for these curves, and a function of the same name for the others.
LAYERS: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "gelu_tanh": functools.partial(nn.GELU, "tanh"),
    "silu": nn.SiLU,
    "softplus": functools.partial(nn.Softplus, threshold=40),  # where its jump is below 1e-17
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
}


def _parameter(values: Tensor, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(values.detach().to(dtype, copy=True).contiguous())


def linear_layer(weight: Tensor, bias: Tensor, dtype: torch.dtype) -> nn.Linear:
    # Linear.__init__ draws random numbers, and on the meta device it makes an older torch import sympy.
    linear = nn.Linear.__new__(nn.Linear)
    nn.Module.__init__(linear)
    linear.out_features, linear.in_features = weight.shape
    linear.weight, linear.bias = _parameter(weight, dtype), _parameter(bias, dtype)
    return linear


def runs(tier: Tier) -> list[tuple[str | None, Tensor]]:
    """The tier's plain neurons as runs of one activation: its name (None for a kink), and their slopes."""
    kinds, slope = tier.layer.kinds[: tier.plain], tier.layer.slope[: tier.plain]
    alphas = torch.where(kinds == kind_of("elu"), slope, 0)
    groups = [
        (kind, len(list(run)))
        for (kind, _), run in itertools.groupby(zip(kinds.tolist(), alphas.tolist(), strict=True))
    ]
    slopes = slope.split([count for _, count in groups])
    return [
        (None if kind == KINK else CURVES[kind].name, part)
        for (kind, _), part in zip(groups, slopes, strict=True)
    ]


def is_affine(tier: Tier) -> bool:
    return tier.layer.kind is None and not (tier.products or tier.norms or (tier.layer.slope != 1).any())


def is_plain_head(head: Head) -> bool:
    """Whether nothing follows the squashing function."""
    square = head.weight.shape[0] == head.weight.shape[1] == head.weight.count_nonzero()
    return bool(square and (head.weight.diagonal() == 1).all() and not head.bias.any())


def rounded_norm(norm: Normalisation, dtype: torch.dtype) -> Normalisation:
    weight, eps = torch.tensor([norm.weight, norm.eps], dtype=dtype, device="cpu").tolist()
    return replace(norm, weight=weight, eps=max(eps, torch.finfo(dtype).tiny * torch.finfo(dtype).eps))


def _activation(
    name: str | None, slope: Tensor, dtype: torch.dtype
) -> nn.Module | Callable[[Tensor], Tensor]:
    if name == "elu":
        return nn.ELU(slope[0].to(dtype).item())
    if name:
        return LAYERS[name]() if name in LAYERS else getattr(torch, name)
    if not slope.any():
        return nn.ReLU()
    prelu = nn.PReLU(len(slope), device="cpu")
    prelu.weight = _parameter(slope, dtype)
    return prelu


def _activations(tier: Tier, dtype: torch.dtype) -> nn.Module:
    """What follows the tier's Linear: one layer of torch's if that will do, and else a small graph."""
    plain = [(_activation(name, slope, dtype), len(slope)) for name, slope in runs(tier)]
    if len(plain) == 1 and isinstance(plain[0][0], nn.Module) and not (tier.products or tier.norms):
        return plain[0][0]
    root, graph = nn.Module(), fx.Graph()
    z: Any = fx.Proxy(graph.placeholder("z"), fx.proxy.GraphAppendingTracer(graph))
    ends = list(itertools.accumulate([0, *(width for _, width in plain), *tier.joint_widths]))
    pieces = (z[:, start:stop] for start, stop in itertools.pairwise(ends))
    results = []
    for i, (activation, _) in enumerate(plain):
        if isinstance(activation, nn.Module):
            root.add_module(f"activation{i}", activation)
            results.append(graph.call_module(f"activation{i}", (next(pieces).node,)))
        else:
            results.append(graph.call_function(activation, (next(pieces).node,)))
    if tier.products:
        results.append((next(pieces) * next(pieces)).node)
    for norm, v in zip(tier.norms, pieces, strict=True):
        results.append((v * rounded_norm(norm, dtype).factor(v)).node)
    graph.output(graph.call_function(torch.cat, (results, 1)))
    return fx.GraphModule(root, graph)


@torch.inference_mode(False)
def _sequence(tiers: Sequence[Tier], head: Head | None, dtype: torch.dtype) -> nn.Sequential:
    modules: list[nn.Module] = []
    for tier in tiers:
        modules.append(linear_layer(tier.layer.weight, tier.layer.bias, dtype))
        if not is_affine(tier):
            modules.append(_activations(tier, dtype))
    if head:
        modules.append(nn.Softmax(-1) if head.kind == "softmax" else LAYERS[head.kind]())
        if not is_plain_head(head):
            modules.append(linear_layer(head.weight, head.bias, dtype))
    return nn.Sequential(*modules).eval()


def to_module(network: Network, dtype: torch.dtype) -> nn.Sequential:
    """The network as Linear layers, activations and its head, in eval mode, rounded to dtype.

    The squares that spell a product or a norm become that operation again, which rounds far less.
    """
    return _sequence(tiers_of(network.layers), network.head, dtype)


def trace(model: nn.Module, domain: Domain | None = None) -> fx.GraphModule:
    """The model's eval-mode function as a graph of plain layers on (batch, n). It shares nothing with it.

    Scalers, BatchNorm and hooks are folded into the Linear layers, whose weights are then rounded to the
    model's dtype. Only a mean that dwarfs its input's spread is taken off by a step of its own.
    `domain` is needed only where the model does not show how many inputs it takes.
    """
    lowered = lower(as_module(model, domain), domain)
    network, centre, graph = lowered.network, lowered.centre, fx.Graph()
    value = graph.placeholder("x")
    with torch.inference_mode(False):
        chain = _sequence(around(lowered.tiers, centre), network.head, network.dtype).to(lowered.device)
        if centre is not None:
            chain.register_buffer("centre", centre.to(lowered.device, network.dtype, copy=True))
            value = graph.call_function(torch.sub, (value, graph.get_attr("centre")))
    for name, _ in chain.named_children():
        value = graph.call_module(name, (value,))
    graph.output(value)
    return fx.GraphModule(chain, graph)
