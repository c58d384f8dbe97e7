"""Values over the root of their mean square or their variance."""

from typing import NamedTuple

import numpy as np

from ..operands import Call
from ..steps import ONE, ZERO, Array, Ids, Kinks
from ..tape import Tape
from .parts import argument, clamp_of, sums_of


class _Variance(NamedTuple):
    """weight·Σv² + eps, where v is `values`, less their mean if it is taken in one pass."""

    values: Ids
    weight: float
    eps: float
    one_pass: bool = False


def centred(tape: Tape, groups: Ids) -> tuple[Ids, Ids]:
    """Each row of groups less its mean, exactly, and the means."""
    means = tape.affine(groups, np.full(groups.shape[1], 1 / groups.shape[1]), roundings=1)
    return tape.sum((1, groups), (-1, means[:, None])), means


def _mean_of(call: Call, nodes: Ids) -> Ids | None:
    """What these nodes, which are all one, are the mean of."""
    if (nodes != nodes[0]).any() or (found := sums_of(call, nodes[:1])) is None:
        return None
    (weights,), (group,) = found
    return group if (weights == 1 / len(group)).all() else None


def _difference(call: Call, ids: Ids) -> Ids | None:
    """The two rows of nodes whose difference these are."""
    found = sums_of(call, ids)
    return found[1].T if found and found[0].shape[1] == 2 and (found[0] == [1, -1]).all() else None


def _same_nodes(a: Ids | None, b: Ids | None) -> bool:
    return a is not None and b is not None and np.array_equal(np.sort(a), np.sort(b))


def _one_pass(call: Call, node: Ids) -> Ids | None:
    """x such that one node is max(mean(x²) − mean(x)², 0), as Keras and Flax take a variance."""
    step, rows = call.tape.producer(node)
    clamp = (
        (step.index[rows], np.inf)
        if isinstance(step, Kinks) and not step.slope.any()
        else clamp_of(call, node)
    )
    if clamp is None or clamp[1] < np.inf or (pair := _difference(call, clamp[0])) is None:
        return None
    squares, mean = _mean_of(call, pair[0]), argument(call, pair[1], "square")
    if squares is None or mean is None:
        return None
    x = argument(call, squares, "square")
    return x if _same_nodes(x, _mean_of(call, mean)) else None


def _variance(call: Call, node: Ids) -> _Variance | None:
    weight, eps, ids = 1.0, 0.0, node
    for _ in range(4):
        if (v := argument(call, ids, "square")) is not None:
            return _Variance(v, weight, eps)
        if len(ids) != 1:
            return None
        if (x := _one_pass(call, ids)) is not None:
            return _Variance(x, weight / len(x), eps, one_pass=True)
        if (found := sums_of(call, ids)) is None or (found[0] < 0).any():
            return None
        (weights,), (index,) = found
        eps += weight * weights[index == ONE].sum()
        if len(factors := np.unique(weights[index != ONE])) != 1 or not factors[0]:
            return None
        weight, ids = weight * factors[0], index[index != ONE]
    return None


def _less_mean(call: Call, ids: Ids) -> tuple[Ids, Ids] | None:
    """(x, group) such that the nodes are x − mean(group)."""
    pair = _difference(call, ids)
    return None if pair is None or (group := _mean_of(call, pair[1])) is None else (pair[0], group)


def _places(ids: Ids, among: Ids) -> Ids | None:
    order = among.argsort()
    places = order[among.searchsorted(ids, sorter=order).clip(max=len(among) - 1)]
    return places if (among[places] == ids).all() else None


def _one_norm(call: Call, values: Ids, variance: _Variance) -> Ids | None:
    """values / √variance, if the values are among its v, or are centred as its v is."""
    x, weight, eps, one_pass = variance
    if not one_pass and (places := _places(values, x)) is not None:
        return call.tape.norm(x, ZERO, weight, eps, call.out.dtype)[places]
    if (bottom := _less_mean(call, x)) and _same_nodes(*bottom):
        x, one_pass = bottom[0], False  # on centred values, one pass cancels nothing
    elif not one_pass:
        return None
    top = _less_mean(call, values)
    if top is None or not _same_nodes(top[1], x) or (places := _places(top[0], x)) is None:
        return None
    (v,), (mean,) = centred(call.tape, x[None])
    return call.tape.norm(v, mean, weight, eps, call.out.dtype, one_pass)[places]


def _without_gain(call: Call, ids: Ids) -> list[tuple[Array | None, Ids]]:
    """The nodes as they are, and as gain·nodes if they were computed so."""
    found = sums_of(call, ids)
    return [(None, ids), *([(found[0][:, 0], found[1][:, 0])] if found and found[0].shape[1] == 1 else [])]


def _times(call: Call, gain: Array | None, ids: Ids) -> Ids:
    return ids if gain is None else call.tape.sum((gain, ids), dtype=call.out.dtype, roundings=4)


def _group(call: Call, values: Ids, radicand: Ids) -> Ids | None:
    variance = _variance(call, radicand)
    if variance is None or variance.eps <= 0 or len(np.unique(variance.values)) < len(variance.values):
        return None
    for gain, plain in _without_gain(call, values):
        if (ids := _one_norm(call, plain, variance)) is not None:
            return _times(call, gain, ids)
    return None


def normalisation(call: Call, values: Ids, factors: Ids) -> Ids | None:
    """values·rsqrt(variance) as Norms, one for each distinct variance. Either side may have a gain."""
    gain, roots = _without_gain(call, factors)[-1]
    if (radicands := argument(call, roots, "rsqrt")) is None:
        return None
    result = np.empty_like(values)
    order = radicands.argsort(kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(radicands[order])) + 1):
        if (ids := _group(call, values[group], radicands[group[:1]])) is None:
            return None
        result[group] = ids
    return _times(call, gain, result)
