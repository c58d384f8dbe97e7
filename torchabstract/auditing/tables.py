"""An audit as text for the terminal, as a table of all its cells, and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from ..report.cases import values_of
from ..text import down, finite_or_none, printable, table, up
from . import wording
from .decisions import Threshold
from .outcome import AuditContent
from .summary import Summary, ranked

FORMAT = "torchabstract.audit"
VERSION = 1

_ROWS_AT_ONCE = 4096


def summary_table(audit: AuditContent, summaries: list[Summary]) -> tuple[list[str], list[list[str]]]:
    """A header, and a line for each input."""
    verdicts = ["stable", "flips", "undecided", "population"] if audit.rule else []
    lines = [
        [
            item.name,
            *(wording.percent(portion.share) for portion in item.verdicts.values()),
            *([wording.interval(*item.can_flip)] if item.can_flip else []),
            *(f"{down(item.lower[share], 3)} to {up(item.upper[share], 3)}" for share in (0.5, 1.0)),
        ]
        for item in ranked(summaries)
    ]
    return ["input", *verdicts, "median impact", "largest impact"], lines


def as_text(audit: AuditContent, summaries: list[Summary]) -> str:
    header, lines = summary_table(audit, summaries)
    text = [
        f"How far each input can move {wording.named(audit, audit.output)}, on {len(audit):,} rows "
        f"({audit.seconds:.2f} s)",
        "",
        table(header, lines, right=header[1:]),
        "",
        f"The studied input takes its whole range. {wording.others(audit)}",
    ]
    if audit.rule:
        text += [
            f"The decision is {wording.decision(audit)}. Stable is proved, and each flip has a witness.",
            f"Population: the share that can flip, with {wording.CONFIDENCE:.0%} confidence if the rows are "
            "a random sample.",
        ]
    return "\n".join(text + [f"Note: {printable(note)}" for note in wording.remarks(audit)])


def verdicts_of(audit: AuditContent, rows: Any, column: int) -> list[str]:
    codes = audit.stable[rows, column].int() - audit.flips[rows, column].int()
    return [("undecided", "stable", "flips")[code] for code in codes.tolist()]


def cell_header(audit: AuditContent) -> list[str]:
    return ["row", "input", "lower", "upper", *(["verdict"] if audit.rule else []), "a", "b", "outside"]


def cells(audit: AuditContent) -> Iterator[tuple[Any, ...]]:
    """A line for each input and row. `a` and `b` are the studied input's values in the witness."""
    for column, (name, columns) in enumerate(zip(audit.inputs, audit.columns, strict=True)):
        for rows in torch.arange(len(audit), device="cpu").split(_ROWS_AT_ONCE):
            pairs = audit.witnesses.get(rows, column)
            yield from zip(
                rows.tolist(),
                [name] * len(rows),
                audit.lower[rows, column].tolist(),
                audit.upper[rows, column].tolist(),
                *([verdicts_of(audit, rows, column)] if audit.rule else []),
                *(values_of(audit.domain, columns, points) for points in pairs.unbind(1)),
                audit.outside[rows].tolist(),
                strict=True,
            )


def as_dict(audit: AuditContent, summaries: list[Summary]) -> dict[str, Any]:
    rule = audit.rule
    decision: Any = rule and "largest"
    if isinstance(rule, Threshold):
        decision = {"weights": rule.weights.tolist(), "threshold": rule.level}
    return {
        "format": FORMAT,
        "version": VERSION,
        "model_hash": audit.model_hash,
        "model_name": audit.names.model,
        "output_names": list(audit.names.outputs),
        "output": list(audit.output) if isinstance(audit.output, tuple) else audit.output,
        "logits": audit.logits,
        "decision": decision,
        "radius": audit.radius.tolist(),
        "rtol": audit.rtol,
        "rounding": finite_or_none(audit.rounding),
        "seconds": audit.seconds,
        "notes": wording.remarks(audit),
        "rows": len(audit),
        "outside": audit.outside.nonzero()[:, 0].tolist(),
        "confidence": wording.CONFIDENCE,
        "dtype": str(audit.rows.dtype).removeprefix("torch."),
        "inputs": [_input(audit, column, item) for column, item in enumerate(summaries)],
        "domain": audit.domain.to_dict(),
    }


def _input(audit: AuditContent, column: int, summary: Summary) -> dict[str, Any]:
    name = summary.name
    return {
        "name": name,
        "columns": list(audit.columns[column]),
        **{verdict: asdict(portion) for verdict, portion in summary.verdicts.items()},
        "quantiles": {
            str(share): [low, finite_or_none(summary.upper[share])] for share, low in summary.lower.items()
        },
        "worst": [
            {"row": row, "witness": [point.tolist() for point in audit.witness(row, name)]}
            for row in audit.worst(name)
        ],
        "lower": audit.lower[:, column].tolist(),
        "upper": list(map(finite_or_none, audit.upper[:, column].tolist())),
        **({"verdicts": verdicts_of(audit, slice(None), column)} if audit.rule else {}),
    }
