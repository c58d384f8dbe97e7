"""One round of the search for a batch of subproblems: split, narrow, tune, certify, clip and choose."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import TINY, Hexagon, Interval, Pair
from ..lanes import (
    Pack,
    Table,
    Variable,
    kernel,
    maximum,
    minimum,
    only_if,
    ratio,
    record,
    rows,
    sequence,
    table,
    where,
)
from .chain import Chain
from .goals import Goal, Goals
from .guess.branch import Scores, Split, farness, input_bonus
from .guess.estimate import bound_at, estimate
from .guess.multipliers import Relaxation
from .guess.settle import settle
from .proof.dual import certify, clip
from .proof.propagate import Propagation
from .region import Pairs, Region
from .tuning import BranchTuning, DualTuning


class Findings(NamedTuple):
    bound: Tensor  # on the output's change
    change: Tensor  # on the goal's linear objective; the same as bound without a head
    value: Tensor  # about that of the pair at which the relaxation is largest
    reached: Tensor  # see Estimate
    narrowed: Tensor  # the mean share by which back-substitution narrowed a range


@dataclass(frozen=True, eq=False)
class Store(Pack):
    """Subproblems, one in each slot."""

    box: Tensor  # (slots, 6, rows): a Hexagon for each row, rounded outward to the working precision
    state: Tensor  # (slots, 2, rows): where the children's multipliers start
    cuts: Tensor  # (slots, 2, rows of the cuts): the same for theirs
    splits: Tensor  # (slots, 3, CANDIDATES): the most promising Splits
    findings: Tensor  # (slots, 5, 1)


@dataclass(frozen=True, eq=False)
class Setting(Pack):
    """What all subproblems of a search share."""

    chain: Chain
    fast: Chain  # the same in the working precision
    region: Region
    goals: Goals
    changes: Tensor  # a first bound on each goal's objective
    tracked: int
    dual: DualTuning
    branch: BranchTuning


@dataclass(frozen=True, eq=False)
class Jobs(Pack):
    """Each member takes a parent's box, makes `levels` splits in it, and bounds that part."""

    parent: Tensor
    child: Tensor  # a free slot
    goal: Tensor
    cutoff: Tensor
    splits: Tensor  # (batch, 3, levels)
    halves: Tensor  # bit k says whether split k keeps the upper half
    worth: Tensor
    levels: int
    steps: int
    passes: int  # the first subproblem of a goal needs several, as its scale is unknown
    first_substituted: int
    last_substituted: int
    most_substituted: int  # in each of those layers


def _split(box: Table[Hexagon], count: int, split: Split, upper: Tensor) -> None:
    """Both halves keep the cut, so together they cover the box wherever it lies."""
    side = (split.place / count).floor()
    row = split.place - side * count
    for position, ranges in enumerate((box.first, box.second, box.delta)):
        old = ranges.at(row)
        half = Interval(where(upper, split.cut, old.low), where(upper, old.high, split.cut))
        ranges.put(row, old.meet(half).where(side == position, old))


def _outward(z: Interval, dtype: torch.dtype) -> Interval:
    """Wide enough to hold z after it is rounded to dtype. An end of exactly zero stays."""
    if dtype == torch.float64:
        return z
    info = torch.finfo(dtype)
    low, high = z.outward(info.eps)
    return Interval(where(low == 0, low, low - 2 * info.tiny), where(high == 0, high, high + 2 * info.tiny))


def _on_logits(goal: Goal, logits: Table[Hexagon], gamma: float) -> tuple[Interval, Interval]:
    """From a box alone, the range of the objective a − a', and the extent of an anchored goal."""
    rise, fall, highest, lowest = Variable(TINY), Variable(TINY), Variable(), Variable()
    for i in rows(goal.logits):
        z, weight = logits[i], goal.row[i]
        margin = gamma * weight.abs() * z.delta.magnitude
        rise.add(z.delta.support(weight) + margin)
        fall.add(z.delta.support(-weight) + margin)
        highest.add(z.first.support(weight))
        lowest.add(-z.second.support(-weight))
    extent = Interval(
        where(goal.anchored, lowest.value, -math.inf), where(goal.anchored, highest.value, math.inf)
    )
    return Interval(-fall.value, rise.value), extent


@kernel
def bound(member: Tensor, setting: Setting, store: Store, jobs: Jobs) -> None:
    """Afterwards a box has lost what cannot exceed the cutoff: its children's bounds hold only above that."""
    chain, fast, parent, child = setting.chain, setting.fast, jobs.parent[member], jobs.child[member]
    goal, cutoff = Goal(setting.goals, jobs.goal[member]), jobs.cutoff[member]
    pairs, box, state = (
        Pairs(setting.region, goal.question, goal.pairing),
        table(Hexagon, chain.rows),
        table(Pair, chain.rows, fast.dtype),
    )
    for i in rows(chain.everything):
        box[i], state[i] = record(Hexagon, store.box, parent)[i], record(Pair, store.state, parent)[i]
    on_cuts = pairs.cutting.table(Pair)
    for k in rows(setting.region.cuts.all_rows):
        on_cuts[k] = record(Pair, store.cuts, parent)[k]
    for level in sequence(0, jobs.levels):
        _split(
            box, chain.rows, record(Split, jobs.splits, member)[level], (jobs.halves[member] >> level) & 1 > 0
        )

    found = Propagation(chain, pairs, box, setting.tracked, with_cuts=jobs.levels == 0)
    found.run(
        slice(jobs.first_substituted, jobs.last_substituted + 1), lambda row: row >= 0, jobs.most_substituted
    )
    logits, earlier = box.shifted(chain.logits.start), record(Findings, store.findings, parent)[0]
    within, extent = _on_logits(goal, logits, chain.gamma)
    change = Variable(minimum(setting.changes[jobs.goal[member]], earlier.change, within.high))
    needed, linear = goal.squash.change_needed(cutoff), Variable()

    relaxation, cost = Relaxation(fast, pairs, box, state, on_cuts, setting.dual), table(Pair, chain.rows)
    for i in rows(goal.logits):
        for own in cost, relaxation.cost:
            own.shifted(chain.logits.start)[i] = Pair(goal.row[i], -goal.row[i])
    relaxation.open(found.sizes.z, held=goal.anchored)
    for _ in sequence(0, jobs.passes):
        distance = (change.value - where(needed > -math.inf, needed, 0.0)).abs()
        relaxation.tune(distance, change.value.abs(), jobs.steps)
        linear.set(certify(found, cost, relaxation.chord, state, on_cuts))
        change.set(minimum(change.value, linear.value))
    empty = (found.overlap.value > 0) | (change.value < within.low)  # the second, after splits of a logit
    result = where(empty, -math.inf, minimum(earlier.bound, goal.squash.value(change.value, extent)))

    clip(found, cost, linear.value - needed)
    for _ in only_if(goal.anchored):
        _blame_the_head(relaxation, goal, result, change.value)
        for i in rows(goal.logits):
            logits[i] = goal.squash.confine(logits[i], goal.row[i], extent, cutoff)
    scores, far = Scores(relaxation, setting.branch), farness(change.value, needed)
    scores.score_inputs(far)
    scores.score_neurons(held=goal.anchored)
    scores.choose(jobs.worth, input_bonus(far, setting.branch), record(Split, store.splits, child))

    for i in rows(chain.everything):
        record(Hexagon, store.box, child)[i] = Hexagon(*(_outward(z, fast.dtype) for z in box[i]))
        record(Pair, store.state, child)[i] = state[i]
    for k in rows(setting.region.cuts.all_rows):
        record(Pair, store.cuts, child)[k] = on_cuts[k]
    for i in rows(chain.inputs):
        cost[i] = state[i]
    inside = settle(pairs, cost)
    narrowed = ratio(found.substitution.shrunk.value, found.substitution.tried.value)
    findings = Findings(result, change.value, *estimate(fast, goal, cost, inside), minimum(1.0, narrowed))
    record(Findings, store.findings, child)[0] = findings


def _blame_the_head(relaxation: Relaxation, goal: Goal, result: Tensor, change: Tensor) -> None:
    """The bound puts the logit where the head is steepest. Splitting its range tests that."""
    logits, slack = relaxation.fast.logits, relaxation.slack
    excess = maximum(0.0, result - bound_at(goal, relaxation.values.shifted(logits.start)))
    steepness = maximum(0.0, ratio(result, change))
    for i in rows(relaxation.fast.everything):
        slack[i] = Pair(slack.first[i] * steepness, slack.second[i] * steepness)
    for i in rows(relaxation.fast.inputs):  # so that all scores are in the output's units
        relaxation.cost[i] = Pair(*(cost * steepness for cost in relaxation.cost[i]))
    for i in rows(goal.logits):
        first, second = (z.width for z in relaxation.box.shifted(logits.start)[i].copies)
        share = goal.row[i].abs() * ratio(excess, first + second)
        slack.shifted(logits.start)[i] = Pair(share * first, share * second)
