"""The twin network: two copies that share every input but some, so that its output is exactly the change."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..domain import Domain
from ..network import Layer, Network


@dataclass(frozen=True, eq=False)
class Twin:
    """Over the box, `network` takes every value of f(x) − f(x'), with all inputs taken as real.

    Its input is x, then one entry for each column that varies: x' there or, if `stepped`, the step x − x'.
    """

    network: Network
    lower: Tensor
    upper: Tensor
    stepped: bool


def twin_network(network: Network, domain: Domain, columns: Sequence[int]) -> Twin:
    """The twin of a network's logits for x, x' that differ only on `columns`."""
    varied, n = list(columns), network.n_inputs
    low, high, step = domain.lower[varied], domain.upper[varied], domain.step[varied]
    identity = torch.eye(n + len(varied), dtype=torch.float64, device="cpu")
    x, extra = identity[:n], identity[n:]
    stepped = bool((step < high - low).any())
    layers = []
    if stepped:
        # A limit on x − x' is no box, but one on the step is. A layer of its own keeps x' within its range:
        # x' = low + relu(x − step − low) − relu(x − step − high). It passes x on as relu(x − lower).
        moved = x[varied] - extra
        layers.append(Layer.relu(torch.cat([x, moved, moved]), -torch.cat([domain.lower, low, high])))
        x, above_low, above_high = torch.eye(n + 2 * len(varied)).to(x).split([n, len(varied), len(varied)])
        extra, high = above_low - above_high, step.minimum(high - low)
        low = -high
    other = x.clone()
    other[varied] = extra

    first, *rest = network.layers
    bias = first.pre(domain.lower) if stepped else first.bias
    weight = torch.cat([first.weight @ x, first.weight @ other])
    layers.append(Layer(weight, bias.repeat(2), first.slope.repeat(2)))
    layers += [Layer(torch.block_diag(k.weight, k.weight), k.bias.repeat(2), k.slope.repeat(2)) for k in rest]
    weights = layers.pop().weight.chunk(2)
    layers.append(Layer.affine(weights[0] - weights[1], torch.zeros_like(network.layers[-1].bias)))
    box = torch.cat([domain.lower, low]), torch.cat([domain.upper, high])
    return Twin(Network(tuple(layers), dtype=network.dtype), *box, stepped)
