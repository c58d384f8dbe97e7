"""The logistic function, and the curves made from it."""

import math

from torch import Tensor

from ..lanes import clamp, maximum
from .curve import Curve
from .profile import Derivatives

SATURATED = 40.0
"""Beyond this, e^−z is below float64's resolution of 1."""


def logistic(z: Tensor) -> Derivatives:
    falling = (-clamp(z, -2 * SATURATED, 2 * SATURATED)).exp()
    value = 1 / (1 + falling)
    rest = falling * value  # 1 − value, without cancellation
    return Derivatives(value, value * rest, value * rest * (rest - value))


def sigmoid(z: Tensor) -> Tensor:
    """Within 16 units in the last place of 1."""
    return logistic(z).value


class Sigmoid(Curve):
    name, turns, most_twist = "sigmoid", (-1.31695789692, 0.0, 1.31695789692), 0.125
    convex, zone = (-math.inf, 0.0), 4.0

    def derivatives(self, z: Tensor) -> Derivatives:
        return logistic(z)


class Tanh(Curve):
    name, turns, most_twist = "tanh", (-0.658478948462, 0.0, 0.658478948462), 2.0
    convex, zone = (-math.inf, 0.0), 2.0

    def derivatives(self, z: Tensor) -> Derivatives:
        value, slope, curvature = logistic(2 * z)
        return Derivatives(2 * value - 1, 4 * slope, 8 * curvature)


class Softplus(Curve):
    """log(1 + e^z)."""

    name, turns, most_twist = "softplus", (0.0,), 0.0963
    zone = 4.0

    def derivatives(self, z: Tensor) -> Derivatives:
        near = clamp(z, -SATURATED, SATURATED)
        return Derivatives((1 + near.exp()).log() + maximum(z - SATURATED, 0.0), *logistic(z)[:2])
