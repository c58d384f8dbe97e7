"""Bounds on any curve, from its first two derivatives and the places where they turn."""

import functools
import math
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from ..lanes import maximum, minimum, ratio, where
from .activation import Activation, Lines, Passage, Vertex
from .intervals import TINY, UNIT, Hexagon, Interval, Pair
from .profile import ERROR, Derivatives, Outline, Profile
from .support import Term, peak_error, peaks, station, support

ALONG, ACROSS = 6, 2
"""The cells of the grid of `vertices`."""

Landmark = tuple[float, tuple[Tensor | float, ...]]
"""A place, and what the value, the slope and the curvature are or tend to there."""


class Curve(Activation):
    """A subclass gives `derivatives`, and the constants below."""

    name: ClassVar[str]
    turns: ClassVar[tuple[float, ...]] = ()  # every zero of the first three derivatives, to nine digits
    most_twist: ClassVar[float]  # the largest size of the third derivative, away from corners
    convex: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # it is concave on either side
    zone: ClassVar[float] = 1e100  # about how far from zero it bends
    unit: ClassVar[float] = 1.0  # 0 if `derivatives` has a relative error alone
    roughness: ClassVar[float] = math.inf  # see Profile
    positive_only: ClassVar[bool] = False  # defined for z ≥ 0 alone

    def derivatives(self, z: Tensor) -> Derivatives:
        raise NotImplementedError

    def corners(self) -> Iterator[Landmark]:
        """The limits from both sides where a derivative jumps. A jump of the slope is infinite curvature."""
        return iter(())

    def twist(self, z: Interval, curvature: Interval) -> Tensor | float:
        return self.most_twist

    def outline(self, z: Interval) -> Outline:
        return Outline(
            *(z.low * 0 + fact for fact in (*self.convex, minimum(z.magnitude * 1e3 + 1e-30, self.zone)))
        )

    @property
    def least_size(self) -> Tensor:
        """Below this size, the derivatives' errors stop shrinking."""
        return self.unit * (1 + self.parameter.abs())

    @classmethod
    @functools.cache
    def _turns(cls) -> list[Landmark]:
        places = torch.tensor(cls.turns, dtype=torch.float64, device="cpu")
        found = torch.stack(cls(places).derivatives(places), 1).tolist()
        return list(zip(cls.turns, map(tuple, found), strict=True))

    def profile(self, z: Interval) -> Profile:
        return self.profile_between(z, *map(self.derivatives, z))

    def _range(self, order: int, z: Interval, one_end: Derivatives, other_end: Derivatives) -> Interval:
        """Of one derivative.

        Its extremes lie at the ends, at corners, or where the next derivative is zero.
        """
        found = Interval.spanning(one_end[order], other_end[order])
        turns = [turn for turn in self._turns() if order == 2 or abs(float(turn[1][order + 1])) < 1e-4]
        for place, there in [*turns, *self.corners()]:
            wider = Interval(minimum(found.low, there[order]), maximum(found.high, there[order]))
            found = wider.where((z.low <= place) & (z.high >= place), found)
        return found.outward(ERROR).widened(ERROR * self.least_size + TINY)

    def profile_between(self, z: Interval, one_end: Derivatives, other_end: Derivatives) -> Profile:
        value, slope, curvature = (self._range(order, z, one_end, other_end) for order in range(3))
        least = ERROR * self.least_size + TINY
        twist = (self.twist(z, curvature) + least) * (1 + ERROR)
        for place, _ in self.corners():
            twist = where((z.low <= place) & (z.high >= place), math.inf, twist)
        return Profile(
            value, slope, curvature, twist, ERROR * value.magnitude + least, z.low * 0 + self.roughness
        )

    def value(self, z: Tensor) -> Tensor:
        return self.derivatives(z).value

    def smoothed(self, z: Tensor, blur: Tensor) -> tuple[Tensor, Tensor]:
        return self.derivatives(z)[:2]

    def values(self, z: Interval) -> Interval:
        return self._range(0, z, *map(self.derivatives, z))

    def slopes(self, z: Interval) -> Interval:
        return self._range(1, z, *map(self.derivatives, z))

    def magnitude(self, pair: Hexagon, image: Hexagon) -> Tensor:
        return image.magnitude

    def chord(self, z: Interval) -> Tensor:
        """Measured over at least a millionth of z's size, where rounding cannot swamp it."""
        high = maximum(z.high, z.low + 1e-6 * z.magnitude + 1e-9)
        return ratio(self.value(high) - self.value(z.low), high - z.low)

    def lines(self, z: Interval) -> Lines:
        """Two lines along the chord."""
        chord = self.chord(z)
        above, below = (Term(chord * 0 + sign, chord * sign) for sign in (1, -1))
        high, low = (maximum(*(peak.height for peak in peaks(self, term, z, 5))) for term in (above, below))
        level = Interval(-low, high).widened(peak_error(self, above, z, self.profile(z)))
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

    def vertices(self, pair: Hexagon) -> list[Vertex]:
        """A grid that is finest where the curve bends."""
        first, second, delta = pair
        zone, found = self.outline(first.join(second)).zone, []
        for step in range(ALONG + 1):
            other = station(second, delta.middle * -0.5, zone + delta.magnitude * 0.5, step / ALONG)
            line = Interval(first.nearest(other + delta.low), first.nearest(other + delta.high))
            between = (station(line, 0.0, zone, level / ACROSS) for level in range(1, ACROSS))
            h_other = self.value(other)
            found += [Vertex(z, other, self.value(z), h_other) for z in (line.low, *between, line.high)]
        return found

    def support(self, pair: Hexagon, on_h: Pair, on_z: Pair) -> Tensor:
        return support(self, pair, on_h, on_z)

    def bends(self, z: Interval) -> Tensor:
        return z.width > 0

    def cut(self, z: Interval) -> Tensor:
        return where(z.width > 1e-6 * z.magnitude, z.middle, z.low)
