"""The search on constraints, ellipsoids and unions, against grids and closed forms."""

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.search.oracles import after_rounds
from tests.search.regions import KINDS, allows, on_grid, random_region
from tests.soundness.blind import blind_bound
from torchabstract import lanes, search
from torchabstract.budget import Budget
from torchabstract.capture import lower
from torchabstract.domain import Ellipsoid
from torchabstract.question import Question, Status, Stop, output_rows

ROW = output_rows(0, 1)
QUESTIONS = [Question((0,), ROW), Question((0, 1), ROW), Question((1,), ROW, torch.tensor([0.5]).double())]


def linear(weights):
    model = nn.Linear(len(weights), 1, bias=False)
    model.weight.data = torch.as_tensor(weights, dtype=torch.float32)[None]
    return model


def small_case(kind, inputs):
    with torch.random.fork_rng():
        torch.manual_seed(inputs)
        bend = nn.ReLU() if inputs == 2 else nn.Tanh()
        model = nn.Sequential(nn.Linear(inputs, 10), bend, nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 1))
    domain = random_region(
        ta.Domain([-3] * inputs, [4] * inputs), kind, torch.Generator().manual_seed(inputs)
    )
    return lower(model, domain).network, domain


@pytest.mark.parametrize("inputs", [2, 3])
@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"equality", "thin"}))
def test_a_few_inputs_close_against_a_grid(kind, inputs):
    network, domain = small_case(kind, inputs)
    answers = search.solve(network, domain, QUESTIONS, Stop(Budget()), progress=after_rounds(400))
    for question, answer in zip(QUESTIONS, answers, strict=True):
        value = on_grid(network, domain, question, 400 if inputs == 2 else 50)
        assert answer.status == Status.CLOSED and allows(domain, question, answer.witness)
        assert value <= answer.upper <= 1.01 * answer.lower <= (1.03 if inputs == 2 else 1.15) * value
        assert value <= blind_bound(network, domain, question, 0.999 * value, 20) < torch.inf


@pytest.mark.parametrize("kind", ["both", "union"])
def test_torch_operations_give_the_same_as_compiled_kernels(kind):
    network, domain = small_case(kind, 2)
    compiled = search.solve(network, domain, QUESTIONS, Stop(Budget()), progress=after_rounds(400))
    with lanes.interpreted():
        answers = search.solve(network, domain, QUESTIONS, Stop(Budget()), progress=after_rounds(3))
    for question, answer, exact in zip(QUESTIONS, answers, compiled, strict=True):
        assert 0.8 * exact.lower <= answer.lower <= exact.upper and exact.lower <= answer.upper < torch.inf
        assert allows(domain, question, answer.witness)


def test_the_two_points_may_lie_in_different_parts():
    parts = [ta.Domain([0, 0], [1, 1]), ta.Domain([5, 0.5], [6, 3]), ta.Domain([20, 4], [21, 5])]
    report = ta.impact(linear([1, 1]), ta.Domain.union(parts))
    assert [entry.lower for entry in report] == pytest.approx([6, 2.5], rel=0.01)
    assert [entry.upper for entry in report] == pytest.approx([6, 2.5], rel=0.01)


def test_an_equality_pins_one_input_but_not_two():
    shares = ta.Domain(0, [1, 1, 1], constraints=[ta.Constraint({0: 1, 1: 1, 2: 1}, 1, 1)])
    alone, together = ta.impact(linear([1, 3, 7]), shares, inputs=[0, (0, 1)], progress=after_rounds(500))
    assert alone.upper < 1e-5 and alone.status != Status.INTERRUPTED
    assert together.status == Status.CLOSED and together.lower <= 2 + 1e-5 and together.upper >= 2
    assert shares.contains(torch.stack(together.witness)).all()


def test_a_switch_that_a_real_input_needs():
    domain = ta.Domain(0, [1, 10], integer=["x0"], constraints=[ta.Constraint({1: 1, 0: -10}, upper=0)])
    model = nn.Sequential(linear([4, -1]), nn.ReLU())
    (entry,) = ta.impact(model, domain, inputs=[0])
    assert entry.lower == pytest.approx(4, rel=1e-5) and entry.status == Status.CLOSED


def test_direction_holds_only_inside_the_region():
    model, box = nn.Sequential(linear([1, -1]), nn.LeakyReLU(-1.0)), ta.Domain(0, [1, 1])
    ordered = box.replace(constraints=[ta.Constraint({0: 1, 1: -1}, lower=0.01)])
    verdicts = [ta.direction(model, domain, inputs=[0])["x0"].verdict for domain in (ordered, box)]
    assert verdicts == ["increasing", "both"]


@pytest.fixture(scope="module")
def spectrum():
    """100 inputs whose ellipsoid is 3,000 times thinner than it is long, and a linear model."""
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(100, 100, generator=generator, dtype=torch.float64)).Q
    ellipsoid = Ellipsoid(range(100), torch.ones(100), turn * (0.5 ** torch.arange(100)).clamp(min=3e-4))
    return ta.Domain(*ellipsoid.bounds(), ellipsoid=ellipsoid), linear(torch.randn(100, generator=generator))


@pytest.mark.parametrize(
    ("columns", "filled"), [([7], False), ([3, 4, 5], False), (range(100), False), (range(90), True)]
)
def test_a_thin_ellipsoid_against_the_closed_form(spectrum, columns, filled):
    domain, model = spectrum
    columns, axes = list(columns), domain.ellipsoid.axes
    weights = model.weight[0, columns].detach().double()
    if filled:
        value = float((weights @ axes[columns]).norm())
    else:
        precision = torch.linalg.inv(axes @ axes.T)[columns][:, columns]
        value = 2 * float(weights @ torch.linalg.solve(precision, weights)) ** 0.5
    question = Question(tuple(columns), ROW, torch.ones(90).double() if filled else None)
    (answer,) = search.solve(
        lower(model, domain).network, domain, [question], Stop(Budget()), progress=after_rounds(30)
    )
    assert 0.98 * value <= answer.lower <= value <= answer.upper <= 1.02 * value
    assert allows(domain, question, answer.witness)


def test_neuron_bounds_use_the_region(spectrum):
    domain, model = spectrum
    ((low, high),) = search.neuron_bounds(lower(model, domain).network, domain)
    width = 2 * float((model.weight.detach().double() @ domain.ellipsoid.axes).norm())
    assert width <= float(high[0] - low[0]) <= 1.02 * width


def test_a_resumed_witness_stays_in_its_parts():
    network, domain = small_case("union", 2)
    for question, answer in zip(
        QUESTIONS, search.find_witnesses(network, domain, QUESTIONS, Stop(Budget())), strict=True
    ):
        value, pair = search.replay(network, domain, question, answer.witness)
        assert value == pytest.approx(answer.lower) and allows(domain, question, pair)
        assert allows(domain, question, search.replay(network, domain, question, answer.witness + 9)[1])
