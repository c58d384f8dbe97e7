"""Spending the work: on dropping more inputs, then on typical values, a tighter error and the curve."""

import math
from collections.abc import Sequence
from typing import cast

from ..budget import Budget
from ..question import Answer, Status
from .choice import Unit
from .ladder import Ladder
from .prover import Prover
from .ranking import ladder_for
from .typical import move_towards_typical

_FIRST_ROUNDS, _MORE_ROUNDS = 16, 3  # what a proof gets at first, and the factor by which that grows
_RUNGS, _RUNG_ROUNDS = 24, 16  # sets on the trade-off curve, and the work for each
_NEXT_ROUNDS = 300  # the least work for the next larger set
_CURVE_RTOL = 0.05


def choose(prover: Prover, forced: Unit, free: Sequence[Unit], budget: float) -> None:
    """Add to the forced columns as many free units as the budget allows."""
    pace = prover.pace
    if not free or pace.clock.spent:
        pace.hurried |= bool(free)
        _polish(prover, budget, 1.0)
        return
    with pace.share(0.15) as clock:
        ladder = ladder_for(prover, forced, free, clock)
    while True:
        if prover.allowance.room(budget) > 0:
            with pace.share(0.75) as clock:
                _grow(prover, ladder, budget, clock)
        _polish(prover, budget, 0.6)
        _bound_next(prover, ladder)
        _survey(prover, ladder)
        if not prover.adopt(budget):
            return
        ladder.settle(prover.best.proof.draft)


def _grow(prover: Prover, ladder: Ladder, budget: float, clock: Budget) -> None:
    """Drop as much as can be proved: bisect with little work for each proof, then again with more."""
    with prover.pace.share(0.2, clock) as first:
        top = ladder.highest(prover.allowance.room(budget), first)
    needed: dict[int, float] = {}  # a forecast of the rounds, for the rungs that were left open
    too_high, rounds = top + 1, float(_FIRST_ROUNDS)
    rung = max(top, ladder.floor + 1)
    while not clock.spent and ladder.floor < len(ladder):
        room = prover.allowance.room(budget)
        draft = ladder.draft(rung, room, clock)
        promising, fits = draft.estimate <= room, cast(bool | None, False)
        if promising:
            proof, fits = prover.attempt(draft, budget, clock, rounds)
            ladder.update(draft := proof.draft)
        needed.pop(rung, None)
        if fits:
            ladder.settle(draft)
        elif fits is None:
            needed[rung] = rounds * _slowdown(proof.answer, room)
        elif rung > ladder.floor + 1:
            too_high = rung
        elif not (promising and ladder.reject(draft)):
            return
        needed = {k: need for k, need in needed.items() if k > ladder.floor}
        while needed.get(ladder.floor + 1, 0) > rounds:
            rounds *= _MORE_ROUNDS
        rung = _next_rung(ladder.floor, too_high, needed, rounds)


def _next_rung(floor: int, too_high: int, needed: dict[int, float], rounds: float) -> int:
    """Below the lowest rung that is out of reach: the lowest that was left open, or else the middle."""
    limit = min([too_high, *(k for k, need in needed.items() if need > rounds)])
    return min((k for k in needed if k < limit), default=max((floor + limit) // 2, floor + 1))


def _slowdown(answer: Answer, room: float) -> float:
    """How many times more work a proof may take than it had. A gap closes about as the root of the work."""
    shortfall = (answer.upper - answer.lower) / max(room - answer.lower, 1e-300)
    return min(max(shortfall, 1.5), 1e3) ** 2


def _polish(prover: Prover, budget: float, share: float) -> None:
    if not prover.columns:
        return
    if prover.scout.fills.typical is not None:
        with prover.pace.share(0.6) as clock:
            move_towards_typical(prover, budget, clock)
    with prover.pace.share(share) as clock:
        prover.tighten(clock)


def _bound_next(prover: Prover, ladder: Ladder) -> None:
    """What the best set of one more unit costs. That is `next_budget`, so it must be near its witness."""
    prover.loose = False
    if ladder.floor == len(ladder):
        return
    # With nothing dropped it is the whole result. Otherwise it gets about as much work as the choice took.
    rounds = max(2 * prover.pace.rounds, _NEXT_ROUNDS) if prover.columns else math.inf
    with prover.pace.share(0.4 if prover.columns else 0.8) as clock:
        if not clock.spent:
            ladder.settle(prover.best.proof.draft)  # a set that broke the budget may well be the best
            draft = ladder.draft(ladder.floor + 1, 0.0, clock)
            proof = prover.tightest(draft, clock, rounds, _CURVE_RTOL if prover.columns else 0.0)
            stop = prover.stop(clock, rtol=2 * max(prover.rtol, _CURVE_RTOL))
            prover.loose = stop.status(proof.reached, proof.answer.upper) is not Status.CLOSED


def _survey(prover: Prover, ladder: Ladder) -> None:
    """Bound sets of all sizes, each with little work."""
    pace = prover.pace
    with pace.share(0.5) as clock:
        drafts = [] if clock.spent else ladder.spread(_RUNGS, clock)
    sizes = {len(prover.columns)} | {
        len(columns) for columns, proof in prover.proofs.items() if proof.answer.status is Status.CLOSED
    }
    drafts = [draft for draft in drafts if len(draft.choice.columns) not in sizes]
    for done, draft in enumerate(drafts):
        with pace.share(min(3 / (len(drafts) - done), 1)) as clock:
            if not clock.spent:
                prover.prove(draft, prover.stop(clock, rtol=max(prover.rtol, _CURVE_RTOL)), _RUNG_ROUNDS)
