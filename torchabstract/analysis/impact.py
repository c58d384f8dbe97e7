"""How far each input can move the output."""

from typing import Any

from torch import nn

from .. import search
from ..arguments import amount
from ..domain import Domain
from ..question import Question, Stop
from ..report import Report
from . import limits, tolerances
from .intervals import prove
from .results import as_entries, as_report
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
    rtol = amount("rtol", rtol)
    if atol is None:
        stop = Stop(study.budget, max(rtol, tolerances.NEGLIGIBLE), tolerances.default_atol(study))
    else:
        stop = Stop(study.budget, rtol, amount("atol", atol))
    chosen = study.domain.select(inputs)
    if resume is not None:
        check_resumable(study, resume)
        if inputs is None:
            chosen = [(entry.name, entry.columns) for entry in resume]
    limits.require_room_for(len(chosen), len(study.domain))
    questions = [Question(columns, study.rows) for _, columns in chosen]
    study.rounding  # noqa: B018 (worked out now, so that the timeout covers it)
    known = None if resume is None else known_answers(study, questions, resume)
    answers = prove(study, questions, stop, known=known, progress=progress)
    return as_report(study, as_entries(study, chosen, answers), stop)
