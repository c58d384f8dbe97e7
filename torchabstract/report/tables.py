"""A report as a table for the terminal, a spreadsheet or pandas."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..optional import require
from ..text import csv_text, down, printable, table, up
from .entry import Entry
from .findings import ReportContent
from .wording import VERDICTS, axis_end, digits, subject, summary

if TYPE_CHECKING:
    from pandas import DataFrame

_BAR = 20


def as_text(report: ReportContent, verdicts: Mapping[str, str]) -> str:
    shown, scale = digits(report.rtol), axis_end(report)
    header = ["input", "lower", "upper", "verdict" if verdicts else "status", ""]
    rows = [
        [
            entry.name,
            down(entry.lower, shown),
            up(entry.upper, shown),
            VERDICTS[verdicts[entry.name]] if verdicts else entry.status,
            _bar(entry, scale),
        ]
        for entry in report.ranked()
    ]
    lines = [
        f"How far each input can move {subject(report)}",
        "",
        table(header, rows, right=["lower", "upper"]),
        "",
        summary(report, verdicts),
        "A witness reaches lower (#), and upper is proved.",
        f"The model's own floating-point rounding can add at most {up(report.rounding, 2)}.",
        *(f"Note: {printable(note)}" for note in report.notes),
    ]
    return "\n".join(lines)


def _bar(entry: Entry, scale: float) -> str:
    reached, gap = (round(_BAR * min(size / scale, 1)) for size in (entry.lower, entry.upper - entry.lower))
    return ("#" * reached + "." * gap)[:_BAR]


def _columns(entries: list[Entry], verdicts: Mapping[str, str]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {
        "name": [entry.name for entry in entries],
        "lower": [entry.lower for entry in entries],
        "upper": [entry.upper for entry in entries],
        "status": [str(entry.status) for entry in entries],
    }
    return columns | ({"verdict": [verdicts[entry.name] for entry in entries]} if verdicts else {})


def as_csv(report: ReportContent, verdicts: Mapping[str, str]) -> str:
    columns = _columns(report.ranked(), verdicts)
    return csv_text([columns, *zip(*columns.values(), strict=True)])


def as_dataframe(report: ReportContent, verdicts: Mapping[str, str]) -> "DataFrame":
    return require("pandas", extra="pandas").DataFrame(_columns(list(report), verdicts)).set_index("name")
