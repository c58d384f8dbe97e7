import math

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.reduction.models import grid, linear, mlp, true_error


def skewed_rows(count=400, columns=4):
    return torch.rand(count, columns, generator=torch.Generator().manual_seed(0)) ** 6


def filled(x, small):
    x = x.clone()
    x[:, list(small.fill)] = torch.tensor(list(small.fill.values()))
    return x


@torch.no_grad()
def test_without_a_budget_the_fills_are_the_means_and_there_is_no_shift():
    model, x = mlp([4, 6, 1]), skewed_rows()
    small = ta.reduce(model, ta.Domain.from_data(x), keep=[0, 1], data=x, rtol=0.2)
    assert list(small.fill.values()) == pytest.approx(x.mean(0)[2:].tolist(), rel=1e-5)
    differences = model(filled(x, small)) - model(x)
    assert small.observed.rmse == pytest.approx(float(differences.square().mean().sqrt()), rel=1e-4)
    assert small.observed.largest == pytest.approx(float(differences.abs().max()), rel=1e-4)
    assert small.observed.inside == 1 and small.observed.largest <= small.error < math.inf
    assert ta.check(model, small.model, small.certificate)


@pytest.mark.parametrize("budget", [0.52, 0.7, 0.95])
@torch.no_grad()
def test_with_a_budget_they_go_as_near_to_the_means_as_it_allows(budget):
    model, x = linear([50.0, 1.0]), skewed_rows(columns=2)
    domain = ta.Domain.from_data(x)
    small = ta.reduce(model, domain, budget)
    # The reduced model adds a constant for input 1. The budget asks that it be at least upper − budget.
    constant, best = float(small.model(torch.zeros(1, 1))), max(domain.upper[1] - budget, x[:, 1].mean())
    assert small.kept == [0] and constant == pytest.approx(float(best), abs=0.025)
    assert true_error(model, small, grid(domain)) <= small.error <= budget
    assert ta.check(model, small.model, small.certificate)


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding.from_pretrained(torch.tensor([[0.0], [1.0], [0.4], [0.9]]))

    def forward(self, x):
        return (self.table(x[:, 0].long()) - 0.5).abs() + x[:, 1:]


def test_an_index_is_filled_with_a_whole_number():
    model, domain = Embedded(), ta.Domain([0, 0], [3, 1], integer=[True, False])
    small = ta.reduce(model, domain, drop=[0])
    assert small.fill[0] in (0, 1, 2, 3) and small.error == pytest.approx(0.2, rel=0.02)
    with pytest.raises(ta.ArgumentError, match="give a category from 0 to 3"):
        ta.reduce(model, domain, fill={0: 1.5})


def test_a_label_is_filled_with_the_commonest_or_with_the_one_given():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"soil": ["clay", "silt", "silt", "sand", "silt", "loam"], "rain": [0, 0.2] * 3})
    domain = ta.Domain.from_data(frame, categories={"soil": ["clay", "loam", "sand", "silt"]})
    small = ta.reduce(Embedded(), domain, keep=["rain"], data=frame)
    assert small.fill == {0: 3} and "silt" in str(small) and small.observed.largest == pytest.approx(0.3)
    assert ta.reduce(Embedded(), domain, fill={"soil": "loam"}).fill == {0: 1}
    with pytest.raises(ta.ArgumentError, match="no label 'lome'"):
        ta.reduce(Embedded(), domain, fill={"soil": "lome"})


@torch.no_grad()
def test_a_one_hot_group_gets_a_real_category_and_a_shift_that_removes_its_bias():
    x = torch.cat([torch.eye(3).repeat_interleave(torch.tensor([50, 30, 20]), 0), skewed_rows(100, 1)], 1)
    model, names = linear([0.0, 1.0, 4.0, 1.0]), ["c=r", "c=g", "c=b", "size"]
    domain = ta.Domain.from_data(x, names=names, one_hot={"c": names[:3]})
    small = ta.reduce(model, domain, keep=["size"], data=x)
    assert small.fill == {0: 1, 1: 0, 2: 0}
    assert small.observed.rmse == pytest.approx(
        float(model(x * torch.tensor([1, 1, 1, 0])).std(correction=0)), rel=0.01
    )
    for value in ("g", "c=g"):
        by_hand = ta.reduce(model, domain, fill={"c": value})
        assert by_hand.fill == {0: 0, 1: 1, 2: 0} and by_hand.certificate.shift == (0,)
    untypical = ta.reduce(mlp([4, 6, 1]), domain.replace(typical=None), drop=["c"], rtol=0.2)
    assert sorted(untypical.fill.values()) == [0, 0, 1]


@torch.no_grad()
def test_fills_by_hand_are_used_as_they_are():
    model, domain = mlp([4, 6, 1], faint=[1, 3]), ta.Domain([0] * 4, [0.1, 0.1, 1, 1], list("abcd"))
    small, x = ta.reduce(model, domain, 0.02, fill={"b": 0.1, 3: 0.25, "c": 0}), grid(domain).float()
    assert small.fill == pytest.approx({1: 0.1, 3: 0.25})
    assert torch.allclose(small.model(x[:, small.kept]), model(filled(x, small)), atol=1e-6)
    assert true_error(model, small, x) <= small.error <= 0.02


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fill": [0.5]}, "give a value for each name"),
        ({"fill": {"size": 2}}, "from 0 to 1"),
        ({"fill": {"size": "large"}}, "from 0 to 1"),
        ({"fill": {"size": float("nan")}}, "from 0 to 1"),
        ({"fill": {"sise": 1}}, "no input is named"),
        ({"fill": {"r": 1}}, "one of its columns"),
        ({"fill": {"colour": "b"}}, "one of its columns"),
        ({"fill": {"size": 1}, "drop": ["colour"]}, "which is kept"),
        ({"fill": {"size": 1}, "keep": ["size"], "max_error": 1}, "which is kept"),
        ({"drop": ["size"], "data": torch.zeros(0, 3)}, "no rows|empty"),
        ({"drop": ["size"], "data": torch.ones(5, 2)}, "2 inputs"),
    ],
)
def test_mistakes(arguments, message):
    domain = ta.Domain([0] * 3, [1] * 3, ["r", "g", "size"], one_hot={"colour": ["r", "g"]})
    with pytest.raises(ta.Error, match=message):
        ta.reduce(linear([1.0, 2.0, 3.0]), domain, **arguments)


@torch.no_grad()
def test_rows_outside_the_domain_are_observed_and_change_nothing_that_is_proved():
    model, domain = mlp([3, 2], tail=[nn.Softmax(-1)]), ta.Domain([0] * 3, [1] * 3)
    x = torch.cat([skewed_rows(9, 3), torch.tensor([[0, 0, 50.0]])])
    small, blind = (
        ta.reduce(model, domain, drop=[2], output=1, logits=True, data=d, rtol=0.2) for d in (x, None)
    )
    differences = (small.model(x[:, :2])[:, 0] - model[0](x)[:, 1]).abs()
    assert small.observed.inside == 0.9 and small.observed.largest == pytest.approx(float(differences[-1]))
    assert small.observed.largest_inside == pytest.approx(float(differences[:-1].max()), abs=1e-6)
    assert small.observed.largest_inside <= small.error == blind.error < small.observed.largest
    assert blind.observed is None and "observed" not in small.certificate.to_dict()
