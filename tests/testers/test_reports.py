import math

import pytest
import torch

from tests.testers.nets import cube, outputs, random_net
from torchabstract import testers
from torchabstract.testers import Guarantee, Verdict, Weights, families


def changed(model, other):
    pairs = zip(model[::2], other[::2], strict=True)
    return [
        sum(int((p != q).sum()) for p, q in zip(a.parameters(), b.parameters(), strict=True))
        for a, b in pairs
    ]


@pytest.mark.parametrize("seed", range(12))
def test_repairs_agree_with_enumeration(seed):
    n, biased, r = 16 - seed % 6, seed % 4 == 3, 1 + seed % 3
    model = random_net([n, 30, *[10] * (seed > 8), r], seed, bias=biased)
    result = testers.repair(model, eps=[0.05, 0.1, 0.4, 0.1][seed % 4])
    h = outputs(result.model, cube(n))
    wrong = ((h[:, 1:] - h[:, :1] if r == 2 else h) > 0) != torch.tensor(result.pattern).bool()
    assert result.disagreement.exact
    assert result.disagreement.value == wrong.any(1)[0 if biased else 1 :].sum() / 2**n
    assert result.bound is None or result.disagreement.value <= result.bound
    for made, reported, layer in zip(changed(model, result.model), result.edits, model[::2], strict=True):
        allowed = [0.05, 0.1, 0.4, 0.1][seed % 4] * sum(p.numel() for p in layer.parameters())
        assert made <= reported <= allowed


def trained(n, m):
    model = random_net([n, m, 1], 0)
    for weight in model.parameters():
        weight.data /= 20
    x = torch.randint(2, (512, n), generator=torch.Generator().manual_seed(1)).float()
    labels = (x[:, ::2].sum(1) > x[:, 1::2].sum(1)).float()
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], labels).backward()
        optimiser.step()
    assert ((model(x)[:, 0] > 0) == labels).float().mean() > 0.9
    return model


def test_repair_meets_the_theorem_on_random_trained_and_balanced_networks():
    n, delta = 400, 0.05
    halves = torch.where(torch.arange(n) % 2 == 0, 1.0, -1.0)
    signs = halves[:100, None]
    for model in (random_net([n, 100, 1], 0), trained(n, 100), [signs * halves, signs.T]):
        result = testers.repair(model, eps=2 * math.sqrt(math.log(1 / delta) / n))
        assert result.disagreement.upper <= result.bound <= delta
    assert testers.repair(families.tilt(50, 40), eps=0.5, target="zero").disagreement.value == 0


@pytest.mark.parametrize("n", [12, 200])
def test_the_distance_brackets_a_known_one(n):
    model = families.tilt(n, 40, gamma=0.5)
    distance = testers.distance_to_constant(model, target="zero")
    assert (
        0.5 / 6 < distance.lower < 0.5 / 4 and distance.upper == 0.25
    )  # ten flipped units cancel ten others
    assert (distance.risk == 0) == (n == 12)
    assert testers.distance_to_constant(model).upper == 0


def test_collapse_lists_both_targets():
    report = testers.collapse_report(families.tilt(200, 16, gamma=0.5), samples=200)
    assert report.units == (0, 1, 2, 4) and [share.value for share in report.zero] == [1, 1, 1, 0]
    assert not any(share.value for share in report.or_) and "eps = 0.303" in str(report)


def linear_threshold(n, weights):
    row = torch.zeros(1, n)
    row[0, list(weights)] = torch.tensor(list(weights.values()))
    return Weights([row, torch.ones(1)]).to_module()


@pytest.mark.parametrize("n", [10, 300])
def test_juntas_and_dictators(n):
    dictator = testers.junta_report(linear_threshold(n, {7: 1.0}))
    assert (dictator.dictator, dictator.relevant, dictator.exact) == (7, [7], n == 10)
    assert dictator.influences[7] == dictator.influences.sum() == 1
    model = linear_threshold(n, {2: 1.0, 5: 1.0, 8: -1.0})
    report = testers.junta_report(model)
    assert report.relevant == [2, 5, 8] and report.dictator is None
    assert report.is_junta(2) is False and report.is_junta(3) is (True if n == 10 else None)
    for i, x in report.witnesses.items():
        assert (model(x) > 0) != (model((x + torch.eye(n)[i]) % 2) > 0)


@pytest.mark.parametrize("n", [8, 60])
@pytest.mark.parametrize("kind", ["monotone", "symmetric"])
def test_violating_pairs(n, kind):
    model = linear_threshold(n, {0: 1.0, n - 1: -1.0})
    x, y = testers.find_violation(model, kind).witness
    assert model(x) > 0 >= model(y) and ((x <= y).all() if kind == "monotone" else x.sum() == y.sum())
    result = testers.find_violation(families.or_twins(n, 10), kind)
    assert result.guarantee == (Guarantee.EXACT if n == 8 else Guarantee.SEARCHED)


def test_trivial_properties_take_no_query():
    result = testers.check_trivial(families.needle(2000, 2000))
    assert (result.guarantee, result.queries) == (Guarantee.CLOSE, 0) and "Every network" in str(result)
    assert testers.check_trivial(families.needle(2000, 9)).verdict == Verdict.UNDECIDED


def test_generated_properties():
    model = linear_threshold(50, {0: 1.0, 1: 1.0})
    generators = [lambda x: x[:, 2], lambda x: x[:, 3] * x[:, 4] > 0]
    result = testers.check_generated(model, generators, delta=0.02)
    assert result.verdict == Verdict.REJECT and (model(result.witness) <= 0).all()
    assert all(g(result.witness)[i] for i, g in enumerate(generators))
    assert testers.check_generated(model, [*generators, lambda x: x[:, 0]]).guarantee == Guarantee.CLOSE
    for sign, verdict in {-1: Verdict.REJECT_STATISTICAL, 1: Verdict.UNDECIDED}.items():
        tilted = families.tilt(4000, 4000, gamma=0.9, sign=sign)
        result = testers.check_generated(tilted, generators, sample=(1000, 1000))
        assert (result.verdict, result.queries) == (verdict, 1001 * 1000)
