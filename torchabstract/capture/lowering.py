"""From a user's model to the Network that the analyses work on, with a bound on what that loses."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..domain import Domain, checked_domain
from ..domain.names import find_name, has_default_names
from ..errors import ArgumentError, DomainError, ModelError
from ..network import Network
from ..precision import round_out
from . import agreement
from .borrowing import borrowed
from .calling import NAME_SHAPES, Signature, tapes
from .definedness import with_limits
from .digest import tape_hash
from .drift import Survey, survey
from .folding import FoldedTape, fold, unsquashed
from .intake import by_label
from .intervals import Bounds, network_bounds
from .ranges import broken_index, index_inputs
from .rounding import node_errors
from .running import Runner
from .scalers import far_centres
from .steps import Box, Curves, Ids, Softmax, Sums, Whole
from .tape import Tape
from .tiers import Tier, alike


@dataclass(frozen=True, eq=False)
class Lowered:
    network: Network  # float64, on the CPU
    device: torch.device  # the model's
    run: Runner = field(repr=False)  # the model itself on flat rows
    _folded: FoldedTape = field(repr=False)
    _outputs: Ids = field(repr=False)
    _outer: Domain | None = field(repr=False)
    _within: Box | None = field(default=None, repr=False)

    @property
    def outer(self) -> Domain:
        """The domain, rounded outward to the model's type."""
        if self._outer is None:
            raise ArgumentError("drift and rounding are bounds over a domain; give lower() one")
        return self._outer

    @property
    def _box(self) -> Box:
        return self._within or (self.outer.lower.numpy(), self.outer.upper.numpy())

    def over(self, lower: Tensor, upper: Tensor) -> "Lowered":
        """With `drift` and `rounding` for a box within the domain."""
        low, high = round_out(lower, upper, self.network.dtype)
        return replace(self, _within=(low.numpy(), high.numpy()))

    @functools.cached_property
    def _intervals(self) -> Bounds:
        """Curves need them: the tape alone knows neither folded weights nor the network's limits."""
        return network_bounds(self.network, self._box) if self._folded.tape.curved else ()

    @functools.cached_property
    def _plain_survey(self) -> Survey:
        return survey(self._folded, self._box, self._intervals)

    def _survey(self, bounds: Bounds | None) -> Survey:
        if not bounds:
            return self._plain_survey
        return survey(self._folded, self._box, bounds, self._intervals if self._folded.curved_inside else ())

    @property
    def fingerprint(self) -> str:
        """That of the model, without recording it again."""
        return tape_hash(self._folded.tape, self.network.dtype)

    @property
    def tiers(self) -> tuple[Tier, ...]:
        """The network's layers, with its products and norms still whole."""
        return self._folded.tiers

    @property
    def centre(self) -> Tensor | None:
        """What a copy in the model's type should take off its inputs first, if its bias would cancel them."""
        if self.network.dtype == torch.float64 or not self._folded.inexact.any():
            return None
        centre = torch.from_numpy(far_centres(self._folded.tape)).to(self.network.dtype)
        return centre.nan_to_num(0, 0, 0).double() if centre.any() else None

    @property
    def indices(self) -> list[int]:
        """The inputs that reach a table look-up or an integer cast, and so must stay whole numbers."""
        return index_inputs(self._folded.tape)

    @property
    def may_drift(self) -> bool:
        return self._folded.may_drift

    @property
    def drift(self) -> Tensor:
        """Per output, a bound over the domain on |network − model|, both in exact arithmetic."""
        return self.drift_given(None)

    def drift_given(self, bounds: Bounds | None) -> Tensor:
        """`drift` where the neurons keep these bounds. They matter for steep curves and for norms."""
        if not self.may_drift:
            return torch.zeros(len(self._outputs), dtype=torch.float64, device="cpu")
        return torch.from_numpy(self._survey(bounds).drift[self._outputs])

    @property
    def head_drift(self) -> Tensor:
        """The part of `drift` that comes from folding the steps after a final squashing function."""
        first = self._folded.squash.nodes.start if self._folded.squash else 0
        if not any(isinstance(step, Sums) and step.nodes.start > first for step in self._folded.tape.steps):
            return torch.zeros(len(self._outputs), dtype=torch.float64, device="cpu")
        return torch.from_numpy(survey(self._folded, self._box, after=first).drift[self._outputs])

    @property
    def output_widths(self) -> Tensor:
        """The width of the range of each output that is a sigmoid, tanh or softmax; inf for others."""
        widths = np.full(self._folded.tape.size, math.inf)
        for step in self._folded.tape.steps:
            if isinstance(step, Curves | Softmax):
                widths[step.nodes] = {"sigmoid": 1, "softmax": 1, "tanh": 2}.get(step.kind, math.inf)
        return torch.from_numpy(widths[self._outputs])

    def rounding(self, bounds: Bounds | None = None, *, rounded_weights: bool = False) -> Tensor:
        """Per output, a bound over the domain on |model as it runs − model in exact arithmetic|.

        It covers one evaluation, in any order of summation, and is inf if the model can overflow. `bounds`
        holds proved bounds on each layer's pre-activations, as `Network.intervals` gives them. With
        `rounded_weights`, the exact model may have any weights that round to the stored ones.
        """
        with np.errstate(all="ignore"):
            errors = node_errors(self._folded.tape, self._survey(bounds).ranges, rounded_weights)
        return torch.from_numpy(errors[self._outputs])


def _same(a: Network, b: Network) -> bool:
    return len(a.layers) == len(b.layers) and all(map(alike, a.layers, b.layers))


def read(model: nn.Module, domain: Domain | None, **options: Any) -> tuple[Signature, FoldedTape]:
    """Record a borrowed model, and fold it with these options."""
    recorded = tapes(model, None if domain is None else domain.lower)
    readings = ((signature, fold(tape, signature.dtype, **options)) for signature, tape in recorded)
    signature, folded = next(readings)
    if not all(_same(folded.network, other.network) for _, other in readings):
        raise ModelError(f"the inputs divide among the model's arguments in more than one way. {NAME_SHAPES}")
    return signature, folded


def _require_indices(tape: Tape, domain: Domain, box: Box) -> None:
    with np.errstate(all="ignore"):
        broken = broken_index(tape, box, domain.integer.numpy())
    if broken is None:
        return
    step, node = broken
    for earlier in reversed(tape.steps):  # back through casts, to name the input
        if isinstance(earlier, Whole) and earlier.nodes.start <= node < earlier.nodes.stop:
            node = earlier.index[node - earlier.nodes.start, 0]
    column = node - tape.inputs.start
    culprit = f"input {domain.names[column]!r}" if 0 <= column < len(domain) else "what it is given"
    low, high = step.allowed
    span = (f" from {low}" if math.isfinite(low) else "") + (f" to {high}" if math.isfinite(high) else "")
    raise DomainError(
        f"{step.layer} takes only whole numbers{span}, and in this domain {culprit} may be something else; "
        "declare its inputs as integer, with bounds that it can take"
    )


def _require_no_truncation(tape: Tape) -> None:
    """Without a domain, only a table look-up shows that the inputs are meant to be whole numbers."""
    casts = [step for step in tape.steps if isinstance(step, Whole)]
    if casts and all(math.isinf(step.allowed[1]) for step in casts):
        raise ModelError(
            f"{casts[0].layer} casts to integers, which is linear only on whole numbers; give a domain that "
            "declares its inputs as integer"
        )


def _require_same_order(names: Sequence[str] | None, domain: Domain) -> None:
    if names is None or has_default_names(domain.names):
        return
    for i, (name, own) in enumerate(zip(domain.names, names, strict=False)):
        if name != own and (found := find_name(name, names)) and i not in found:
            raise DomainError(
                f"{name!r} is input {i} of the domain but input {found[0]} of the model; put the "
                "domain in the model's order, as with Domain.from_data(table, columns=model.input_names)"
            )


def lower(
    model: nn.Module,
    domain: Domain | None = None,
    *,
    logits: bool = False,
    balance: bool = True,
    mixed_head: bool = False,
) -> Lowered:
    """The model's eval-mode function on flat rows as a Network, checked against the model itself.

    `logits` leaves a final sigmoid, tanh or softmax off each output that has one. `balance` scales the
    factors of products to suit the domain. `mixed_head` takes any affine map of final sigmoids or tanhs as
    the head, as version 1 of the certificate does. The model is not changed.
    """
    model = by_label(model, domain)
    if domain is not None:
        _require_same_order(getattr(model, "input_names", None), checked_domain(domain))
    typical = (domain.lower.numpy(), domain.upper.numpy()) if domain is not None and balance else None
    with borrowed(model):
        signature, folded = read(model, domain, typical=typical, mixed_head=mixed_head)
        if domain is None:
            _require_no_truncation(folded.tape)
            outer, box, points = None, None, agreement.free_points(folded)
        else:
            outer = domain.outward(signature.dtype)
            box = outer.lower.numpy(), outer.upper.numpy()
            _require_indices(folded.tape, domain, box)
            points = domain.sample(agreement.POINTS, agreement.generator())
        points = points.to(signature.device, signature.dtype)
        if len(points):
            outputs = agreement.any_outputs_of(functools.partial(signature.call, model), points)
            agreement.require_agreement(folded, points, outputs, "the model")
    squashed = folded.squash is not None
    if logits and not squashed and (nodes := unsquashed(folded.tape)) is not None:
        folded, squashed = fold(folded.tape, signature.dtype, typical, nodes=nodes), True
    if box is not None:
        folded = with_limits(folded, box)
    run = Runner(model, signature, logits and squashed)
    if logits or folded.squash is None:
        return Lowered(folded.network, signature.device, run, folded, folded.logits, outer)
    if folded.squash.kind == "log_softmax":
        raise ModelError(
            f"{folded.squash.layer} ends the model in log_softmax, which is not supported; "
            "pass logits=True (--logits) to analyse what goes into it, or use softmax"
        )
    network = replace(folded.network, head=folded.head)
    return Lowered(network, signature.device, run, folded, folded.tape.outputs, outer)
