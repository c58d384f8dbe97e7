"""Splitting a subproblem's box, storing it, and reading a bound off it."""

import math

import torch
from torch import Tensor

from ...activations import TINY, UNIT, Hexagon, Interval, Pair
from ...lanes import Table, Variable, rows, where
from ..goals import Goal
from .heads import Logits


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


def on_logits(goal: Goal, logits: Table[Hexagon], gamma: float) -> Logits:
    """An anchored goal's row is ±1 on one logit, so its a and a' are exact."""
    rise, fall = Variable(TINY), Variable(TINY)
    ends = [(Variable(), Variable()) for _ in Pair._fields]
    for i in rows(goal.logits):
        z, weight = logits[i], goal.row[i]
        margin = gamma * weight.abs() * z.delta.magnitude
        rise.add(z.delta.support(weight) + margin)
        fall.add(z.delta.support(-weight) + margin)
        for (low, high), copy in zip(ends, z.copies, strict=True):
            low.add(-copy.support(-weight))
            high.add(copy.support(weight))
    first, second = (Interval(low.value, high.value) for low, high in ends)
    total = Interval(*(where(goal.anchored, end, 0.0) for end in first.plus(second).outward(4 * UNIT)))
    extent = Interval(where(goal.anchored, second.low, -math.inf), where(goal.anchored, first.high, math.inf))
    return Logits(Interval(-fall.value, rise.value), total, extent)
