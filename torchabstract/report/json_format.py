"""The saved form of a report. Changing what a key means needs a new VERSION."""

import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ..domain import Domain
from ..errors import FileError
from ..messages import quote
from ..question import Status
from .entry import Entry
from .wording import VERDICTS

if TYPE_CHECKING:
    from .report import Report

FORMAT = "torchabstract.report"
VERSION = 1


def encode(report: "Report", verdicts: Mapping[str, str]) -> dict[str, Any]:
    lists = {kind: [name for name in verdicts if verdicts[name] == kind] for kind in VERDICTS if verdicts}
    dtype = report.entries[0].witness[0].dtype if report.entries else torch.float64
    return {
        "format": FORMAT,
        "version": VERSION,
        "model_hash": report.model_hash,
        "output": list(report.output) if isinstance(report.output, tuple) else report.output,
        "logits": report.logits,
        "method": report.method,
        "rtol": finite(report.rtol),
        "atol": finite(report.atol),
        "rounding": finite(report.rounding),
        "seconds": finite(report.seconds),
        "notes": list(report.notes),
        "threshold": None if report.threshold is None else finite(report.threshold),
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
        "upper": finite(entry.upper),
        "status": str(entry.status),
        "witness": [point.tolist() for point in entry.witness],
    }


def finite(bound: float) -> float | None:
    """JSON has no infinity, so null stands for "no finite bound"."""
    return bound if math.isfinite(bound) else None


def decode(data: Any) -> dict[str, Any]:
    """The arguments of Report that parsed JSON stands for."""
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FileError("give a file written by `torchabstract impact --json` or Report.save")
    if (version := field(data, "version", int)) != VERSION:
        raise FileError(f"it has format version {quote(version)}, and this release reads version {VERSION}")
    domain = Domain.from_dict(field(data, "domain", dict))
    dtype = vars(torch).get(field(data, "dtype", str))
    if dtype not in _DTYPES:
        raise FileError(f'"dtype" is {quote(data["dtype"])}')
    output = field(data, "output", int, list, type(None))
    return {
        "entries": tuple(_entry(item, domain, dtype) for item in items(data, "inputs", dict)),
        "domain": domain,
        "output": tuple(numbers(output, "output")) if isinstance(output, list) else output,
        "method": field(data, "method", str),
        "model_hash": field(data, "model_hash", str),
        "logits": field(data, "logits", bool),
        "notes": tuple(items(data, "notes", str)),
        "threshold": None if data.get("threshold") is None else amount(data, "threshold"),
        **{key: amount(data, key) for key in ("rounding", "rtol", "atol", "seconds")},
    }


_DTYPES = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)


def _entry(item: dict[str, Any], domain: Domain, dtype: torch.dtype) -> Entry:
    name, columns = field(item, "name", str), tuple(items(item, "columns", int))
    lower, upper, status = amount(item, "lower"), amount(item, "upper"), field(item, "status", str)
    pair = [numbers(point, "witness") for point in items(item, "witness", list)]
    checks = {
        "its columns are not an input or group of the domain": domain.select([columns])[0][1] == columns,
        "lower is not a number at most upper": math.inf > lower <= upper,
        f"{quote(status)} is not a status": status in list(Status),
        f"its witness is not two lists of {len(domain)} numbers": list(map(len, pair)) == [len(domain)] * 2,
    }
    for problem in (problem for problem, passed in checks.items() if not passed):
        raise FileError(f"entry {quote(name)}: {problem}")
    points = torch.tensor(pair, dtype=torch.float64, device="cpu")
    if not torch.equal(points.to(dtype).double(), points):
        raise FileError(f"entry {quote(name)}: its witness is not exact in {dtype}")
    x, x_other = points.to(dtype)
    return Entry(name, columns, lower, upper, Status(status), (x, x_other))


def field(data: dict[str, Any], key: str, *types: type) -> Any:
    if key not in data:
        raise FileError(f'"{key}" is missing')
    if type(data[key]) not in types:
        raise FileError(f'"{key}" is {quote(data[key])}')
    return data[key]


def items(data: dict[str, Any], key: str, kind: type) -> list[Any]:
    return [field({key: item}, key, kind) for item in field(data, key, list)]


def numbers(values: list[Any], key: str) -> list[float]:
    if not all(type(value) in (int, float) and abs(value) <= sys.float_info.max for value in values):
        raise FileError(f'"{key}" holds something that is not a finite number: {quote(values)}')
    return [float(value) for value in values]


def amount(data: dict[str, Any], key: str) -> float:
    """A number that is not negative; null is infinity."""
    value = field(data, key, int, float, type(None))
    if value is not None and value < 0:
        raise FileError(f'"{key}" is negative')
    return math.inf if value is None else numbers([value], key)[0]
