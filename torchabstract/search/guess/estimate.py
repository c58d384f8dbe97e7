"""A goal's value at a pair of points, in the working precision."""

import math
from typing import NamedTuple

from torch import Tensor

from ...activations import Interval, Pair
from ...activations.squashing import logistic
from ...lanes import Table, Variable, only_if, rows, table, where
from ..chain import Chain
from ..goals import SOFTMAX, Goal


class Estimate(NamedTuple):
    value: Tensor  # of the output's change
    reached: Tensor  # no bound on this goal can fall below it


def bound_at(goal: Goal, logits: Table[Pair]) -> Tensor:
    """What the goal's bound would be if the logits were known to be these."""
    first, second = Variable(), Variable()
    for i in rows(goal.logits):
        first.add(goal.row[i] * logits[i].first)
        second.add(goal.row[i] * logits[i].second)
    anywhere = Interval(first.value - math.inf, first.value + math.inf)
    extent = Interval(second.value, first.value).where(goal.anchored, anywhere)
    return goal.squash.value(first.value - second.value, extent)


def through_head(goal: Goal, logits: Table[Tensor], gradient: Table[Tensor] | None = None) -> Tensor:
    """The goal's output at some logits, but for a constant. `gradient` gets its gradient, up to a factor."""
    total = Variable()
    for _ in only_if(goal.head != SOFTMAX):
        for i in rows(goal.logits):
            z = logits[i].double()
            value, slope, _curvature = logistic(z * goal.squash.gain)
            total.add(goal.weights[i] * where(goal.squash.applies, value * goal.squash.gain, z))
            if gradient is not None:
                gradient[i] = goal.weights[i] * where(goal.squash.applies, slope + 1e-9, 1.0)
    for _ in only_if(goal.head == SOFTMAX):
        top, mass = Variable(-math.inf), Variable()
        for i in rows(goal.logits):
            top.raise_to(logits[i].double())
        for i in rows(goal.logits):
            mass.add(share := (logits[i] - top.value).exp())
            total.add(share * goal.weights[i])
        total.set(total.value / mass.value)
        if gradient is not None:
            for i in rows(goal.logits):
                gradient[i] = (logits[i] - top.value).exp() / mass.value * (goal.weights[i] - total.value)
    return total.value


def estimate(fast: Chain, goal: Goal, point: Table[Pair], inside: Tensor) -> Estimate:
    values = table(Pair, fast.rows, fast.dtype)
    for i in rows(fast.inputs):
        values[i] = point[i]
    for layer in fast.layers():
        fast.forward(layer, values, values)
        for activation, i in fast.neurons(layer):
            values[i] = Pair(*(activation.value(z + fast.bias[i]) for z in values[i]))
    logits = values.shifted(fast.logits.start)
    value = through_head(goal, logits.first) - through_head(goal, logits.second)
    return Estimate(
        where(inside & (value < math.inf), value, -math.inf), where(inside, bound_at(goal, logits), -math.inf)
    )
