"""How far folding in float64 can have moved each node, and what bounds on the network say of the nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..network import TINY, UNIT
from .folding import FoldedTape, as_folded
from .intervals import Bounds
from .propagation import NodeErrors
from .ranges import gamma, input_ranges, magnitude, node_ranges, step_range
from .steps import Array, Box, Norm, Products, Step, Sums, TableRows, absolute
from .tiers import mixes_exactly, variance_rows


@dataclass(frozen=True, eq=False)
class Survey:
    ranges: Box  # of the model's nodes, in exact arithmetic
    drift: Array  # per node, a bound on |its form on the network's neurons − its value in the model|


def on_nodes(folded: FoldedTape, all_bounds: Sequence[Bounds]) -> Box:
    """Bounds on the network's neurons, as bounds on the forms of the nodes that they stand for."""
    lower, upper = np.full(folded.tape.size, -math.inf), np.full(folded.tape.size, math.inf)

    def note(nodes: Array, depth: int, start: int, gain: Array) -> None:
        for bounds in (bounds for bounds in all_bounds if depth < len(bounds)):
            low, high = (side.cpu().numpy()[start : start + len(nodes)] / gain for side in bounds[depth])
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

    def __init__(self, folded: FoldedTape, errors: NodeErrors) -> None:
        self.inexact, self.errors = folded.inexact.copy(), errors
        self.size = magnitude(*errors.exact)  # of the node's form with every term made positive
        self.balance = np.ones(folded.tape.size)  # the gain of a product's first factor
        for tier, origin, gain in zip(folded.tiers, folded.origins, folded.gains, strict=True):
            if tier.products:
                self.balance[origin.products] = gain[tier.plain : tier.plain + tier.products]
                self.inexact[origin.products] = ~mixes_exactly(tier).numpy()

    def error(self, step: Step) -> Array:
        match step:
            case Sums():
                self.size[step.nodes] = absolute(step.weight, step.index, self.size) * (1 + gamma(step))
                underflow = TINY * (1 + self.size[: step.nodes.start].sum())
                share = 8 * UNIT if isinstance(step, TableRows) else gamma(step)  # a bend has three terms
                return np.where(self.inexact[step.nodes], share * self.size[step.nodes] + underflow, 0)
            case Products():
                # Each weight of a ± b is rounded once, so (a ± b)² moves by about 2·UNIT·(|a| + |b|)².
                a, b = self.size[step.index].T
                size = a * self.balance[step.nodes] + b / self.balance[step.nodes]
                return np.where(self.inexact[step.nodes], 2 * UNIT * size**2 + TINY, 0)
            case Norm():  # its weight and eps are rounded
                return np.full(len(step.operands), 16 * UNIT * step.reach)
        return np.zeros(len(step.index))

    def note(self, step: Step) -> None:
        if not isinstance(as_folded(step), Sums):
            self.size[step.nodes] = magnitude(self.errors.lower[step.nodes], self.errors.upper[step.nodes])


def survey(folded: FoldedTape, box: Box, *bounds: Bounds, after: int = 0) -> Survey:
    """Ranges and drift over the box. Each makes the other tighter, so they are found in one pass.

    With `after`, only the affine steps that follow that node count for the drift.
    """
    tape, curved = folded.tape, folded.tape.curved
    with np.errstate(all="ignore"):
        if not folded.may_drift:
            least, most = on_nodes(folded, bounds)
            known = least - 4 * UNIT * abs(least), most + 4 * UNIT * abs(most)
            return Survey(node_ranges(tape, box, known), np.zeros(tape.size))
        lower, upper = input_ranges(tape, box)
        errors = NodeErrors(
            tape, (lower, upper), correlated=any(isinstance(step, Norm) for step in tape.steps)
        )
        folding, seen, drifts = _Folding(folded, errors), on_nodes(folded, bounds), True
        for step in tape.steps:
            low, high = step_range(step, lower, upper, curved)
            if drifts and (not after or (isinstance(step, Sums) and step.nodes.start > after)):
                folded_step = as_folded(step)
                errors.through(folded_step, folding.error(folded_step))
            least, most = (side[step.nodes] for side in seen)
            drift = errors.total[step.nodes] * (1 + 4 * UNIT)
            lower[step.nodes] = np.fmax(low, least - drift - 4 * UNIT * abs(least))
            upper[step.nodes] = np.fmin(high, most + drift + 4 * UNIT * abs(most))
            if not errors.widen(step, (least, most)):
                errors.total[step.nodes.start :], drifts = math.inf, False
            folding.note(step)
    return Survey((lower, upper), np.nan_to_num(errors.total, nan=math.inf, posinf=math.inf))
