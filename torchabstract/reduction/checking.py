"""Proving a certificate's claim again, from the two models alone."""

import math
import os
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .. import search
from ..analysis.study import Study, start_clock
from ..arguments import amount
from ..capture import as_module, fingerprint, lower
from ..domain import Domain, checked_domain
from ..errors import ArgumentError
from ..network import Network
from ..question import Answer, Status, Stop, output_rows
from ..text import down, finite_or_none, plain, printable, up
from .certificate import Certificate, subject
from .pace import Pace
from .removal import Removal, plain_torch
from .stored import file_dtype, weights_hash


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

    A certificate states its own domain and error. To insist on yours, give a `domain` that its own must
    contain, and a `max_error`. Either also insists on `output` and `logits`, which by default mean the
    model's own outputs. The default timeout is four times what the reduction took, from a minute to an hour.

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
    seconds = min(max(4 * claim.seconds, 60), 3600) if timeout is None else timeout
    clock, mixed_head = start_clock(seconds), claim.version == 1
    with plain_torch():
        small = lower(reduced, mixed_head=mixed_head).network
        if mismatch := _mismatch(model, reduced, small, claim, max_error):
            return Check("failed", mismatch)
        study = Study(
            model,
            claim.domain,
            output=claim.output,
            timeout=clock.remaining(),
            method=method,
            logits=claim.logits,
            device=device,
            mixed_head=mixed_head,
        )
        if domain is not None and (
            lack := claim.domain.uncovered(checked_domain(domain), study.network.dtype)
        ):
            return Check("failed", f"the certificate's domain does not contain the given one: {lack}")
        pinned = domain is not None or max_error is not None or output is not None or logits
        if pinned and (other := _other_subject(model, claim, output, logits)):
            return Check("failed", other)
        removal = Removal(study, Pace(study.budget))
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
    max_error: float | None,
) -> str | None:
    if max_error is not None and claim.error > (limit := amount("max_error", max_error)):
        return f"the certificate claims an error of {up(claim.error)}, which is above {plain(limit)}"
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


def _misfit(removal: Removal, small: Network, claim: Certificate) -> str | None:
    """The first part of the claim that the proof could not start from."""
    network, choice = removal.plain, claim.choice
    outer, widths = claim.domain.outward(network.dtype), [len(layer.bias) for layer in network.layers]
    dropped, witness = list(choice.columns), choice.fill.new_tensor(claim.witness)

    def exact(values: Tensor) -> bool:
        return torch.equal(values.to(network.dtype).double(), values)

    def staying(neurons: tuple[int, ...], width: int) -> bool:
        if network.curves:
            return neurons == tuple(range(width))
        return bool(neurons) and 0 <= min(neurons) <= max(neurons) < width

    layers = widths[:-1] if claim.kept else []
    sound = {
        "list of inputs": small.n_inputs == len(claim.kept),
        "output": small.n_outputs == network.n_outputs,
        "fill": exact(choice.fill)
        and choice.fill.equal(choice.fill.clamp(outer.lower[dropped], outer.upper[dropped])),
        "prediction": not choice.prediction or removal.can_predict,
        "shift": exact(choice.shift) and len(choice.shift) == widths[-1],
        "witness": exact(witness) and bool(outer.contains(witness)),
        "list of neurons": len(claim.neurons) == len(layers) and all(map(staying, claim.neurons, layers)),
    }
    return next((part for part, passed in sound.items() if not passed), None)


def _prove(
    removal: Removal, reduced: nn.Module, small: Network, claim: Certificate, progress: search.Progress | None
) -> Check:
    choice = claim.choice
    allowance = removal.allowance(removal.fold(choice, claim.neurons), reduced)
    rounding, stored = allowance.rounding, choice.fill.new_tensor(claim.witness)
    room, found = math.nextafter(claim.error - rounding, -math.inf), stored
    answer = Answer(0.0, math.inf if claim.fill or choice.shift.any() else 0.0, stored, Status.LOOSE)
    if answer.upper and room >= 0 and claim.error < allowance.ceiling:
        posed, stop = removal.pose(choice), Stop(removal.pace.clock, 0.0, 0.0, room, room)
        (answer,) = removal.solve(posed, stop, [replace(answer, witness=posed.pair(stored))], progress)
        found = removal.inside(posed.point(answer.witness))
    points = torch.stack([stored, found])
    reached = removal.reached(small, claim.kept, points)
    low = float(reached.max())
    high = min(math.nextafter(answer.upper + rounding, math.inf), allowance.ceiling)
    facts = low, high, tuple(points[reached.argmax()].tolist()), tuple(removal.study.notes)
    if low > claim.error:
        return Check("failed", f"the error reaches {down(low)}, above the claimed {up(claim.error)}", *facts)
    if claim.lower > reached[0] + rounding:
        return Check("failed", f"the witness does not reach the claimed {down(claim.lower)}", *facts)
    if answer.upper <= room or allowance.ceiling <= claim.error:
        inputs = f"{len(claim.kept)} of {len(claim.domain)} inputs"
        what = subject(claim.output, claim.logits, small.n_outputs)
        return Check("proved", f"on {inputs}, {what} stays within {up(claim.error)} of the model's", *facts)
    if answer.lower > room or room < 0:
        reason = (
            f"the claimed {up(claim.error)} leaves no room for folding and rounding, up to {up(rounding, 2)}"
        )
    else:
        fix = (
            "raise the timeout"
            if answer.status is Status.TIMEOUT
            else f"the method stopped ({answer.status})"
        )
        reason = f"only {up(high)} was proved, not the claimed {up(claim.error)}; {fix}"
    return Check("undecided", reason, *facts)
