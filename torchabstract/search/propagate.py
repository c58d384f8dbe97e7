"""Bounds on every neuron of a batch of subproblems, in float64 and rounded outward.

Three sources are intersected, layer by layer: intervals; a linear form of δ in the inputs' steps, which
passes through stable neurons without loss; and back-substitution for the z and z' that may change sign.
"""

import math
import time
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..network import TINY
from . import budget, polygon
from .backsubstitute import Lines, backsubstitute, compose
from .chain import Chain, Stage, apply
from .space import Space

MAX_STEPS = 64
"""A larger group of inputs gets no linear form: it would cost more than it gives."""

FEW_INPUTS = 40


@dataclass(eq=False)
class Propagation:
    """What the later steps reuse."""

    size: Tensor  # (rows, batch): bounds every partial sum of a row in either copy, and so scales rounding
    # Each input's part in the ranges of the second layer, and of flat positions in (rows, 2, batch).
    composed: Tensor | None = None
    substituted: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    shares: list[Tensor] = field(default_factory=list)

    def narrowed(self) -> float:
        """The mean share by which back-substitution narrowed a range."""
        shares = torch.cat([*self.shares, self.size.new_zeros(1)])
        return float(shares.nan_to_num_(0.0).clamp_(0, 1).mean())


def propagate(
    chain: Chain, space: Space, box: Tensor, which: Tensor, *, substitute: int, deadline: float = math.inf
) -> Propagation:
    """Narrow box in place. Back-substitution runs for the first `substitute` layers, until the deadline."""
    inputs = box[:, chain.inputs]
    space.tighten(inputs, which)
    result = Propagation(box.new_empty(chain.rows, len(which)))
    middle, radius = polygon.centred(inputs)
    result.size[chain.inputs] = size = inputs[:, :, :2].abs().amax((0, 2))
    form = _Form.of_inputs(chain, space, which, middle[:, 2], radius[:, 2])
    lines: list[Lines] = []
    for depth, stage in enumerate(chain.stages):
        own = box[:, stage.rows]
        centre = apply(stage.weight, torch.cat([middle, form.centre[:, None]], 1))
        spread = apply(stage.magnitude, torch.cat([radius, form.rest[:, None], size[:, None]], 1))
        size = torch.add(spread[:, 4], stage.bias.abs() + TINY / chain.gamma, out=result.size[stage.rows])
        centre[:, :2] += stage.bias[:, None]
        spread[:, :4].add_(size[:, None], alpha=2 * chain.gamma)
        steps = form.steps if depth == 0 else apply(stage.weight, form.steps)
        form = _Form(centre[:, 3], steps, spread[:, 3])
        polygon.intersect(own, _ends(centre[:, :3], spread[:, :3]))
        polygon.intersect(own[:, :, 2], _ends(form.centre, form.rest + steps.abs().sum(1)))
        if depth < substitute and (depth or space.simplices) and time.monotonic() < deadline:
            _substitute(chain, box, lines, Lines.of_inputs(space, inputs, which), result, deadline)
        polygon.tighten(own)
        if stage.rows == chain.logits:
            break
        if depth + 1 < substitute:
            lines.append(Lines.of_stage(stage, own, size * chain.gamma))
        middle, radius, form = _activate(stage, own, form)
        # Also bounds what back-substitution and the dual put in the activation's place.
        size = own[:, :, :2].abs().amax((0, 2)) * chain.steepest
    return result


@dataclass(frozen=True, eq=False)
class _Form:
    """δ lies within `rest` of centre + Σ steps·ε, where each ε in [−1, 1] stands for one input's step."""

    centre: Tensor  # (width, batch)
    steps: Tensor  # (width, inputs that vary, batch)
    rest: Tensor

    @classmethod
    def of_inputs(cls, chain: Chain, space: Space, which: Tensor, middle: Tensor, radius: Tensor) -> "_Form":
        """The inputs' form, with the first weights already applied to its steps."""
        weight = chain.stages[0].weight
        if len(space.columns) > MAX_STEPS:
            return cls(middle, middle.new_empty(len(weight), 0, len(which)), radius)
        columns = space.columns[:, which]
        steps = weight[:, columns] * (radius.gather(0, columns) * space.counted[:, which])
        return cls(middle, steps, torch.zeros_like(radius))


def _ends(centre: Tensor, radius: Tensor) -> Tensor:
    return torch.stack([centre - radius, centre + radius])


def _activate(stage: Stage, box: Tensor, form: _Form) -> tuple[Tensor, Tensor, _Form]:
    positive, negative = polygon.signed_parts(box)
    (middle, radius), (low_middle, low_radius) = polygon.centred(positive), polygon.centred(negative)
    # δh is both slope·δ + bend·Δmax(·, 0) and δ − bend·Δmin(·, 0). Take the one that leaves less open.
    through = torch.lt(low_radius[:, 2] + form.rest, radius[:, 2], out=torch.empty_like(form.rest))
    offset = middle[:, 2].lerp(-low_middle[:, 2], through)
    error = radius[:, 2].lerp(low_radius[:, 2], through)
    if not stage.relu:
        through, offset, error = (
            stage.slope + stage.bend * through,
            stage.bend * offset,
            stage.bend.abs() * error,
        )
        middle.addcmul_(low_middle, stage.slope[:, None])
        radius.addcmul_(low_radius, stage.slope.abs()[:, None])
    centre, rest = offset.addcmul_(through, form.centre), error.addcmul_(through.abs(), form.rest)
    return middle, radius, _Form(centre, form.steps * through[:, None], rest)


def _narrow(box: Tensor, bounds: Tensor, margin: Tensor, result: Propagation) -> None:
    """Intersect box (2, ...) with bounds widened by margin, and note how much that gave."""
    before = box[1] - box[0]
    polygon.intersect(box, torch.stack([bounds[0] - margin, bounds[1] + margin]))
    result.shares.append((1 - (box[1] - box[0]) / before).flatten())


def _substitute(
    chain: Chain, box: Tensor, lines: list[Lines], inputs: Lines, result: Propagation, deadline: float
) -> None:
    """Narrow z and z' in the layer after those that have lines."""
    stages, batch = chain.stages[: len(lines) + 1], box.shape[3]
    rows = stages[-1].rows
    own, margin = box[:, rows, :2], result.size[rows] * chain.gamma
    if len(lines) == 1 and chain.n <= FEW_INPUTS and not inputs.simplices:
        bounds, result.composed = compose(stages[0], stages[1], lines[0], inputs)
        _narrow(own, bounds.unflatten(2, (2, batch)), margin[:, None], result)
        return
    wanted = (torch.minimum(-own[0], own[1]) >= 0) | (rows == chain.logits)
    widest = max(stage.weight.shape[1] for stage in stages)
    sides = [side.view(-1) for side in box]
    for part in wanted.flatten().nonzero()[:, 0].split(max(4 * budget.batch_rows(box.device) // widest, 128)):
        if time.monotonic() > deadline:
            return
        neuron, member = part // (2 * batch), part % (2 * batch)
        bounds, parts = backsubstitute(stages, lines, inputs, neuron, member)
        place = (neuron + rows.start) * (3 * batch) + member
        ends = torch.stack([side.index_select(0, place) for side in sides])
        _narrow(ends, bounds, margin.view(-1).index_select(0, neuron * batch + member % batch), result)
        for side, end in zip(sides, ends, strict=True):
            side.scatter_(0, place, end)
        result.substituted.append((part + rows.start * 2 * batch, parts))
