"""One run of each contender on one case. Peers are given the best known value; the search is not."""

import functools
import math
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

import torchabstract as ta
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.question import Stop
from torchabstract.solvers import backends, marabou, milp
from torchabstract.solvers.abstraction import Maximum
from torchabstract.solvers.child import Child

from .cases import Case
from .runs import RTOL, Run

Contender = Callable[[Case, Stop, Child], tuple[float, float]]


def _search(case: Case, stop: Stop, child: Child) -> tuple[float, float]:
    inputs, seconds = [case.question.columns], stop.budget.remaining()
    (entry,) = ta.impact(case.model, case.domain, inputs, 0, RTOL, 0.0, seconds, logits=True).entries
    return entry.lower, entry.upper


def _milp(
    case: Case, stop: Stop, child: Child, *, backend: milp.Backend, relational: bool
) -> tuple[float, float]:
    problem = case.network, case.domain, case.question
    options = {"relational": relational, "known": case.known, "backend": backend, "child": child}
    answer = milp.optimize(
        *problem, stop, bounds=search.neuron_bounds(*problem, stop.budget.share(0.25)), **options
    )
    return max(answer.lower, case.known), answer.upper


def _marabou(case: Case, stop: Stop, child: Child) -> tuple[float, float]:
    """Half the time for the one query that would close the case, then bisection for what it can prove."""
    twin = case.twin()
    box, peak = ta.Domain(twin.lower, twin.upper), Maximum(case.known, math.inf)
    closing = (1 + RTOL) * case.known
    for turn in (Stop(stop.budget.share(0.5), RTOL, prove=closing, refute=closing), stop):
        peak = marabou.bisect(twin.network, box, peak, turn, child=child)
    return case.known, peak.upper


CONTENDERS: dict[str, tuple[str, Contender]] = {
    "search": ("torch", _search),
    "highs": ("highspy", functools.partial(_milp, backend="highs", relational=False)),
    "highs_relational": ("highspy", functools.partial(_milp, backend="highs", relational=True)),
    "gurobi": ("gurobipy", functools.partial(_milp, backend="gurobi", relational=False)),
    "gurobi_relational": ("gurobipy", functools.partial(_milp, backend="gurobi", relational=True)),
    "marabou": ("maraboupy", _marabou),
}
"""For each contender, the package that it needs and how to run it."""


def installed_peers() -> list[str]:
    return [name for name, (package, _) in CONTENDERS.items() if name != "search" and find_spec(package)]


def run(child: Child, name: str, case: Case, limit: float) -> Run:
    """Every contender is timed warm: its process has started and loaded its library."""
    _, contender = CONTENDERS[name]
    if name != "search":
        child.load(backends.MODULES[name.removesuffix("_relational")])
    start = time.monotonic()
    try:
        lower, upper = contender(case, Stop(Budget.of(limit), RTOL), child)
    except (ta.SolverError, ta.ModelError) as error:  # a curve, or the size limit of Gurobi's trial licence
        print(f"{case.name}, {name}: {error}", file=sys.stderr)
        lower, upper = case.known, math.inf
    return Run(limit, time.monotonic() - start, lower, upper if upper < math.inf else None)
