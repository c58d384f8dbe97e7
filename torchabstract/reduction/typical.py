"""Fill values and a shift that suit real rows, as far as the budget allows."""

from dataclasses import replace

from ..budget import Budget
from .choice import Choice, Unit
from .prover import Prover
from .scout import Scout

_GUESSES, _ATTEMPTS = 6, 4  # steps of the bisection on estimates, and then on proofs
_LEAST_ROUNDS = 100


def typical_choice(scout: Scout, columns: Unit) -> Choice:
    """Typical values, and no shift but what makes up for fixing a one-hot group at one category."""
    assert scout.fills.typical is not None
    choice = scout.start(columns, scout.fills.typical)
    if not scout.recentre:
        return choice
    return replace(choice, shift=scout.fills.neutral_shift(scout.network, columns, choice.fill))


def move_towards_typical(prover: Prover, budget: float, clock: Budget) -> None:
    """Go from the best reduction's values towards the typical ones, for as long as the budget is proved."""
    scout, start = prover.scout, prover.best.proof.draft
    choice, home = start.choice, typical_choice(scout, prover.columns)
    prover.best = replace(prover.best, proof=replace(prover.best.proof, draft=replace(start, final=True)))
    if choice.fill.equal(home.fill) and choice.shift.equal(home.shift):
        return

    def part_way(share: float) -> Choice:
        """No category lies between two others, so the categories change only at the end."""
        if share == 1:
            return home
        is_category = scout.fills.is_category[list(choice.columns)]
        fill = choice.fill.where(is_category, choice.fill.lerp(home.fill, share))
        shift = scout.fills.neutral_shift(scout.network, choice.columns, fill) * scout.recentre
        fill, shift = (v.to(scout.network.dtype).double() for v in (fill, choice.shift.lerp(shift, share)))
        return replace(choice, fill=fill, shift=shift)

    # A bound right at the budget would take for ever to prove.
    room = prover.allowance.room(budget) / (1 + min(prover.rtol, 0.02))
    fits, fails, share = 0.0, 1.0, 1.0
    for _ in range(_GUESSES):
        if scout.assess(part_way(share), clock, start.points).estimate <= room:
            fits = share
        else:
            fails = share
        if fits == 1 or clock.spent:
            break
        share = (fits + fails) / 2
    rounds = max(prover.pace.rounds // 2, _LEAST_ROUNDS)
    proved, fails, share = 0.0, fits, fits
    for left in range(_ATTEMPTS, 0, -1):
        if proved == fails or clock.spent:
            break
        with prover.pace.share(min(2 / left, 1), clock) as turn:
            draft = scout.assess(part_way(share), turn, start.points)
            if prover.attempt(draft, budget, turn, rounds)[1]:
                proved = share
            else:
                fails = share
        share = (proved + fails) / 2
