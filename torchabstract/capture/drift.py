"""How far folding in float64 can have moved each node, and what bounds on the network say of the nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..network import TINY, UNIT
from .errors import Errors
from .folding import FoldedTape
from .operands import numbers
from .ranges import gamma, input_ranges, magnitude, step_range
from .tape import Array, Box, Norm, Products, Softmax, Step, Sums, absolute
from .tiers import variance_rows

Bounds = Sequence[tuple[Tensor, Tensor]]
"""Proved bounds on each layer's pre-activations, as `Network.intervals` gives them."""


@dataclass(frozen=True, eq=False)
class Survey:
    ranges: Box  # of the model's nodes, in exact arithmetic
    drift: (
        Array  # per node, a bound on |its form on the network's neurons − its value in the model|, both exact
    )


def _on_nodes(folded: FoldedTape, all_bounds: Sequence[Bounds]) -> Box:
    """Bounds on the network's neurons, as bounds on the forms of the nodes that they stand for."""
    lower, upper = np.full(folded.tape.size, -math.inf), np.full(folded.tape.size, math.inf)

    def note(nodes: Array, depth: int, start: int, gain: Array) -> None:
        for bounds in (bounds for bounds in all_bounds if depth < len(bounds)):
            low, high = (numbers(side)[start : start + len(nodes)] / gain for side in bounds[depth])
            np.fmax.at(lower, nodes, np.where(gain > 0, low, high))
            np.fmin.at(upper, nodes, np.where(gain > 0, high, low))

    depth = 0
    for tier, layers, origin, gain in zip(
        folded.tiers, folded.spelling, folded.origins, folded.gains, strict=True
    ):
        note(origin.arguments, depth, 0, gain[: len(origin.arguments)])
        if origin.norms:
            scales = gain[-tier.normalised :]
            note(np.concatenate([norm.operands for norm in origin.norms]), depth, tier.plain, scales)
            last = np.cumsum([norm.width for norm in tier.norms]) - 1
            variances = np.array([norm.variance for norm in origin.norms])
            note(variances, depth + 1, variance_rows(tier).start, scales[last] ** 2)
        depth += len(layers)
    return lower, upper


class _Folding:
    """What each step's folding adds to the drift."""

    def __init__(self, folded: FoldedTape, errors: Errors) -> None:
        self.inexact, self.errors = folded.inexact, errors
        self.size = magnitude(*errors.exact)  # of the node's form with every term made positive
        self.balance = np.ones(folded.tape.size)  # the gain of a product's first factor
        for tier, origin, gain in zip(folded.tiers, folded.origins, folded.gains, strict=True):
            self.balance[origin.products] = gain[tier.plain : tier.plain + tier.products]

    def error(self, step: Step) -> Array:
        match step:
            case Sums():
                self.size[step.nodes] = absolute(step.weight, step.index, self.size) * (1 + gamma(step))
                underflow = TINY * (1 + self.size[: step.nodes.start].sum())
                return np.where(self.inexact[step.nodes], gamma(step) * self.size[step.nodes] + underflow, 0)
            case Products():
                # Each weight of a ± b is rounded once, so (a ± b)² moves by about 2·UNIT·(|a| + |b|)².
                a, b = self.size[step.index].T
                return 2 * UNIT * (a * self.balance[step.nodes] + b / self.balance[step.nodes]) ** 2 + TINY
            case Norm():  # its weight and eps are rounded
                return np.full(len(step.operands), 16 * UNIT * step.reach)
        return np.zeros(len(step.index))

    def note(self, step: Step) -> None:
        if isinstance(step, Softmax) and step.spelling is not None:
            self.size[step.nodes] = self.size[step.spelling]
        elif not isinstance(step, Sums):
            self.size[step.nodes] = magnitude(self.errors.lower[step.nodes], self.errors.upper[step.nodes])


def survey(folded: FoldedTape, box: Box, *bounds: Bounds, after: int = 0) -> Survey:
    """Ranges and drift over the box. Each makes the other tighter, so they are found in one pass.

    With `after`, only the affine steps that follow that node count for the drift.
    """
    tape, curved = folded.tape, folded.tape.curved
    with np.errstate(all="ignore"):
        lower, upper = input_ranges(tape, box)
        errors = Errors(tape, (lower, upper), correlated=any(isinstance(step, Norm) for step in tape.steps))
        folding, seen = _Folding(folded, errors), _on_nodes(folded, bounds)
        drifts = curved or folded.inexact.any()
        for step in tape.steps:
            low, high = step_range(step, lower, upper, curved)
            if isinstance(step, Softmax) and step.spelling is not None:  # the network has only the spelling
                copies = step.spelling[:, None]
                errors.through(
                    Sums(step.nodes, copies, np.ones(copies.shape), None, 0, None), np.zeros(len(low))
                )
            elif drifts and (not after or (isinstance(step, Sums) and step.nodes.start > after)):
                errors.through(step, folding.error(step))
            least, most = (side[step.nodes] for side in seen)
            drift = errors.total[step.nodes] * (1 + 4 * UNIT)
            lower[step.nodes] = np.fmax(low, least - drift - 4 * UNIT * abs(least))
            upper[step.nodes] = np.fmin(high, most + drift + 4 * UNIT * abs(most))
            errors.widen(step, (least, most))
            folding.note(step)
    return Survey((lower, upper), np.nan_to_num(errors.total, nan=math.inf, posinf=math.inf))
