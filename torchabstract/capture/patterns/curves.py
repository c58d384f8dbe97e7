"""Curves that are spelt as a value times a gate, and the Softplus that is spelt with its threshold."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..operands import Call
from ..steps import ONE, Curves, Fragment, Ids
from .parts import argument, clamp_of, polynomial_of, scalings_of, sums_of, terms_of

TANH_SLOPE, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715  # in the tanh form of GELU
MAX_FACTOR = 16.0  # by which a part of a spelling may be scaled up or down


class _Match(NamedTuple):
    """A function of x that is within after·gap of after·kind(before·x)."""

    kind: str
    before: float = 1.0
    after: float = 1.0
    gap: float = 0.0
    unscaled: bool = False  # both factors are exactly 1


def scaled_square(call: Call, scaled: Ids, root: Ids) -> Ids | None:
    """(c·root)·root as c·root², which is one neuron and keeps its sign."""
    found = sums_of(call, scaled)
    if found is None or found[1].shape[1] != 1 or (found[1][:, 0] != root).any():
        return None
    return call.tape.sum((found[0][:, 0], call.curve(root, "square")), dtype=call.out.dtype, roundings=4)


def _gate(call: Call, ids: Ids) -> tuple[float, float, Ids]:
    """The nodes as offset + scale·inner. The ratio of the two is exact, since only powers of two enter it."""
    offset, scale = 0.0, 1.0
    for _ in range(3):
        terms = terms_of(call, ids)
        moving = [(weight, operands) for weight, operands in terms if (operands != ONE).any()]
        common = len(terms) == 1 and not offset
        if len(moving) != 1 or not (common or all(math.frexp(weight)[0] == 0.5 for weight, _ in terms)):
            break
        offset += scale * (sum(weight for weight, _ in terms) - moving[0][0])
        scale, ids = scale * moving[0][0], moving[0][1]
    return offset, scale, ids


def _coefficients(call: Call, ids: Ids, root: Ids) -> Any:
    polynomial = polynomial_of(call, ids, root)
    return None if polynomial is None else polynomial.trim().coef.tolist()


def _mish(call: Call, root: Ids, given: Ids) -> _Match | None:
    """root·tanh(given). The slope of z·tanh at z is below 4z·e⁻²ᶻ, which shrinks the Softplus's gap."""
    step, rows = call.tape.producer(given)
    if (
        argument(call, given, "softplus") is None
        or not isinstance(step, Curves)
        or (step.index[rows] != root).any()
    ):
        return None
    if not step.gap:
        return _Match("mish", unscaled=True)
    z = min(step.gap_from, 20)
    return _Match("mish", gap=step.gap * 4 * z * math.exp(-2 * z), unscaled=True) if z > 1 else None


def _hardswish(call: Call, root: Ids, gate: Ids) -> _Match | None:
    """root·clamp(k·root + c, 0, 2c), where the middle c must be exact."""
    if (clamp := clamp_of(call, gate)) is None:
        return None
    given, high = clamp
    shifts = [weight for weight, operands in terms_of(call, given) if (operands == ONE).all()]
    match _coefficients(call, given, root):
        case [middle, linear] if shifts == [middle] == [high / 2] and 1 / MAX_FACTOR <= middle <= MAX_FACTOR:
            before = 3 * linear / middle
            return _Match("hardswish", before, high / before)
    return None


def _match(call: Call, root: Ids, gate: Ids, plus_one: bool) -> _Match | None:
    """root·gate, or root·(1 + gate), as one curve."""
    step, rows = call.tape.producer(gate)
    if not isinstance(step, Fragment | Curves) or step.dtype != call.out.dtype:
        return None if plus_one else _hardswish(call, root, gate)
    given = step.index[rows]
    match (
        step.operator if isinstance(step, Fragment) else step.kind,
        plus_one,
        _coefficients(call, given, root),
    ):
        case "sigmoid", False, [0, linear]:
            return _Match("silu", linear, 1 / linear, unscaled=np.array_equal(given, root))
        case "erf", True, [0, linear]:
            return _Match("gelu", math.sqrt(2) * linear, math.sqrt(2) / linear)
        case "tanh", True, [0, linear, 0, cubic] if linear:
            # The file's constants are rounded. If u = k·z + … is off by a share ε, then z·tanh(u)/2 is off
            # by at most ε·u²·sech²(u)/(2·TANH_SLOPE), which is below ε/2.
            k = linear / TANH_SLOPE
            share = abs(cubic / (TANH_SLOPE * TANH_CUBIC * k**3) - 1) + 2.0**-44
            return _Match("gelu_tanh", k, 2 / k, share / 2) if share < 2.0**-8 else None
        case "tanh", False, _:
            return _mish(call, root, given)
    return None


def gated_curve(call: Call, value: Ids, gate: Ids) -> Ids | None:
    """value·gate as one SiLU, GELU, Mish or Hardswish."""
    offset, scale, inner = _gate(call, gate)
    if offset not in (0, scale):
        return None
    for factor, root in scalings_of(call, value):
        found = _match(call, root, inner, offset == scale)
        if found is None or not all(1 / MAX_FACTOR <= x <= MAX_FACTOR for x in (factor, scale, found.before)):
            continue
        if found.unscaled and root is value and inner is gate:
            return call.curve(root, found.kind, spelt=True, gap=found.gap)
        bent = call.curve(
            call.tape.sum((found.before, root), roundings=16), found.kind, spelt=True, gap=found.gap
        )
        return call.tape.sum((factor * scale * found.after, bent), dtype=call.out.dtype, roundings=16)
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
    for after, inner in scalings_of(call, bent):
        if (given := argument(call, inner, "softplus")) is None:
            continue
        betas = [polynomial_of(call, ids, linear, 1) for ids in (given, test.index[rows])]
        if betas[0] is None or betas[0] != betas[1] or betas[0].degree() != 1 or betas[0].coef[0]:
            return None
        if abs(after * betas[0].coef[1] - 1) > 2.0**-51:
            return None
        own: Any = call.tape.producer(inner)[0]
        gaps = softplus_gap(test.constant), {"gap": own.gap, "gap_from": own.gap_from}
        found = call.curve(given, "softplus", spelt=True, **max(gaps, key=lambda gap: gap["gap"]))
        return call.scaled(found, after).reshape(shape)
    return None
