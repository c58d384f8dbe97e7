"""Turning subproblems into their bounded children.

Each method returns a batch and which of its members to keep; together those cover the parents.
"""

import math

import torch
from torch import Tensor

from . import polygon
from .bounding import Bounder
from .branch import CANDIDATES, Brancher, farness
from .pool import Nodes, Pool
from .problem import Problem
from .witnesses import Witnesses

INPUT_STEPS, NEURON_STEPS = 10, 16
"""Dual steps after a split. A neuron's split only counts once its multiplier has grown."""
MOST_LEVELS = 3
STUCK, MOST_EFFORT = 0.2, 12
"""While more than this share of children improve on nothing, the steps multiply, up to this factor."""


class Expander:
    """A batch of a few subproblems costs as much as a full one. The spare room goes to one of two uses.

    In haste, several splits are made at once, which ends an easy question in few rounds. With care,
    several are tried and the best is kept (strong branching), which makes a large tree much smaller.
    """

    def __init__(self, problem: Problem, witnesses: Witnesses, batch: int) -> None:
        self.problem, self.batch, self.brancher = problem, batch, Brancher(problem)
        self.bounder = Bounder(problem, witnesses, self.brancher)
        self.hasty, self.effort = True, 1.0

    def roots(self, goal: Tensor, change: Tensor, cutoff: Tensor) -> tuple[Nodes, Tensor]:
        problem, which = self.problem, self.problem.goals.question[goal]
        state = problem.fast.slope.new_zeros(problem.chain.rows, 2, len(goal))
        state[problem.chain.inputs] = problem.space.lower.lerp(problem.space.upper, 0.5)[:, None]
        passes = 3 if len(problem.goals) <= 8 * self.batch else 1
        nodes = self.bounder.bound(
            goal, change, problem.box(which), state, cutoff[which], NEURON_STEPS, passes
        )
        return nodes, torch.arange(len(goal), device=goal.device)

    def children(self, pool: Pool, entries: Tensor, cutoff: Tensor) -> tuple[Nodes, Tensor]:
        spare = self.batch // (4 * len(entries))
        if self.hasty and spare >= 4:
            return self._several_levels(pool, entries, cutoff, min(int(math.log2(spare)), MOST_LEVELS))
        return self._best_of(pool, entries, cutoff, 1 if self.hasty else max(1, min(spare, CANDIDATES)))

    def _bound(self, parents: Nodes, choice: Tensor, cutoff: Tensor) -> Nodes:
        """Bound parents whose boxes have been split. Close to the cutoff, precision pays."""
        close = parents.bound - cutoff < 0.05 * parents.bound.abs()
        on_inputs = choice < 3 * self.problem.chain.n
        usual = NEURON_STEPS + (INPUT_STEPS - NEURON_STEPS) * on_inputs.double().mean()
        steps = int(usual * (1 + close.double().mean()) * self.effort)
        nodes = self.bounder.bound(parents.goal, parents.change, parents.box, parents.state, cutoff, steps)
        # Children that do no better than their parents only double the tree. They need more steps.
        stuck = float((nodes.bound >= parents.bound).double().mean())
        self.effort = min(max(self.effort * 4 ** (stuck - STUCK), 1), MOST_EFFORT)
        return nodes._replace(bound=nodes.bound.fmin(parents.bound))

    def _several_levels(
        self, pool: Pool, entries: Tensor, cutoff: Tensor, levels: int
    ) -> tuple[Nodes, Tensor]:
        parents = pool.read(entries.repeat(1 << levels))
        members = torch.arange(len(parents.goal), device=entries.device)
        for level in range(levels):
            choice = parents.choice[level * (parents.promise[level] >= 0), members]
            self.brancher.split(parents.box, choice, members // len(entries) >> level & 1 > 0)
        cutoff = cutoff[self.problem.goals.question[parents.goal]]
        return self._bound(parents, parents.choice[:levels], cutoff), members

    def _best_of(self, pool: Pool, entries: Tensor, cutoff: Tensor, tries: int) -> tuple[Nodes, Tensor]:
        """The batch is laid out as (2 halves, tries, parents)."""
        count, half = len(entries), tries * len(entries)
        parents = pool.read(entries.repeat(2 * tries))
        members = torch.arange(2 * half, device=entries.device)
        rank = members // count % tries
        rank *= parents.promise[rank, members] >= 0
        choice, promise = parents.choice[rank, members], parents.promise[rank, members]
        self.brancher.split(parents.box, choice, members >= half)
        cutoff = cutoff[self.problem.goals.question[parents.goal]]
        nodes = self._bound(parents, choice, cutoff)

        distance = parents.bound - cutoff
        gains = ((parents.bound - nodes.bound) / distance).nan_to_num_(0.0).clamp_(0, 1).view(2, half)
        gain = gains.mean(0).lerp((gains + 1e-4).prod(0).sqrt(), 0.5)
        self.brancher.learn(choice[:half], (promise / distance)[:half], gain)
        merit = gain * self.brancher.bonus(choice, farness(parents.bound, cutoff))[:half]
        best = merit.view(tries, count).argmax(0) * count + members[:count]
        if tries > 1:
            _pool_findings(nodes, nodes.bound <= cutoff, (2, tries, count))
        return nodes, torch.cat([best, best + half])


def _pool_findings(nodes: Nodes, pruned: Tensor, layout: tuple[int, int, int]) -> None:
    """Every tried split covers all that matters of its parent, so what it shows holds for the others."""
    boxes, away = nodes.box.unflatten(3, layout), torch.where(pruned, torch.inf, 0.0).view(layout)
    hull = torch.stack([(boxes[0] + away).amin(2).amax(2), (boxes[1] - away).amax(2).amin(2)])
    polygon.intersect(boxes, hull[:, :, :, None, None])
    bounds = nodes.bound.view(layout)
    bounds.clamp_(max=bounds.amax(0).amin(0))
