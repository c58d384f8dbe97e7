"""Bounding one batch of subproblems."""

import torch
from torch import Tensor

from .branch import Brancher
from .multipliers import optimize
from .relaxation import Relaxation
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
        self.credit, self.shrunk = 1.0, 1.0
        self.substitute = (len(chain.stages) - (not problem.goals.anchored)) * K.sub

    def bound(self, goal: Tensor, change: Tensor, box: Tensor, beta: Tensor, cutoff: Tensor, passes: int = 1, steps: int = 20) -> Nodes:
        """Bound subproblems whose objective is known to be at most `change`, and narrow their boxes.

        The boxes lose what cannot exceed cutoff, so max(bound, cutoff) is what is proved.
        """
        problem = self.problem
        chain, goals = problem.chain, problem.goals
        which, row = goals.question[goal], goals.logit_row(goal)
        if goals.anchored:
            goals.confine(goal, box[:, chain.logits], cutoff)
        self.credit = min(self.credit + self.shrunk / K.subneed + K.subbase, 1)
        use = self.credit >= 1 and passes == 1
        found = propagate(chain, problem.space, box, which, substitute=self.substitute * use, deadline=problem.deadline)
        if use:
            self.credit -= 1
            self.shrunk = float(found.shrunk / max(found.substituted, 1))
            if K.verbose > 1: print(round(self.shrunk, 3), end=' ')
        empty = polygon.is_empty(box)
        ends = box[:, chain.logits, 2] * row
        change = change.minimum(ends.amax(0).sum(0) + chain.gamma * ends.abs().sum((0, 1)))
        needed = goals.change_needed(goal, cutoff)
        relaxation = Relaxation(chain, problem.space, box, which, row, held=goals.anchored)
        for _ in range(passes):
            gap = (change - needed.clamp(min=0)).abs()
            scale, heat = gap + K.sabs * change.abs(), gap + K.habs * change.abs()
            primal = optimize(relaxation, problem.fast, beta, scale, heat, gap + K.iabs * change.abs(), steps, problem.deadline)
            linear, cost = relaxation.certify(primal.beta, found.size)
            change, beta = change.minimum(linear), primal.state
        self.witnesses.follow(beta[chain.inputs], goal)
        bound = goals.value(goal, change, box[:, chain.logits]).masked_fill(empty, -torch.inf)
        if goals.anchored:
            # The bound takes the logit to be where the head is steepest. Splitting its range tests that.
            logits = torch.zeros_like(beta)
            relaxation.scatter(logits, primal.z)
            excess = bound - goals.reached(goal, logits[chain.logits].double())
            rate = (bound / change).nan_to_num_(0.0, 0.0, 0.0).clamp_(min=0)
            primal.gap.mul_(rate)[chain.logits] = (row.abs() * excess.clamp(min=0) * 0.5)[:, None]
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
