"""Element-wise steps, kept as two numbers for each node where a form would be a square matrix."""

from dataclasses import replace

import numpy as np

from .steps import ONE, ZERO, Array, Ids, Sums, weighted
from .tape import Tape

FAR_SHIFT = 256.0  # in a scaler's own units; folding such a shift costs 8 of float32's 24 bits


def _inexact_factors(values: Array) -> Array:
    return (values != 0) & (abs(values) != 1)


class Scalers:
    """Node i is scale[i]·node[base[i]] + shift[i]. Unless it is `held`, that is the node itself."""

    def __init__(self, size: int) -> None:
        self.held = np.zeros(size, bool)
        self.base, self.scale, self.shift = np.arange(size), np.ones(size), np.zeros(size)
        self.base[ONE], self.shift[ONE] = ZERO, 1

    def expand(self, weight: Array, index: Ids) -> tuple[Array, Ids]:
        """The same sums over nodes that are not held. Their first terms are the constants."""
        constants = weighted(weight, index, self.shift)
        if len(index) == 1 and not (kept := self.base[index[0]] != ZERO).all():
            weight, index = weight[:, kept], index[:, kept]
        terms = np.column_stack([constants, weight])
        terms[:, 1:] *= self.scale[index]
        return terms, np.column_stack([np.full(len(index), ONE), self.base[index]])

    def _may_round(self, step: Sums) -> Array:
        """Per row, whether expanding it adds two numbers or multiplies two other than 0 and ±1."""
        factors = _inexact_factors(self.scale[step.index]) | _inexact_factors(self.shift[step.index])
        constants = np.count_nonzero((step.weight != 0) & (self.shift[step.index] != 0), 1)
        return (constants > 1) | (_inexact_factors(step.weight) & factors).any(1)

    def absorb(self, step: Sums, variable: Array) -> tuple[Sums, Array | bool]:
        """The step without held nodes, and which of its rows were rounded on the way.

        Its own nodes become held if each row reads at most one node, which is a `variable`.
        """
        base = self.base[step.index]
        read = base != ZERO
        elementwise = len(base) > 1 and read.sum(1).max() <= 1 and variable[base[read]].all()
        if not elementwise and not self.held[step.index].any():
            return step, False
        weight, index = self.expand(step.weight, step.index)
        if elementwise:
            self.held[step.nodes], self.base[step.nodes] = True, base.max(1)
            self.shift[step.nodes], self.scale[step.nodes] = weight[:, 0], (weight[:, 1:] * read).sum(1)
        return replace(step, weight=weight, index=index), self._may_round(step)


def far_centres(tape: Tape) -> Array:
    """Per input, where its scaler is zero, if that is so far out that folding it would cancel. Else 0."""
    base, scale, shift = np.zeros(tape.size, np.int64), np.ones(tape.size), np.zeros(tape.size)
    base[tape.inputs] = np.arange(tape.inputs.start, tape.inputs.stop)
    centres = np.zeros(tape.inputs.stop)
    for step in tape.steps:
        if isinstance(step, Sums) and step.is_scaler:
            source, factor = step.index.max(1), (step.weight * (step.index > ONE)).sum(1)
            base[step.nodes], scale[step.nodes] = base[source], factor * scale[source]
            shift[step.nodes] = factor * shift[source] + (step.weight * (step.index == ONE)).sum(1)
            far = (abs(shift[step.nodes]) > FAR_SHIFT) & (scale[step.nodes] != 0)
            centres[base[step.nodes]] = np.where(
                far, -shift[step.nodes] / np.where(far, scale[step.nodes], 1), 0
            )
    return centres[tape.inputs]
