"""The saved form of a report. Changing what a key means needs a new VERSION."""

import math
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import torch

from ..domain import Domain, saved_domain
from ..errors import FileError
from ..messages import quote
from ..question import Status
from ..reading import require_version, validated
from ..text import finite_or_none
from .entry import Entry
from .findings import ReportContent
from .names import Names
from .wording import VERDICTS

FORMAT = "torchabstract.report"
VERSION = 2  # version 1 lacks the names, and its domain is always a box

_Number = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


class _SavedEntry(msgspec.Struct):
    name: str
    columns: tuple[int, ...]
    lower: _Amount
    upper: _Amount | None
    status: Status
    witness: tuple[list[_Number], list[_Number]]


class _Saved(msgspec.Struct):
    model_hash: str
    output: int | tuple[_Number, ...] | None
    logits: bool
    method: str
    rtol: _Amount | None
    atol: _Amount | None
    rounding: _Amount | None
    seconds: _Amount | None
    notes: tuple[str, ...]
    dtype: Literal[
        "float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"
    ]
    inputs: list[_SavedEntry]
    domain: dict[str, Any]
    threshold: _Amount | None = None
    model_name: str = ""
    output_names: tuple[str, ...] = ()


def encode(report: ReportContent, verdicts: Mapping[str, str]) -> dict[str, Any]:
    lists = {kind: [name for name in verdicts if verdicts[name] == kind] for kind in VERDICTS if verdicts}
    dtype = report.entries[0].witness[0].dtype if report.entries else torch.float64
    return {
        "format": FORMAT,
        "version": VERSION,
        "model_hash": report.model_hash,
        "model_name": report.names.model,
        "output_names": list(report.names.outputs),
        "output": list(report.output) if isinstance(report.output, tuple) else report.output,
        "logits": report.logits,
        "method": report.method,
        "rtol": finite_or_none(report.rtol),
        "atol": finite_or_none(report.atol),
        "rounding": finite_or_none(report.rounding),
        "seconds": finite_or_none(report.seconds),
        "notes": list(report.notes),
        "threshold": None if report.threshold is None else finite_or_none(report.threshold),
        **lists,
        "dtype": str(dtype).removeprefix("torch."),
        "inputs": [encode_entry(entry) for entry in report],
        "domain": report.domain.to_dict(),
    }


def encode_entry(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "columns": list(entry.columns),
        "lower": entry.lower,
        "upper": finite_or_none(entry.upper),
        "status": str(entry.status),
        "witness": [point.tolist() for point in entry.witness],
    }


def decode(data: Any) -> dict[str, Any]:
    """The arguments of Report that parsed JSON stands for."""
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FileError("give a file written by `torchabstract impact --json` or Report.save")
    require_version(data.get("version"), VERSION)
    saved = validated(data, _Saved)
    domain, dtype = saved_domain(saved.domain), getattr(torch, saved.dtype)
    return {
        "entries": tuple(_entry(item, domain, dtype) for item in saved.inputs),
        "domain": domain,
        "names": Names(saved.model_name, saved.output_names),
        **{
            key: getattr(saved, key)
            for key in ("output", "method", "model_hash", "logits", "notes", "threshold")
        },
        **{key: _bound(getattr(saved, key)) for key in ("rounding", "rtol", "atol", "seconds")},
    }


def _bound(saved: float | None) -> float:
    return math.inf if saved is None else saved


def _entry(item: _SavedEntry, domain: Domain, dtype: torch.dtype) -> Entry:
    checks = {
        "its columns are not an input or group of the domain": domain.select([item.columns])[0][1]
        == item.columns,
        "lower is not at most upper": item.lower <= _bound(item.upper),
        f"its witness is not two lists of {len(domain)} numbers": set(map(len, item.witness))
        == {len(domain)},
    }
    for problem in (problem for problem, passed in checks.items() if not passed):
        raise FileError(f"entry {quote(item.name)}: {problem}")
    points = torch.tensor(item.witness, dtype=torch.float64, device="cpu")
    if not torch.equal(points.to(dtype).double(), points):
        raise FileError(f"entry {quote(item.name)}: its witness is not exact in {dtype}")
    x, x_other = points.to(dtype)
    return Entry(item.name, item.columns, item.lower, _bound(item.upper), item.status, (x, x_other))
