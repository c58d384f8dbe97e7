"""The Lagrangian bound on a linear objective, and the search for its multipliers.

Going backwards, λ = Wᵀμ is the objective's weight on a layer's activations, and μ = slope·λ + β its
weight on the pre-activations, with `slope` that of the chord. Then

    objective = Σ μ·bias + Σ (λ·(h − slope·z) − β·z) + λ₀·x        for any β,

summed over both copies, and each neuron's term is largest at one of its polygon's vertices. A stable
neuron has h = slope·z and needs no β, so only the others are gathered into one flat list. β is tuned
in low precision on a smoothed maximum; `certify` then evaluates the bound in float64.
"""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from ..network import TINY
from . import polygon
from .chain import Chain
from .space import Space
from .knobs import K


@dataclass(frozen=True, eq=False)
class Primal:
    """Where the relaxation is largest."""

    inputs: Tensor  # (n, 2, batch)
    logits: Tensor  # (m, 2, batch)
    gap: Tensor  # (rows, 2, batch): what the relaxation of each neuron adds to the objective there


class Dual:
    """The relaxation of a batch of subproblems whose objective is Σ row·(logits − logits')."""

    def __init__(
        self, chain: Chain, fast: Chain, space: Space, box: Tensor, which: Tensor, row: Tensor, head: bool
    ) -> None:
        self.chain, self.fast, self.space, self.box = chain, fast, space, box
        self.batch = batch = len(which)
        self.dtype = fast.slope.dtype
        self.objective = torch.stack([row, -row], 1)
        self.varies = space.varies(which)
        self.grouped = torch.stack([torch.ones_like(self.varies), self.varies - space.pinned(which)], 1)
        lower, upper = box[:, :, :2]
        self.slope = polygon.chord_slope(lower, upper).mul_(chain.bend[:, None]).add_(chain.slope[:, None])
        self.slope[chain.inputs] = 0
        # A bound of exactly zero marks a split, which only a multiplier can enforce.
        touches = torch.minimum(-lower, upper).amax(1).add_(torch.where(chain.bend == 0, -torch.inf, 0.0))
        touches[chain.inputs] = self.varies - 1
        if head:
            touches[chain.logits] = row.abs().sign() - 1
        entry = (touches.view(-1) >= 0).nonzero()[:, 0]
        neuron = entry // batch
        self.member = entry - neuron * batch
        self.first_neuron = int(torch.searchsorted(neuron, chain.n))
        offsets = torch.arange(3, device=box.device)[:, None] * batch
        self.place = (entry + neuron * batch + offsets[:2]).view(-1)
        corner = (entry + neuron * (2 * batch) + offsets).view(-1)
        low, high = (side.view(-1).index_select(0, corner).view(3, -1) for side in box)
        self.width = high - low
        self.neuron_slope, self.bend = chain.slope[:, 0][neuron], chain.bend[:, 0][neuron]
        self.entry_slope = self._gather(self.slope)
        z = polygon.vertices(low, high)
        excess = (z * (self.neuron_slope - self.entry_slope)[:, None]).addcmul_(z.clamp(min=0), self.bend)
        self.points = torch.cat([excess, z])  # (4, vertices, entries)

    def _gather(self, table: Tensor) -> Tensor:
        return table.view(-1).index_select(0, self.place).view(2, -1)

    def _scatter(self, table: Tensor, values: Tensor) -> None:
        table.view(-1).scatter_(0, self.place, values.view(-1))

    def _per_member(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.batch).index_add_(0, self.member, values)

    def _fold_inputs(self, cost: Tensor, varies: Tensor, upper: Tensor, grouped: Tensor) -> Tensor | float:
        """Put all of a shared input's cost on x, and account for one-hot groups, in place."""
        cost[:, 0].add_(cost[:, 1].addcmul(cost[:, 1], varies, value=-1))
        cost[:, 1].mul_(varies)
        return self.space.simplices.shift(cost, upper, grouped).sum(0) if self.space.simplices else 0.0

    def optimize(self, start: Tensor, scale: Tensor, steps: int, deadline: float) -> tuple[Tensor, Primal]:
        """Improve the multipliers `start` (rows, 2, batch). scale is about the bound's distance from the truth."""
        fast, dtype, n = self.fast, self.dtype, self.chain.n
        sweep = _Sweep(fast, self.slope.to(dtype), self.objective.to(dtype))
        points, width, scale = self.points.to(dtype), self.width.to(dtype), scale.to(dtype)
        lower, upper = self.box[:, :n, :2].to(dtype)
        middle, radius = (upper[:, 0] + lower[:, 0]) / 2, (upper[:, 0] - lower[:, 0]) / 2
        varies, grouped = self.varies.to(dtype), self.grouped.to(dtype)
        beta = self._gather(start).to(dtype)
        count = self._per_member(torch.ones_like(width[0])).clamp_(min=1)
        sharp = (count ** K.count_power / (scale * K.temp)).nan_to_num_(1.0, 1.0)
        entry_sharp, input_sharp = sharp[self.member], radius * sharp * K.input_sharp
        excess = torch.zeros_like(sweep.beta)
        moment, square = torch.zeros_like(width), torch.zeros_like(width)
        tiny = torch.finfo(dtype).tiny
        inverse = 1 / width.maximum(width.amax(0) * K.thin).clamp_(min=tiny**0.5)
        inverse[:, : self.first_neuron] = 0
        for step in range(steps + 1):
            self._scatter(sweep.beta, beta)
            sweep.backward()
            self._fold_inputs(sweep.cost[:n], varies, upper, grouped)
            cost = self._gather(sweep.cost)
            if step == 0:
                stake = (cost.abs().amax(0) * width[2].minimum(width[:2].amax(0)))
                stake[: self.first_neuron] = 0
                rate = (stake * K.own + ((self._per_member(stake) * K.mean + scale * K.gap) / count)[self.member]) * inverse
            cool = K.cool ** (step / max(steps, 1))
            weights = torch.cat([cost, -beta]).mul_(entry_sharp * cool)
            score = points[0] * weights[0]
            for i in range(1, 4):
                score.addcmul_(points[i], weights[i])
            mean = (points * score.softmax(0)).sum(1)
            x = (sweep.cost[:n, 0] * input_sharp).mul_(cool).clamp_(-1, 1).mul_(radius).add_(middle)
            excess[:n] = x[:, None]
            self._scatter(excess, mean[:2])
            if step == steps or time.monotonic() > deadline:
                break
            sweep.forward(excess)
            miss = self._gather(sweep.z).sub_(mean[2:])
            gradient = torch.cat([miss, (miss[0] - miss[1])[None]]).mul_(inverse)
            moment.lerp_(gradient, 1 - K.b1)
            square.lerp_(gradient * gradient, max(1 - K.b2, 1 / (step + 1)))
            move = moment.lerp(gradient, K.nest).mul_(rate).mul_((square + K.eps**2).rsqrt_())
            pace = K.decay ** (step / steps)
            beta.sub_(move[:2], alpha=pace)
            beta[0].sub_(move[2], alpha=pace)
            beta[1].add_(move[2], alpha=pace)
        slope, bend = (self.neuron_slope - self.entry_slope).to(dtype), self.bend.to(dtype)
        cheat = cost * (mean[:2] - slope * mean[2:] - bend * mean[2:].clamp(min=0))
        worst = (cost * bend).clamp(min=0) * points[:2].abs().amax(1)
        net, cheat = cheat.sum(0).clamp_(min=0), cheat.clamp(min=0)
        cheat = cheat * (net / cheat.sum(0).clamp(min=tiny)) + K.prior * worst.minimum(cost.abs() * width[2])
        gap, logits = torch.zeros_like(excess), torch.zeros_like(excess)
        self._scatter(gap, cheat)
        gap[:n] = 0
        self._scatter(logits, mean[2:])
        return sweep.beta.nan_to_num_(0, 0, 0), Primal(excess[:n], logits[fast.logits], gap)

    def certify(self, beta: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """A bound that holds in exact arithmetic, and costs (n, 3, batch) on x, x' and their difference.

        The objective at a point is below the bound by at least what the point loses on these costs.
        """
        chain, n = self.chain, self.chain.n
        sweep = _Sweep(chain, self.slope, self.objective)
        sweep.beta.copy_(beta)
        sweep.backward()
        magnitude = ((sweep.cost.abs() + sweep.beta.abs()).sum(1) * size).sum(0)
        inputs = self.box[:, :n]
        bound = self._fold_inputs(sweep.cost[:n], self.varies, inputs[1, :, :2], self.grouped)
        for stage, weight in zip(chain.stages, sweep.weights, strict=True):
            bound = bound + (stage.bias.T @ weight).view(2, -1).sum(0)
        weights = torch.cat([self._gather(sweep.cost), -self._gather(sweep.beta)])
        score = self.points[0] * weights[0]
        for i in range(1, 4):
            score.addcmul_(self.points[i], weights[i])
        best = score.amax(0)
        best[: self.first_neuron] = 0
        # Moving the median of (0, a, −a') onto δ makes the box's maximum that of the hexagon.
        a, other = sweep.cost[:n].unbind(1)
        step = torch.zeros_like(a).clamp_(a.minimum(-other), a.maximum(-other))
        cost = torch.stack([a - step, other + step, step], 1)
        bound = bound + self._per_member(best) + torch.maximum(cost * inputs[0], cost * inputs[1]).sum((0, 1))
        if self.space.simplices:
            magnitude += cost.abs().sum((0, 1))
        bound = bound + 4 * chain.gamma * magnitude + TINY
        return bound.nan_to_num_(torch.inf, torch.inf, torch.inf), cost


class _Sweep:
    """The two linear passes through the layers, on buffers whose views are made once."""

    def __init__(self, chain: Chain, slope: Tensor, objective: Tensor) -> None:
        self.stages = chain.stages
        self.cost, self.beta, self.z, weight = slope.new_zeros(4, *slope.shape)
        self.cost[chain.logits] = objective
        self.sizes = [chain.n, *(len(stage.bias) for stage in chain.stages)]
        self.costs, self.betas, self.zs, self.slopes = map(self._layers, (self.cost, self.beta, self.z, slope))
        self.weights = self._layers(weight)[1:]
        self.transposed = [stage.weight.T for stage in chain.stages]

    def _layers(self, table: Tensor) -> tuple[Tensor, ...]:
        return table.flatten(1).split(self.sizes)

    def backward(self) -> None:
        for k in range(len(self.stages), 0, -1):
            torch.addcmul(self.betas[k], self.slopes[k], self.costs[k], out=self.weights[k - 1])
            torch.mm(self.transposed[k - 1], self.weights[k - 1], out=self.costs[k - 1])

    def forward(self, excess: Tensor) -> None:
        parts = self._layers(excess)
        for k, stage in enumerate(self.stages):
            h = torch.addcmul(parts[k], self.slopes[k], self.zs[k]) if k else parts[0]
            torch.addmm(stage.bias, stage.weight, h, out=self.zs[k + 1])
