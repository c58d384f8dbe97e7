"""Small rewrites of a Network that the passes, the exports, the solvers and the reduction share."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .activations import KINK
from .errors import ModelError
from .network import Head, Layer, Network

WIDEST = 4_000


def require_piecewise_linear(method: str, network: Network) -> None:
    """Refuse hidden curves on behalf of a method that can express only ReLUs and their kin."""
    if curves := network.curves:
        origin = " (products and norms become these too)" if {"square", "rsqrt"} & set(curves) else ""
        raise ModelError(
            f"{method} takes only piecewise linear networks, and this one has {', '.join(curves)}{origin}; "
            "use method='search'"
        )


def require_narrow(method: str, count: int, what: str) -> None:
    """Refuse on behalf of a method that builds a square matrix of this side."""
    if count > WIDEST:
        raise ModelError(f"{method} takes at most {WIDEST:,} {what}, and this model has {count:,}")


def kinks_as_relus(network: Network) -> Network:
    """The same function with every hidden kink a ReLU: another slope becomes relu(z) − slope·relu(−z)."""
    layers = list(network.layers)
    for depth in range(len(layers) - 1):
        layer, following = layers[depth : depth + 2]
        leaky = (layer.slope != 0) & (layer.kinds == KINK)
        weight, bias = (torch.cat([part, -part[leaky]]) for part in (layer.weight, layer.bias))
        slope = torch.cat([layer.slope.masked_fill(leaky, 0), torch.zeros_like(layer.slope[leaky])])
        kind = None if layer.kind is None else torch.cat([layer.kind, layer.kind[leaky]])
        layers[depth] = Layer(weight, bias, slope, kind)
        mirrored = -following.weight[:, leaky] * layer.slope[leaky]
        layers[depth + 1] = replace(following, weight=torch.cat([following.weight, mirrored], 1))
    return replace(network, layers=tuple(layers))


def pure_relu(network: Network) -> Network:
    """The same function with every hidden neuron a ReLU."""
    require_piecewise_linear("a chain of ReLUs", network)
    return kinks_as_relus(network)


def combine_outputs(network: Network, rows: Tensor) -> Network:
    """The network of rows @ network(x)."""
    if head := network.head:
        return replace(network, head=Head(head.kind, rows @ head.weight, rows @ head.bias))
    *hidden, last = network.layers
    return replace(network, layers=(*hidden, Layer.affine(rows @ last.weight, rows @ last.bias)))


def other_columns(count: int, columns: Sequence[int]) -> list[int]:
    return sorted(set(range(count)) - set(columns))
