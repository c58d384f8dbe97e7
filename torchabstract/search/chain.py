"""A network laid out for batches of subproblems."""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from ..network import UNIT, Layer, Network


@dataclass(frozen=True, eq=False)
class Stage:
    """One layer. Vectors are columns, (width, 1), so that they broadcast over a batch."""

    rows: slice  # its neurons in a box
    weight: Tensor
    magnitude: Tensor  # |weight|
    bias: Tensor
    slope: Tensor
    bend: Tensor  # 1 − slope: the activation is slope·z + bend·relu(z)
    relu: bool  # every slope is 0

    @classmethod
    def of(cls, layer: Layer, start: int) -> "Stage":
        bias, slope = layer.bias[:, None], layer.slope[:, None]
        weight, rows = layer.weight.contiguous(), slice(start, start + len(bias))
        return cls(rows, weight, weight.abs(), bias, slope, 1 - slope, not slope.any())


class Chain:
    """The inputs and all neurons as the rows of one table, the inputs first and the logits last."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.n = network.n_inputs
        starts = list(accumulate([self.n, *(len(layer.bias) for layer in network.layers)]))
        self.stages = [Stage.of(layer, start) for layer, start in zip(network.layers, starts, strict=False)]
        self.rows = starts[-1]
        self.inputs, self.logits = slice(0, self.n), self.stages[-1].rows
        self.weights = sum(stage.weight.numel() for stage in self.stages)
        self.slope = torch.cat([self.stages[0].slope.new_ones(self.n, 1), *(s.slope for s in self.stages)])
        self.bend = 1 - self.slope
        self.straight = torch.where(self.bend == 0, -torch.inf, self.bend * 0)  # −∞ where there is no kink
        self.bias = torch.cat([self.bend[: self.n], *(stage.bias for stage in self.stages)])
        self.steepest = max(1.0, float(self.slope.abs().max()), float(self.bend.abs().max()))
        # No sum in a bound has more terms than there are rows, and each term takes a few dozen
        # operations, each of which errs by UNIT relative to a magnitude that `size` covers.
        self.gamma = 8 * UNIT * (self.rows + 32) * self.steepest


def apply(weight: Tensor, values: Tensor) -> Tensor:
    """weight times the first axis of values."""
    return (weight @ values.flatten(1)).view(len(weight), *values.shape[1:])
