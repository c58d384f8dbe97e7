"""Regions of a few points, which are all evaluated."""

import torch
from torch import Tensor

from ..analysis.study import Study
from ..budget import Budget
from .allowances import Allowances
from .chunk import Chunk, where
from .points import evaluate, least_change, most_change, widest_pair
from .verdicts import Judge

MOST_POINTS = 1024
"""In a region that is listed. The engine is quicker on a larger one."""

_NEGLIGIBLE = 1e-5


def answer_by_listing(
    study: Study, allowances: Allowances, judge: Judge | None, chunk: Chunk, values: Tensor, budget: Budget
) -> None:
    """Each region is its row with each of `values` (points, len(columns)) on the studied columns."""
    chunk.points = points = chunk.rows[:, None].repeat(1, len(values), 1)
    points[..., list(chunk.columns)] = values.to(study.network.dtype).double()
    cells = torch.arange(len(points), device="cpu")
    outputs = evaluate(study.network, points)
    low, high = outputs.weighted(study.rows)
    ends = widest_pair(low)
    if judge:
        # Among three or more classes, the widest pair need not be one with two decisions.
        first = outputs.values[cells, ends[:, 0], None]
        other = judge.rule.differ(outputs.values, first)
        distance = ((outputs.values - first) @ study.rows.T).abs().amax(-1).where(other, -1.0)
        missed = other.any(1) & ~other[cells, ends[:, 1]]
        ends[missed, 1] = distance.argmax(1)[missed]
    pair = cells[:, None], ends
    chunk.pairs = points[pair]
    change, drift = most_change(low, high), study.for_a_pair(allowances.everywhere.drift)
    if (
        drift > _NEGLIGIBLE * change.median() > 0
    ):  # as through norms, where the whole box is far worse than rows
        drift = min(drift, study.for_a_pair(allowances.within(chunk, cells).drift))
    chunk.lower = (least_change(low[pair], high[pair]) - drift).clamp(min=0)
    chunk.upper = change + drift if len(values) > 1 else torch.zeros_like(change)
    chunk.impact_open[:] = chunk.verdict_open[:] = False
    if judge:
        clearance = outputs.clearance(judge.rule).amin(1).where(~other.any(1), 0.0)
        chunk.stable[:] = len(values) == 1
        if len(split := where(other.any(1))):  # first, as bounding the rounding may take all the time
            chunk.flips[split] = judge.flipping(chunk.pairs[split], chunk.allowance[split])
        judge.mark_stable(chunk, where(~chunk.stable), clearance[~chunk.stable], budget)
        if len(rest := where(~chunk.stable & ~other.any(1))):
            chunk.flips[rest] = judge.flipping(chunk.pairs[rest], chunk.allowance[rest])
