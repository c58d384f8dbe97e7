"""Which way each input moves the output."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .. import search
from ..arguments import amount
from ..domain import Domain
from ..errors import ArgumentError
from ..question import Answer, Question, Status, Stop
from ..report import Entry
from . import limits, tolerances
from .intervals import prove
from .results import Chosen, as_entries
from .study import Study

Verdict = Literal["increasing", "decreasing", "constant", "both", "unknown"]

_IMPACT_SHARE, _IMPACT_SECONDS = 1 / 3, 2.0
"""The most time that goes into the impacts, which bound both the rise and the fall."""

_ALIKE = 100.0
"""Outputs whose tolerances are within this factor share the smallest, and one search."""


@dataclass(frozen=True, eq=False)
class Direction:
    """How far the output can rise, and how far it can fall, when one input goes up.

    The verdict is proved in exact arithmetic: "increasing" means that no output falls by more than its
    tolerance, and `tolerance` is the largest of those. In both witnesses the first point has the larger value
    of the input. A category goes up from the first of its two `labels` to the second.
    """

    rise: Entry
    fall: Entry
    tolerance: float
    verdict: Verdict
    labels: tuple[str, ...] = ()


def direction(
    model: nn.Module,
    domain: Domain,
    inputs: Any = None,
    output: Any = None,
    *,
    tolerance: float | None = None,
    timeout: float | None = 60.0,
    logits: bool = False,
    device: Any = None,
    n_jobs: int = 1,
    progress: search.Progress | None = None,
) -> dict[str, Direction]:
    """Prove for each input that the output only rises or only falls with it, or find witnesses of both.

    With output=None the verdict is on all outputs together. The default tolerance is about a millionth of
    that input's own effect on that output. Categories of more than two labels have no order and are left out.

    >>> ta.direction(model, domain, ["dose"])["dose"].verdict
    """
    study = Study(model, domain, output=output, timeout=timeout, logits=logits, device=device, n_jobs=n_jobs)
    tolerance = None if tolerance is None else amount("tolerance", tolerance)
    chosen = _ordered_inputs(study.domain, inputs)
    limits.require_room_for(len(chosen), len(study.domain), questions_each=3)
    if not chosen:
        return {}
    impacts = _impacts(study, chosen, tolerance, progress)
    if tolerance is None:
        levels = tolerances.own_tolerances(
            study, [_busiest(study, columns) for _, columns in chosen], [impact.upper for impact in impacts]
        )
    else:
        levels = study.rows.new_full((len(chosen), len(study.rows)), tolerance)

    @functools.cache  # the search prepares each distinct tensor of rows once
    def signed_rows(rows: tuple[int, ...], sign: int) -> Tensor:
        return sign * study.rows[list(rows)]

    places, questions, known = [], [], []
    for position, ((_, columns), impact) in enumerate(zip(chosen, impacts, strict=True)):
        start = _start(study.domain, impact, columns)
        for rows, level in _alike(levels[position]):
            for sign in (1, -1):
                places.append((position, sign))
                questions.append(_signed(columns, signed_rows(rows, sign), level))
                known.append(start)
    answers = prove(study, questions, Stop(study.budget, 0.0), known=known, progress=progress)

    sides: dict[tuple[int, int], list[tuple[Answer, float]]] = {}
    for place, question, answer in zip(places, questions, answers, strict=True):
        found = _inside(study.domain, question, answer, impacts[place[0]])
        sides.setdefault(place, []).append((found, question.prove or 0.0))
    return {item[0]: _direction(study, item, sides[i, 1], sides[i, -1]) for i, item in enumerate(chosen)}


def _ordered_inputs(domain: Domain, inputs: Any) -> list[Chosen]:
    chosen: list[Chosen] = []
    for name, columns in domain.select(inputs):
        labels = _labels(domain, name)
        free = all(domain.lower[column] < domain.upper[column] for column in columns)
        if (len(columns) == 1 and len(labels) <= 2) or (len(columns) == len(labels) == 2 and free):
            chosen.append((name, columns))
        elif inputs is not None:
            raise ArgumentError(
                f"{name!r} has no order, so no direction; ask for single inputs, or categories of two labels"
            )
    return chosen


def _labels(domain: Domain, name: str) -> tuple[str, ...]:
    """Those of a category or a one-hot group, in the model's order."""
    if (group := domain.one_hot.get(name)) and len(group.columns) > 1:
        return ("none",) * group.at_most_one + tuple(domain.names[i] for i in sorted(group.columns))
    return tuple(map(str, domain.categories.get(name, ())))


def _busiest(study: Study, columns: tuple[int, ...]) -> int:
    return max(columns, key=lambda column: float(study.network.layers[0].weight[:, column].abs().sum()))


def _impacts(
    study: Study, chosen: Sequence[Chosen], tolerance: float | None, progress: search.Progress | None
) -> list[Answer]:
    """A verdict stops its search at the first witness, and would leave the bounds crude without these."""

    def unfinished(finished: int, total: int) -> None:
        try:
            if progress:
                progress(0, 2 * total)
        except StopIteration:
            study.budget.interrupt()
            raise

    budget = study.budget.share(_IMPACT_SHARE, _IMPACT_SECONDS)
    enough = -math.inf if tolerance is None else tolerance
    stop = Stop(budget, atol=tolerances.default_atol(study), prove=enough)
    questions = [Question(columns, study.rows) for _, columns in chosen]
    return prove(study, questions, stop, progress=unfinished if callable(progress) else progress)


def _start(domain: Domain, impact: Answer, columns: tuple[int, ...]) -> Answer:
    """The impact's witness with the larger value first, and its bound unless a fill may leave the region."""
    x, other = impact.witness[:, columns[-1]]
    upper = impact.upper if len(columns) == 1 or domain.is_box else math.inf
    return Answer(0.0, upper, impact.witness if x >= other else impact.witness.flip(0), Status.TIMEOUT)


def _alike(levels: Tensor) -> list[tuple[tuple[int, ...], float]]:
    """Groups of rows with similar tolerances, each with its smallest."""
    groups, left = [], torch.ones_like(levels, dtype=torch.bool)
    while left.any():
        least = float(levels[left].min())
        members = left & (levels <= _ALIKE * least)
        groups.append((tuple(members.nonzero()[:, 0].tolist()), least))
        left &= ~members
    return groups


def _signed(columns: tuple[int, ...], rows: Tensor, level: float) -> Question:
    """For two one-hot columns, x' has the first label, so a pair can only go up."""
    fill = rows.new_tensor([1.0, 0.0]) if len(columns) == 2 else None
    return Question(columns, rows, fill, signed=True, prove=level, refute=level)


def _inside(domain: Domain, question: Question, answer: Answer, impact: Answer) -> Answer:
    """No constraint binds a fill value, so drop a witness that leaves the region."""
    if question.fill is None:
        return answer
    answer, inner = replace(answer, upper=min(answer.upper, impact.upper)), domain.contains(answer.witness)
    if answer.lower > 0 and inner[1] >= inner[0]:
        return answer
    status = Status.LOOSE if answer.lower > 0 else answer.status
    return Answer(0.0, answer.upper, answer.witness[:1].repeat(2, 1), status)


def _direction(
    study: Study, item: Chosen, rises: list[tuple[Answer, float]], falls: list[tuple[Answer, float]]
) -> Direction:
    """From an answer and its tolerance for each group of outputs."""
    sides = rises, falls
    never_rises, never_falls = (all(answer.upper <= level for answer, level in side) for side in sides)
    verdict: Verdict = "unknown"
    if never_falls:
        verdict = "constant" if never_rises else "increasing"
    elif never_rises:
        verdict = "decreasing"
    elif all(any(answer.lower > level for answer, level in side) for side in sides):
        verdict = "both"
    rise, fall = as_entries(study, [item, item], [_worst(side) for side in sides])
    return Direction(rise, fall, max(level for _, level in rises), verdict, _labels(study.domain, item[0]))


def _worst(side: list[tuple[Answer, float]]) -> Answer:
    """The largest bound, with a witness that exceeds its tolerance if there is one."""
    best, _ = max(side, key=lambda found: (found[0].lower > found[1], found[0].lower))
    highest = max((answer for answer, _ in side), key=lambda answer: answer.upper)
    status = Status.DECIDED if highest.status is Status.CLOSED and highest is not best else highest.status
    return replace(best, upper=highest.upper, status=status)
