"""From a solver's answers about the Network to intervals that hold for the user's model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from torch import Tensor

from .. import search
from ..errors import ArgumentError
from ..network import UNIT
from ..question import Answer, Question, Status, Stop
from ..sparse import SparseRows
from .study import Study

Levels = TypeVar("Levels", Stop, Question)


def prove(
    study: Study,
    questions: Sequence[Question],
    stop: Stop,
    *,
    known: list[Answer] | None = None,
    progress: search.Progress | None = None,
) -> list[Answer]:
    """Intervals for the user's model in exact arithmetic. They only tighten those in `known`."""
    drift = study.drift
    spans = {id(question.outputs): question.outputs for question in questions}
    ceilings = {key: _ceiling(study, rows) for key, rows in spans.items()}
    answers = study.solver.solve(
        study.network,
        study.domain,
        [_stricter(question, drift, stop.rtol) for question in questions],
        _stricter(stop, drift, stop.rtol),
        known and [replace(answer, upper=answer.upper + 2 * drift) for answer in known],
        progress,
        study.root if search.Root.serves(questions) else None,
    )
    still, results = motionless(study), []
    for i, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        low, high, witness = answer.lower, answer.upper, answer.witness
        if question.fill is None and still.issuperset(question.columns):
            low = high = 0.0
        elif drift:
            low, high = math.nextafter(low - drift, -math.inf), math.nextafter(high + drift, math.inf)
        high = min(high, ceilings[id(question.outputs)])
        if not question.signed or question.fill is None:
            low = max(low, 0.0)
        if known:
            high = min(high, known[i].upper)
            if known[i].lower > low:
                low, witness = known[i].lower, known[i].witness
            if low > high:
                raise ArgumentError("the report to resume claims a bound that a witness beats; discard it")
        reason = _why_open(answer.status, stop)
        results.append(Answer(low, high, witness, stop.of(question).status(low, high, reason)))
    return results


def _why_open(status: Status, stop: Stop) -> Status:
    """The status of an interval that does not meet the stop once it is widened by the drift."""
    if status in (Status.CLOSED, Status.DECIDED):
        return Status.LOOSE
    return Status.INTERRUPTED if status is Status.TIMEOUT and stop.budget.interrupted else status


def motionless(study: Study) -> set[int]:
    """The columns on which x and x' are always equal, so that not even rounding can tell them apart."""
    lower, upper, step = (
        part.numpy() for part in (study.domain.lower, study.domain.upper, study.domain.step)
    )
    return set(((lower == upper) | (step == 0)).nonzero()[0].tolist())


def _stricter(levels: Levels, drift: float, rtol: float) -> Levels:
    """Stopping levels for the network that still hold once its answers are widened by the drift."""
    if not drift:
        return levels
    changes = {}
    if levels.atol is not None:
        changes["atol"] = max(levels.atol - (2 + rtol) * drift, 0)
    if levels.prove is not None:
        changes["prove"] = levels.prove - 2 * drift
    if levels.refute is not None:
        changes["refute"] = levels.refute + 2 * drift
    return replace(levels, **changes)  # type: ignore[arg-type]


def _ceiling(study: Study, outputs: Tensor) -> float:
    """What squashed outputs alone say of any question about these rows."""
    if not (study.network.head or study.network.curves):
        return math.inf
    rows = study.sparse_rows if outputs is study.rows else SparseRows.of(outputs)
    return min(head_range(study, rows), _squashed_range(study, rows))


def head_range(study: Study, rows: SparseRows) -> float:
    """The width of the range that a final sigmoid, tanh or softmax confines the rows to."""
    head = study.lowered.network.head
    if head is None:
        return math.inf
    weights, size = head.weights_of(rows), float((rows.abs() @ head.sizes).max())
    if head.kind == "softmax":
        least, most = weights.ends()
        width = float((most - least).max())
    else:
        width = float(weights.values.abs().sum(1).max()) * (2 if head.kind == "tanh" else 1)
    whole = not (rows.values.frac().any() or head.sparse.values.frac().any()) and size < 2**50
    error = 0.0 if whole else 8 * UNIT * sum(head.weight.shape) * size
    return width + error + study.for_a_pair(study.lowered.head_drift)


def _squashed_range(study: Study, rows: SparseRows) -> float:
    """The same for a model that squashes only some of its outputs, as far as the rows pick single ones."""
    picked = rows.values != 0
    if (picked.sum(1) != 1).any():
        return math.inf
    return float((rows.values[picked].abs() * study.lowered.output_widths[rows.columns[picked]]).max())
