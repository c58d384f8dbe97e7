"""Linear bounds on a neuron in terms of the inputs (CROWN: Zhang et al., NeurIPS 2018).

The bounds of the two copies also bound δ, since the shared inputs cancel in their difference.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor

from ...activations import TINY, Hexagon, Interval, Kink, Lines, Pair
from ...lanes import (
    Index,
    Table,
    Variable,
    constant,
    if_any,
    largest,
    maximum,
    minimum,
    number,
    only_if,
    ratio,
    record,
    rows,
    sequence,
    table,
    take_largest,
    where,
)
from ..chain import Chain
from ..region import Pairs
from .half_space import HalfSpace


class Forms(NamedTuple):
    """Coefficients of upper bounds on z, −z, z' and −z'."""

    rise: Tensor
    fall: Tensor
    other_rise: Tensor
    other_fall: Tensor


class Substitution:
    """`shrunk` sums, over the `tried` neurons, the share by which their ranges narrowed."""

    def __init__(self, chain: Chain, pairs: Pairs, box: Table[Hexagon], with_cuts: bool) -> None:
        self.chain, self.pairs, self.box = chain, pairs, box
        self._cut = (pairs.region.cuts.count > 0) & with_cuts  # it is dear, and does most for a large box
        self._halves: list[HalfSpace] = []  # of x and x', if any
        self.binds = constant(0.0) > 0
        self.shrunk, self.tried = Variable(), Variable()
        self._lines = table(Lines, chain.rows), table(Lines, chain.rows)
        self._forms, self._waiting = table(Forms, chain.rows), table(Tensor, chain.rows)
        self._beyond = table(Tensor, chain.rows)

    def add(self, half: HalfSpace) -> None:
        self._halves.append(half)
        self.binds = self.binds | half.binds

    def draw_lines(self, layer: int, sizes: Table[Tensor]) -> None:
        """Lines in terms of W·h, so with the bias, and wide enough to cover a substitution's rounding."""
        chain = self.chain
        for activation, i in chain.neurons(layer):
            for lines, z in zip(self._lines, self.box[i].copies, strict=True):
                slope, slope_gap, level, level_gap = activation.lines(z)
                terms = (slope.abs() + slope_gap.abs() + activation.parameter.abs()) * sizes[i]
                level_gap = level_gap + chain.gamma * (terms + level.abs() + level_gap)
                lines[i] = Lines(
                    slope, slope_gap, level + slope * chain.bias[i], level_gap + slope_gap * chain.bias[i]
                )

    def narrow(self, layer: int, sizes: Table[Tensor], wanted: Callable[[Tensor], Tensor], most: int) -> None:
        """Each lane takes up to `most` wanted logits and bending neurons of a layer, the widest first."""
        chain, count = self.chain, Variable()
        always = (layer == chain.depth) | (self._cut & (layer == 1))
        for activation, i in chain.neurons(layer):
            first, second = self.box[i].copies
            waits = (activation.bends(first) | activation.bends(second) | always) & wanted(number(i))
            self._waiting[i] = where(waits, maximum(TINY, first.width + second.width), 0.0)
            self._beyond[i] = 0.0 if isinstance(activation, Kink) else -math.inf
            count.add(waits.double())
        for _ in sequence(0, largest(minimum(count.value, most))):
            row, waited = take_largest(self._waiting, chain.span(layer))
            old, bias = self.box.at(row), record(Tensor, chain.bias, row)[0]
            first, second, delta = self._bounds(layer, row, bias)
            shift, margin = Interval(bias, bias), 2 * chain.gamma * sizes.at(row)
            found = Hexagon(
                *(side.widened(margin) for side in (first.plus(shift), second.plus(shift), delta))
            )
            new = old.meet(
                Hexagon(*(side.where(waited > 0, kept) for side, kept in zip(found, old, strict=True)))
            )
            self.box.put(row, new.tight())
            self.shrunk.add(
                1 - ratio(new.first.width + new.second.width, old.first.width + old.second.width, 1.0)
            )
            self.tried.add((waited > 0).double())

    def _form(self, fields: tuple[int | None, ...], row: Index) -> Pair:
        """On x and x', made of two of the Forms."""
        forms = self._forms[row]
        return Pair(*(0 * forms.rise if field is None else forms[field] for field in fields))

    def _bounds(self, layer: int, row: Tensor, bias: Tensor) -> Hexagon:
        """On W·h for one row of the layer."""
        chain, forms = self.chain, self._forms
        totals = [Variable() for _ in Forms._fields]
        weights = record(Tensor, chain.weight(layer), row - chain.first_row[layer])
        for i in rows(slice(0, chain.width(layer - 1))):
            weight = weights[i]
            forms.shifted(chain.first_row[layer - 1])[i] = Forms(weight, -weight, weight, -weight)
        for earlier in chain.layers_back(layer - 1):
            for i in rows(chain.span(earlier)):
                costs, lines = [], [self._lines[0][i]] * 2 + [self._lines[1][i]] * 2
                for total, cost, line in zip(totals, forms[i], lines, strict=True):
                    total.add(cost * line.level + cost.abs() * line.level_gap)
                    costs.append(cost * line.slope + cost.abs() * line.slope_gap)
                forms[i] = Forms(*costs)
            chain.backward(earlier, forms, forms)
        for position, field in enumerate(Forms._fields):
            totals[position].add(self.pairs.sharpen(getattr(forms, field), self.box, position // 2))
        rise, fall, other_rise, other_fall = totals
        above, below = Variable(rise.value + other_fall.value), Variable(fall.value + other_rise.value)
        levels = [total.value for total in (*totals, above, below)]
        for i in rows(chain.inputs):
            x, form = self.box[i], forms[i]
            for total, side, own in zip(totals, (x.first, x.first, x.second, x.second), form, strict=True):
                total.add(side.support(own))
            above.add(x.support(Pair(form.rise, form.other_fall)))
            below.add(x.support(Pair(form.fall, form.other_rise)))
        for copy, half in enumerate(self._halves):
            for _ in if_any(half.binds):
                for k in 2 * copy, 2 * copy + 1:
                    found = levels[k] + half.most(getattr(forms, Forms._fields[k]))
                    # A kink is narrowed to zero at most. It then counts as split, so the dual enforces its
                    # side.
                    found = maximum(found, (bias if k % 2 else -bias) + self._beyond.at(row))
                    totals[k].set(minimum(totals[k].value, found))
        for _ in only_if(self._cut):
            pairs = ((0, None), (1, None), (None, 2), (None, 3), (0, 3), (1, 2))
            for total, level, fields in zip((*totals, above, below), levels, pairs, strict=True):
                found = self.pairs.most(partial(self._form, fields), self.box)
                total.set(minimum(total.value, level + found))
        ends = (fall, rise), (other_fall, other_rise), (below, above)
        return Hexagon(*(Interval(-low.value, high.value) for low, high in ends))
