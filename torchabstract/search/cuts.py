"""Linear constraints and ellipsoids in kernels. Each is a *ball*: ‖t‖ ≤ radius on its rows of t = C·x − m.

A constraint is a ball of one row. For any multipliers ν on the rows,

    cost·x = (cost − Cᵀν)·x + ν·m + ν·t ≤ (cost − Cᵀν)·x + ν·m + Σ radius·‖ν‖,

which leaves a linear form to be bounded on the box.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..activations import UNIT, Hexagon, Interval, Pair
from ..domain import Domain
from ..domain.constraints import most_on_box
from ..lanes import (
    Pack,
    Table,
    Variable,
    constant,
    matrix,
    maximum,
    minimum,
    multiply,
    only_if,
    record,
    rows,
    sequence,
    table,
    where,
)
from ..precision import summing_error
from .parts import numbered

MOST_NARROWED = 64
"""With more rows than this, each leaves too much room on its own to narrow an input."""

BOX_SHARES = (1.0, 1e-4)
"""The box's weights in the splits of a form that need no tuning. See `Cuts.splits`."""

_UNDERFLOW = 1e-150  # what a norm loses when its squares are too small for float64


class _Ball(NamedTuple):
    """Its rows are scaled so that the radius is about 1."""

    weights: Tensor
    middle: Tensor
    radius: float  # up to the rounding of that scaling
    aim: float  # a point within this radius is still inside after a cast to the model's dtype


def _balls(part: Domain, dtype: torch.dtype) -> Iterator[_Ball]:
    weights, low, high = part.slabs
    # An end that is absent is put somewhat beyond the box.
    most, least = (sign * most_on_box(sign * weights, part.lower, part.upper) for sign in (1, -1))
    spare, size = 0.1 * (most - least), weights.abs() @ part.size
    low, high = low.maximum(least - spare), high.minimum(most + spare)
    half, slack = (high - low) / 2, part.constraint_slack(dtype)
    for k, unit in enumerate(half.maximum(1e-7 * size).clamp(min=_UNDERFLOW).tolist()):
        radius, aim = float(half[k]) / unit, float(half[k] - slack[k]) / unit
        yield _Ball(weights[k, None] / unit, (low + high)[k, None] / (2 * unit), radius, aim)
    if ellipsoid := part.ellipsoid:
        columns = list(ellipsoid.columns)
        weights = part.lower.new_zeros(len(columns), len(part))
        weights[:, columns] = ellipsoid.inverse / ellipsoid.radius
        aim = 2 - ellipsoid.widened(part.cast_error(dtype)[columns]).radius / ellipsoid.radius
        own = weights[:, columns]
        rounding = summing_error(len(columns)) * float((own.abs() @ ellipsoid.centre.abs()).norm())
        yield _Ball(weights, own @ ellipsoid.centre, 1 + ellipsoid.defect + rounding, aim)


@dataclass(frozen=True, eq=False)
class Cuts(Pack):
    """The balls of all parts of a domain. Only the fields up to `gamma` enter a proof."""

    weights: Tensor  # C, (count·n,)
    middle: Tensor  # m, (count, 1)
    size: Tensor  # (count, 1): a bound on the terms of each row over the domain
    radius: Tensor  # (balls, 1)
    starts: np.ndarray  # each ball's first row, and then their number
    owner: np.ndarray  # each ball's part
    balls: int
    count: int
    n: int
    used: int  # 1 if there are any
    gamma: float
    aim: Tensor  # (balls, 1)
    metric: Tensor  # R, (n, 1): the squared half width of each input that is cut, times their number
    inverse: Tensor  # M = (C·R·Cᵀ + I)⁻¹ within each part, (count·count,)
    splits: Tensor  # M·C·R for each of BOX_SHARES: the ν that minimises a smooth stand-in for the bound
    stiffness: Tensor  # (n, 1): the largest squared length of a column of C within one part

    @classmethod
    def of(cls, domain: Domain, dtype: torch.dtype, device: torch.device) -> "Cuts":
        return _no_cuts(len(domain), device) if domain.is_box else cls._of(domain, dtype, device)

    @classmethod
    def _of(cls, domain: Domain, dtype: torch.dtype, device: torch.device) -> "Cuts":
        owned = [(number, ball) for number, part in numbered(domain) for ball in _balls(part, dtype)]
        balls, n, like = [ball for _, ball in owned], len(domain), domain.lower
        weights = torch.cat([like.new_zeros(0, n), *(ball.weights for ball in balls)])
        middle = torch.cat([like[:0], *(ball.middle for ball in balls)])
        lengths, gamma = [len(ball.middle) for ball in balls], 8 * UNIT * (n + len(middle) + 32)
        size = weights.abs() @ domain.size + middle.abs() + 2
        radius = [
            ball.radius + gamma * float(own.norm())
            for ball, own in zip(balls, size.split(lengths), strict=False)
        ]
        aim = [max(ball.aim, ball.radius / 10) for ball in balls]

        cut = weights.any(0)
        metric = cut * cut.sum() * ((domain.upper - domain.lower) / 2) ** 2
        owner = like.new_tensor([number for number, ball in owned for _ in ball.middle])
        inverse, splits = (
            like.new_zeros(len(owner), len(owner)),
            like.new_zeros(len(BOX_SHARES), *weights.shape),
        )
        stiffness = torch.zeros_like(like)
        for own in ((owner == number).nonzero()[:, 0] for number in owner.unique()):
            left, spread, right = torch.linalg.svd(weights[own] * metric.sqrt(), full_matrices=len(own) > n)
            damping = torch.cat([1 / (1 + spread**2), like.new_ones(left.shape[1] - len(spread))])
            inverse[own[:, None], own] = (left * damping) @ left.T
            for split, share in zip(splits, BOX_SHARES, strict=True):
                split[own] = (left[:, : len(spread)] * spread / (share + spread**2)) @ right * metric.sqrt()
            stiffness = stiffness.maximum(weights[own].square().sum(0))

        def column(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float64, device=device)[:, None]

        return cls(
            weights.flatten().to(device),
            column(middle),
            column(size),
            column(radius),
            np.array([0, *accumulate(lengths)], np.int64),
            np.array([number for number, _ in owned], np.int64),
            len(balls),
            len(middle),
            n,
            int(bool(balls)),
            gamma,
            column(aim),
            column(metric),
            inverse.flatten().to(device),
            splits.flatten().to(device),
            column(stiffness),
        )

    @property
    def matrix(self) -> Tensor:
        return matrix(self.weights, 0, self.count, self.n)

    @property
    def all_rows(self) -> slice:
        return slice(0, self.count)


@functools.lru_cache(maxsize=4)
def _no_cuts(n: int, device: torch.device) -> Cuts:
    """The same for every box. Making them anew would be a noticeable part of a small search."""
    return Cuts._of(Domain.binary(n), torch.float64, device)


class Ball(NamedTuple):
    number: int
    span: slice
    radius: Tensor
    aim: Tensor
    extent: Tensor  # about how far the rows vary over the lane's box, if `narrow` has found out
    binds: Pair  # whether it does each copy, in each lane

    def length(self, values: Table[Tensor]) -> Tensor:
        square = Variable()
        for k in rows(self.span):
            square.add(values[k] * values[k])
        return square.value.sqrt()


class Cutting:
    """Inside a kernel, the cuts of the parts that each lane's x and x' lie in. None binds a filled x'."""

    def __init__(self, cuts: Cuts, parts: Pair, filled: Tensor) -> None:
        self.cuts, self.parts, self.filled, self.inputs = cuts, parts, filled, slice(0, cuts.n)
        self._idle, self._extent = table(Pair, cuts.balls), table(Tensor, cuts.balls)
        for k in rows(slice(0, cuts.balls)):
            self._idle[k], self._extent[k] = 0.0, math.inf

    def present(self) -> Iterator[None]:
        """A loop that runs once if the domain has any cuts."""
        return only_if(self.cuts.count > 0)

    def table(self, kind: Any, per_input: bool = False) -> Table[Any]:
        """A line for each row of C, or for each input. It takes no room if there are no cuts."""
        return table(kind, self.cuts.n * self.cuts.used if per_input else self.cuts.count)

    def balls(self) -> Iterator[Ball]:
        cuts = self.cuts
        for k in sequence(0, cuts.balls):
            first, second = (part == cuts.owner[k] for part in self.parts)
            span = slice(cuts.starts[k], cuts.starts[k + 1])
            idle = self._idle[k]
            binds = Pair(first & (idle.first == 0), second & (idle.second == 0) & ~self.filled)
            yield Ball(k, span, cuts.radius[k], cuts.aim[k], self._extent[k], binds)

    def _support(self, ball: Ball, weights: Table[Tensor]) -> Tensor:
        """A bound on ν·C·x over a ball, and on the rounding in Cᵀν and in what is left of a form."""
        cuts, total = self.cuts, Variable(ball.radius * (ball.length(weights) + _UNDERFLOW))
        for k in rows(ball.span):
            total.add(weights[k] * cuts.middle[k] + cuts.gamma * weights[k].abs() * cuts.size[k])
        return total.value

    def weights_of(self, multipliers: Table[Pair], weights: Table[Pair]) -> None:
        """ν and ν', from their mean and half their difference, which may differ much in size."""
        for ball in self.balls():
            for k in rows(ball.span):
                mean, apart = multipliers[k]
                weights[k] = Pair(*map(where, ball.binds, (mean + apart, mean - apart), (0.0, 0.0)))

    def sharpen(self, cost: Table[Pair], multipliers: Table[Pair]) -> Tensor:
        """Take Cᵀν off a form on both copies. Inside the cuts, the old form is at most the new plus this."""
        total, weights, passed = Variable(), self.table(Pair), self.table(Pair, per_input=True)
        for _ in self.present():
            self.weights_of(multipliers, weights)
            for ball in self.balls():
                total.add(self._support(ball, weights.first) + self._support(ball, weights.second))
            multiply(self.cuts.matrix.T, weights, passed)
            for i in rows(self.inputs):
                cost[i] = Pair(cost.first[i] - passed.first[i], cost.second[i] - passed.second[i])
        return total.value

    def split(self, form: Table[Tensor], which: int, weights: Table[Tensor], rest: Table[Tensor]) -> None:
        """A form on x as ν on the cuts, and the rest. `which` picks one of BOX_SHARES."""
        cuts = self.cuts
        multiply(matrix(cuts.splits, which * cuts.count * cuts.n, cuts.count, cuts.n), form, weights)
        for ball in self.balls():
            for k in rows(ball.span):
                weights[k] = where(ball.binds.first, weights[k], 0.0)
        multiply(cuts.matrix.T, weights, rest)
        for i in rows(self.inputs):
            rest[i] = form[i] - rest[i]

    def most(self, form: Table[Tensor], x: Table[Interval]) -> Tensor:
        """A bound on form·x within some ranges and the cuts, but for the rounding of a sum of its terms."""
        best, weights, rest = Variable(math.inf), self.table(Tensor), self.table(Tensor, per_input=True)
        for which in sequence(0, len(BOX_SHARES)):
            self.split(form, which, weights, rest)
            total = Variable()
            for ball in self.balls():
                total.add(self._support(ball, weights))
            for i in rows(self.inputs):
                total.add(x[i].support(rest[i]))
            best.set(minimum(best.value, total.value))
        return best.value

    def narrow(self, box: Table[Hexagon]) -> None:
        """An input can rise above its lower end only by a row's room, divided by its weight there.

        A ball that holds the whole box stops binding, as any multiplier on it would only add to the bound.
        """
        cuts, play = self.cuts, self.table(Hexagon, per_input=True)
        middles, radii = self.table(Pair, per_input=True), self.table(Pair, per_input=True)
        centre, spread = self.table(Pair), self.table(Pair)
        for _ in only_if((cuts.count > 0) & (cuts.count <= MOST_NARROWED)):
            for i in rows(self.inputs):
                middles[i], radii[i] = (
                    Pair(*(getattr(x, part) for x in box[i].copies)) for part in ("middle", "radius")
                )
                play[i] = math.inf
            multiply(cuts.matrix, middles, centre)
            multiply(cuts.matrix, radii, spread, absolute=True)
            for ball in self.balls():
                self._extent[ball.number] = maximum(ball.length(spread.first), ball.length(spread.second))
                for copy, binds in zip(Pair._fields, ball.binds, strict=True):
                    own = [getattr(values, copy) for values in (centre, spread, play)]
                    getattr(self._idle, copy)[ball.number] = self._find_play(ball, binds, *own).double()
            for i in rows(self.inputs):
                for copy in Pair._fields:
                    x, (fall, rise) = getattr(box, copy)[i], getattr(play, copy)[i]
                    kept = Interval(x.high - fall, x.low + rise).widened(cuts.gamma * x.magnitude)
                    getattr(box, copy)[i] = x.meet(kept)
                box[i] = box[i].tight()

    def _find_play(
        self, ball: Ball, binds: Tensor, centre: Table[Tensor], spread: Table[Tensor], play: Table[Interval]
    ) -> Tensor:
        """Lower `play`: how far each input can lie below its upper end, and above its lower end.

        Returns whether the ball holds the whole box.
        """
        cuts, nearest, farthest = self.cuts, Variable(), Variable()

        def span(k: Any) -> Interval:
            return Interval.around(centre[k] - cuts.middle[k], spread[k] + cuts.gamma * cuts.size[k])

        for k in rows(ball.span):
            nearest.add(span(k).nearest(0.0) * span(k).nearest(0.0))
            farthest.add(span(k).magnitude * span(k).magnitude)
        left = ball.radius * ball.radius * (1 + cuts.gamma) - nearest.value * (1 - cuts.gamma)
        for k in sequence(ball.span.start, ball.span.stop):
            t, weights = span(k), record(Tensor, cuts.matrix, constant(k))
            most = maximum(0.0, left + t.nearest(0.0) * t.nearest(0.0)).sqrt() + cuts.gamma * cuts.size[k]
            up, down = most - t.low, most + t.high
            for i in rows(self.inputs):
                weight = weights[i]
                rooms = where(weight > 0, down, up), where(weight > 0, up, down)
                found = (where(binds & (weight != 0), room / weight.abs(), math.inf) for room in rooms)
                play[i] = Interval(*map(minimum, play[i], found))
        return farthest.value < ball.radius * ball.radius
