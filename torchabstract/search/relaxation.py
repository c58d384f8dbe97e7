"""The convex relaxation of a batch of subproblems, and its Lagrangian bound.

Going backwards, λ = Wᵀμ is the objective's weight on a layer's activations, and μ = slope·λ + β its
weight on the pre-activations, with `slope` that of the chord. Then, summed over both copies,

    objective = Σ μ·bias + Σ (λ·(h − slope·z) − β·z) + λ₀·x        for any multipliers β,

and each neuron's term is largest at a vertex of its polygon. A stable neuron has h = slope·z and needs
no β, so only the others are gathered into one flat list of *entries*. The inputs that vary head that list.
"""

import torch
from torch import Tensor

from ..network import TINY
from . import polygon
from .chain import Chain
from .space import Space


class Relaxation:
    """Its objective is Σ row·(logits − logits'). With `held`, the bounds on those logits constrain it."""

    def __init__(
        self, chain: Chain, space: Space, box: Tensor, which: Tensor, row: Tensor, *, held: bool
    ) -> None:
        self.chain, self.simplices, self.box, self.held = chain, space.simplices, box, held
        self.batch = batch = len(which)
        self.objective = torch.stack([row, -row], 1)
        self.varies = space.varies(which)
        if space.simplices:
            self.grouped = torch.stack([torch.ones_like(self.varies), self.varies - space.pinned(which)], 1)
        self.slope = torch.zeros_like(box[0, :, :2])
        lower, upper = box[:, chain.n :, :2]
        bend, own_slope = chain.bend[chain.n :, None], chain.slope[chain.n :, None]
        torch.addcmul(own_slope, polygon.chord_slope(lower, upper), bend, out=self.slope[chain.n :])
        # A bound of exactly zero marks a split, which only a multiplier can enforce.
        touches = torch.minimum(-lower, upper).amax(1).add_(chain.straight[chain.n :])
        if held:
            touches[-len(row) :] = row.abs().sign() - 1
        entry = (torch.cat([self.varies - 1, touches]).view(-1) >= 0).nonzero()[:, 0]
        neuron = entry // batch
        self.member = entry - neuron * batch
        self.inputs = slice(0, int(torch.searchsorted(neuron, chain.n)))
        offsets = torch.arange(3, device=box.device)[:, None] * batch
        self._place = (entry + neuron * batch + offsets[:2]).view(-1)
        corner = (entry + neuron * (2 * batch) + offsets).view(-1)
        low, high = (side.view(-1).index_select(0, corner).view(3, -1) for side in box)
        self.width = high - low
        self.bend = chain.bend.view(-1).index_select(0, neuron)
        self.tilt = chain.slope.view(-1).index_select(0, neuron) - self.gather(self.slope)
        self.z = polygon.vertices(low, high)
        self.excess = (self.z * self.tilt[:, None]).addcmul_(self.z.clamp(min=0), self.bend)  # h − slope·z

    def gather(self, table: Tensor, out: Tensor | None = None) -> Tensor:
        """The entries (2, count) of a table (rows, 2, batch)."""
        flat = None if out is None else out.view(-1)
        return torch.index_select(table.view(-1), 0, self._place, out=flat).view(2, -1)

    def scatter(self, table: Tensor, values: Tensor) -> None:
        table.view(-1).scatter_(0, self._place, values.view(-1))

    def sweep(self, chain: Chain) -> "Sweep":
        """Passes for tuning, in the precision of another copy of the chain."""
        return Sweep(chain, self.slope.to(chain.slope), self.objective.to(chain.slope), held=self.held)

    def total(self, values: Tensor) -> Tensor:
        """For each subproblem, the sum over its entries."""
        return values.new_zeros(self.batch).index_add_(0, self.member, values)

    def fold_inputs(self, cost: Tensor) -> Tensor | float:
        """Put all of a shared input's cost on x and shift one-hot groups, in place; return the constant."""
        varies = self.varies.to(cost)
        cost[:, 0].add_(cost[:, 1].addcmul(cost[:, 1], varies, value=-1))
        cost[:, 1].mul_(varies)
        if not self.simplices:
            return 0.0
        return self.simplices.shift(cost, self.box[1, : len(cost), :2], self.grouped.to(cost)).sum(0)

    def certify(self, beta: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """A bound that holds in exact arithmetic for any beta (2, entries), and costs on the inputs.

        The costs (n, 3, batch) are on x, x' and their difference. At any point the objective is below the
        bound by at least what the point loses on them.
        """
        chain, beta = self.chain, beta.double()
        sweep = Sweep(chain, self.slope, self.objective, held=True)
        self.scatter(sweep.beta, beta)
        sweep.backward()
        magnitude = ((sweep.cost.abs() + sweep.beta.abs()).sum(1) * size).sum(0)
        bound = (chain.bias.T @ sweep.weight.flatten(1)).view(2, -1).sum(0)
        bound += self.fold_inputs(sweep.cost[chain.inputs])

        cost = self.gather(sweep.cost)
        score = (self.excess[0] * cost[0]).addcmul_(self.excess[1], cost[1])
        best = score.addcmul_(self.z[0], beta[0], value=-1).addcmul_(self.z[1], beta[1], value=-1).amax(0)
        best[self.inputs] = 0
        bound += self.total(best)

        # Moving the median of (0, a, −a') onto δ makes the maximum over the box that over the hexagon.
        a, other = sweep.cost[chain.inputs].unbind(1)
        step = torch.zeros_like(a).clamp_(a.minimum(-other), a.maximum(-other))
        cost, (lower, upper) = torch.stack([a - step, other + step, step], 1), self.box[:, chain.inputs]
        bound += torch.maximum(cost * lower, cost * upper).sum((0, 1))
        if self.simplices:
            magnitude += (cost.abs().sum(1) * size[chain.inputs]).sum(0)
        bound += 4 * chain.gamma * magnitude + TINY
        return bound.nan_to_num_(torch.inf, torch.inf, torch.inf), cost


class Sweep:
    """The two linear passes through the layers, over tables (rows, 2, batch) whose views are made once."""

    def __init__(self, chain: Chain, slope: Tensor, objective: Tensor, *, held: bool) -> None:
        tables = slope.new_zeros(5, *slope.shape)
        self.cost, self.beta, self.weight, self.excess, self.z = tables
        sizes = [chain.n, *(len(stage.bias) for stage in chain.stages)]
        cost, beta, weight, excess, z, slopes = (table.flatten(1).split(sizes) for table in (*tables, slope))
        self._backward = [
            (beta[k], slopes[k], cost[k], weight[k], stage.weight.T, cost[k - 1])
            for k, stage in enumerate(chain.stages, 1)
        ][::-1]
        self._forward = [
            (excess[k], slopes[k], z[k], stage.bias, stage.weight, z[k + 1])
            for k, stage in enumerate(chain.stages)
        ]
        self.cost[chain.logits] = objective
        if not held:  # Without multipliers on the logits, the last layer's part never changes.
            torch.mm(chain.stages[-1].weight.T, cost[-1], out=cost[-2])
            del self._backward[0], self._forward[-1]

    def backward(self) -> None:
        """From beta to cost (λ) and weight (μ)."""
        for beta, slope, cost, weight, transposed, before in self._backward:
            torch.mm(transposed, torch.addcmul(beta, slope, cost, out=weight), out=before)

    def forward(self) -> None:
        """From the excess, which for inputs is their value, to z."""
        for depth, (excess, slope, z, bias, weight, after) in enumerate(self._forward):
            torch.addmm(bias, weight, torch.addcmul(excess, slope, z) if depth else excess, out=after)
