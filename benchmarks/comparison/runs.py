"""The outcome of one timed run, and series of them."""

from collections.abc import Callable
from dataclasses import dataclass

RTOL = 0.01


@dataclass(frozen=True)
class Run:
    limit: float
    seconds: float
    lower: float
    upper: float | None  # None if the contender gave no bound

    @property
    def closed(self) -> bool:
        return self.upper is not None and self.upper <= (1 + RTOL) * self.lower


def curve(run: Callable[[float], Run], limits: list[float]) -> list[Run]:
    """A fresh run for each limit, the longest last. Limits beyond the time it takes to close are skipped."""
    full = run(max(limits))
    shorter = [limit for limit in sorted(limits)[:-1] if limit < full.seconds and full.upper is not None]
    return [*map(run, shorter), full]
