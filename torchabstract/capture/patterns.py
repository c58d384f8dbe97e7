"""Recognise, on the tape, the activations and normalisations that exporters and users spell out.

As a product, a GELU would cost three neurons in two layers and lose most of what is known about it. Each
pattern returns new nodes of the same exact value, up to a stated gap, or None. The spelt-out steps then go
unused, and the new step answers for their rounding. So a pattern takes only spellings that cannot cancel:
few steps, all in the result's type, with positive weights.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from .operands import Call
from .tape import ONE, ZERO, Array, Curves, Fragment, Ids, Products, Sums, Tape, Whole

TANH_SLOPE, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715  # in the tanh form of GELU
MAX_DEPTH = 6  # operations between a curve's argument and the value that it gates
MAX_SCALE = 64.0  # of a weight in a spelling, and of its inverse, so that underflow stays negligible


def _sums(call: Call, ids: Ids) -> tuple[Array, Ids] | None:
    """The weights and operands of these nodes, if they are sums that the model takes in the call's type."""
    step, rows = call.tape.producer(ids)
    if not isinstance(step, Sums) or isinstance(step, Whole) or step.dtype != call.out.dtype:
        return None
    if step.roundings > max(4, 2 * step.weight.shape[1], 2 * len(step.weight)):
        return None  # a product in reduced precision
    return step.weight[rows], np.broadcast_to(step.index, step.weight.shape)[rows]


def _terms(call: Call, ids: Ids) -> list[tuple[float, Ids]]:
    """The nodes as Σ weight·operands, if that is one element-wise operation with positive scalar weights."""
    step, _ = call.tape.producer(ids)
    if not isinstance(step, Sums) or step.weight.shape[1] > 2 or step.roundings > 4:
        return []
    if (found := _sums(call, ids)) is None:
        return []
    weight, index = found
    if (weight != weight[0]).any() or not all(1 / MAX_SCALE <= w <= MAX_SCALE for w in weight[0]):
        return []
    return list(zip(weight[0].tolist(), index.T, strict=True))


def _scalings(call: Call, ids: Ids) -> Iterator[tuple[float, Ids]]:
    """Ways to write the nodes as factor·root, the nearest root first."""
    factor = 1.0
    for _ in range(3):
        yield factor, ids
        if len(terms := _terms(call, ids)) != 1:
            return
        factor, ids = factor * terms[0][0], terms[0][1]


def argument(call: Call, ids: Ids, kind: str) -> Ids | None:
    """What the nodes are this curve of."""
    step, rows = call.tape.producer(ids)
    if isinstance(step, Curves) and step.kind == kind and step.dtype == call.out.dtype:
        return step.index[rows]
    return None


def scaled_square(call: Call, scaled: Ids, root: Ids) -> Ids | None:
    """(c·root)·root as c·root², which is one neuron and keeps its sign."""
    found = _sums(call, scaled)
    if found is None or found[1].shape[1] != 1 or (found[1][:, 0] != root).any():
        return None
    return call.tape.sum((found[0][:, 0], call.curve(root, "square")), dtype=call.out.dtype, roundings=4)


def _polynomial(call: Call, ids: Ids, root: Ids, depth: int = MAX_DEPTH) -> Polynomial | None:
    """The nodes as a polynomial of the root, element by element."""
    if np.array_equal(ids, root):
        return Polynomial([0, 1])
    if (ids == ONE).all():
        return Polynomial([1])
    if not depth:
        return None
    step, rows = call.tape.producer(ids)
    if isinstance(step, Products) and step.dtype == call.out.dtype:
        a, b = (_polynomial(call, factor, root, depth - 1) for factor in step.index[rows].T)
        return None if a is None or b is None else a * b
    if (base := argument(call, ids, "square")) is not None:
        return None if (inner := _polynomial(call, base, root, depth - 1)) is None else inner**2
    total = None
    for weight, operands in _terms(call, ids):
        if (term := _polynomial(call, operands, root, depth - 1)) is None:
            return None
        total = weight * term if total is None else total + weight * term
    return total


def _gate(call: Call, ids: Ids) -> tuple[float, float, Ids]:
    """The nodes as offset + scale·inner. Only powers of two are taken, so that both numbers are exact."""
    offset, scale = 0.0, 1.0
    for _ in range(3):
        terms = _terms(call, ids)
        moving = [(weight, operands) for weight, operands in terms if (operands != ONE).any()]
        if len(moving) != 1 or any(math.frexp(weight)[0] != 0.5 for weight, _ in terms):
            break
        offset += scale * (sum(weight for weight, _ in terms) - moving[0][0])
        scale, ids = scale * moving[0][0], moving[0][1]
    return offset, scale, ids


def _curve_of_gate(
    call: Call, root: Ids, inner: Ids, plus_one: bool
) -> tuple[str, float, float, float] | None:
    """(kind, k, c, gap) such that root·inner, or root·(1 + inner), is within c·gap of c·kind(k·root)."""
    step, rows = call.tape.producer(inner)
    if not isinstance(step, Fragment | Curves) or step.dtype != call.out.dtype:
        return None
    name = step.operator if isinstance(step, Fragment) else step.kind
    given = step.index[rows]
    if (name, plus_one) == ("tanh", False) and np.array_equal(argument(call, given, "softplus"), root):  # type: ignore[arg-type]
        softplus: Any = call.tape.producer(given)[0]
        # z·sech²(z) is below 1/2, so a gap that begins at a positive z shrinks.
        return ("mish", 1.0, 1.0, softplus.gap) if not softplus.gap or softplus.gap_from > 0 else None
    polynomial = _polynomial(call, given, root)
    coefficients: Any = None if polynomial is None else polynomial.trim().coef.tolist()
    match name, plus_one, coefficients:
        case "sigmoid", False, [0, linear]:
            return "silu", linear, 1 / linear, 0.0
        case "erf", True, [0, linear]:
            return "gelu", math.sqrt(2) * linear, math.sqrt(2) / linear, 0.0
        case "tanh", True, [0, linear, 0, cubic] if linear:
            # The file's constants are rounded. If u = k·z + … is off by a share ε, then z·tanh(u)/2 is off
            # by at most ε·u²·sech²(u)/(2·TANH_SLOPE), which is below ε/2.
            k = linear / TANH_SLOPE
            share = abs(cubic / (TANH_SLOPE * TANH_CUBIC * k**3) - 1) + 2.0**-44
            return ("gelu_tanh", k, 2 / k, share / 2) if share < 2.0**-8 else None
    return None


def gated_curve(call: Call, value: Ids, gate: Ids) -> Ids | None:
    """value·gate as one SiLU, GELU or Mish."""
    offset, scale, inner = _gate(call, gate)
    if offset not in (0, scale):
        return None
    for factor, root in _scalings(call, value):
        found = _curve_of_gate(call, root, inner, offset == scale)
        if found is None or not all(1 / 16 <= number <= 16 for number in (factor, scale, found[1])):
            continue
        kind, before, after, gap = found
        step, rows = call.tape.producer(inner)
        assert step is not None
        if (
            root is value
            and scale == 1
            and (kind == "mish" or (kind == "silu" and (step.index[rows] == root).all()))
        ):
            return call.curve(root, kind, spelt=True, gap=gap)
        bent = call.curve(call.tape.sum((before, root), roundings=16), kind, spelt=True, gap=gap)
        return call.tape.sum((factor * scale * after, bent), dtype=call.out.dtype, roundings=16)
    return None


def softplus_gap(threshold: float) -> dict[str, float]:
    """Above its threshold, torch's Softplus returns its argument, which is log(1 + e⁻ᶻ) too low."""
    if math.isnan(threshold) or threshold > 600:
        return {"gap": 1e-260, "gap_from": 600.0}
    # A threshold that is compared in the model's type may have been rounded down.
    threshold -= abs(threshold) * 2.0**-7
    return {"gap": float(np.logaddexp(0, -threshold)) * (1 + 2.0**-40), "gap_from": threshold}


def softplus_with_threshold(call: Call, condition: Ids, linear: Ids, bent: Ids) -> Ids | None:
    """where(beta·x > threshold, x, softplus(beta·x) / beta) as one Softplus."""
    shape, condition, linear, bent = linear.shape, condition.ravel(), linear.ravel(), bent.ravel()
    test, rows = call.tape.producer(condition)
    if not isinstance(test, Fragment) or test.operator != "gt":
        return None
    for after, inner in _scalings(call, bent):
        if (given := argument(call, inner, "softplus")) is None:
            continue
        betas = [_polynomial(call, ids, linear, 1) for ids in (given, test.index[rows])]
        if betas[0] is None or betas[0] != betas[1] or betas[0].degree() != 1 or betas[0].coef[0]:
            return None
        if abs(after * betas[0].coef[1] - 1) > 2.0**-51:
            return None
        own: Any = call.tape.producer(inner)[0]
        gaps = softplus_gap(test.constant), {"gap": own.gap, "gap_from": own.gap_from}
        found = call.curve(given, "softplus", spelt=True, **max(gaps, key=lambda gap: gap["gap"]))
        return call.scaled(found, after).reshape(shape)
    return None


def centred(tape: Tape, groups: Ids) -> tuple[Ids, Ids]:
    """Each row of groups less its mean, exactly, and the means."""
    means = tape.affine(groups, np.full(groups.shape[1], 1 / groups.shape[1]), roundings=1)
    return tape.sum((1, groups), (-1, means[:, None])), means


def _variance(call: Call, node: Ids) -> tuple[Ids, float, float] | None:
    """(v, weight, eps) such that one node is weight·Σv² + eps."""
    weight, eps, ids = 1.0, 0.0, node
    for _ in range(4):
        if (v := argument(call, ids, "square")) is not None:
            return (v, weight, eps) if eps > 0 and len(np.unique(v)) == len(v) else None
        if len(ids) != 1 or (found := _sums(call, ids)) is None or (found[0] < 0).any():
            return None
        (weights,), (index,) = found
        eps += weight * weights[index == ONE].sum()
        if len(factors := np.unique(weights[index != ONE])) != 1 or not factors[0]:
            return None
        weight, ids = weight * factors[0], index[index != ONE]
    return None


def _less_mean(call: Call, ids: Ids) -> tuple[Ids, Ids] | None:
    """(x, group) such that the nodes are x − mean(group)."""
    if (found := _sums(call, ids)) is None or found[0].shape[1] != 2 or (found[0] != [1, -1]).any():
        return None
    x, means = found[1].T
    if (means != means[0]).any() or (mean := _sums(call, means[:1])) is None:
        return None
    (weights,), (group,) = mean
    return (x, group) if (weights == 1 / len(group)).all() else None


def _places(ids: Ids, among: Ids) -> Ids | None:
    order = among.argsort()
    places = order[among.searchsorted(ids, sorter=order).clip(max=len(among) - 1)]
    return places if (among[places] == ids).all() else None


def _one_norm(call: Call, values: Ids, v: Ids, weight: float, eps: float) -> Ids | None:
    """values / √(weight·Σv² + eps), if the values are among v, or are centred as v is."""
    if (places := _places(values, v)) is not None:
        return call.tape.norm(v, ZERO, weight, eps, call.out.dtype)[places]
    top, bottom = _less_mean(call, values), _less_mean(call, v)
    if top is None or bottom is None or (places := _places(top[0], bottom[0])) is None:
        return None
    if not all(np.array_equal(np.sort(group), np.sort(bottom[0])) for group in (top[1], bottom[1])):
        return None
    (exact,), (mean,) = centred(call.tape, bottom[0][None])
    return call.tape.norm(exact, mean, weight, eps, call.out.dtype)[places]


def normalisation(call: Call, values: Ids, factors: Ids) -> Ids | None:
    """values·rsqrt(weight·Σv² + eps) as Norms, one for each distinct factor. The values may be rescaled."""
    if (radicands := argument(call, factors, "rsqrt")) is None:
        return None
    result = np.empty_like(values)
    order = radicands.argsort(kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(radicands[order])) + 1):
        if (variance := _variance(call, radicands[group[:1]])) is None:
            return None
        ids = _one_norm(call, values[group], *variance)
        if ids is None and (gain := _sums(call, values[group])) and gain[0].shape[1] == 1:
            ids = _one_norm(call, gain[1][:, 0], *variance)
            ids = (
                None
                if ids is None
                else call.tape.sum((gain[0][:, 0], ids), dtype=call.out.dtype, roundings=4)
            )
        if ids is None:
            return None
        result[group] = ids
    return result
