"""How some nodes were computed. Each answer is about all of the nodes, element by element."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Polynomial

from ..operands import Call
from ..steps import ONE, Array, Curves, Ids, Products, Sums, Whole

MAX_DEPTH = 6  # operations between a curve's argument and the value that it gates
MAX_SCALE = 64.0  # of a weight in a spelling, and of its inverse, so that underflow stays negligible


def sums_of(call: Call, ids: Ids) -> tuple[Array, Ids] | None:
    """The weights and operands of these nodes, if they are sums that the model takes in the call's type."""
    step, rows = call.tape.producer(ids)
    if not isinstance(step, Sums) or isinstance(step, Whole) or step.dtype != call.out.dtype:
        return None
    if step.roundings > max(4, 2 * step.weight.shape[1], 2 * len(step.weight)):
        return None  # a product in reduced precision
    return step.weight[rows], np.broadcast_to(step.index, step.weight.shape)[rows]


def terms_of(call: Call, ids: Ids) -> list[tuple[float, Ids]]:
    """The nodes as Σ weight·operands, if that is one element-wise operation with positive scalar weights."""
    step, _ = call.tape.producer(ids)
    if not isinstance(step, Sums) or step.weight.shape[1] > 2 or step.roundings > 4:
        return []
    if (found := sums_of(call, ids)) is None:
        return []
    weight, index = found
    if (weight != weight[0]).any() or not all(1 / MAX_SCALE <= w <= MAX_SCALE for w in weight[0]):
        return []
    return list(zip(weight[0].tolist(), index.T, strict=True))


def scalings_of(call: Call, ids: Ids) -> Iterator[tuple[float, Ids]]:
    """Ways to write the nodes as factor·root, the nearest root first."""
    factor = 1.0
    for _ in range(3):
        yield factor, ids
        if len(terms := terms_of(call, ids)) != 1:
            return
        factor, ids = factor * terms[0][0], terms[0][1]


def argument(call: Call, ids: Ids, kind: str) -> Ids | None:
    """What the nodes are this curve of."""
    step, rows = call.tape.producer(ids)
    if isinstance(step, Curves) and step.kind == kind and step.dtype == call.out.dtype:
        return step.index[rows]
    return None


def polynomial_of(call: Call, ids: Ids, root: Ids, depth: int = MAX_DEPTH) -> Polynomial | None:
    """The nodes as a polynomial of the root, element by element."""
    if np.array_equal(ids, root):
        return Polynomial([0, 1])
    if (ids == ONE).all():
        return Polynomial([1])
    if not depth:
        return None
    step, rows = call.tape.producer(ids)
    if isinstance(step, Products) and step.dtype == call.out.dtype:
        a, b = (polynomial_of(call, factor, root, depth - 1) for factor in step.index[rows].T)
        return None if a is None or b is None else a * b
    if (base := argument(call, ids, "square")) is not None:
        return None if (inner := polynomial_of(call, base, root, depth - 1)) is None else inner**2
    total = None
    for weight, operands in terms_of(call, ids):
        if (term := polynomial_of(call, operands, root, depth - 1)) is None:
            return None
        total = weight * term if total is None else total + weight * term
    return total


def clamp_of(call: Call, ids: Ids) -> tuple[Ids, float] | None:
    """(x, high) such that the nodes are x clamped to [0, high]."""
    step, rows = call.tape.producer(ids)
    if not isinstance(step, Sums) or not step.within or step.nodes.start not in call.tape.clamped:
        return None
    low, high = (side[rows] for side in step.within)
    return (
        None if low.any() or (high != high[0]).any() else (call.tape.clamped[step.nodes.start][rows], high[0])
    )
