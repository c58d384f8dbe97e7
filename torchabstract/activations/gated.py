"""Curves of the form z·G(z), with a gate G that rises from 0 to 1. Each dips below zero."""

import math
from collections.abc import Iterator

from torch import Tensor

from ..lanes import clamp, maximum, where
from .curve import Curve, Landmark
from .profile import Derivatives
from .squashing import SATURATED, logistic


class Gated(Curve):
    def gate(self, z: Tensor) -> Derivatives:
        raise NotImplementedError

    def derivatives(self, z: Tensor) -> Derivatives:
        near = clamp(z, -SATURATED, SATURATED)
        gate, slope, curvature = self.gate(near)
        return Derivatives(maximum(z, -SATURATED) * gate, gate + near * slope, 2 * slope + near * curvature)


class Gelu(Gated):
    """The gate is the normal distribution function."""

    name, most_twist = "gelu", 0.78
    convex, zone = (-1.41421356237, 1.41421356237), 2.0
    turns = (-2.0, -1.41421356237, -0.751791524694, 0.0, 1.41421356237, 2.0)

    def gate(self, z: Tensor) -> Derivatives:
        density = (z * z * -0.5).exp() * (1 / math.sqrt(2 * math.pi))
        return Derivatives((z * -math.sqrt(0.5)).erfc() * 0.5, density, -z * density)


class GeluTanh(Gated):
    """The gate is (1 + tanh(√(2/π)·(z + 0.044715·z³))) / 2."""

    name, most_twist = "gelu_tanh", 0.78
    convex, zone = (-1.41850400879, 1.41850400879), 2.0
    turns = (-2.01348072462, -1.41850400879, -0.752461422071, 0.0, 1.41850400879, 2.01348072462)

    def gate(self, z: Tensor) -> Derivatives:
        linear = 2 * math.sqrt(2 / math.pi)
        cubic = linear * 0.044715
        value, slope, curvature = logistic(z * (linear + cubic * z * z))
        pace = linear + 3 * cubic * z * z
        return Derivatives(value, slope * pace, curvature * pace * pace + slope * (6 * cubic) * z)


class Silu(Gated):
    name, most_twist = "silu", 0.31
    convex, zone = (-2.39935728052, 2.39935728052), 3.5
    turns = (-3.43584099354, -2.39935728052, -1.27846454276, 0.0, 2.39935728052, 3.43584099354)

    def gate(self, z: Tensor) -> Derivatives:
        return logistic(z)


class Mish(Gated):
    """The gate is tanh(softplus(z)) = n / (n + 2), with n = e^z·(e^z + 2)."""

    name, most_twist = "mish", 0.59
    convex, zone = (-2.25637639636, 1.49057117949), 3.0
    turns = (-3.26733784652, -2.25637639636, -1.19243121452, -0.0879344313149, 1.49057117949, 2.11484256302)

    def gate(self, z: Tensor) -> Derivatives:
        rising = z.exp()
        n, inner = rising * (rising + 2), rising / (1 + rising)
        gate = n / (n + 2)
        slope = 2 / (n + 2) * (1 + gate) * inner
        return Derivatives(gate, slope, slope * (1 - inner - 2 * gate * inner))


class Hardswish(Gated):
    """The gate is a ramp from −3 to 3."""

    name, turns, most_twist = "hardswish", (-1.5,), 0.0
    convex, zone = (-3.0, 3.0), 5.0

    def gate(self, z: Tensor) -> Derivatives:
        zero = z * 0
        return Derivatives(clamp((z + 3) / 6, 0.0, 1.0), where(z.abs() < 3, 1 / 6, zero), zero)

    def corners(self) -> Iterator[Landmark]:
        yield from [(-3.0, (0.0, 0.0, -math.inf)), (-3.0, (0.0, -0.5, 1 / 3))]
        yield from [(3.0, (3.0, 1.5, 1 / 3)), (3.0, (3.0, 1.0, -math.inf))]
