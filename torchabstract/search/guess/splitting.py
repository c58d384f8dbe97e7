"""Maximising a linear form λ, which changes as it goes, over a box and its cuts (ADMM).

The inputs x and the rows t take proximal steps, of the rates f·R and f, on the box and the balls. The
multipliers ν of t = C·x − m are solved for, so that a thin ellipsoid or an equality is no harder than a
round one. With α and ω the forces that the box and the balls exerted in the last step,

    solve      C·(x + f·R·(λ − Cᵀν − α)) − m = t + f·(ν − ω)   for ν, by conjugate gradients
    point      the left side's x, which lies on the cuts and near the box
    project    x ← box(x + f·R·(λ − Cᵀν)),  t ← ball(t + f·ν)

A pair is handled as its middle and its step δ. The mean of ν and ν' answers to the first, and their
difference to the second.
"""

from typing import NamedTuple

from torch import Tensor

from ...activations import Hexagon, Interval, Pair
from ...lanes import (
    Index,
    Table,
    Variable,
    constant,
    if_any,
    matrix,
    maximum,
    minimum,
    multiply,
    ratio,
    rows,
    sequence,
    where,
)
from ..cuts import Ball
from ..region import Pairs

ITERATIONS = 5
"""The most conjugate gradient steps of a solve. One is enough until the box has been split."""

SMALL = 0.5
"""A box is small beside a ball if its rows vary by less than this."""

TOLERANCE = 1e-3
"""Of a solve, as a share of the box's size in the rows."""


class Halves(NamedTuple):
    """x and x' are middle ± delta / 2."""

    middle: Tensor
    delta: Tensor

    @property
    def pair(self) -> Pair:
        return Pair(self.middle + 0.5 * self.delta, self.middle - 0.5 * self.delta)


def _nearest(box: Hexagon, point: Halves, rate: Halves) -> Halves:
    """The point of a hexagon that is nearest in the rates' metric. It lies where δ, x or x' is held."""
    (x, other), lean = point.pair, 2 * ratio(rate.delta, rate.delta + 4 * rate.middle)
    first, second, delta = box.first.nearest(x), box.second.nearest(other), box.delta.nearest(point.delta)
    with_first = box.delta.meet(Interval(first, first).minus(box.second)).nearest(
        point.delta + lean * (first - x)
    )
    with_second = box.delta.meet(box.first.minus(Interval(second, second))).nearest(
        point.delta - lean * (second - other)
    )
    half = Interval(0.5 * delta, 0.5 * delta)
    best = Halves(box.first.minus(half).meet(box.second.plus(half)).nearest(point.middle), delta)

    def distance(found: Halves) -> Tensor:
        across, along = found.middle - point.middle, found.delta - point.delta
        return across * across * rate.delta + along * along * rate.middle

    for found in (
        Halves(first - 0.5 * with_first, with_first),
        Halves(second + 0.5 * with_second, with_second),
    ):
        closer = distance(found) < distance(best)
        best = Halves(*(where(closer, new, old) for new, old in zip(found, best, strict=True)))
    return best


class Splitting:
    """`multipliers` are those of `Cutting.sharpen`. A step sets `point` and `rest`, λ − Cᵀν."""

    def __init__(self, pairs: Pairs, multipliers: Table[Pair]) -> None:
        self.pairs, self.cutting, self.multipliers = pairs, (cutting := pairs.cutting), multipliers
        self.point, self.rest, self._before, self._passed = (
            cutting.table(Pair, per_input=True) for _ in range(4)
        )
        self._x, self._force, self._rate = (cutting.table(Halves, per_input=True) for _ in range(3))
        self._box, self._form = cutting.table(Hexagon, per_input=True), cutting.table(Tensor, per_input=True)
        self._t, self._pressure, self._weights = (cutting.table(Pair) for _ in range(3))
        self._miss, self._eased, self._way, self._answer = (cutting.table(Pair) for _ in range(4))
        self._shrunk, self._stiffness, self._resumed, self._bound = (Variable() for _ in range(4))

    def moves(self, row: Index) -> Tensor:
        """Whether some cut reads an input, in a lane that a ball binds. The others are left to the caller."""
        return (self.cutting.cuts.metric[row] > 0) & (self._bound.value > 0)

    def overwrite(self, point: Table[Pair], row: Index, beyond: Tensor | float = 0.0) -> None:
        """Put an input of `point` where this has moved it, and a share of the last move beyond."""
        x, other = (
            new + beyond * (new - old) for new, old in zip(self.point[row], self._before[row], strict=True)
        )
        moves, old = self.moves(row), point[row]
        point[row] = Pair(
            where(moves, x, old.first.double()),
            where(moves & ~self.pairs.pinned(row), other, old.second.double()),
        )

    def _free(self, row: Index) -> Tensor:
        return self.pairs.varies(row) & ~self.pairs.filled

    def _halves(self, cost: Pair, row: Index) -> Halves:
        """A form on (x, x') as one on the middle and δ."""
        first, second = cost.first.double(), where(self.pairs.pinned(row), 0.0, cost.second.double())
        return Halves(first + second, where(self._free(row), 0.5 * (first - second), 0.0))

    def start(
        self, box: Table[Hexagon], point: Table[Pair], varied: tuple[float, float] = (1.0, 1.0)
    ) -> None:
        """From a pair near the box, and the multipliers as they are. `varied` scales such inputs' rates."""
        cutting, cuts = self.cutting, self.cutting.cuts
        shares, moving, varying, stiffness = (Variable() for _ in range(4))
        for ball in cutting.balls():
            self._bound.raise_to((ball.binds.first | ball.binds.second).double())
        for i in rows(cutting.inputs):
            own, free = box[i].tight(), self._free(i)
            own = Hexagon(own.first, own.second.where(free, own.first), own.delta.scaled(free.double()))
            x, other = point.first[i].double(), point.second[i].double()
            self._box[i], self.point[i] = own, Pair(x, other := where(free, other, x))
            self._x[i] = _nearest(own, Halves(0.5 * (x + other), x - other), Halves(x * 0 + 1, x * 0 + 1))
            radius, moves = 0.5 * (own.first.radius + own.second.radius), self.moves(i)
            self._rate[i] = Halves(*(where(moves, size * size, 0.0) for size in (radius, own.delta.width)))
            shares.add(ratio(radius * radius, cuts.metric[i]))
            moving.add(moves.double())
            varying.add((free & moves).double())
        # The rates follow the lane's own box. Scaled like this, they are `Cuts.metric` for the whole one.
        self._shrunk.set(maximum(shares.value, 1e-12))
        for i in rows(cutting.inputs):
            factors = (
                moving.value * where(self.pairs.varies(i), constant(varied[0]), 1.0),
                varying.value * varied[1],
            )
            counts = zip(self._rate[i], factors, strict=True)
            self._rate[i], self._force[i] = (
                Halves(*(r * n / self._shrunk.value for r, n in counts)),
                0.0,
            )
            stiffness.add(self._rate.delta[i] * cuts.stiffness[i])
        most_vary = (varying.value > 1) & (varying.value > 0.6 * moving.value)
        self._stiffness.set(where(most_vary, -1.0, stiffness.value))

        multiply(cuts.matrix, self.point, self._t)
        self._pass_on(self.multipliers)
        self._resumed.set(0.0)
        for k in rows(cuts.all_rows):
            self._t[k], self._pressure[k] = Pair(*(t - cuts.middle[k] for t in self._t[k])), self._weights[k]
            self._resumed.add(self.multipliers.first[k].abs())

    def _pass_on(self, multipliers: Table[Pair]) -> None:
        self.cutting.weights_of(multipliers, self._weights)
        multiply(self.cutting.cuts.matrix.T, self._weights, self._passed)

    def _rest(self, cost: Table[Pair], row: Index) -> Halves:
        own, passed = self._halves(cost[row], row), self._halves(self._passed[row], row)
        return Halves(own.middle - passed.middle, own.delta - passed.delta)

    def _ahead(self, rest: Halves, rate: Tensor, row: Index) -> Halves:
        parts = zip(self._x[row], self._rate[row], rest, self._force[row], strict=True)
        return Halves(*(x + rate * own * (cost - force) for x, own, cost, force in parts))

    def size(self, cost: Table[Pair]) -> Tensor:
        """About how much a form changes across the region."""
        cutting, squares, within_steps = self.cutting, (Variable(), Variable()), Variable()
        for half, square in enumerate(squares):
            for i in rows(cutting.inputs):
                self._form[i] = self._halves(cost[i], i)[half]
            cutting.split(self._form, 0, self._miss.first, self.rest.first)
            for i in rows(cutting.inputs):
                square.add(self._rate.middle[i] * self.rest.first[i] * self.rest.first[i])
            for k in rows(cutting.cuts.all_rows):
                square.add(self._miss.first[k] * self._miss.first[k])
        for i in rows(cutting.inputs):
            within_steps.add(self._rate.delta[i] * self._form[i] * self._form[i])
        return (squares[0].value + minimum(within_steps.value, 4 * squares[1].value)).sqrt()

    def step(self, cost: Table[Pair], rate: Tensor, inset: Tensor | float = 0.0) -> None:
        """`rate` is per unit of the box's size, and `inset` the share of each radius that is kept free."""
        cutting, rate = self.cutting, maximum(rate.double() * self._shrunk.value, 1e-150)
        for i in rows(cutting.inputs):
            rest, resumed = self._rest(cost, i), self._resumed.value > 0
            self._force[i] = Halves(
                *(where(resumed, *both) for both in zip(rest, self._force[i], strict=True))
            )
            self._before[i] = self.point[i]
            self.point[i] = self._ahead(rest, rate, i).pair
        self._resumed.set(0.0)
        self._solve(rate)
        self._pass_on(self.multipliers)
        for i in rows(cutting.inputs):
            rest, old, own = self._rest(cost, i), self._x[i], self._rate[i]
            self.point[i], self.rest[i] = (
                self._ahead(rest, rate, i).pair,
                Pair(0.5 * rest.middle + rest.delta, 0.5 * rest.middle - rest.delta),
            )
            wanted = Halves(*(x + rate * r * c for x, r, c in zip(old, own, rest, strict=True)))
            self._x.middle[i] = self._box.first[i].nearest(wanted.middle)
            for _ in if_any(self._free(i)):
                self._x[i] = _nearest(self._box[i], wanted, own)
            self._force[i] = Halves(
                *(ratio(a - b, rate * r) for a, b, r in zip(wanted, self._x[i], own, strict=True))
            )
        for ball in cutting.balls():
            own_rate = _copies(ball) * rate
            for copy in Pair._fields:
                t, weights, pressure = (
                    getattr(own, copy) for own in (self._t, self._weights, self._pressure)
                )
                for k in rows(ball.span):
                    t[k] = t[k] + own_rate * weights[k]
                kept = minimum(1.0, ball.aim * (1 - inset) / ball.length(t))
                for k in rows(ball.span):
                    pressure[k] = t[k] * (1 - kept) / own_rate
                    t[k] = t[k] * kept

    def finish(self) -> None:
        """Leave the multipliers that give the better bound: ν or, on a ball much larger than the box, ω.

        What they still differ by costs the ball's radius with ν, and the rows' extent over the box with ω.
        """
        for ball in self.cutting.balls():
            for k in rows(ball.span):
                first, second = map(where, ball.binds, self._pressure[k], (0.0, 0.0))
                pressure = 0.5 * (first + second), 0.5 * (first - second)
                both = zip(pressure, self.multipliers[k], strict=True)
                self.multipliers[k] = Pair(*(where(ball.extent < SMALL, new, old) for new, old in both))

    def _solve(self, rate: Tensor) -> None:
        """Change the multipliers so that `point` would meet the rows' own next step."""
        cutting, cuts = self.cutting, self.cutting.cuts
        miss, eased, way, answer = self._miss, self._eased, self._way, self._answer
        multiply(cuts.matrix, self.point, miss)
        for ball in cutting.balls():
            for k in rows(ball.span):
                parts = zip(miss[k], self._t[k], self._weights[k], self._pressure[k], strict=True)
                own = (
                    (row - cuts.middle[k] - t) / rate - _copies(ball) * (weight - pressure)
                    for row, t, weight, pressure in parts
                )
                miss[k], way[k] = _gathered(ball, Pair(*own)), 0.0
        before, unsolved = Variable(), Variable(1.0)
        for _ in sequence(0, ITERATIONS):
            for _ in if_any(unsolved.value > 0):
                self._ease()
                product = self._dot(miss, eased)
                kept = ratio(product, before.value)
                before.set(product)
                for k in rows(cuts.all_rows):
                    way[k] = Pair(*(new + kept * old for new, old in zip(eased[k], way[k], strict=True)))
                self._respond()
                length = where(unsolved.value > 0, ratio(product, self._dot(way, answer)), 0.0)
                for k in rows(cuts.all_rows):
                    moved = (
                        old + length * move for old, move in zip(self.multipliers[k], way[k], strict=True)
                    )
                    moved = (where(value.abs() < 1e30, value, 0.0) for value in moved)
                    self.multipliers[k] = Pair(*moved)
                    miss[k] = Pair(
                        *(old - length * move for old, move in zip(miss[k], answer[k], strict=True))
                    )
                unsolved.set(
                    (unsolved.value > 0)
                    & (self._dot(miss, miss) * rate * rate > TOLERANCE**2 * self._shrunk.value)
                )

    def _dot(self, first: Table[Pair], second: Table[Pair]) -> Tensor:
        total = Variable()
        for k in rows(self.cutting.cuts.all_rows):
            total.add(first.first[k] * second.first[k] + first.second[k] * second.second[k])
        return total.value

    def _ease(self) -> None:
        """The preconditioner, from `_miss` to `_eased`. It is exact for the whole box and one input."""
        cuts, stiffness = self.cutting.cuts, self._stiffness.value
        multiply(matrix(cuts.inverse, 0, cuts.count, cuts.count), self._miss, self._eased)
        for ball in self.cutting.balls():
            for k in rows(ball.span):
                by_inverse, plain = self._eased.second[k], self._miss.second[k] / (1 + 0.25 * stiffness)
                self._eased.second[k] = where((stiffness < 0) & (_copies(ball) > 1), by_inverse, plain)

    def _respond(self) -> None:
        """How much of the miss goes with a change of the multipliers by `_way`, into `_answer`."""
        self._pass_on(self._way)
        for i in rows(self.cutting.inputs):
            force, rate = self._halves(self._passed[i], i), self._rate[i]
            self._passed[i] = Halves(rate.middle * force.middle, rate.delta * force.delta).pair
        multiply(self.cutting.cuts.matrix, self._passed, self._answer)
        for ball in self.cutting.balls():
            for k in rows(ball.span):
                own = zip(self._answer[k], self._weights[k], strict=True)
                self._answer[k] = _gathered(
                    ball, Pair(*(row + _copies(ball) * weight for row, weight in own))
                )


def _copies(ball: Ball) -> Tensor:
    """A ball on both copies has twice the rate, which makes their mean's system that of `Cuts.inverse`."""
    return 1 + (ball.binds.first & ball.binds.second).double()


def _gathered(ball: Ball, values: Pair) -> Pair:
    """The transpose of `Cutting.weights_of`."""
    first, second = map(where, ball.binds, values, (0.0, 0.0))
    return Pair(first + second, where(_copies(ball) > 1, first - second, 0.0))
