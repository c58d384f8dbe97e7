"""Tuning the multipliers of a relaxation. Nothing here affects soundness, so it runs in low precision.

Each neuron's maximum over its vertices is smoothed to a softmax, whose mean is the gradient and whose
variance damps the step. The inputs take proximal steps instead, which adds no bias however many they are.
"""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from .chain import Chain
from .knobs import K
from .relaxation import Relaxation, Sweep


@dataclass(frozen=True, eq=False)
class Solution:
    beta: Tensor  # (2, entries)
    state: Tensor  # (rows, 2, batch): the inputs where the relaxation is largest, then beta as a table
    z: Tensor  # (2, entries): the neurons there
    gap: Tensor  # (rows, 2, batch): what the relaxation of each neuron adds to the objective there


class _Inputs:
    """The shared inputs, as u in [−1, 1] across their ranges."""

    def __init__(self, relaxation: Relaxation, fast: Chain, start: Tensor, sharpness: Tensor) -> None:
        lower, upper = relaxation.box[:, fast.inputs, 0].to(start)
        self.middle, self.radius = lower.lerp(upper, 0.5), (upper - lower) / 2
        self.u = ((start - self.middle) / self.radius).nan_to_num_(0.0).clamp_(-1, 1)
        # An input that many neurons depend on must move slowly, or it would throw them all off at once.
        weights = fast.stages[0].magnitude
        share = weights.T @ (weights @ self.radius).reciprocal_().nan_to_num_(0.0, 0.0) * self.radius
        self.pace = self.radius * (K.input_sharp * 0.05 * sharpness) / (share / len(weights) + K.ifloor / fast.n)

    def step(self, cost: Tensor, speed: float, out: Tensor) -> None:
        old, self.u = self.u, torch.addcmul(self.u, cost.sum(1), self.pace, value=speed).clamp_(-1, 1)
        out.copy_(torch.addcmul(self.middle, old.lerp_(self.u, 1 + K.extra), self.radius)[:, None])

    def position(self) -> Tensor:
        return torch.addcmul(self.middle, self.u, self.radius)[:, None]


def optimize(
    relaxation: Relaxation, fast: Chain, state: Tensor, scale: Tensor, heat: Tensor, iheat: Tensor, steps: int, deadline: float
) -> Solution:
    """Continue from an earlier solution's state. scale is about how far each bound has yet to fall."""
    n, member, tiny = fast.n, relaxation.member, torch.finfo(state.dtype).tiny
    sweep = Sweep(fast, relaxation.slope.to(state), relaxation.objective.to(state), held=relaxation.held)
    # Steps are taken along z, z' and δ, each in units of its own range.
    spread = state.new_tensor([[1, 0], [0, 1], [1, -1]])
    width = relaxation.width.to(state)
    inverse = width.maximum(width.amax(0) * K.thin).clamp_(min=tiny**0.5).reciprocal_()
    inverse[:, relaxation.inputs] = 0
    origin, features = _features(relaxation, state.dtype)
    columns, vertices = features[:4].unbind(0), features.unbind(1)
    short = features[:4].unbind(1)

    count = relaxation.total(torch.ones_like(width[0])).clamp_(min=1)
    sharpness = (count / (heat.to(state) * K.temp)).nan_to_num_(1.0, 1.0)
    inputs = _Inputs(relaxation, fast, state[:n, 0], (count / (iheat.to(state) * 0.148)).nan_to_num_(1.0, 1.0))
    sharpness = sharpness.index_select(0, member)
    stiffness = sharpness * inverse / K.hrate

    weights, mean = width.new_empty(4, len(member)), width.new_empty(7, len(member))
    cost, beta, excess, offset, head = weights[:2], weights[2:], mean[:2], mean[2:4], mean[:4]
    relaxation.gather(state, out=beta)[:, relaxation.inputs] = 0
    moment, square = torch.zeros_like(width), torch.zeros_like(width)
    input_cost, input_values = sweep.cost[:n], sweep.excess[:n]
    for step in range(steps + 1):
        last, progress = step == steps or time.monotonic() > deadline, step / max(steps, 1)
        cool = K.cool**progress
        relaxation.scatter(sweep.beta, beta)
        sweep.backward()
        if relaxation.simplices:
            relaxation.fold_inputs(input_cost)
        relaxation.gather(sweep.cost, out=cost)
        a, b, c, d = (weights * sharpness).mul_(cool)
        share = (columns[0] * a).addcmul_(columns[1], b).addcmul_(columns[2], c).addcmul_(columns[3], d).softmax(0)
        curved = step % K.hevery == 0 and not last
        target, parts = (mean, vertices) if curved else (head, short)
        if len(member) < K.small:
            torch.sum(features[: len(target)] * share, 1, out=target)
        else:
            target.zero_()
            for part, weight in zip(parts, share, strict=True):
                target.addcmul_(part, weight)
        inputs.step(input_cost, cool**K.icool, input_values)
        if last:
            break
        relaxation.scatter(sweep.excess, excess)
        sweep.forward()
        gradient = (spread @ relaxation.gather(sweep.z).sub_(origin).add_(offset)).mul_(inverse)
        if step == 0:
            stake = cost.abs().amax(0) * width[2].minimum(width[:2].amax(0))
            caution = ((stake * K.own + (scale.to(state) * K.gap / (count + K.count0))[member]) * inverse).reciprocal_()
        if curved:
            centre = spread @ offset
            curvature = mean[4:].addcmul(centre, centre, value=-1).mul_(stiffness).mul_(cool)
        moment.lerp_(gradient, 1 - K.b1)
        square.lerp_(gradient.square_().add_(K.eps**2), 1 / (step + 1))
        damping = torch.addcdiv(curvature, caution, square.rsqrt(), value=K.decay**-progress)
        beta.addmm_(spread.T, moment / damping, alpha=-1)

    sweep.excess[:n] = inputs.position()
    relaxation.scatter(sweep.excess, excess)
    sweep.beta[:n] = sweep.excess[:n]
    z = origin - offset
    gap = torch.zeros_like(state)
    relaxation.scatter(gap, _gaps(relaxation, cost, excess, z, features[:2]))
    return Solution(beta.nan_to_num(0.0, 0.0, 0.0), sweep.beta.nan_to_num_(0.0, 0.0, 0.0), z, gap)


def _features(relaxation: Relaxation, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """An origin for (z, z'), and for each vertex its excess, origin − z, and the squares of that and of δ."""
    origin = relaxation.z[:, 0]
    table = origin.new_empty(7, *relaxation.z.shape[1:], dtype=dtype)
    table[:2] = relaxation.excess
    table[2:4] = origin[:, None] - relaxation.z
    torch.mul(table[2:4], table[2:4], out=table[4:6])
    torch.sub(table[2], table[3], out=table[6]).square_()
    return origin.to(dtype), table


def _gaps(relaxation: Relaxation, cost: Tensor, excess: Tensor, z: Tensor, extremes: Tensor) -> Tensor:
    tilt, bend, width = relaxation.tilt.to(z), relaxation.bend.to(z), relaxation.width[2].to(z)
    gain = cost * (excess - tilt * z - bend * z.clamp(min=0))
    # The two copies' gains partly cancel. What is left goes to the copy that gains.
    net, gain = gain.sum(0).clamp_(min=0), gain.clamp_(min=0)
    gain = (gain * (net / gain.sum(0))).nan_to_num_(0.0)
    # A little of what it could gain at worst breaks ties.
    worst = (cost * bend).clamp_(min=0) * extremes.abs().amax(1)
    gain.add_(worst.minimum(cost.abs() * width), alpha=K.prior)
    gain[:, relaxation.inputs] = 0
    return gain
