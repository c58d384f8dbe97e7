"""The sentences and labels that an audit's table, charts and page share."""

import math

from torch import Tensor

from ..messages import listing
from ..report.wording import output_name
from ..text import plain
from .decisions import Threshold
from .outcome import AuditContent

CONFIDENCE = 0.95
"""Of the intervals in tables and pages."""


def named(audit: AuditContent, output: int | tuple[float, ...] | None) -> str:
    return output_name(output, audit.logits, audit.names.outputs, audit.network.n_outputs)


def weighted(audit: AuditContent, weights: Tensor) -> str:
    """The name of a row of weights on the outputs."""
    if weights.tolist() == [1.0]:
        return named(audit, None)
    return named(audit, tuple(weights.tolist()))


def decision(audit: AuditContent) -> str:
    """To follow "the decision is"."""
    if not isinstance(audit.rule, Threshold):
        return "which output is the largest"
    weights = audit.rule.weights
    subject = weighted(audit, weights[0]) if len(weights) == 1 else "each output"
    return f"whether {subject} exceeds {plain(audit.rule.level)}"


def decided(audit: AuditContent, parts: list[int]) -> str:
    """One point's decision."""
    if isinstance(audit.rule, Threshold):
        return ", ".join("above" if part else "not above" for part in parts)
    return named(audit, parts[0])


def others(audit: AuditContent) -> str:
    """What the inputs that are not studied do."""
    shares = audit.radius[~audit.domain.integer].unique().tolist()
    if not any(shares):
        return "The other inputs keep the row's values."
    if len(shares) == 1:
        return f"Each other real input stays within {100 * shares[0]:.6g}% of its range from the row's value."
    moved = [
        f"{name} {100 * share:.6g}%"
        for name, share in zip(audit.domain.names, audit.radius.tolist(), strict=True)
        if share
    ]
    return f"Other inputs stay within a share of their range from the row's value: {listing(moved)}."


def percent(share: float, way: int = 0) -> str:
    """Rounded down if `way` is −1 and up if it is 1. Only none and all read as 0% and 100%."""
    places = 1 if share in (0, 1) else max(1, -math.floor(math.log10(100 * min(share, 1 - share)) + 1e-6))
    scaled = round(share * 10 ** (places + 2), 6)
    return f"{(round, math.ceil, math.floor)[way](scaled) / 10**places:.{places}f}%"


def interval(low: float, high: float) -> str:
    return f"{percent(low, -1)} to {percent(high, 1)}"


def remarks(audit: AuditContent) -> list[str]:
    """Everything that qualifies the result."""
    found = list(audit.notes)
    if outside := int(audit.outside.sum()):
        found.append(
            f"Rows with a value beyond the domain's ranges: {outside:,}, first row "
            f"{int(audit.outside.int().argmax())}. They are audited where they lie."
        )
    if unfinished := int(audit.unfinished.sum()):
        found.append(
            f"The work stopped early on {unfinished:,} of the {audit.lower.numel():,} answers. They hold, "
            "and more time would sharpen them."
        )
    if audit.rule is None:
        found.append("No decision is judged. To have one, give a threshold with decision= (--decision).")
    elif near := int((audit.undecided & ~audit.unfinished).sum()):
        found.append(
            f"More time will not settle {near:,} of the undecided answers: their regions come nearer to "
            "another decision than the model's rounding and the bounds can resolve, and no flip was found."
        )
    return found
