"""A bound on the model's own floating-point error, for any order of summation.

Each node's error is a linear form in the rounding errors made so far, plus an error of its own (affine
arithmetic). So errors cancel along the way, which they do not when the weights' absolute values are chained.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..network import TINY
from .forms import Forms
from .ranges import Box, magnitude, through_squash
from .tape import ONE, Affine, Array, Ids, Kink, Squash, Tape, absolute, blocks, weighted

SLACK = 2.0**-26  # relative; covers the float64 arithmetic of this module, whose sums have under 2^25 terms
MAX_WORK = 2**27  # multiplications in one step, above which its errors become plain intervals
MAX_STORED = 2**23  # coefficients kept in all


@dataclass(frozen=True)
class Format:
    unit: float  # relative error of one rounding
    underflow: float  # absolute error of one rounding, or of reading a subnormal number as 0
    largest: float

    @classmethod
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


def _sum_error(step: Affine, lower: Array, upper: Array) -> Array:
    """The error that the step adds, given the ranges of its operands as computed."""
    if step.dtype is None:
        return np.zeros(len(step.weight))
    form, index, size = Format.of(step.dtype), step.index, abs(step.weight)
    extent = magnitude(lower, upper)
    variable = np.where(np.arange(len(extent)) == ONE, 0, extent)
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
    error = extra * total + form.unit * (1 + extra) * products + form.growth((terms - 1).clip(0)) * partial
    flushed = 2 * terms * (1 + min(step.roundings, 16))
    if step.dtype != torch.float16 or step.roundings:  # no hardware reads a stored float16 as 0
        flushed += weighted(size, index, np.sign(variable)) + weighted(used, index, variable)
    error += form.underflow * flushed * (1 + form.growth(terms))
    return np.where((partial + error <= form.largest) & (size.max(1) <= form.largest), error, math.inf)


class _Errors:
    def __init__(self, size: int) -> None:
        self.forms = Forms(size)
        self.own = np.zeros(size)
        self.total = np.zeros(size)

    def add(self, nodes: slice, weight: Array, index: Ids, own: Array) -> None:
        """The nodes' errors are weight · error[index], give or take `own`."""
        crude = absolute(weight, index, self.total)
        columns = len(self.forms.columns(index))
        entries = max(len(weight), min(index.size, nodes.start)) * columns
        if columns and weight.size * columns <= MAX_WORK and self.forms.entries + entries <= MAX_STORED:
            form = self.forms.combine(weight, index)
            self.forms.store(nodes, form)
            self.own[nodes] = (own + SLACK * crude) * (1 + SLACK)
            self.total[nodes] = (abs(form.matrix) @ self.own[form.columns] + self.own[nodes]) * (1 + SLACK)
        else:
            self.total[nodes] = self.own[nodes] = (own + crude) * (1 + SLACK)
        self.forms.variable[nodes] = self.own[nodes] != 0

    def kink(self, step: Kink, lower: Array, upper: Array) -> None:
        """The error is scaled by something between the slopes on the sides that the neuron can reach."""
        low, high = lower[step.index], upper[step.index]
        left, right = np.where(low >= 0, 1, step.slope), np.where(high <= 0, step.slope, 1)
        own = abs(left - right) / 2 * self.total[step.index]
        if step.dtype is not None:
            form, product = Format.of(step.dtype), abs(step.slope) * np.maximum(-low, 0)
            error = form.growth(2) * product + form.underflow * (1 + abs(step.slope) + abs(low))
            error = np.where(
                (product + error <= form.largest) & (abs(step.slope) <= form.largest), error, np.inf
            )
            own += np.where(np.isin(step.slope, (-1, 0, 1)) | (low >= 0), 0, error)
        self.add(step.nodes, ((left + right) / 2)[:, None], step.index[:, None], own)

    def squash(self, step: Squash, extent: Array) -> None:
        # Runtimes approximate these functions to a few units in the last place of 1.
        roundings = 16 + len(step.index) * ("softmax" in step.kind)
        own = Format.of(step.dtype).growth(roundings) * extent[step.nodes] + through_squash(step, self.total)
        self.add(step.nodes, np.zeros((len(own), 1)), np.zeros((len(own), 1), np.int64), own)


def node_errors(tape: Tape, ranges: Box) -> Array:
    """Per node, a bound on |computed − exact|, given exact ranges. All are inf if any can overflow."""
    errors = _Errors(tape.size)
    lower, upper = ranges[0].copy(), ranges[1].copy()  # widened as we go, to hold the computed values too
    for step in tape.steps:
        if isinstance(step, Affine):
            known = lower[: step.nodes.start], upper[: step.nodes.start]
            parts = blocks(step.weight, step.index, step.nodes.start)
            own = np.concatenate([_sum_error(replace(step, weight=w, index=i), *known) for w, i in parts])
            errors.add(step.nodes, step.weight, step.index, own)
        elif isinstance(step, Kink):
            errors.kink(step, lower, upper)
        elif isinstance(step, Squash):
            errors.squash(step, magnitude(lower, upper))
        total = errors.total[step.nodes]
        if not np.isfinite(total).all():
            return np.full(tape.size, math.inf)
        low, high = lower[step.nodes] - total, upper[step.nodes] + total
        if isinstance(step, Kink):
            low = np.where(step.slope <= 0, np.maximum(low, 0), low)
        lower[step.nodes], upper[step.nodes] = low - 2.0**-51 * abs(low), high + 2.0**-51 * abs(high)
    return errors.total
