"""Sharing the work between the tree and the hunt for witnesses until every question is answered.

The schedule counts work, not seconds, so a search that ends before its deadline is repeatable.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..question import Answer, Status, Stop
from . import capacity
from .guess.hunt import Hunter, improvement
from .problem import Problem
from .slope_bound import slope_changes
from .tree import Tree
from .witnesses import Witnesses

Progress = Callable[[int, int], None]
"""Called with the number of finished questions and their total. In one process, it may raise
StopIteration to stop the search."""


class Search:
    """`offset` is added to every value before it is compared with the tolerances."""

    def __init__(self, problem: Problem, stop: Stop, offset: float = 0.0) -> None:
        self.problem, self.stop, self.offset = problem, stop, offset
        self.witnesses = Witnesses(problem)
        self.hunter, self.tree = Hunter(problem, self.witnesses), Tree(problem, self.witnesses)
        self.ceiling = torch.full_like(self.witnesses.lower, torch.inf).masked_fill(problem.still, 0)
        self._patience, self._next_hunt = problem.tuning.patience, 0.0
        self._last_upper, self._last_work = self.ceiling, 0.0
        self.stops = [stop.of(question) for question in problem.questions]
        self.levels = self.ceiling.new_tensor([(own.atol, own.prove, own.refute) for own in self.stops]).T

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

    def hunt(self, wanted: Tensor) -> None:
        """Look for better witnesses, and set how long the tree goes on before the next hunt."""
        tuning, hunter, work = self.problem.tuning, self.hunter, self.tree.expander.work
        before, gain = hunter.work, hunter.hunt(wanted, self.tree.pool.store.state)
        if not gain:
            self._patience = min(2 * max(self._patience, 0.5), tuning.most_patience)
        elif work > self._last_work:
            # Whichever has lately narrowed the intervals faster gets more of the time.
            upper = self.tree.upper()
            rates = (
                improvement(self._last_upper, upper) / (work - self._last_work),
                gain / (hunter.work - before),
            )
            self._patience = min(max(rates[0] / rates[1], tuning.least_patience), tuning.patience)
            self._last_upper, self._last_work = upper, work
        if hunter.hunts[wanted].min() > 0:  # Every question gets a first witness before the tree's turn.
            self._next_hunt = self._next_hunt + self._patience * (hunter.work - before)

    def bound_by_slopes(self) -> None:
        tree, goals = self.tree, self.problem.goals
        worthwhile = tree.ceiling > self.cutoff()[goals.question]
        changes = slope_changes(self.problem, worthwhile, self.stop.budget.share(0.4))
        tree.ceiling = tree.ceiling.fmin(goals.squash(slice(None)).value(changes))

    def run(self, progress: Progress | None = None) -> list[Answer]:
        self.bound_by_slopes()
        self._last_upper, shortest = self.tree.upper(), capacity.shortest_round(self.problem.chain)
        while True:
            cutoff = self.cutoff()
            counts = self.tree.prune(cutoff)
            try:
                if progress:
                    progress(int((counts == 0).sum()), len(counts))
            except StopIteration:
                return self.answers(Status.INTERRUPTED, counts)
            if not len(self.tree.pool) or self.stop.budget.remaining() <= shortest:
                return self.answers(
                    Status.INTERRUPTED if self.stop.budget.interrupted else Status.TIMEOUT, counts
                )
            hunting = self.tree.expander.work >= self._next_hunt and self.hunter.room > 1
            try:
                if hunting:
                    self.hunt(counts > 0)
                else:
                    self.tree.grow(cutoff, counts)
            except torch.OutOfMemoryError:
                if hunting:
                    self.hunter.room //= 2
                else:
                    self.tree.shrink()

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
