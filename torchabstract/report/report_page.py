"""A report as a page, and as a notebook's cell."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from .cases import compared, exact
from .curve import witness_curve
from .entry import Entry
from .findings import Findings
from .page import picture, render
from .pictures import bars_height, draw_bars
from .wording import digits, subject, summary

_CURVES = 12  # entries whose witness is drawn
_BARS = 30
_NAMED = 128  # up to this many inputs and groups, the table of a witness lists them all
_NUMBERS = 1_000_000  # of all witnesses together, which keeps the page near 10 MB at most


def as_page(report: Findings, verdicts: Mapping[str, str], title: str | None) -> str:
    whole = len(report.domain.select()) <= _NAMED
    witnesses = [_witness(report, entry, rank, whole) for rank, entry in enumerate(report.ranked())]
    return render("report.html", title=title, witnesses=witnesses, whole=whole, **_table(report, verdicts))


def as_fragment(report: Findings, verdicts: Mapping[str, str]) -> str:
    return render("notebook.html", most=_BARS, **_table(report, verdicts))


def _table(report: Findings, verdicts: Mapping[str, str]) -> dict[str, Any]:
    bars = partial(draw_bars, report, _BARS)
    return {
        "report": report,
        "verdicts": verdicts,
        "output": subject(report),
        "digits": digits(report.rtol),
        "summary": summary(report, verdicts),
        "bars": picture(bars, "The intervals of the table as bars", 5, bars_height(report, _BARS)),
    }


def _witness(report: Findings, entry: Entry, rank: int, whole: bool) -> dict[str, Any]:
    (x, x_other), columns = entry.witness, list(entry.columns)
    shown = (
        (report.domain, x, x_other)
        if whole
        else (report.domain.subset(columns), x[columns], x_other[columns])
    )
    return {
        "entry": entry,
        "rows": compared(*shown),
        "point": exact(x) if not whole and rank * len(x) < _NUMBERS else None,
        "curve": witness_curve(report, entry) if report.network and rank < _CURVES else None,
    }
