"""What a domain's shape implies for each question: the parts that its points may lie in, and its steps.

Parts are numbered as `Region.boxes`: 0 is the whole domain, and the parts of a union count from 1.
A *pairing* is the part of x times BASE, plus the part of x'. Each pairing of a question gets its own goals.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..activations import UNIT, Pair
from ..domain import Domain
from ..domain.unions import MAX_PARTS
from ..question import Question

BASE = 2 * MAX_PARTS


def numbered(domain: Domain) -> list[tuple[int, Domain]]:
    return list(enumerate(domain.parts, start=int(len(domain.parts) > 1)))


def parts_of(pairing: Tensor) -> Pair:
    first = (pairing / BASE).floor()
    return Pair(first, pairing - first * BASE)


def pairings(domain: Domain, questions: Sequence[Question]) -> list[list[int]]:
    """For each question, the pairings that the parts' ranges do not rule out."""
    if len(domain.parts) == 1:
        return [[0]] * len(questions)
    lower, upper = (
        torch.stack(ends) for ends in zip(*((p.lower, p.upper) for p in domain.parts), strict=True)
    )
    differing = ((lower != lower[0]) | (upper != upper[0])).any(0).nonzero()[:, 0]
    below = upper[:, None, differing] < lower[None, :, differing]  # (part of x, part of x', column)
    found = []
    for question in questions:
        varies = torch.isin(differing, differing.new_tensor(question.columns))
        apart = below.transpose(0, 1) & ~varies | (below if question.ordered else below & ~varies)
        possible = ~apart.any(2) if question.fill is None else torch.eye(len(lower), device="cpu")
        found.append([(p + 1) * BASE + q + 1 for p, q in possible.nonzero().tolist()])
    return found


def reach(domain: Domain, questions: Sequence[Question], columns: Tensor) -> Tensor:
    """The most by which the cuts let x and x' differ on each question's (questions, most) `columns`."""
    if not any(part.is_cut for part in domain.parts):
        return domain.step.new_full((1, 1), torch.inf).expand(columns.shape)
    found = torch.stack([_reach(part, questions, columns) for part in domain.parts]).amax(0)
    crossing = [len(own) > len(domain.parts) for own in pairings(domain, questions)]
    return found.masked_fill(found.new_tensor(crossing)[:, None] > 0, torch.inf)


def _reach(part: Domain, questions: Sequence[Question], columns: Tensor) -> Tensor:
    weights, low, high = part.slabs
    by_slab = ((high - low)[:, None] / weights.abs()).nan_to_num(torch.inf, torch.inf) * (1 + 8 * UNIT)
    alone = torch.cat([by_slab, torch.full_like(part.step[None], torch.inf)]).amin(0)
    if ellipsoid := part.ellipsoid:
        alone[list(ellipsoid.columns)] = alone[list(ellipsoid.columns)].minimum(ellipsoid.chords())
    found = alone[columns]
    for own, listed, question in zip(found, columns, questions, strict=True):
        if len(question.columns) > 1:
            together = torch.full_like(alone, torch.inf)
            inside = sorted({*question.columns} & {*ellipsoid.columns}) if ellipsoid else []
            if ellipsoid and inside and question.fill is None:
                together[inside] = ellipsoid.steps(inside).norm(dim=1) * (1 + 1e-12)
            own.copy_(together[listed])
    return found
