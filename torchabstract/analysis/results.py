"""Answers in the form that users get."""

from collections.abc import Sequence

from torch import Tensor

from ..domain import Domain
from ..question import Answer, Stop
from ..report import Entry, Report
from .study import Study

Chosen = tuple[str, tuple[int, ...]]
"""The label and the columns of an input or group, as `Domain.select` gives them."""


def as_entries(study: Study, chosen: Sequence[Chosen], answers: Sequence[Answer]) -> list[Entry]:
    # Entries with no witness share one point; with thousands of inputs, copies of it would add up.
    pairs: dict[int, Tensor] = {}
    entries = []
    for (name, columns), answer in zip(chosen, answers, strict=True):
        if id(answer.witness) not in pairs:
            pairs[id(answer.witness)] = answer.witness.to(study.network.dtype, copy=True)
        x, other = pairs[id(answer.witness)]
        entries.append(Entry(name, columns, answer.lower, answer.upper, answer.status, (x, other)))
    return entries


def region_notes(domain: Domain) -> list[str]:
    """What a reader must know of impacts over less than a box."""
    if domain.is_box:
        return []
    return [
        domain.region_in_words(),
        "Both points of a pair lie in that region, so an input can look unimportant only because its "
        "neighbours pin it. Vary it together with them, as a group, to see what the model makes of it.",
    ]


def as_report(study: Study, entries: Sequence[Entry], stop: Stop, threshold: float | None = None) -> Report:
    return Report(
        entries=tuple(entries),
        domain=study.domain,
        output=study.output,
        method=study.method_name,
        rounding=study.rounding,
        rtol=stop.rtol,
        atol=stop.atol,
        seconds=study.budget.elapsed(),
        model_hash=study.model_hash,
        logits=study.logits,
        notes=tuple(dict.fromkeys([*region_notes(study.domain), *study.notes])),
        threshold=threshold,
        network=study.lowered.network,
        names=study.names,
    )
