"""Bounding one batch of subproblems."""

import torch
from torch import Tensor

from .branch import Brancher
from .dual import Dual
from .knobs import K
from .pool import Nodes
from .problem import Problem
from .propagate import propagate
from . import polygon
from .witnesses import Witnesses


class Bounder:
    def __init__(self, problem: Problem, witnesses: Witnesses, brancher: Brancher) -> None:
        self.problem, self.witnesses, self.brancher = problem, witnesses, brancher
        chain = problem.chain
        self.substitute = (len(chain.stages) - (not problem.goals.anchored)) * K.sub

    def bound(self, goal: Tensor, change: Tensor, box: Tensor, beta: Tensor, cutoff: Tensor, passes: int = 1) -> Nodes:
        """Bound subproblems whose objective is known to be at most `change`, and narrow their boxes.

        The boxes lose what cannot exceed cutoff, so max(bound, cutoff) is what is proved.
        """
        problem = self.problem
        chain, goals = problem.chain, problem.goals
        which, row = goals.question[goal], goals.logit_row(goal)
        found = propagate(chain, problem.space, box, which, substitute=self.substitute, deadline=problem.deadline)
        empty = polygon.is_empty(box)
        ends = box[:, chain.logits, 2] * row
        change = change.minimum(ends.amax(0).sum(0) + chain.gamma * ends.abs().sum((0, 1)))
        needed = goals.change_needed(goal, cutoff)
        dual = Dual(chain, problem.fast, problem.space, box, which, row, goals.anchored)
        for _ in range(passes):
            scale = (change - needed.clamp(min=0)).abs() * K.sgap + K.sabs * change.abs()
            beta, primal = dual.optimize(beta, scale, K.steps, problem.deadline)
            linear, cost = dual.certify(beta, found.size)
            change = change.minimum(linear)
        self.witnesses.offer(primal.inputs, goal)
        bound = goals.value(goal, change, box[:, chain.logits]).masked_fill(empty, -torch.inf)
        if K.clip:
            _clip(box[:, chain.inputs], cost, linear - needed, chain.gamma)
        score = self.brancher.scores(box, which, primal, found, cost)
        return Nodes(goal, bound, change, box, beta, *self.brancher.choose(score))


def _clip(inputs: Tensor, cost: Tensor, slack: Tensor, gamma: float) -> None:
    """Cut off the values of each input that alone lose more than slack."""
    reach = (slack.clamp(min=0) / cost.abs()).nan_to_num_(1e200, 1e200).add_(inputs.abs().amax(0), alpha=gamma)
    reach.mul_(1 + gamma)
    sign = cost.sign()
    lower, upper = inputs.clone()
    inputs[0].clamp_(min=lower.lerp(upper - reach, sign.clamp(min=0)))
    inputs[1].clamp_(max=upper.lerp(lower + reach, sign.neg().clamp(min=0)))
