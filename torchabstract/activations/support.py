"""The largest value of a(z) + a'(z') on a hexagon, where a = λ·σ(z) − μ·z for a curve σ. For kernels only.

It is reached on one of the two edges where δ is extreme, or else where both a and a' have a local maximum.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from ..lanes import Variable, constant, if_any, largest, maximum, minimum, only_if, sequence, where
from .intervals import UNIT, Hexagon, Interval, Pair
from .profile import ERROR, Derivatives, Profile

if TYPE_CHECKING:
    from .curve import Curve

FEWEST_CELLS, CELLS_PER_ZONE, CELLS = 2, 3, 12
"""Along an edge."""

HALVINGS = 11
"""In the search for a local maximum."""


class Term(NamedTuple):
    """on_h·σ(z) − on_z·z."""

    on_h: Tensor
    on_z: Tensor

    def at(self, z: Tensor, h: Tensor) -> Tensor:
        return self.on_h * h - self.on_z * z


class Peak(NamedTuple):
    place: Interval
    height: Tensor


def station(span: Interval, centre: Tensor | float, zone: Tensor, share: Tensor | float) -> Tensor:
    """A point that moves across span as share goes from 0 to 1, and lingers within `zone` of centre."""
    first, last = ((end - centre) / (zone + (end - centre).abs()) for end in span)
    squeezed = first + share * (last - first)
    return minimum(maximum(span.low, centre + zone * squeezed / (1 - squeezed.abs())), span.high)


def _peak(curve: "Curve", term: Term, piece: Interval, halvings: int) -> Peak:
    """Where the term is concave. A tangent bounds it, and an empty piece has no height."""
    low, height, radius = Variable(piece.low), Variable(-math.inf), Variable(piece.width)
    for _ in if_any(piece.width >= 0):
        for _ in sequence(0, halvings):
            radius.set(radius.value * 0.5)
            middle = low.value + radius.value
            value, slope, _curvature = curve.derivatives(middle)
            rise = term.on_h * slope - term.on_z
            height.set(term.at(middle, value) + where(radius.value > 0, rise.abs() * radius.value, 0.0))
            low.set(where(rise > 0, middle, low.value))
    return Peak(
        Interval(low.value, low.value + radius.value), where(piece.width >= 0, height.value, -math.inf)
    )


def peaks(curve: "Curve", term: Term, z: Interval, halvings: int = HALVINGS) -> Iterator[Peak]:
    """The two ends, and then all that can be a local maximum, up to `peak_error`."""
    for end in z:
        yield Peak(Interval(end, end), term.at(end, curve.value(end)))
    left, right, _ = curve.outline(z)
    upright = term.on_h > 0
    yield _peak(
        curve, term, z.meet(Interval(where(upright, right, left), where(upright, math.inf, right))), halvings
    )
    yield _peak(curve, term, Interval(z.low, where(upright, minimum(z.high, left), -math.inf)), halvings)


def peak_error(curve: "Curve", term: Term, z: Interval, profile: Profile) -> Tensor:
    """From the values' errors, and from slopes so near zero that their sign came out wrong."""
    flat = 2 * ERROR * (term.on_z.abs() + term.on_h.abs() * curve.least_size) * z.width
    return flat + term.on_h.abs() * profile.blur(z.magnitude)


def _largest(ranges: Hexagon, cost: Pair) -> Tensor:
    """Also where the range of the difference is infinite."""
    return minimum(
        math.inf, ranges.first.support(cost.first) + ranges.second.support(cost.second), ranges.support(cost)
    )


def _on_cell(
    terms: tuple[Term, Term], cells: list[Interval], curves: list[Profile], shift: Tensor, ends: Pair
) -> Tensor:
    """A bound on a stretch of an edge, from the sum's values at its ends.

    Two copies that overlap have nearly the same value, slope and curvature, so the excess shrinks with the
    shift.
    """
    (first, second), length, rise = curves, cells[1].width, (ends.second - ends.first).abs()
    anything = Interval(rise * 0 - math.inf, rise * 0 + math.inf)

    def paired(order: int, next_derivative: Interval) -> Hexagon:
        apart = anything.meet(next_derivative.scaled(shift)).where(shift.abs() <= length, anything)
        return Hexagon(first[order], second[order], apart)  # type: ignore[arg-type]

    values, slopes = (
        paired(0, first.slope.join(second.slope)),
        paired(1, first.curvature.join(second.curvature)),
    )
    bends = paired(2, Interval.around(0.0, maximum(first.twist, second.twist)))
    on_h, opposite = Pair(terms[0].on_h, terms[1].on_h), Pair(-terms[0].on_h, -terms[1].on_h)
    on_z = terms[0].on_z + terms[1].on_z

    # A parabola over the chord, a tent of the steepest ascent and descent, or the two parts' own maxima.
    # Each quotient comes first, since a product of two small weights could underflow.
    arch = maximum(_largest(bends, opposite), 0.0) * length * length * 0.5
    parabola = where(arch > rise, (arch - rise) * ((arch - rise) / arch * 0.25), 0.0)
    up = maximum(_largest(slopes, on_h) - on_z, 0.0) * length
    down = maximum(_largest(slopes, opposite) + on_z, 0.0) * length
    rises = ends.second > ends.first
    tent = where(rises, down, up) * ((where(rises, up, down) - rise) / (up + down))
    top, parts = maximum(*ends), _largest(values, on_h) + cells[1].support(-on_z) - terms[0].on_z * shift
    return maximum(top, minimum(parts, top + where(arch >= 0, parabola, math.inf), top + tent))


def _along_edge(
    curve: "Curve", terms: tuple[Term, Term], pair: Hexagon, shift: Tensor, best: Variable
) -> None:
    """Raise best to the largest value on the edge z = z' + shift."""
    start = pair.second.nearest(pair.first.low - shift)
    span = Interval(start, maximum(start, pair.second.nearest(pair.first.high - shift)))
    zone = curve.outline(span).zone + shift.abs() * 0.5
    cells_wanted = (span.width / zone * CELLS_PER_ZONE).ceil()
    count = largest(maximum(FEWEST_CELLS, minimum(CELLS, cells_wanted)))
    places, found = (Variable(), Variable()), [[Variable() for _ in Derivatives._fields] for _ in range(2)]
    height = Variable()
    for step in sequence(0, count + 1):
        other = where(step == count, span.high, station(span, shift * -0.5, zone, constant(step) / count))
        other = where(step == 0, span.low, other)
        new_places = pair.first.nearest(other + shift), other
        new = [curve.derivatives(z) for z in new_places]
        new_height = terms[0].at(new_places[0], new[0].value) + terms[1].at(other, new[1].value)
        for _ in only_if(step > 0):
            cells = [Interval.spanning(place.value, z) for place, z in zip(places, new_places, strict=True)]
            starts = (Derivatives(*(part.value for part in old)) for old in found)
            curves = list(map(curve.profile_between, cells, starts, new))
            best.set(
                maximum(best.value, _on_cell(terms, cells, curves, shift, Pair(height.value, new_height)))
            )
        for variable, value in zip(
            (*places, *found[0], *found[1], height), (*new_places, *new[0], *new[1], new_height), strict=True
        ):
            variable.set(value)


def support(curve: "Curve", pair: Hexagon, on_h: Pair, on_z: Pair) -> Tensor:
    """At least the largest value, for a tight hexagon."""
    terms = Term(on_h.first, on_z.first), Term(on_h.second, on_z.second)
    edges = Variable(-math.inf)
    for side in sequence(0, 2):
        _along_edge(curve, terms, pair, where(side == 0, pair.delta.low, pair.delta.high), edges)
    first, second = (list(peaks(curve, term, z)) for term, z in zip(terms, pair.copies, strict=True))
    rim = maximum(edges.value, *(a.height + b.height for a, b in zip(first[:2], second[:2], strict=True)))
    inside, allowed = rim, pair.delta.widened(64 * UNIT * pair.magnitude)
    for a in first:
        for b in second:
            inside = maximum(
                inside, where(a.place.minus(b.place).meet(allowed).width >= 0, a.height + b.height, rim)
            )
    # A thin hexagon is near its rim everywhere, which is sharper than the peaks' places.
    bulge, error = rim * 0, rim * 0
    for term, z in zip(terms, pair.copies, strict=True):
        profile = curve.profile(z)
        bulge = bulge + profile.bulge(term.on_h, minimum(z.width, pair.delta.width))
        error = (
            error + peak_error(curve, term, z, profile) + 3 * term.on_h.abs() * profile.blur(pair.magnitude)
        )
    return minimum(inside, rim + bulge) + error
