"""The best pair known for each question."""

import time

import torch
from torch import Tensor

from ..network import UNIT, Network
from .problem import Problem

LEADS = 4


def output_changes(network: Network, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """f(x) − f(x') for pairs (batch, 2, n), and a bound on its error that also covers a weighted sum."""
    lower, upper = network.output_interval(pairs, pairs)
    values, error = (lower + upper) / 2, (upper - lower) / 2
    error = error + 2 * UNIT * (network.n_outputs + 4) * (values.abs() + error)
    same = (pairs[:, 0] == pairs[:, 1]).all(1, keepdim=True)
    return (values[:, 0] - values[:, 1]).masked_fill_(same, 0), error.sum(1).masked_fill_(same, 0)


def proved_change(network: Network, pairs: Tensor, rows: Tensor) -> Tensor:
    """A lower bound in exact arithmetic on rows·(f(x) − f(x')), with a row for each pair."""
    change, error = output_changes(network, pairs)
    return (rows * change).sum(1) - (rows.abs() * error).sum(1)


class Witnesses:
    """`lower[q]` is proved, and the question's best pair reaches it for `goal[q]`.

    Methods take pairs as (n, 2, batch). With thousands of inputs the stored pairs are large, so their
    memory is touched only once a question has one.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, count, n = problem, len(problem.questions), problem.chain.n
        filled = problem.space.filled > 0
        self.lower = torch.zeros_like(problem.charge).masked_fill_(filled, -torch.inf)
        self.reached = self.lower.clone()  # no bound on the question can fall below this
        self.goal = problem.goals.first.clone()
        self._signed = filled.new_tensor([question.signed for question in problem.questions])
        self._found = torch.zeros_like(filled)
        with torch.inference_mode(False):  # These leave the search.
            self._same, self._pairs = problem.samples[0].repeat(2, 1), self.lower.new_empty(count, 2, n)
        self._leads = problem.fast.slope.new_empty(count, LEADS, 2, n)
        self._lead_goal, self.lead_count = self.goal.new_zeros(count, LEADS), torch.zeros_like(self.goal)
        if len(goal := self.goal[filled]):
            self.record(self._same.T[:, :, None].expand(-1, -1, len(goal)), goal)
            self.lower = torch.where(self._signed, self.lower, self.lower.clamp(min=0))

    def best(self, which: Tensor) -> Tensor:
        return torch.where(self._found[which, None, None], self._pairs[which], self._same).permute(2, 1, 0)

    def lead(self, which: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        """A pair and its goal; meaningless where place is not below `lead_count`."""
        return self._leads[which, place].permute(2, 1, 0).double(), self._lead_goal[which, place]

    def results(self) -> list[Tensor]:
        pairs, same = self._pairs.cpu(), self._same.cpu()
        return [pairs[q] if found else same for q, found in enumerate(self._found.tolist())]

    def snap(self, pairs: Tensor, goal: Tensor) -> Tensor:
        problem = self.problem
        return problem.witness_space.snap(pairs, problem.goals.question[goal], problem.network.dtype)

    def estimate(self, pairs: Tensor, goal: Tensor) -> Tensor:
        """The goals' values in the working precision."""
        fast, goals = self.problem.fast, self.problem.goals
        logits = fast.network.logits(pairs.to(fast.slope.dtype).flatten(1).T)
        if goals.head:
            logits = logits.double()
            if not goals.exact:
                reached = goals.reached(goal, logits.T.unflatten(1, (2, -1))).nan_to_num(0.0)
                self.reached = self.reached.maximum(self.problem.worst(reached, goal))
            logits = goals.head(logits)
        first, second = logits.chunk(2)
        return ((first - second).T * goals.output_row(goal)).sum(0).nan_to_num_(-torch.inf)

    def offer(self, pairs: Tensor, goal: Tensor) -> Tensor:
        """Try pairs that may lie off the domain; return their estimated values."""
        pairs, question = self.snap(pairs, goal), self.problem.goals.question[goal]
        value = self.estimate(pairs, goal)
        better = value > (self.lower + 1e-7 * self.lower.abs().clamp(max=1e300))[question]
        if better.any():
            best = self._winners(value, goal)
            best = best[better[best]]
            self.record(pairs[:, :, best], goal[best])
        return value

    def follow(self, pairs: Tensor, goal: Tensor) -> None:
        """Offer the maximisers of some relaxations, and keep the best as starts for the next hunt."""
        problem = self.problem
        if problem.coarse:
            wider = problem.space.snap(pairs, problem.goals.question[goal], torch.float64)
            self.reached = self.reached.maximum(problem.worst(self.estimate(wider, goal), goal))
        best = self._winners(self.offer(pairs, goal), goal)
        question = self.problem.goals.question[goal[best]]
        place = self.lead_count[question] % LEADS
        self._leads[question, place] = pairs[:, :, best].permute(2, 1, 0)
        self._lead_goal[question, place] = goal[best]
        self.lead_count[question] += 1

    def adopt(self, pairs: list[Tensor]) -> None:
        """Try one pair (2, n) for each question, in both orders and for all of its goals."""
        goals = self.problem.goals
        for goal in torch.arange(len(goals), device=self.problem.device).split(256):
            if time.monotonic() > self.problem.deadline:
                return
            batch = torch.stack([pairs[q].T for q in goals.question[goal].tolist()], 2).to(self.lower)
            self.offer(torch.cat([batch, batch.flip(1)], 2), goal.repeat(2))

    def record(self, pairs: Tensor, goal: Tensor) -> None:
        """Keep each pair, at most one for a question, that is proved to beat the best so far."""
        problem, goals = self.problem, self.problem.goals
        pairs, question = self.snap(pairs, goal).permute(2, 1, 0), goals.question[goal]
        # A pair found for one goal may do more for another goal of its question.
        change, error = output_changes(problem.network, pairs)
        change, error = change @ goals.output_rows.T, error @ goals.output_rows.abs().T
        values = torch.where(self._signed[question, None], change, change.abs()) - error
        place = (
            torch.arange(len(goals.output_rows), device=goal.device)
            - goals.objective[goals.first[question], None]
        )
        own = (place >= 0) & (place < goals.counts[question, None])
        value = values.masked_fill_(~own, -torch.inf).amax(1)
        goal = (
            goals.first[question]
            + place.gather(1, change.masked_fill_(~own, -torch.inf).argmax(1, True))[:, 0]
        )
        better = value > self.lower[question]
        question = question[better]
        self.lower[question], self.goal[question] = value[better], goal[better]
        self._pairs[question], self._found[question] = pairs[better], True

    def _winners(self, value: Tensor, goal: Tensor) -> Tensor:
        """The position of each question's best value."""
        question = self.problem.goals.question[goal]
        tied = (value == self.problem.worst(value, goal)[question]).nonzero()[:, 0]
        best = torch.full_like(self.goal, -1).scatter_reduce_(0, question[tied], tied, "amax")
        return best[best >= 0]
