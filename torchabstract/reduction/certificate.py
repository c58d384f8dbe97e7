"""The saved claim of a reduction. Changing what a key means needs a new VERSION."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..domain import Domain
from ..errors import Error, FileError
from ..files import write_atomically
from ..messages import quote
from ..reading import FilePath, read_json
from ..report.json_format import amount, field, items, numbers
from ..rewrites import other_columns
from ..text import json_text

FORMAT = "torchabstract.certificate"
VERSION = 1
MAX_FILE_BYTES = 64 * 2**20
SUFFIX = ".certificate.json"


def certificate_path(model_path: FilePath) -> Path:
    """Where the certificate of a reduced model goes by default: small.onnx has small.certificate.json."""
    path = Path(model_path)
    return path.parent / f"{path.name.removesuffix('.onnx')}{SUFFIX}"


def subject(output: int | tuple[float, ...] | None, logits: bool, count: int) -> str:
    """What a claim is about, in words. `count` is the number of outputs, if none is chosen."""
    noun = "logit" if logits else "output"
    if output is None:
        return f"the {noun}" if count == 1 else f"every {noun}"
    if isinstance(output, tuple):
        weights = ", ".join(f"{weight:g}" for weight in output[:8]) + ", …" * (len(output) > 8)
        return f"the sum of the {noun}s weighted by ({weights})"
    return f"{noun} {output}"


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The claim: for every x in `domain`, the reduced model on x[kept] is within `error` of the original."""

    model_hash: str
    reduced_hash: str
    domain: Domain
    output: int | tuple[float, ...] | None
    logits: bool
    fill: dict[int, float]  # the value of each dropped position
    shift: tuple[float, ...]  # added to the bias of the last layer before any sigmoid, tanh or softmax
    neurons: tuple[tuple[int, ...], ...]  # those that stay, of each hidden layer
    error: float
    lower: float  # the error at `witness`, in exact arithmetic
    rounding: float  # the part of `error` that is set aside for floating-point arithmetic
    witness: tuple[float, ...]
    max_error: float | None
    method: str
    seconds: float
    notes: tuple[str, ...] = ()

    @property
    def kept(self) -> list[int]:
        return other_columns(len(self.domain), list(self.fill))

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        names = self.domain.names
        return {
            "format": FORMAT,
            "version": VERSION,
            "model_hash": self.model_hash,
            "reduced_hash": self.reduced_hash,
            "output": list(self.output) if isinstance(self.output, tuple) else self.output,
            "logits": self.logits,
            "error": self.error,
            "lower": self.lower,
            "rounding": self.rounding,
            "max_error": self.max_error,
            "method": self.method,
            "seconds": self.seconds,
            "notes": list(self.notes),
            "kept": self.kept,
            "kept_names": [names[i] for i in self.kept],
            "dropped": [{"position": i, "name": names[i], "fill": value} for i, value in self.fill.items()],
            "shift": list(self.shift),
            "neurons": [list(layer) for layer in self.neurons],
            "witness": list(self.witness),
            "domain": self.domain.to_dict(),
        }

    def save(self, path: FilePath) -> None:
        write_atomically(path, json_text(self.to_dict()))

    @classmethod
    def load(cls, path: FilePath) -> "Certificate":
        """Read what `save` wrote. That checks its form; `ta.check` checks its claim."""
        data = read_json(path, MAX_FILE_BYTES)
        try:
            return cls.from_dict(data)
        except Error as error:
            raise FileError(f"{path} is not a usable certificate: {error}") from error

    @classmethod
    def from_dict(cls, data: Any) -> "Certificate":
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise FileError("give a file written by `torchabstract reduce` or Reduction.save")
        if (version := field(data, "version", int)) != VERSION:
            raise FileError(
                f"it has format version {quote(version)}, and this release reads version {VERSION}"
            )
        domain, output = (
            Domain.from_dict(field(data, "domain", dict)),
            field(data, "output", int, list, type(None)),
        )
        certificate = cls(
            domain=domain,
            output=tuple(numbers(output, "output")) if isinstance(output, list) else output,
            logits=field(data, "logits", bool),
            fill=_fill(data, domain),
            shift=tuple(numbers(field(data, "shift", list), "shift")),
            neurons=tuple(
                tuple(items({"neurons": layer}, "neurons", int)) for layer in items(data, "neurons", list)
            ),
            witness=tuple(numbers(field(data, "witness", list), "witness")),
            max_error=None if math.isinf(budget := amount(data, "max_error")) else budget,
            notes=tuple(items(data, "notes", str)),
            model_hash=field(data, "model_hash", str),
            reduced_hash=field(data, "reduced_hash", str),
            method=field(data, "method", str),
            error=_finite_amount(data, "error"),
            lower=_finite_amount(data, "lower"),
            rounding=_finite_amount(data, "rounding"),
            seconds=_finite_amount(data, "seconds"),
        )
        # Other programs read these two lists, so they must not say something else than what gets checked.
        expected = certificate.to_dict()
        for key, kind in (("kept", int), ("kept_names", str)):
            if items(data, key, kind) != expected[key]:
                raise FileError(f'"{key}" does not list, in order, the domain\'s inputs that are not dropped')
        if len(certificate.witness) != len(domain):
            raise FileError(f'"witness" does not have {len(domain)} numbers')
        return certificate


def _finite_amount(data: dict[str, Any], key: str) -> float:
    field(data, key, int, float)
    return amount(data, key)


def _fill(data: dict[str, Any], domain: Domain) -> dict[int, float]:
    fill: dict[int, float] = {}
    for item in items(data, "dropped", dict):
        position, name = field(item, "position", int), field(item, "name", str)
        if position in fill or not 0 <= position < len(domain) or domain.names[position] != name:
            raise FileError(
                f"dropped input {quote(name)} is repeated, or is not at position {quote(position)}"
            )
        (fill[position],) = numbers([field(item, "fill", int, float)], "fill")
    for name, group in domain.one_hot.items():
        if len({column in fill for column in group.columns}) > 1:
            raise FileError(f"it drops only a part of the one-hot group {quote(name)}")
    return dict(sorted(fill.items()))
