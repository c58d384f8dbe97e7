"""Ranges of one value, and of one value in two copies of a network. Only `Hexagon.tight` rounds outward."""

from typing import NamedTuple

from torch import Tensor

from ..lanes import clamp, maximum, minimum, where

UNIT = 2.0**-53
"""Unit roundoff of float64."""

TINY = 1e-290
"""Absolute slack that covers underflow. It is a normal number, so it survives flush-to-zero."""


class Pair(NamedTuple):
    """A number in each copy."""

    first: Tensor
    second: Tensor


class Interval(NamedTuple):
    low: Tensor
    high: Tensor

    @staticmethod
    def around(middle: Tensor | float, radius: Tensor) -> "Interval":
        return Interval(middle - radius, middle + radius)

    @staticmethod
    def spanning(first: Tensor, *others: Tensor) -> "Interval":
        return Interval(minimum(first, *others), maximum(first, *others))

    @property
    def middle(self) -> Tensor:
        return (self.low + self.high) * 0.5

    @property
    def width(self) -> Tensor:
        return self.high - self.low

    @property
    def radius(self) -> Tensor:
        return self.width * 0.5

    @property
    def magnitude(self) -> Tensor:
        return maximum(self.low.abs(), self.high.abs())

    def nearest(self, value: Tensor | float) -> Tensor:
        return clamp(value, self.low, self.high)

    def meet(self, other: "Interval") -> "Interval":
        """The intersection. An end of `other` that is NaN has no effect."""
        return Interval(maximum(self.low, other.low), minimum(self.high, other.high))

    def join(self, other: "Interval") -> "Interval":
        return Interval(minimum(self.low, other.low), maximum(self.high, other.high))

    def where(self, condition: Tensor | bool, otherwise: "Interval") -> "Interval":
        return Interval(
            where(condition, self.low, otherwise.low), where(condition, self.high, otherwise.high)
        )

    def widened(self, margin: Tensor | float) -> "Interval":
        return Interval(self.low - margin, self.high + margin)

    def outward(self, share: float) -> "Interval":
        """Each end moved by a share of its own size, so that an end of exactly zero stays."""
        return Interval(self.low - self.low.abs() * share, self.high + self.high.abs() * share)

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def minus(self, other: "Interval") -> "Interval":
        return Interval(self.low - other.high, self.high - other.low)

    def scaled(self, factor: Tensor) -> "Interval":
        return Interval.spanning(self.low * factor, self.high * factor)

    def times(self, other: "Interval") -> "Interval":
        return Interval.spanning(*(a * b for a in self for b in other))

    def support(self, cost: Tensor) -> Tensor:
        """The largest value of cost·z."""
        return cost * where(cost > 0, self.high, self.low)


class Hexagon(NamedTuple):
    """Ranges of z in the first copy, z' in the second, and δ = z − z': a hexagon in the (z, z') plane."""

    first: Interval
    second: Interval
    delta: Interval

    @property
    def copies(self) -> tuple[Interval, Interval]:
        return self.first, self.second

    @property
    def magnitude(self) -> Tensor:
        return maximum(self.first.magnitude, self.second.magnitude)

    @property
    def overlap(self) -> Tensor:
        """Positive if the hexagon is empty."""
        return -minimum(*(side.width for side in self))

    def meet(self, other: "Hexagon") -> "Hexagon":
        return Hexagon(*map(Interval.meet, self, other))

    def tight(self) -> "Hexagon":
        """Each range narrowed by the other two, so that every bound touches the hexagon."""
        first, second, delta = self
        implied = second.plus(delta), first.minus(delta), first.minus(second)
        return self.meet(Hexagon(*(side.outward(4 * UNIT) for side in implied)))

    @staticmethod
    def costs(cost: Pair) -> tuple[Tensor, Tensor, Tensor]:
        """The same form as costs on z, z' and δ, whose separate maxima add up to that over the hexagon.

        Any amount may move onto δ; the median of (0, cost, −cost') is the best.
        """
        moved = Interval.spanning(cost.first, -cost.second).nearest(0.0)
        return cost.first - moved, cost.second + moved, moved

    def support(self, cost: Pair) -> Tensor:
        """At least the largest value of cost·z + cost'·z'."""
        first, second, delta = map(Interval.support, self, self.costs(cost))
        return first + second + delta
