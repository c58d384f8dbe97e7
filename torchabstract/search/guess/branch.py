"""Choosing where to split a subproblem: by the slack that a split removes, times how that has paid off."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...activations import Interval, Kink, Pair
from ...lanes import (
    Index,
    Table,
    Variable,
    clamp,
    constant,
    maximum,
    minimum,
    number,
    only_if,
    ratio,
    rows,
    sequence,
    table,
    take_largest,
    where,
)
from ..chain import Chain
from ..tuning import BranchTuning
from .multipliers import Relaxation

CANDIDATES = 6
SPLIT, NARROW, STALLED = range(3)


class Split(NamedTuple):
    """Cut one range of a box in two."""

    place: Tensor  # side·rows + row, where the sides are z, z' and δ
    cut: Tensor
    promise: Tensor  # about the share of its distance that the bound will fall; negative if nothing splits


def _power(base: Tensor, exponent: float) -> Tensor:
    return (base.log() * exponent).exp()


def farness(change: Tensor, needed: Tensor) -> Tensor:
    """How many times the cutoff a bound is."""
    return minimum(maximum(1.0, change.abs() / needed.abs()), 1e5)


def input_bonus(far: Tensor, tuning: BranchTuning) -> Tensor:
    """The factor by which input splits are favoured: the more, the further the tree has to go."""
    return tuning.input_bonus * _power(far, tuning.bonus_growth) * maximum(1.0, far / tuning.far)


def advise(gain: Tensor, room: Tensor, curved: bool, tuning: BranchTuning) -> Tensor:
    """What to do with a subproblem that has just lost the share `gain` of its distance from the cutoff.

    `room` is that distance over the rise of its plane, so little room means a narrow half-space. While rounds
    gain much, it is then enough to NARROW it again. If they gain little it has STALLED, unless it has only
    kinks, which splits settle for good.
    """
    narrow = (room < tuning.narrow_room) & (gain > tuning.narrow_gain)
    stalled = (room < tuning.stalled_room) & (gain < tuning.stalled_gain) & curved
    return where(narrow, NARROW, where(stalled, STALLED, constant(SPLIT)))


class Scores:
    """Inside a kernel, the promise and the cut of every split."""

    def __init__(self, relaxation: Relaxation, tuning: BranchTuning) -> None:
        self.relaxation, self.fast, self.tuning = relaxation, (fast := relaxation.fast), tuning
        self._promise, self._cut = table(Tensor, 3 * fast.rows, fast.dtype), table(Tensor, 3 * fast.rows)
        self._density, self._passed = table(Pair, fast.rows, fast.dtype), table(Pair, fast.rows, fast.dtype)
        self._totals = Variable(0.0, fast.dtype), Variable(0.0, fast.dtype)
        for i in rows(fast.everything):
            slack, copies = relaxation.slack[i], relaxation.box[i].copies
            self._density[i] = Pair(*(ratio(own, z.width) for own, z in zip(slack, copies, strict=True)))
            for total, own in zip(self._totals, slack, strict=True):
                total.add(own)
        self.all_slack = self._totals[0].value + self._totals[1].value
        # A neuron's slack shrinks with its range, so those before it share the slack by their parts in that.
        for layer in fast.layers():
            fast.backward(layer, self._density, self._passed, absolute=True)

    def _offer(self, side: int, row: Index, z: Interval, cut: Tensor, promise: Tensor) -> None:
        possible = (z.low < cut) & (cut < z.high)
        self._promise.shifted(side * self.fast.rows)[row] = where(possible, maximum(0.0, promise), -1.0)
        self._cut.shifted(side * self.fast.rows)[row] = cut

    def _follow_inputs(self) -> None:
        """Add each input's part in the ranges of the deeper layers, by its derivative along the chords."""
        fast, chord, tangent = (
            self.fast,
            self.relaxation.chord,
            table(Tensor, self.fast.rows, self.fast.dtype),
        )
        for column in sequence(0, fast.n):
            parts = Variable(0.0, fast.dtype), Variable(0.0, fast.dtype)
            for i in rows(fast.inputs):
                tangent[i] = number(i) == column
            for layer in sequence(1, fast.depth):
                fast.forward(layer, tangent, tangent)
                for i in rows(fast.span(layer)):
                    for part, density in zip(parts, self._density[i], strict=True):
                        part.add(where(layer > 1, tangent[i].abs() * density * self.tuning.deep_share, 0.0))
                    tangent[i] = tangent[i] * (chord.first[i] + chord.second[i]) * 0.5
            self._passed[column] = Pair(
                *(a + b.value for a, b in zip(self._passed[column], parts, strict=True))
            )

    def _rounding_costs(self, explained: Tensor) -> Table[Tensor]:
        """About what it costs to move each input by 1 from where the relaxation is largest.

        Integrality matters where the neurons' slack has `explained` little of the distance from the cutoff.
        """
        fast, costs = self.fast, table(Tensor, self.fast.rows, self.fast.dtype)
        excuse = explained / self.tuning.explained
        for i in rows(fast.span(1)):
            first, second = self.relaxation.weight[i]
            costs[i] = (first.abs() + second.abs()) * (self.tuning.rounding_share / (1 + excuse * excuse))
        fast.backward(1, costs, costs, absolute=True)
        return costs

    def score_inputs(self, far: Tensor, explained: Tensor) -> None:
        """x, x' and the step are cut near the middle, or at a fraction that the relaxation leans on."""
        relaxation, fast, pairs = self.relaxation, self.fast, self.relaxation.pairs
        for _ in only_if((fast.n <= self.tuning.few_inputs) & (fast.depth > 2)):
            self._follow_inputs()
        direct = Variable(0.0, fast.dtype), Variable(0.0, fast.dtype)
        for i in rows(fast.inputs):
            for total, passed, x in zip(direct, self._passed[i], relaxation.box[i].copies, strict=True):
                total.add(passed * x.width)
        # The rest of a deep neuron's range comes from earlier neurons' slack, and so from the inputs too.
        scales = [
            0.5 * _power(maximum(1.0, ratio(a.value, b.value)), self.tuning.indirect)
            for a, b in zip(self._totals, direct, strict=True)
        ]
        rounding_costs, precision = self._rounding_costs(explained), 16 * torch.finfo(fast.dtype).eps
        for i in rows(fast.inputs):
            box, varies, cost = relaxation.box[i], pairs.varies(i), relaxation.cost[i]
            first, second = (
                a * x.width * b for a, x, b in zip(self._passed[i], box.copies, scales, strict=True)
            )
            step = (
                self.all_slack
                * (self.tuning.step_share / pairs.count)
                * ratio(box.delta.width, box.delta.magnitude)
            )
            own = self.tuning.varied_bonus
            promises = where(varies, first * own, first + second), second * own, step
            allowed = varies | True, varies, varies & (far <= self.tuning.far)
            weight = 1e-4 * where(
                varies, cost.first.abs() + cost.second.abs(), (cost.first + cost.second).abs()
            )
            exact = relaxation.exact_box[i]
            for side, (x, whole) in enumerate(zip(exact, pairs.whole(i), strict=True)):
                cut, rounding = x.middle, constant(0.0)
                if side < 2:
                    best = x.nearest(relaxation.state[i][side])
                    rounding = where(whole, (best - best.round()).abs() * rounding_costs[i], 0.0)
                    cut = where(rounding > promises[side], best, cut + self.tuning.pull * (best - cut))
                cut = where(whole, minimum(cut.floor(), x.high - 1) + 0.5, cut)
                cut = where(allowed[side] & (x.width > precision * exact.magnitude), cut, x.low)
                bonus = where(x.width == 1, self.tuning.binary_bonus, constant(self.tuning.integer_bonus))
                promise = where(whole, promises[side] * bonus + rounding, promises[side])
                self._offer(side, i, x, cut, promise + weight * box[side].width)

    def score_neurons(self) -> None:
        """Settling a neuron narrows the next layer too."""
        relaxation, fast = self.relaxation, self.fast
        for layer in fast.layers():
            for activation, i in fast.neurons(layer):
                box, slack = relaxation.exact_box[i], relaxation.slack[i]
                for side, z in enumerate(box.copies):
                    cut = activation.cut(z)
                    passed = (
                        self._passed[i][side] * minimum(cut - z.low, z.high - cut) * self.tuning.passed_share
                    )
                    promise = slack[side] + where(layer + 1 < fast.depth, passed, 0.0)
                    share = 1.0 if isinstance(activation, Kink) else self.tuning.curve_share
                    self._offer(side, i, z, cut, promise * share)
                self._promise.shifted(2 * fast.rows)[i] = self._cut.shifted(2 * fast.rows)[i] = -1.0

    def choose(self, worth: Tensor, bonus: Tensor, distance: Tensor, chosen: Table[Split]) -> None:
        """The best input is always second in line, so that trials can correct scores that neglect it."""
        fast, places = self.fast, slice(0, 3 * self.fast.rows)
        merit, best, best_input = table(Tensor, 3 * fast.rows), Variable(-math.inf), Variable(-math.inf)
        for place in rows(places):
            merit[place] = self._promise[place] * worth[place]
        for side in range(3):
            for i in rows(fast.inputs):
                own = merit.shifted(side * fast.rows)
                own[i] = own[i] * bonus
                best_input.raise_to(own[i])
        for place in rows(places):
            best.raise_to(merit[place])
        for side in range(3):
            for i in rows(fast.inputs):
                own = merit.shifted(side * fast.rows)
                raised = (own[i] == best_input.value) & (own[i] >= 0)
                own[i] = where(raised, maximum(own[i], 0.999 * best.value), own[i])
        for rank in sequence(0, CANDIDATES):
            place, _ = take_largest(merit, places)
            chosen[rank] = Split(
                place, self._cut.at(place), self._promise.at(place) / maximum(1e-30, distance)
            )


class PseudoCosts:
    """`worth` (3·rows, 1) says how well each split's promises have been kept."""

    def __init__(self, fast: Chain, tuning: BranchTuning) -> None:
        self.tuning, self._kinds = tuning, 2 * fast.depth + 2
        layer = torch.repeat_interleave(torch.from_numpy(fast.first_row).diff()).to(fast.bias.device)
        self._kind = torch.cat([2 * layer, 2 * layer, 2 * layer + 1])
        self.on_input = self._kind < 2
        self.worth = fast.bias.new_ones(3 * fast.rows, 1)
        self._record = fast.bias.new_zeros(3, 3 * fast.rows)  # gains, promises and trials

    def learn(self, place: Tensor, promise: Tensor, gain: Tensor) -> None:
        """promise and gain are relative to the parent's distance from being pruned."""
        weight = self.tuning.prior_trials
        trials = torch.stack([gain, clamp(promise.nan_to_num(0.0), 0.0, 10.0), torch.ones_like(gain)])
        record = self._record.mul_(self.tuning.memory ** len(place)).index_add_(
            1, place, trials.to(self._record)
        )
        # A split that is seldom tried counts as typical of its layer, and a layer as typical of all.
        overall = record.sum(1, keepdim=True)
        prior = overall[:2] / overall[2] + 1e-9
        kinds = record.new_zeros(3, self._kinds).index_add_(1, self._kind, record)
        prior = ((kinds[:2] + weight * prior) / (kinds[2] + weight)).index_select(1, self._kind)
        gained, promised = record[:2] + weight * prior
        self.worth = (gained / promised)[:, None] ** self.tuning.trust
