"""Turning entries of the pool into their bounded children."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import capacity
from .bounding import Findings, Jobs, Setting, bound
from .goals import ANCHORED
from .guess.branch import CANDIDATES, PseudoCosts, Split, farness, input_bonus
from .pool import Pool
from .problem import Problem


class Parts(NamedTuple):
    """The members of a batch. Each is what some splits leave of an entry."""

    parent: Tensor
    cutoff: Tensor
    splits: Tensor  # (batch, 3, levels)
    halves: Tensor  # see Jobs

    @classmethod
    def whole(cls, entries: Tensor, cutoff: Tensor) -> "Parts":
        """The lower half of a cut at infinity."""
        split = cutoff.new_tensor([0.0, math.inf, 0.0])[:, None]
        return cls(entries, cutoff, split.expand(len(entries), -1, -1), torch.zeros_like(entries))


class Children(NamedTuple):
    parts: Parts
    goal: Tensor
    slot: Tensor
    findings: Findings
    chosen: Tensor | None  # which of them replace their parents, if not all


class Expander:
    """A batch of a few subproblems costs as much as a full one. The spare room goes to one of two uses.

    In haste, several splits are made at once, which ends an easy question in few rounds. With care,
    several are tried and the best is kept (strong branching), which makes a large tree much smaller.
    """

    def __init__(self, problem: Problem, pool: Pool, changes: Tensor, batch: int) -> None:
        self.problem, self.pool, self.batch, self.tuning = problem, pool, batch, (tuning := problem.tuning)
        parts = problem.chain, problem.fast, problem.region, problem.goals
        self.setting = Setting(*parts, changes, problem.region.tracked, tuning.dual, tuning.branch)
        self.costs = PseudoCosts(problem.fast, tuning.branch)
        self.hasty, self.effort, self.work = True, 1.0, 0.0
        self._credit, self._narrowed = 0.0, tuning.worthwhile
        self._coarseness = torch.ones_like(problem.charge)

    def aim(self, cutoff: Tensor, lower: Tensor) -> None:
        """Where a question's cutoff is unusually near its witness, tune the multipliers more finely."""
        tuning, leeway = self.tuning, ((cutoff - lower) / cutoff.abs()).nan_to_num_(1.0)
        self._coarseness = (leeway / tuning.usual_leeway).clamp_(tuning.least_leeway, 1.0) ** tuning.refining

    def _bound(self, parts: Parts, steps: int, passes: int, substitute: bool) -> Children:
        entries, cutoff, splits, halves = parts
        problem, pool = self.problem, self.pool
        steps = min(steps, capacity.steps_per_call(problem.chain, problem.workers, len(entries) * passes))
        goal, child = pool.goal[entries], pool.take_slots(len(entries))
        first = 1 if problem.region.groups.count or (problem.region.cuts.used and not splits.shape[2]) else 2
        last = (problem.chain.depth - (problem.goals.head != ANCHORED)) * substitute
        jobs = Jobs(
            pool.slot[entries],
            child,
            goal,
            cutoff,
            splits,
            halves,
            self.costs.worth,
            self._coarseness,
            splits.shape[2],
            steps,
            passes,
            first,
            last,
            capacity.substitutions_per_call(problem.chain, problem.chain.depth, 0, problem.chain.depth),
        )
        bound(problem.workers, len(entries), self.setting, pool.store, jobs)
        self.work += len(entries) * (steps * passes + capacity.SETUP_STEPS)
        return Children(parts, goal, child, Findings(*pool.store.findings[child, :, 0].T), None)

    def roots(self, entries: Tensor, cutoff: Tensor) -> Children:
        problem = self.problem
        passes = 3 if len(problem.goals) <= 8 * self.batch else 1
        parts, region = Parts(entries, cutoff, cutoff.new_zeros(len(entries), 3, 0), entries), problem.region
        # The shared root knows neither a question's own box, nor a part, nor how cuts limit several steps.
        own_boxes = len(region.boxes) > 1 or bool(region.cuts.used and region.most > 1)
        return self._bound(parts, int(self.tuning.root_steps), passes, own_boxes)

    def children(self, entries: Tensor, cutoff: Tensor, unsplit: Tensor | None = None) -> Children:
        spare = int(self.batch * self.tuning.spare / len(entries))
        if self.hasty and spare >= 4:
            return self._several_levels(entries, cutoff, min(int(math.log2(spare)), self.tuning.most_levels))
        tries, whole = 1 if self.hasty else max(1, min(spare, CANDIDATES)), None
        if unsplit is not None:
            whole = Parts.whole(entries[unsplit], cutoff[unsplit])
            entries, cutoff = entries[~unsplit], cutoff[~unsplit]
        return self._best_of(entries, cutoff, tries, whole)

    def _candidates(self, entries: Tensor, count: int) -> Tensor:
        """(entries, 3, count), with the best split in place of those that are not possible."""
        splits = self.pool.store.splits[self.pool.slot[entries], :, :count]
        return splits if count == 1 else splits.where(splits[:, 2:] >= 0, splits[:, :, :1])

    def _bound_parts(self, parts: Parts) -> Children:
        """Close to the cutoff, precision pays."""
        tuning, earlier = self.tuning, self.pool.findings(parts.parent)
        close = float((earlier.bound - parts.cutoff < tuning.close * earlier.bound.abs()).double().mean())
        on_input = self.costs.on_input[parts.splits[:, 0].long()]
        needs = torch.where(on_input, tuning.input_steps, tuning.neuron_steps)
        usual = float(needs.masked_fill(earlier.unsolved[:, None] > 0, tuning.unsolved_steps).mean())
        self._credit += self._narrowed / tuning.worthwhile + 0.05
        substitute, steps = self._credit >= 1, int(usual * (1 + tuning.close_steps * close) * self.effort)
        children = self._bound(parts, steps, 1, substitute)
        if substitute:
            self._credit, self._narrowed = 0.0, float(children.findings.narrowed.mean())
        # Children that do no better than their parents only double the tree. They need more steps.
        stuck = float((children.findings.bound >= earlier.bound).double().mean())
        self.effort = min(max(self.effort * 4 ** (stuck - tuning.stuck), 1), tuning.most_effort)
        return children

    def _several_levels(self, entries: Tensor, cutoff: Tensor, levels: int) -> Children:
        count, splits = 1 << levels, self._candidates(entries, levels)
        halves = torch.arange(count, device=entries.device).repeat(len(entries))
        entries, cutoff, splits = (x.repeat_interleave(count, 0) for x in (entries, cutoff, splits))
        return self._bound_parts(Parts(entries, cutoff, splits, halves))

    def _best_of(self, entries: Tensor, cutoff: Tensor, tries: int, others: Parts | None) -> Children:
        """The batch is laid out as (parents, tries, 2 halves), and then come the others."""
        layout, splits = (len(entries), tries, 2), self._candidates(entries, tries)
        members = torch.arange(math.prod(layout), device=entries.device)
        parent = members // (2 * tries)
        parts = Parts(entries[parent], cutoff[parent], splits[parent, :, members // 2 % tries, None], members)
        if others is not None:
            parts = Parts(*map(torch.cat, zip(parts, others, strict=True)))
        children = self._bound_parts(parts)
        if not len(entries):
            return children

        place, _, promise = Split(*splits.unbind(1))
        before = self.pool.findings(entries).bound[:, None]
        after, slots = (x[: len(members)].view(layout) for x in (children.findings.bound, children.slot))
        distance = before - cutoff[:, None]
        gains = ((before[..., None] - after) / distance[..., None]).nan_to_num_(0.0).clamp_(0, 1)
        gain = gains.mean(2).lerp((gains + 1e-4).prod(2).sqrt(), self.tuning.balance)
        self.costs.learn(place.flatten().long(), promise.flatten(), gain.flatten())
        if tries == 1:
            return children
        bonus = input_bonus(farness(before, cutoff[:, None]), self.tuning.branch)
        best = torch.where(self.costs.on_input[place.long()], gain * bonus, gain).argmax(1)
        self._share_findings(slots, after, cutoff)
        chosen = torch.ones_like(children.slot, dtype=torch.bool)
        chosen[: len(members)] = members // 2 % tries == best[parent]
        return children._replace(chosen=chosen)

    def _share_findings(self, slots: Tensor, bounds: Tensor, cutoff: Tensor) -> None:
        """Every tried split covers all that matters of its parent, so what it shows holds for the others."""
        store = self.pool.store
        signs = store.box.new_tensor([-1.0, 1.0] * 3)[:, None]
        ends = store.box[slots] * signs
        pruned = (bounds <= cutoff[:, None, None])[..., None, None]
        hull = ends.masked_fill(pruned, -torch.inf).amax(2, keepdim=True).amin(1, keepdim=True)
        store.box[slots] = ends.minimum(hull) * signs
        bounds.clamp_(max=bounds.amax(2, keepdim=True).amin(1, keepdim=True))
        store.findings[slots, 0, 0] = bounds
