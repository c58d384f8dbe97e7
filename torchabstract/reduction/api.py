"""`reduce`: from the user's arguments to a smaller model and its certificate."""

import math
from collections.abc import Collection
from typing import Any

from torch import nn

from .. import search
from ..analysis.study import Study
from ..analysis.tolerances import output_scale
from ..arguments import amount
from ..domain import Domain
from ..errors import ArgumentError, ModelError
from ..messages import listing
from ..text import down, up
from .choice import Unit
from .conclusion import conclude
from .fills import Fills
from .observed import Sample
from .pace import Pace
from .predictor import Predictor
from .prover import Prover
from .removal import Removal, plain_torch
from .result import Reduction
from .scout import Scout
from .selection import choose
from .typical import Typical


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
    fill: Any = None,
    data: Any = None,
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

    Where the domain ties inputs together, dropped inputs are predicted from kept ones. Any other is fixed: at
    its value in `fill`, or else as near to what is typical of the domain's data as `max_error` allows. `data`
    holds rows on which to measure the error as well; they have no say in the result.

    >>> small = ta.reduce(model, domain, max_error=0.5)
    >>> small.model(x[:, small.kept])  # within small.error of model(x)
    """
    budget, rtol = None if max_error is None else amount("max_error", max_error), amount("rtol", rtol)
    if budget is None and keep is None and drop is None and fill is None:
        raise ArgumentError("say what may go: give max_error, or the inputs to keep or to drop")
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress is {progress!r}; give a function of (dropped, total)")
    with plain_torch():
        study = Study(
            model, domain, output=output, timeout=timeout, method=method, logits=logits, device=device
        )
        fills = Fills(study.domain, study.network.dtype, study.lowered.indices, fill)
        forced, free = units_to_drop(study.domain, keep, drop, budget, fills.given)
        sample = None if data is None else Sample(study, data)
        prover = _prover(Removal(study, Pace(study.budget, progress)), fills, budget, rtol)
        _require_finite(prover)
        if forced:
            _force(prover, forced, budget)
        if budget is not None:
            choose(prover, forced, free, budget)
        _require_finite(prover)
        return conclude(prover, budget, sample)


def units_to_drop(
    domain: Domain, keep: Any, drop: Any, budget: float | None, filled: Collection[int] = ()
) -> tuple[Unit, list[Unit]]:
    """The columns that must go, and the units that may."""
    kept, dropped = (
        {column for _, columns in domain.select([] if inputs is None else inputs) for column in columns}
        for inputs in (keep, drop)
    )
    features = domain.select(None)
    if both := [name for name, columns in features if columns[0] in kept and columns[0] in dropped]:
        raise ArgumentError(
            f"{listing(both)} cannot be in both keep and drop; a one-hot group stays or goes whole"
        )
    if budget is None:
        if drop is None:
            dropped = set(filled) if keep is None else set(range(len(domain))) - kept
        kept = set(range(len(domain))) - dropped
    if both := [name for name, columns in features if columns[0] in kept and columns[0] in filled]:
        raise ArgumentError(
            f"fill has a value for {listing(both)}, which is kept; fill only inputs that may go"
        )
    decided = kept | dropped
    return tuple(sorted(dropped)), [columns for _, columns in features if columns[0] not in decided]


def _prover(removal: Removal, fills: Fills, budget: float | None, rtol: float) -> Prover:
    study, predictor = removal.study, None
    if not removal.domain.is_box and removal.can_predict:
        predictor = Predictor.of_domain(removal.domain, fills.is_category, fills.given)
    # The abstraction bounds the whole spread of the output, and a shift would only add to that. Values that
    # are given by hand get no shift either, unless there are typical rows to judge one by.
    spread_only = study.method_name in ("abstraction", "marabou")
    recentre = not spread_only and not (fills.given and fills.typical is None)
    scout = Scout(removal.plain, removal.domain, fills, predictor, recentre=recentre)
    # A gap that is tiny beside both the budget and the output's spread is not worth closing.
    scale = output_scale(study)
    return Prover(removal, scout, rtol, max(1e-6 * scale, rtol * min((budget or 0.0) / 10, scale / 100)))


def _require_finite(prover: Prover) -> None:
    if not math.isfinite(prover.best.error):
        raise ModelError(
            f"the model may overflow {prover.removal.plain.dtype} on this domain, so no error can be "
            "certified; narrow the domain or use model.double()"
        )


def _force(prover: Prover, columns: Unit, budget: float | None) -> None:
    """Start from this set, unless there is a budget that it is not proved to fit."""
    scout = prover.scout
    with prover.pace.share(0.3) as clock:
        if budget is None and scout.fills.typical is not None:
            draft = scout.assess(Typical(scout, columns).choice, clock)
        else:
            (draft,) = scout.draft([columns], clock, rounds=5)
    if budget is None:
        prover.force(draft)
        return
    proof, fits = prover.attempt(draft, budget, prover.pace.clock, math.inf)
    if fits:
        return
    allowance = prover.allowance
    if allowance.claim(proof.reached) > budget:
        reason = (
            f"the error reaches {down(proof.reached)}, plus {up(allowance.rounding, 2)} of rounding; "
            "raise max_error"
        )
    else:
        bound = allowance.claim(prover.proofs[columns].answer.upper)
        reason = f"the best proved bound is {up(bound)}; raise timeout or max_error"
    raise BudgetError(f"the inputs in drop were not shown to fit max_error={budget}: {reason}, or drop fewer")
