"""The sentences and labels that the table, the pictures and the page share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ..text import plain
from .entry import Entry

if TYPE_CHECKING:
    from .report import Report

VERDICTS = {"proved": "insignificant", "refuted": "significant", "unknown": "undecided"}


def output_name(output: int | tuple[float, ...] | None, logits: bool = False) -> str:
    """What the bounds are about, to follow "can move"."""
    noun = "logit" if logits else "output"
    if output is None:
        return f"any {noun}"
    if isinstance(output, int):
        return f"{noun} {output}"
    terms = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else plain(abs(weight)) + ' * '}{noun} {i}"
        for i, weight in enumerate(output)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ") if 0 < len(terms) <= 4 else f"a weighted sum of the {noun}s"


def subject(report: "Report") -> str:
    if report.output is None and report.network and report.network.n_outputs == 1:
        return "the logit" if report.logits else "the output"
    return output_name(report.output, report.logits)


def digits(report: "Report") -> int:
    """Enough significant digits to show the tolerance that was asked for."""
    return min(max(2 + math.ceil(-math.log10(report.rtol)), 4), 10) if 0 < report.rtol < 1 else 6


def summary(report: "Report", verdicts: Mapping[str, str]) -> str:
    """How many entries ended in each way."""
    endings = Counter(VERDICTS[verdicts[entry.name]] if verdicts else entry.status for entry in report)
    counts = ", ".join(f"{count} {ending}" for ending, count in endings.most_common()) or "none"
    at = "" if report.threshold is None else f" at threshold {plain(report.threshold)}"
    return f"Inputs{at} after {report.seconds:.2f} s: {counts}."


def axis_end(entries: Iterable[Entry], threshold: float | None = None) -> float:
    """Where bars end: the largest finite bound or threshold, or 1 if all are zero."""
    ends = [threshold or 0.0, *(end for entry in entries for end in (entry.lower, entry.upper))]
    largest = max(end for end in [0.0, *ends] if math.isfinite(end))
    return max(largest, 1e-300) if largest else 1.0
