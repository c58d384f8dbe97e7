"""The order in which inputs are offered for removal: from the least effect per column to the most."""

import heapq
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from .. import search
from ..budget import Budget
from ..question import Question
from .choice import Unit
from .ladder import Ladder
from .predicting_ladder import PredictingLadder
from .prover import Prover

_MOST_GOALS, _MOST_WEIGHTS = 2000, 2_000_000  # above which slopes stand in for a search
_ROUNDS, _MOST_ROUNDS = 24, 100


def ladder_for(prover: Prover, forced: Unit, units: Sequence[Unit], clock: Budget) -> Ladder:
    scout, network = prover.scout, prover.removal.plain
    if scout.predictor:
        slopes = scout.gradients()
        order = _with_predictions(prover, slopes, forced, units, clock)
        return PredictingLadder(scout, forced, order, slopes, prover.removal.screen)
    weights = sum(layer.weight.numel() for layer in network.layers)
    if len(units) == 1:
        scores = [0.0]
    elif len(units) * network.n_outputs > _MOST_GOALS or weights > _MOST_WEIGHTS:
        scores = [cost**0.5 for cost in _linear_costs(prover, scout.gradients(), units)]
    else:
        scores = _impacts(prover, units, clock)
    order = [unit for _, unit in sorted(zip(scores, units, strict=True), key=lambda p: p[0] / len(p[1]))]
    return Ladder(scout, forced, order)


def _impacts(prover: Prover, units: Sequence[Unit], clock: Budget) -> list[float]:
    """From a short search. A loose bound counts against a unit."""
    removal = prover.removal
    questions = [Question(unit, removal.rows) for unit in units]
    meter = prover.pace.meter(min(_ROUNDS + len(units), _MOST_ROUNDS))
    stop = prover.stop(clock, rtol=0.2)
    answers = search.solve(removal.plain, removal.domain, questions, stop, progress=meter)
    prover.scout.remember(torch.cat([answer.witness for answer in sorted(answers, key=lambda a: a.lower)]))
    return [answer.lower + answer.upper / 8 for answer in answers]


def _linear_costs(prover: Prover, slopes: Tensor, units: Sequence[Unit]) -> list[float]:
    """For each unit, the sum over the rows of slopes of the square of half the range that it spans."""
    domain = prover.removal.domain
    spans = slopes * (domain.upper - domain.lower) / 2
    alone = spans.square().sum(0).tolist()

    def of_group(unit: Unit) -> float:
        low, high = spans[:, list(unit)].aminmax(dim=1)
        return float((high - low).square().sum())

    return [of_group(unit) if len(unit) > 1 else alone[unit[0]] for unit in units]


def _with_predictions(
    prover: Prover, slopes: Tensor, forced: Unit, units: Sequence[Unit], clock: Budget
) -> list[Unit]:
    """The linked inputs keep their order, as each one's cost counts on those before it having gone."""
    predictor = prover.scout.predictor
    assert predictor is not None
    others = [unit for unit in units if not predictor.links(unit)]
    costs = predictor.order(slopes, forced, [unit[0] for unit in units if predictor.links(unit)], clock)
    linked = zip(accumulate(costs.values(), max), ((column,) for column in costs), strict=True)
    alone = zip(_linear_costs(prover, slopes, others), others, strict=True)
    per_column = sorted((cost / len(unit) ** 2, unit) for cost, unit in alone)
    return [unit for _, unit in heapq.merge(linked, per_column, key=lambda pair: pair[0])]
