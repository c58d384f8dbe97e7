"""From a user's model to the Network that the analyses work on, with a bound on what that loses."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from ..domain import Domain, checked_domain
from ..errors import ArgumentError, DomainError, ModelError
from ..network import UNIT, Network
from . import agreement
from .borrowing import borrowed
from .calling import NAME_SHAPES, Signature, tapes
from .digest import tape_hash
from .folding import Folded, fold
from .ranges import Box, broken_index, node_drift, node_ranges
from .rounding import node_errors
from .running import Runner
from .tape import Array, Ids, Kink, Tape, Whole


@dataclass(frozen=True, eq=False)
class Lowered:
    network: Network  # float64, on the CPU
    device: torch.device  # the model's
    run: Runner = field(repr=False)  # the model itself on flat rows
    _folded: Folded = field(repr=False)
    _outputs: Ids = field(repr=False)
    _domain_box: Box | None = field(repr=False)

    @property
    def _box(self) -> Box:
        if self._domain_box is None:
            raise ArgumentError("drift and rounding are bounds over a domain; give lower() one")
        return self._domain_box

    @functools.cached_property
    def _node_drift(self) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(node_drift(self._folded, self._box), nan=math.inf, posinf=math.inf)

    @property
    def fingerprint(self) -> str:
        """That of the model, without recording it again."""
        return tape_hash(self._folded.tape, self.network.dtype)

    @property
    def drift(self) -> Tensor:
        """Per output, a bound over the domain on |network − model|, both in exact arithmetic."""
        return torch.from_numpy(self._node_drift[self._outputs])

    @property
    def head_drift(self) -> Tensor:
        """The part of `drift` that comes from folding the steps after a final squashing function."""
        folded = self._folded
        later = np.arange(folded.tape.size) >= (folded.squash.nodes.start if folded.squash else 0)
        with np.errstate(all="ignore"):
            drift = node_drift(replace(folded, inexact=folded.inexact & later), self._box)
        return torch.from_numpy(np.nan_to_num(drift[self._outputs], nan=math.inf, posinf=math.inf))

    def rounding(self, bounds: Sequence[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        """Per output, a bound over the domain on |model as it runs − model in exact arithmetic|.

        It covers one evaluation, in any order of summation, and is inf if the model can overflow.
        `bounds` holds proved bounds on each layer's pre-activations, as `Network.intervals` gives them.
        """
        with np.errstate(all="ignore"):
            ranges = node_ranges(self._folded.tape, self._box, self._known(bounds) if bounds else None)
            return torch.from_numpy(node_errors(self._folded.tape, ranges)[self._outputs])

    def _known(self, bounds: Sequence[tuple[Tensor, Tensor]]) -> Box:
        """Bounds on the network's neurons, as bounds on the nodes that they stand for."""
        tape = self._folded.tape
        source = np.arange(tape.size)
        for step in tape.steps:
            if isinstance(step, Kink):
                source[step.nodes] = step.index
        lower, upper = np.full(tape.size, -math.inf), np.full(tape.size, math.inf)
        layers = [*(source[own] for own in self._folded.neurons), self._folded.logits]
        for nodes, pair in zip(layers, bounds, strict=False):
            low, high = (side.detach().to("cpu", torch.float64).numpy()[: len(nodes)] for side in pair)
            drift = self._node_drift[nodes] * (1 + 4 * UNIT)
            lower[nodes], upper[nodes] = (
                low - drift - 4 * UNIT * abs(low),
                high + drift + 4 * UNIT * abs(high),
            )
        return lower, upper


def _same(a: Network, b: Network) -> bool:
    shapes = [[layer.weight.shape for layer in network.layers] for network in (a, b)]
    pairs = (
        zip(*((x.weight, x.bias, x.slope, x.kinds) for x in both), strict=True)
        for both in zip(a.layers, b.layers, strict=True)
    )
    return shapes[0] == shapes[1] and all(torch.equal(x, y) for pair in pairs for x, y in pair)


def read(model: nn.Module, domain: Domain | None) -> tuple[Signature, Folded]:
    """Record and fold a borrowed model."""
    readings = (
        (s, fold(tape, s.dtype)) for s, tape in tapes(model, None if domain is None else domain.lower)
    )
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
    if names is None or domain.names == tuple(f"x{i}" for i in range(len(domain))):
        return  # default names say nothing about the order
    positions = {name: i for i, name in enumerate(names)}
    for i, name in enumerate(domain.names):
        if positions.get(name, i) != i:
            raise DomainError(
                f"{name!r} is input {i} of the domain but input {positions[name]} of the model; put the "
                "domain in the model's order, as with Domain.from_data(table, columns=model.input_names)"
            )


def lower(model: nn.Module, domain: Domain | None = None, *, logits: bool = False) -> Lowered:
    """The model's eval-mode function on flat rows as a Network, checked against the model itself.

    `logits` leaves a final sigmoid, tanh or softmax off. The model is not changed.
    """
    if domain is not None:
        _require_same_order(getattr(model, "input_names", None), checked_domain(domain))
    with borrowed(model):
        signature, folded = read(model, domain)
        if domain is None:
            _require_no_truncation(folded.tape)
            box, points = None, agreement.free_points(folded)
        else:
            wide = domain.outward(signature.dtype)
            box = wide.lower.numpy(), wide.upper.numpy()
            _require_indices(folded.tape, domain, box)
            points = domain.sample(agreement.POINTS, agreement.generator())
        points = points.to(signature.device, signature.dtype)
        if len(points):
            outputs = agreement.any_outputs_of(functools.partial(signature.call, model), points)
            agreement.require_agreement(folded, points, outputs, "the model")
    run = Runner(model, signature, logits and folded.squash is not None)
    if logits or folded.squash is None:
        return Lowered(folded.network, signature.device, run, folded, folded.logits, box)
    if folded.squash.kind == "log_softmax":
        raise ModelError(
            f"{folded.squash.layer} ends the model in log_softmax, which is not supported; "
            "pass logits=True (--logits) to analyse what goes into it, or use softmax"
        )
    network = replace(folded.network, head=folded.head)
    return Lowered(network, signature.device, run, folded, folded.tape.outputs, box)
