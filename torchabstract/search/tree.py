"""Best-first branch and bound over all questions at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import capacity
from .expand import Children, Expander
from .guess.branch import NARROW, STALLED
from .pool import ROOT, Pool
from .problem import Problem
from .witnesses import Witnesses


class Turn(NamedTuple):
    """The entries that get children in a round, and their own cutoffs.

    An `unsplit` entry gets one child, which is only narrowed. A `stalled` one is split by value: that child
    takes the values above a raised cutoff, and the entry keeps the rest, with that cutoff as its bound.
    """

    entries: Tensor
    cutoff: Tensor
    unsplit: Tensor | None = None
    stalled: Tensor | None = None


class Tree:
    """Goal g is at most `ceiling[g]`.

    It is also at most `settled` of its question or the bound of an entry.
    """

    def __init__(self, problem: Problem, witnesses: Witnesses) -> None:
        self.problem, self.witnesses, self.goals = problem, witnesses, problem.goals
        self.batch = capacity.batch_size(
            problem.chain, problem.workers, problem.tuning, problem.region.cuts.count
        )
        changes = problem.first_changes(self.batch)
        self._first = self.ceiling = self.goals.squash(slice(None)).value(changes)
        self.pool = Pool(
            problem.root,
            problem.chain.n,
            problem.region.cuts.count,
            problem.fast.dtype,
            capacity.pool_bytes(problem.device),
        )
        self.pool.restart(self._first)
        self.expander = Expander(problem, self.pool, changes, self.batch)
        self.expander.hasty = len(self.pool) <= self.batch // 16
        self.settled = torch.full_like(witnesses.lower, -torch.inf)
        self.starved = torch.zeros_like(self.settled, dtype=torch.bool)  # lost subproblems to the memory cap
        self.served = torch.zeros_like(self.settled)  # the subproblems that each question has had expanded
        self.bounded = 0
        self._mixed = False  # whether some entries of the last round had one child, which leaves room
        self._largest_round = self.batch * (16 if problem.device.type == "cpu" else 1)

    def _questions(self) -> Tensor:
        return self.goals.question.index_select(0, self.pool.goal)

    def _capped(self) -> Tensor:
        return self.pool.bound.minimum(self.ceiling.index_select(0, self.pool.goal))

    def upper(self) -> Tensor:
        found = self.settled.maximum(self.goals.worst(self._capped(), self.pool.goal))
        return found.minimum(self.goals.worst(self.ceiling))

    def _settle(self, bound: Tensor, goal: Tensor) -> None:
        self.settled = self.settled.maximum(self.goals.worst(bound.minimum(self.ceiling[goal]), goal))

    def _drop(self, entries: Tensor) -> None:
        self._settle(self.pool.bound[entries], self.pool.goal[entries])
        self.pool.remove(entries)

    def prune(self, cutoff: Tensor) -> Tensor:
        """Drop what cannot exceed the cutoff; return how many subproblems each question has left."""
        gone = (self._capped() <= cutoff.maximum(self.settled).index_select(0, self._questions())).nonzero()[
            :, 0
        ]
        if len(gone):
            self._drop(gone)
        return torch.bincount(self._questions(), minlength=len(cutoff))

    def _urgency(self, cutoff: Tensor) -> Tensor:
        """For each entry, from 0 at its question's cutoff to 1 at its question's bound."""
        question, top = self._questions(), self.goals.worst(self.pool.bound, self.pool.goal)
        above = self.pool.bound - cutoff.index_select(0, question)
        return above.div_((top - cutoff).index_select(0, question)).nan_to_num_(1.0)

    def _select(self, cutoff: Tensor, counts: Tensor, wanted: int) -> Tensor:
        """The most urgent entries of the questions that have had the least work."""
        if len(self.pool) <= wanted // (1 + self._mixed):
            return torch.arange(len(self.pool), device=cutoff.device)
        wanted = min(wanted, len(self.pool))
        if len(counts) == 1:
            return self.pool.bound.topk(wanted).indices
        order = self.served.argsort(stable=True)
        due = torch.empty_like(self.starved).scatter_(
            0, order, counts[order].cumsum(0) - counts[order] < wanted
        )
        urgency = self._urgency(cutoff).sub_(2 * ~due.index_select(0, self._questions()))
        return urgency.topk(wanted).indices

    def _make_room(self, count: int, cutoff: Tensor) -> bool:
        """Give up the subproblems with the best bounds: they are the last that the search would reach."""
        pool = self.pool
        stored = int((pool.slot != ROOT).sum()) if pool.room < count else 0
        if stored:
            urgency = self._urgency(cutoff).masked_fill(pool.slot == ROOT, torch.inf)
            lost = urgency.topk(min(stored, count + pool.capacity // 8), largest=False).indices
            self.starved[self._questions()[lost]] = True
            self._drop(lost)
        return stored > 0

    def _start_again(self) -> None:
        """The first splits matter most, so make them again with care and with what has been learnt."""
        self.expander.hasty, self.ceiling = False, self.ceiling.minimum(self.upper()[self.goals.question])
        self.pool.restart(self._first)

    def _round(self, counts: Tensor) -> int:
        """Going through a large pool takes time, so it gets larger rounds. Many questions can share one."""
        batches = max(1 + len(self.pool) // (16 * self.batch), 2 * int(counts.count_nonzero()) // self.batch)
        return min(self.batch * batches, self._largest_round)

    def grow(self, cutoff: Tensor, counts: Tensor) -> None:
        """Replace some subproblems by their children."""
        pool, cutoff, members = self.pool, cutoff.maximum(self.settled), self._round(counts)
        if self.expander.hasty and len(pool) > self.problem.tuning.haste * self.batch:
            return self._start_again()
        if self._make_room(members, cutoff):
            return None
        self.expander.aim(cutoff, self.witnesses.lower)
        entries = self._select(cutoff, counts, members if self._mixed else members // 2)
        own = cutoff[self.goals.question[pool.goal[entries]]].maximum(pool.floor[entries])
        if (fresh := pool.slot[entries] == ROOT).any():
            turn = Turn(entries[fresh], own[fresh])
            children = self.expander.roots(turn.entries, turn.cutoff)
        else:
            turn = self._plan(entries, own, members)
            children = self.expander.children(turn.entries, turn.cutoff, turn.unsplit)
        self.served += torch.bincount(self.goals.question[pool.goal[turn.entries]], minlength=len(cutoff))
        self._admit(children, cutoff)
        if turn.stalled is None:
            pool.remove(turn.entries)
        else:
            pool.bound[turn.entries[turn.stalled]] = turn.cutoff[turn.stalled]
            pool.remove(turn.entries[~turn.stalled])
        return self.witnesses.follow(children, pool.store.state)

    def _plan(self, entries: Tensor, cutoff: Tensor, members: int) -> Turn:
        """For as many of the first entries as give `members` children."""
        tuning, advice = self.problem.tuning, self.pool.findings(entries).advice
        self._mixed = bool(advice.any())
        if not self._mixed:
            return Turn(entries[: members // 2], cutoff[: members // 2])
        raised = cutoff.lerp(self.pool.bound[entries], tuning.floor_share)
        stalled = (advice == STALLED) & (raised - cutoff > tuning.least_floor * cutoff.abs())
        unsplit = stalled | (advice == NARROW)
        count = int(((2 - unsplit.long()).cumsum(0) <= members).sum())
        return Turn(entries[:count], raised.where(stalled, cutoff)[:count], unsplit[:count], stalled[:count])

    def _admit(self, children: Children, cutoff: Tensor) -> None:
        """A child's own cutoff becomes its floor. Where that was raised, its parent covers the rest."""
        (parent, floor, *_), goal, slot, findings, chosen = children
        bound, limit = findings.bound.minimum(self.pool.bound[parent]), cutoff[self.goals.question[goal]]
        if chosen is not None:
            bound = bound.masked_fill(~chosen, -torch.inf)
        matters, splits = bound > floor, self.pool.store.splits[slot, 2, 0] >= 0
        stays = matters & splits
        # A box that stays has lost its part below the cutoff, so the cutoff stands for that part.
        # A bound that failed to compute must not pass for it.
        self._settle(torch.where((splits | ~matters) & (limit < bound), limit, bound), goal)
        kept = stays.nonzero()[:, 0]
        self.pool.add(goal[kept], bound[kept], slot[kept], floor[kept])
        self.pool.release(slot[~stays])
        self.bounded += len(goal)

    def shrink(self) -> None:
        """After the device has run out of memory: halve the batch, and at last give up all subproblems."""
        if self._largest_round > 2:
            self._largest_round = max(self._largest_round // 2, 2)
            self.batch = self.expander.batch = min(self.batch, self._largest_round)
            return
        self.starved[self._questions()] = True
        self._drop(torch.arange(len(self.pool), device=self.problem.device))
