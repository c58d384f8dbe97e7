"""Folding what is constant on a domain into the biases, and a bound on what that and the rounding change."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..network import TINY, UNIT, Head, Layer, Network, activate

Ranges = Sequence[tuple[Tensor, Tensor]]
"""Proved bounds on a network's inputs, then on each layer's pre-activations."""

Masks = Sequence[Tensor]
"""Which of a network's inputs stay, then which neurons of each layer."""


def needed(network: Network, ranges: Ranges, inputs: Tensor) -> Masks:
    """The neurons that are not dead, depend on `inputs` and reach the output. No layer is left empty."""
    masks = [inputs]
    for layer, (_, upper) in zip(network.layers[:-1], ranges[1:], strict=False):
        masks.append(layer.weight[:, masks[-1]].any(1) & ~((layer.slope == 0) & (upper <= 0)))
    masks.append(torch.ones_like(network.layers[-1].bias, dtype=torch.bool))
    for depth in range(len(network.layers) - 1, 0, -1):
        masks[depth] &= network.layers[depth].weight[masks[depth + 1]].any(0)
        masks[depth][0] |= ~masks[depth].any()
    return masks


def rounded(network: Network, dtype: torch.dtype) -> Network:
    """The network with its numbers rounded to dtype, and still held in float64."""
    return replace(network.to(dtype).to(torch.float64), dtype=dtype)


def fold(network: Network, point: Tensor, masks: Masks) -> Network:
    """The network of what the masks keep. Everything else has the value that it takes at point."""
    layers = []
    for layer, columns, rows in zip(network.layers, masks, masks[1:], strict=False):
        layers.append(
            Layer(layer.weight[rows][:, columns], layer.pre(point * ~columns)[rows], layer.slope[rows])
        )
        point = activate(layer.pre(point), layer.slope)
    return rounded(replace(network, layers=tuple(layers)), network.dtype)


def deviation(network: Network, ranges: Ranges, other: Network, masks: Masks) -> Tensor:
    """Per output, a bound on |network − other| in exact arithmetic. `other` has what the masks keep.

    Nothing is assumed of the rest: a neuron that is not constant is charged with its whole range.
    """
    low, high = ranges[0]
    error = torch.zeros_like(low[masks[0]])
    steps = zip(network.layers, other.layers, ranges[1:], masks, masks[1:], strict=False)
    for layer, copy, (z_low, z_high), columns, rows in steps:
        weight = layer.weight[rows]
        least, most = Layer.affine(weight[:, ~columns], layer.bias[rows]).pre_interval(
            low[~columns], high[~columns]
        )
        # The second term covers a weight that is itself a rounded product.
        changed = (weight[:, columns] - copy.weight).abs() + 4 * UNIT * copy.weight.abs()
        size = torch.maximum(-low, high)[columns]
        error = (
            torch.maximum(most - copy.bias, copy.bias - least) + changed @ size + copy.weight.abs() @ error
        )
        bend = (layer.slope[rows] - copy.slope).abs() * (-z_low[rows]).clamp(min=0)
        error = error * copy.slope.abs().clamp(min=1) + bend
        low, high = layer.post_interval(z_low, z_high)
    if network.head and other.head:
        error = _through_head(network.head, other.head, error)
    return (error * (1 + 1e-6) + TINY).nan_to_num(torch.inf, torch.inf)


def _through_head(head: Head, copy: Head, error: Tensor) -> Tensor:
    """No squashed value is larger than 1, or moves by more than the largest logit does."""
    changed = (head.weight - copy.weight).abs().sum(1) + (head.bias - copy.bias).abs()
    return copy.weight.abs().sum(1) * error.max() + changed
