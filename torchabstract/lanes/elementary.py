"""exp, log and erfc from plain arithmetic, since LLVM has no vector forms of them.

In float64, exp and log err by under 8 units in the last place, and erfc by under 2^-47 in all.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

LN2_HEAD = 0.693359375  # so short that its multiples are exact
LN2_TAIL = -2.1219444005469058e-4
ROUNDER = 1.5 * 2.0**52  # adding it leaves a whole number in the lowest bits
ERFC_END, ERFC_SCALE = 6.5, 3.0


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Σ coefficients[k]·x^k."""
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def exp(x: Any) -> Any:
    """2^k·e^r with x = k·ln 2 + r. Results below the normal numbers come out as a small normal number."""
    precise = x.dtype == torch.float64
    limit = 708.0 if precise else 87.0
    inside = x.where(~(x < -limit), -limit).where(~(x > limit), limit)
    k = (inside * (1 / math.log(2))).round()
    r = inside - k * LN2_HEAD - k * LN2_TAIL
    power = (((k.double() + ROUNDER).view(torch.int64) + 1023) << 52).view(torch.float64).to(x.dtype)
    series = _polynomial(r, [1 / math.factorial(n) for n in range(14 if precise else 7)])
    return (series * power).where(~(x > limit), math.inf)


def log(x: Any) -> Any:
    """k·ln 2 + 2·atanh((m − 1) / (m + 1)) with x = 2^k·m and m between √½ and √2."""
    small = x < 1e-300
    bits = (x * 2.0**100).where(small, x).view(torch.int64)
    exponent = (bits - int(np.float64(math.sqrt(0.5)).view(np.int64))) >> 52
    m = (bits - (exponent << 52)).view(torch.float64)
    k, s = exponent.double() - 100 * small.double(), (m - 1) / (m + 1)
    result = k * LN2_HEAD + (k * LN2_TAIL + s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(11)]))
    return result.where(x > 0, -math.inf).where(x < math.inf, x)


@functools.cache
def _scaled_erfc(degree: int) -> list[float]:
    """exp(x²)·erfc(x) on [0, ERFC_END] as a polynomial in `_position(x)`."""

    def target(position: Any) -> Any:
        share = (position + 1) / 2 * ERFC_END / (ERFC_END + ERFC_SCALE)
        return np.array([math.exp(x * x) * math.erfc(x) for x in ERFC_SCALE * share / (1 - share)])

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(target, degree)).tolist()


def _position(x: Any) -> Any:
    return x / (x + ERFC_SCALE) * (2 * (ERFC_END + ERFC_SCALE) / ERFC_END) - 1


def erfc(x: Any) -> Any:
    size = x.abs()
    coefficients = _scaled_erfc(18 if x.dtype == torch.float64 else 8)
    tail = exp(-(x * x)) * _polynomial(_position(size.where(size < ERFC_END, ERFC_END)), coefficients)
    return tail.where(x >= 0, 2 - tail)
