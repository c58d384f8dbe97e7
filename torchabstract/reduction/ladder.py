"""Ever larger sets of inputs to drop, from the least important input up. All errors here are estimates."""

from collections.abc import Iterable, Sequence

from ..budget import Budget
from .choice import Unit
from .scout import Draft, Scout

_NEIGHBOURS = 48  # sets that one round of the local search looks at
_FINALISTS = 6
_ROUNDS = 4
_REJECTIONS = 4  # refuted sets of one size after which that size is given up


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
            self._move_to_front(best.choice.columns)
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

    def _move_to_front(self, columns: Unit) -> int:
        dropped = set(columns)
        self.units.sort(key=lambda unit: unit[0] not in dropped)
        return sum(unit[0] in dropped for unit in self.units)

    def update(self, draft: Draft) -> None:
        self._drafts[draft.choice.columns] = draft

    def settle(self, draft: Draft) -> None:
        """The draft is proved to fit."""
        self.floor, self._rejected = self._move_to_front(draft.choice.columns), []

    def reject(self, draft: Draft) -> bool:
        """The draft seemed to fit, but does not. Returns whether another set of its size is worth a try."""
        repeated = draft.choice.columns in self._rejected
        self._rejected.append(draft.choice.columns)
        return not repeated and len(self._rejected) < _REJECTIONS


def _evenly(first: int, last: int, count: int) -> list[int]:
    """Up to count whole numbers, evenly spaced, that end at last."""
    return sorted({last - i * (last - first + 1) // count for i in range(count)})
