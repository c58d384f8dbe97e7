"""Bounds on every neuron of a subproblem, rounded outward.

A subproblem is a *box*: a hexagon for each input and neuron. Three sources narrow it, layer by layer:
intervals; a linear form of δ in the inputs' steps, which passes through stable neurons without loss; and
back-substitution.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ...activations import TINY, Hexagon, Interval, Pair
from ...lanes import Table, Variable, if_any, number, only_if, rows, sequence, table, where
from ..chain import Chain
from ..region import Pairs
from .half_space import HalfSpace
from .substitute import Substitution


class Centres(NamedTuple):
    first: Tensor
    second: Tensor
    delta: Tensor
    form: Tensor


class Radii(NamedTuple):
    first: Tensor
    second: Tensor
    delta: Tensor
    form: Tensor  # what the form's steps leave unexplained
    size: Tensor


class Sizes(NamedTuple):
    """What scales a row's rounding errors."""

    z: Tensor  # bounds every partial sum of the pre-activation, in either copy
    h: Tensor  # the activation's `magnitude`


class Propagation:
    """δ lies within radii.form of centres.form + Σ steps·ε, where each ε in [−1, 1] is one input's step.

    `tracked` inputs get a step: all that vary, or none. `overlap` is positive if the box has turned out
    empty.
    """

    def __init__(
        self, chain: Chain, pairs: Pairs, box: Table[Hexagon], tracked: int, with_cuts: bool
    ) -> None:
        self.chain, self.pairs, self.box, self.tracked = chain, pairs, box, tracked
        pairs.narrow(box)
        self.sizes, self.overlap = table(Sizes, chain.rows), Variable(-1.0)
        self.substitution = Substitution(chain, pairs, box, with_cuts)
        self._centres, self._radii = table(Centres, chain.rows), table(Radii, chain.rows)
        self._steps = table(Tensor, tracked * chain.rows)
        self._extent, self._through = table(Tensor, chain.rows), table(Tensor, chain.rows)

    def keep_above(self, needed: Tensor, planes: Table[Pair]) -> None:
        """Let `run` cut off the points at which the planes show that the objective is below `needed`."""
        for copy in Pair._fields:
            half = HalfSpace(self.chain, getattr(self.box, copy), getattr(planes, copy), needed)
            self.overlap.raise_to(-half.slack)
            self.substitution.add(half)

    def run(self, substituted: slice, wanted: Callable[[Tensor], Tensor], most: int) -> None:
        """Narrow the box. In some layers, substitute back for up to `most` rows with wanted numbers."""
        self._start()
        for layer in self.chain.layers():
            self._weigh(layer)
            due = (layer >= substituted.start) & (layer < substituted.stop)
            # Intervals are exact for the first layer, unless a half-space binds.
            for _ in if_any(concerned := (self.substitution.binds & (layer == 1)) | due):
                self.substitution.narrow(layer, self.sizes.z, lambda row: wanted(row) & concerned, most)
            self._activate(layer)
            for _ in only_if(layer + 1 < substituted.stop):
                self.substitution.draw_lines(layer, self.sizes.z)

    def _step(self, place: int) -> Table[Tensor]:
        return self._steps.shifted(place * self.chain.rows)

    def _start(self) -> None:
        pairs = self.pairs
        for i in rows(self.chain.inputs):
            x = self.box[i]
            self.overlap.raise_to(x.overlap)
            self.sizes[i], self._through[i] = x.magnitude, 1.0
            self._centres[i] = Centres(x.first.middle, x.second.middle, x.delta.middle, x.delta.middle)
            unexplained = where(self.tracked > 0, 0.0, x.delta.radius)
            self._radii[i] = Radii(x.first.radius, x.second.radius, x.delta.radius, unexplained, x.magnitude)
        for place in sequence(0, self.tracked):
            column = where(pairs.count > place, pairs.columns[place].double(), -1.0)
            for i in rows(self.chain.inputs):
                self._step(place)[i] = where(number(i) == column, self.box.delta[i].radius, 0.0)

    def _weigh(self, layer: int) -> None:
        """From the last layer's outputs to this one's pre-activations."""
        chain = self.chain
        chain.forward(layer, self._centres, self._centres)
        chain.forward(layer, self._radii, self._radii, absolute=True)
        for i in rows(chain.span(layer)):
            self._extent[i] = 0.0
        for place in sequence(0, self.tracked):
            step = self._step(place)
            for i in rows(chain.span(layer - 1)):
                step[i] = step[i] * self._through[i]
            chain.forward(layer, step, step)
            for i in rows(chain.span(layer)):
                self._extent[i] = self._extent[i] + step[i].abs()
        for i in rows(chain.span(layer)):
            centre, radius, bias = self._centres[i], self._radii[i], chain.bias[i]
            self.sizes.z[i] = size = radius.size + bias.abs() + TINY / chain.gamma
            margin = 2 * chain.gamma * size  # δ is up to twice the size
            # The form can outgrow the values, so it has a margin of its own, here and for the next product.
            unexplained = (
                radius.form + margin + chain.gamma * (centre.form.abs() + self._extent[i] + radius.form)
            )
            self._radii.form[i] = unexplained
            found = Hexagon(
                Interval.around(centre.first + bias, radius.first + margin).meet(chain.known(i)),
                Interval.around(centre.second + bias, radius.second + margin).meet(chain.known(i)),
                Interval.around(centre.delta, radius.delta + margin).meet(
                    Interval.around(centre.form, self._extent[i] + unexplained)
                ),
            )
            self.box[i] = self.box[i].meet(found).tight()

    def _activate(self, layer: int) -> None:
        for activation, i in self.chain.neurons(layer):
            z, unexplained = self.box[i], self._radii.form[i]
            self.overlap.raise_to(z.overlap)
            h, passage = activation.image(z, unexplained)
            self.sizes.h[i], self._through[i] = (size := activation.magnitude(z, h)), passage.through
            centre = passage.offset + passage.through * self._centres.form[i]
            unexplained = passage.error + passage.through.abs() * unexplained
            self._centres[i] = Centres(h.first.middle, h.second.middle, h.delta.middle, centre)
            self._radii[i] = Radii(h.first.radius, h.second.radius, h.delta.radius, unexplained, size)
