"""What is known of a curve over an interval."""

from typing import NamedTuple

from torch import Tensor

from ..lanes import maximum, minimum
from .intervals import UNIT, Interval

ERROR = 2.0**-44
"""A curve's `derivatives` err in float64 by at most this share of their size plus the curve's `unit`."""


class Derivatives(NamedTuple):
    value: Tensor
    slope: Tensor
    curvature: Tensor


class Profile(NamedTuple):
    value: Interval
    slope: Interval
    curvature: Interval
    twist: Tensor  # bounds the size of the third derivative
    noise: Tensor  # bounds the error of one computed value
    roughness: Tensor  # bounds |σ(a) − σ(b)| / √|a − b|, which serves where the slope is infinite

    def bulge(self, weight: Tensor, cell: Tensor) -> Tensor:
        """How far weight·σ can lie above a chord of at most this length."""
        bend = maximum(self.curvature.support(-weight), 0.0)
        return minimum(
            weight.abs() * self.value.width,
            weight.abs() * self.slope.width * cell / 4,
            bend * cell * cell / 8,
        )

    def blur(self, size: Tensor) -> Tensor:
        """The error of a value that is computed at a place which is a few roundings of `size` off."""
        off = 16 * UNIT * size
        return self.noise + minimum(self.value.width, off * self.slope.magnitude, off.sqrt() * self.roughness)


class Outline(NamedTuple):
    """A curve is convex from `left` to `right`, and concave on either side.

    It bends within about `zone` of 0.
    """

    left: Tensor
    right: Tensor
    zone: Tensor
