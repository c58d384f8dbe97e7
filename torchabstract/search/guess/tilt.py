"""Tuning the tilt of an anchored goal's objective; see proof/heads.py.

The tilt is the slope of a contour at some m. It is best once the relaxation peaks at that same m, so m
follows the peak. The tilt is one more multiplier, and its steps have the form of those in multipliers.py.
"""

from torch import Tensor

from ...activations import Interval, Pair
from ...lanes import Table, Variable, clamp, only_if, ratio, rows
from ..goals import Goal
from ..proof.heads import FURTHEST
from ..tuning import DualTuning


class Tilt:
    """Aims at the contour on which the output changes by `target`. Other goals keep a tilt of 0."""

    def __init__(
        self, goal: Goal, start: Tensor, total: Interval, target: Tensor, tuning: DualTuning
    ) -> None:
        self.goal, self.tuning, self._total = goal, tuning, total
        self._contour, self._middles = goal.squash.contour(target), goal.squash.middles(total)
        self._tilt, self._mean, self._m = Variable(start), Variable(start), Variable()
        self._moment, self._square = Variable(), Variable()
        self._set(start)

    @property
    def value(self) -> Tensor:
        return self._tilt.value

    @property
    def offset(self) -> Tensor:
        """About what the tilt takes off a − a'."""
        return self.value * self._m.value * (2 / self.goal.squash.gain)

    def _set(self, tilt: Tensor) -> None:
        self._tilt.set(tilt)
        self._m.set(self._contour.touching(self.value, self._middles))

    def step(self, logits: Table[Pair], caution: Tensor, novelty: Tensor, share: Tensor) -> None:
        """Towards the logits at the peak. The result has a `share` in the mean."""
        goal, tuning, width, total = self.goal, self.tuning, self._total.width, Variable()
        for _ in only_if(goal.anchored):
            for i in rows(goal.logits):
                total.add(goal.row[i] * (logits[i].first + logits[i].second).double())
            half_gain, novelty = 0.5 * goal.squash.gain, novelty.double()
            gradient = ratio(total.value - self._m.value / half_gain, width)
            self._moment.set(gradient + tuning.momentum * (self._moment.value - gradient))
            self._square.add(novelty * (gradient * gradient + 1e-3 - self._square.value))
            drag = width * width * caution.double() * self._square.value.sqrt() / tuning.tilt_rate
            curvature = self._contour.at(self._m.value)[2] * half_gain
            move = self._moment.value * width * half_gain / (tuning.tilt_damping + drag * curvature)
            moved = self._middles.nearest(self._m.value + clamp(move, -tuning.tilt_reach, tuning.tilt_reach))
            self._m.set(clamp(moved, -FURTHEST, FURTHEST))
            self._tilt.set(self._contour.at(self._m.value)[1])
            self._mean.add(share.double() * (self.value - self._mean.value))

    def finish(self) -> None:
        for _ in only_if(self.goal.anchored):
            self._set(self._mean.value)
