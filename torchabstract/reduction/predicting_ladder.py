"""The ladder where dropped inputs are predicted. What one costs then depends on which others are kept."""

import math
import random
from collections.abc import Callable, Sequence

from torch import Tensor

from ..budget import Budget
from .choice import Choice, Unit
from .ladder import Ladder
from .scout import Draft, Scout

_SWAPS = 50  # in one descent
_FEW_STARTS, _STARTS = 3, 48  # descents for a set on the curve, and for one that is to be proved
_WIDE = 128  # linked inputs above which there are fewer descents, as each costs their cube
_SCREENED, _ROUNDS = 12, 6  # sets whose bounds are compared at once, and how often
_NEAR = 1.5  # a bound within this factor of the room is worth improving swap by swap


class PredictingLadder(Ladder):
    """Each rung's set is improved by swaps, first on the predictor's cost and then on `screen`.

    That is a quick proved bound. It counts for more than an estimate, which may lie far below any proof.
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
        self._sets: dict[Unit, Unit] = {}  # for the first units of the order, the set that replaces them
        self._bounds: dict[Unit, float] = {}
        self._draw = random.Random(0)

    def _set(self, rung: int, clock: Budget) -> Unit:
        nested = super()._set(rung, clock)
        if nested not in self._sets and rung != self.floor:
            self._sets[nested] = self._cheapest(nested, _FEW_STARTS, clock)[0]
        return self._sets.get(nested, nested)

    def draft(self, rung: int, room: float, clock: Budget) -> Draft:
        """A rung that comes up again, because its proof stayed open, gets a new search for its set."""
        columns = self._set(rung, clock)
        if self._bound(columns, clock) > room:
            columns = self._improved(columns, room, clock)
        if rung == self.floor + 1:  # swaps with the other units start from this set
            self._move_to_front(columns)
        self._sets[super()._set(rung, clock)] = columns
        found = super().draft(rung, room, clock)
        if found.estimate <= room or self._tightest([found.choice.columns, columns], clock) != columns:
            return found
        return self._drafted([columns], clock)[0]

    def _improved(self, columns: Unit, room: float, clock: Budget) -> Unit:
        columns = self._tightest([columns, *self._cheapest(columns, _STARTS, clock)[:_SCREENED]], clock)
        for _ in range(_ROUNDS):
            if not room < self._bound(columns, clock) < _NEAR * room:
                break
            swaps = self._predictor.swaps(self._slopes, columns, self._free, _SCREENED)
            if columns == (found := self._tightest([columns, *(other for _, other in swaps)], clock)):
                break
            columns = found
        return columns

    def _cheapest(self, columns: Unit, starts: int, clock: Budget) -> list[Unit]:
        """Where descents end, the cheapest first. Each starts from the best so far, shaken up."""
        costs: dict[Unit, float] = {}
        for _ in range(math.ceil(starts * min(_WIDE / len(self._predictor.columns), 1) ** 3)):
            columns = self._descent(columns, clock)
            costs[columns] = self._predictor.cost(self._slopes, columns)
            best = min(costs, key=costs.__getitem__)
            gone, kept = sorted(self._free & set(best)), sorted(self._free - set(best))
            count = math.ceil(min(len(gone), len(kept)) / 2)
            if not count or clock.spent:
                break
            columns = tuple(
                sorted(set(best) ^ {*self._draw.sample(gone, count), *self._draw.sample(kept, count)})
            )
        return sorted(costs, key=costs.__getitem__)

    def _descent(self, columns: Unit, clock: Budget) -> Unit:
        for _ in range(_SWAPS):
            better = [] if clock.spent else self._predictor.swaps(self._slopes, columns, self._free, 1)
            if not better or better[0][0] > 0.99:
                break
            columns = better[0][1]
        return columns

    def _tightest(self, sets: Sequence[Unit], clock: Budget) -> Unit:
        allowed = [columns for columns in sets if columns not in self._rejected] or sets
        return min(allowed, key=lambda columns: self._bound(columns, clock))

    def _bound(self, columns: Unit, clock: Budget) -> float:
        if columns not in self._bounds and not clock.spent:
            self._bounds[columns] = self._screen(self.scout.start(columns, self.scout.fills.middle), clock)
        return self._bounds.get(columns, math.inf)
