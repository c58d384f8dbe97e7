"""The best pair known for each question. A pair counts once it lies in the region and its value is proved."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..activations import UNIT, Pair
from ..domain import Domain
from ..lanes import Workers, kernel, record, rows, table
from ..network import Network
from . import capacity
from .guess.settle import settle
from .problem import Problem
from .region import Pairs, Region

if TYPE_CHECKING:
    from .expand import Children


def output_changes(network: Network, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """f(x) − f(x') for pairs (batch, 2, n), and a bound on its error that also covers a weighted sum."""
    lower, upper = network.output_interval(pairs, pairs)
    values, error = (lower + upper) / 2, (upper - lower) / 2
    error = error + 2 * UNIT * (network.n_outputs + 4) * (values.abs() + error)
    same = (pairs[:, 0] == pairs[:, 1]).all(1, keepdim=True)
    return (values[:, 0] - values[:, 1]).masked_fill_(same, 0), error.sum(1).masked_fill_(same, 0)


def proved_change(network: Network, pairs: Tensor, outputs: Tensor) -> Tensor:
    """A lower bound in exact arithmetic on row·(f(x) − f(x')), with a row of outputs for each pair."""
    change, error = output_changes(network, pairs)
    return (outputs * change).sum(1) - (outputs.abs() * error).sum(1)


@kernel
def _project(member: Tensor, region: Region, question: Tensor, pairing: Tensor, pairs: Tensor) -> None:
    point, stored = table(Pair, region.n), record(Pair, pairs, member)
    for i in rows(slice(0, region.n)):
        point[i] = stored[i]
    settle(Pairs(region, question[member], pairing[member]), point)
    for i in rows(slice(0, region.n)):
        stored[i] = point[i]


def snapped(
    workers: Workers,
    domain: Domain,
    region: Region,
    question: Tensor,
    pairing: Tensor,
    pairs: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Pairs near these (batch, 2, n) that dtype holds exactly, and whether their questions allow them.

    On a box they always do. `region` is that of `domain`, which is rounded inward.
    """

    def moved(region: Region, pairing: Tensor) -> tuple[Tensor, Tensor]:
        found = pairs.to(torch.float64, copy=True)
        _project(workers, len(found), region, question, pairing, found)
        found = region.cast(found, question, dtype)
        if domain.is_box:
            return found, torch.ones_like(question, dtype=torch.bool)
        first, second = domain.contains(found).to(found.device).T
        return found, first & (second | (region.filled[question] > 0))

    # A pair that is inside already stays, whichever parts it lies in and however near their edges.
    found, inside = moved(region.uncut, torch.zeros_like(pairing))
    if inside.all():
        return found, inside
    settled, now_inside = moved(region, pairing)
    return found.where(inside[:, None, None], settled), inside | now_inside


class Witnesses:
    """`lower[q]` is proved, and pairs[place[q]] reaches it for `goal[q]`.

    With thousands of inputs the pairs are large, so questions share one until they have a better one.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, goals = problem, problem.goals
        filled = problem.region.filled > 0
        self.lower = torch.zeros_like(problem.charge).masked_fill_(filled, -torch.inf)
        self.reached = self.lower.clone()  # no bound on the question can fall below this
        self.goal, self.place, self._used = goals.first.clone(), torch.zeros_like(goals.first), 1
        self.lead, self.lead_goal = torch.zeros_like(self.goal), self.goal.clone()  # a slot of the pool
        self._estimate = self.lower.clone()  # the best that has been tried
        self._signed = filled.new_tensor([question.signed for question in problem.questions])
        own = (filled | (problem.region.box_of > 0)).nonzero()[:, 0]  # the shared pair is not one of theirs
        affordable = capacity.witness_bytes(problem.device) // (16 * problem.chain.n)
        with torch.inference_mode(False):  # These leave the search.
            self.pairs = self.lower.new_empty(
                1 + len(own) + min(len(filled) - len(own), affordable), 2, problem.chain.n
            )
        self.pairs[0] = problem.samples[0]
        if len(own):
            self.lower[own] = -torch.inf
            self.record(self.pairs[:1].expand(len(own), -1, -1), self.goal[own])
            self.lower = torch.where(self._signed & filled, self.lower, self.lower.clamp(min=0))

    def results(self) -> list[Tensor]:
        pairs = self.pairs[: self._used].cpu().unbind(0)
        return [pairs[place] for place in self.place.tolist()]

    def _winners(self, value: Tensor, goal: Tensor, least: Tensor) -> Tensor:
        """The position of each question's best value, if it is above least."""
        question, best = self.problem.goals.question[goal], self.problem.goals.worst(value, goal)
        tied = ((value == best[question]) & (value > least[question])).nonzero()[:, 0]
        first = torch.full_like(self.goal, -1).scatter_reduce_(0, question[tied], tied, "amax")
        return first[first >= 0]

    def offer(
        self, value: Tensor, reached: Tensor, goal: Tensor, pairs: Tensor, slot: Tensor | None = None
    ) -> None:
        """Try pairs, or pairs[slot], whose values are about known. Those may go on beyond the inputs."""
        problem, goals = self.problem, self.problem.goals
        if problem.coarse or not goals.exact:
            self.reached = self.reached.maximum(goals.worst(reached.nan_to_num(0.0), goal))
        least = self._estimate + 1e-6 * self._estimate.abs().clamp(max=1e300)
        if not (value > least[goals.question[goal]]).any():
            return
        best = self._winners(value, goal, least)
        self.record(pairs[best if slot is None else slot[best], :, : problem.chain.n], goal[best])
        # A pair that fell short of its estimate, or outside the region, must not bar lesser ones.
        question = goals.question[goal[best]]
        self._estimate[question] = value[best].minimum(self.lower[question] + 1e-4 * value[best].abs())

    def follow(self, children: "Children", states: Tensor) -> None:
        """Offer the maximisers of some relaxations, and remember one as a start for the next hunt."""
        _, goal, slot, findings, _ = children
        question = self.problem.goals.question[goal]
        self.lead[question], self.lead_goal[question] = slot, goal
        self.offer(findings.value, findings.reached, goal, states, slot)

    def adopt(self, pairs: list[Tensor]) -> None:
        """Try one pair (2, n) for each question, in both orders."""
        for first in range(0, len(pairs), 256):
            if self.problem.budget.spent:
                return
            batch = torch.stack(pairs[first : first + 256]).to(self.lower)
            for ordered in batch, batch.flip(1):
                self.record(ordered, self.problem.goals.first[first : first + 256])

    def record(self, pairs: Tensor, goal: Tensor) -> None:
        """Keep each pair, at most one for a question, that is proved to beat the best so far."""
        problem, goals = self.problem, self.problem.goals
        question = goals.question[goal]
        region, dtype = problem.witness_region, problem.network.dtype
        pairs, inside = snapped(
            problem.workers, problem.inner, region, question, goals.pairing[goal], pairs, dtype
        )
        self._estimate[question[~inside]] = self.lower[question[~inside]]
        # A pair found for one goal may do more for another goal of its question.
        own = torch.arange(int(goals.counts[question].max()), device=goal.device).minimum(
            goals.counts[question, None] - 1
        )
        own += goals.first[question, None]
        change, error = output_changes(problem.network, pairs)
        change, error = (
            (outputs @ values.T).T.gather(1, goals.output[goals.objective[own]])
            for values, outputs in ((change, goals.output_rows), (error, goals.output_rows.abs()))
        )
        value = (torch.where(self._signed[question, None], change, change.abs()) - error).amax(1)
        change.masked_fill_(goals.pairing[own] != goals.pairing[goal, None], -torch.inf)
        better, new = inside & (value > self.lower[question]), self.place[question] == 0
        place = torch.where(new, self._used - 1 + (better & new).cumsum(0), self.place[question])
        better = (better & (place < len(self.pairs))).nonzero()[:, 0]
        question, self._used = question[better], self._used + int(new[better].sum())
        self.lower[question], self.goal[question] = value[better], own[better, change[better].argmax(1)]
        self.place[question], self.pairs[place[better]] = place[better], pairs[better]
