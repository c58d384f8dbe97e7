"""Sharing the time between the tree and the hunt for witnesses until every question is answered."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from ..question import Answer, Status, Stop
from . import exhaustive
from .ascent import Ascent
from .knobs import K
from .problem import Problem
from .tree import Tree
from .witnesses import Witnesses

Progress = Callable[[int, int], None]
"""Called with the number of finished questions and their total. It may raise StopIteration to stop."""

MEMORY = 800 << 20


class Search:
    """`offset` is added to every value before it is compared with the tolerances."""

    def __init__(self, problem: Problem, stop: Stop, offset: float = 0.0) -> None:
        self.problem, self.stop, self.offset = problem, stop, offset
        self.witnesses = Witnesses(problem)
        self.ascent = Ascent(problem, self.witnesses)
        self.tree = Tree(problem, self.witnesses, MEMORY)
        self.ceiling = torch.full_like(self.witnesses.lower, torch.inf).masked_fill(problem.still, 0)
        self.hunts = torch.zeros_like(self.witnesses.lower)
        self.batch = max(8, K.elements // problem.chain.rows)
        self.due, self.patience = 0.0, K.w_pat

    def resume(self, known: list[Answer]) -> None:
        pairs = torch.stack([answer.witness.T for answer in known], 2).to(self.problem.root)
        self.witnesses.adopt(pairs)
        self.ceiling = self.ceiling.minimum(self.ceiling.new_tensor([answer.upper for answer in known]))

    def cutoff(self) -> Tensor:
        """For each question, the bound at which a subproblem needs no more work."""
        stop, lower = self.stop, self.witnesses.lower
        best = lower.maximum(self.witnesses.reached)
        # A little short of the tolerance, so that the caller's own allowances still fit into it.
        enough = best + 0.995 * (stop.rtol * (best + self.offset).abs() + stop.atol)
        for threshold, applies in ((stop.prove, lower < torch.inf), (stop.refute, lower + self.offset > stop.prove)):
            # Once `prove` is out of reach, all that is left to learn is whether `refute` is.
            if math.isfinite(threshold):
                level = threshold - self.offset - 1e-12 * (abs(threshold) + abs(self.offset))
                enough = torch.where(applies, enough.clamp(min=level), enough)
        done = (lower + self.offset > stop.refute) | (self.ceiling <= enough)
        return (enough - self.problem.charge * 1.001).masked_fill(done, torch.inf)

    def hunt(self, wanted: Tensor) -> None:
        """Look for better witnesses for some of the wanted questions, those that have had the fewest hunts."""
        rounds = int(self.hunts[wanted].min())
        # Hunts start small, so that an easy question does not wait for them.
        starts, steps = int(K.w_starts * K.w_grow ** min(rounds, 10)), int(min(K.w_first * K.w_sgrow ** min(rounds, 10), K.w_steps))
        room = int(K.w_batch * self.batch)
        count = max(1, min(int(wanted.sum()), room // min(starts, 32)))
        which = self.hunts.masked_fill(~wanted, torch.inf).topk(count, largest=False).indices
        self.hunts[which] += 1
        before = self.witnesses.lower[which]
        self.ascent.hunt(which, min(starts, room // count), steps)
        gained = self.witnesses.lower[which] - before > 0.002 * before.abs()
        self.patience = K.w_pat if gained.any() else min(self.patience * K.w_patgrow, K.w_patmax)

    def run(self, progress: Progress | None = None) -> list[Answer]:
        if exhaustive.worthwhile(self.problem, self.stop.remaining()):
            self.ceiling = self.ceiling.minimum(exhaustive.enumerate_all(self.problem, self.witnesses))
            return self.answers(Status.LOOSE)
        while True:
            cutoff = self.cutoff()
            counts = self.tree.prune(cutoff)
            try:
                if progress:
                    progress(int((counts == 0).sum()), len(counts))
            except StopIteration:
                return self.answers(Status.INTERRUPTED, counts)
            start = time.monotonic()
            if not len(self.tree.pool) or start > self.stop.deadline:
                return self.answers(Status.TIMEOUT, counts)
            if not self.tree.careful and len(self.tree.pool) > K.restart * self.batch:
                self.ceiling = self.ceiling.minimum(self.tree.upper() + self.problem.charge)
                if K.restart: self.tree.restart()
                self.tree.careful = True
            elif start >= self.due:
                self.hunt(counts > 0)
                now = time.monotonic()
                self.due = now + (now - start) * self.patience
            else:
                self.tree.grow(cutoff, counts, self.batch)

    def answers(self, unfinished: Status, counts: Tensor | None = None) -> list[Answer]:
        upper = self.tree.upper()
        upper = (upper + self.problem.charge).nextafter(upper.new_tensor(torch.inf)).minimum(self.ceiling)
        pairs = self.witnesses.pair.permute(2, 1, 0).cpu()
        left = [1] * len(upper) if counts is None else counts.tolist()
        answers = []
        for q, (low, high) in enumerate(zip(self.witnesses.lower.tolist(), upper.tolist(), strict=True)):
            if not low <= high:
                raise AssertionError(f"a witness of {low} beats a bound of {high}; please report this")
            reason = unfinished if left[q] else Status.MEMORY if self.tree.starved[q] else Status.LOOSE
            answers.append(Answer(low, high, pairs[q], self.stop.status(low + self.offset, high + self.offset, reason)))
        return answers
