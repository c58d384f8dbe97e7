"""The search against enumeration, sampling and the MILP on random small networks."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.capture.models import all_points
from tests.search.oracles import after_rounds, enumerated, sampled
from tests.solvers.networks import random_case, random_network
from tests.soundness.blind import blind_bound
from torchabstract import Domain, search
from torchabstract.budget import Budget
from torchabstract.network import Head, Layer, Network
from torchabstract.question import Question, Status, Stop, output_rows
from torchabstract.search import exhaustive
from torchabstract.solvers import milp

FOREVER = Stop(Budget(), rtol=0.01, atol=1e-9)


@st.composite
def problems(draw, integer):
    """Zero weights, negative ranges, fixed inputs, and each input and layer at a scale from 1e-9 to 1e9."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    n, scales = draw(st.integers(1, 4)), st.sampled_from([1.0, 1.0, 1e-9, 1e-4, 1e4, 1e9])
    hidden = draw(st.lists(st.integers(1, 6), max_size=3))
    slopes = draw(st.sampled_from([(0.0,), (0.0, 0.1, 1.0, -1.0, 3.0)]))
    network = random_network([n, *hidden, draw(st.integers(1, 2))], generator, slopes)
    lower = torch.tensor([draw(st.integers(-3, 2)) for _ in range(n)], dtype=torch.float64)
    upper = lower + torch.tensor([draw(st.integers(0, 4)) for _ in range(n)])
    unit = before = torch.tensor([1.0 if integer else draw(scales) for _ in range(n)], dtype=torch.float64)
    layers = []
    for layer in network.layers:
        scale, kept = draw(scales), torch.rand(layer.weight.shape, generator=generator) > 0.2
        layers.append(Layer(layer.weight * kept / before * scale, layer.bias * scale, layer.slope))
        before = scale
    question = Question((draw(st.integers(0, n - 1)),), output_rows(None, network.n_outputs))
    return Network(tuple(layers)), Domain(lower * unit, upper * unit, integer=[integer] * n), question, before


@pytest.fixture
def branching(monkeypatch):
    monkeypatch.setattr(exhaustive, "worthwhile", lambda *_: False)


def assert_witness_holds(network, domain, question, answer):
    x, other = answer.witness
    shared = [i for i in range(len(domain)) if i not in question.columns]
    assert domain.contains(x) and (x[shared] == other[shared]).all()
    if question.fill is None:
        assert domain.contains(other) and ((x - other).abs() <= domain.step).all()
    else:
        assert (other[list(question.columns)] == question.fill).all()
    change = question.outputs @ (network(x) - network(other))
    assert (change if question.signed else change.abs()).max() >= answer.lower


@given(problems(integer=True))
def test_integer_domains_close_around_the_enumerated_value(branching, problem):
    network, domain, question, scale = problem
    truth = enumerated(network, all_points(domain), domain, question)
    (answer,) = search.solve(network, domain, [question], replace(FOREVER, atol=1e-8 * scale))
    assert answer.lower <= truth <= answer.upper and answer.status == Status.CLOSED
    assert_witness_holds(network, domain, question, answer)
    assert blind_bound(network, domain, question, truth * 0.999, rounds=8) >= truth


@given(problems(integer=False))
def test_real_domains_close_above_dense_sampling(problem):
    network, domain, question, scale = problem
    seen = sampled(network, domain, question, 20_000)
    stop = replace(FOREVER, atol=1e-8 * scale)
    (answer,) = search.solve(network, domain, [question], stop, progress=after_rounds(300))
    assert seen <= answer.upper and answer.status == Status.CLOSED
    assert_witness_holds(network, domain, question, answer)
    assert blind_bound(network, domain, question, seen * 0.999, rounds=8) >= seen


@pytest.mark.parametrize("enumerate_", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_groups_fills_steps_and_signs(seed, enumerate_, request):
    network, domain, question = random_case(seed)
    if enumerate_:
        domain = domain.replace(step=None)
    else:
        request.getfixturevalue("branching")
    truth = enumerated(network, all_points(domain), domain, question)
    (answer,) = search.solve(network, domain, [question], FOREVER)
    assert answer.lower <= truth <= answer.upper and answer.status == Status.CLOSED
    assert_witness_holds(network, domain, question, answer)


@pytest.mark.parametrize("seed", range(6))
def test_the_milp_optimum_lies_in_the_interval(seed):
    network = random_network([6, 8, 6, 1], torch.Generator().manual_seed(seed))
    domain, question = Domain([-1.0] * 6, [2.0] * 6), Question((seed,), output_rows(0, 1))
    exact = milp.optimize(network, domain, question, Stop(Budget(), rtol=1e-6))
    (answer,) = search.solve(network, domain, [question], FOREVER)
    assert answer.lower <= exact.upper and exact.lower <= answer.upper <= 1.011 * exact.lower
    assert blind_bound(network, domain, question, exact.lower * 0.9999, rounds=20) >= exact.lower


@pytest.mark.parametrize("kind", ["sigmoid", "tanh"])
@pytest.mark.parametrize("shift", [0.0, 4.0, -7.0])
def test_a_squashed_output_closes_even_where_it_saturates(kind, shift):
    *hidden, last = random_network([4, 8, 1], torch.Generator().manual_seed(3)).layers
    head = Head(kind, torch.tensor([[-50.0]]).double(), torch.ones(1).double())
    network = Network((*hidden, Layer.affine(2 * last.weight, last.bias + shift)), head)
    domain, question = Domain([-1.0] * 4, [1.0] * 4), Question((1,), output_rows(0, 1))
    seen = sampled(network, domain, question)
    (answer,) = search.solve(network, domain, [question], FOREVER, progress=after_rounds(300))
    assert seen <= answer.upper and answer.status == Status.CLOSED
    assert blind_bound(network, domain, question, seen * 0.999, rounds=20) >= seen


@pytest.mark.parametrize(
    ("classes", "output", "status"),
    [(2, 1, Status.CLOSED), (4, 1, Status.CLOSED), (4, [0, 1, 1, 0], Status.LOOSE), (12, None, Status.LOOSE)],
)
def test_a_softmax_is_bounded_and_the_search_ends(classes, output, status, branching):
    network = random_network([3, 6, classes], torch.Generator().manual_seed(classes))
    network = replace(
        network, head=Head("softmax", torch.eye(classes).double(), torch.zeros(classes).double())
    )
    domain, question = Domain([-3] * 3, [3] * 3, integer=True), Question((0,), output_rows(output, classes))
    truth = enumerated(network, all_points(domain), domain, question)
    (answer,) = search.solve(network, domain, [question], FOREVER)
    assert answer.lower <= truth <= answer.upper < 1
    assert answer.status == status


@pytest.mark.parametrize("seed", range(4))
def test_maximize_agrees_with_enumeration(seed, branching):
    network = random_network([4, 7, 5, 1], torch.Generator().manual_seed(seed))
    domain = Domain([-3] * 4, [3] * 4, integer=True)
    answer = search.maximize(network, domain, FOREVER)
    assert answer.lower <= network(answer.witness[0]) <= network(all_points(domain)).max() <= answer.upper
    assert answer.status == Status.CLOSED


@pytest.mark.parametrize("seed", range(4))
def test_neuron_bounds_hold_at_sampled_pairs(seed):
    generator = torch.Generator().manual_seed(seed)
    network = random_network([3, 6, 6, 6, 2], generator, slopes=(0.0, 0.0, 0.2, -1.0))
    domain = Domain([-1.0] * 3, [1.0] * 3)
    x = domain.sample(5000, generator)
    other = x.clone()
    other[:, 1] = x[:, 1].lerp(domain.lower[1], torch.rand(5000, generator=generator).double())
    bounds = search.neuron_bounds(network, domain, Question((1,), output_rows(0, 2)))
    for depth, (lower, upper) in enumerate(bounds, 1):
        z, z_other = (Network(network.layers[:depth]).logits(point) for point in (x, other))
        values = torch.stack([z, z_other, z - z_other], 1)
        assert (lower <= values).all() and (values <= upper).all() and (upper - lower).isfinite().all()


def test_negligible_weights_are_dropped_and_charged():
    weight = torch.tensor([[1.0, 1e-42], [0.0, 1e-42]], dtype=torch.float64)
    ones = torch.ones(2, dtype=torch.float64)
    network = Network((Layer.relu(weight, 0 * ones), Layer.affine(ones[None], 0 * ones[:1])))
    (answer,) = search.solve(network, Domain([0, 0], [1, 1]), [Question((1,), output_rows(0, 1))], FOREVER)
    assert 2e-42 <= answer.upper < 1e-9
