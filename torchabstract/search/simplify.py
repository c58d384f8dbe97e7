"""Taking out of a network what cannot matter on a domain."""

from dataclasses import replace

import torch
from torch import Tensor

from ..activations import Interval
from ..network import Network

NEGLIGIBLE = 1e-9


def simplify(network: Network, ranges: list[Interval], spread: Tensor) -> tuple[Network, Tensor, Tensor]:
    """Drop dead neurons and weights that move no logit by a noticeable part of its spread.

    `ranges` bound the inputs and each layer. Returns the network, which rows it keeps, and how far each
    row may have moved. Weight decay leaves denormal weights, which slow a CPU badly.
    """
    layers = network.layers
    everything = torch.cat([z.low for z in ranges]).zero_()
    limited = (layer for layer in layers if layer.kind is not None or layer.limits is not None)
    if any(end.isfinite().any() for layer in limited for end in layer.known):
        return network, everything == 0, everything  # the limits are known of this network alone
    sizes = [
        ranges[0].magnitude,
        *(layer.post_interval(*z).magnitude for layer, z in zip(layers, ranges[1:], strict=True)),
    ]
    gain, allowed = 1 / spread, NEGLIGIBLE / sum(layer.weight.numel() for layer in layers)
    kept = [torch.ones_like(spread, dtype=torch.bool)]
    weights: list[Tensor] = []
    for layer, size, z in zip(layers[::-1], sizes[-2::-1], ranges[::-1], strict=False):
        magnitude, gain = layer.weight.abs(), gain * layer.steepness(*z).clamp(min=1)
        useless = (magnitude * size).mul_(gain[:, None]) <= allowed
        weights.insert(0, layer.weight.masked_fill(useless, 0))
        kept.insert(0, ~useless[kept[0]].all(0))
        kept[0][0] |= ~kept[0].any()
        gain = gain @ magnitude
    kept[0][:] = True
    if torch.cat(kept).all() and all(map(torch.equal, weights, (layer.weight for layer in layers))):
        return network, everything == 0, everything
    moved, error = [torch.zeros_like(sizes[0])], torch.zeros_like(sizes[0])
    for layer, weight, size, z in zip(layers, weights, sizes, ranges[1:], strict=False):
        moved.append(((layer.weight - weight).abs() @ size + weight.abs() @ error) * (1 + 1e-6))
        error = moved[-1] * layer.steepness(*z.widened(moved[-1]))
    smaller = tuple(
        replace(layer, weight=weight if columns.all() else weight[:, columns]).rows(
            slice(None) if rows.all() else rows
        )
        for layer, weight, columns, rows in zip(layers, weights, kept, kept[1:], strict=False)
    )
    return replace(network, layers=smaller), torch.cat(kept), torch.cat(moved)
