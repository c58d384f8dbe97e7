"""Fill values and a shift that suit real rows, as far as the budget allows."""

from dataclasses import replace

import torch
from torch import Tensor

from ..budget import Budget
from ..domain import Domain
from .choice import Choice, Unit
from .prover import Prover
from .scout import Scout

_GUESSES, _ATTEMPTS = 6, 4  # steps of the bisection on estimates, and then on proofs
_LEAST_ROUNDS = 100
_ROWS, _VALUES, _DRAWS = 1024, 2**20, 8  # that stand in for the data
_MOST_GROUPS = 16  # whose categories are compared
_RARE, _CLEARLY = 0.01, 0.95  # a category's share, and its squared error beside the commonest one's


class Typical:
    """Mean values, and no shift. A one-hot group cannot take its mean, which is the shares of its categories.

    It gets its commonest category, unless another acts clearly more like the shares on rows with the
    domain's means. A shift then makes up for what that moves the logits by on average.
    """

    def __init__(self, scout: Scout, columns: Unit) -> None:
        fills, dropped = scout.fills, set(columns)
        assert fills.typical is not None and fills.mean is not None
        self._scout, self._mean = scout, fills.mean
        self._groups = [
            list(group.columns)
            for group in fills.domain.one_hot.values()
            if group.columns[0] in dropped and group.columns[0] not in fills.given
        ]
        self._columns = list(columns)
        self._rows = _rows_with_means(fills.domain, fills.mean) if self._groups else fills.mean[None]
        values = fills.typical.clone()
        for group in self._groups[:_MOST_GROUPS]:
            values[group] = self._best_category(values, group)
        choice = scout.start(columns, values)
        self.choice = replace(choice, shift=self.shift(choice))

    def _logits(self, values: Tensor, columns: list[int]) -> Tensor:
        rows, network = self._rows.clone(), self._scout.network
        rows[:, columns] = values[columns]
        return network.logits(rows.to(network.device)).cpu()

    def _best_category(self, values: Tensor, group: list[int]) -> Tensor:
        wanted, options = self._logits(self._mean, self._columns), self._scout.fills.options(tuple(group))

        def misfit(category: Tensor) -> float:
            filled = values.clone()
            filled[group] = category
            return float((self._logits(filled, self._columns) - wanted).var(0).sum())

        common = options[options @ self._mean[group] >= _RARE]
        best = min([values[group], *common], key=misfit)
        return best if misfit(best) < _CLEARLY * misfit(values[group]) else values[group]

    def shift(self, choice: Choice) -> Tensor:
        """What the logits lose on average because each group holds one category, and not each row's own."""
        if not self._groups or not self._scout.recentre:
            return torch.zeros_like(choice.shift)
        values = choice.spread(len(self._mean))
        grouped = {column for group in self._groups for column in group}
        others = [column for column in self._columns if column not in grouped]
        change = self._logits(values, others) - self._logits(values, self._columns)
        return change.mean(0).to(self._scout.network.dtype).double()


def _rows_with_means(domain: Domain, mean: Tensor) -> Tensor:
    """For a uniform u, u^((1 − m)/m) lies in [0, 1] and has the mean m. Data lies closer, like an average."""
    lower, width = domain.lower, domain.upper - domain.lower
    draws = mean.new_empty(_DRAWS, min(max(_VALUES // len(mean), 8), _ROWS), len(mean))
    noise = draws.uniform_(generator=torch.Generator().manual_seed(0))[0]
    share, binary = ((mean - lower) / width).nan_to_num(0.0).clamp(0, 1), domain.integer & (width == 1)
    rows = lower + width * torch.where(binary, noise < share, (draws ** ((1 - share) / share)).mean(0))
    for group in domain.one_hot.values():
        columns = list(group.columns)
        ends, draw = mean[columns].cumsum(0), noise[:, columns[:1]]
        rows[:, columns] = ((ends - mean[columns] <= draw) & (draw < ends)).double()
    return rows


def move_towards_typical(prover: Prover, budget: float, clock: Budget) -> None:
    """Go from the best reduction's values towards the typical ones, for as long as the budget is proved."""
    scout, start = prover.scout, prover.best.proof.draft
    typical = Typical(scout, prover.columns)
    choice, home = start.choice, typical.choice
    prover.best = replace(prover.best, proof=replace(prover.best.proof, draft=replace(start, final=True)))
    if choice.fill.equal(home.fill) and choice.shift.equal(home.shift):
        return

    def part_way(share: float) -> Choice:
        """No category lies between two others, so the categories change only at the end."""
        if share == 1:
            return home
        is_category = scout.fills.is_category[list(choice.columns)]
        fill = choice.fill.where(is_category, choice.fill.lerp(home.fill, share))
        moved = replace(choice, fill=fill.to(scout.network.dtype).double())
        shift = choice.shift.lerp(typical.shift(moved), share)
        return replace(moved, shift=shift.to(scout.network.dtype).double())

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
