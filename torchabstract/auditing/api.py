"""How far each input can move the output of given rows, and whether it can change their decision."""

from typing import Any

import torch
from torch import Tensor

from .. import search
from ..analysis.study import Study
from ..analysis.tolerances import default_atol
from ..arguments import amount
from ..budget import Budget
from ..domain import Domain, checked_domain
from ..errors import ArgumentError
from ..messages import listing
from ..question import Stop
from .auditor import Auditor, needs_engine
from .decisions import rule_for
from .regions import Regions, checked_radius
from .result import Audit

MOST_VALUES = 100_000_000
"""Rows times inputs. The table and the results stay in memory."""


def audit(
    model: Any,
    domain: Domain,
    rows: Any,
    inputs: Any = None,
    radius: Any = 0.0,
    output: Any = None,
    decision: float | str | None = None,
    rtol: float = 0.01,
    timeout: float | None = 60.0,
    *,
    logits: bool = False,
    device: Any = None,
    n_jobs: int = 1,
    progress: search.Progress | None = None,
) -> Audit:
    """For each row and input, bound max |f(x) − f(x')| over the row's region, and judge its decision.

    In the region the studied input takes its whole range. Every other real input stays within `radius` of
    the row, as a share of its range (a number, or a mapping by name), and x and x' share it. `rows` is a
    tensor, an array, a DataFrame or the path of a CSV file. `decision` is a threshold on the output, or
    "largest"; by default it is 0.5 under a sigmoid, the largest class under a softmax, and else absent.
    The other arguments are those of `impact`. A timeout leaves intervals wider and verdicts undecided,
    never wrong.

    >>> audit = ta.audit(pipeline, ta.Domain.from_data(train), applicants, inputs=["sex"])
    >>> applicants[audit.flips[:, 0].numpy()]
    """
    clock, rtol = Budget.of(timeout), amount("rtol", rtol)
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress is {progress!r}; give a function of (finished, total)")
    chosen = checked_domain(domain).select(inputs)
    shares, groups = checked_radius(radius, domain), [columns for _, columns in chosen]
    regions = Regions.around(read_rows(domain, rows, len(chosen)), domain, shares)
    reading = clock.elapsed()
    study = Study(
        model,
        regions.cover(),
        output=output,
        timeout=clock.remaining(),
        logits=logits,
        device=device,
        n_jobs=n_jobs,
        engine=needs_engine(regions, groups),
    )
    rule = rule_for(decision, study.lowered.network, study.rows, all_outputs=output is None)
    auditor = Auditor(study, regions, groups, rule, progress)
    auditor.run(Stop(study.budget, rtol, default_atol(study)))
    return Audit(
        inputs=tuple(name for name, _ in chosen),
        columns=tuple(groups),
        lower=auditor.lower,
        upper=auditor.upper,
        stable=auditor.stable,
        flips=auditor.flips,
        unfinished=auditor.open,
        outside=auditor.beyond.any(1),
        domain=domain,
        radius=shares,
        rule=rule,
        output=study.output,
        logits=logits,
        rtol=rtol,
        rounding=study.for_a_pair(auditor.allowances.everywhere.rounding),
        seconds=reading + study.budget.elapsed(),
        model_hash=study.model_hash,
        names=study.names,
        notes=(*study.notes, *_notes(domain, chosen)),
        network=study.lowered.network,
        witnesses=auditor.witnesses,
    )


def read_rows(domain: Domain, rows: Any, studied: int = 0, **options: Any) -> Tensor:
    """(rows, n) in float64. `options` are those of `Domain.encode`."""
    most, parts, count = MOST_VALUES // max(len(domain), studied), [], 0
    for part in domain.encode_chunks(rows, **options):
        parts.append(part)
        if (count := count + len(part)) > most:
            raise ArgumentError(f"the limit for this domain is {most:,} rows in one audit; split the table")
    if not count:
        raise ArgumentError("there are no rows to audit")
    return torch.cat(parts)


def _notes(domain: Domain, chosen: list[tuple[str, tuple[int, ...]]]) -> list[str]:
    notes = []
    if not domain.is_box:
        notes.append(
            "An audit uses only the domain's ranges, not its constraints, ellipsoid or parts. Upper bounds "
            "and stable verdicts hold within those too, but a witness may lie outside them."
        )
    if any(domain.step[list(columns)].isfinite().any() for _, columns in chosen):
        notes.append("An audit does not use the domain's step limits: a studied input takes its whole range.")
    fixed = (domain.lower == domain.upper).tolist()
    if alone := [name for name, columns in chosen if all(fixed[column] for column in columns)]:
        notes.append(f"The domain has only one value for {listing(alone)}, so no other is tried.")
    return notes
