"""Bounds on any curve, from its first two derivatives and the places where they turn."""

import functools
import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..lanes import maximum, minimum, ratio, where
from .activation import Activation, Hull, Lines, Passage, Vertex
from .intervals import TINY, UNIT, Hexagon, Interval

ERROR = 2.0**-44
"""`derivatives` errs in float64 by at most this share of the result's size plus the curve's `unit`."""

ALONG, ACROSS = 4, 3
"""The cells of a hull's grid."""

PIECES = 4
"""The cells on which the distance from the chord is measured."""


class Derivatives(NamedTuple):
    value: Tensor
    slope: Tensor
    curvature: Tensor


Landmark = tuple[float, tuple[Tensor | float, ...]]
"""A place, and what the value, the slope and the curvature are or tend to there."""


class Profile(NamedTuple):
    """Bounds on a curve over an interval."""

    value: Interval
    slope: Interval
    curvature: Interval
    twist: Tensor  # on the size of the third derivative
    noise: Tensor  # on the error of one computed value

    def sag(self, cell: Tensor) -> Interval:
        """The range of σ less its linear interpolation, on cells of this length."""
        rough = minimum(self.value.width, cell * self.slope.width * 0.25)
        reach = cell * cell * -0.125
        smooth = Interval(reach * maximum(self.curvature.high, 0.0), reach * minimum(self.curvature.low, 0.0))
        return Interval(-rough, rough).meet(smooth)

    def blur(self, z: Interval) -> Tensor:
        """The error of a value that is computed at a place which is itself a few roundings off."""
        return self.noise + minimum(self.value.width, 16 * UNIT * z.magnitude * self.slope.magnitude)


class Curve(Activation):
    """A subclass gives `derivatives`, and the constants below."""

    name: ClassVar[str]
    turns: ClassVar[tuple[float, ...]] = ()  # every zero of the first three derivatives, to nine digits
    most_twist: ClassVar[float]  # the largest size of the third derivative, away from corners
    unit: ClassVar[float] = 1.0  # 0 if `derivatives` has a relative error alone
    positive_only: ClassVar[bool] = False  # defined for z ≥ 0 alone

    def derivatives(self, z: Tensor) -> Derivatives:
        raise NotImplementedError

    def corners(self) -> Iterator[Landmark]:
        """The limits from both sides where a derivative jumps. A jump of the slope is infinite curvature."""
        return iter(())

    def twist(self, z: Interval, curvature: Interval) -> Tensor | float:
        return self.most_twist

    @classmethod
    @functools.cache
    def _turns(cls) -> list[Landmark]:
        places = torch.tensor(cls.turns, dtype=torch.float64, device="cpu")
        found = torch.stack(cls(places).derivatives(places), 1).tolist()
        return list(zip(cls.turns, map(tuple, found), strict=True))

    def profile(self, z: Interval) -> Profile:
        """Between its landmarks each derivative is monotone, so its extremes lie at them or at the ends."""
        ranges = list(map(Interval.spanning, self.derivatives(z.low), self.derivatives(z.high)))
        for place, found in [*self._turns(), *self.corners()]:
            inside = (z.low <= place) & (z.high >= place)
            ranges = [
                Interval(minimum(old.low, new), maximum(old.high, new)).where(inside, old)
                for old, new in zip(ranges, found, strict=True)
            ]
        least = ERROR * self.unit * (1 + self.parameter.abs()) + TINY
        value, slope, curvature = (side.outward(ERROR).widened(least) for side in ranges)
        twist = (self.twist(z, curvature) + least) * (1 + ERROR)
        for place, _ in self.corners():
            twist = where((z.low <= place) & (z.high >= place), math.inf, twist)
        return Profile(value, slope, curvature, twist, ERROR * value.magnitude + least)

    def value(self, z: Tensor) -> Tensor:
        return self.derivatives(z).value

    def smoothed(self, z: Tensor, blur: Tensor) -> tuple[Tensor, Tensor]:
        return self.derivatives(z)[:2]

    def values(self, z: Interval) -> Interval:
        return self.profile(z).value

    def slopes(self, z: Interval) -> Interval:
        return self.profile(z).slope

    def magnitude(self, pair: Hexagon, image: Hexagon) -> Tensor:
        return image.magnitude

    def chord(self, z: Interval) -> Tensor:
        """Measured over at least a millionth of z's size, where rounding cannot swamp it."""
        high = maximum(z.high, z.low + 1e-6 * z.magnitude + 1e-9)
        return ratio(self.value(high) - self.value(z.low), high - z.low)

    def lines(self, z: Interval) -> Lines:
        """Two lines along the chord."""
        profile, chord, cell = self.profile(z), self.chord(z), z.width * (1 / PIECES)
        places = [z.low + cell * k for k in range(PIECES + 1)]
        heights = Interval.spanning(*(self.value(place) - chord * place for place in places))
        level = heights.plus(profile.sag(cell)).widened(profile.blur(z))
        return Lines(chord, chord * 0, level.middle, level.radius)

    def image(self, pair: Hexagon, unknown: Tensor) -> tuple[Hexagon, Passage]:
        """The change is δ times a slope from between the two copies."""
        first, second = map(self.values, pair.copies)
        slopes = self.slopes(pair.first.join(pair.second))
        change = first.minus(second).meet(slopes.times(pair.delta))
        # (slope − c)·δ, with c the middle slope, is centred on zero.
        error = (slopes.radius + 4 * UNIT * slopes.magnitude) * pair.delta.magnitude
        passes = error + slopes.middle.abs() * unknown < change.radius
        passage = Passage(
            where(passes, slopes.middle, 0.0),
            where(passes, 0.0, change.middle),
            where(passes, error, change.radius),
        )
        return Hexagon(first, second, change), passage

    def hull(self, pair: Hexagon) -> Hull:
        """A grid on the parallelogram that the two narrowest of the three ranges span.

        One copy, the *base*, moves along the grid. The other moves across it, and along it too unless δ is
        the widest range. Interpolation errs alike in two copies that move together, so the error in their
        difference shrinks with δ as well as with the square of the cells.
        """
        first, second, delta = pair
        swapped = first.width < second.width
        base, other = first.where(swapped, second), second.where(swapped, first)
        shift = Interval(-delta.high, -delta.low).where(swapped, delta)  # other − base
        reached = base.plus(shift).outward(4 * UNIT)
        together = (delta.width < other.width) & ((reached.low >= 0.5 * other.low) | self._everywhere)
        covered = reached.where(together, other)
        along, across = base.width * (1 / ALONG), shift.where(together, other).width * (1 / ACROSS)

        vertices = []
        for step in range(ALONG + 1):
            z = base.low + along * step
            h, start = self.value(z), where(together, z + shift.low, other.low)
            for other_z in (start + across * level for level in range(ACROSS + 1)):
                own, moved = (z, h), (other_z, self.value(other_z))
                ordered = [
                    where(swapped, a, b)
                    for pair in zip(own, moved, strict=True)
                    for a, b in (pair, pair[::-1])
                ]
                vertices.append(Vertex(*ordered))

        own_curve, other_curve, both = map(self.profile, (base, covered, base.join(covered)))
        rounding = own_curve.blur(base) + other_curve.blur(covered.join(base.where(together, covered)))
        base_sag, other_sag = own_curve.sag(along), other_curve.sag(where(together, along, 0.0))
        per_shift = minimum(
            both.slope.width, along * both.curvature.width * 0.25, along * along * both.twist / 8
        )
        alike = Interval.around(0.0, where(together, per_shift * shift.magnitude, math.inf))
        crossing = other_curve.sag(across).widened(rounding)
        apart = other_sag.minus(base_sag).meet(alike).plus(crossing)
        base_error, other_error = base_sag.widened(rounding), other_sag.plus(crossing)
        error = Hexagon(
            base_error.where(swapped, other_error),
            other_error.where(swapped, base_error),
            Interval(-apart.high, -apart.low).where(swapped, apart),
        )
        return Hull(vertices, error)

    @property
    def _everywhere(self) -> bool:
        return not self.positive_only

    def bends(self, z: Interval) -> Tensor:
        return z.width > 0

    def cut(self, z: Interval) -> Tensor:
        return where(z.width > 1e-6 * z.magnitude, z.middle, z.low)
