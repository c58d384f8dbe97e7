"""Clamps, maxima and table look-ups spelt out with ReLUs."""

from collections.abc import Callable

import numpy as np

from .steps import ONE, ZERO, Array, Ids, Unsupported
from .tape import Tape

FAR = 2.0**20


def _at_least(tape: Tape, x: Ids, low: Array) -> Ids:
    result = x.copy()
    near = low >= -FAR
    if near.any():
        above = tape.kink(tape.sum((1, x[near]), (-low[near], ONE)))
        result[near] = tape.sum((1, above), (low[near], ONE))
    # Adding a huge bound and taking it off again would swallow x, so spend a second neuron on carrying it.
    far = ~near & np.isfinite(low)
    if far.any():
        below = tape.kink(tape.sum((-1, x[far]), (low[far], ONE)))
        result[far] = tape.sum((1, x[far]), (1, below))
    return result


def clamp(tape: Tape, x: Ids, low: Array, high: Array) -> Ids:
    """min(max(x, low), high). A bound may be infinite."""
    if np.isnan(low).any() or np.isnan(high).any() or np.isneginf(high).any():
        raise Unsupported("clamps to a bound that is not finite; repair it")
    x, low, high = np.broadcast_arrays(x, np.minimum(low, high), high)
    within = (low.ravel(), high.ravel())
    if np.isneginf(low).all():
        return tape.sum((-1, _at_least(tape, tape.sum((-1, x)), -high)), within=within)
    excess = np.full(x.shape, ZERO)
    capped = np.isfinite(high)
    if capped.any():
        excess[capped] = tape.kink(tape.sum((1, x[capped]), (-high[capped], ONE)))
    result = tape.sum((1, _at_least(tape, x, low)), (-1, excess), within=within)
    tape.clamped[result.min(initial=tape.size)] = x.ravel()
    return result


def maximum(tape: Tape, a: Ids, b: Ids, sign: int) -> Ids:
    """max(a, b) for sign 1, and min(a, b) for sign -1."""
    return tape.sum((1, b), (sign, tape.kink(tape.sum((sign, a), (-sign, b)))))


def largest(tape: Tape, ids: Ids, sign: int = 1) -> Ids:
    """The maximum over the last axis for sign 1, and the minimum for sign -1, in log₂(length) layers."""

    def larger(a: Ids, b: Ids) -> Ids:
        result, differ = a.copy(), a != b
        if differ.any():
            result[differ] = maximum(tape, a[differ], b[differ], sign)
        return result

    return in_pairs(larger, ids)


def in_pairs(combine: Callable[[Ids, Ids], Ids], ids: Ids) -> Ids:
    """Reduce the last axis by a balanced tree of `combine`."""
    while (half := ids.shape[-1] // 2) > 0:
        ids = np.concatenate([combine(ids[..., :half], ids[..., half : 2 * half]), ids[..., 2 * half :]], -1)
    return ids[..., 0]


def lookup(tape: Tape, table: Array, positions: Ids, layer: str) -> Ids:
    """table[positions]. Row k is weighted by a tent that is 1 at k and 0 at every other whole number."""
    count = len(table)
    rows = table.reshape(count, -1)
    # The first row, then by how much the slope changes at each knot.
    bends = np.vstack([rows[:1], np.diff(np.diff(rows, axis=0), axis=0, prepend=0)]).T
    found = []
    for position in tape.whole(positions, (0, count - 1), layer).ravel().tolist():
        # ramps[k + 1] = relu(position − k) for k from −1 to count. In range, the last two are 0.
        ramps = np.full(count + 2, ZERO)
        knots = np.arange(max(count - 1, 1))
        ramps[1 : len(knots) + 1] = tape.kink(tape.sum((1, position), (-knots, ONE)))
        ramps[0] = tape.sum((1, ramps[1]), (1, ONE))
        tents = tape.sum((1, ramps[:-2]), (-2, ramps[1:-1]), (1, ramps[2:]))
        found.append(tape.lookup(tents, rows, (bends, np.append(ONE, ramps[1:count])[None])))
    return np.reshape(found, positions.shape + table.shape[1:])
