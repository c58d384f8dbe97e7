"""The range of every node over a box, in exact arithmetic."""

import math

import numpy as np
import torch

from ..activations import Activation, Interval, activation_of, kind_of
from ..network import TINY, UNIT
from .steps import (
    ONE,
    Array,
    Box,
    Curves,
    Kinks,
    Norm,
    Products,
    Softmax,
    Step,
    Sums,
    Whole,
    absolute,
    blocks,
    weighted,
)
from .tape import Tape

NEVER_NEGATIVE = frozenset({"sigmoid", "softplus", "exp", "sqrt", "rsqrt", "square"})


def magnitude(lower: Array, upper: Array) -> Array:
    return np.maximum(abs(lower), abs(upper))


def gamma(step: Sums) -> float:
    """The relative error of the step's sums in float64, with room to spare."""
    return 2 * UNIT * (step.weight.shape[1] + min(step.roundings, 16) + 8)


def _activation(step: Curves, lower: Array, upper: Array) -> tuple[Activation, Interval, Array]:
    """The step's curve and its arguments' range. A negative 1/z is mirrored, as the signs say."""
    signs = np.where((upper < 0) & (step.kind == "reciprocal"), -1.0, 1.0)
    low, high = torch.from_numpy(np.sort([signs * lower, signs * upper], 0))
    return activation_of(kind_of(step.kind), torch.full_like(low, step.alpha)), Interval(low, high), signs


def reachable_gap(step: Curves, upper: Array) -> Array:
    return np.where(upper < step.gap_from, 0, step.gap)


def may_be_undefined(step: Curves, lower: Array, upper: Array) -> Array:
    match step.kind:
        case "sqrt":
            return ~(lower >= 0)
        case "log" | "rsqrt":
            return ~(lower > 0)
        case "reciprocal":
            return ~((lower > 0) | (upper < 0))
    return np.zeros(len(lower), bool)


def curve_range(step: Curves, lower: Array, upper: Array) -> Box:
    curve, z, signs = _activation(step, lower, upper)
    low, high = (signs * end.numpy() for end in curve.values(z))
    least, most = np.fmax(np.minimum(low, high), -math.inf), np.fmin(np.maximum(low, high), math.inf)
    margin = reachable_gap(step, upper) + TINY
    least, most = least - margin - 4 * UNIT * abs(least), most + margin + 4 * UNIT * abs(most)
    if step.kind != "sqrt":
        undefined = may_be_undefined(step, lower, upper)
        least, most = np.where(undefined, -math.inf, least), np.where(undefined, math.inf, most)
    return np.fmax(
        least, 0 if step.kind in NEVER_NEGATIVE and not step.gap_from < 0 < step.gap else -math.inf
    ), most


def curve_slopes(step: Curves, lower: Array, upper: Array) -> Box:
    curve, z, _ = _activation(step, lower, upper)
    least, most = (end.numpy() for end in curve.slopes(z))
    undefined = may_be_undefined(step, lower, upper)
    return np.where(undefined, -math.inf, least), np.where(undefined, math.inf, most)


def least_of_positive_sums(step: Sums, lower: Array, upper: Array) -> Array:
    """A lower bound on the rows in which no term can be negative, and -inf for the others.

    Its margin is relative to the bound itself, so a huge variance does not swallow a tiny eps.
    """
    bounds = []
    for weight, index in blocks(step.weight, step.index, 0):
        terms = weight * np.where(weight > 0, lower[index], upper[index])
        positive = np.where(weight > 0, lower[index] >= 0, (weight == 0) | (upper[index] <= 0)).all(1)
        least = np.maximum(np.nansum(terms, 1) * (1 - gamma(step)) - TINY, 0)
        bounds.append(np.where(positive, least, -math.inf))
    return np.concatenate(bounds)


def _sum_range(step: Sums, lower: Array, upper: Array, curved: bool) -> Box:
    centre = weighted(step.weight, step.index, lower / 2 + upper / 2)
    reach = upper / 2 - lower / 2 + gamma(step) * magnitude(lower, upper)
    radius = absolute(step.weight, step.index, reach) + TINY
    low, high = np.fmax(centre - radius, -math.inf), np.fmin(centre + radius, math.inf)
    if curved:
        low = np.fmax(low, least_of_positive_sums(step, lower, upper))
    return (np.fmax(low, step.within[0]), np.fmin(high, step.within[1])) if step.within else (low, high)


def _product_range(lower: Array, upper: Array) -> Box:
    """For bounds of shape (n, 2)."""
    corners = np.stack([a[:, 0] * b[:, 1] for a in (lower, upper) for b in (lower, upper)])
    low, high = np.fmax(corners.min(0), -math.inf), np.fmin(corners.max(0), math.inf)
    low, high = low - 4 * UNIT * abs(low) - TINY, high + 4 * UNIT * abs(high) + TINY
    return np.where((lower >= 0).all(1), np.maximum(low, 0), low), high


def step_range(step: Step, lower: Array, upper: Array, curved: bool) -> Box:
    """Bounds on the step's nodes, given bounds on the earlier ones. `curved` buys care about signs."""
    lower, upper = lower[: step.nodes.start], upper[: step.nodes.start]
    if isinstance(step, Sums):
        return _sum_range(step, lower, upper, curved)
    low, high = lower[step.index], upper[step.index]
    match step:
        case Kinks():
            corners = np.array([low, np.minimum(np.maximum(low, 0), high), high])
            values = np.where(corners < 0, step.slope * corners, corners)
            low, high = values.min(0), values.max(0)
            return low - 4 * UNIT * abs(low), high + 4 * UNIT * abs(high)
        case Curves():
            return curve_range(step, low, high)
        case Products():
            return _product_range(low, high)
        case Norm():
            factor = (high[-1] * (1 + 32 * UNIT)) ** -0.5, (max(low[-1], step.eps) * (1 - 32 * UNIT)) ** -0.5
            ends = (
                np.stack(np.broadcast_arrays(v[:-2], r), 1) for v, r in zip((low, high), factor, strict=True)
            )
            low, high = _product_range(*ends)
            return np.fmax(low, -step.reach), np.fmin(high, step.reach)
    assert isinstance(step, Softmax)
    if step.spelling is not None:
        return lower[step.spelling], upper[step.spelling]
    least = 2 * (low.min() - high.max()) - len(low) if step.kind == "log_softmax" else 0.0
    return np.full_like(low, least), np.ones_like(high)


def input_ranges(tape: Tape, box: Box) -> Box:
    """Room for the bounds on all nodes, with those on the constants and the inputs filled in."""
    lower, upper = np.zeros(tape.size), np.zeros(tape.size)
    lower[ONE] = upper[ONE] = 1
    lower[tape.inputs], upper[tape.inputs] = box
    return lower, upper


def node_ranges(tape: Tape, box: Box, known: Box | None = None) -> Box:
    """`known` holds any bounds on the nodes that are proved already."""
    (lower, upper), curved = input_ranges(tape, box), tape.curved
    for step in tape.steps:
        low, high = step_range(step, lower, upper, curved)
        if known:
            low, high = np.fmax(low, known[0][step.nodes]), np.fmin(high, known[1][step.nodes])
        lower[step.nodes], upper[step.nodes] = low, high
    return lower, upper


def _largest_whole(dtype: torch.dtype | None) -> float:
    """Up to here, arithmetic on whole numbers is exact."""
    if dtype is None:
        return 2.0**53
    return 2 / torch.finfo(dtype).eps if dtype.is_floating_point else min(torch.iinfo(dtype).max, 2.0**53)


def broken_index(tape: Tape, box: Box, integer: Array) -> tuple[Whole, int] | None:
    """The first integer cast or table look-up, and a node of it, that may get a value it does not allow."""
    if not any(isinstance(step, Whole) for step in tape.steps):
        return None
    lower, upper = node_ranges(tape, box)
    extent = magnitude(lower, upper)
    fraction = np.zeros(tape.size)  # positive where the node may not be a whole number
    fraction[tape.inputs] = ~integer & ((box[0] != box[1]) | (box[0] % 1 != 0))
    for step in tape.steps:
        if isinstance(step, Sums):
            weight = abs(step.weight)
            large = weighted(weight, step.index, extent) > _largest_whole(step.dtype)
            own = (weight % 1).any(1) | large | (step.roundings > 1)
            fraction[step.nodes] = own | (weighted(weight, step.index, fraction) > 0)
        elif isinstance(step, Kinks):
            fraction[step.nodes] = fraction[step.index] + ~np.isin(step.slope, (-1, 0, 1))
        else:
            fraction[step.nodes] = 1
        if isinstance(step, Whole):
            inside = (lower[step.nodes] > step.allowed[0] - 1) & (upper[step.nodes] < step.allowed[1] + 1)
            if (bad := ~inside | (fraction[step.nodes] != 0)).any():
                return step, int(step.index[bad.argmax(), 0])
    return None


def index_inputs(tape: Tape) -> list[int]:
    """The inputs that an integer cast or a table look-up depends on."""
    feeds = np.zeros(tape.size, bool)
    for step in reversed(tape.steps):
        rows = feeds[step.nodes] | isinstance(step, Whole)
        if isinstance(step, Sums):
            terms = (step.weight != 0) & rows[:, None]
            feeds[np.broadcast_to(step.index, terms.shape)[terms]] = True
        elif rows.any():
            feeds[step.index[rows] if len(step.index) == len(rows) else step.index] = True
    return np.flatnonzero(feeds[tape.inputs]).tolist()
