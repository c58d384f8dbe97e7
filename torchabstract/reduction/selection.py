"""Spending the time: first on dropping more inputs within the budget, then on a tighter error."""

import math
from collections.abc import Sequence

import torch

from .. import search
from ..budget import Budget
from ..question import Answer, Question, Status, output_rows
from .ladder import Ladder
from .prover import Prover
from .scout import Unit

_RUNGS = 24  # sets on the trade-off curve


def choose(prover: Prover, forced: Unit, free: Sequence[Unit], budget: float) -> None:
    """Add to the forced columns as many free units as the budget allows."""
    removal = prover.removal
    if free:
        ladder = Ladder(prover.scout, forced, _ranked(prover, free, removal.clock.share(0.08, most=2.0)))
        _survey(prover, ladder, budget, removal.clock.share(0.08, most=0.6))
        if prover.room(budget) > 0 and not _grow(prover, ladder, budget):
            prover.unfinished = prover.unfinished or Status.TIMEOUT
        # The curve is a by-product: it never gets more time than the choice took.
        spent = removal.clock.elapsed()
        _survey(prover, ladder, budget, removal.clock.share(0.15, most=min(spent, 3.0)))
        if not prover.best.folded.choice.columns and prover.running():
            prover.tightest(ladder.draft(1, 0.0, removal.clock.share(0.1)), removal.clock.share(0.7))
            prover.adopt(budget)
    prover.tighten(budget)


def _ranked(prover: Prover, units: Sequence[Unit], clock: Budget) -> list[Unit]:
    """The units from the least impact per column to the most. A loose bound counts against a unit."""
    if len(units) == 1 or not prover.running():
        return list(units)
    network, domain = prover.removal.plain, prover.removal.study.domain
    rows = output_rows(None, network.n_outputs)
    questions, stop = [Question(unit, rows) for unit in units], prover.stop(clock, rtol=0.2)
    answers = search.solve(network, domain.replace(step=None), questions, stop, progress=prover.report)
    scores = [
        (answer.lower + answer.upper / 8) / len(unit) for unit, answer in zip(units, answers, strict=True)
    ]
    order = sorted(range(len(units)), key=scores.__getitem__)
    prover.scout.remember(torch.cat([answers[i].witness for i in order]))
    return [units[i] for i in order]


def _survey(prover: Prover, ladder: Ladder, budget: float, clock: Budget) -> None:
    """Bound sets of all sizes in one search, and take the largest that fits."""
    if not prover.running():
        return
    drafts = ladder.spread(_RUNGS, clock.share(0.5))
    prover.prove(drafts, prover.stop(clock, rtol=max(prover.rtol, 0.05)))
    prover.adopt(budget)
    ladder.settle(prover.best.proof.draft)


def _grow(prover: Prover, ladder: Ladder, budget: float) -> bool:
    """Drop as much as can be proved, by bisection. Returns False if more time might drop more."""
    spent: dict[int, float] = {}  # on each rung that failed
    needed: dict[int, float] = {}  # a forecast, for those that ran out of time
    top = ladder.highest(prover.room(budget), prover.removal.clock.share(0.1))
    while prover.running() and ladder.floor < len(ladder):
        rung, share = _next_rung(ladder.floor, top, spent)
        half = prover.removal.clock.share(0.5).remaining()
        if hopeful := [k for k, seconds in needed.items() if k > ladder.floor + 1 and seconds < half]:
            rung, share = max(hopeful), 0.6
        needed.pop(rung, None)
        clock = prover.removal.clock.share(share)
        if clock.remaining() < 1.5 * spent.get(rung, 0.0):
            return False
        draft = ladder.draft(rung, prover.room(budget), clock.share(0.5))
        promising = draft.estimate <= prover.room(budget)
        draft, fits = prover.attempt(draft, budget, clock) if promising else (draft, False)
        ladder.update(draft)
        if fits:
            ladder.settle(draft)
        elif fits is None:
            spent[rung] = clock.elapsed()
            needed[rung] = spent[rung] * _slowdown(
                prover.proofs[draft.choice.columns].answer, prover.room(budget)
            )
        elif rung > ladder.floor + 1:
            top, spent[rung] = rung - 1, 0.0
        elif not (promising and ladder.reject(draft)):
            return True
    return ladder.floor == len(ladder)


def _slowdown(answer: Answer, room: float) -> float:
    """How many times longer a proof may take than it had. A gap closes about as the root of the time."""
    if not answer.lower < room:
        return math.inf
    return min(max((answer.upper - answer.lower) / (room - answer.lower), 1.5), 1e6) ** 2


def _next_rung(floor: int, top: int, spent: dict[int, float]) -> tuple[int, float]:
    """The rung to try, and the share of the remaining time to give it."""
    failed = min((rung for rung in spent if rung > floor), default=None)
    if failed is None:
        return (top, 0.1) if top > floor + 1 else (floor + 1, 0.4)
    if failed == floor + 1:
        return failed, 0.7
    # A failure uses up its whole share and a success seldom does, so lean to the low side.
    rung = min(max(math.isqrt((floor + 1) * (failed + 1)), floor + 1), failed - 1)
    return rung, 1 / (math.log2(failed - floor) + 2)
