"""The sentences and labels that the table, the pictures and the page share."""

import math
from typing import TYPE_CHECKING

from ..text import plain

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


def digits(report: "Report") -> int:
    """Enough significant digits to show the tolerance that was asked for."""
    return min(max(2 + math.ceil(-math.log10(report.rtol)), 4), 10) if 0 < report.rtol < 1 else 6
