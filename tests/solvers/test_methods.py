"""The methods beside the search, as the analysis layer and users call them."""

import math
from importlib.util import find_spec

import psutil
import pytest
import torch

import torchabstract as ta
from tests.solvers import stubs
from tests.solvers.networks import chain, enumerate_answer, random_case, random_network
from torchabstract.budget import Budget
from torchabstract.capture import to_module
from torchabstract.question import Question, Status, Stop
from torchabstract.solvers import abstraction, backends, marabou, milp
from torchabstract.solvers.abstraction import Maximum
from torchabstract.solvers.child import Child

needs_marabou = pytest.mark.skipif(not find_spec("maraboupy"), reason="no Marabou")
MARABOU = pytest.param("marabou", marks=needs_marabou)


@pytest.fixture(autouse=True)
def no_child_outlives_a_call():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def binary():
    """A model on five binary inputs, its domain and the true impacts."""
    network = random_network([5, 6, 5, 1], torch.Generator().manual_seed(3))
    values = network(torch.cartesian_prod(*[torch.tensor([0.0, 1.0]).double()] * 5)).reshape([2] * 5)
    truth = [float(values.diff(dim=i).abs().max()) for i in range(5)]
    return to_module(network, torch.float64), ta.Domain.binary(5), truth


@pytest.mark.parametrize("method", ["abstraction", MARABOU, "milp"])
@pytest.mark.parametrize("seed", [6, 7, 9])
def test_every_kind_of_question_gets_a_valid_interval(method, seed):
    network, domain, question = random_case(seed)
    solve = {"abstraction": abstraction, "marabou": marabou, "milp": milp}[method].solve
    budget = Budget.of(60)  # Marabou can cycle on one level, and only a share of a deadline ends that
    (answer,) = solve(network, domain, [question], Stop(budget, atol=1e-6))
    assert (
        answer.lower - 1e-12 <= enumerate_answer(network, domain, question) <= answer.upper + 1e-12 < math.inf
    )
    assert answer.status in ({Status.CLOSED} if method == "milp" else {Status.CLOSED, Status.LOOSE})


@pytest.mark.parametrize("solver", [abstraction, pytest.param(marabou, marks=needs_marabou), milp])
def test_a_fill_value_may_lie_outside_the_domain(solver):
    network = random_network([3, 5, 1], torch.Generator().manual_seed(0), (0.0, 1.0))
    domain = ta.Domain([0, 0, 0], [1, 0, 3], integer=[True] * 3)
    question = Question((0, 1), torch.ones(1, 1).double(), torch.tensor([0.5, -2.0]).double())
    (answer,) = solver.solve(network, domain, [question], Stop(Budget()))
    assert (
        answer.lower - 1e-12 <= enumerate_answer(network, domain, question) <= answer.upper + 1e-12 < math.inf
    )


@pytest.mark.parametrize("method", ["abstraction", MARABOU])
def test_the_estimate_is_the_maximum_of_the_difference_network(method):
    network = random_network([3, 6, 5, 2], torch.Generator().manual_seed(1))
    model, domain = to_module(network, torch.float64), ta.Domain([-1] * 3, [1] * 3)
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 201).double()] * 2)
    for i, entry in enumerate(ta.impact(model, domain, method=method).entries):
        peak = ta.difference(model, domain, [i])(grid).max().item()
        assert peak <= entry.upper <= 1.02 * peak
        x, other = entry.witness
        assert (network(x) - network(other)).abs().max().item() == pytest.approx(entry.lower)


@pytest.mark.parametrize("method", ["abstraction", MARABOU, "milp"])
def test_a_fixed_input_and_an_unused_one_have_no_impact(method):
    model = to_module(chain([([[1, 0, 1], [-2, 0, 1]], [0, 0]), ([[1, -1]], [0])]), torch.float32)
    report = ta.impact(model, ta.Domain([0.1, 0, -1], [0.1, 1, 1]), [0, 1], method=method)
    assert [(entry.status, entry.upper < 1e-6) for entry in report.entries] == [(Status.CLOSED, True)] * 2


@pytest.mark.parametrize("method", ["abstraction", MARABOU, "milp"])
def test_without_time_every_input_still_gets_a_valid_interval(method, binary):
    model, domain, truth = binary
    for entry, value in zip(ta.impact(model, domain, timeout=0, method=method).entries, truth, strict=True):
        assert entry.lower - 1e-12 <= value <= entry.upper < math.inf


# Marabou answers "unsat" when asked directly whether these reach their maximum: (layers, low, high, maximum).
WRONG_UNSAT = {
    "near the optimum": ([([[1], [-1]], [0, 0]), ([[-1, -1]], [1])], -1, 1, 1),
    "rescaled": ([([[1e-6]], [0]), ([[1e6]], [0])], 0, 1, 1),
    "narrow box": ([([[1]], [0]), ([[1000]], [0])], 0, 8e-6, 8e-3),
    "steep corner": ([([[1]], [-0.999999]), ([[1e6]], [0])], 0, 1, 1),
}


@needs_marabou
@pytest.mark.parametrize("case", WRONG_UNSAT)
def test_bisection_is_sound_where_marabou_alone_is_not(case):
    layers, low, high, maximum = WRONG_UNSAT[case]
    network, domain, nothing_known = chain(layers), ta.Domain([low], [high]), Maximum(0.0, 10.0)
    with Child() as child:
        for prove in (-math.inf, 0.75 * maximum, (1 - 1e-5) * maximum):
            stop = Stop(Budget(), rtol=1e-7, prove=prove, refute=abs(prove))
            peak = marabou.bisect(network, domain, nothing_known, stop, child=child)
            assert maximum * (1 - 1e-9) <= peak.upper < nothing_known.upper


@needs_marabou
@pytest.mark.parametrize("case", WRONG_UNSAT)
def test_the_wrong_unsat_cases_give_sound_intervals(case):
    (first, last), low, high, maximum = WRONG_UNSAT[case]
    # relu(g(x0) + maximum·(x1 − 1)) lets g through only at x1 = 1, so both inputs have g's maximum as impact.
    gated = [([[*row, 0] for row in first[0]] + [[0, 1]], [*first[1], 0])]
    gated += [([[*last[0][0], maximum]], [last[1][0] - maximum]), ([[1]], [0])]
    for layers, domain in (
        ([first, last], ta.Domain([low], [high])),
        (gated, ta.Domain([low, 0], [high, 1])),
    ):
        report = ta.impact(to_module(chain(layers), torch.float64), domain, rtol=1e-7, method="marabou")
        for entry in report.entries:
            assert entry.lower <= maximum * (1 + 1e-9) and maximum * (1 - 1e-9) <= entry.upper < math.inf


@needs_marabou
def test_one_product_feeding_two_sums_and_reversed_bounds():
    class Shared(torch.nn.Module):
        def forward(self, x):
            m = x @ torch.ones(2, 1)
            return torch.relu((m - 1) + (m - 2) + 1.5) - 3

    for entry in ta.impact(Shared(), ta.Domain([0, 0], [1, 0.5]), method="marabou").entries:
        assert entry.upper == pytest.approx({"x0": 1.5, "x1": 1.0}[entry.name], rel=0.011)
        assert entry.upper >= {"x0": 1.5, "x1": 1.0}[entry.name]
    with pytest.raises(ta.DomainError):
        ta.impact(Shared(), ta.Domain([1, 0], [0, 1]), method="marabou")


@needs_marabou
@pytest.mark.parametrize("stub", [stubs.hang, stubs.crash, stubs.time_out])
def test_a_solver_that_gives_no_verdict_proves_nothing(stub, monkeypatch):
    layers, low, high, _ = WRONG_UNSAT["near the optimum"]
    network = chain(layers)
    monkeypatch.setattr(backends, "marabou", stub)
    with Child() as child:
        child.load(backends.MODULES["marabou"])
        stop = Stop(Budget.of(0.2) if stub is stubs.hang else Budget(), prove=0.5, refute=0.5)
        peak = marabou.bisect(network, ta.Domain([low], [high]), Maximum(0.0, 1.0), stop, child=child)
    assert (peak.reached, peak.upper, peak.finished) == (0.0, 1.0, False)


@needs_marabou
def test_a_threshold_takes_one_query_an_input(binary, monkeypatch):
    model, domain, truth = binary
    estimates = [entry.upper for entry in ta.impact(model, domain, method="marabou").entries]
    threshold, queries, call = 1.05 * sorted(estimates)[1], [], Child.call
    monkeypatch.setattr(
        Child, "call", lambda *args, **options: queries.append(args[2]) or call(*args, **options)
    )
    found = ta.insignificant(model, domain, threshold, method="marabou")
    queries = [file for file in queries if isinstance(file, bytes)]
    assert 0 < len(queries) == len(set(queries)) <= len(domain)
    assert set(found.proved) == {f"x{i}" for i, value in enumerate(estimates) if value <= threshold}
    assert set(found.refuted) == {f"x{i}" for i, value in enumerate(truth) if value > threshold}


@pytest.mark.parametrize(
    ("module", "method", "extra"), [(marabou, "marabou", "marabou"), (milp, "milp:gurobi", "gurobi")]
)
def test_a_missing_solver_names_the_extra(module, method, extra, binary, monkeypatch):
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(ta.SolverError, match=rf"torchabstract\[{extra}\]"):
        ta.impact(*binary[:2], method=method)


@pytest.mark.parametrize("method", ["abstraction", "marabou", "milp", "milp:gurobi"])
def test_what_a_method_cannot_express_is_refused_by_name(method):
    box, linear = ta.Domain([0, 0], [1, 1]), torch.nn.Linear(2, 2)
    for layer, name in [(torch.nn.GELU(), "gelu"), (torch.nn.LayerNorm(2), "norms")]:
        with pytest.raises(ta.ModelError, match=f"'{method}'.*{name}"):
            ta.impact(torch.nn.Sequential(linear, layer, linear), box, method=method)
    rows = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    regions = {
        "ellipsoid": ta.Domain.from_data(rows, shape="correlated"),
        "union": ta.Domain.union([box, ta.Domain([2, 2], [3, 3])]),
    }
    if "milp" not in method:
        regions["constraints"] = box.replace(constraints=[ta.Constraint({"x0": 1, "x1": 1}, upper=1)])
    for name, region in regions.items():
        with pytest.raises(ta.DomainError, match=f"'{method}'.*{name}"):
            ta.impact(linear, region, method=method)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_milp_uses_constraints_and_the_report_explains_them(dtype):
    close = ta.Constraint({"x0": 1, "x1": -1}, lower=-0.1, upper=0.1)
    domain = ta.Domain([0, 0], [1, 1], constraints=[close])
    model = to_module(chain([([[3, 0], [0, 1]], [0, -0.5]), ([[1, 5]], [0])]), dtype)
    report = ta.impact(model, domain, method="milp", timeout=None)
    for entry, truth in zip(report, [0.6, 1.0], strict=True):
        assert entry.lower <= truth + 1e-9 and truth <= entry.upper <= 1.011 * truth
        assert domain.contains(torch.stack(entry.witness)).all() and entry.status == "closed"
    assert domain.region_in_words() in report.notes and "neighbours pin it" in " ".join(report.notes)
