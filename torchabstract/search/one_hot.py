"""One-hot groups in kernels. Each group's columns sum to 1, or to at most 1."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..activations import Interval
from ..domain import Domain
from ..lanes import Index, Pack, Table, Variable, listed, maximum, number, sequence, where


class Group(NamedTuple):
    """The methods take `binds`, which is false in lanes where the sum may be anything."""

    all_columns: Tensor
    span: slice
    leader: int  # one of its columns
    optional: bool  # all columns may be 0

    def columns(self) -> Iterator[Index]:
        return listed(self.all_columns, self.span)

    def total(self, values: Table[Tensor]) -> Tensor:
        total = Variable()
        for i in self.columns():
            total.add(values[i])
        return total.value

    def narrow(self, x: Table[Interval], binds: Tensor) -> None:
        """Narrow each column by the others' bounds, which are 0 or 1."""
        least, most = self.total(x.low), self.total(x.high)
        for i in self.columns():
            old = x[i]
            implied = Interval(where(self.optional, 0.0, 1 - most + old.high), 1 - least + old.low)
            x[i] = old.meet(implied).where(binds, old)

    def shift(self, cost: Table[Tensor], high: Table[Tensor], binds: Tensor) -> Tensor:
        """Lower cost so that its maximum over a box is that over the group; return what to add back.

        Subtracting ν from the costs and adding ν is valid for any ν (ν ≥ 0 for "at most one"), and exact
        for ν between the two best costs that are still possible.
        """
        best, second, ties = Variable(-math.inf), Variable(-math.inf), Variable()
        for i in self.columns():
            best.raise_to(where(high[i] > 0.5, cost[i].double(), -math.inf))
        for i in self.columns():
            second.raise_to(where((high[i] > 0.5) & (cost[i] < best.value), cost[i].double(), -math.inf))
            ties.add(((high[i] > 0.5) & (cost[i] == best.value)).double())
        alone = (ties.value == 1) & (second.value > -math.inf)
        level = where(alone, (best.value + second.value) * 0.5, best.value)
        level = where(binds & (level > -math.inf), where(self.optional, maximum(level, 0.0), level), 0.0)
        for i in self.columns():
            cost[i] = cost[i] - level
        return level

    def normalise(self, x: Table[Tensor], binds: Tensor) -> None:
        """Move a point of the unit box close to the constraint."""
        total = self.total(x) + 1e-6 * (self.span.stop - self.span.start)
        total = where(self.optional, maximum(total, 1.0), total)
        for i in self.columns():
            x[i] = where(binds, (x[i] + 1e-6) / total, x[i])

    def choose(self, x: Table[Tensor], box: Table[Interval], binds: Tensor) -> None:
        """Set the largest column that the box allows, and clear the others."""
        best, chosen = Variable(-math.inf), Variable(-1.0)
        for i in self.columns():
            x[i] = where(binds, x[i] + 1e3 * (box[i].middle - 0.5), x[i])
            best.raise_to(x[i])
        for i in self.columns():
            chosen.raise_to(where(x[i] == best.value, number(i), -1.0))
        taken = best.value > where(self.optional, 0.5, best.value - math.inf)
        for i in self.columns():
            x[i] = where(binds, (taken & (number(i) == chosen.value)).double(), x[i])

    def holds(self, x: Table[Tensor]) -> Tensor:
        total = self.total(x)
        return (total == 1) | (total == where(self.optional, total * 0, 1.0))


@dataclass(frozen=True, eq=False)
class Groups(Pack):
    columns: Tensor  # of all groups, one after another
    starts: np.ndarray
    leaders: np.ndarray
    optional: np.ndarray
    count: int

    @classmethod
    def of(cls, domain: Domain, device: torch.device) -> "Groups":
        groups = list(domain.one_hot.values())
        columns = torch.tensor(
            [i for group in groups for i in group.columns], dtype=torch.int64, device=device
        )
        starts = list(accumulate([0, *(len(group.columns) for group in groups)]))
        facts = starts, [group.columns[0] for group in groups], [group.at_most_one for group in groups]
        starts_, leaders, optional = (np.array(fact, np.int64) for fact in facts)
        return cls(columns, starts_, leaders, optional, len(groups))

    def __iter__(self) -> Iterator[Group]:
        for k in sequence(0, self.count):
            yield Group(
                self.columns,
                slice(self.starts[k], self.starts[k + 1]),
                self.leaders[k],
                self.optional[k] != 0,
            )
