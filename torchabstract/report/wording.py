"""The sentences and labels that the table, the pictures and the page share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..text import plain, shortened
from .entry import Entry
from .findings import ReportContent

VERDICTS = {"proved": "insignificant", "refuted": "significant", "unknown": "undecided"}


def output_name(
    output: int | tuple[float, ...] | None,
    logits: bool = False,
    names: Sequence[str] = (),
    count: int | None = None,
) -> str:
    """What the bounds are about, to follow "can move". `count` is the number of outputs, if it is known."""
    noun = "logit" if logits else "output"
    # The names are those of what the model returns, which a logit is not.
    names = () if logits or count not in (None, len(names)) else names

    def one(index: int) -> str:
        return shortened(names[index], 60) if 0 <= index < len(names) else f"{noun} {index}"

    if output is None:
        if 0 < len(names) <= 3:
            return " or ".join(map(one, range(len(names))))
        return f"the {noun}" if count == 1 else f"any {noun}"
    if isinstance(output, int):
        return one(output)
    terms = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else plain(abs(weight)) + ' * '}{one(i)}"
        for i, weight in enumerate(output)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ") if 0 < len(terms) <= 4 else f"a weighted sum of the {noun}s"


def subject(report: ReportContent) -> str:
    count = report.network.n_outputs if report.network else None
    return output_name(report.output, report.logits, report.names.outputs, count)


def digits(rtol: float) -> int:
    """Enough significant digits to show the tolerance that was asked for."""
    return min(max(2 + math.ceil(-math.log10(rtol)), 4), 10) if 0 < rtol < 1 else 6


def summary(report: ReportContent, verdicts: Mapping[str, str]) -> str:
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
