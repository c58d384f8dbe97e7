"""A report as a page, and as a notebook's cell."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from .cases import all_listed, compared, exact
from .charts import rows_height
from .curve import witness_curve
from .entry import Entry
from .findings import ReportContent
from .page import picture, render
from .pictures import draw_bars
from .wording import digits, subject, summary

_CURVES = 12  # entries whose witness is drawn
_BARS = 30
_NUMBERS = 1_000_000  # of all witnesses together, which keeps the page near 10 MB at most


def as_page(report: ReportContent, verdicts: Mapping[str, str], title: str | None) -> str:
    whole = all_listed(report.domain)
    witnesses = [_witness(report, entry, rank, whole) for rank, entry in enumerate(report.ranked())]
    return render("report.html", title=title, witnesses=witnesses, whole=whole, **_table(report, verdicts))


def as_fragment(report: ReportContent, verdicts: Mapping[str, str]) -> str:
    return render("notebook.html", most=_BARS, **_table(report, verdicts))


def _table(report: ReportContent, verdicts: Mapping[str, str]) -> dict[str, Any]:
    bars = partial(draw_bars, report, _BARS)
    return {
        "report": report,
        "verdicts": verdicts,
        "output": subject(report),
        "digits": digits(report.rtol),
        "summary": summary(report, verdicts),
        "bars": picture(bars, "The intervals of the table as bars", 5, rows_height(min(len(report), _BARS))),
    }


def _witness(report: ReportContent, entry: Entry, rank: int, whole: bool) -> dict[str, Any]:
    curve = witness_curve(report, entry) if report.network and rank < _CURVES else None
    return {
        "entry": entry,
        "rows": compared(report.domain, entry.columns, *entry.witness),
        "results": [[curve.y_label, *(f"{height:.7g}" for _, height in curve.marks)]] if curve else [],
        "point": exact(entry.witness[0]) if not whole and rank * len(report.domain) < _NUMBERS else None,
        "curve": curve,
    }
