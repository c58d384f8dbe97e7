"""Moving a pair into its lane's region, cuts included. `Witnesses` checks that it is inside."""

from torch import Tensor

from ...activations import Pair
from ...lanes import (
    Table,
    Variable,
    if_any,
    maximum,
    multiply,
    only_if,
    ratio,
    record,
    rows,
    sequence,
    where,
)
from ..region import Pairs

PROJECTIONS = 8


def settle(pairs: Pairs, point: Table[Pair]) -> Tensor:
    """Returns whether it has worked, which it always does on a box."""
    cutting, inside = pairs.cutting, Variable(1.0)
    given = cutting.table(Pair, per_input=True)
    for _ in cutting.present():
        for i in rows(pairs.inputs):
            given[i] = point[i]
    for turn in sequence(0, 1 + cutting.cuts.used):
        pairs.project(point)
        for _ in only_if(turn < cutting.cuts.used):
            _pull(pairs, point, given)
            _push(pairs, point)
    for _ in cutting.present():
        inside.set(_excess(pairs, point, cutting.table(Pair)) <= 0)
    beyond = Variable()
    for _ in only_if(pairs.region.union != 0):
        for i in rows(pairs.inputs):
            for side, x in zip(pairs.box[i].copies, point[i], strict=True):
                beyond.add((side.nearest(x) - x).abs())
    return (inside.value > 0) & (beyond.value == 0)


def _movable(pairs: Pairs, row: int) -> Tensor:
    return (pairs.cutting.cuts.metric[row] > 0) & ~pairs.whole(row)[0]


def _rows_at(pairs: Pairs, point: Table[Pair], t: Table[Pair]) -> None:
    cuts = pairs.cutting.cuts
    multiply(cuts.matrix, point, t)
    for k in rows(cuts.all_rows):
        t[k] = Pair(*(row - cuts.middle[k] for row in t[k]))


def _excess(pairs: Pairs, point: Table[Pair], miss: Table[Pair]) -> Tensor:
    """How far a pair lies beyond its balls. `miss` gets what the rows must lose to reach their aim."""
    excess = Variable(-1.0)
    _rows_at(pairs, point, miss)
    for ball in pairs.cutting.balls():
        for t, binds in zip((miss.first, miss.second), ball.binds, strict=True):
            length = ball.length(t)
            excess.raise_to(where(binds, length - ball.radius, -1.0))
            for k in rows(ball.span):
                t[k] = where(binds & (length > ball.aim), t[k] * (1 - ball.aim / length), 0.0)
    return excess.value


def _pull(pairs: Pairs, point: Table[Pair], given: Table[Pair]) -> None:
    """Move the real inputs that are cut from where they were `given` towards a pair inside, until in.

    Clamping them to the box instead would throw them far out of a thin region.
    """
    cutting, region = pairs.cutting, pairs.region
    anchor, start, way = cutting.table(Pair, per_input=True), cutting.table(Pair), cutting.table(Pair)
    inner = [record(Tensor, region.inner_points, part) for part in cutting.parts]
    stretch, failed = Variable(1.0), Variable()  # by how much the way is too long
    for i in rows(pairs.inputs):
        box, free, movable = pairs.box[i], pairs.varies(i) & ~pairs.filled, _movable(pairs, i)
        x, other = inner[0][i], inner[1][i]
        shared = box.first.nearest(0.5 * (x + other))
        own = where(free, x, shared), where(free, other, shared)
        anchor[i] = origin = Pair(*(where(movable, a, b) for a, b in zip(own, point[i], strict=True)))
        x, other = given[i]
        over = 0.5 * (x - other - box.delta.nearest(x - other))
        aimed = where(free, x - over, x), where(free, other + over, x)
        given[i] = moves = Pair(
            *(where(movable & (a.abs() < 1e300), a - b, 0.0) for a, b in zip(aimed, origin, strict=True))
        )
        for side, at, move in zip((box.first, box.second.where(free, box.first)), origin, moves, strict=True):
            stretch.raise_to(ratio(move.abs(), where(move > 0, side.high - at, at - side.low)))
    _rows_at(pairs, anchor, start)
    multiply(cutting.cuts.matrix, given, way)
    for ball in cutting.balls():
        for t, v, binds in zip((start.first, start.second), (way.first, way.second), ball.binds, strict=True):
            along, length, speed = Variable(), ball.length(t), ball.length(v)
            for k in rows(ball.span):
                along.add(t[k] * v[k])
            room = ball.aim * ball.aim - length * length
            root = maximum(0.0, along.value * along.value + speed * speed * room).sqrt()
            stretch.raise_to(where(binds, ratio(root + along.value, room), 0.0))  # ‖t + v / stretch‖ = aim
            failed.raise_to((binds & (length > ball.radius)).double())
    for i in rows(pairs.inputs):
        pulled = (a + move / stretch.value for a, move in zip(anchor[i], given[i], strict=True))
        point[i] = Pair(
            *(where(failed.value > 0, old, new) for old, new in zip(point[i], pulled, strict=True))
        )


def _push(pairs: Pairs, point: Table[Pair]) -> None:
    """Where no pair inside is known, step against all the balls' misses at once (Pierra, 1984)."""
    cutting, cuts = pairs.cutting, pairs.cutting.cuts
    miss, way = cutting.table(Pair), cutting.table(Pair, per_input=True)
    outside = Variable(1.0)
    for _ in sequence(0, PROJECTIONS):
        for _ in if_any(outside.value > 0):
            outside.set(_excess(pairs, point, miss) > 0)
            needed, gained = Variable(), Variable()
            for k in rows(cuts.all_rows):
                needed.add(miss.first[k] * miss.first[k] + miss.second[k] * miss.second[k])
            multiply(cuts.matrix.T, miss, way)
            for i in rows(pairs.inputs):
                varies, (first, second) = pairs.varies(i), way[i]
                slopes, moves = (
                    (where(varies, first, first + second), where(varies, second, first + second)),
                    [],
                )
                for side, x, slope in zip(pairs.box[i].copies, point[i], slopes, strict=True):
                    open_ = _movable(pairs, i) & where(slope > 0, x > side.low, x < side.high)
                    moves.append(where(open_, cuts.metric[i] * slope, 0.0))
                way[i] = Pair(*moves)
                gained.add(moves[0] * first + moves[1] * second)
            length = where(outside.value > 0, ratio(needed.value, gained.value), 0.0)
            for i in rows(pairs.inputs):
                parts = zip(pairs.box[i].copies, point[i], way[i], strict=True)
                point[i] = Pair(
                    *(where(length > 0, side.nearest(x - length * move), x) for side, x, move in parts)
                )
