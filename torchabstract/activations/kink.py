"""ReLU and its kin."""

from collections.abc import Callable

from torch import Tensor

from ..lanes import clamp, maximum, minimum, ratio, where
from .activation import Activation, Lines, Passage, Vertex
from .intervals import Hexagon, Interval, Pair


def _change(part: Callable[[Tensor, float], Tensor], pair: Hexagon) -> Interval:
    """The range of part(z, 0) − part(z', 0). It is extreme at an end of the edge on which δ is extreme."""
    (low, high), (other_low, other_high), (least, most) = pair

    def at(z: Tensor, other: Tensor) -> Tensor:
        return part(z, 0.0) - part(other, 0.0)

    return Interval(
        minimum(at(low, low - least), at(other_high + least, other_high)),
        maximum(at(high, high - most), at(other_low + most, other_low)),
    )


class Kink(Activation):
    """z above zero and slope·z below. Slope 0 is ReLU, 1 the identity and −1 abs; any finite slope goes."""

    @property
    def bend(self) -> Tensor:
        """σ(z) = slope·z + bend·relu(z)."""
        return 1 - self.parameter

    def value(self, z: Tensor) -> Tensor:
        return where(z > 0, z, z * self.parameter)

    def smoothed(self, z: Tensor, blur: Tensor) -> tuple[Tensor, Tensor]:
        """relu(z) becomes (z + √(z² + blur)) / 2."""
        root, half = (z * z + blur).sqrt(), self.bend * 0.5
        mean = self.parameter + half
        return mean * z + half * root, mean + half * (z / root)

    def values(self, z: Interval) -> Interval:
        return Interval.spanning(*map(self.value, (z.low, z.nearest(0.0), z.high)))

    def slopes(self, z: Interval) -> Interval:
        return Interval.spanning(
            where(z.low >= 0, 1.0, self.parameter), where(z.high > 0, 1.0, self.parameter)
        )

    def magnitude(self, pair: Hexagon, image: Hexagon) -> Tensor:
        return pair.magnitude * maximum(self.parameter.abs(), self.bend.abs(), 1.0)

    @staticmethod
    def _relu_chord(z: Interval) -> Tensor:
        """Exactly 0 or 1 where the neuron is stable."""
        above = maximum(z.high, 0.0)
        return ratio(above, above - minimum(z.low, 0.0))

    def chord(self, z: Interval) -> Tensor:
        return self.parameter + self.bend * self._relu_chord(z)

    def lines(self, z: Interval) -> Lines:
        """ReLU lies below its chord, and above whichever of 0 and z is nearer to that."""
        chord, bend = self._relu_chord(z), self.bend
        tangent, level = chord.round(), chord * minimum(z.low, 0.0) * -0.5
        slope, gap = (chord + tangent) * 0.5, (chord - tangent) * 0.5
        return Lines(self.parameter + bend * slope, bend.abs() * gap, bend * level, bend.abs() * level)

    def image(self, pair: Hexagon, unknown: Tensor) -> tuple[Hexagon, Passage]:
        """The change is both slope·δ + bend·Δmax(·, 0) and δ − bend·Δmin(·, 0)."""
        first, second, delta = pair
        above, below = _change(maximum, pair), _change(minimum, pair)
        slope, bend = self.parameter, self.bend
        change = above.plus(below.scaled(slope)).meet(delta.scaled(slope).plus(above.scaled(bend)))
        passes = below.radius + unknown < above.radius
        passage = Passage(
            where(passes, 1.0, slope),
            bend * where(passes, -below.middle, above.middle),
            bend.abs() * where(passes, below.radius, above.radius),
        )
        return Hexagon(self.values(first), self.values(second), change), passage

    def vertices(self, pair: Hexagon) -> list[Vertex]:
        """The axes cut the hexagon into pieces on which σ is linear, so their corners span the exact hull.

        A hexagon that an axis misses repeats some points.
        """
        (low, high), (other_low, other_high), (least, most) = pair
        kink, other_kink = pair.first.nearest(0.0), pair.second.nearest(0.0)
        below, above = maximum(kink - most, other_low), minimum(kink - least, other_high)
        corners = [(high, other_high), (high, high - most), (other_low + most, other_low)]
        corners += [(low, other_low), (low, low - least), (other_high + least, other_high)]
        on_axes = [(kink, below), (kink, above), (kink, clamp(other_kink, below, above))]
        on_axes += [
            (maximum(other_kink + least, low), other_kink),
            (minimum(other_kink + most, high), other_kink),
        ]
        return [Vertex(z, other, self.value(z), self.value(other)) for z, other in corners + on_axes]

    def support(self, pair: Hexagon, on_h: Pair, on_z: Pair) -> Tensor:
        (a, b), (c, d) = on_h, on_z
        return maximum(*((a * v.h - c * v.z) + (b * v.h_other - d * v.z_other) for v in self.vertices(pair)))

    def bends(self, z: Interval) -> Tensor:
        """An end of exactly zero counts: it marks a split, which only a multiplier can enforce."""
        return (z.low <= 0) & (z.high >= 0) & (self.parameter != 1)

    def cut(self, z: Interval) -> Tensor:
        return where(self.parameter != 1, 0.0, z.low)
