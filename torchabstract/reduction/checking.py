"""Proving a certificate's claim again, from the two models alone."""

import math
import os
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .. import search
from ..analysis.study import Study
from ..arguments import amount
from ..budget import Budget
from ..capture import as_module, fingerprint, lower
from ..domain import Domain, checked_domain
from ..errors import ArgumentError
from ..network import Network
from ..question import Answer, Status, Stop, output_rows
from ..text import down, finite_or_none, plain, printable, up
from .certificate import Certificate, subject
from .choice import Choice
from .removal import Removal, file_dtype, plain_torch, weights_hash


@dataclass(frozen=True)
class Check:
    """The outcome of `check`. It is true only if the claim was proved."""

    verdict: Literal["proved", "failed", "undecided"]
    reason: str
    lower: float = 0.0  # an error that really occurs, in exact arithmetic
    upper: float = math.inf  # the bound that this check proved
    witness: tuple[float, ...] | None = None  # where `lower` occurs
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict == "proved"

    def __str__(self) -> str:
        lines = [f"{self.verdict.capitalize()}: {self.reason}.", *(f"Note: {note}" for note in self.notes)]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"upper": finite_or_none(self.upper)}


def check(
    model: nn.Module,
    reduced: nn.Module,
    certificate: Certificate | str | os.PathLike[str],
    *,
    domain: Domain | None = None,
    max_error: float | None = None,
    output: Any = None,
    logits: bool = False,
    timeout: float | None = None,
    method: str = "search",
    device: Any = None,
    progress: search.Progress | None = None,
) -> Check:
    """Prove again that `reduced` is within the certificate's error of `model`. No stored bound is trusted.

    A certificate states its own domain and error. Give `domain` and `max_error` to insist on yours.
    Either of them also insists on `output` and `logits`, which by default mean the model's own outputs. The
    default timeout is four times what the reduction took, between a minute and an hour.

    >>> assert ta.check(model, ta.load("small.onnx"), "small.certificate.json", max_error=0.5)
    """
    if isinstance(certificate, str | os.PathLike):
        certificate = Certificate.load(certificate)
    if not isinstance(certificate, Certificate):
        raise ArgumentError(
            f"certificate is a {type(certificate).__name__}; give small.certificate or a path"
        )
    claim = Certificate.from_dict(certificate.to_dict())
    model = as_module(model, claim.domain)
    clock = Budget.of(min(max(4 * claim.seconds, 60), 3600) if timeout is None else timeout)
    with plain_torch():
        small = lower(reduced).network
        if mismatch := _mismatch(model, reduced, small, claim, domain, max_error):
            return Check("failed", mismatch)
        study = Study(
            model,
            claim.domain,
            output=claim.output,
            timeout=clock.remaining(),
            method=method,
            logits=claim.logits,
            device=device,
        )
        pinned = domain is not None or max_error is not None or output is not None or logits
        if pinned and (other := _other_subject(model, claim, output, logits)):
            return Check("failed", other)
        removal = Removal(study)
        if not claim.fill and removal.is_copy(reduced):
            return Check("proved", "the two models do the same operations on the same weights", upper=0.0)
        # In another dtype the two models would not even be given the same input.
        if small.dtype not in (study.network.dtype, file_dtype(study.network.dtype)):
            return Check("failed", f"the reduced model takes {small.dtype}, not {study.network.dtype}")
        if misfit := _misfit(removal, small, claim):
            return Check("failed", f"the certificate's {misfit} does not fit the model")
        return _prove(removal, reduced, small, claim, progress)


def _mismatch(
    model: nn.Module,
    reduced: nn.Module,
    small: Network,
    claim: Certificate,
    domain: Domain | None,
    max_error: float | None,
) -> str | None:
    if max_error is not None and claim.error > (limit := amount("max_error", max_error)):
        return f"the certificate claims an error of {up(claim.error)}, which is above {plain(limit)}"
    if domain is not None and checked_domain(domain) != claim.domain:
        return "the certificate is for another domain"
    if fingerprint(model, claim.domain) != claim.model_hash:
        return "the model is not the one that the certificate was made for"
    if weights_hash(small) != claim.reduced_hash:
        return "the reduced model is not the one that the certificate was made for"
    names = getattr(reduced, "input_names", None)
    if names and list(names) != [claim.domain.names[i] for i in claim.kept]:
        return "the reduced model names other inputs than the certificate keeps"
    return None


def _other_subject(model: nn.Module, claim: Certificate, output: Any, logits: bool) -> str | None:
    """Why the claim is not about the outputs that the gate means, if it is not."""
    wanted = lower(model, claim.domain, logits=logits).network
    stated = wanted if claim.logits == logits else lower(model, claim.domain, logits=claim.logits).network
    count = wanted.n_outputs

    def weights(chosen: Any) -> list[float] | None:
        return None if chosen is None and count > 1 else output_rows(chosen, count)[0].tolist()

    if (wanted.head is None) == (stated.head is None) and weights(output) == weights(claim.output):
        return None
    given = output if output is None or torch.as_tensor(output).ndim == 0 else tuple(weights(output) or ())
    return (
        f"the certificate is about {subject(claim.output, claim.logits, stated.n_outputs)}, not "
        f"{subject(given, logits, count)}; if that is meant, give the gate the same output and logits"
    )


def _vector(values: Any) -> Tensor:
    return torch.tensor(list(values), dtype=torch.float64, device="cpu")


def _misfit(removal: Removal, small: Network, claim: Certificate) -> str | None:
    """The first part of the claim that the proof could not start from."""
    network = removal.plain
    box, widths = claim.domain.inward(network.dtype), [len(layer.bias) for layer in network.layers]
    fill, shift, witness = _vector(claim.fill.values()), _vector(claim.shift), _vector(claim.witness)

    def exact(values: Tensor) -> bool:
        return torch.equal(values.to(network.dtype).double(), values)

    layers = widths[:-1] if claim.kept else []
    sound = {
        "list of inputs": small.n_inputs == len(claim.kept),
        "output": small.n_outputs == network.n_outputs,
        "fill": exact(fill)
        and fill.equal(fill.clamp(box.lower[list(claim.fill)], box.upper[list(claim.fill)])),
        "shift": exact(shift) and len(shift) == widths[-1],
        "witness": exact(witness) and bool(box.contains(witness)),
        "list of neurons": len(claim.neurons) == len(layers)
        and all(
            kept and 0 <= min(kept) <= max(kept) < width
            for kept, width in zip(claim.neurons, layers, strict=True)
        ),
    }
    return next((part for part, passed in sound.items() if not passed), None)


def _prove(
    removal: Removal, reduced: nn.Module, small: Network, claim: Certificate, progress: search.Progress | None
) -> Check:
    choice = Choice(tuple(claim.fill), _vector(claim.fill.values()), _vector(claim.shift))
    allowance = removal.allowance(removal.fold(choice, claim.neurons), [reduced])
    room, stored = math.nextafter(claim.error - allowance, -math.inf), _vector(claim.witness)
    answer = Answer(
        0.0, math.inf if claim.fill or choice.shift.any() else 0.0, removal.pair(stored), Status.LOOSE
    )
    if answer.upper and room >= 0:
        stop = Stop(removal.clock, 0.0, 0.0, room, room)
        (answer,) = removal.solve([choice.question(removal.network)], stop, [answer], progress)
    points = torch.stack([stored, answer.witness[0, : len(stored)]])
    reached = removal.reached(small, claim.kept, points)
    low, high = float(reached.max()), math.nextafter(answer.upper + allowance, math.inf)
    found = low, high, tuple(points[reached.argmax()].tolist()), tuple(removal.study.notes)
    if low > claim.error:
        return Check("failed", f"the error reaches {down(low)}, above the claimed {up(claim.error)}", *found)
    if claim.lower > reached[0] + allowance:
        return Check("failed", f"the witness does not reach the claimed {down(claim.lower)}", *found)
    if answer.upper <= room:
        inputs = f"{len(claim.kept)} of {len(claim.domain)} inputs"
        what = subject(claim.output, claim.logits, small.n_outputs)
        return Check("proved", f"on {inputs}, {what} stays within {up(claim.error)} of the model's", *found)
    if answer.lower > room or room < 0:
        reason = (
            f"the claimed {up(claim.error)} leaves no room for folding and rounding, up to {up(allowance, 2)}"
        )
    else:
        fix = (
            "raise the timeout"
            if answer.status is Status.TIMEOUT
            else f"the method stopped ({answer.status})"
        )
        reason = f"only {up(high)} was proved, not the claimed {up(claim.error)}; {fix}"
    return Check("undecided", reason, *found)
