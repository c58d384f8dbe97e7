"""Each activation in mpmath and by torch's own function."""

import mpmath
import torch
from torch.nn import functional

from torchabstract.activations import CURVES, KINK


def _logistic(z):
    return 1 / (1 + mpmath.exp(-z))


EXACT = {
    "kink": lambda z, slope: z if z > 0 else slope * z,
    "tanh": lambda z, _: mpmath.tanh(z),
    "sigmoid": lambda z, _: _logistic(z),
    "gelu": lambda z, _: z * mpmath.ncdf(z),
    "gelu_tanh": lambda z, _: z * _logistic(mpmath.sqrt(8 / mpmath.pi) * (z + mpmath.mpf("0.044715") * z**3)),
    "silu": lambda z, _: z * _logistic(z),
    "elu": lambda z, alpha: z if z > 0 else alpha * mpmath.expm1(z),
    "softplus": lambda z, _: mpmath.log1p(mpmath.exp(z)),
    "mish": lambda z, _: z * mpmath.tanh(mpmath.log1p(mpmath.exp(z))),
    "hardswish": lambda z, _: z * min(max((z + 3) / 6, 0), 1),
    "exp": lambda z, _: mpmath.exp(z),
    "square": lambda z, _: z * z,
    "log": lambda z, _: mpmath.log(z),
    "sqrt": lambda z, _: mpmath.sqrt(z),
    "rsqrt": lambda z, _: 1 / mpmath.sqrt(z),
    "reciprocal": lambda z, _: 1 / z,
}
TORCH = {
    "gelu": lambda z, _: functional.gelu(z),
    "gelu_tanh": lambda z, _: functional.gelu(z, approximate="tanh"),
    "elu": lambda z, alpha: torch.where(z > 0, z, alpha * z.expm1()),
    "softplus": lambda z, _: functional.softplus(z, threshold=50),
    "kink": lambda z, slope: torch.where(z > 0, z, slope * z),
}
NAMES = {KINK: "kink"} | {kind: found.name for kind, found in CURVES.items()}


def reference(kind, z, parameter):
    name = NAMES[kind]
    if name in TORCH:
        return TORCH[name](z, parameter)
    return getattr(torch, name, None)(z) if hasattr(torch, name) else getattr(functional, name)(z)
