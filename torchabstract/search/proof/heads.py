"""What a bound on a linear objective of the logits says of the output.

The pairs of logits at which σ(a) − σ(a') exceeds a positive level form a convex set. So one line parts that
set from a relaxation that misses it, and the line's objective is (a − a') − tilt·(a + a').
"""

import math
from typing import NamedTuple

from torch import Tensor

from ...activations import TINY, UNIT, Interval, sigmoid
from ...lanes import Variable, clamp, maximum, minimum, sequence, where

ROUNDING = 64 * UNIT
"""Covers two sigmoids and their arguments, or a point and a slope of a `Contour`."""

FURTHEST = 300.0
"""A contour is evaluated no further out, so that nothing overflows."""

HALVINGS = 14


class Logits(NamedTuple):
    """What a box alone says of a and a'."""

    change: Interval  # a − a'
    total: Interval  # a + a', or 0 if the goal is not anchored
    extent: Interval  # from the least a' to the greatest a

    def below(self, change: Tensor) -> "Logits":
        """With another bound on a − a'."""
        return self._replace(change=Interval(self.change.low, minimum(self.change.high, change)))

    def retilted(self, bound: Tensor, old: Tensor, new: Tensor) -> Tensor:
        """From a bound on the objective with one tilt, a bound on that with another."""
        turn = old - new
        rise = self.total.support(turn)
        return where(turn == 0, bound, bound + rise + 4 * UNIT * (bound.abs() + rise.abs()) + TINY)


class Contour(NamedTuple):
    """σ(m + d) − σ(m − d) is `level` at the height d = atanh(level) + asinh(k·cosh m), which is convex in m.

    Here k = level / √(1 − level²). Below the contour the difference is smaller.
    """

    level: Tensor

    def at(self, m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The height, the slope and the curvature."""
        level, power = self.level, m.exp()
        half_k = 0.5 * level / ((1 - level) * (1 + level)).sqrt()
        even, odd = half_k * (power + 1 / power), half_k * (power - 1 / power)
        root = (1 + even * even).sqrt()
        height = 0.5 * ((1 + level) / (1 - level)).log() + (even + root).log()
        return height, odd / root, even / root * (1 + 4 * half_k * half_k) / (root * root)

    def touching(self, tilt: Tensor, within: Interval) -> Tensor:
        """About the m in a range at which the slope is nearest to `tilt`."""
        sinh = tilt.abs() / maximum(1e-130, self.level * (1 - tilt * tilt).sqrt())
        size = (sinh + (1 + sinh * sinh).sqrt()).log()
        return clamp(within.nearest(where(tilt < 0, -size, size)), -FURTHEST, FURTHEST)

    def least(self, tilt: Tensor, within: Interval) -> Tensor:
        """A lower bound on height − tilt·m over a range, from a tangent."""
        m = self.touching(tilt, within)
        height, slope, _ = self.at(m)
        fall = Interval(within.low - m, within.high - m).support(tilt - slope)
        return height - tilt * m - fall - 2 * ROUNDING * (1 + height + m.abs() + within.magnitude)


class Squash(NamedTuple):
    """If `applies`, the output moves by at most scale·(σ(gain·a) − σ(gain·a')), for the objective a − a'."""

    applies: bool
    gain: float
    scale: Tensor

    def value(self, change: Tensor, extent: Interval | None = None) -> Tensor:
        """For a − a' ≤ change, with the least a' and the greatest a in extent. σ is steepest around zero."""
        rise = maximum(change, 0.0)
        start = rise * -0.5
        if extent:
            rise = maximum(minimum(rise, extent.width * (1 + 4 * UNIT)), 0.0)
            start = clamp(rise * -0.5, extent.low, extent.high - rise)
        share = sigmoid(self.gain * (start + rise)) - sigmoid(self.gain * start)
        share = minimum(1.0, share + 4 * UNIT * minimum(1.0, rise) * start.abs()) + ROUNDING
        return where(self.applies, share * self.scale, change)

    def contour(self, value: Tensor) -> Contour:
        """Below it, the output changes by at most a value that is not negative."""
        return Contour(clamp(value / self.scale - ROUNDING, 0.0, 1 - 1e-9))

    def middles(self, total: Interval) -> Interval:
        """A contour's m, for some a + a'."""
        return Interval(*(end * (0.5 * self.gain) for end in total))

    def needed(self, value: Tensor, tilt: Tensor, total: Interval) -> Tensor:
        """With a + a' in `total` and the objective at most this, the output changes by at most value."""
        least = self.contour(value).least(tilt, self.middles(total)) * (2 / self.gain)
        return where(self.applies, where((value >= 0) & (least > -math.inf), least, -math.inf), value)

    def tilted_value(
        self, bound: Tensor, tilt: Tensor, total: Interval, guess: Tensor, ceiling: Tensor
    ) -> Tensor:
        """For a bound on the tilted objective, by bisection from a known ceiling. `guess` is tried first."""
        low, high, trial = Variable(0.0), Variable(ceiling), Variable(minimum(ceiling, guess))
        for _ in sequence(0, HALVINGS):
            holds = bound <= self.needed(trial.value, tilt, total)
            high.set(where(holds, minimum(high.value, trial.value), high.value))
            low.set(where(holds, low.value, maximum(low.value, trial.value)))
            trial.set((low.value + high.value) * 0.5)
        return high.value
