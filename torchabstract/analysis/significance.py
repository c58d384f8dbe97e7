"""Whether each input's impact is at most a threshold, as the model really runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from .. import search
from ..arguments import amount
from ..domain import Domain
from ..question import Answer, Question, Stop
from ..report import Significance
from ..text import up
from . import limits, tolerances
from .intervals import motionless, prove
from .results import as_entries, as_report
from .study import Study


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

    `proved` holds for the model as it really runs, with its floating-point error. An input in `refuted` has
    a witness that exceeds the threshold, in exact arithmetic and when the model runs on it. What the timeout
    or rounding leaves open is in `unknown`.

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
    chosen = study.domain.select(inputs)
    limits.require_room_for(len(chosen), len(study.domain))
    questions = [Question(columns, study.rows) for _, columns in chosen]
    room = math.nextafter(threshold - study.rounding, -math.inf)
    atol = min(tolerances.default_atol(study), tolerances.NEGLIGIBLE * threshold)
    stop = Stop(study.budget, 0.0, atol, room, threshold)
    answers = prove(study, questions, stop, progress=progress)
    exceeding = _confirmed(study, questions, answers, stop)

    still, entries = motionless(study), as_entries(study, chosen, answers)
    proved, refuted, unknown = [], [], []
    for i, entry in enumerate(entries):
        if entry.upper <= room or still.issuperset(entry.columns):
            proved.append(entry.name)
        elif i in exceeding:
            refuted.append(entry.name)
        else:
            unknown.append(entry)
    if blocked := sum(entry.upper <= threshold for entry in unknown):
        study.notes.append(
            f"For {blocked} of the unknown inputs only the model's own rounding error (up to "
            f"{up(study.rounding)}) blocks the proof. Raise the threshold by that much, or run the model "
            "in float64 with model.double()."
        )
    if hidden := sum(entry.lower > threshold for entry in unknown):
        study.notes.append(
            f"For {hidden} of the unknown inputs the witness exceeds the threshold in exact arithmetic, but "
            "was not seen to when the model ran. In float64 (model.double()) the model rounds far less."
        )
    report = as_report(study, entries, stop, threshold)
    return Significance(report, threshold, proved, refuted, [entry.name for entry in unknown])


def _confirmed(study: Study, questions: Sequence[Question], answers: list[Answer], stop: Stop) -> set[int]:
    """The answers whose witness really exceeds the threshold. Those that rounding hides get a better one."""
    above = [i for i, answer in enumerate(answers) if answer.lower > stop.refute]
    hidden = [i for i in above if not _really_exceeds(study, answers[i], stop.refute)]
    if not hidden or stop.budget.spent:
        return set(above) - set(hidden)
    closing = Stop(stop.budget.share(1, most=stop.budget.elapsed() + 1), atol=stop.atol)
    better = prove(study, [questions[i] for i in hidden], closing, known=[answers[i] for i in hidden])
    for i, answer in zip(hidden, better, strict=True):
        answers[i] = replace(answer, status=stop.status(answer.lower, answer.upper))
    return set(above) - {i for i in hidden if not _really_exceeds(study, answers[i], stop.refute)}


def _really_exceeds(study: Study, answer: Answer, threshold: float) -> bool:
    if answer.lower - study.rounding > threshold:
        return True
    outputs = study.lowered.run(answer.witness)
    if outputs.shape[1] != study.network.n_outputs:
        return False
    return bool(torch.any((study.rows @ (outputs[0] - outputs[1])).abs() > threshold))
