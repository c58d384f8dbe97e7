"""A first bound on each cell, from affine forms over pieces of the studied input's range.

With x in piece p and x' in piece q, the shared inputs have the same symbols in both forms, so

    f(x) − f(x') ≤ centre[p] − centre[q] + Σ |shared[p] − shared[q]| + own[p] + own[q].

P pieces thus bound P² pairs of them, each of which would be a subproblem to the engine. The pieces of the
worst pairs are halved for as long as that helps, and the engine goes on from there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import Interval
from ..analysis.study import Study
from ..precision import round_down, round_up
from ..question import Stop
from .chunk import Chunk, where
from .decisions import Rule
from .forms import AffineForms, enclose, size_of, spelled_out
from .points import evaluate, least_change

FIRST_PIECES, MOST_PIECES = 8, 64

_MOST_WORK, _MOST_TERMS = 2 * 10**8, 2**22
"""For one piece. Larger networks are left to the engine."""

_MOST_CLASSES = 32
_TERMS_AT_ONCE, _FEWEST_CELLS = 2**21, 16
_STALLED = 0.85
"""A piece is halved no further if it has kept this share of its parent's slack."""


class Narrowed(NamedTuple):
    """For each cell of a chunk."""

    lower: Tensor
    upper: Tensor
    pairs: Tensor  # which reach lower
    clearance: Tensor  # all over the region


class _Pieces(NamedTuple):
    """Each starts with (cells, pieces). `rows` are the weights on the outputs."""

    ends: Tensor  # (2, studied columns)
    centre: Tensor  # (rows,)
    shared: Tensor  # (rows, shared inputs)
    slope: Tensor  # (rows,): the term of the studied input
    slack: Tensor  # (rows,): all other terms
    clearance: Tensor  # from another decision than the row's
    final: Tensor  # bool: not worth halving

    def of(self, cells: Tensor) -> "_Pieces":
        return _Pieces(*(field[cells] for field in self))


class Cutter:
    """For one studied input or group."""

    def __init__(
        self,
        study: Study,
        rule: Rule | None,
        columns: tuple[int, ...],
        moving: list[int],
        values: Tensor | None,
    ) -> None:
        """The pieces are `values` (count, len(columns)) if given, and else stretches of one column."""
        self.study, self.rule, self.values = study, rule and rule.on_outputs(), values
        self.columns, self.shared = list(columns), [column for column in moving if column not in columns]
        self.varied = self.shared + (self.columns if values is None else [])
        self.whole = bool(study.domain.integer[self.columns].all())
        head = study.network.head
        self.applies = (values is not None or len(columns) == 1) and not (
            head and head.kind == "softmax" and not 1 < head.weight.shape[1] <= _MOST_CLASSES
        )
        # Halving cannot remove the slack from shared inputs. The engine can, but is slow on heads and
        # products.
        worth_halving = not self.shared or head or "square" in study.network.curves
        self._most = MOST_PIECES if worth_halving else FIRST_PIECES
        if self.applies:
            self.layers = spelled_out(study.network)
            work, self.terms = size_of(self.layers, len(self.varied))
            self.applies = work <= _MOST_WORK and self.terms <= _MOST_TERMS

    def narrow(self, chunk: Chunk, stop: Stop) -> Narrowed:
        """Work on the cells that are `pieces_open`, all of them coarsely first, while the budget lasts."""
        found = Narrowed(
            torch.zeros_like(chunk.lower),
            chunk.upper.clone(),
            chunk.pairs.clone(),
            torch.full_like(chunk.lower, -torch.inf),
        )
        first = FIRST_PIECES if self.values is None else len(self.values)
        size = max(_TERMS_AT_ONCE // (self.terms * FIRST_PIECES), _FEWEST_CELLS)
        waiting = []
        for cells in where(chunk.pieces_open).split(size * FIRST_PIECES // first + 1):
            if len(cells) and not stop.budget.spent:
                pieces = self._measure(chunk, cells, self._first_ends(chunk, cells))
                waiting.append(self._review(chunk, found, cells, pieces, stop))
        while waiting and not stop.budget.spent:
            cells, worst, *fields = map(torch.cat, zip(*((a, b, *own) for a, b, own in waiting), strict=True))
            waiting = []
            for part in torch.arange(len(cells), device="cpu").split(2 * size):
                if len(part) and not stop.budget.spent:
                    pieces = self._halve(chunk, cells[part], _Pieces(*fields).of(part), worst[part])
                    waiting.append(self._review(chunk, found, cells[part], pieces, stop))
        return found

    def _first_ends(self, chunk: Chunk, cells: Tensor) -> Tensor:
        if self.values is not None:
            return self.values[None, :, None].expand(len(cells), -1, 2, -1)
        low, high = self._outer(chunk, cells)[:, None, :, self.columns].unbind(2)
        shares = torch.linspace(0, 1, FIRST_PIECES + 1, dtype=torch.float64, device="cpu")[:, None]
        cuts = torch.lerp(low, high, shares).clamp(low, high)
        cuts[:, :1], cuts[:, -1:] = low, high
        cuts = cuts.round() if self.whole else cuts
        return torch.stack([cuts[:, :-1], cuts[:, 1:]], 2)

    def _outer(self, chunk: Chunk, cells: Tensor) -> Tensor:
        (low, high), dtype = chunk.boxes[cells].unbind(1), self.study.network.dtype
        return torch.stack([round_down(low, dtype), round_up(high, dtype)], 1)

    def _boxes(self, chunk: Chunk, cells: Tensor, ends: Tensor) -> Tensor:
        """(cells · pieces, 2, n)"""
        boxes = self._outer(chunk, cells)[:, None].repeat(1, ends.shape[1], 1, 1)
        dtype = self.study.network.dtype if self.values is not None else torch.float64
        boxes[..., self.columns] = ends.to(dtype).double()
        return boxes.flatten(0, 1)

    def _enclosed(self, boxes: Tensor) -> Iterator[tuple[AffineForms, list[Interval]]]:
        for part in boxes.to(self.study.network.device).split(max(_TERMS_AT_ONCE // self.terms, 1)):
            yield enclose(self.layers, part[:, 0], part[:, 1], self.varied)

    def neurons(self, chunk: Chunk, cells: Tensor) -> Iterator[list[Interval]] | None:
        """Batches of bounds on the network's pre-activations that cover some regions, if all have pieces."""
        if not all(cell in chunk.pieces for cell in cells.tolist()):
            return None
        boxes = torch.cat([self._boxes(chunk, cell[None], chunk.pieces[int(cell)][None]) for cell in cells])
        return (bounds[: len(self.study.network.layers)] for _, bounds in self._enclosed(boxes))

    def _measure(self, chunk: Chunk, cells: Tensor, ends: Tensor) -> _Pieces:
        rule, shared, rows = self.rule, len(self.shared), self.study.rows.to(self.study.network.device)
        if rule:
            decisions = chunk.decisions[cells].repeat_interleave(ends.shape[1], 0)
        parts, start = [], 0
        for outputs, _ in self._enclosed(self._boxes(chunk, cells, ends)):
            forms, clearance = outputs.weighted(rows), outputs.centre.new_zeros(len(outputs.centre))
            if rule:
                own, start = decisions[start : start + len(clearance)], start + len(clearance)
                aims = outputs.weighted(rule.aims(own).to(rows))
                clearance = rule.clearance(own, (aims.centre + aims.reach()).cpu())
            slope = forms.terms[:, shared : len(self.varied)].sum(1)
            parts.append(
                (forms.centre, forms.terms[:, :shared].mT, slope, forms.reach(len(self.varied)), clearance)
            )
        centre, terms, slope, slack, clearance = (
            torch.cat(field).cpu().unflatten(0, ends.shape[:2]) for field in zip(*parts, strict=True)
        )
        # What has overflowed keeps an infinite slack and nothing else.
        lost = ~(centre + slack).isfinite()
        centre, slope, slack = (
            centre.where(~lost, 0.0),
            slope.where(~lost, 0.0),
            slack.where(~lost, torch.inf),
        )
        points = (ends[:, :, 0] == ends[:, :, 1]).all(2)
        clearance = clearance.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        return _Pieces(ends, centre, terms.where(~lost[..., None], 0.0), slope, slack, clearance, points)

    def _review(
        self, chunk: Chunk, found: Narrowed, cells: Tensor, pieces: _Pieces, stop: Stop
    ) -> tuple[Tensor, Tensor, _Pieces]:
        """Record what the pieces show. Returns the cells to go on with, their two worst pieces, and all."""
        study, count = self.study, pieces.final.shape[1]
        centre, slope, slack = (field.mT for field in (pieces.centre, pieces.slope.abs(), pieces.slack))
        shared = pieces.shared.transpose(1, 2).contiguous()
        likely = (
            (centre + slope)[..., None] - (centre - slope)[..., None, :] + torch.cdist(shared, shared, p=1)
        )
        bounds = (likely + slack[..., None] + slack[..., None, :]).amax(1).nan_to_num(torch.inf, torch.inf)
        bounds.diagonal(0, 1, 2).masked_fill_((pieces.ends[:, :, 0] == pieces.ends[:, :, 1]).all(2), 0.0)
        top, place = bounds.flatten(1).max(1)
        found.upper[cells] = found.upper[cells].minimum(top.clamp(min=0) + study.drift)
        found.clearance[cells] = found.clearance[cells].maximum(pieces.clearance.amin(1))

        pairs = self._corners(chunk, cells, pieces, likely.flatten(1).argmax(1))
        change = least_change(*evaluate(study.network, pairs).weighted(study.rows)) - study.drift
        better = change > found.lower[cells]
        found.lower[cells[better]], found.pairs[cells[better]] = change[better], pairs[better]

        closed = found.upper[cells] <= (1 + stop.rtol) * found.lower[cells] + stop.atol
        stalled = pieces.final.gather(1, torch.stack([place // count, place % count], 1)).all(1)
        going = ~closed & ~stalled & (count < self._most)
        chunk.pieces_open[cells] = going
        chunk.pieces.update(zip(cells.tolist(), pieces.ends, strict=True))
        urgency = torch.maximum(bounds.amax(1), bounds.amax(2)).masked_fill(pieces.final, -torch.inf)
        return cells[going], urgency[going].topk(min(2, count)).indices, pieces.of(going)

    def _corners(self, chunk: Chunk, cells: Tensor, pieces: _Pieces, place: Tensor) -> Tensor:
        """The pairs (cells, 2, n) that are best for the forms at one (row, piece, piece) each."""
        count, dtype = pieces.final.shape[1], self.study.network.dtype
        own, row = torch.arange(len(cells), device="cpu")[:, None], place[:, None] // count**2
        both = torch.stack([place // count % count, place % count], 1)
        (low, high), rows = chunk.boxes[cells, None].unbind(2), chunk.rows[cells, None]
        pairs = rows.repeat(1, 2, 1)
        first, second = pieces.shared[own, both, row].unbind(1)
        pairs[..., self.shared] = high[..., self.shared].where(
            (first > second)[:, None], low[..., self.shared]
        )
        rising = pieces.slope[own, both, row] > 0
        rising[:, 1] = ~rising[:, 1]
        pairs[..., self.columns] = pieces.ends[own, both, rising.long()]
        low, high = round_up(low, dtype), round_down(high, dtype)
        return pairs.to(dtype).double().clamp(low, high).where(low <= high, rows)

    def _halve(self, chunk: Chunk, cells: Tensor, pieces: _Pieces, worst: Tensor) -> _Pieces:
        chosen = torch.arange(len(cells), device="cpu")[:, None], worst
        low, high = pieces.ends[chosen].unbind(2)
        middle = (low / 2 + high / 2).clamp(low, high)
        left, right = (middle.floor(), (middle.floor() + 1).minimum(high)) if self.whole else (middle, middle)
        halves = self._measure(
            chunk, cells, torch.cat([torch.stack([low, left], 2), torch.stack([right, high], 2)], 1)
        )
        halves.final.logical_or_(halves.slack.sum(2) > _STALLED * pieces.slack[chosen].sum(2).repeat(1, 2))
        fields = (old.index_put(chosen, new[:, :2]) for old, new in zip(pieces, halves, strict=True))
        return _Pieces(*(torch.cat([old, new[:, 2:]], 1) for old, new in zip(fields, halves, strict=True)))
