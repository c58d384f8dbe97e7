"""A question's steps x − x', enclosed in balls for the slope bound."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import Interval
from ..domain import Domain
from ..question import Question


class StepBalls(NamedTuple):
    """On a question's columns, x − x' = centre + axes·v. Each stretch of v lies in a unit ball.

    That need only hold up to a few roundings of the entries. If `scalable`, it may be scaled down to zero
    too.
    """

    centre: Tensor  # (columns,)
    axes: Tensor  # (columns, unknowns)
    balls: tuple[int, ...]  # their dimensions
    scalable: bool = False


def enclosed_steps(domain: Domain, question: Question, changes: Interval) -> list[StepBalls]:
    """Those of which any may be the best. `changes` is the question's line of `Region.changes`."""
    ellipsoid = domain.ellipsoid
    inside = [column for column in question.columns if column in ellipsoid.columns] if ellipsoid else []
    if not ellipsoid or len(inside) < 2:
        return [_enclosed_step(question, changes, domain)]
    places = [question.columns.index(column) for column in inside]
    centre = torch.zeros_like(changes.low[places])
    if question.fill is None:
        axes = ellipsoid.steps(inside).to(centre)
    else:
        shadow = ellipsoid.shadow(inside)
        centre, axes = (
            shadow.centre.to(centre) - question.fill.to(centre)[places],
            shadow.axes.to(centre) * shadow.radius,
        )
    steps = [_enclosed_step(question, changes, domain, (inside, centre, axes))]
    if (axes.norm(dim=1) > 1.01 * changes.radius[places]).any():
        steps.append(_enclosed_step(question, changes, domain))
    return steps


def _enclosed_step(
    question: Question,
    changes: Interval,
    domain: Domain,
    oval: tuple[list[int], Tensor, Tensor] | None = None,
) -> StepBalls:
    """`oval` gives some columns, and the centre and axes of an ellipsoid that holds their steps."""
    count = len(question.columns)
    if question.ordered:
        return StepBalls(changes.high[:1], changes.high.new_empty(1, 0), (), scalable=True)
    changes = Interval(changes.low[:count], changes.high[:count])
    centre, radius = changes.middle, changes.radius
    place = {column: k for k, column in enumerate(question.columns)}
    blocks: list[tuple[list[int], Tensor]] = []
    if oval:
        own = [place.pop(column) for column in oval[0]]
        centre[own] = oval[1]
        blocks.append((own, oval[2]))
    for group in domain.one_hot.values() if question.fill is None else ():
        if group.columns[0] in place:
            # At most two columns change, in opposite directions.
            own = [place.pop(column) for column in group.columns]
            unit = torch.eye(len(own), dtype=centre.dtype, device=centre.device)
            blocks.append((own, math.sqrt(2) * (unit if group.at_most_one else unit - 1 / len(own))))
    blocks += [([k], radius[k].view(1, 1)) for k in place.values() if radius[k] > 0]
    axes, filled = centre.new_zeros(count, sum(block.shape[1] for _, block in blocks)), 0
    for own, block in blocks:
        axes[own, filled : filled + block.shape[1]] = block
        filled += block.shape[1]
    return StepBalls(centre, axes, tuple(block.shape[1] for _, block in blocks))
