"""Starting from an earlier report. Its witnesses are replayed; its upper bounds are taken on trust."""

import math

import torch

from ..errors import ArgumentError
from ..question import Answer, Question, Status
from ..report import Entry, Report
from .methods import METHODS
from .study import Study


def check_resumable(study: Study, report: Report) -> None:
    if not isinstance(report, Report):
        raise ArgumentError(f"resume is a {type(report).__name__}; give a Report, or ta.Report.load(path)")
    same = {
        "model": report.model_hash == study.model_hash,
        "domain": report.domain == study.domain,
        "output": report.output == study.output and report.logits == study.logits,
    }
    for what, matches in same.items():
        if not matches:
            raise ArgumentError(f"the report to resume is for another {what}; start a new one without resume")
    for first in range(0, len(report), 256):
        _check_witnesses(study, report.entries[first : first + 256])
    # Bounds that rested on a solver's word still do.
    study.notes += [note for method in METHODS.values() for note in method.notes if note in report.notes]


def _check_witnesses(study: Study, entries: tuple[Entry, ...]) -> None:
    pairs = torch.stack([torch.stack(entry.witness) for entry in entries]).double()
    reach, domain = torch.zeros_like(pairs[:, 0]), study.domain.inward(study.network.dtype)
    for row, entry in zip(reach, entries, strict=True):
        row[list(entry.columns)] = domain.step[list(entry.columns)]
    allowed = domain.contains(pairs).all(1) & ((pairs[:, 0] - pairs[:, 1]).abs() <= reach).all(1)
    values = study.network(pairs.to(study.network.device)).cpu() @ study.rows.T
    reached = (values[:, 0] - values[:, 1]).abs().amax(1) + 1e-12 * values.abs().amax((1, 2))
    for entry, inside, value in zip(entries, allowed.tolist(), reached.tolist(), strict=True):
        if not inside or value < entry.lower:
            raise ArgumentError(f"the witness of {entry.name!r} in the report to resume does not replay")


def known_answers(study: Study, questions: list[Question], report: Report) -> list[Answer]:
    start = study.domain.inward(study.network.dtype).sample(1, torch.Generator().manual_seed(0))
    nothing = Answer(0.0, math.inf, start.repeat(2, 1), Status.TIMEOUT)
    earlier = {e.columns: Answer(e.lower, e.upper, torch.stack(e.witness).double(), e.status) for e in report}
    return [earlier.get(question.columns, nothing) for question in questions]
