"""The hunt for witnesses: Adam on a smoothed network, and then moves of single inputs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...activations import Pair
from ...lanes import (
    Pack,
    Table,
    Variable,
    clamp,
    constant,
    kernel,
    maximum,
    minimum,
    ratio,
    record,
    rows,
    sequence,
    table,
    where,
)
from ..chain import Chain
from ..goals import Goal, Goals
from ..region import Pairs, Region
from ..tuning import HuntTuning
from .dice import Dice
from .estimate import Estimate, estimate, through_head
from .settle import settle
from .splitting import Splitting

FRESH, NEAR_OWN, NEAR_OTHER, AS_GIVEN = range(4)


@dataclass(frozen=True, eq=False)
class Starts(Pack):
    """The kernel replaces `pairs` by where they end, and fills in `found`."""

    goal: Tensor
    kind: Tensor
    pairs: Tensor  # (batch, 2, n)
    found: Tensor  # (batch, 2, 1): an Estimate
    seed: int
    steps: int
    moves: int


def _between(first: float, last: float, share: Tensor) -> Tensor:
    """Geometric interpolation."""
    return first * ((constant(last) / first).log() * share).exp()


def _scatter(pairs: Pairs, point: Table[Pair], kind: Tensor, dice: Dice, tuning: HuntTuning) -> Tensor:
    """Replace some or all of a start's inputs at random. Returns the share of the ranges that it spans."""
    corners, apart, forget = maximum(dice() * dice(), 0.01), dice() < 0.5, dice()
    forget = where(kind == FRESH, 1.0, where(kind == AS_GIVEN, 0.0, 0.4 * forget * forget * forget))
    # With many inputs, a uniform point leaves most neurons far from their bends.
    span = where(
        dice() * tuning.many_inputs < minimum(constant(pairs.region.n), tuning.shrunk * tuning.many_inputs),
        _between(0.02, 0.6, dice()),
        1.0,
    )
    near_zero = dice() < 0.6
    for i in rows(pairs.inputs):
        x, old = pairs.box.first[i], point[i]
        fresh = x.nearest(x.middle + x.width * (dice(i) - 0.5) / where(span < 1, 1.0, corners))
        anchor = where(near_zero, x.nearest(0.0), x.middle)
        kept = dice(i) >= forget
        shared = where(kept, old.first, anchor + span * (fresh - anchor))
        ends = [where(apart, end, x.nearest(x.low + x.width * (3 * dice(i) - 1))) for end in (x.high, x.low)]
        swapped = pairs.ordered & (ends[0] < ends[1])
        moved = [
            where(kept & (kind != NEAR_OTHER), own, where(swapped, b, a))
            for own, a, b in zip(old, ends, ends[::-1], strict=True)
        ]
        point[i] = Pair(*(where(pairs.varies(i), own, shared) for own in moved))
    return span


class _Ascent:
    def __init__(self, fast: Chain, spreads: Tensor, pairs: Pairs, goal: Goal) -> None:
        self.fast, self.spreads, self.pairs, self.goal = fast, spreads, pairs, goal
        self._values, self._slopes = table(Pair, fast.rows, fast.dtype), table(Pair, fast.rows, fast.dtype)

    def _gradient(self, heat: Tensor) -> None:
        """From the inputs in `_values` to the objective's gradient there."""
        fast, values, slopes = self.fast, self._values, self._slopes
        for layer in fast.layers():
            fast.forward(layer, values, values)
            for activation, i in fast.neurons(layer):
                blur = self.spreads[i] * heat
                found = [activation.smoothed(z + fast.bias[i], blur * blur + 1e-36) for z in values[i]]
                values[i], slopes[i] = (Pair(*part) for part in zip(*found, strict=True))
        for i in rows(fast.logits):  # A flatter head keeps a gradient where the true one is saturated.
            values[i] = Pair(*(z / (1 + self.spreads[fast.logits.start] * heat) for z in values[i]))
        logits = values.shifted(fast.logits.start)
        for copy in logits.first, logits.second:
            through_head(self.goal, copy, copy)
        for layer in fast.layers_back(fast.depth):
            for i in rows(fast.span(layer)):
                values[i] = Pair(values.first[i] * slopes.first[i], values.second[i] * slopes.second[i])
            fast.backward(layer, values, values)

    def climb(
        self,
        point: Table[Pair],
        steps: int,
        chill: Tensor,
        fineness: Tensor,
        pace: Tensor,
        tuning: HuntTuning,
    ) -> None:
        """The smoothing fades and integers harden on the way. `fineness` scales it and the pace."""
        fast, pairs, dtype = self.fast, self.pairs, self.fast.dtype
        moments, squares = table(Pair, fast.n, dtype), table(Pair, fast.n, dtype)
        first_heat = fineness * _between(tuning.hottest, tuning.coldest, chill)
        unit = 1 / (self.goal.size * self.spreads[fast.logits.start])
        for i in rows(fast.inputs):
            moments[i] = squares[i] = 0.0
        splitting, size = Splitting(pairs, pairs.cutting.table(Pair)), Variable()
        for _ in pairs.cutting.present():
            for k in rows(pairs.region.cuts.all_rows):
                splitting.multipliers[k] = 0.0
            splitting.start(pairs.box, point)
        for step in sequence(0, steps):
            progress = constant(step) / steps
            for i in rows(fast.inputs):
                sides = zip(point[i], pairs.whole(i), strict=False)
                hardness = 0.7 * progress * progress
                self._values[i] = Pair(
                    *(where(whole, x + hardness * (x.round() - x), x) for x, whole in sides)
                )
            self._gradient((first_heat * _between(1.0, tuning.fade, progress)).to(dtype))
            stride, novelty = (
                fineness * pace * _between(1.0, tuning.decay, progress),
                maximum(1 / (constant(step, dtype) + 1), 0.1),
            )
            for i in rows(fast.inputs):
                (rise, fall), width = self._values[i], pairs.box.first[i].width
                gradients = (
                    where(pairs.varies(i), rise, rise - fall),
                    where(pairs.varies(i), -fall, rise - fall),
                )
                for gradient, field in zip(gradients, Pair._fields, strict=True):
                    x, moment, square = (getattr(part, field) for part in (point, moments, squares))
                    gradient = gradient * (width * unit).to(dtype)
                    moment[i] = moment[i] + 0.45 * (gradient - moment[i])
                    square[i] = square[i] + novelty * (gradient * gradient + 1e-30 - square[i])
                    x[i] = x[i] + clamp(moment[i] / square[i].sqrt(), -9.0, 9.0) * (stride * width)
            pairs.attract(point)
            for _ in pairs.cutting.present():
                for i in rows(fast.inputs):
                    self._values.second[i] = -self._values.second[i]
                size.set(maximum(0.7 * size.value, splitting.size(self._values)))
                # Between two parts no pair is known to pull towards, so it keeps clear of the edges.
                inset = where(
                    pairs.cutting.parts.first != pairs.cutting.parts.second, _between(1e-4, 0.03, chill), 0.0
                )
                splitting.step(self._values, ratio(tuning.cut_pace * stride, size.value), inset)
                for i in rows(fast.inputs):
                    splitting.overwrite(point, i)


def _nudge(pairs: Pairs, point: Table[Pair], moved: Table[Pair], dice: Dice, often: Tensor) -> None:
    """Move one or two inputs, by whole steps for integers."""
    for i in rows(pairs.inputs):
        x, chosen, ends = pairs.box.first[i], dice(i) < often, []
        for old in point[i]:
            throw = 2 * dice(i) - 1
            size = 1.5 * x.width * (-6 * throw.abs()).exp() + 1.1 * pairs.whole(i)[0].double()
            upward = (old <= x.low) | ((throw > 0) & (old < x.high))
            ends.append(where(chosen, old + where(upward, size, -size), old))
        moved[i] = Pair(ends[0], where(pairs.varies(i), ends[1], ends[0]))


@kernel
def climb(
    member: Tensor,
    fast: Chain,
    spreads: Tensor,
    region: Region,
    goals: Goals,
    starts: Starts,
    tuning: HuntTuning,
) -> None:
    """`spreads` (rows, 1) holds each neuron's standard deviation, and the largest of them for all logits."""
    goal, seed = Goal(goals, starts.goal[member]), member + (starts.seed << 32)
    pairs, stored, dice = (
        Pairs(region, goal.question, goal.pairing),
        record(Pair, starts.pairs, member),
        Dice(seed),
    )
    point, trial = table(Pair, fast.n), table(Pair, fast.n)
    for i in rows(fast.inputs):
        trial[i] = stored[i]
    span = _scatter(pairs, trial, starts.kind[member], dice, tuning)
    pairs.attract(trial)
    chill = dice()
    pace = tuning.pace * span * _between(1.0, tuning.slowest, chill * dice())
    polished = (starts.kind[member] == AS_GIVEN) & (dice() < tuning.polished)
    fineness = where(polished, _between(0.3, tuning.finest, dice()), 1.0)
    _Ascent(fast, spreads, pairs, goal).climb(trial, starts.steps, chill, fineness, pace, tuning)

    value, reached = Variable(-math.inf), Variable(-math.inf)
    for move in sequence(0, starts.moves + 1):
        found = estimate(fast, goal, trial, settle(pairs, trial))
        better = (found.value >= value.value) | (move == 0)
        value.raise_to(found.value)
        reached.raise_to(found.reached)
        for i in rows(fast.inputs):
            point[i] = Pair(*(where(better, new, old) for new, old in zip(trial[i], point[i], strict=True)))
        _nudge(pairs, point, trial, Dice(seed + ((move + 1) << 16)), 1.6 / constant(fast.n, torch.float64))
    for i in rows(fast.inputs):
        stored[i] = point[i]
    record(Estimate, starts.found, member)[0] = Estimate(value.value, reached.value)
