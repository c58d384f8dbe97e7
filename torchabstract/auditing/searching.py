"""Regions that cannot be listed: bounded on pieces, and then as a chunk of questions to the engine."""

from dataclasses import replace

import torch
from torch import Tensor

from .. import search
from ..analysis.intervals import prove
from ..analysis.study import Study
from ..network import UNIT
from ..question import Answer, Question, Status, Stop
from .chunk import Chunk, where
from .crossing import cross
from .pieces import Cutter
from .points import evaluate, least_change
from .verdicts import Judge

_PIECES_SHARE, _VERDICTS_SHARE = 0.8, 0.5
"""Of the time that a chunk has left. What they do not need goes to the engine's intervals."""

_UNFINISHED = (Status.TIMEOUT, Status.INTERRUPTED)


def answer_by_pieces(judge: Judge | None, cutter: Cutter, chunk: Chunk, stop: Stop) -> None:
    found = cutter.narrow(chunk, stop.share(_PIECES_SHARE))
    cells = torch.arange(len(chunk.rows), device="cpu")
    _adopt(judge, chunk, cells, found.lower, found.upper, found.pairs)
    chunk.impact_open &= ~(chunk.upper <= (1 + stop.rtol) * chunk.lower + stop.atol)
    if judge:
        _find_flips(judge, chunk, found.clearance <= 0, chunk.rows)
        judge.mark_stable(chunk, cells, found.clearance.where(~chunk.stable, -1.0), stop.budget)
        chunk.verdict_open &= ~chunk.stable & ~chunk.flips


def answer_by_search(
    study: Study, judge: Judge | None, chunk: Chunk, stop: Stop, progress: search.Progress | None
) -> None:
    """Work on the open cells until `stop`. Verdicts come first, as a gate rests on them."""
    rivals = chunk.rows.clone()  # for each cell, the point found nearest to another decision than the row's
    if judge:
        verdicts = replace(stop.share(_VERDICTS_SHARE if chunk.impact_open.any() else 1), rtol=0.0)
        before = chunk.allowance.clone()
        _bound_aims(
            judge, chunk, where(chunk.verdict_open & ~chunk.stable & ~chunk.flips), rivals, verdicts, progress
        )
        # A smaller allowance puts a proof within reach that the engine had given up.
        again = (chunk.allowance < before) & ~chunk.stable
        _bound_aims(judge, chunk, where(again), rivals, verdicts, progress)
    _bound_impacts(study, judge, chunk, stop, progress)
    if judge:
        _find_flips(judge, chunk, ~chunk.stable, rivals)
        chunk.verdict_open &= ~chunk.stable & ~chunk.flips


def _bound_aims(
    judge: Judge, chunk: Chunk, cells: Tensor, rivals: Tensor, stop: Stop, progress: search.Progress | None
) -> None:
    """The most that each aim can rise from the row is a signed question, with the row as its fill value."""
    if not len(cells):
        return
    study, rule, rows, boxes = judge.study, judge.rule, chunk.rows[cells], chunk.boxes[cells]
    network = replace(study.network, head=None) if rule.on_logits else study.network
    decisions = chunk.decisions[cells]
    aims, at_row = rule.aims(decisions), evaluate(network, rows)
    start = (aims * at_row.values[:, None] + aims.abs() * at_row.error[:, None]).sum(-1)  # from above
    allowance = chunk.allowance[cells, None]
    enough = (rule.limits(decisions, 1.001 * allowance + 1e-9) - start).nan_to_num(-torch.inf, 1e300, -1e300)
    crossed = (rule.limits(decisions, torch.zeros_like(allowance)) - start).nan_to_num(0.0, 1e300, -1e300)
    varied = {*chunk.columns, *where((boxes[:, 0] < boxes[:, 1]).any(0)).tolist()}
    columns = tuple(sorted(varied))
    questions = [
        Question(columns, aim[None], fill, signed=True, within=box, prove=low, refute=high)
        for own, fill, box, lows, highs in zip(
            aims, rows[:, columns], boxes, enough.tolist(), crossed.tolist(), strict=True
        )
        for aim, low, high in zip(own, lows, highs, strict=True)
    ]
    answers = study.solver.solve(network, study.domain, questions, stop, None, progress)
    reached, rise, points, unfinished = (part.unflatten(0, aims.shape[:2]) for part in _stacked(answers))
    highest = start + rise + 4 * UNIT * (start.abs() + rise.abs())
    judge.mark_stable(chunk, cells, rule.clearance(decisions, highest), stop.budget)
    nearest = (reached - crossed).argmax(1)
    rivals[cells] = points[torch.arange(len(cells), device="cpu"), nearest, 0]
    chunk.verdict_open[cells] = unfinished.any(1) | stop.budget.spent


def _bound_impacts(
    study: Study, judge: Judge | None, chunk: Chunk, stop: Stop, progress: search.Progress | None
) -> None:
    if not len(cells := where(chunk.impact_open)):
        return
    questions = [Question(chunk.columns, study.rows, within=box) for box in chunk.boxes[cells]]
    ends = chunk.lower[cells].tolist(), chunk.upper[cells].tolist(), chunk.pairs[cells]
    known = [Answer(*own, Status.TIMEOUT) for own in zip(*ends, strict=True)]
    lower, upper, pairs, unfinished = _stacked(prove(study, questions, stop, known=known, progress=progress))
    chunk.impact_open[cells] = unfinished
    _adopt(judge, chunk, cells, lower, upper, pairs)


def _adopt(
    judge: Judge | None, chunk: Chunk, cells: Tensor, lower: Tensor, upper: Tensor, pairs: Tensor
) -> None:
    """Keep what is better. The witness of a flip gives way only to another."""
    chunk.upper[cells] = upper.fmin(chunk.upper[cells])
    better = lower > chunk.lower[cells]
    if judge and (flipped := chunk.flips[cells] & better).any():
        better[flipped.clone()] = judge.flipping(pairs[flipped], chunk.allowance[cells[flipped]])
    chunk.lower[cells[better]], chunk.pairs[cells[better]] = lower[better], pairs[better]


def _find_flips(judge: Judge, chunk: Chunk, wanted: Tensor, rivals: Tensor) -> None:
    """The witness of the impact often has two decisions. If not, it is moved until it has."""
    study, rule = judge.study, judge.rule
    if not len(cells := where(wanted & ~chunk.stable & ~chunk.flips)):
        return
    chunk.flips[cells] = judge.flipping(chunk.pairs[cells], chunk.allowance[cells])
    if not len(cells := cells[~chunk.flips[cells]]):
        return
    points = torch.stack([chunk.pairs[cells, 0], chunk.rows[cells], rivals[cells]], 1)
    here, at_row, at_rival = evaluate(study.network, points).values.unbind(1)
    to_row = rule.differ(here, at_row)
    targets, possible = (
        points[:, 1].where(to_row[:, None], points[:, 2]),
        to_row | rule.differ(here, at_rival),
    )
    cells, targets = cells[possible], targets[possible]
    found, pairs = cross(
        study.network, rule, study.rows, chunk.columns, chunk.pairs[cells], targets, chunk.allowance[cells]
    )
    if found.any():
        cells, pairs = cells[found], pairs[found]
        flips = judge.flipping(pairs, chunk.allowance[cells])
        change = least_change(*evaluate(study.network, pairs).weighted(study.rows)) - study.drift
        cells = cells[flips]
        chunk.flips[cells], chunk.pairs[cells], chunk.lower[cells] = (
            True,
            pairs[flips],
            change[flips].clamp(min=0),
        )


def _stacked(answers: list[Answer]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The lower ends, the upper ends, the witnesses, and whether more time would help."""
    pairs = torch.stack([answer.witness for answer in answers])
    lower, upper = pairs.new_tensor([(answer.lower, answer.upper) for answer in answers]).T
    return (
        lower,
        upper,
        pairs,
        torch.tensor([answer.status in _UNFINISHED for answer in answers], device="cpu"),
    )
