"""Sharing out the time in a way that leaves the result repeatable.

Each step is limited by a count of the search's rounds, which no machine's speed affects. The clock only
cuts steps short when time is running out, and a run in which it did so does not end as `closed`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from .. import search
from ..budget import Budget


class Pace:
    def __init__(self, clock: Budget, progress: search.Progress | None = None) -> None:
        self.clock, self._progress = clock, progress
        self.rounds = 0  # of all searches so far
        self.hurried = False  # whether the clock has cut a step short
        self.counts = 0, 0  # what the user's `progress` is told

    @contextmanager
    def share(self, fraction: float, within: Budget | None = None) -> Iterator[Budget]:
        """The clock of a step that may take this share of the time left."""
        clock = (within or self.clock).share(fraction)
        yield clock
        self.hurried |= clock.spent

    def report(self) -> None:
        try:
            if self._progress:
                self._progress(*self.counts)
        except StopIteration:
            self.clock.interrupt()

    def meter(self, rounds: float = math.inf) -> search.Progress:
        """A `progress` for one search, which stops it after this many rounds."""
        limit = self.rounds + rounds

        def count(*_: int) -> None:
            self.rounds += 1
            self.report()
            if self.rounds > limit or self.clock.interrupted:
                raise StopIteration

        return count
