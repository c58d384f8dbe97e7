"""The best bound on a subproblem's linear objective, and what it says of the output."""

import math

from torch import Tensor

from ...activations import Pair
from ...lanes import Table, Variable, constant, minimum, only_if, rows, where
from ..goals import Goal
from .heads import Logits

GRAIN = 2.0**-30
"""A tilt is a multiple of this, so 1 ± tilt is exact."""


def weigh(goal: Goal, tilt: Tensor, logits: Table[Pair]) -> None:
    """Write the objective's weights on the logits."""
    for i in rows(goal.logits):
        logits[i] = Pair(goal.row[i] * (1 - tilt), -goal.row[i] * (1 + tilt))


class Objective:
    """Inside a kernel, (a − a') − tilt·(a + a') ≤ `bound` for the pairs that have not been cut off.

    To pass the cutoff it must pass `needed`. Costs and planes from `weigh` hold only until the next turn.
    """

    def __init__(self, goal: Goal, logits: Logits, cutoff: Tensor, tilt: Tensor, bound: Tensor) -> None:
        self.goal, self.logits, self.cutoff = goal, logits, cutoff
        self._tilt, self._bound, self._needed = Variable(tilt), Variable(bound), Variable()
        self.turn_to(tilt)
        self.lower_to(logits.change.high, constant(0.0))

    @property
    def tilt(self) -> Tensor:
        return self._tilt.value

    @property
    def bound(self) -> Tensor:
        return self._bound.value

    @property
    def needed(self) -> Tensor:
        return self._needed.value

    def distance(self) -> Tensor:
        """How far the bound must fall, or its own size if no fall would do."""
        return self.bound - where(self.needed > -math.inf, self.needed, 0.0)

    def turn_to(self, tilt: Tensor) -> None:
        tilt = where(self.goal.anchored & (tilt.abs() <= 1), (tilt / GRAIN).round() * GRAIN, 0.0)
        self._bound.set(self.logits.retilted(self.bound, self.tilt, tilt))
        self._tilt.set(tilt)
        self._needed.set(self.goal.squash.needed(self.cutoff, tilt, self.logits.total))

    def lower_to(self, bound: Tensor, tilt: Tensor) -> None:
        """Take in a bound on the objective with any tilt."""
        self._bound.set(minimum(self.bound, self.logits.retilted(bound, tilt, self.tilt)))

    def _change(self) -> Tensor:
        return minimum(self.logits.change.high, self.logits.retilted(self.bound, self.tilt, constant(0.0)))

    def plain_value(self) -> Tensor:
        """A bound on the output's change that knows only one on a − a'."""
        return self.goal.squash.value(self._change(), self.logits.extent)

    def value(self, ceiling: Tensor) -> Tensor:
        """A bound on the output's change, at most a known one. It is −∞ if no pair is left."""
        best, total = Variable(minimum(ceiling, self.plain_value())), self.logits.total
        for _ in only_if(self.goal.anchored):
            best.set(self.goal.squash.tilted_value(self.bound, self.tilt, total, self.cutoff, best.value))
        return where(self._change() < self.logits.change.low, -math.inf, best.value)
