"""The relational MILP on HiGHS or Gurobi. Its upper bounds are the solver's word, up to its tolerances."""

import math
from importlib.util import find_spec
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import search
from ..domain import Domain
from ..errors import SolverError
from ..network import Network
from ..question import Answer, Question, Status, Stop
from . import backends
from .child import Child
from .formulation import Bounds, Formulation, formulate, interval_bounds
from .turns import first_answers, improve_all, in_turns

Backend = Literal["highs", "gurobi"]

_OBJECTIVE_SIZE = 1e3
"""The objective's largest coefficient, which keeps the solvers' absolute tolerances on it small."""

_MARGIN = 1e-4
"""Added to every bound, in the units of that objective: 100 times the solvers' tolerance."""


def solve(
    network: Network, domain: Domain, questions: list[Question], stop: Stop, *, backend: Backend = "highs"
) -> list[Answer]:
    """Answer the questions in turn, starting from the search's witnesses and neuron bounds."""
    if backend == "gurobi" and not find_spec("gurobipy"):
        raise SolverError(
            'Gurobi is not installed: pip install "torchabstract[gurobi]", or use method="milp"'
        )
    outer = domain.outward(network.dtype)

    def improve(index: int, old: Answer, turn: Stop) -> Answer:
        question = questions[index]
        child.load(backends.MODULES[backend])
        bounds = search.neuron_bounds(network, domain, question, turn.budget.share(0.25))
        new = optimize(
            network, outer, question, turn, bounds=bounds, known=old.lower, backend=backend, child=child
        )
        pair = _within_constraints(new.witness, domain, question, network.dtype)
        lower, witness = search.replay(network, domain, question, pair)
        if lower < old.lower:
            lower, witness = old.lower, old.witness
        # A bound that a witness refutes shows that the solver went wrong.
        upper = min(old.upper, new.upper) if new.upper >= lower else old.upper
        otherwise = Status.TIMEOUT if new.status is Status.TIMEOUT else Status.LOOSE
        return Answer(lower, upper, witness, stop.status(lower, upper, otherwise))

    with Child(stop.budget.deadline) as child:
        return improve_all(first_answers(network, domain, questions, stop), stop, improve)


def optimize(
    network: Network,
    domain: Domain,
    question: Question,
    stop: Stop,
    *,
    bounds: Bounds | None = None,
    relational: bool = True,
    known: float = -math.inf,
    backend: Backend = "highs",
    child: Child | None = None,
) -> Answer:
    """One question by MILP alone, on the logits and on the domain exactly as given.

    `bounds` default to plain intervals. With `known`, a value that some pair reaches, the solver only looks
    beyond it, so `lower` may stay below it. `lower` is the witness's value in plain float64. Without a
    `child` the solver runs in this process, and the deadline is only as firm as its own time limit.
    """
    network = network.to(torch.device("cpu"))
    bounds = bounds or interval_bounds(network, domain, question)
    form = formulate(network, domain, question, bounds, relational)
    rows = _directions(question)
    ceilings = _ceilings(rows, bounds, relational)
    uppers = list(ceilings)
    witness = _pair(form, domain, question, None)
    lower = _value(network, rows, witness)
    finished = [False] * len(rows)

    def work(index: int, turn: Stop) -> bool:
        nonlocal lower, witness
        best = max(lower, known)
        enough = max(best + 0.99 * (stop.rtol * abs(best) + stop.atol), stop.prove)
        if uppers[index] <= enough or best > stop.refute:
            finished[index] = True
            return True
        upper, solution, finished[index] = _maximize(form, rows[index].numpy(), enough, turn, backend, child)
        uppers[index] = min(uppers[index], upper)
        pair = _pair(form, domain, question, solution)
        if (value := _value(network, rows, pair)) > lower:
            lower, witness = value, pair
        return finished[index]

    in_turns(len(rows), stop, work)
    upper = max(uppers) if max(uppers) >= lower else max(*ceilings, lower)  # a refuted solver has no say
    otherwise = Status.LOOSE if all(finished) else Status.TIMEOUT
    return Answer(lower, upper, witness, stop.status(max(lower, known), upper, otherwise))


def _directions(question: Question) -> Tensor:
    """The rows to maximise."""
    rows = question.outputs.cpu()
    return torch.cat([rows, -rows]) if question.two_sided else rows


def _ceilings(rows: Tensor, bounds: Bounds, relational: bool) -> list[float]:
    """What the bounds on the last layer alone prove for each row."""
    lower, upper = (end.cpu().double() for end in bounds[-1])
    least, most = (lower[2], upper[2]) if relational else (lower[0] - upper[1], upper[0] - lower[1])
    terms = torch.maximum(rows * least, rows * most)
    return (terms.sum(1) + 1e-12 * terms.abs().sum(1)).tolist()


def _maximize(
    form: Formulation, row: NDArray, enough: float, stop: Stop, backend: Backend, child: Child | None
) -> tuple[float, NDArray | None, bool]:
    """An upper bound on row·(f(x) − f(x')), the best solution above `enough`, and whether it is final."""
    objective = row[None] @ form.change
    gain = np.bincount(objective.columns[0], objective.weights[0], len(form.program.extent))
    unit = float(np.abs(gain).max()) / _OBJECTIVE_SIZE or 1e-290
    offset = float(objective.constant[0])
    goal = backends.Objective(
        cost=-gain / unit,
        offset=-offset / unit,
        cutoff=-enough / unit + 2 * _MARGIN,
        target=-stop.refute / unit - _MARGIN,
        gap=0.9 * stop.rtol,
        deadline=stop.budget.deadline,
    )
    run = getattr(backends, backend)
    reports = [backends.Progress(-math.inf)]
    if child:
        reports += child.call(run, form.program, goal, deadline=stop.budget.deadline)
    else:
        run(reports.append, form.program, goal)
    last = reports[-1]
    return (_MARGIN - last.bound) * unit, last.solution, last.finished


def _pair(form: Formulation, domain: Domain, question: Question, solution: NDArray | None) -> Tensor:
    """The solution's x and x', moved exactly into the domain. None gives any pair."""
    if solution is None:
        pair = domain.sample(1, torch.Generator().manual_seed(0)).repeat(2, 1)
    else:
        pair = torch.from_numpy(np.stack([point.at(solution) for point in form.pair]))
    x, other = pair.round().where(domain.integer, pair).clamp(domain.lower, domain.upper)
    step = domain.step.floor().where(domain.integer, domain.step)
    other = other.clamp(x - step, x if question.ordered else x + step)
    if question.fill is not None:
        other[list(question.columns)] = question.fill.cpu()
    return _within_constraints(torch.stack([x, other]), domain, question, torch.float64)


def _within_constraints(pair: Tensor, domain: Domain, question: Question, dtype: torch.dtype) -> Tensor:
    """A solution may miss a constraint by a tolerance, or once cast. Draw it inward, as little as will do."""
    if not domain.constraints:
        return pair
    bound = torch.ones_like(pair, dtype=torch.bool)
    if question.fill is not None:
        bound[1, list(question.columns)] = False
    inner = domain.inner_point
    for share in (0.0, 1e-12, 1e-9, 1e-6, 1e-4, 1e-2):
        moved = pair.lerp(inner, share).to(dtype).double().where(bound & ~domain.integer, pair)
        if domain.contains(moved[bound.all(1)]).all():
            return moved
    return inner.where(bound, pair)


def _value(network: Network, rows: Tensor, pair: Tensor) -> float:
    first, second = network.logits(pair)
    return float((rows @ (first - second)).max())
