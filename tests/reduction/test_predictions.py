import json
from dataclasses import replace
from fractions import Fraction

import pytest
import torch

import torchabstract as ta
from tests.reduction.models import grid, linear, mlp, true_error
from torchabstract.budget import Budget
from torchabstract.capture import lower
from torchabstract.reduction.choice import Choice, Prediction
from torchabstract.reduction.posing import on_residuals, pose, residual_error
from torchabstract.reduction.predictor import Predictor


def seeded():
    return torch.Generator().manual_seed(0)


def sensors(count=500):
    """Two signals, a copy of the first, their sum, and a switch. The copy and the sum are a little noisy."""
    generator = seeded()
    a, b, noise, more = torch.randn(4, count, generator=generator)
    switch = torch.randint(2, (count,), generator=generator)
    return torch.stack([a + 20, b, 3 * a + 1e-3 * noise, a + b + 1e-3 * more, switch], 1)


def twins(gap=0.01):
    tie = ta.Constraint({"twin": 1, "sensor": -1}, -gap, gap)
    return ta.Domain([0] * 3, [1] * 3, ["sensor", "twin", "other"], constraints=[tie])


REGIONS = {
    "slab": twins,
    "equality": lambda: twins(0),
    "union": lambda: ta.Domain.union([ta.Domain([a, a, 0], [a + 0.01, a + 0.01, 1]) for a in (0, 0.5, 0.99)]),
    "ellipsoid": lambda: ta.Domain.from_data(sensors(), shape="correlated"),
    "both": lambda: REGIONS["ellipsoid"]().replace(constraints=[ta.Constraint({1: 1, 2: 1}, upper=1)]),
}


@pytest.fixture(scope="module")
def case():
    model = mlp([3, 6, 1])
    return model, ta.reduce(model, twins(), max_error=0.05, keep=["other"])


def test_a_twin_stands_in_for_its_sensor(case, tmp_path):
    model, small = case
    assert len(small.predicted) == 1 and small.dropped == small.predicted and "other" in small.names
    x = grid(twins().box, 101)
    assert 0.95 * small.error <= true_error(model, small, x[twins().contains(x)]) <= small.error
    assert ta.reduce(model, twins().box, drop=small.dropped, rtol=0.2).lower > 20 * small.error
    assert twins().contains(small.witness)
    assert "predicted" in str(small) and "Predicted from the kept inputs" in small.to_html()
    small.save(tmp_path / "small.onnx")
    assert ta.Certificate.load(tmp_path / "small.certificate.json") == small.certificate
    assert ta.check(model, ta.load(tmp_path / "small.onnx"), tmp_path / "small.certificate.json")
    assert not ta.check(model, small.model, small.certificate, domain=twins().box)


@torch.no_grad()
def test_the_certificate_says_how_to_predict(case):
    model, small = case
    saved, x = json.loads(json.dumps(small.certificate.to_dict())), twins().sample(50, seeded()).float()
    ((dropped,), (source,)), predicted = (saved["dropped"], saved["sources"]), x.clone()
    change = dropped["weights"][0] * (x[:, source["position"]] - source["origin"])
    predicted[:, dropped["position"]] = dropped["fill"] + change
    assert torch.allclose(small.model(x[:, small.kept]), model(predicted) + saved["shift"][0], atol=1e-5)


def test_an_edited_prediction_is_never_taken_on_trust(case):
    model, small = case
    claim, prediction = small.certificate, small.certificate.prediction
    for edit in (
        {"prediction": None},
        {"prediction": replace(prediction, weight=1.1 * prediction.weight)},
        {"prediction": replace(prediction, origin=prediction.origin + 0.05)},
        {"domain": twins(0.02)},
        {"domain": twins().box},
    ):
        assert not ta.check(model, small.model, replace(claim, **edit)), edit
    saved = claim.to_dict()
    for edit, message in (
        ({"version": 1}, "version 1 has no predictions"),
        ({"sources": []}, "a number for each"),
        ({"sources": [saved["dropped"][0] | {"origin": 0}]}, "must list kept inputs"),
    ):
        with pytest.raises(ta.FileError, match=message):
            ta.Certificate.from_dict(saved | edit)


@pytest.mark.parametrize(("region", "count"), [("equality", 1), ("union", 1), ("ellipsoid", 2), ("both", 2)])
def test_what_a_region_ties_goes(region, count):
    domain = REGIONS[region]()
    model = mlp([len(domain), 5, 1], seed=1)
    small = ta.reduce(model, domain, max_error=0.05, rtol=3.0, timeout=None)
    assert len(small.predicted) == len(small.dropped) == count
    assert true_error(model, small, domain.sample(2000, seeded())) <= small.error <= 0.05
    assert ta.check(model, small.model, small.certificate, domain=domain)


def test_a_neuron_that_is_dead_only_within_the_region_costs_nothing():
    model = mlp([3, 2, 1])
    model[0].weight.data, model[0].bias.data = (
        torch.tensor([[-1.0, -1, 0], [1, 0, 0]]),
        torch.tensor([0.5, 0]),
    )
    domain = ta.Domain([0] * 3, [1] * 3, constraints=[ta.Constraint({0: 1, 1: 1}, lower=1)])
    small = ta.reduce(model, domain, drop=[2])
    assert true_error(model, small, grid(domain)) <= small.error < 1e-5


def test_a_value_by_hand_is_not_predicted():
    small = ta.reduce(linear([1.0, 1.0, 1.0]), twins(), fill={"twin": 0.25})
    assert small.fill == {1: 0.25} and not small.predicted and small.error == pytest.approx(0.75, rel=0.02)


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("seed", range(2))
def test_any_prediction_is_posed_on_a_domain_that_holds_every_point(region, seed):
    domain, generator = REGIONS[region](), torch.Generator().manual_seed(seed)
    network = lower(mlp([len(domain), 5, 2]), domain).network
    weight, origin, shift = torch.randn(3, 2, generator=generator, dtype=torch.float64)
    prediction = Prediction((1,), (0, 2), weight[None] * 10**seed, origin)
    choice = Choice((1,), domain.inner_point[1:2], shift, prediction)
    posed = pose(network, domain, choice, torch.eye(2))
    far = domain.project(domain.box.sample(100, generator))  # most of these lie on the edge
    x = torch.cat([domain.sample(100, generator), far]).float().double()
    u = torch.stack([posed.pair(point)[0] for point in x])
    assert posed.domain.contains(u).all()
    assert torch.allclose(posed.network(u), network(x), atol=1e-9)
    u[:, list(posed.question.columns)] = posed.question.fill
    x[:, 1] = choice.fill + (x[:, [0, 2]] - origin) @ prediction.weight[0]
    assert torch.allclose(posed.network(u), network(x) + shift, atol=1e-9)


def test_the_allowance_for_the_change_of_variables_against_exact_fractions():
    network = lower(mlp([3, 4, 1]).double()).network
    values = torch.randn(3, 2, generator=seeded(), dtype=torch.float64) * 1e4
    choice = Choice((1,), values[2, :1], values[2, 1:], Prediction((1,), (0, 2), values[:1], values[1]))
    x = torch.tensor([0.1, 0.7, -1e3 / 3], dtype=torch.float64)

    def exact(tensor):
        return [Fraction(value) for value in tensor.tolist()]

    def pre(layer, point):
        rows = zip(layer.weight, exact(layer.bias), strict=True)
        return [sum(w * v for w, v in zip(exact(row), point, strict=True)) + bias for row, bias in rows]

    (a, b, c), (wa, wc), (oa, oc), (fill, _) = map(exact, (x, *values))
    residual = b - fill - wa * (a - oa) - wc * (c - oc)
    posed = pre(on_residuals(network, choice).layers[0], [a, residual, c])
    errors = [abs(p - q) for p, q in zip(posed, pre(network.layers[0], [a, b, c]), strict=True)]
    bounds = residual_error(network.layers[0], choice, x.abs()).tolist()
    assert max(errors) > 0 and all(e <= bound < 1e-5 for e, bound in zip(errors, bounds, strict=True))


def test_the_costs_of_dropping_and_swapping_against_least_squares():
    rows = torch.randn(200, 6, generator=seeded()) @ torch.randn(6, 6, generator=seeded())
    predictor = Predictor.of_domain(ta.Domain.from_data(rows, shape="correlated"), torch.zeros(6) > 0, ())
    slopes = torch.randn(3, 6, generator=seeded(), dtype=torch.float64)

    def cost(dropped):
        kept = predictor.axes[[i for i in range(6) if i not in dropped]]
        left = predictor.axes - predictor.axes @ torch.linalg.pinv(kept) @ kept
        return float((slopes @ left).square().sum())

    order = predictor.order(slopes, (5,), range(5), Budget())
    first, second, *_ = order
    assert first == min(range(5), key=lambda i: cost((5, i)))
    assert order[second] == pytest.approx(cost((5, first, second)) - cost((5, first)))
    assert predictor.cost(slopes, (0, 1, 2)) == pytest.approx(cost((0, 1, 2)))
    swaps = predictor.swaps(slopes, (0, 1, 2), range(1, 6), 100)
    assert len(swaps) == 6 and all(0 in dropped for _, dropped in swaps)
    assert [ratio for ratio, _ in swaps] == pytest.approx([cost(s) / cost((0, 1, 2)) for _, s in swaps])
