"""The published method: the maximum of NN⁺ − NN⁻ bounds the impact. Here the search finds that maximum.

A point where the difference network is large is no witness, as the abstraction is loose. So `lower` always
comes from the original network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import search
from ..domain import Domain
from ..network import TINY, UNIT, Network
from ..passes.networks import difference_network
from ..question import Answer, Question, Status, Stop
from ..rewrites import combine_outputs, other_columns, pure_relu, require_piecewise_linear
from .turns import first_answers, improve_all, in_turns


@dataclass(frozen=True, eq=False)
class Maximum:
    """What is known of the maximum of a difference network."""

    reached: float
    upper: float
    point: Tensor | None = None
    finished: bool = False


Maximizer = Callable[[Network, Domain, Maximum, Stop], Maximum]
"""Improves what is known of the maximum of a network's one output. `stop.prove` is low enough for it."""


def solve(network: Network, domain: Domain, questions: list[Question], stop: Stop) -> list[Answer]:
    return solve_with(_by_search, network, domain, questions, stop)


def _by_search(network: Network, domain: Domain, peak: Maximum, stop: Stop) -> Maximum:
    enough = max(stop.prove, peak.reached + stop.rtol * peak.reached + stop.atol)
    found = search.maximize(network, domain, replace(stop, prove=enough))
    reached, upper = max(peak.reached, found.lower), min(peak.upper, found.upper)
    return Maximum(reached, upper, found.witness[0], found.status is not Status.TIMEOUT)


def solve_with(
    maximize: Maximizer, network: Network, domain: Domain, questions: list[Question], stop: Stop
) -> list[Answer]:
    """Bound each question by its difference networks, one for each row of outputs."""
    require_piecewise_linear("the abstraction", network)
    domain.require_box("the abstraction")
    crude = first_answers(network, domain, questions, stop)
    relus, outer = pure_relu(network), domain.outward(network.dtype)

    def improve(index: int, old: Answer, turn: Stop) -> Answer:
        question = questions[index]
        kept = other_columns(len(domain), question.columns)
        gap, ceilings, margin = _abstract(relus, outer, question)
        # Once the difference network is above a threshold, it cannot prove it.
        hopeless = stop.prove if stop.prove > -math.inf else math.inf
        goal = replace(turn, prove=stop.prove - 2 * margin, refute=hopeless)
        if kept:
            peaks = _peaks(maximize, gap, domain.subset(kept), ceilings, old.lower, goal)
        else:
            peaks = [Maximum(ceiling, ceiling, finished=True) for ceiling in ceilings]
        lower, witness = old.lower, old.witness
        for point in (peak.point for peak in peaks if peak.point is not None):
            pair = old.witness.clone()
            pair[:, kept] = point
            value, pair = search.replay(network, domain, question, pair)
            if value > lower:
                lower, witness = value, pair
        upper = min(old.upper, max(peak.upper for peak in peaks) + margin)
        if upper < lower:  # an outside solver has gone wrong
            upper = max(ceilings) + margin
        otherwise = Status.LOOSE if all(peak.finished for peak in peaks) else Status.TIMEOUT
        return Answer(lower, upper, witness, stop.status(lower, upper, otherwise))

    # The estimate is the abstraction's own. The crude bound only stands in for questions that get no turn,
    # that a witness has already decided, or whose impact is nil.
    start = [
        answer
        if answer.lower > stop.refute or answer.upper <= stop.atol
        else replace(answer, upper=math.inf, status=Status.TIMEOUT)
        for answer in crude
    ]
    answers = improve_all(start, stop, improve)
    return [new if new.upper < math.inf else old for new, old in zip(answers, crude, strict=True)]


def _peaks(
    maximize: Maximizer, gap: Network, domain: Domain, ceilings: list[float], reached: float, stop: Stop
) -> list[Maximum]:
    """Only the highest output matters, so the best value so far is where work on the next one starts."""
    peaks = [Maximum(reached, ceiling) for ceiling in ceilings]
    rows = torch.eye(len(peaks), dtype=torch.float64, device=gap.device)

    def work(index: int, turn: Stop) -> bool:
        peak = replace(peaks[index], reached=max(other.reached for other in peaks))
        if stop.status(peak.reached, peak.upper) is Status.TIMEOUT:
            peaks[index] = maximize(combine_outputs(gap, rows[index, None]), domain, peak, turn)
        else:
            peaks[index] = replace(peak, finished=True)
        return peaks[index].finished

    in_turns(len(peaks), stop, work)
    return peaks


def _abstract(network: Network, domain: Domain, question: Question) -> tuple[Network, list[float], float]:
    """The difference network, a proved bound on each output, and a bound on the rounding in building it."""
    columns, kept = list(question.columns), other_columns(len(domain), question.columns)
    lower, upper = (end.to(network.device, copy=True) for end in (domain.lower, domain.upper))
    if question.fill is not None:
        fill = question.fill.to(network.device)
        lower[columns], upper[columns] = lower[columns].minimum(fill), upper[columns].maximum(fill)
    rows = question.outputs.to(network.device)
    combined = combine_outputs(network, rows)
    gap = difference_network(combined, columns, lower[columns], upper[columns])

    # No ReLU widens an interval, so NN⁺ − NN⁻ is at most |W|…|W| times the widths of the removed inputs.
    width, size = upper - lower, torch.maximum(lower.abs(), upper.abs())
    width[kept] = 0
    for layer, original in zip(combined.layers, network.layers, strict=True):
        width, size = layer.weight.abs() @ width, original.weight.abs() @ size + original.bias.abs()
    ceilings = width.minimum(gap.intervals(lower[kept], upper[kept])[-1][1])
    # Each weight and bias above is off by at most UNIT times its number of terms, relative to their sizes.
    terms = sum(sum(layer.weight.shape) + 2 for layer in network.layers)
    return gap, ceilings.tolist(), 8 * UNIT * terms * float((rows.abs() @ size).max()) + TINY
