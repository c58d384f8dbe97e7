"""The exponential, and ELU, from which SELU and CELU are made by scaling."""

import math
from collections.abc import Iterator

from torch import Tensor

from ..lanes import minimum, where
from .curve import Curve, Landmark
from .intervals import Interval
from .profile import Derivatives, Outline


class Exp(Curve):
    name, unit = "exp", 0.0

    def derivatives(self, z: Tensor) -> Derivatives:
        value = z.exp()
        return Derivatives(value, value, value)

    def twist(self, z: Interval, curvature: Interval) -> Tensor:
        return curvature.high


class Elu(Curve):
    """z above zero and α·(e^z − 1) below."""

    name, zone = "elu", 2.0

    def outline(self, z: Interval) -> Outline:
        zero, falls = z.low * 0, self.parameter < 0
        return Outline(where(falls, zero, -math.inf), where(falls, math.inf, zero), super().outline(z).zone)

    def derivatives(self, z: Tensor) -> Derivatives:
        slope, above = self.parameter * minimum(z, 0.0).exp(), z > 0
        return Derivatives(
            where(above, z, slope - self.parameter), where(above, 1.0, slope), where(above, 0.0, slope)
        )

    def corners(self) -> Iterator[Landmark]:
        alpha = self.parameter
        jump = where(alpha == 1, 0.0, (1 - alpha) * math.inf)
        yield 0.0, (0.0, alpha, alpha)
        yield 0.0, (0.0, 1.0, 0.0)
        yield 0.0, (0.0, 1.0, jump)

    def twist(self, z: Interval, curvature: Interval) -> Tensor:
        return curvature.magnitude
