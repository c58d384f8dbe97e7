"""Linear bounds on chosen neurons in terms of the inputs (CROWN: Zhang et al., NeurIPS 2018).

Each copy of each subproblem is a *member*. Tensors here have the members first, so that the lines of
one member are one row to gather.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from . import polygon
from .chain import Stage
from .simplex import Simplices
from .space import Space


@dataclass(frozen=True, eq=False)
class Lines:
    table: Tensor
    simplices: Simplices | None = None

    @cached_property
    def by_member(self) -> Tensor:
        return self.table.transpose(1, 2).contiguous()

    @classmethod
    def of_inputs(cls, space: Space, box: Tensor, which: Tensor) -> "Lines":
        lower, upper = box[:, :, :2]
        middle = lower.lerp(upper, 0.5)
        parts = [middle, upper - middle]
        if space.simplices:
            pinned = space.pinned(which)
            parts.append(torch.stack([torch.ones_like(pinned), 1 - pinned], 1))
        return cls(torch.stack(parts).flatten(2), space.simplices)


def lines_of(stage: Stage, box: Tensor, rounding: Tensor) -> Lines:
    """a·activation(z) ≤ (a·slope + |a|·slope_gap)·z + a·level + |a|·level_gap for any a, on the box."""
    lower, upper = box[:, :, :2]
    chord = polygon.chord_slope(lower, upper)
    tangent = chord.round()
    slope, slope_gap = chord.lerp(tangent, 0.5), (chord - tangent).mul_(0.5)
    level = level_gap = (chord * lower.clamp(max=0)).mul_(-0.5)
    if not stage.relu:
        bend = stage.bend[:, None]
        slope, slope_gap = stage.slope[:, None] + bend * slope, bend.abs() * slope_gap
        level, level_gap = bend * level, bend.abs() * level
    # The layer's bias goes in here too, which saves a product for each row.
    bias = stage.bias[:, None]
    level, level_gap = level.addcmul(slope, bias), level_gap.addcmul(slope_gap, bias) + rounding[:, None]
    return Lines(torch.stack([slope, slope_gap, level, level_gap]).flatten(2))


def backsubstitute(
    stages: list[Stage], lines: list[Lines], inputs: Lines, neuron: Tensor, member: Tensor
) -> tuple[Tensor, Tensor]:
    """Upper bounds (2, count) on z and −z for neurons of the last stage, and each input's part in them."""
    *earlier, last = stages
    sides = last.weight.new_tensor([[1.0], [-1.0]])
    row = last.weight.index_select(0, neuron)
    total = sides * last.bias[:, 0].index_select(0, neuron)
    cost = torch.stack([row, -row])
    for stage, line in zip(reversed(earlier), reversed(lines), strict=True):
        slope, slope_gap, level, level_gap = (part.index_select(0, member) for part in line.by_member)
        size = cost.abs() if stage is not earlier[-1] else row.abs()
        total += (cost * level).addcmul_(size, level_gap).sum(2)
        cost = cost.mul_(slope).addcmul_(size, slope_gap) @ stage.weight
    middle, radius, *applies = (part.index_select(0, member) for part in inputs.by_member)
    if inputs.simplices:
        upper = (middle + radius).T[:, None]
        total += inputs.simplices.shift(cost.permute(2, 0, 1), upper, applies[0].T[:, None])
    reach = cost.abs().mul_(radius)
    return total + torch.addcmul(reach, cost, middle).sum(2), reach[0] + reach[1]
