"""The inputs at which a subproblem can still exceed the cutoff (after Clip-and-Verify, NeurIPS 2025).

The dual of proof/dual.py leaves a *plane* above the objective: objective ≤ normal·x + offset. So the children
need bounds on their neurons only in the half-space where that plane is above what is `needed`. There,

    w·x ≤ max over the box of (w + γ·normal)·x + γ·(offset − needed)    for any γ ≥ 0.

Narrower neurons lower the plane, which narrows the half-space in turn. Where the maximum lies near a corner
of the box, that closes a gap much faster than splits do.
"""

import math

import torch
from torch import Tensor

from ...activations import TINY, Hexagon, Interval, Pair
from ...lanes import Table, Variable, clamp, maximum, minimum, rows, sequence, table, where
from ..chain import Chain
from ..region import Pairs
from .boxes import outward

TRIES = 2
"""Of γ."""

WIDEST = 1.5
"""With more `room` than this, a half-space is not worth the work."""


def save_planes(
    chain: Chain,
    pairs: Pairs,
    box: Table[Hexagon],
    cost: Table[Pair],
    bound: Tensor,
    planes: Table[Pair],
    dtype: torch.dtype,
) -> Tensor:
    """From `certify`, a plane over x and one over x': their normals, and in row n their offsets.

    Returns how far the steeper one rises from the middle of the box to its best corner.
    """
    info, terms = torch.finfo(dtype), Variable(bound.abs())
    offsets, rises = (Variable(bound), Variable(bound)), (Variable(), Variable())
    for i in rows(chain.inputs):
        x, varies, costs, normal = box[i], pairs.varies(i), Hexagon.costs(cost[i]), []
        for copy, (offset, rise) in enumerate(zip(offsets, rises, strict=True)):
            exact = where(varies, costs[copy], costs[0] + costs[1])
            # A flatter plane through the same corner lies above the exact one.
            stored = (exact * (1 - 2 * info.eps)).to(dtype).double()
            normal.append(slope := where(stored.abs() <= exact.abs(), stored, 0.0))
            offset.add(-x[copy].where(varies, x.first.meet(x.second)).support(slope))
            rise.add(slope.abs() * x[copy].radius)
            terms.add(slope.abs() * x.magnitude)
        planes[i] = Pair(*normal)
    safe = (maximum(own.value + chain.gamma * terms.value + TINY, -0.5 * info.max) for own in offsets)
    planes[chain.n] = Pair(*(outward(Interval(offset, offset), dtype).high for offset in safe))
    return maximum(*(rise.value for rise in rises))


class HalfSpace:
    """Of one copy. With x = middle + u·radius for u in [−1, 1]ⁿ, it is normal·u + excess ≥ 0."""

    def __init__(self, chain: Chain, box: Table[Interval], plane: Table[Tensor], needed: Tensor) -> None:
        self.chain, offset = chain, plane[chain.n].double()
        self._middle, self._radius, self._normal, self._form = (table(Tensor, chain.n) for _ in range(4))
        excess, terms = Variable(offset - needed), Variable(offset.abs() + needed.abs())
        rise, square = Variable(), Variable()
        for i in rows(chain.inputs):
            x, slope = box[i], plane[i].double()
            self._middle[i], self._radius[i] = x.middle, x.radius
            self._normal[i] = normal = slope * x.radius
            excess.add(slope * x.middle)
            terms.add(slope.abs() * x.magnitude)
            rise.add(normal.abs())
            square.add(normal * normal)
        # This margin, times γ, also covers the rounding of all that `most` multiplies by γ.
        self._excess = excess.value + 2 * chain.gamma * terms.value + TINY
        self._rise, self._square = rise.value, square.value
        self.slack = self._excess + self._rise  # negative if the box lies outside
        self.binds = self.slack < WIDEST * self._rise

    def most(self, form: Table[Tensor]) -> Tensor:
        """A bound on a linear form, but for the rounding of a sum of its own terms.

        γ would be the best if the box were a ball: w + γ·normal then meets the normal at an angle whose
        cosine is −excess / rise. Each try corrects that cosine by the slope that it finds.
        """
        inputs, middle, product, square = self.chain.inputs, Variable(), Variable(), Variable()
        for i in rows(inputs):
            self._form[i] = w = form[i] * self._radius[i]
            middle.add(form[i] * self._middle[i])
            product.add(w * self._normal[i])
            square.add(w * w)
        along = product.value / self._square
        across = maximum(0.0, square.value / self._square - along * along).sqrt()
        best, wanted = Variable(math.inf), Variable(-self._excess / self._rise)
        for _ in sequence(0, TRIES):
            cosine = clamp(wanted.value, -0.999, 0.999)
            gamma = maximum(0.0, across * cosine / (1 - cosine * cosine).sqrt() - along)
            value, slope = Variable(gamma * self._excess), Variable(self._excess)
            for i in rows(inputs):
                normal = self._normal[i]
                tilted = self._form[i] + gamma * normal
                value.add(tilted.abs())
                slope.add(where(tilted > 0, normal, -normal))
            best.set(minimum(best.value, where(value.value > -math.inf, value.value, math.inf)))
            wanted.set(cosine - slope.value / self._rise * (1 - cosine * cosine * 0.5))
        return where(self.binds, middle.value + best.value, math.inf)
