"""Scales and tick marks for the SVG charts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """Maps the values from low to high onto the coordinates from start to end."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        """An axis with some room on both sides of the finite values."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        room = max(0.06 * high - 0.06 * low, 1e-12 * abs(high), 1e-300) if high > low else abs(high) / 10 or 1
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        share = (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        return round(self.start + (self.end - self.start) * min(max(share, 0), 1), 2)

    def ticks(self, *, whole: bool = False) -> list[tuple[float, str]]:
        """The coordinates and labels of up to six round values."""
        least = max((self.high - self.low) / 5.5, 1 if whole else 0)
        if not 1e-305 < least < 1e305:
            return []
        power = math.floor(math.log10(least))
        step = next(step for k in (1, 2, 5, 10, 20) if (step := k * 10.0**power) >= least)
        size = max(abs(self.low), abs(self.high))
        digits = max(math.floor(math.log10(size)) - power + 1, 6)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self(k * step), f"{k * step:.{digits}g}") for k in steps]
