"""How an error in the nodes that a step reads reaches its own nodes.

Each node's error is a linear form in the errors made so far, plus an error of its own (affine arithmetic).
So errors cancel along the way, which they do not when the weights' absolute values are chained. A norm
answers to the length of its operands' error, so where the tape has one, lengths are bounded too.
"""

import math

import numpy as np

from .forms import Form, NodeForms
from .ranges import curve_range, curve_slopes, magnitude, reachable_gap
from .steps import Array, Box, Curves, Ids, Kinks, Norm, Products, Softmax, Step, Sums, absolute
from .tape import Tape

SLACK = 2.0**-26  # relative; covers the float64 arithmetic of this module, whose sums have under 2^25 terms
MAX_WORK = 2**27  # multiplications in one step, above which its errors become plain intervals
MAX_STORED = 2**23  # coefficients kept in all
MAX_SPECTRAL = 2**18  # entries of a matrix whose largest singular value is worked out

# How far an output moves when no input moves by more than 1.
STEEPNESS = {"softmax": 0.5, "log_softmax": 2.0}


def _length(values: Array) -> float:
    return math.hypot(*values.tolist())


class NodeErrors:
    """Per node, a bound on |other − exact|, where the other version of the tape errs at each step."""

    def __init__(self, tape: Tape, exact: Box, correlated: bool = True) -> None:
        self.exact = exact  # ranges, which must be known up to the step at hand
        self.lower, self.upper = exact[0].copy(), exact[1].copy()  # these hold both versions
        self.total = np.zeros(tape.size)
        self._forms = NodeForms(tape.size)
        self._own = np.zeros(tape.size)
        self._correlated = correlated
        self._measured = correlated and any(isinstance(step, Norm) for step in tape.steps)
        self._balls: list[tuple[slice, float]] = []  # nodes, and a bound on the length of their own errors

    def _by_ball(self, form: Form) -> tuple[Array, list[tuple[Array, Array, float]]]:
        """Per row, the error from nodes in no ball; and each ball's matrix, error and radius."""
        own, parts = self._own[form.columns], []
        for nodes, radius in self._balls:
            run = slice(*form.columns.searchsorted([nodes.start, nodes.stop]))
            if run.stop > run.start:
                parts.append((form.matrix[:, run], abs(form.matrix[:, run]) @ own[run], radius))
                own[run] = 0
        return abs(form.matrix) @ own, parts

    def length(self, ids: Ids) -> float:
        """A bound on the Euclidean length of these nodes' errors."""
        crude = _length(self.total[ids])
        if not self._measured or len(ids) * len(self._forms.columns(ids)) > MAX_STORED:
            return crude * (1 + SLACK)
        rest, parts = self._by_ball(self._forms.of(ids))
        length = _length(rest)
        for matrix, errors, radius in parts:
            stretch = np.linalg.norm(matrix, 2 if matrix.size <= MAX_SPECTRAL else "fro")
            length += min(_length(errors), float(stretch) * radius)
        return min(crude, length) * (1 + SLACK)

    def _add(self, nodes: slice, weight: Array, index: Ids, own: Array, length: float = math.inf) -> None:
        """The nodes' errors are weight · error[index], give or take `own`, of at most this length."""
        crude = absolute(weight, index, self.total)

        def fit(columns: int) -> bool:
            entries = self._forms.entries + max(len(weight), min(index.size, nodes.start)) * columns
            return columns > 0 and weight.size * columns <= MAX_WORK and entries <= MAX_STORED

        # Counting a form's columns takes time, and mostly all earlier nodes would fit.
        if self._correlated and crude.any() and (fit(nodes.start) or fit(len(self._forms.columns(index)))):
            form, unformed = self._forms.combine(weight, index), SLACK * crude
            self._forms.store(nodes, form)
            formed, parts = self._by_ball(form)
            for matrix, errors, radius in parts:
                formed += np.fmin(errors, np.linalg.norm(matrix, axis=1) * radius)
        else:
            formed, unformed = np.zeros(len(crude)), crude
        self._own[nodes] = own = (own + unformed) * (1 + SLACK)
        self.total[nodes] = (formed + own) * (1 + SLACK)
        self._forms.variable[nodes] = own != 0
        if self._measured and length < math.inf:
            self._balls.append((nodes, (length + _length(unformed)) * (1 + SLACK)))

    def _add_own(self, nodes: slice, own: Array, length: float = math.inf) -> None:
        self._add(nodes, np.zeros((len(own), 1)), np.zeros((len(own), 1), np.int64), own, length)

    def _bend(
        self, step: Kinks | Curves, least: Array, most: Array, fresh: Array, cap: Array | float
    ) -> None:
        """The error is scaled by a slope between least and most, and cannot exceed `cap`."""
        given = self.total[step.index]
        steepest = magnitude(least, most)
        capped = ~(steepest * given <= cap)
        centre, radius = (
            np.where(capped, 0, (least + most) / 2),
            np.where(capped, steepest, (most - least) / 2),
        )
        own = np.where(given == 0, 0, np.where(capped, cap, radius * given)) + fresh
        length = radius.max() * self.length(step.index) + _length(fresh) if self._measured else math.inf
        self._add(step.nodes, centre[:, None], step.index[:, None], own, length)

    def _kink(self, step: Kinks, fresh: Array) -> None:
        left = np.where(self.lower[step.index] >= 0, 1, step.slope)
        right = np.where(self.upper[step.index] <= 0, step.slope, 1)
        self._bend(step, np.minimum(left, right), np.maximum(left, right), fresh, math.inf)

    def _curve(self, step: Curves, fresh: Array) -> None:
        low, high = self.lower[step.index], self.upper[step.index]
        least, most = curve_range(step, low, high)
        cap = np.nan_to_num(most - least, nan=math.inf, posinf=math.inf)
        if step.kind == "sqrt":  # its slope has no bound at 0
            cap = np.minimum(cap, np.sqrt(self.total[step.index]))
        self._bend(step, *curve_slopes(step, low, high), fresh + 2 * reachable_gap(step, high), cap)

    def _product(self, step: Products, fresh: Array) -> None:
        """a'·b' − a·b = b'·(a' − a) + a·(b' − b), and each factor is the middle of its range ± half of it."""
        low, high = self.lower[step.index[:, ::-1]], self.upper[step.index[:, ::-1]]
        own = ((high / 2 - low / 2) * self.total[step.index]).sum(1) + fresh
        self._add(step.nodes, low / 2 + high / 2, step.index, own)

    def largest_factor(self, step: Norm) -> float:
        """A bound on the norm's rsqrt anywhere between the two versions of its operands."""
        shortest = math.sqrt(max(self.exact[0][step.variance] * (1 - SLACK) - step.eps, 0) / step.weight)
        shortest = max(shortest - self.length(step.operands), 0)
        return (step.weight * shortest**2 + step.eps) ** -0.5 * (1 + SLACK)

    def _norm(self, step: Norm, fresh: Array) -> None:
        """The Jacobian of v·r is r times a symmetric matrix with eigenvalues from 0 to 1."""
        passed = min(self.largest_factor(step) * self.length(step.operands), 2 * step.reach)
        self._add_own(step.nodes, passed + fresh, passed + _length(fresh))

    def through(self, step: Step, fresh: Array) -> None:
        """Bound the errors of the step's nodes. `fresh` is what the step itself adds."""
        match step:
            case Sums():
                self._add(step.nodes, step.weight, step.index, fresh)
            case Kinks():
                self._kink(step, fresh)
            case Curves():
                self._curve(step, fresh)
            case Products():
                self._product(step, fresh)
            case Norm():
                self._norm(step, fresh)
            case Softmax():
                self._add_own(step.nodes, STEEPNESS[step.kind] * self.total[step.index].max() + fresh)

    def widen(self, step: Step, other: Box | None = None) -> bool:
        """Make the ranges of the step's nodes hold both versions. False if an error has no bound.

        `other` holds any further bounds on the other version.
        """
        total, least, most = self.total[step.nodes], self.exact[0][step.nodes], self.exact[1][step.nodes]
        low, high = least - total, most + total
        if isinstance(step, Kinks):
            low = np.where(step.slope <= 0, np.maximum(low, 0), low)
        if other:
            low, high = np.fmax(low, np.minimum(other[0], least)), np.fmin(high, np.maximum(other[1], most))
            np.fmin(total, np.maximum(other[1] - least, most - other[0]) * (1 + SLACK), out=total)
        self.lower[step.nodes], self.upper[step.nodes] = (
            low - 2.0**-51 * abs(low),
            high + 2.0**-51 * abs(high),
        )
        return bool(np.isfinite(total).all())
