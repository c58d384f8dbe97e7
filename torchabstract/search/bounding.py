"""One round of the search for a batch of subproblems: split, narrow, tune, certify, clip and choose."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..activations import Hexagon, Pair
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
from .guess.branch import Scores, Split, advise, farness, input_bonus
from .guess.estimate import estimate
from .guess.multipliers import Relaxation
from .guess.settle import settle
from .guess.tilt import Tilt
from .proof.boxes import on_logits, outward, split
from .proof.dual import certify, clip
from .proof.gradient import by_gradient
from .proof.half_space import save_planes
from .proof.objective import Objective, weigh
from .proof.propagate import Propagation
from .region import Pairs, Region
from .tuning import BranchTuning, DualTuning


class Findings(NamedTuple):
    bound: Tensor  # on the output's change
    objective: Tensor  # on the goal's linear objective; the same as bound without a head
    tilt: Tensor  # of that objective
    value: Tensor  # about that of the pair at which the relaxation is largest
    reached: Tensor  # see Estimate
    narrowed: Tensor  # the mean share by which back-substitution narrowed a range
    advice: Tensor  # see `advise`
    unsolved: Tensor  # 1 if the neurons' slack is not what keeps the bound above the cutoff, and else 0


@dataclass(frozen=True, eq=False)
class Store(Pack):
    """Subproblems, one in each slot."""

    box: Tensor  # (slots, 6, rows): a Hexagon for each row, rounded outward to the working precision
    state: Tensor  # (slots, 2, rows): where the children's multipliers start
    cuts: Tensor  # (slots, 2, rows of the cuts): the same for theirs
    splits: Tensor  # (slots, 3, CANDIDATES): the most promising Splits
    findings: Tensor  # (slots, fields, 1)
    planes: Tensor  # (slots, 2, n + 1): see proof/half_space.py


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
    coarseness: Tensor  # for each question; see `Expander.aim`
    levels: int
    steps: int
    passes: int  # the first subproblem of a goal needs several, as its scale is unknown
    first_substituted: int
    last_substituted: int
    most_substituted: int  # in each of those layers


class Subproblem:
    """Inside a kernel, a working copy of each lane's slot."""

    def __init__(self, setting: Setting, pairs: Pairs, store: Store, slot: Tensor) -> None:
        self.setting, self.store, chain = setting, store, setting.chain
        self.box, self.state = table(Hexagon, chain.rows), table(Pair, chain.rows, setting.fast.dtype)
        self.on_cuts = pairs.cutting.table(Pair)
        for i in rows(chain.everything):
            self.box[i] = record(Hexagon, store.box, slot)[i]
            self.state[i] = record(Pair, store.state, slot)[i]
        for k in rows(setting.region.cuts.all_rows):
            self.on_cuts[k] = record(Pair, store.cuts, slot)[k]

    def save(self, slot: Tensor) -> None:
        store, dtype = self.store, self.setting.fast.dtype
        for i in rows(self.setting.chain.everything):
            record(Hexagon, store.box, slot)[i] = Hexagon(*(outward(z, dtype) for z in self.box[i]))
            record(Pair, store.state, slot)[i] = self.state[i]
        for k in rows(self.setting.region.cuts.all_rows):
            record(Pair, store.cuts, slot)[k] = self.on_cuts[k]


@kernel
def bound(member: Tensor, setting: Setting, store: Store, jobs: Jobs) -> None:
    """Afterwards a box has lost what cannot exceed the cutoff: its children's bounds hold only above that."""
    chain, fast, parent, child = setting.chain, setting.fast, jobs.parent[member], jobs.child[member]
    goal, cutoff = Goal(setting.goals, jobs.goal[member]), jobs.cutoff[member]
    pairs = Pairs(setting.region, goal.question, goal.pairing)
    part = Subproblem(setting, pairs, store, parent)
    box, state, on_cuts = part.box, part.state, part.on_cuts
    for level in sequence(0, jobs.levels):
        place, cut, _promise = record(Split, jobs.splits, member)[level]
        split(box, chain.rows, place, cut, upper=(jobs.halves[member] >> level) & 1 > 0)

    logits, earlier = box.shifted(chain.logits.start), record(Findings, store.findings, parent)[0]
    needed = goal.squash.needed(cutoff, earlier.tilt, on_logits(goal, logits, chain.gamma).total)
    found = Propagation(chain, pairs, box, setting.tracked, with_cuts=jobs.levels == 0)
    found.keep_above(needed, record(Pair, store.planes, parent))
    found.run(
        slice(jobs.first_substituted, jobs.last_substituted + 1), lambda row: row >= 0, jobs.most_substituted
    )
    change = Variable(setting.changes[jobs.goal[member]])
    for _ in only_if(setting.goals.directed != 0):
        change.set(minimum(change.value, by_gradient(chain, pairs, box, goal)))
    known = on_logits(goal, logits, chain.gamma).below(change.value)
    objective = Objective(goal, known, cutoff, earlier.tilt, earlier.objective)

    ceiling = minimum(earlier.bound, objective.plain_value())
    target = cutoff + setting.dual.tilt_target * maximum(0.0, ceiling - cutoff)
    tilt = Tilt(goal, earlier.tilt, known.total, target, setting.dual)
    relaxation = Relaxation(fast, pairs, box, state, on_cuts, tilt, setting.dual)
    relaxation.open(found.sizes.z, every=earlier.unsolved > 0)
    cost, dual = table(Pair, chain.rows), Variable()
    for _ in sequence(0, jobs.passes):
        size = (objective.bound + tilt.offset).abs() * jobs.coarseness[goal.question]
        relaxation.tune(objective.distance().abs(), size, jobs.steps)
        objective.turn_to(tilt.value)
        weigh(goal, objective.tilt, cost.shifted(chain.logits.start))
        dual.set(certify(found, cost, relaxation.chord, state, on_cuts))
        objective.lower_to(dual.value, objective.tilt)
    result = where(found.overlap.value > 0, -math.inf, objective.value(ceiling))
    # What a half-space has cut off lies below the cutoff, which may have risen since the parent's turn.
    result = where(found.substitution.binds, maximum(result, cutoff), result)

    rise = save_planes(chain, pairs, box, cost, dual.value, record(Pair, store.planes, child), fast.dtype)
    clip(found, cost, dual.value - objective.needed)
    unsolved = _choose_splits(
        relaxation, objective, setting.branch, jobs.worth, record(Split, store.splits, child)
    )
    part.save(child)

    maximiser = cost  # the costs are no longer needed
    for i in rows(chain.inputs):
        maximiser[i] = state[i]
    inside = settle(pairs, maximiser)
    narrowed = ratio(found.substitution.shrunk.value, found.substitution.tried.value)
    gain = minimum(1.0, 1 - (result - cutoff) / (earlier.bound - cutoff))
    advice = advise(gain, (objective.bound - objective.needed) / rise, fast.curved > 0, setting.branch)
    value, reached = estimate(fast, goal, maximiser, inside)
    findings = Findings(
        result, objective.bound, objective.tilt, value, reached, minimum(1.0, narrowed), advice, unsolved
    )
    record(Findings, store.findings, child)[0] = findings


def _choose_splits(
    relaxation: Relaxation, objective: Objective, tuning: BranchTuning, worth: Tensor, chosen: Table[Split]
) -> Tensor:
    """Returns `Findings.unsolved`."""
    scores, distance, offset = Scores(relaxation, tuning), objective.distance(), relaxation.tilt.offset
    far, explained = (
        farness(objective.bound + offset, objective.needed + offset),
        ratio(scores.all_slack, distance),
    )
    scores.score_inputs(far, explained)
    scores.score_neurons()
    scores.choose(worth, input_bonus(far, tuning), distance, chosen)
    return (explained < tuning.unsolved).double()
