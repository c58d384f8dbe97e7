"""Proved facts about single points, from one vectorised pass through the network."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..network import UNIT, Network
from .decisions import Rule

_VALUES_AT_ONCE = 2**17  # in the widest layer, so that a pass stays in the cache
_VALUES_ON_A_GPU = 2**24


class Outputs(NamedTuple):
    """The exact outputs lie within `error` of `values`, with room for one more weighted sum of them."""

    values: Tensor  # (..., n_outputs), on the CPU
    error: Tensor

    @classmethod
    def between(cls, low: Tensor, high: Tensor) -> "Outputs":
        room = 4 * UNIT * (low.shape[-1] + 4) * torch.maximum(low.abs(), high.abs())
        return cls(low / 2 + high / 2, high / 2 - low / 2 + room)

    def clearance(self, rule: Rule) -> Tensor:
        return rule.gap(self.values) - rule.allowance(self.error)

    def weighted(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds (..., len(rows)) on weighted sums of the outputs."""
        centre, radius = self.values @ rows.T, self.error @ rows.abs().T
        return centre - radius, centre + radius


def batches(network: Network, points: Tensor) -> Iterator[Tensor]:
    """points (..., n_inputs) as batches of rows on the network's device."""
    widest = max(max(layer.weight.shape) for layer in network.layers)
    room = _VALUES_AT_ONCE if network.device.type == "cpu" else _VALUES_ON_A_GPU
    return (part.to(network.device) for part in points.flatten(0, -2).split(max(room // widest, 64)))


def evaluate(network: Network, points: Tensor) -> Outputs:
    """points has shape (..., n_inputs), and holds at least one."""
    low, high = (
        torch.cat(ends).cpu().view(*points.shape[:-1], network.n_outputs)
        for ends in zip(*(_enclose(network, part) for part in batches(network, points)), strict=True)
    )
    return Outputs.between(low, high)


def _enclose(network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    """Bounds on the outputs at each row of x.

    Through leading layers of kinks, one error for each neuron serves all rows, which is several times quicker
    than an interval for each.
    """
    layers, error = list(network.layers), x.new_zeros(x.shape[1])
    while len(layers) > 1 and not layers[0].curves:
        layer = layers.pop(0)
        _, error = layer.rounding(x.abs().amax(0), error)
        x = layer.activate(layer.pre(x), overwrite=True)
    return replace(network, layers=tuple(layers)).output_interval(x - error, x + error)


def least_change(low: Tensor, high: Tensor) -> Tensor:
    """The largest difference that is certain between some points, given bounds (..., points, rows)."""
    return (low.amax(-2) - high.amin(-2)).amax(-1).nan_to_num(0.0, 0.0).clamp(min=0) * (1 - 4 * UNIT)


def most_change(low: Tensor, high: Tensor) -> Tensor:
    """The largest difference that is possible between them."""
    return (high.amax(-2) - low.amin(-2)).amax(-1).nan_to_num(torch.inf, torch.inf) * (1 + 4 * UNIT)


def widest_pair(values: Tensor) -> Tensor:
    """(cases, 2): the two points that lie furthest apart, given values (cases, points, rows)."""
    top, bottom = values.max(1), values.min(1)
    row = (top.values - bottom.values).argmax(1, keepdim=True)
    return torch.cat([top.indices.gather(1, row), bottom.indices.gather(1, row)], 1)
