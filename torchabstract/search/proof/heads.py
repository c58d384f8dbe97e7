"""What a bound on a linear objective of the logits says of the output."""

import math
from typing import NamedTuple

from torch import Tensor

from ...activations import UNIT, Hexagon, Interval, sigmoid
from ...lanes import clamp, maximum, minimum, where

ROUNDING = 64 * UNIT
"""Covers two sigmoids and their arguments."""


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

    def change_needed(self, value: Tensor, extent: Interval) -> Tensor:
        """Where the objective is at most this, the output changes by at most value.

        If the extent lies on one side of zero, σ is steepest at its nearer end.
        """
        share = minimum(1 - 1e-9, value / self.scale - ROUNDING)
        change = ((1 + share) / (1 - share)).log() * ((2 - 1e-6) / self.gain)
        nearer = maximum(extent.low, -extent.high)
        change = maximum(change, where(nearer > 0, self._least_end(nearer, value) - nearer * (1 + 1e-9), 0.0))
        return where(self.applies, where(share >= 0, change, -math.inf), value)

    def _least_end(self, start: Tensor, value: Tensor) -> Tensor:
        """From start up to here, the output rises by at most value."""
        level = clamp(value / self.scale - 1e-12 + sigmoid(self.gain * start), 0.0, 1 - 1e-12)
        return (level / (1 - level)).log() / self.gain - 1e-9

    def confine(self, logit: Hexagon, sign: Tensor, extent: Interval, value: Tensor) -> Hexagon:
        """For a = sign·logit, cut off the saturated ends, where the output changes by at most value."""
        sides = []
        for z, direction, start in ((logit.first, sign, extent.low), (logit.second, -sign, -extent.high)):
            least = self._least_end(start, value)
            sides.append(
                z.meet(Interval(where(direction > 0, least, z.low), where(direction < 0, -least, z.high)))
            )
        return Hexagon(sides[0], sides[1], logit.delta)
