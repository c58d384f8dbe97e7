"""Splitting a subproblem's box, storing it, and reading a bound off it."""

import math

import torch
from torch import Tensor

from ...activations import TINY, Hexagon, Interval
from ...lanes import Table, Variable, rows, where
from ..goals import Goal


def split(box: Table[Hexagon], count: int, place: Tensor, cut: Tensor, upper: Tensor) -> None:
    """Both halves keep the cut, so together they cover the box wherever it lies."""
    side = (place / count).floor()
    row = place - side * count
    for position, ranges in enumerate((box.first, box.second, box.delta)):
        old = ranges.at(row)
        half = Interval(where(upper, cut, old.low), where(upper, old.high, cut))
        ranges.put(row, old.meet(half).where(side == position, old))


def outward(z: Interval, dtype: torch.dtype) -> Interval:
    """Wide enough to hold z after it is rounded to dtype. An end of exactly zero stays."""
    if dtype == torch.float64:
        return z
    info = torch.finfo(dtype)
    low, high = z.outward(info.eps)
    return Interval(where(low == 0, low, low - 2 * info.tiny), where(high == 0, high, high + 2 * info.tiny))


def on_logits(goal: Goal, logits: Table[Hexagon], gamma: float) -> tuple[Interval, Interval]:
    """From a box alone, the range of the objective a − a', and the extent of an anchored goal."""
    rise, fall, highest, lowest = Variable(TINY), Variable(TINY), Variable(), Variable()
    for i in rows(goal.logits):
        z, weight = logits[i], goal.row[i]
        margin = gamma * weight.abs() * z.delta.magnitude
        rise.add(z.delta.support(weight) + margin)
        fall.add(z.delta.support(-weight) + margin)
        highest.add(z.first.support(weight))
        lowest.add(-z.second.support(-weight))
    extent = Interval(
        where(goal.anchored, lowest.value, -math.inf), where(goal.anchored, highest.value, math.inf)
    )
    return Interval(-fall.value, rise.value), extent
