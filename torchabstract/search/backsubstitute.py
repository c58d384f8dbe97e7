"""Linear bounds on neurons in terms of the inputs (CROWN: Zhang et al., NeurIPS 2018).

Each copy of each subproblem is a *member*; the functions here treat the two copies alike.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from . import polygon
from .chain import Stage, apply
from .simplex import Simplices
from .space import Space


@dataclass(frozen=True, eq=False)
class Lines:
    """A few tables (width, members) that describe one layer, or the inputs."""

    table: Tensor
    simplices: Simplices | None = None

    @classmethod
    def of_inputs(cls, space: Space, box: Tensor, which: Tensor) -> "Lines":
        """The middle and radius of each range, and whether its one-hot group binds."""
        parts = list(polygon.centred(box[:, :, :2]))
        if space.simplices:
            pinned = space.pinned(which)
            parts.append(torch.stack([torch.ones_like(pinned), 1 - pinned], 1))
        return cls(torch.stack(parts).flatten(2), space.simplices)

    @classmethod
    def of_stage(cls, stage: Stage, box: Tensor, rounding: Tensor) -> "Lines":
        """For any a, a·activation(z) ≤ (a·slope + |a|·slope_gap)·(z − bias) + a·level + |a|·level_gap."""
        lower, upper = box[:, :, :2]
        chord = polygon.chord_slope(lower, upper)
        tangent = chord.round()
        slope, slope_gap = chord.lerp(tangent, 0.5), (chord - tangent).mul_(0.5)
        level = level_gap = (chord * lower.clamp(max=0)).mul_(-0.5)
        if not stage.relu:
            bend = stage.bend[:, None]
            slope, slope_gap = stage.slope[:, None] + bend * slope, bend.abs() * slope_gap
            level, level_gap = bend * level, bend.abs() * level
        bias = stage.bias[:, None]
        level, level_gap = level.addcmul(slope, bias), level_gap.addcmul(slope_gap, bias) + rounding[:, None]
        return cls(torch.stack([slope, slope_gap, level, level_gap]).flatten(2))

    @cached_property
    def _by_member(self) -> tuple[Tensor, ...]:
        return self.table.transpose(1, 2).contiguous().unbind(0)

    def rows(self, member: Tensor) -> list[Tensor]:
        return [part.index_select(0, member) for part in self._by_member]


def backsubstitute(
    stages: list[Stage], lines: list[Lines], inputs: Lines, neuron: Tensor, member: Tensor
) -> tuple[Tensor, Tensor]:
    """Bounds (2, count) on some neurons of the last stage, and each input's part (count, n) in them."""
    *earlier, last = stages
    sides = last.weight.new_tensor([[-1.0], [1.0]])
    row = last.weight.index_select(0, neuron)
    cost, total = sides[:, None] * row, sides * last.bias[:, 0].index_select(0, neuron)
    for stage, line in zip(reversed(earlier), reversed(lines), strict=True):
        slope, slope_gap, level, level_gap = line.rows(member)
        size = row.abs() if stage is earlier[-1] else cost.abs()
        total += (cost * level).addcmul_(size, level_gap).sum(2)
        cost = cost.mul_(slope).addcmul_(size, slope_gap) @ stage.weight
    middle, radius, *applies = inputs.rows(member)
    if inputs.simplices:
        total += inputs.simplices.shift(
            cost.permute(2, 0, 1), (middle + radius).T[:, None], applies[0].T[:, None]
        )
    parts = cost.abs().mul_(radius)
    return sides * (total + torch.addcmul(parts, cost, middle).sum(2)), parts[0] + parts[1]


def compose(first: Stage, second: Stage, lines: Lines, inputs: Lines) -> tuple[Tensor, Tensor]:
    """The same for all of the second layer: bounds (2, width, members) and parts (width, n, members).

    With few inputs this is much cheaper, as all members share two products.
    """
    (middle, radius), (slope, slope_gap, level, level_gap) = inputs.table, lines.table
    centre, terms = first.weight @ middle, first.weight[:, :, None] * radius
    cost = apply(second.weight, terms * slope[:, None])
    cost_gap = apply(second.magnitude, terms.mul_(slope_gap[:, None]))
    value = torch.addmm(second.bias, second.weight, level.addcmul(slope, centre))
    value_gap = second.magnitude @ level_gap.addcmul(slope_gap, centre)
    above, below = (cost + cost_gap).abs_(), cost.sub_(cost_gap).abs_()
    return torch.stack([value - value_gap - below.sum(1), value + value_gap + above.sum(1)]), above.add_(
        below
    )
