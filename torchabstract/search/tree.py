"""Branch and bound over all questions at once."""

import math
import torch
from torch import Tensor

from . import polygon
from .bounding import Bounder
from .branch import Brancher
from .knobs import K
from .pool import Nodes, Pool
from .problem import Problem
from .witnesses import Witnesses


class Tree:
    """Question q is at most `settled[q]`, or at most the bound of one of its entries in the pool."""

    def __init__(self, problem: Problem, witnesses: Witnesses, memory: int) -> None:
        self.problem, self.brancher = problem, Brancher(problem)
        self.bounder = Bounder(problem, witnesses, self.brancher)
        self.crude = problem.crude_changes()
        everything = torch.arange(len(problem.goals), device=problem.device)
        self.pool = Pool(problem.goals.value(everything, self.crude), memory)
        self.settled = torch.full_like(witnesses.lower, -torch.inf)
        self.starved = torch.zeros_like(self.settled, dtype=torch.bool)  # lost subproblems to the memory cap
        self.work = torch.zeros_like(self.settled)
        self.bounded = 0
        self.careful = False

    def restart(self) -> None:
        self.careful = True
        self.pool = Pool(self.problem.goals.value(torch.arange(len(self.crude)), self.crude), self.pool.memory)

    def upper(self) -> Tensor:
        return self.settled.maximum(self.problem.worst(self.pool.bound, self.pool.goal))

    def _settle(self, bound: Tensor, goal: Tensor) -> None:
        self.settled = self.settled.maximum(self.problem.worst(bound, goal))

    def _drop(self, gone: Tensor) -> None:
        self._settle(self.pool.bound[gone], self.pool.goal[gone])
        self.pool.remove(gone)

    def prune(self, cutoff: Tensor) -> Tensor:
        """Drop what cannot exceed the cutoff; return how many subproblems each question has left."""
        question = self.problem.goals.question.index_select(0, self.pool.goal)
        gone = self.pool.bound <= cutoff.maximum(self.settled).index_select(0, question)
        if gone.any():
            self._drop(gone)
            question = question[~gone]
        return torch.bincount(question, minlength=len(cutoff))

    def _urgency(self, cutoff: Tensor) -> Tensor:
        """For each entry, from 0 at its question's cutoff to 1 at its question's bound."""
        question = self.problem.goals.question.index_select(0, self.pool.goal)
        span = (self.upper() - cutoff).index_select(0, question)
        return ((self.pool.bound - cutoff.index_select(0, question)) / span).nan_to_num_(1.0)

    def grow(self, cutoff: Tensor, counts: Tensor, batch: int) -> int:
        """Bound about `batch` new subproblems, for the questions that have had the least work."""
        pool, goals = self.pool, self.problem.goals
        cutoff = cutoff.maximum(self.settled)
        order = self.work.argsort()
        before = counts[order].cumsum(0) - counts[order]
        served = torch.zeros_like(self.starved).index_put_((order,), before < batch // 2)
        entries = served.index_select(0, goals.question.index_select(0, pool.goal)).nonzero()[:, 0]
        if len(entries) > batch // 2:
            urgency = self._urgency(cutoff).index_select(0, entries)
            entries = entries[urgency.topk(max(batch // 2, 1), sorted=False).indices]
        self.work.index_add_(0, goals.question[pool.goal[entries]], self.work.new_ones(len(entries)))
        fresh = entries[pool.slot[entries] < 0]
        entries = fresh if len(fresh) else entries
        nodes, keep = self._roots(entries, cutoff) if len(fresh) else self._children(entries, cutoff, batch)
        pool.remove(torch.zeros_like(pool.goal, dtype=torch.bool).index_fill_(0, entries, True))
        goal, bound = nodes.goal[keep], nodes.bound[keep]
        limit = cutoff[goals.question[goal]]
        stays = (bound > limit) & (nodes.promise[0, keep] >= 0)
        self._settle(torch.where(stays, limit, bound), goal)
        self._make_room(len(keep), cutoff)
        pool.push(nodes, keep[stays])
        self.bounded += len(nodes.goal)
        self.kept = getattr(self,"kept",0)+len(keep)
        return len(nodes.goal)

    def _make_room(self, count: int, cutoff: Tensor) -> None:
        """Give up the subproblems with the best bounds: they are the last that the search would reach."""
        pool = self.pool
        if pool.room < count:
            urgency = self._urgency(cutoff).masked_fill(pool.slot < 0, torch.inf)
            lost = urgency.topk(min(len(pool), count + pool.capacity // 8), largest=False).indices
            self.starved[self.problem.goals.question[pool.goal[lost]]] = True
            self._drop(torch.zeros_like(pool.goal, dtype=torch.bool).index_fill_(0, lost, True))

    def _roots(self, entries: Tensor, cutoff: Tensor) -> tuple[Nodes, Tensor]:
        problem, goal = self.problem, self.pool.goal[entries]
        which = problem.goals.question[goal]
        beta = problem.fast.slope.new_zeros(problem.chain.rows, 2, len(goal))
        beta[problem.chain.inputs] = ((problem.space.lower + problem.space.upper) / 2)[:, None]
        nodes = self.bounder.bound(goal, self.crude[goal], problem.box(which), beta, cutoff[which], K.passes, K.rsteps)
        return nodes, torch.arange(len(goal), device=goal.device)

    def _children(self, entries: Tensor, cutoff: Tensor, batch: int) -> tuple[Nodes, Tensor]:
        """Split subproblems. While they are few, try several splits of each and keep the best."""
        count, device = len(entries), entries.device
        tries = max(1, min(K.strong if self.careful else 1, int(batch * K.sfill) // (2 * count), 3 * self.problem.chain.rows))
        depth = min(1 if self.careful else K.multi, int(math.log2(max(1, K.mfill / self.problem.chain.rows / count))))
        if depth > 1:
            parents = self.pool.read(entries.repeat(1 << depth))
            members = torch.arange(count << depth, device=device)
            which = self.problem.goals.question[parents.goal]
            for level in range(depth):
                rank = level * (parents.promise[level] >= 0)
                self.brancher.split(parents.box, parents.choice[rank, members], which, (members // count >> level & 1).double())
            steps = round(K.steps + (K.isteps - K.steps) * float((parents.choice[:depth] < 3 * self.problem.chain.n).double().mean()))
            nodes = self.bounder.bound(parents.goal, parents.change, parents.box, parents.beta, cutoff[which], 1, steps)
            return nodes._replace(bound=nodes.bound.minimum(parents.bound)), members
        parents = self.pool.read(entries.repeat(2 * tries))
        members = torch.arange(2 * tries * count, device=device)
        rank = members // count % tries
        rank = rank * (parents.promise[rank, members] >= 0)
        choice, promise = parents.choice[rank, members], parents.promise[rank, members]
        which = self.problem.goals.question[parents.goal]
        self.brancher.split(parents.box, choice, which, (members >= tries * count).double())
        steps = round(K.steps + (K.isteps - K.steps) * float((choice < 3 * self.problem.chain.n).double().mean()))
        steps = round(steps * (1 + K.near * float((parents.bound - cutoff[which] < 0.05 * parents.bound.abs()).double().mean())))
        nodes = self.bounder.bound(parents.goal, parents.change, parents.box, parents.beta, cutoff[which], 1, steps)
        nodes = nodes._replace(bound=nodes.bound.minimum(parents.bound))
        distance = parents.bound - cutoff[which]
        gains = ((parents.bound - nodes.bound) / distance).nan_to_num_(0.0).clamp_(0, 1).view(2, -1)
        gain = gains.mean(0).lerp((gains + 1e-4).prod(0).sqrt(), K.product)
        half = tries * count
        self.brancher.learn(choice[:half], (promise / distance)[:half].nan_to_num_(0.0).clamp(max=K.pcap), gain)
        best = (gain * self.brancher.bias[choice[:half]]).view(tries, count).argmax(0) * count + members[:count]
        if K.verbose: self.log = getattr(self,'log',0) + torch.bincount(self.brancher.layer[choice[best]], minlength=2*len(self.problem.chain.stages)+2)
        keep = torch.cat([best, best + half])
        if tries > 1 and K.probe:
            # Every split that was tried holds all that matters of its parent.
            lower, upper = nodes.box.unflatten(3, (2, tries, count))
            dead = torch.where(nodes.bound <= cutoff[which], torch.inf, 0.0).view(2, tries, count)
            hull = torch.stack([(lower + dead).amin(2).amax(2), (upper - dead).amax(2).amin(2)])
            hull = hull.nan_to_num_(None, 1e100, -1e100)[:, :, :, None, None]
            polygon.intersect(nodes.box.unflatten(3, (2, tries, count)), hull)
            worst = nodes.bound.view(2, tries, count).amax(0).amin(0)
            nodes.bound.view(-1, count).clamp_(max=worst)
        return nodes, keep
