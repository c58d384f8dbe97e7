"""The outcome of one timed run, and series of them."""

from collections.abc import Callable
from dataclasses import dataclass

RTOL = 0.01

EARLY = 0.3
"""The search runs a second time, with this share of the limit."""


@dataclass(frozen=True)
class Run:
    limit: float
    seconds: float
    lower: float
    upper: float | None  # None if the contender gave no bound

    @property
    def closed(self) -> bool:
        return self.upper is not None and self.upper <= (1 + RTOL) * self.lower


def _steady(run: Callable[[float], Run], limit: float) -> Run:
    """A run that closes in a moment is the median of three."""
    first = run(limit)
    if not first.closed or first.seconds > 0.3:
        return first
    return sorted([first, run(limit), run(limit)], key=lambda each: each.seconds)[1]


def curve(run: Callable[[float], Run], limits: list[float]) -> list[Run]:
    """A fresh run for each limit, the longest last. Limits beyond the time it takes to close are skipped."""
    full = _steady(run, max(limits))
    shorter = [limit for limit in sorted(limits)[:-1] if limit < full.seconds and full.upper is not None]
    return [*map(run, shorter), full]
