"""Folding what is constant on a domain into the biases."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..network import Layer, Network

Ranges = Sequence[tuple[Tensor, Tensor]]
"""Proved bounds on a network's inputs, then on each layer's pre-activations."""

Masks = Sequence[Tensor]
"""Which of a network's inputs stay, then which neurons of each layer."""


def needed(network: Network, ranges: Ranges, inputs: Tensor) -> Masks:
    """The neurons that are not dead, depend on `inputs` and reach the output. No layer is left empty.

    With curves all stay: a product or a norm is spelt by several neurons, and is found again by them.
    """
    if network.curves:
        return [inputs, *(torch.ones_like(layer.bias, dtype=torch.bool) for layer in network.layers)]
    masks = [inputs]
    for layer, (_, upper) in zip(network.layers[:-1], ranges[1:], strict=False):
        masks.append(layer.weight[:, masks[-1]].any(1) & ~((layer.slope == 0) & (upper <= 0)))
    masks.append(torch.ones_like(network.layers[-1].bias, dtype=torch.bool))
    for depth in range(len(network.layers) - 1, 0, -1):
        masks[depth] &= network.layers[depth].weight[masks[depth + 1]].any(0)
        masks[depth][0] |= ~masks[depth].any()
    return masks


def fold(network: Network, point: Tensor, masks: Masks) -> Network:
    """The network of what the masks keep. Everything else has the value that it takes at point."""
    layers = []
    for layer, columns, rows in zip(network.layers, masks, masks[1:], strict=False):
        bias = layer.bias if columns.all() else layer.pre(point.where(~columns, 0))[twins(layer)]
        layers.append(replace(layer, weight=layer.weight[:, columns], bias=bias, limits=None).rows(rows))
        point = layer.activate(layer.pre(point))
    return replace(network, layers=tuple(layers))


def twins(layer: Layer) -> Tensor | slice:
    """For each neuron, one with the same weights. A norm has such twins, and rounding must not part them."""
    if "square" not in layer.curves:
        return slice(None)
    distinct, group = torch.cat([layer.weight, layer.bias[:, None]], 1).unique(dim=0, return_inverse=True)
    rows = torch.arange(len(group), device=group.device)
    return rows.new_zeros(len(distinct)).scatter_reduce(0, group, rows, "amax")[group]
