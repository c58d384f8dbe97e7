"""Taking out of a network what cannot matter on a domain."""

from dataclasses import replace

import torch
from torch import Tensor

from ..network import Head, Layer, Network, activate

NEGLIGIBLE = 1e-9


def as_sigmoid(network: Network) -> Network:
    """A softmax over two classes is a sigmoid of their difference, for which bounds are exact."""
    head = network.head
    if not head or head.kind != "softmax" or head.weight.shape[1] != 2:
        return network
    margin = Layer.affine(head.weight.new_tensor([[1.0, -1.0]]), head.weight.new_zeros(1))
    sigmoid = Head("sigmoid", head.weight[:, :1] - head.weight[:, 1:], head.bias + head.weight[:, 1])
    return replace(network, layers=(*network.layers, margin), head=sigmoid)


def simplify(network: Network, boxes: list[Tensor], spread: Tensor) -> tuple[Network, list[Tensor], Tensor]:
    """Drop dead neurons and weights that move no logit by a noticeable part of its spread.

    boxes bound the inputs and each layer. Returns the network, which neurons of each layer it keeps, and
    how far each row of a box may have moved. Weight decay leaves denormal weights, which slow a CPU badly.
    """
    layers = network.layers
    ranges = [torch.stack([box[0, :, :2].amin((1, 2)), box[1, :, :2].amax((1, 2))]) for box in boxes]
    sizes = [ranges[0].abs().amax(0)]
    sizes += [activate(z, layer.slope).abs().amax(0) for layer, z in zip(layers, ranges[1:], strict=True)]
    gain = 1 / spread
    budget = NEGLIGIBLE / sum(layer.weight.numel() for layer in layers)
    kept = [torch.ones_like(spread, dtype=torch.bool)]
    weights: list[Tensor] = []
    for layer, size in zip(reversed(layers), reversed(sizes[:-1]), strict=True):
        magnitude, gain = layer.weight.abs(), gain * layer.slope.abs().clamp(min=1)
        useless = (magnitude * size).mul_(gain[:, None]) <= budget
        weights.insert(0, layer.weight.masked_fill(useless, 0))
        kept.insert(0, ~useless[kept[0]].all(0))
        kept[0][0] |= ~kept[0].any()
        gain = gain @ magnitude
    kept[0][:] = True
    moved = [torch.zeros_like(sizes[0])]
    for layer, weight, size in zip(layers, weights, sizes, strict=False):
        change = (layer.weight - weight).abs() @ size + weight.abs() @ moved[-1]
        moved.append(change * layer.slope.abs().clamp(min=1))
    smaller = tuple(
        Layer(
            weight[rows].T[columns].T if not (rows.all() and columns.all()) else weight,
            layer.bias[rows],
            layer.slope[rows],
        )
        for layer, weight, columns, rows in zip(layers, weights, kept, kept[1:], strict=False)
    )
    return replace(network, layers=smaller), kept, torch.cat(moved) * (1 + 1e-6)
