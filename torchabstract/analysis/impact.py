"""How far each input can move the output."""

import math
from typing import Any

from torch import nn

from .. import search
from ..arguments import amount
from ..domain import Domain
from ..question import Question, Stop
from ..report import Report, Significance
from ..text import up
from .resume import check_resumable, known_answers
from .study import Study


def impact(
    model: nn.Module,
    domain: Domain,
    inputs: Any = None,
    output: Any = None,
    rtol: float = 0.01,
    atol: float | None = None,
    timeout: float | None = 60.0,
    method: str = "search",
    *,
    logits: bool = False,
    device: Any = None,
    n_jobs: int = 1,
    resume: Report | None = None,
    progress: search.Progress | None = None,
) -> Report:
    """Bound max |f(x) − f(x')| over the x, x' in the domain that differ only on one input, for each input.

    `inputs` lists names or positions, with a tuple for a group that varies together; None means all.
    `output` is an index, a weight vector, or None for the worst of all outputs. The work on an input stops
    once upper ≤ (1 + rtol)·lower + atol. The timeout covers the whole call and leaves intervals wider,
    never wrong. `resume` starts from an earlier report's intervals. model is not changed.

    >>> entry = ta.impact(model, ta.Domain.binary(13), timeout=5)[3]
    >>> x, x_other = entry.witness
    """
    study = Study(
        model,
        domain,
        output=output,
        timeout=timeout,
        method=method,
        logits=logits,
        device=device,
        n_jobs=n_jobs,
    )
    stop = Stop(
        study.budget, amount("rtol", rtol), study.default_atol if atol is None else amount("atol", atol)
    )
    if resume is not None:
        check_resumable(study, resume)
    return _report(study, inputs, stop, resume, progress)


def insignificant(
    model: nn.Module,
    domain: Domain,
    threshold: float,
    inputs: Any = None,
    output: Any = None,
    timeout: float | None = 60.0,
    method: str = "search",
    *,
    logits: bool = False,
    device: Any = None,
    n_jobs: int = 1,
    progress: search.Progress | None = None,
) -> Significance:
    """Sort inputs by whether their impact is at most threshold. The other arguments are those of `impact`.

    `proved` holds for the model as it really runs, with its floating-point error. An input in `refuted`
    has a witness that exceeds the threshold. What the timeout leaves open is in `unknown`.

    >>> ta.insignificant(model, domain, threshold=1.0).proved
    """
    threshold = amount("threshold", threshold)
    study = Study(
        model,
        domain,
        output=output,
        timeout=timeout,
        method=method,
        logits=logits,
        device=device,
        n_jobs=n_jobs,
    )
    room = math.nextafter(threshold - study.rounding, -math.inf)
    stop = Stop(study.budget, 0.0, min(study.default_atol, 1e-6 * threshold), room, threshold)
    report = _report(study, inputs, stop, None, progress)
    proved, refuted, unknown, blocked = [], [], [], []
    for entry in report:
        if entry.upper <= room or study.is_fixed(Question(entry.columns, study.rows)):
            proved.append(entry.name)
        elif entry.lower > threshold:
            refuted.append(entry.name)
        else:
            unknown.append(entry.name)
            blocked.append(entry.upper <= threshold)
    if any(blocked):
        study.notes.append(
            f"For {sum(blocked)} of the unknown inputs only the model's own rounding error (up to "
            f"{up(study.rounding)}) blocks the proof. Raise the threshold by that much, or run the model "
            "in float64 with model.double()."
        )
    return Significance(study.report(report.entries, stop, threshold), threshold, proved, refuted, unknown)


def _report(
    study: Study, inputs: Any, stop: Stop, resume: Report | None, progress: search.Progress | None
) -> Report:
    chosen = study.domain.select(inputs)
    if resume is not None and inputs is None:
        chosen = [(entry.name, entry.columns) for entry in resume]
    questions = [Question(columns, study.rows) for _, columns in chosen]
    study.rounding  # noqa: B018 (worked out now, so that the timeout covers it)
    known = None if resume is None else known_answers(study, questions, resume)
    answers = study.solve(questions, stop, known=known, progress=progress)
    entries = [study.entry(*item, answer) for item, answer in zip(chosen, answers, strict=True)]
    return study.report(entries, stop)
