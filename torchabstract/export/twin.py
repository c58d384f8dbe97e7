"""The twin network: two copies that share every input but some, so that its output is exactly the change."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..domain import Domain
from ..network import Layer, Network
from ..rewrites import require_piecewise_linear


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
    require_piecewise_linear("the twin network", network)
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

    # From here on, the matrices x and other pick each copy's values out of the twin's latest layer.
    for depth, layer in enumerate(network.layers[:-1]):
        first, second = layer.weight @ x, layer.weight @ other
        bias = layer.pre(domain.lower) if stepped and depth == 0 else layer.bias
        own = (first != second).any(1)  # the copies share the neurons that `columns` do not reach
        parts = (first, second), (bias, bias), (layer.slope, layer.slope)
        layers.append(Layer(*(torch.cat([a, b[own]]) for a, b in parts)))
        x, extra = torch.eye(len(layers[-1].bias)).to(x).tensor_split([len(bias)])
        other = x.index_put((own,), extra)
    last = network.layers[-1]
    layers.append(Layer.affine(last.weight @ (x - other), torch.zeros_like(last.bias)))
    box = torch.cat([domain.lower, low]), torch.cat([domain.upper, high])
    return Twin(Network(tuple(layers), dtype=network.dtype), *box, stepped)
