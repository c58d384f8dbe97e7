"""Choosing the questions and the starts of each hunt for witnesses."""

import torch
from torch import Tensor

from .. import capacity
from ..problem import Problem
from ..witnesses import Witnesses
from .climb import AS_GIVEN, FRESH, NEAR_OTHER, NEAR_OWN, Starts, climb


def improvement(before: Tensor, after: Tensor) -> float:
    """The sum of the relative changes, each at most 1. Those below a fifth of a per cent do not count."""
    shares = ((after - before).abs() / after.abs().maximum(before.abs())).nan_to_num(0.0).clamp(max=1)
    return float(shares[shares > 0.002].sum())


class Hunter:
    """`hunts` counts each question's hunts, and `work` their dual steps' worth of time."""

    def __init__(self, problem: Problem, witnesses: Witnesses) -> None:
        self.problem, self.witnesses = problem, witnesses
        self.hunts, self.work, self._seed = torch.zeros_like(witnesses.lower), 0.0, 0
        self._generator = torch.Generator(problem.device).manual_seed(0)
        self.room = 2 * capacity.batch_size(
            problem.chain, problem.workers, problem.tuning, problem.region.cuts.count
        )

    def hunt(self, wanted: Tensor, states: Tensor) -> float:
        """For those of the wanted questions that have had the fewest hunts. Returns how much it gained.

        Hunts start small, so that an easy question does not wait for them. `states` are those of the pool.
        """
        tuning, waiting = self.problem.tuning, int(wanted.sum())
        rounds = min(int(self.hunts[wanted].min()), 10)
        steps = int(
            min(tuning.first_steps * 1.5**rounds, tuning.most_steps)
            * max(1, self.problem.chain.n / tuning.hunt.many_inputs)
        )
        count = max(1, min(waiting, self.room // max(4, min(int(tuning.starts), 4 * self.room // waiting))))
        which = self.hunts.masked_fill(~wanted, torch.inf).topk(count, largest=False).indices
        before = self.witnesses.lower[which]
        self._climb(which.repeat(min(int(tuning.starts) << rounds, self.room // count)), steps, states)
        self.hunts[which] += 1
        return improvement(before, self.witnesses.lower[which])

    def _climb(self, question: Tensor, steps: int, states: Tensor) -> None:
        problem, known, shares = self.problem, self.witnesses, self.problem.tuning.hunt
        goals, region = problem.goals, problem.witness_region
        lot, other, pick = torch.rand(
            3, len(question), generator=self._generator, device=problem.device, dtype=torch.float64
        )
        own, led = lot < shares.own, (lot > 1 - shares.led) & (known.lead[question] > 0)
        place = known.place[torch.where(own, question, (other * len(known.place)).long())]
        kind = torch.where(own, NEAR_OWN, torch.where(lot < shares.own + shares.borrowed, NEAR_OTHER, FRESH))
        kind = torch.where(led, AS_GIVEN, kind.masked_fill(place == 0, FRESH))
        goal = torch.where(
            kind == NEAR_OWN,
            known.goal[question],
            goals.first[question] + (pick * goals.counts[question]).long(),
        )
        goal = torch.where(led, known.lead_goal[question], goal)
        pairs = torch.where(
            led[:, None, None], states[known.lead[question], :, : region.n], known.pairs[place]
        )
        if region.cuts.used:  # a random point of the box is far from a thin region, and its shadow central
            drawn = (kind == FRESH) & (pick * 1000 % 1 < 0.7)
            points = problem.samples[(other * len(problem.samples)).long()]
            pairs, kind = (
                pairs.where(~drawn[:, None, None], points[:, None]),
                kind.masked_fill(drawn, NEAR_OTHER),
            )
            steps *= 2
        self._seed, steps = (
            self._seed + 1,
            min(steps, capacity.steps_per_call(problem.chain, problem.workers, len(goal))),
        )
        starts = Starts(
            goal, kind, pairs, lot.new_empty(len(goal), 2, 1), self._seed, steps, 2 * steps * region.discrete
        )
        climb(problem.workers, len(goal), problem.fast, problem.spreads, region, goals, starts, shares)
        self.work += len(goal) * (steps + starts.moves / 2) * 0.6
        value, reached = starts.found[:, :, 0].T
        known.offer(value, reached, goal, pairs)
