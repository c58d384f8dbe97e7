"""`reduce`: from the user's arguments to a smaller model and its certificate."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import search
from ..analysis.study import Study
from ..analysis.tolerances import output_scale
from ..arguments import amount
from ..capture import lower, to_module
from ..domain import Domain, checked_domain
from ..errors import ArgumentError, ModelError
from ..messages import listing
from ..network import TINY, Layer, Network
from ..report.tradeoff import Point, Tradeoff
from ..text import down, plain, up
from .certificate import Certificate
from .prover import Certified, Prover, padded
from .removal import Removal, plain_torch, weights_hash
from .result import Reduction
from .scout import Scout, Unit
from .selection import choose


class BudgetError(ArgumentError):
    """The inputs that must be dropped were not proved to fit max_error."""


def reduce(
    model: nn.Module,
    domain: Domain,
    max_error: float | None = None,
    keep: Any = None,
    drop: Any = None,
    output: Any = None,
    timeout: float = 60.0,
    method: str = "search",
    *,
    rtol: float = 0.01,
    logits: bool = False,
    device: Any = None,
    progress: search.Progress | None = None,
) -> Reduction:
    """A model with fewer inputs, and a proved bound on how far it is from `model` anywhere in the domain.

    With `max_error`, as many inputs go as can be proved to fit it; those in `drop` always do, and those in
    `keep` never. Without it, exactly those in `drop` go, or else all but those in `keep`. Time that is left
    tightens the error until it is within `rtol` of its witness. The error covers both models as they really
    run. With an `output`, the reduced model has that output only. model is not changed.

    >>> small = ta.reduce(model, domain, max_error=0.5)
    >>> small.model(x[:, small.kept])  # within small.error of model(x)
    """
    budget, rtol = None if max_error is None else amount("max_error", max_error), amount("rtol", rtol)
    if budget is None and keep is None and drop is None:
        raise ArgumentError("say what may go: give max_error, or the inputs to keep or to drop")
    with plain_torch():
        study = Study(
            model, domain, output=output, timeout=timeout, method=method, logits=logits, device=device
        )
        forced, free = units_to_drop(domain, keep, drop, budget)
        removal = Removal(study)
        # The abstraction bounds the whole spread of the output, and a shift would only add to that.
        scout = Scout(removal.plain, domain, recentre=method not in ("abstraction", "marabou"))
        # A gap that is tiny beside both the budget and the output's spread is not worth closing.
        scale = output_scale(study)
        atol = max(1e-6 * scale, rtol * min((budget or 0.0) / 10, scale / 100))
        prover = Prover(removal, scout, rtol, atol, progress)
        _require_finite(prover.best)
        if forced and not prover.force(forced, budget):
            raise _over_budget(prover, forced, budget)
        if budget is not None:
            choose(prover, forced, free, budget)
        _require_finite(prover.best)
        return _result(prover, budget)


def _require_finite(best: Certified) -> None:
    if not math.isfinite(best.error):
        raise ModelError(
            f"the model may overflow {best.folded.network.dtype} on this domain, so no error can be "
            "certified; narrow the domain or use model.double()"
        )


def units_to_drop(domain: Domain, keep: Any, drop: Any, budget: float | None) -> tuple[Unit, list[Unit]]:
    """The columns that must go, and the units that may."""
    domain = checked_domain(domain)
    kept, dropped = (
        {column for _, columns in domain.select([] if inputs is None else inputs) for column in columns}
        for inputs in (keep, drop)
    )
    features = domain.select(None)
    if both := [name for name, columns in features if columns[0] in kept and columns[0] in dropped]:
        raise ArgumentError(
            f"{listing(both)} cannot be in both keep and drop; a one-hot group stays or goes whole"
        )
    if budget is None and drop is None:
        dropped = set(range(len(domain))) - kept
    decided = kept | dropped
    return tuple(sorted(dropped)), [columns for _, columns in features if columns[0] not in decided]


def _over_budget(prover: Prover, forced: Unit, budget: float | None) -> BudgetError:
    answer, allowance = prover.proofs[forced].answer, prover.allowance
    if padded(answer.lower, allowance) > (budget or 0):
        reason = (
            f"the error reaches {down(answer.lower)}, plus {up(allowance, 2)} of rounding; raise max_error"
        )
    else:
        reason = f"the best proved bound is {up(padded(answer.upper, allowance))}; raise timeout or max_error"
    return BudgetError(
        f"the inputs in drop were not shown to fit max_error={budget}: {reason}, or drop fewer"
    )


def _result(prover: Prover, budget: float | None) -> Reduction:
    removal, bounds = prover.removal, prover.output_bounds()
    best, error = _final(removal, prover.best, budget)
    study, folded, choice = removal.study, best.folded, best.folded.choice
    kept = removal.kept(choice)
    names = [study.domain.names[i] for i in kept]
    points = torch.cat(
        [best.proof.answer.witness[:1, : len(study.domain)], best.proof.draft.points[:8].cpu()]
    )
    points = points.to(study.network.dtype).double()
    reached, place = removal.reached(folded.network, kept, points).max(0)
    curve = _tradeoff(prover, float(reached), error, budget)
    certificate = Certificate(
        model_hash=study.model_hash,
        reduced_hash=weights_hash(lower(folded.module).network),
        domain=study.domain,
        output=study.output,
        logits=study.logits,
        fill=dict(zip(choice.columns, choice.fill.tolist(), strict=True)),
        shift=tuple(choice.shift.tolist()),
        neurons=folded.neurons,
        error=error,
        lower=float(reached),
        rounding=padded(0.0, best.allowance),
        witness=tuple(points[place].tolist()),
        max_error=budget,
        method=study.method_name,
        seconds=study.budget.elapsed(),
        notes=(*study.notes, *_notes(best, curve, error, budget)),
    )
    offsets = torch.tensor(
        [padded(bound, best.allowance) for bound in bounds], dtype=torch.float64, device="cpu"
    )
    over, under = (_offset(best, offsets, sign) for sign in (1, -1))
    if study.domain.names != tuple(f"x{i}" for i in range(len(study.domain))):
        for module in (folded.module, over, under):
            module.input_names = names  # type: ignore[assignment]
    for module in (folded.module, over, under):
        module.categories = {k: v for k, v in study.domain.categories.items() if k in names}  # type: ignore[assignment]
    return Reduction(folded.module, over, under, certificate, curve, prover.status())


def _final(removal: Removal, best: Certified, budget: float | None) -> tuple[Certified, float]:
    """The reduction and its error. Where rounding alone breaks the budget, an exact copy still meets it."""
    if budget is not None and best.error > budget:
        every = [range(len(layer.bias)) for layer in removal.plain.layers[:-1]]
        whole = removal.fold(best.folded.choice, every)
        if removal.is_copy(whole.module):
            return Certified(best.proof, whole, removal.allowance(whole)), 0.0
    return best, best.error


def _offset(best: Certified, offsets: Tensor, sign: int) -> nn.Sequential:
    """The reduced model, then a layer that adds a constant which outweighs that layer's own rounding."""
    module, dtype = best.folded.module, best.folded.network.dtype
    info = torch.finfo(dtype)
    offsets = offsets + 4 * info.eps * (best.folded.size + 2 * offsets) + 4 * max(info.tiny, TINY)
    adding = to_module(Network((Layer.affine(torch.ones_like(offsets).diag(), sign * offsets),)), dtype)
    return nn.Sequential(*copy.deepcopy(module), *adding.to(next(module.parameters()).device)).eval()


def _tradeoff(prover: Prover, reached: float, error: float, budget: float | None) -> Tradeoff:
    features, chosen = prover.removal.study.domain.select(None), prover.best.folded.choice.columns

    def point(columns: Unit, low: float, high: float) -> Point:
        dropped = set(columns)
        return Point(len(columns), low, high, tuple(name for name, part in features if part[0] in dropped))

    others = [
        point(columns, max(proof.answer.lower, 0.0), padded(proof.answer.upper, prover.allowance))
        for columns, proof in prover.proofs.items()
        if len(columns) != len(chosen)
    ]
    return Tradeoff.of(point(chosen, reached, error), others, budget)


def _notes(best: Certified, curve: Tradeoff, error: float, budget: float | None) -> list[str]:
    notes = []
    if budget is not None and not best.folded.choice.columns:
        first = (
            "" if curve.next_budget is None else f" The first could go at max_error={up(curve.next_budget)}."
        )
        notes.append(f"No input could be dropped within max_error={plain(budget)}.{first}")
    if budget is not None and best.allowance > budget / 2:
        notes.append(
            f"Floating-point rounding alone can reach {up(best.allowance, 2)}, against a max_error of "
            f"{plain(budget)}. A model in float64 (model.double()) rounds far less."
        )
    if not error:
        notes.append(
            "The returned model is a copy of the original: run in the same way, it gives the same output."
        )
    elif budget is not None and error > budget:
        notes.append("So not even the returned model, which has all inputs, is certified within max_error.")
    return notes
