"""Best-first branch and bound over all questions at once."""

import time

import torch
from torch import Tensor

from . import budget
from .expand import Expander
from .pool import Nodes, Pool
from .problem import Problem
from .witnesses import Witnesses

HASTE_LIMIT = 0.6
"""Once this many batches of subproblems are open, the question is not an easy one."""


class Tree:
    """Question q is at most `settled[q]`, or at most the bound of one of its entries in the pool."""

    def __init__(self, problem: Problem, witnesses: Witnesses, batch: int) -> None:
        self.problem, self.batch, self.expander = problem, batch, Expander(problem, witnesses, batch)
        self.changes = problem.first_changes(batch)
        self.pool = self._new_pool()
        self.settled = torch.full_like(witnesses.lower, -torch.inf)
        self.ceiling = torch.full_like(self.settled, torch.inf)  # from before a restart
        self.starved = torch.zeros_like(self.settled, dtype=torch.bool)  # lost subproblems to the memory cap
        self.work = torch.zeros_like(self.settled)
        self.bounded = 0
        self.expander.hasty = len(self.pool) <= batch // 16

    def _new_pool(self) -> Pool:
        every = torch.arange(len(self.changes), device=self.problem.device)
        return Pool(self.problem.goals.value(every, self.changes), budget.pool_bytes(self.problem.device))

    def _questions(self) -> Tensor:
        return self.problem.goals.question.index_select(0, self.pool.goal)

    def upper(self) -> Tensor:
        return self.settled.maximum(self.problem.worst(self.pool.bound, self.pool.goal)).minimum(self.ceiling)

    def _settle(self, bound: Tensor, goal: Tensor) -> None:
        self.settled = self.settled.maximum(self.problem.worst(bound, goal))

    def _drop(self, entries: Tensor) -> None:
        self._settle(self.pool.bound[entries], self.pool.goal[entries])
        self.pool.remove(entries)

    def prune(self, cutoff: Tensor) -> Tensor:
        """Drop what cannot exceed the cutoff; return how many subproblems each question has left."""
        limit = cutoff.maximum(self.settled).masked_fill(self.ceiling <= cutoff, torch.inf)
        gone = self.pool.bound <= limit.index_select(0, self._questions())
        if gone.any():
            self._drop(gone.nonzero()[:, 0])
        return torch.bincount(self._questions(), minlength=len(cutoff))

    def _urgency(self, cutoff: Tensor) -> Tensor:
        """For each entry, from 0 at its question's cutoff to 1 at its question's bound."""
        question, top = self._questions(), self.problem.worst(self.pool.bound, self.pool.goal)
        above = self.pool.bound - cutoff.index_select(0, question)
        return above.div_((top - cutoff).index_select(0, question)).nan_to_num_(1.0)

    def _select(self, cutoff: Tensor, counts: Tensor, wanted: int) -> Tensor:
        """The most urgent entries of the questions that have had the least work."""
        order = self.work.argsort(stable=True)
        served = torch.empty_like(self.starved).scatter_(
            0, order, counts[order].cumsum(0) - counts[order] < wanted
        )
        urgency = self._urgency(cutoff).sub_(2 * ~served.index_select(0, self._questions()))
        return urgency.topk(min(wanted, int(counts[served].sum()))).indices

    def _make_room(self, count: int, cutoff: Tensor) -> bool:
        """Give up the subproblems with the best bounds: they are the last that the search would reach."""
        pool = self.pool
        stored = int((pool.slot >= 0).sum()) if pool.room < count else 0
        if stored:
            urgency = self._urgency(cutoff).masked_fill(pool.slot < 0, torch.inf)
            lost = urgency.topk(min(stored, count + pool.capacity // 8), largest=False).indices
            self.starved[self._questions()[lost]] = True
            self._drop(lost)
        return stored > 0

    def grow(self, cutoff: Tensor, counts: Tensor) -> int:
        """Replace some subproblems by their children; return the number of batches that took."""
        cutoff, parents = cutoff.maximum(self.settled), max(self.batch // 2, 1)
        if self.expander.hasty and len(self.pool) > HASTE_LIMIT * self.batch:
            # The first splits matter most, so start again with care and with what has been learnt.
            self.expander.hasty, self.ceiling, self.pool = False, self.upper(), self._new_pool()
            return 0
        # Going through a large pool takes time, so choose for several batches at once.
        pool, wanted = self.pool, parents * min(1 + len(self.pool) // (64 * self.batch), 16)
        if self._make_room(2 * wanted, cutoff):
            return 0
        entries, done = self._select(cutoff, counts, wanted), []
        fresh = entries[pool.slot[entries] < 0]
        for part in (fresh if len(fresh) else entries).split(parents):
            goal = pool.goal[part]
            if len(fresh):
                self._admit(*self.expander.roots(goal, self.changes[goal], cutoff), cutoff)
            else:
                self._admit(*self.expander.children(pool, part, cutoff), cutoff)
            self.work.index_add_(0, self.problem.goals.question[goal], self.work.new_ones(len(part)))
            done.append(part)
            if time.monotonic() > self.problem.deadline:
                break
        pool.remove(torch.cat(done))
        return len(done)

    def _admit(self, nodes: Nodes, keep: Tensor, cutoff: Tensor) -> None:
        goal, bound = nodes.goal[keep], nodes.bound[keep].nan_to_num(torch.inf, torch.inf, -torch.inf)
        limit = cutoff[self.problem.goals.question[goal]]
        stays = (bound > limit) & (nodes.promise[0, keep] >= 0)
        # A box that stays has lost its part below the cutoff, so the cutoff stands for that part.
        self._settle(torch.where(stays, limit, bound), goal)
        self.pool.push(nodes, keep[stays])
        self.bounded += len(nodes.goal)
