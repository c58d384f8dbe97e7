"""Bounding one batch of subproblems."""

import torch
from torch import Tensor

from . import polygon
from .branch import Brancher, farness
from .multipliers import Solution, optimize
from .pool import Nodes
from .problem import Problem
from .propagate import Propagation, propagate
from .relaxation import Relaxation
from .witnesses import Witnesses

WORTHWHILE = 0.024
"""Back-substitution runs on every batch while it narrows the ranges by this share, else less often."""


class Bounder:
    def __init__(self, problem: Problem, witnesses: Witnesses, brancher: Brancher) -> None:
        self.problem, self.witnesses, self.brancher = problem, witnesses, brancher
        self._credit, self._narrowed = 0.0, WORTHWHILE

    def _propagate(self, box: Tensor, which: Tensor, *, root: bool) -> Propagation:
        problem, layers = self.problem, 0
        self._credit += 0 if root else self._narrowed / WORTHWHILE + 0.05
        if self._credit >= 1:
            layers = len(problem.chain.stages) - (not problem.goals.anchored)
        found = propagate(
            problem.chain, problem.space, box, which, substitute=layers, deadline=problem.deadline
        )
        if layers:
            self._credit, self._narrowed = 0.0, found.narrowed()
        return found

    def bound(
        self,
        goal: Tensor,
        change: Tensor,
        box: Tensor,
        state: Tensor,
        cutoff: Tensor,
        steps: int,
        roots: int = 0,
    ) -> Nodes:
        """Bound subproblems whose objective is known to be at most `change`.

        Afterwards the boxes lose what cannot exceed cutoff: what is proved of their children holds only
        above it. The first subproblems of goals need several passes, `roots`, as their scale is unknown.
        """
        problem = self.problem
        chain, goals = problem.chain, problem.goals
        which, row = goals.question[goal], goals.logit_row(goal)
        found = self._propagate(box, which, root=roots > 0)
        logits, empty = box[:, chain.logits], polygon.is_empty(box)
        change = change.fmin(problem.change_within(logits[:, :, 2], row))
        needed = goals.change_needed(goal, cutoff)
        relaxation = Relaxation(chain, problem.space, box, which, row, held=goals.anchored)
        for _ in range(max(roots, 1)):
            gap = (change - needed.nan_to_num(neginf=0.0)).abs()
            solution = optimize(relaxation, problem.fast, state, gap, change.abs(), steps, problem.deadline)
            linear, cost = relaxation.certify(solution.beta, found.size)
            change, state = change.minimum(linear), solution.state
        bound = goals.value(goal, change, logits).masked_fill(empty, -torch.inf)

        self.witnesses.follow(state[chain.inputs], goal)
        _clip(box[:, chain.inputs], cost, linear - needed, chain.gamma)
        if goals.anchored:
            self._add_head_gap(relaxation, solution, goal, bound, change)
            goals.confine(goal, logits, cutoff)
        splits = self.brancher.choose(
            box, relaxation.varies, solution.gap, found, cost, farness(change, needed)
        )
        return Nodes(goal, bound, change, box, state, *splits)

    def _add_head_gap(
        self, relaxation: Relaxation, solution: Solution, goal: Tensor, bound: Tensor, change: Tensor
    ) -> None:
        """The bound puts the logit where the head is steepest. Splitting its range tests that."""
        goals, logits, z = self.problem.goals, self.problem.chain.logits, torch.zeros_like(solution.gap)
        relaxation.scatter(z, solution.z)
        excess = (bound - goals.reached(goal, z[logits].double())).clamp(min=0)
        solution.gap.mul_((bound / change).nan_to_num_(0.0, 0.0, 0.0).clamp_(min=0))
        solution.gap[logits] = (goals.logit_row(goal).abs() * excess / 2)[:, None]


def _clip(inputs: Tensor, cost: Tensor, slack: Tensor, gamma: float) -> None:
    """Cut off the values of each input that alone lose more than slack."""
    reach = (slack.clamp(min=0) / cost.abs()).nan_to_num_(1e200, 1e200)
    reach.add_(inputs.abs().amax(0), alpha=gamma).mul_(1 + gamma)
    sign = cost.sign().nan_to_num_(0.0)
    lower, upper = inputs.clone()
    inputs[0].clamp_(min=lower.lerp(upper - reach, sign.clamp(min=0)))
    inputs[1].clamp_(max=upper.lerp(lower + reach, sign.neg().clamp(min=0)))
