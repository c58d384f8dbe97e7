"""Sharing the work between the tree and the hunt for witnesses until every question is answered.

The schedule counts work, not seconds, so a search that ends before its deadline is repeatable.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..question import Answer, Status, Stop
from . import budget
from .ascent import Ascent
from .problem import Problem
from .tree import Tree
from .witnesses import Witnesses

Progress = Callable[[int, int], None]
"""Called with the number of finished questions and their total. In one process, it may raise
StopIteration to stop the search."""

STARTS, FIRST_STEPS, MOST_STEPS = 32, 12, 80
PATIENCE, MOST_PATIENCE = 2.0, 40.0
"""The tree's work for each unit of hunting: after a hunt that gained, and after many that did not."""


class Search:
    """`offset` is added to every value before it is compared with the tolerances."""

    def __init__(self, problem: Problem, stop: Stop, offset: float = 0.0) -> None:
        self.problem, self.stop, self.offset = problem, stop, offset
        self.batch = budget.batch_size(problem.chain)
        self.witnesses = Witnesses(problem)
        self.ascent = Ascent(problem, self.witnesses)
        self.tree = Tree(problem, self.witnesses, self.batch)
        self.ceiling = torch.full_like(self.witnesses.lower, torch.inf).masked_fill(problem.still, 0)
        self.hunts = torch.zeros_like(self.witnesses.lower)
        self.patience = PATIENCE
        self.stops = [stop.of(question) for question in problem.questions]
        self.levels = self.hunts.new_tensor([(own.atol, own.prove, own.refute) for own in self.stops]).T

    def resume(self, known: list[Answer]) -> None:
        self.witnesses.adopt([answer.witness for answer in known])
        self.ceiling = self.ceiling.minimum(self.ceiling.new_tensor([answer.upper for answer in known]))

    def cutoff(self) -> Tensor:
        """For each question, the bound at which a subproblem needs no more work."""
        stop, offset, lower = self.stop, self.offset, self.witnesses.lower
        best = lower.maximum(self.witnesses.reached)
        # A little short of the tolerance, so that rounding cannot undo it.
        enough = best + 0.995 * (stop.rtol * (best + offset).abs() + self.levels[0])
        levels = self.levels[1:]
        prove, refute = levels - offset - 1e-12 * (levels.abs().nan_to_num(posinf=0.0) + abs(offset))
        enough.clamp_(min=prove)
        # Once `prove` is out of reach, all that is left to learn is whether `refute` is.
        enough = torch.where((lower > prove) & refute.isfinite(), enough.clamp(min=refute), enough)
        least = best + self.problem.floor
        done = (lower + offset > self.levels[2]) | (self.ceiling <= enough)
        return (enough - self.problem.charge * 1.001).maximum(least).masked_fill(done, torch.inf)

    def hunt(self, wanted: Tensor) -> float:
        """Look for better witnesses for those of the wanted questions that have had the fewest hunts.

        Returns how many batches the tree should get before the next hunt.
        """
        waiting, room = int(wanted.sum()), max(2 * self.batch, min(256, 8 * self.batch))
        # Hunts start small, so that an easy question does not wait for them.
        rounds = min(int(self.hunts[wanted].min()), 10)
        starts, steps = STARTS << rounds, min(int(FIRST_STEPS * 1.5**rounds), MOST_STEPS)
        count = max(1, min(waiting, room // max(4, min(STARTS, 4 * room // waiting))))
        which = self.hunts.masked_fill(~wanted, torch.inf).topk(count, largest=False).indices
        before, starts = self.witnesses.lower[which], min(starts, room // count)
        self.ascent.hunt(which, starts, steps)
        self.hunts[which] += 1
        gained = (self.witnesses.lower[which] - before > 0.002 * before.abs()).any()
        self.patience = PATIENCE if gained else min(2 * self.patience, MOST_PATIENCE)
        if (self.hunts[wanted] == 0).any():  # Every question gets a first witness before the tree's turn.
            return 0
        size = 0.5 + count * starts / (2 * self.batch)
        return self.patience * steps * (1 + self.problem.space.discrete) / 80 * size

    def run(self, progress: Progress | None = None) -> list[Answer]:
        wait = 0.0
        while True:
            cutoff = self.cutoff()
            counts = self.tree.prune(cutoff)
            try:
                if progress:
                    progress(int((counts == 0).sum()), len(counts))
            except StopIteration:
                return self.answers(Status.INTERRUPTED, counts)
            if not len(self.tree.pool) or self.stop.budget.spent:
                return self.answers(Status.TIMEOUT, counts)
            if wait <= 0:
                wait = self.hunt(counts > 0)
            else:
                wait -= self.tree.grow(cutoff, counts)

    def answers(self, unfinished: Status, counts: Tensor) -> list[Answer]:
        """`unfinished` is the status of a question that is not closed and has subproblems left."""
        upper = self.tree.upper() + self.problem.charge
        upper = upper.nextafter(upper.new_tensor(torch.inf))
        ceiling = self.ceiling.tolist()
        pairs, starved = self.witnesses.results(), self.tree.starved.tolist()
        left = counts.tolist()
        answers = []
        for q, (low, high) in enumerate(zip(self.witnesses.lower.tolist(), upper.tolist(), strict=True)):
            if not low <= high:
                raise AssertionError(f"a witness of {low} beats a bound of {high}; please report this")
            high = min(high, ceiling[q])
            reason = unfinished if left[q] else Status.MEMORY if starved[q] else Status.LOOSE
            answers.append(
                Answer(
                    low, high, pairs[q], self.stops[q].status(low + self.offset, high + self.offset, reason)
                )
            )
        return answers
