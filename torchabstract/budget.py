"""The time that a call has left, and whether the user has asked it to stop."""

import math
import time
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

from .arguments import amount


@dataclass(frozen=True, eq=False)
class Budget:
    """`Budget()` has no limit. A budget and all its shares are interrupted together."""

    deadline: float = math.inf  # on the clock of time.monotonic()
    started: float = field(default_factory=time.monotonic)
    _halt: Event = field(default_factory=Event, repr=False)

    @classmethod
    def of(cls, timeout: float | None) -> "Budget":
        """The public `timeout` argument, counted from now. None means no limit."""
        if timeout is None:
            return cls()
        return cls(time.monotonic() + amount("timeout", timeout, finite=False))

    def remaining(self) -> float:
        """Seconds; 0 once the budget is spent or interrupted."""
        return 0.0 if self.interrupted else max(self.deadline - time.monotonic(), 0.0)

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def spent(self) -> bool:
        return self.remaining() <= 0

    def share(self, fraction: float, most: float = math.inf, *, least: float = 0.0) -> "Budget":
        """A fraction of the time left, between `least` and `most` seconds and within this budget."""
        now = time.monotonic()
        seconds = fraction * self.remaining() if fraction else 0.0
        return replace(self, started=now, deadline=min(now + min(max(seconds, least), most), self.deadline))

    def less(self, seconds: float) -> "Budget":
        """The same budget, ending earlier so that some seconds stay in reserve."""
        return replace(self, deadline=self.deadline - seconds)

    def interrupt(self) -> None:
        self._halt.set()

    @property
    def interrupted(self) -> bool:
        return self._halt.is_set()

    def __reduce__(self) -> tuple[Any, ...]:
        """Monotonic clocks differ between machines, so the deadline travels as a time of day.

        The copy does not learn of a later interruption.
        """
        return _arrived, (time.time() + self.remaining(), self.interrupted)


def _arrived(ends: float, interrupted: bool) -> Budget:
    budget = Budget(time.monotonic() + ends - time.time())
    if interrupted:
        budget.interrupt()
    return budget
