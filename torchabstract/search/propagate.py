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
from . import polygon
from .backsubstitute import Lines, backsubstitute, lines_of
from .chain import Chain, Stage
from .space import Space

MAX_STEPS = 64
"""A larger group of inputs gets no linear form: it would cost more than it gives."""

FEW_INPUTS = 40
CHUNK = 1 << 16


@dataclass(eq=False)
class Propagation:
    """What the later steps reuse."""

    size: Tensor  # (rows, batch): bounds every partial sum of a row in either copy; scales rounding
    shrunk: Tensor | float = 0.0
    substituted: int = 0
    second: Tensor | None = None
    reach: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """Flat positions in (rows, 2, batch), and for each how much every input adds to its range."""


def propagate(
    chain: Chain, space: Space, box: Tensor, which: Tensor, *, substitute: int, deadline: float = math.inf
) -> Propagation:
    """Narrow box in place. Back-substitution runs for the first `substitute` layers, until the deadline."""
    inputs = box[:, chain.inputs]
    space.tighten(inputs, which)
    result = Propagation(box.new_empty(chain.rows, len(which)))
    middle, radius = _centred(inputs)
    result.size[chain.inputs] = size = inputs[:, :, :2].abs().amax((0, 2))
    form = _Form.of_inputs(chain, space, which, middle[:, 2], radius[:, 2])
    lines: list[Lines] = []
    for depth, stage in enumerate(chain.stages):
        own = box[:, stage.rows]
        centre = _apply(stage.weight, torch.cat([middle, form.centre[:, None]], 1))
        spread = _apply(stage.magnitude, torch.cat([radius, form.rest[:, None], size[:, None]], 1))
        size = torch.add(spread[:, 4], stage.bias.abs() + TINY / chain.gamma, out=result.size[stage.rows])
        centre[:, :2] += stage.bias[:, None]
        spread[:, :4].add_(size[:, None], alpha=2 * chain.gamma)
        steps = form.steps if depth == 0 else _apply(stage.weight, form.steps)
        form = _Form(centre[:, 3], steps, spread[:, 3])
        polygon.intersect(own, _ends(centre[:, :3], spread[:, :3]))
        polygon.intersect(own[:, :, 2], _ends(form.centre, form.rest + steps.abs().sum(1)))
        if depth == 1 < substitute and chain.n <= FEW_INPUTS and not space.simplices:
            _compose(chain, box, lines[0], result)
        elif depth < substitute and (depth or space.simplices):
            _substitute(chain, space, box, which, depth, lines, result, deadline)
        polygon.tighten(own)
        if stage.rows == chain.logits:
            break
        if depth + 1 < substitute:
            lines.append(lines_of(stage, own, size * chain.gamma))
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


def _apply(weight: Tensor, values: Tensor) -> Tensor:
    return (weight @ values.flatten(1)).view(len(weight), *values.shape[1:])


def _centred(box: Tensor) -> tuple[Tensor, Tensor]:
    middle = torch.lerp(box[0], box[1], 0.5)
    return middle, box[1] - middle


def _ends(centre: Tensor, radius: Tensor) -> Tensor:
    return torch.stack([centre - radius, centre + radius])


def _activate(stage: Stage, box: Tensor, form: _Form) -> tuple[Tensor, Tensor, _Form]:
    positive, negative = polygon.signed_parts(box)
    (middle, radius), (low_middle, low_radius) = _centred(positive), _centred(negative)
    # δh is both slope·δ + bend·Δmax(·, 0) and δ − bend·Δmin(·, 0). Take the one that leaves less open.
    through = torch.lt(low_radius[:, 2] + form.rest, radius[:, 2], out=torch.empty_like(form.rest))
    offset = middle[:, 2].lerp(-low_middle[:, 2], through)
    error = radius[:, 2].lerp(low_radius[:, 2], through)
    if not stage.relu:
        through, offset, error = stage.slope + stage.bend * through, stage.bend * offset, stage.bend.abs() * error
        middle.addcmul_(low_middle, stage.slope[:, None])
        radius.addcmul_(low_radius, stage.slope.abs()[:, None])
    centre, rest = offset.addcmul_(through, form.centre), error.addcmul_(through.abs(), form.rest)
    return middle, radius, _Form(centre, form.steps * through[:, None], rest)


def _compose(chain: Chain, box: Tensor, lines: Lines, result: Propagation) -> None:
    """The second layer's bounds, as back-substitution would give them but from two shared products."""
    first, second = chain.stages[:2]
    middle, radius = _centred(box[:, chain.inputs, :2].flatten(2))
    slope, slope_gap, level, level_gap = lines.table
    centre = first.weight @ middle
    terms = first.weight[:, :, None] * radius
    cost, cost_gap = _apply(second.weight, terms * slope[:, None]), _apply(second.magnitude, terms.mul_(slope_gap[:, None]))
    value = torch.addmm(second.bias, second.weight, level.addcmul(slope, centre))
    value_gap = second.magnitude @ level_gap.addcmul(slope_gap, centre)
    value_gap += (result.size[second.rows] * chain.gamma).repeat(1, 2)
    above, below = (cost + cost_gap).abs_(), cost.sub_(cost_gap).abs_()
    ends = torch.stack([value - value_gap - below.sum(1), value + value_gap + above.sum(1)])
    own = box[:, second.rows, :2]
    before = own[1] - own[0]
    polygon.intersect(own, ends.unflatten(2, (2, -1)))
    result.shrunk += (1 - (own[1] - own[0]) / before).nan_to_num_(0).clamp_(0, 1).sum()
    result.substituted += before.numel()
    result.second = above.add_(below)


def _substitute(
    chain: Chain,
    space: Space,
    box: Tensor,
    which: Tensor,
    depth: int,
    lines: list[Lines],
    result: Propagation,
    deadline: float,
) -> None:
    stage, batch = chain.stages[depth], len(which)
    lower, upper = box[:, stage.rows, :2]
    open_ = torch.minimum(-lower, upper) >= 0
    if stage.rows == chain.logits:
        open_.fill_(True)
    found = open_.flatten().nonzero()[:, 0]
    inputs = Lines.of_inputs(space, box[:, chain.inputs], which)
    widest = max(other.weight.shape[1] for other in chain.stages[: depth + 1])
    for part in found.split(max(CHUNK // widest, 128)):
        if time.monotonic() > deadline:
            return
        neuron, member = part // (2 * batch), part % (2 * batch)
        bounds, reach = backsubstitute(chain.stages[: depth + 1], lines, inputs, neuron, member)
        row = neuron + stage.rows.start
        margin = result.size.view(-1).index_select(0, row * batch + member % batch) * chain.gamma
        place = row * (3 * batch) + member
        old_lower, old_upper = box[0].view(-1), box[1].view(-1)
        low, high = old_lower.index_select(0, place), old_upper.index_select(0, place)
        new_low, new_high = low.maximum(-bounds[1] - margin), high.minimum(bounds[0] + margin)
        old_lower.scatter_(0, place, new_low)
        old_upper.scatter_(0, place, new_high)
        result.shrunk += (1 - (new_high - new_low) / (high - low)).nan_to_num_(0).clamp_(0, 1).sum()
        result.substituted += len(part)
        result.reach.append((row * (2 * batch) + member, reach))
