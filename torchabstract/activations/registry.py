"""Activations by number, which is how a Layer and a kernel refer to them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..lanes import switch
from .activation import Activation
from .curve import Curve
from .exponential import Elu, Exp
from .gated import Gelu, GeluTanh, Hardswish, Mish, Silu
from .intervals import Interval
from .kink import Kink
from .powers import Log, Reciprocal, Rsqrt, Sqrt, Square
from .profile import Derivatives, Outline, Profile
from .squashing import Sigmoid, Softplus, Tanh

KINK = 0
CURVES: dict[int, type[Curve]] = dict(
    enumerate(
        (Tanh, Sigmoid, Gelu, GeluTanh, Silu, Elu, Softplus, Mish, Hardswish)
        + (Exp, Square, Log, Sqrt, Rsqrt, Reciprocal),
        start=1,
    )
)
"""Stored hashes may rest on these numbers, so a new curve goes at the end."""


def kind_of(name: str) -> int:
    return next(kind for kind, curve in CURVES.items() if curve.name == name)


def activation_of(kind: int, parameter: Tensor) -> Activation:
    return Kink(parameter) if kind == KINK else CURVES[kind](parameter)


def _for_each_curve(method: Callable[..., tuple[Tensor, ...]]) -> list[Callable[..., tuple[Tensor, ...]]]:
    return [lambda parameter, *z, curve=curve: method(curve(parameter), *z) for curve in CURVES.values()]


def _flat_profile(curve: Curve, low: Tensor, high: Tensor, *ends: Tensor) -> tuple[Tensor, ...]:
    found = curve.profile_between(Interval(low, high), Derivatives(*ends[:3]), Derivatives(*ends[3:]))
    return *found.value, *found.slope, *found.curvature, found.twist, found.noise, found.roughness


_VALUE = _for_each_curve(lambda curve, z: (curve.value(z),))
_DERIVATIVES = _for_each_curve(lambda curve, z: curve.derivatives(z))
_OUTLINE = _for_each_curve(lambda curve, *z: curve.outline(Interval(*z)))
_PROFILE = _for_each_curve(_flat_profile)


@dataclass(frozen=True, eq=False)
class AnyCurve(Curve):
    """For kernels: the curve is chosen as they run, so one compiled kernel serves all networks."""

    kind: int

    def value(self, z: Tensor) -> Tensor:
        return switch(self.kind - 1, _VALUE, self.parameter.to(z.dtype), z)[0]

    def derivatives(self, z: Tensor) -> Derivatives:
        return Derivatives(*switch(self.kind - 1, _DERIVATIVES, self.parameter.to(z.dtype), z))

    def _range(self, order: int, z: Interval, one_end: Derivatives, other_end: Derivatives) -> Interval:
        return self.profile_between(z, one_end, other_end)[:3][order]

    def outline(self, z: Interval) -> Outline:
        return Outline(*switch(self.kind - 1, _OUTLINE, self.parameter.to(z.low.dtype), *z))

    def profile_between(self, z: Interval, one_end: Derivatives, other_end: Derivatives) -> Profile:
        *ends, twist, noise, roughness = switch(
            self.kind - 1, _PROFILE, self.parameter.double(), *z, *one_end, *other_end
        )
        value, slope, curvature = map(Interval, ends[::2], ends[1::2])
        return Profile(value, slope, curvature, twist, noise, roughness)
