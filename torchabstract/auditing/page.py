"""An audit as a page, and as a notebook's cell."""

from functools import partial
from typing import Any

import torch

from ..report.cases import compared
from ..report.charts import rows_height
from ..report.page import picture, render
from . import wording
from .decisions import Threshold
from .outcome import AuditContent
from .pictures import draw_shares, draw_spread
from .summary import Summary, ranked
from .tables import summary_table, verdicts_of

_CHARTED = 30  # inputs
_WORST = 5  # rows of each input that is charted
_OUTPUTS = 10  # below a witness


def as_page(audit: AuditContent, summaries: list[Summary], title: str | None) -> str:
    worst = {
        item.name: [_case(audit, row, item.name) for row in audit.worst(item.name, _WORST)]
        for item in ranked(summaries)[:_CHARTED]
    }
    return render("audit.html", title=title, worst=worst, **_overview(audit, summaries))


def as_fragment(audit: AuditContent, summaries: list[Summary]) -> str:
    return render("audit_notebook.html", most=_CHARTED, **_overview(audit, summaries))


def _overview(audit: AuditContent, summaries: list[Summary]) -> dict[str, Any]:
    shown = ranked(summaries)[:_CHARTED]
    charts = {"The spread of each input's impact over the rows": partial(draw_spread, audit, shown)}
    if audit.rule:
        charts = {"The shares of the table as bars": partial(draw_shares, shown)} | charts
    header, lines = summary_table(audit, summaries)
    return {
        "audit": audit,
        "say": wording,
        "output": wording.named(audit, audit.output),
        "header": header,
        "lines": lines,
        "charts": [picture(draw, words, 5, rows_height(len(shown))) for words, draw in charts.items()],
    }


def _case(audit: AuditContent, row: int, name: str) -> dict[str, Any]:
    column, pair = audit.column_of(name), audit.witness(row, name)
    values = audit.network(torch.stack(pair).double())
    weights = torch.eye(values.shape[1], dtype=values.dtype, device="cpu")[:_OUTPUTS]
    if isinstance(audit.rule, Threshold):
        weights = audit.rule.weights[:_OUTPUTS]
    results = [[wording.weighted(audit, own), *(f"{end:.7g}" for end in values @ own)] for own in weights]
    if audit.rule:
        results.append(
            ["decision", *(wording.decided(audit, parts) for parts in audit.rule.decide(values).tolist())]
        )
    return {
        "row": row,
        "verdict": verdicts_of(audit, [row], column)[0] if audit.rule else "",
        "lower": float(audit.lower[row, column]),
        "upper": float(audit.upper[row, column]),
        "outside": bool(audit.outside[row]),
        "values": compared(audit.domain, audit.columns[column], audit.rows[row], *pair),
        "results": results,
    }
