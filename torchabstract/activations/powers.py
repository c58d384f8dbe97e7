"""Powers and the logarithm. With them, products and normalisations are chains of affine layers too."""

import math
from typing import ClassVar

from torch import Tensor

from ..lanes import maximum
from .curve import Curve
from .intervals import Interval
from .profile import Derivatives, Outline


class Square(Curve):
    name, turns, most_twist, unit = "square", (0.0,), 0.0, 0.0

    def derivatives(self, z: Tensor) -> Derivatives:
        return Derivatives(z * z, 2 * z, z * 0 + 2)


class _Power(Curve):
    """Each derivative is the last one times (power − order) / z, so it is monotone and largest near zero."""

    power: ClassVar[float]
    unit, positive_only = 0.0, True

    def tangent(self, z: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def derivatives(self, z: Tensor) -> Derivatives:
        z = maximum(z, 0.0).abs()
        value, slope = self.tangent(z)
        return Derivatives(value, slope, slope * (self.power - 1) / z)

    def outline(self, z: Interval) -> Outline:
        """The zone makes for about equal ratios between the stations."""
        left, right, _ = super().outline(z)
        return Outline(left, right, (z.magnitude * (z.low.abs() + 1e-6 * z.magnitude)).sqrt() + 1e-150)

    def twist(self, z: Interval, curvature: Interval) -> Tensor:
        return curvature.magnitude * (2 - self.power) / maximum(z.low, 0.0).abs()


class Sqrt(_Power):
    name, power, roughness = "sqrt", 0.5, 1.0
    convex = (-math.inf, -math.inf)

    def tangent(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return z.sqrt(), 0.5 / z.sqrt()


class Log(_Power):
    name, power = "log", 0.0
    convex = (-math.inf, -math.inf)

    def tangent(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return z.log(), 1 / z


class Rsqrt(_Power):
    name, power = "rsqrt", -0.5

    def tangent(self, z: Tensor) -> tuple[Tensor, Tensor]:
        value = 1 / z.sqrt()
        return value, -0.5 * value / z


class Reciprocal(_Power):
    name, power = "reciprocal", -1.0

    def tangent(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return 1 / z, -1 / z / z
