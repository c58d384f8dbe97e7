"""A bound on the model's own floating-point error, for any order of summation."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..network import TINY
from .propagation import NodeErrors
from .ranges import (
    NEVER_NEGATIVE,
    curve_range,
    least_of_positive_sums,
    magnitude,
    may_be_undefined,
    step_range,
)
from .steps import (
    BLOCK,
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
    absolute,
    blocks,
    weighted,
)
from .tape import Tape

CURVE_ROUNDINGS = 16  # what a library's curve may err by, in roundings of the size that `_curve_size` gives
SPELT_ROUNDINGS = 64  # the same for a curve that the model spells out


@dataclass(frozen=True)
class Format:
    unit: float  # relative error of one rounding
    underflow: float  # absolute error of one rounding, or of reading a subnormal number as 0
    largest: float

    @classmethod
    @functools.cache
    def of(cls, dtype: torch.dtype) -> "Format":
        if not dtype.is_floating_point:
            return cls(0.0, 0.0, torch.iinfo(dtype).max)
        info = torch.finfo(dtype)
        underflow = info.tiny * info.eps if dtype == torch.float16 else max(info.tiny, TINY)
        # A little above eps/2, because half-precision kernels round twice, through float32.
        return cls(info.eps / 2 * (1 + 2**-10), underflow, info.max)

    def growth(self, roundings: Array | int) -> Array:
        """(1 + unit)^roundings − 1."""
        return np.expm1(roundings * math.log1p(self.unit))


def _sum_error(step: Sums, lower: Array, upper: Array) -> Array:
    """The error that the step adds, given the ranges of its operands as computed."""
    if step.dtype is None:
        return np.zeros(len(step.weight))
    form, index, size = Format.of(step.dtype), step.index, abs(step.weight)
    extent = magnitude(lower, upper)
    variable = extent.copy()
    variable[ONE] = 0
    used = (size != 0).astype(np.float64)
    terms = weighted(used, index, np.sign(extent))  # adding an exact zero is exact
    total = weighted(size, index, extent)
    products = weighted(np.where(size == 1, 0, size), index, variable)

    # In any order, a partial sum lies between the sum of the negative terms and that of the positive ones.
    plus = np.maximum(step.weight, 0)
    minus = size - plus
    above, below = np.maximum(upper, 0), np.maximum(-lower, 0)
    positive = weighted(plus, index, above) + weighted(minus, index, below)
    negative = weighted(plus, index, below) + weighted(minus, index, above)
    partial = np.maximum(positive, negative) * (1 + form.growth(step.roundings + 1))

    extra = form.growth(step.roundings)
    error = (
        extra * total + form.unit * (1 + extra) * products + form.growth(np.maximum(terms - 1, 0)) * partial
    )
    flushed = 2 * terms * (1 + min(step.roundings, 16))
    if step.dtype != torch.float16 or step.roundings:  # no hardware reads a stored float16 as 0
        flushed += weighted(size, index, np.sign(variable)) + weighted(used, index, variable)
    error += form.underflow * flushed * (1 + form.growth(terms))
    return np.where((partial + error <= form.largest) & (size.max(1) <= form.largest), error, math.inf)


class _Fusion:
    """Runtimes fold a bias, a constant factor or a BatchNorm into the layer before it.

    That layer's terms then take the scaler's roundings, and the scaler's constant joins the long sum.
    """

    def __init__(self, size: int) -> None:
        self.terms = np.zeros(size)  # of the layer that the node is a scaler of
        self.total = np.zeros(size)  # of their sizes

    def error(self, step: Sums, extent: Array) -> Array | float:
        if step.dtype is None:
            return 0.0
        if not step.is_scaler:
            if len(step.index) == 1 or step.weight.shape[1] > 2:  # and not a sum of two tensors
                self.terms[step.nodes] = step.weight.shape[1]
                self.total[step.nodes] = absolute(step.weight, step.index, extent)
            return 0.0
        form, source = Format.of(step.dtype), step.index.max(1)
        shift = (abs(step.weight) * (step.index == ONE)).sum(1)
        scale = (abs(step.weight) * (step.index > ONE)).sum(1)
        terms, total = self.terms[source], scale * self.total[source]
        self.terms[step.nodes], self.total[step.nodes] = terms, total + shift
        error = form.growth(step.roundings + (scale != 1)) * total + form.growth(terms) * shift
        return np.where(terms > 0, error * (1 + form.growth(terms)), 0)


def _kink_error(step: Kinks, low: Array) -> Array:
    exact = (step.slope == 0) | (abs(step.slope) == 1) | (low >= 0)
    if step.dtype is None or exact.all():
        return np.zeros(len(low))
    form, product = Format.of(step.dtype), abs(step.slope) * np.maximum(-low, 0)
    error = form.growth(2) * product + form.underflow * (1 + abs(step.slope) + abs(low))
    error = np.where((product + error <= form.largest) & (abs(step.slope) <= form.largest), error, np.inf)
    return np.where(exact, 0, error)


def _curve_size(step: Curves, argument: Array, value: Array) -> Array:
    """What a library's error in the curve is relative to. Runtimes approximate a gate to within its 1."""
    match step.kind:
        case "sigmoid" | "tanh":
            return np.ones_like(value)
        case "gelu" | "gelu_tanh" | "silu" | "mish" | "hardswish":
            return argument
        case "elu":
            return step.alpha + value
        case "softplus" | "log":
            return 1 + value
    return value


def _curve_error(step: Curves, low: Array, high: Array) -> Array:
    if step.dtype is None:
        return np.zeros_like(low)
    form, roundings = Format.of(step.dtype), SPELT_ROUNDINGS if step.spelt else CURVE_ROUNDINGS
    size = _curve_size(step, magnitude(low, high), magnitude(*curve_range(step, low, high)))
    error = form.growth(2 if step.kind == "square" else roundings) * size + roundings * form.underflow
    if step.kind == "sqrt":  # a subnormal argument may be read as 0
        error += math.sqrt(form.underflow)
    else:
        low, high = low - form.underflow, high + form.underflow
    # Hardswish multiplies by up to 6 before it divides, and a spelling may scale its parts by 16 each.
    headroom = 512 if step.spelt else 8 if step.kind == "hardswish" else 1
    overflows = ~(headroom * size + error <= form.largest)
    return np.where(overflows | may_be_undefined(step, low, high), math.inf, error)


def _product_error(step: Products, low: Array, high: Array) -> Array:
    form, factors = Format.of(step.dtype), magnitude(low, high)
    error = form.unit * factors.prod(1) + form.underflow * (1 + factors.sum(1))
    return np.where(factors.prod(1) + error <= form.largest, error, math.inf)


def _norm_error(step: Norm, errors: NodeErrors) -> Array:
    """A kernel is assumed to take the variance from centred values or by Welford's updates.

    With r the rsqrt and κ = growth·(1 + |mean|·r), centring moves a result by κ·(1 + reach) and the variance
    by the share ρ = κ + κ². In one pass, E[x²] − E[x]² cancels, which magnifies κ by 2·(1 + |mean|·r). While
    ρ ≤ 1/2, r then moves by at most that share too.
    """
    form, count = Format.of(step.dtype), len(step.operands)
    extent = magnitude(errors.lower[step.index], errors.upper[step.index])
    mean, factor = extent[-2], errors.largest_factor(step)
    flushed = 4 * count * form.underflow * (1 + step.weight) * (1 + factor) ** 2
    growth = form.growth(2 * count + CURVE_ROUNDINGS)
    kappa = growth * (1 + mean * factor) + flushed
    rho = kappa * (2 * (1 + mean * factor) if step.one_pass else 1) + kappa**2
    overflows = not (4 * ((extent[:-2] + mean) ** 2).sum() + step.eps) * max(step.weight, 1) <= form.largest
    error = kappa * (1 + step.reach) * (1 + rho) + rho * step.reach
    if not rho <= 0.5:  # then only the sign of the variance is known
        error = step.reach + 2 * (extent[:-2].max() + mean) * (1 + growth) ** 2 / math.sqrt(step.eps)
        overflows |= step.eps < 4 * form.underflow or not error <= form.largest
    return np.full(count, math.inf if overflows else error)


def _fresh_error(step: Step, errors: NodeErrors) -> Array:
    """What the step adds to the error, given the ranges of its operands as computed."""
    lower, upper = errors.lower[: step.nodes.start], errors.upper[: step.nodes.start]
    match step:
        case Sums() if step.weight.size <= BLOCK:
            return _sum_error(step, lower, upper)
        case Sums():
            parts = blocks(step.weight, step.index, step.nodes.start)
            return np.concatenate(
                [_sum_error(replace(step, weight=w, index=i), lower, upper) for w, i in parts]
            )
        case Kinks():
            return _kink_error(step, lower[step.index])
        case Curves():
            return _curve_error(step, lower[step.index], upper[step.index])
        case Products():
            return _product_error(step, lower[step.index], upper[step.index])
        case Norm():
            return _norm_error(step, errors)
    assert isinstance(step, Softmax)
    size = (
        1.0
        if step.kind == "softmax"
        else 2 * (upper[step.index].max() - lower[step.index].min()) + len(step.index)
    )
    return np.full(len(step.index), Format.of(step.dtype).growth(CURVE_ROUNDINGS + len(step.index)) * size)


def _computed_range(step: Step, errors: NodeErrors, fresh: Array) -> Box:
    """Bounds on the step's nodes as computed. They keep a sign that rounding cannot change."""
    low, high = step_range(step, errors.lower, errors.upper, curved=True)
    least = np.full_like(low, -math.inf)
    if isinstance(step, Sums) and step.dtype is not None:
        form, count = Format.of(step.dtype), step.weight.shape[1] + step.roundings + 1
        flushed = form.underflow * 2 * count * (1 + abs(step.weight).max())
        sums = least_of_positive_sums(step, errors.lower, errors.upper)
        if not (abs(step.weight[step.weight != 0]) < form.underflow / max(form.unit, TINY)).any():
            least = np.where(sums >= 0, np.maximum(sums * (1 - form.growth(count)) - flushed, 0), least)
    elif isinstance(step, Curves) and step.kind in NEVER_NEGATIVE:
        least = np.minimum(low, 0)
    return np.fmax(low - fresh, least), high + fresh


def node_errors(tape: Tape, ranges: Box, rounded_weights: bool = False) -> Array:
    """Per node, a bound on |computed − exact|, given exact ranges. All are inf if any can overflow.

    With `rounded_weights`, exact means for any weights that round to the model's.
    """
    errors, fusion, curved = NodeErrors(tape, ranges), _Fusion(tape.size), tape.curved
    for step in tape.steps:
        if rounded_weights and isinstance(step, Sums):
            step = replace(step, roundings=step.roundings + 2)
        fresh = _fresh_error(step, errors)
        if isinstance(step, Sums):
            fresh += fusion.error(
                step, magnitude(errors.lower[: step.nodes.start], errors.upper[: step.nodes.start])
            )
        errors.through(step, fresh)
        if not errors.widen(step, _computed_range(step, errors, fresh) if curved else None):
            return np.full(tape.size, math.inf)
    return errors.total
