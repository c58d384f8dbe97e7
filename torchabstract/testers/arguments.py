"""Checks on the numbers that the testers take."""

import math
import secrets
from fractions import Fraction
from numbers import Real
from typing import Any

from ..arguments import count
from ..errors import ArgumentError


def positive(name: str, value: Any, *, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < below:
        expected = "a finite number above 0" if below == math.inf else f"a number above 0 and below {below}"
        raise ArgumentError(f"{name} is {value!r}; give {expected}")
    return float(value)


def resolve_seed(seed: int | None) -> int:
    """None draws a seed from the system, so that the result can still record it."""
    return secrets.randbits(53) if seed is None else count("seed", seed, least=0)


def share(eps: float, total: int) -> int:
    """⌊eps·total⌋, taking eps as the fraction that it was written as: 0.29 of 100 is 29, not 28."""
    whole = math.floor(Fraction(eps) * total)
    return whole + ((whole + 1) / total == eps)


def pattern_bits(pattern: Any) -> list[int]:
    bits = pattern.tolist() if hasattr(pattern, "tolist") else pattern
    if not isinstance(bits, list | tuple) or not bits or any(bit not in (0, 1) for bit in bits):
        raise ArgumentError(f"the pattern is {pattern!r}; give a list with a 0 or 1 for each output")
    return [int(bit) for bit in bits]
