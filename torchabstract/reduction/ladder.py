"""Ever larger sets of inputs to drop, from the least important input up. All errors here are estimates."""

import math
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from ..budget import Budget
from .choice import Choice, Unit
from .scout import Draft, Scout

_NEIGHBOURS = 48  # sets that one round of the local search looks at
_FINALISTS = 6
_ROUNDS = 4
_REJECTIONS = 4  # refuted sets of one size after which that size is given up
_SWAPS = 50  # that improve a set with predictions
_SCREENED, _NEAR = (
    12,
    2.0,
)  # swaps whose bounds are compared, where the set's is within this factor of the room


class Ladder:
    """Rung k drops the forced columns and the first k units. Those up to `floor` are known to fit."""

    def __init__(self, scout: Scout, forced: Unit, units: Sequence[Unit]) -> None:
        self.scout, self.forced, self.units, self.floor = scout, forced, list(units), 0
        self._drafts: dict[Unit, Draft] = {}
        self._glances: dict[Unit, float] = {}  # rougher estimates, from centred fill values
        self._rejected: list[Unit] = []

    def __len__(self) -> int:
        return len(self.units)

    def _columns(self, units: Iterable[Unit]) -> Unit:
        return tuple(sorted([*self.forced, *(column for unit in units for column in unit)]))

    def _set(self, rung: int, clock: Budget) -> Unit:
        return self._columns(self.units[:rung])

    def _drafted(self, sets: Sequence[Unit], clock: Budget, rounds: int = 3) -> list[Draft]:
        new = [columns for columns in dict.fromkeys(sets) if columns not in self._drafts]
        found = dict(zip(new, self.scout.draft(new, clock, rounds), strict=True))
        if rounds == 3 and not clock.spent:  # hurried drafts are worth making again
            self._drafts |= found
        return [found.get(columns) or self._drafts[columns] for columns in sets]

    def _rungs(self, rungs: Iterable[int], clock: Budget, rounds: int = 3) -> list[Draft]:
        return self._drafted([self._set(rung, clock) for rung in rungs], clock, rounds)

    def highest(self, room: float, clock: Budget) -> int:
        """The rung below the lowest that seems not to fit."""
        low, high = self.floor, len(self) + 1
        while high > low + 1 and not clock.spent:
            rungs = _evenly(low + 1, high - 1, self.scout.sets_at_once(8))
            estimates = dict(zip(rungs, (draft.estimate for draft in self._rungs(rungs, clock)), strict=True))
            low = max((rung for rung in rungs if estimates[rung] <= room), default=low)
            high = min((rung for rung in rungs if rung > low), default=high)
        return high - 1

    def spread(self, count: int, clock: Budget) -> list[Draft]:
        """About count rungs of all heights, and the one above the floor."""
        rounds = 3 if self.scout.sets_at_once(count) == count else 1
        count = min(count, max(self.scout.sets_at_once(count), 8))
        # Of very many inputs, often only a small share can go.
        doubling = [2**power for power in range((len(self) // count).bit_length())]
        rungs = {*doubling, *_evenly(1, len(self), count), min(self.floor + 1, len(self))}
        return self._rungs(sorted(rungs), clock, rounds)

    def draft(self, rung: int, room: float, clock: Budget) -> Draft:
        """The rung's draft. Just above the floor, other sets of that size are tried until one fits."""
        (best,) = self._rungs([rung], clock)
        for _ in range(_ROUNDS if rung == self.floor + 1 else 0):
            refused = best.choice.columns in self._rejected
            if (best.estimate <= room and not refused) or clock.spent:
                break
            found = self._best_neighbour(rung, clock)
            if found is None or (found.estimate >= best.estimate and not refused):
                break
            best = found
            self._move_to_front(best)
        return best

    def _best_neighbour(self, rung: int, clock: Budget) -> Draft | None:
        inside, outside = self.units[:rung], self.units[rung:]
        least = sum(map(len, self.units[: self.floor])) + len(self.forced)
        swaps = sorted(
            ((i, j) for i in range(min(rung, _NEIGHBOURS)) for j in range(min(len(outside), _NEIGHBOURS))),
            key=sum,
        )
        sets = []
        for i, j in swaps:
            columns = self._columns([*inside[: rung - 1 - i], *inside[rung - i :], outside[j]])
            if len(columns) > least and columns not in self._rejected:
                sets.append(columns)
            if len(sets) == self.scout.sets_at_once(_NEIGHBOURS):
                break
        new = [columns for columns in sets if columns not in self._glances]
        self._glances.update(
            zip(new, (draft.estimate for draft in self.scout.draft(new, clock, 0)), strict=True)
        )
        finalists = self._drafted(sorted(sets, key=self._glances.__getitem__)[:_FINALISTS], clock)
        return min(finalists, key=lambda draft: draft.estimate, default=None)

    def _move_to_front(self, draft: Draft) -> int:
        dropped = set(draft.choice.columns)
        self.units.sort(key=lambda unit: unit[0] not in dropped)
        return sum(unit[0] in dropped for unit in self.units)

    def update(self, draft: Draft) -> None:
        self._drafts[draft.choice.columns] = draft

    def settle(self, draft: Draft) -> None:
        """The draft is proved to fit."""
        self.floor, self._rejected = self._move_to_front(draft), []

    def reject(self, draft: Draft) -> bool:
        """The draft seemed to fit, but does not. Returns whether another set of its size is worth a try."""
        repeated = draft.choice.columns in self._rejected
        self._rejected.append(draft.choice.columns)
        return not repeated and len(self._rejected) < _REJECTIONS


class PredictingLadder(Ladder):
    """What a dropped input costs then depends on which are kept, so each rung has swaps of its own.

    A proof lies far above the errors that can be found, so sets are compared by `screen`, a quick bound.
    """

    def __init__(
        self,
        scout: Scout,
        forced: Unit,
        units: Sequence[Unit],
        slopes: Tensor,
        screen: Callable[[Choice, Budget], float],
    ) -> None:
        super().__init__(scout, forced, units)
        assert scout.predictor is not None
        self._predictor, self._slopes, self._screen = scout.predictor, slopes, screen
        self._free = {unit[0] for unit in units if scout.predictor.links(unit)}
        self._sets: dict[Unit, Unit] = {}
        self._bounds: dict[Unit, float] = {}

    def _set(self, rung: int, clock: Budget) -> Unit:
        start = columns = super()._set(rung, clock)
        if start in self._sets:
            return self._sets[start]
        for _ in range(_SWAPS if rung != self.floor else 0):
            better = [] if clock.spent else self._predictor.swaps(self._slopes, columns, self._free, 1)
            if not better or better[0][0] > 0.99:
                break
            columns = better[0][1]
        return self._sets.setdefault(start, columns)

    def _bound(self, columns: Unit, clock: Budget) -> float:
        if columns not in self._bounds and not clock.spent:
            self._bounds[columns] = self._screen(self.scout.start(columns, self.scout.fills.middle), clock)
        return self._bounds.get(columns, math.inf)

    def draft(self, rung: int, room: float, clock: Budget) -> Draft:
        """The rung's draft. Just above the floor, swaps may bring a bound that is near the room into it."""
        best = super().draft(rung, room, clock)
        columns = best.choice.columns
        if rung > self.floor + 1 or best.estimate > room:
            return best
        for _ in range(_ROUNDS):
            if not room < self._bound(columns, clock) < _NEAR * room:
                break
            swaps = self._predictor.swaps(self._slopes, columns, self._free, _SCREENED)
            sets = [columns, *(swapped for _, swapped in swaps if swapped not in self._rejected)]
            if columns == (found := min(sets, key=lambda swapped: self._bound(swapped, clock))):
                break
            columns = found
        (best,) = self._drafted([columns], clock)
        self._move_to_front(best)
        self._sets[super()._set(rung, clock)] = columns
        return best


def _evenly(first: int, last: int, count: int) -> list[int]:
    """Up to count whole numbers, evenly spaced, that end at last."""
    return sorted({last - i * (last - first + 1) // count for i in range(count)})
