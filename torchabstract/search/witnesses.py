"""The best pair known for each question."""

import torch
from torch import Tensor

from ..network import UNIT, Network
from .problem import Problem

LEADS = 4


def proved_change(network: Network, pairs: Tensor, rows: Tensor) -> Tensor:
    """A lower bound in exact arithmetic on rows·(f(x) − f(x')), for pairs (batch, 2, n) and rows (batch, m)."""
    lower, upper = network.output_interval(pairs, pairs)
    values, error = (lower + upper) / 2, (upper - lower) / 2
    error = error + 2 * UNIT * (rows.shape[1] + 4) * (values.abs() + error)
    change = (rows * (values[:, 0] - values[:, 1])).sum(1) - (rows.abs() * error.sum(1)).sum(1)
    return torch.where((pairs[:, 0] == pairs[:, 1]).all(1), 0.0, change)


class Witnesses:
    """`lower[q]` is proved, and `pair[:, :, q]` reaches it for `goal[q]`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        count = len(problem.questions)
        self.lower = problem.root.new_full((count,), -torch.inf)
        self.reached = self.lower.clone()  # no bound on the question can fall below this
        self.pair = problem.root.new_zeros(problem.chain.n, 2, count)
        self.goal = problem.goals.first.clone()
        self._seen = self.lower.clone()
        self.leads = problem.fast.slope.new_zeros(problem.chain.n, 2, count, LEADS)
        self.lead_goal = self.goal[:, None].repeat(1, LEADS)
        self.lead_count = torch.zeros_like(self.goal)
        same = problem.samples[0, :, None, None].expand(-1, 2, count)
        self.record(same, problem.goals.first)
        signed = self.lower.new_tensor([question.signed for question in problem.questions]) > 0
        self.lower = torch.where(signed, self.lower, self.lower.clamp(min=0))

    def snap(self, pairs: Tensor, goal: Tensor) -> Tensor:
        problem = self.problem
        return problem.witness_space.snap(pairs, problem.goals.question[goal], problem.network.dtype)

    def estimate(self, pairs: Tensor, goal: Tensor) -> Tensor:
        """The goals' values at pairs (n, 2, batch), in the working precision."""
        fast, goals = self.problem.fast, self.problem.goals
        logits = fast.network.logits(pairs.to(fast.slope.dtype).flatten(1).T)
        if head := fast.network.head:
            reached = goals.reached(goal, logits.T.unflatten(1, (2, -1)).double()).nan_to_num(0.0)
            self.reached = self.reached.maximum(self.problem.worst(reached, goal))
            logits = head(logits)
        first, second = logits.chunk(2)
        return ((first - second).T * goals.output_row(goal)).sum(0).nan_to_num_(-torch.inf)

    def offer(self, pairs: Tensor, goal: Tensor) -> Tensor:
        """Try pairs (n, 2, batch) that may lie off the domain; return their estimated values."""
        pairs = self.snap(pairs, goal)
        value = self.estimate(pairs, goal)
        question = self.problem.goals.question[goal]
        better = value > self._seen[question]
        if better.any():
            best = self._winners(value, goal)
            best = best[better[best]]
            self._seen[question[best]] = value[best]
            self.record(pairs[:, :, best], goal[best])
        return value

    def _winners(self, value: Tensor, goal: Tensor) -> Tensor:
        """The position of each question's best value."""
        question = self.problem.goals.question[goal]
        tied = (value == self.problem.worst(value, goal)[question]).nonzero()[:, 0]
        best = torch.full_like(self.goal, -1).scatter_reduce_(0, question[tied], tied, "amax")
        return best[best >= 0]

    def follow(self, pairs: Tensor, goal: Tensor) -> None:
        """Offer the maximisers of some relaxations, and keep the best of them as starts for the next hunt."""
        best = self._winners(self.offer(pairs, goal), goal)
        question = self.problem.goals.question[goal[best]]
        place = self.lead_count[question] % LEADS
        self.leads[:, :, question, place], self.lead_goal[question, place] = pairs[:, :, best], goal[best]
        self.lead_count[question] += 1

    def adopt(self, pairs: Tensor) -> None:
        """Try one pair for each question, in both orders and for all of its goals."""
        goals = self.problem.goals
        for goal in torch.arange(len(goals), device=pairs.device).split(1024):
            for ordered in (pairs, pairs.flip(1)):
                self.offer(ordered[:, :, goals.question[goal]], goal)

    def record(self, pairs: Tensor, goal: Tensor, row: Tensor | None = None) -> None:
        """Keep each pair, at most one for a question, that is proved to beat the best so far."""
        problem = self.problem
        pairs, question = self.snap(pairs, goal), problem.goals.question[goal]
        row = problem.goals.output_row(goal) if row is None else row
        value = proved_change(problem.network, pairs.permute(2, 1, 0), row.T)
        better = value > self.lower[question]
        question = question[better]
        self.lower[question], self.goal[question] = value[better], goal[better]
        self.pair[:, :, question] = pairs[:, :, better]
