"""Tuning the multipliers of a relaxation. Nothing here affects soundness, so it runs in low precision.

Each neuron's maximum over its vertices is smoothed to a softmax, whose mean gives the gradient and whose
variance damps the step. The inputs take proximal steps instead, which adds no bias however many they are.
"""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from .chain import Chain
from .relaxation import Relaxation

# A subproblem's distance from the cutoff, shared among its entries, sets the scale of everything.
RATE, DECAY = 3.4, 0.06  # of the multipliers' steps, and the part of it left at the last step
HEAT, COOLING = 0.15, 3.1  # of the smoothing, and by how much it cools
INPUT_RATE, EXTRAPOLATION = 0.007, 1.5
MOMENTUM, DAMPING = 0.33, 2.0
SMALL = 1500
"""With fewer entries, the number of operations costs more than the traffic of a large temporary."""


@dataclass(frozen=True, eq=False)
class Solution:
    beta: Tensor  # (2, entries)
    state: Tensor  # (rows, 2, batch): the inputs where the relaxation is largest, then beta as a table
    z: Tensor  # (2, entries): the neurons there
    gap: Tensor  # (rows, 2, batch): what the relaxation of each neuron adds to the objective there


class _Inputs:
    """The shared inputs, as u in [−1, 1] across their ranges."""

    def __init__(self, relaxation: Relaxation, fast: Chain, start: Tensor, rate: Tensor) -> None:
        lower, upper = relaxation.box[:, fast.inputs, 0].to(start)
        self.middle, self.radius = lower.lerp(upper, 0.5), (upper - lower) / 2
        self.u = ((start - self.middle) / self.radius).nan_to_num_(0.0).clamp_(-1, 1)
        # An input that many neurons depend on must move slowly, or it would throw them all off at once.
        weights = fast.stages[0].magnitude
        share = weights.T @ (weights @ self.radius).reciprocal_().nan_to_num_(0.0, 0.0) * self.radius
        self.rate = self.radius * rate / (share / len(weights) + 0.1 / fast.n)

    def step(self, cost: Tensor, speed: float) -> Tensor:
        """Move along the costs, and return a point beyond the new position."""
        old, self.u = self.u, torch.addcmul(self.u, cost.sum(1), self.rate, value=speed).clamp_(-1, 1)
        return self.at(old.lerp_(self.u, 1 + EXTRAPOLATION))

    def at(self, u: Tensor) -> Tensor:
        return torch.addcmul(self.middle, u, self.radius)[:, None]


class _Vertices:
    """The smoothed maximum of every entry. Values of z are measured back from `origin`, for precision."""

    def __init__(self, relaxation: Relaxation, dtype: torch.dtype) -> None:
        origin = relaxation.z[:, 0]
        table = origin.new_empty(7, *relaxation.z.shape[1:], dtype=dtype)
        table[:2], table[2:4] = relaxation.excess, origin[:, None] - relaxation.z
        torch.mul(table[2:4], table[2:4], out=table[4:6])
        torch.sub(table[2], table[3], out=table[6]).square_()
        self.origin, self.table, self.mean = origin.to(dtype), table, torch.empty_like(table[:, 0])
        self.excess, self.offset, self.squares = self.mean[:2], self.mean[2:4], self.mean[4:]
        self._terms = table[:4].unbind(0)
        self._parts = {True: (self.mean, table), False: (self.mean[:4], table[:4])}

    def average(self, weights: Tensor, *, squares: bool) -> None:
        """Set the means under the softmax of weights (λ, λ', β, β') times the first four features."""
        first, *rest = zip(self._terms, weights.unbind(0), strict=True)
        score = torch.mul(*first)
        for term, weight in rest:
            score.addcmul_(term, weight)
        share, (mean, table) = score.softmax(0), self._parts[squares]
        if share.shape[1] < SMALL:
            torch.sum(table * share, 1, out=mean)
            return
        mean.zero_()
        for vertex, weight in zip(table.unbind(1), share.unbind(0), strict=True):
            mean.addcmul_(vertex, weight)


def optimize(
    relaxation: Relaxation,
    fast: Chain,
    state: Tensor,
    gap: Tensor,
    bound: Tensor,
    steps: int,
    deadline: float,
) -> Solution:
    """Continue from an earlier solution's state, for bounds of about `bound` that should fall by `gap`."""
    member, sweep = relaxation.member, relaxation.sweep(fast)
    vertices, width = _Vertices(relaxation, state.dtype), relaxation.width.to(state)
    # Steps are taken along z, z' and δ, each in units of its own range.
    axes = state.new_tensor([[1, 0], [0, 1], [1, -1]])
    inverse = (
        width.maximum(0.02 * width.amax(0)).clamp_(min=torch.finfo(state.dtype).tiny ** 0.5).reciprocal_()
    )
    inverse[:, relaxation.inputs] = 0

    count = relaxation.total(torch.ones_like(width[0])).clamp_(min=1)
    scales = torch.stack([gap + 0.05 * bound, HEAT * (gap + 0.11 * bound)]).to(state)
    fineness, sharpness = (count / scales).nan_to_num_(1.0, 1.0)
    # A long run is for a bound that short ones left stuck, often because the inputs overshot.
    inputs = _Inputs(relaxation, fast, state[fast.inputs, 0], INPUT_RATE * min(1, 32 / steps) * fineness)
    sharpness = sharpness.index_select(0, member)
    caution, stiffness = fineness.index_select(0, member) / (RATE * inverse), DAMPING * sharpness * inverse

    weights = width.new_empty(4, len(member))
    cost, beta = weights[:2], relaxation.gather(state, out=weights[2:])
    beta[:, relaxation.inputs] = 0
    moment, square = torch.zeros_like(width), torch.zeros_like(width)
    input_cost, input_values = sweep.cost[fast.inputs], sweep.excess[fast.inputs]
    for step in range(steps + 1):
        last, progress = step == steps or time.monotonic() > deadline, step / steps
        cold, fresh = COOLING**progress, step % 2 == 0
        relaxation.scatter(sweep.beta, beta)
        sweep.backward()
        if relaxation.simplices:
            relaxation.fold_inputs(input_cost)
        relaxation.gather(sweep.cost, out=cost)
        vertices.average((weights * sharpness).mul_(cold), squares=fresh and not last)
        ahead = inputs.step(input_cost, cold**1.75)
        input_values.copy_(inputs.at(inputs.u) if last else ahead)
        relaxation.scatter(sweep.excess, vertices.excess)
        if last:
            break
        sweep.forward()
        miss = relaxation.gather(sweep.z).sub_(vertices.origin).add_(vertices.offset)
        gradient = (axes @ miss).mul_(inverse)
        if fresh:
            centre = axes @ vertices.offset
            curvature = vertices.squares.addcmul(centre, centre, value=-1).mul_(stiffness).mul_(cold)
        moment.lerp_(gradient, 1 - MOMENTUM)
        square.lerp_(gradient.square_().add_(1e-3), 1 / (step + 1))
        damping = torch.addcdiv(curvature, caution, square.rsqrt(), value=DECAY**-progress)
        beta.addmm_(axes.T, moment / damping, alpha=-1)

    sweep.beta[fast.inputs] = input_values
    z, gaps = vertices.origin - vertices.offset, torch.zeros_like(state)
    relaxation.scatter(gaps, _gaps(relaxation, vertices, cost, z))
    return Solution(beta.nan_to_num(0.0, 0.0, 0.0), sweep.beta.nan_to_num_(0.0, 0.0, 0.0), z, gaps)


def _gaps(relaxation: Relaxation, vertices: _Vertices, cost: Tensor, z: Tensor) -> Tensor:
    tilt, bend, width = relaxation.tilt.to(z), relaxation.bend.to(z), relaxation.width[2].to(z)
    gain = cost * (vertices.excess - tilt * z - bend * z.clamp(min=0))
    # The two copies' gains partly cancel. What is left goes to the copy that gains.
    net, gain = gain.sum(0).clamp_(min=0), gain.clamp_(min=0)
    gain = (gain * (net / gain.sum(0))).nan_to_num_(0.0)
    # A little of what it could gain at worst breaks ties.
    worst = (cost * bend).clamp_(min=0) * vertices.table[:2].abs().amax(1)
    gain.add_(worst.minimum(cost.abs() * width), alpha=0.023)
    gain[:, relaxation.inputs] = 0
    return gain
