"""From the best reduction that was proved to what `reduce` returns."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..capture import to_module
from ..domain import Domain
from ..domain.names import has_default_names
from ..network import TINY, Layer, Network
from ..report.tradeoff import Point, Tradeoff
from ..text import down, plain, up
from .certificate import Certificate
from .choice import Unit
from .observed import Sample
from .prover import Certified, Prover
from .removal import Reduced, Removal
from .result import Reduction
from .stored import weights_hash

_ROOM = 0.01  # added to a bound that was left open, so that `check` need not retrace the very same search


def conclude(prover: Prover, budget: float | None, sample: Sample | None) -> Reduction:
    removal, bounds, status = prover.removal, prover.output_bounds(), prover.status()
    best, error = _final(removal, prover.best, budget)
    study, reduced, choice = removal.study, best.reduced, best.reduced.choice
    if best.proof.answer.upper > (1 + 2 * prover.rtol + _ROOM) * best.proof.reached + prover.atol:
        error = max(
            error, min(best.allowance.claim(best.proof.answer.upper * (1 + _ROOM)), budget or math.inf)
        )
    kept, small = removal.kept(choice), removal.lower(reduced.module).network
    points = torch.stack([best.proof.point, *map(removal.inside, best.proof.draft.points[:4])])
    reached, place = removal.reached(small, kept, points).max(0)
    curve = _tradeoff(prover, float(reached), error, budget)
    certificate = Certificate(
        model_hash=study.model_hash,
        reduced_hash=weights_hash(small),
        domain=study.domain,
        output=study.output,
        logits=study.logits,
        fill=dict(zip(choice.columns, choice.fill.tolist(), strict=True)),
        prediction=choice.prediction,
        shift=tuple(choice.shift.tolist()),
        neurons=reduced.neurons,
        error=error,
        lower=float(reached),
        rounding=best.allowance.claim(0.0),
        witness=tuple(points[place].tolist()),
        max_error=budget,
        method=study.method_name,
        seconds=study.budget.elapsed(),
        notes=(*study.notes, *_notes(prover, best, curve, error, budget)),
    )
    offsets = reduced.size.new_tensor([best.allowance.claim(bound) for bound in bounds])
    over, under = (_offset(reduced, offsets, sign) for sign in (1, -1))
    for module in (reduced.module, over, under):
        _label(module, study.domain, kept)
    observed = sample.observe(reduced.module, kept) if sample else None
    return Reduction(reduced.module, over, under, certificate, curve, status, observed)


def _label(module: nn.Module, domain: Domain, kept: list[int]) -> None:
    """What `ta.load` gives a model too: its inputs' names, and the labels whose positions it takes."""
    names = [domain.names[i] for i in kept]
    if not has_default_names(domain.names):
        vars(module)["input_names"] = names
    vars(module)["categories"] = {
        name: domain.categories[name] for name in names if name in domain.categories
    }


def _final(removal: Removal, best: Certified, budget: float | None) -> tuple[Certified, float]:
    """The reduction and its error. Where rounding alone breaks the budget, an exact copy still meets it."""
    if budget is not None and best.error > budget:
        every = [range(len(layer.bias)) for layer in removal.plain.layers[:-1]]
        whole = removal.fold(best.reduced.choice, every)
        if removal.is_copy(whole.module):
            return replace(best, reduced=whole), 0.0
    return best, best.error


def _offset(reduced: Reduced, offsets: Tensor, sign: int) -> nn.Sequential:
    """The reduced model, then a layer that adds a constant which outweighs that layer's own rounding."""
    like = next(reduced.module.parameters())
    info = torch.finfo(like.dtype)
    offsets = offsets + 4 * info.eps * (reduced.size + 2 * offsets) + 4 * max(info.tiny, TINY)
    adding = to_module(Network((Layer.affine(torch.ones_like(offsets).diag(), sign * offsets),)), like.dtype)
    return nn.Sequential(*copy.deepcopy(reduced.module), *adding.to(like.device)).eval()


def _tradeoff(prover: Prover, reached: float, error: float, budget: float | None) -> Tradeoff:
    features = prover.removal.domain.select(None)

    def point(columns: Unit, low: float, high: float) -> Point:
        dropped = set(columns)
        return Point(len(columns), low, high, tuple(name for name, part in features if part[0] in dropped))

    others = [
        point(columns, proof.reached, prover.allowance.claim(proof.answer.upper))
        for columns, proof in prover.proofs.items()
        if len(columns) != len(prover.columns)
    ]
    return Tradeoff.of(point(prover.columns, reached, error), others, budget)


def _notes(prover: Prover, best: Certified, curve: Tradeoff, error: float, budget: float | None) -> list[str]:
    notes, choice = [], best.reduced.choice
    if budget is not None and not choice.columns:
        first = (
            "" if curve.next_budget is None else f" The first could go at max_error={up(curve.next_budget)}."
        )
        notes.append(f"No input could be dropped within max_error={plain(budget)}.{first}")
    if prover.loose and (larger := [point for point in curve if point.dropped > curve.chosen.dropped]):
        notes.append(
            f"Dropping {larger[0].dropped} inputs costs between {down(larger[0].lower)} and "
            f"{up(larger[0].error)}, so a budget below next_budget may do."
        )
    if budget is not None and best.allowance.rounding > budget / 2:
        notes.append(
            f"Floating-point rounding alone can reach {up(best.allowance.rounding, 2)}, against a max_error "
            f"of {plain(budget)}. A model in float64 (model.double()) rounds far less."
        )
    if not error:
        notes.append(
            "The returned model is a copy of the original: run in the same way, it gives the same output."
        )
    elif budget is not None and error > budget:
        notes.append("So not even the returned model, which has all inputs, is certified within max_error.")
    if choice.prediction:
        notes.append(
            "A predicted input can go because the domain ties it to kept ones, not because the model ignores "
            "it. Where that tie breaks, as with a faulty sensor, nothing is claimed."
        )
    return notes
