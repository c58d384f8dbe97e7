"""Proved facts about single points, from one vectorised pass through the network."""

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

    def clearance(self, rule: Rule) -> Tensor:
        return rule.gap(self.values) - rule.allowance(self.error)

    def weighted(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds (..., len(rows)) on weighted sums of the outputs."""
        centre, radius = self.values @ rows.T, self.error @ rows.abs().T
        return centre - radius, centre + radius


def evaluate(network: Network, points: Tensor) -> Outputs:
    """points has shape (..., n_inputs)."""
    widest = max(max(layer.weight.shape) for layer in network.layers)
    room = _VALUES_AT_ONCE if network.device.type == "cpu" else _VALUES_ON_A_GPU
    parts = (part.to(network.device) for part in points.flatten(0, -2).split(max(room // widest, 64)))
    low, high = (
        torch.cat(ends).cpu().view(*points.shape[:-1], network.n_outputs)
        for ends in zip(*(network.output_interval(part, part) for part in parts), strict=True)
    )
    size = torch.maximum(low.abs(), high.abs())
    return Outputs(low / 2 + high / 2, high / 2 - low / 2 + 4 * UNIT * (network.n_outputs + 4) * size)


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
