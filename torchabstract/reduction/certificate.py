"""The saved claim of a reduction. Changing what a key means needs a new VERSION."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import torch

from ..domain import Domain, saved_domain
from ..errors import Error, FileError
from ..files import write_atomically
from ..messages import quote
from ..reading import FilePath, read_json, require_version, validated
from ..rewrites import other_columns
from ..text import json_text
from .choice import Choice, Prediction

FORMAT = "torchabstract.certificate"
VERSION = 2  # version 1 has no prediction, and its domain is always a box
MAX_FILE_BYTES = 64 * 2**20
SUFFIX = ".certificate.json"

_Number = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


class _Dropped(msgspec.Struct):
    position: int
    name: str
    fill: _Number
    weights: list[_Number] | None = None


class _Source(msgspec.Struct):
    position: int
    name: str
    origin: _Number


_Listed = TypeVar("_Listed", _Dropped, _Source)


class _Saved(msgspec.Struct):
    version: int
    model_hash: str
    reduced_hash: str
    output: int | tuple[_Number, ...] | None
    logits: bool
    error: _Amount
    lower: _Amount
    rounding: _Amount
    max_error: _Amount | None
    method: str
    seconds: _Amount
    notes: tuple[str, ...]
    kept: list[int]
    kept_names: list[str]
    dropped: list[_Dropped]
    shift: tuple[_Number, ...]
    neurons: tuple[tuple[int, ...], ...]
    witness: tuple[_Number, ...]
    domain: dict[str, Any]
    sources: list[_Source] = []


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
    prediction: Prediction | None = None  # how some of the dropped inputs follow kept ones
    version: int = VERSION

    @property
    def choice(self) -> Choice:
        return Choice(tuple(self.fill), _vector(self.fill.values()), _vector(self.shift), self.prediction)

    @property
    def kept(self) -> list[int]:
        return other_columns(len(self.domain), list(self.fill))

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        names, prediction = self.domain.names, self.prediction
        dropped = {i: {"position": i, "name": names[i], "fill": value} for i, value in self.fill.items()}
        sources = []
        if prediction:
            for i, weights in zip(prediction.targets, prediction.weight.tolist(), strict=True):
                dropped.setdefault(i, {})["weights"] = weights
            origins = zip(prediction.sources, prediction.origin.tolist(), strict=True)
            sources = [{"position": i, "name": names[i], "origin": origin} for i, origin in origins]
        return {
            "format": FORMAT,
            "version": self.version,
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
            "dropped": list(dropped.values()),
            **({"sources": sources} if sources or self.version > 1 else {}),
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
        require_version(data.get("version"), VERSION)
        saved = validated(data, _Saved)
        domain = saved_domain(saved.domain)
        same = {key.name: getattr(saved, key.name) for key in fields(cls) if hasattr(saved, key.name)}
        read: dict[str, Any] = {
            "domain": domain,
            "fill": _fill(saved, domain),
            "prediction": _prediction(saved, domain),
        }
        certificate = cls(**same | read)
        # Other programs read these two lists, so they must not say something else than what gets checked.
        for key, expected in (
            ("kept", certificate.kept),
            ("kept_names", [domain.names[i] for i in certificate.kept]),
        ):
            if getattr(saved, key) != expected:
                raise FileError(f'"{key}" does not list, in order, the domain\'s inputs that are not dropped')
        if len(certificate.witness) != len(domain):
            raise FileError(f'"witness" does not have {len(domain)} numbers')
        return certificate


def _vector(values: Iterable[Any]) -> torch.Tensor:
    return torch.tensor(list(values), dtype=torch.float64, device="cpu")


def _by_position(items: Sequence[_Listed], role: str, domain: Domain) -> dict[int, _Listed]:
    found: dict[int, _Listed] = {}
    for item in items:
        if (
            item.position in found
            or not 0 <= item.position < len(domain)
            or domain.names[item.position] != item.name
        ):
            raise FileError(
                f"{role} input {quote(item.name)} is repeated, or is not at position {quote(item.position)}"
            )
        found[item.position] = item
    return found


def _fill(saved: _Saved, domain: Domain) -> dict[int, float]:
    dropped = _by_position(saved.dropped, "dropped", domain)
    for name, group in domain.one_hot.items():
        if len({column in dropped for column in group.columns}) > 1:
            raise FileError(f"it drops only a part of the one-hot group {quote(name)}")
    return {position: dropped[position].fill for position in sorted(dropped)}


def _prediction(saved: _Saved, domain: Domain) -> Prediction | None:
    weights = {item.position: item.weights for item in saved.dropped if item.weights is not None}
    if not weights and not saved.sources:
        return None
    sources, targets = _by_position(saved.sources, "source", domain), sorted(weights)
    grouped = {column for group in domain.one_hot.values() for column in group.columns}
    checks = {
        "version 1 has no predictions": saved.version > 1,
        '"weights" must have a number for each of "sources"': {*map(len, weights.values())}
        == {len(sources)}
        != {0},
        '"sources" must list kept inputs, in order': list(sources) == [i for i in saved.kept if i in sources],
        "a column of a one-hot group cannot be predicted": grouped.isdisjoint(targets),
    }
    for problem in (problem for problem, passed in checks.items() if not passed):
        raise FileError(problem)
    origin = _vector(source.origin for source in sources.values())
    return Prediction(tuple(targets), tuple(sources), _vector(weights[i] for i in targets), origin)
