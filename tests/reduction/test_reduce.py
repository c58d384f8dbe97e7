import copy
import itertools
import math
import pickle
import time

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import all_points, random_model
from tests.corpus import CORPUS, needs_corpus
from tests.reduction.models import example, grid, linear, mlp, true_error


def test_a_linear_model_loses_its_smallest_terms():
    model, domain = linear([4.0, 0.25, -0.5, 2.0, 0.125]), ta.Domain([0] * 5, [1] * 5)
    small = ta.reduce(model, domain, max_error=0.5)
    assert (small.kept, small.names, small.dropped) == ([0, 3], ["x0", "x3"], ["x1", "x2", "x4"])
    assert sorted(small.fill) == [1, 2, 4]
    assert true_error(model, small, grid(domain, 2)) == pytest.approx(0.4375, rel=1e-4)
    assert 0.4374 < small.lower <= small.error < 0.4375 * 1.011
    assert small.status == "closed"
    assert [point.dropped for point in small.tradeoff] == [1, 2, 3, 4, 5]
    assert [point.error for point in small.tradeoff] == pytest.approx(
        [0.0625, 0.1875, 0.4375, 1.4375, 3.4375], rel=0.06
    )


def test_errors_add_up_although_each_input_fits_alone():
    small = ta.reduce(linear([1.0] * 6), ta.Domain.binary(6), max_error=1.2)
    assert len(small.fill) == 2


@pytest.mark.parametrize("seed", range(0, 40, 2))
def test_any_supported_model_stays_within_its_error(seed):
    model, domain = random_model(seed)
    small = ta.reduce(model.eval(), domain, drop=[seed % len(domain)], rtol=0.2, timeout=None)
    assert true_error(model, small, all_points(domain)) <= small.error < math.inf
    assert ta.check(model, small.model, small.certificate)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "tail", [(), (nn.Sigmoid(),), (nn.Softmax(-1),)], ids=["plain", "sigmoid", "softmax"]
)
def test_real_inputs_and_several_outputs(seed, tail):
    model = mlp([4, 6, 3], seed, faint=[2], activation=(nn.ReLU, nn.LeakyReLU)[seed % 2], tail=tail)
    domain = ta.Domain([-1, 0, 0.1, 0], [1, 3, 0.7, 1], integer=[False, True, False, False])
    small = ta.reduce(model, domain, drop=[2, 3], rtol=3.0 if tail else 0.2, timeout=None)
    assert true_error(model, small, grid(domain, 11)) <= small.error < math.inf
    assert domain.contains(small.witness)
    assert true_error(model, small, small.witness[None]) == pytest.approx(small.lower, abs=1e-5)
    if tail:  # re-centring moves the logits, so probabilities stay probabilities
        assert isinstance(small.model[-1], type(tail[0]))


@pytest.mark.parametrize(("output", "weights"), [(1, [0, 1, 0]), ([1, 0, -0.3], [1, 0, -0.3])])
def test_one_output(output, weights):
    model, domain = mlp([5, 8, 3], faint=[0]), ta.Domain.binary(5)
    small = ta.reduce(model, domain, drop=[0, 1], output=output)
    assert small.model(torch.zeros(7, 3)).shape == (7, 1)
    assert 0.99 * small.error <= true_error(model, small, grid(domain), weights) <= small.error
    assert ta.check(model, small.model, small.certificate)


def test_over_and_under_are_tight_for_each_output():
    model, domain = mlp([3, 2]), ta.Domain.binary(3)
    model[0].weight.data = torch.tensor([[1.0, 2.0, 10.0], [3.0, 4.0, 0.1]])
    small, x = ta.reduce(model, domain, drop=[2]), torch.zeros(1, 2)
    assert true_error(model, small, grid(domain)) <= small.error < math.inf
    assert (small.over(x) - small.under(x))[0].tolist() == pytest.approx([10, 0.1], rel=0.02)


def test_the_bias_is_recentred_where_no_fill_value_would_do():
    tent = mlp([2, 3, 1])  # x1 + 1 − |2·x0 − 1|, which for a binary x0 is x1
    tent[0].weight.data, tent[0].bias.data = (
        torch.tensor([[2.0, 0], [-2, 0], [0, 1]]),
        torch.tensor([-1.0, 1, 0]),
    )
    tent[2].weight.data, tent[2].bias.data = torch.tensor([[-1.0, -1, 1]]), torch.ones(1)
    small = ta.reduce(tent, ta.Domain.binary(2), max_error=1e-4)
    assert small.kept == [1]
    assert true_error(tent, small, grid(ta.Domain.binary(2))) <= small.error <= 1e-4
    assert ta.reduce(tent, ta.Domain([0, 0], [1, 1]), max_error=0.4).kept == [0, 1]


def test_keep_and_drop():
    model, domain = example()
    assert ta.reduce(model, domain, keep=["a", 2]).names == ["a", "c"]
    assert ta.reduce(model, domain, drop=["f"]).dropped == ["f"]
    assert ta.reduce(model, domain, keep=["a"], drop=["f"]).dropped == ["f"]
    assert ta.reduce(model, domain, 0.02, keep=["b"]).dropped == ["e"]
    alone = ta.reduce(model, domain, drop=["a"])
    assert set(ta.reduce(model, domain, alone.error + 0.02, drop=["a"]).dropped) >= {"a", "b", "e"}
    with pytest.raises(ta.BudgetError, match="the error reaches"):
        ta.reduce(model, domain, alone.error / 2, drop=["a"])


@pytest.mark.parametrize("at_most_one", [False, True])
def test_a_one_hot_group_goes_whole_or_stays_whole(at_most_one):
    model = linear([5.0, 1.0, 1.1, 1.2, 0.0, 3.0])
    groups = {"colour": ta.OneHot((1, 2, 3), at_most_one), "size": [4, 5]}
    domain = ta.Domain([0] * 6, [1] * 6, integer=True, one_hot=groups)
    small = ta.reduce(model, domain, max_error=0.7)
    assert (small.dropped, small.kept, list(small.domain.one_hot)) == (["colour"], [0, 4, 5], ["size"])
    assert true_error(model, small, grid(domain)) <= small.error
    assert small.error == pytest.approx(0.6 if at_most_one else 0.1, rel=0.01)
    assert ta.reduce(model, domain, drop=[2]).kept == [0, 4, 5]
    with pytest.raises(ta.ArgumentError, match="colour.*both keep and drop"):
        ta.reduce(model, domain, keep=[1], drop=[2])


def test_when_nothing_can_go_the_named_budget_is_enough():
    model, domain = mlp([5, 8, 1], seed=3), ta.Domain.binary(5)
    small = ta.reduce(model, domain, max_error=1e-3)
    assert small.kept == list(range(5)) and not small.fill and small.within_budget
    assert "No input could be dropped" in str(small) and "The first could go at" in small.notes[0]
    assert len(ta.reduce(model, domain, small.next_budget).fill) >= 1
    assert not ta.reduce(model, domain, 0.9 * small.next_budget).fill


def test_a_closed_run_is_the_same_at_any_speed(monkeypatch):
    model, domain = mlp([7, 10, 1], seed=2, faint=[1, 5]), ta.Domain([0] * 7, [1] * 7)
    results = []
    for tick in (1e-7, 1.0):  # the seconds that pass between two looks at the clock
        monkeypatch.setattr(time, "monotonic", itertools.count(0, tick).__next__)
        small = ta.reduce(model, domain, max_error=0.6, timeout=1e9)
        assert small.status == "closed" and 2 < len(small.fill) < 7
        results.append(small.to_dict() | {"seconds": None})
    assert results[0] == results[1]


def test_a_run_that_the_clock_cut_short_is_not_closed(monkeypatch):
    model, domain = example()
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    assert ta.reduce(model, domain, max_error=0.02, timeout=1e9).status == "closed"
    looks = time.monotonic()
    for share in (0.1, 0.5, 0.9):
        assert ta.reduce(model, domain, max_error=0.02, timeout=share * looks).status == "timeout"


@pytest.mark.parametrize("budget", [0.3, 0.8])
def test_next_budget_is_near_the_least_that_drops_more(budget):
    model, domain = mlp([10, 12, 1], seed=5), ta.Domain.binary(10)
    small = ta.reduce(model, domain, budget)
    assert small.status == "closed"
    assert len(ta.reduce(model, domain, small.next_budget).fill) > len(small.fill)
    assert len(ta.reduce(model, domain, 0.9 * small.next_budget).fill) <= len(small.fill)


def test_a_budget_below_the_rounding(tmp_path):
    model, domain = example()
    same = ta.reduce(model, domain, max_error=0)
    assert true_error(model, same, grid(domain)) == same.error == 0
    assert ta.check(model, same.model, same.certificate)
    scaled = ta.reduce(nn.Sequential(nn.BatchNorm1d(6), model), domain, max_error=0)
    assert scaled.error > 0 and "not even the returned model" in scaled.notes[-1]
    for small in (same, scaled):
        assert not small.within_budget
        with pytest.raises(ta.ArgumentError, match="float64"):
            small.save(tmp_path / "small.onnx")
    assert not list(tmp_path.iterdir())


def test_all_inputs_can_go():
    model, domain = example()
    small = ta.reduce(model, domain, max_error=100)
    assert small.kept == [] and small.next_budget is None
    y = model(grid(domain).float()).detach()
    assert true_error(model, small, grid(domain)) <= small.error <= 1.01 * (y.max() - y.min()) / 2
    assert ta.check(model, small.model, small.certificate)


def test_dead_constant_and_unread_neurons_are_taken_out():
    model, domain = mlp([3, 5, 1]), ta.Domain([0] * 3, [1] * 3)
    model[0].weight.data = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 1], [1, -1, 0], [1, -1, 0]])
    model[0].bias.data = torch.tensor([-2.5, -1.9, 0.2, 0, 0])
    model[2].weight.data = torch.tensor([[1.0, 1, 0.01, 0, 1]])
    small = ta.reduce(model, domain, drop=[2])
    assert small.certificate.neurons == ((1, 4),) and small.model[0].weight.shape == (2, 2)
    assert true_error(model, small, grid(domain)) <= small.error < 0.0052


class Cancelling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear([1.0, 0.0])

    def forward(self, x):
        return (self.layer(x) + 1e4) - 1e4


def test_the_error_covers_the_rounding_of_the_original():
    model, domain = Cancelling(), ta.Domain([0, 0], [1, 1])
    small = ta.reduce(model, domain, drop=[1])
    assert 1e-4 < true_error(model, small, grid(domain, 200)) <= small.error < 5e-3


def test_the_error_covers_the_rounding_of_a_folded_scaler():
    scaler = nn.BatchNorm1d(3).eval()
    scaler.running_mean += 1e4 / 3
    model, domain = nn.Sequential(scaler, mlp([3, 8, 1], faint=[1])), ta.Domain([3333] * 3, [3334] * 3)
    small = ta.reduce(model, domain, drop=[1], rtol=0.5, timeout=None)
    assert small.lower < true_error(model, small, grid(domain, 40)) + 1e-3
    assert true_error(model, small, grid(domain, 40)) <= small.error < math.inf


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_the_reduced_model_has_the_dtype_of_the_original(dtype):
    model, domain = example()
    small = ta.reduce(model.to(dtype), domain, drop=["b"])
    assert small.model[0].weight.dtype == dtype
    assert true_error(model, small, grid(domain)) <= small.error < math.inf
    assert ta.check(model, small.model, small.certificate)


@pytest.mark.parametrize("method", ["abstraction", "milp"])
def test_other_methods(method):
    model, domain = example()
    small = ta.reduce(model, domain, drop=["b", "e"], method=method, timeout=None)
    assert true_error(model, small, grid(domain)) <= small.error < 0.1
    assert small.certificate.method == method and (method == "milp") <= any("HiGHS" in n for n in small.notes)


def test_a_method_that_cannot_bound_the_head_does_not_silently_leave_it_off():
    model, domain = mlp([3, 4, 1], tail=[nn.Sigmoid()]), ta.Domain.binary(3)
    with pytest.raises(ta.ArgumentError, match="logits=True"):
        ta.reduce(model, domain, drop=[0], method="milp")
    small = ta.reduce(model, domain, drop=[0], logits=True)
    assert true_error(model[:-1], small, grid(domain)) <= small.error < math.inf
    assert ta.check(model, small.model, small.certificate)


@pytest.mark.parametrize("choice", [{"max_error": 0.5}, {"drop": range(20)}])
def test_no_time_still_gives_a_valid_result(choice):
    model, domain = mlp([40, 32, 32, 2]), ta.Domain([0] * 40, [1] * 40)
    small = ta.reduce(model, domain, timeout=0, **choice)
    assert (
        true_error(model, small, domain.sample(500, torch.Generator().manual_seed(0)))
        <= small.error
        < math.inf
    )
    assert small.status == "timeout"


def test_progress_can_stop_the_work():
    def stop(dropped, total):
        raise StopIteration

    model, domain = mlp([40, 32, 32, 1]), ta.Domain([0] * 40, [1] * 40)
    small = ta.reduce(model, domain, max_error=0.5, timeout=float("inf"), progress=stop)
    assert small.status == "interrupted" and small.error <= 0.5


def test_the_result_is_plain_and_shares_nothing():
    model, domain = example()
    small = ta.reduce(model, domain, max_error=0.02)
    modules = [model, small.model, small.over, small.under]
    storage = [{p.data_ptr() for p in module.parameters()} for module in modules]
    assert not any(a & b for a, b in itertools.combinations(storage, 2))
    assert b"torchabstract" not in pickle.dumps(modules[1:])
    assert copy.deepcopy(small).certificate == pickle.loads(pickle.dumps(small)).certificate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "say what may go"),
        ({"max_error": -1}, "max_error is -1"),
        ({"max_error": float("nan")}, "max_error is nan"),
        ({"drop": ["z"]}, "no input is named"),
        ({"drop": [6]}, "6"),
        ({"max_error": 1, "output": 1}, "output is 1"),
        ({"max_error": 1, "device": "nowhere"}, "device"),
        ({"max_error": 1, "method": "guess"}, "method is"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ta.Error, match=message):
        ta.reduce(*example(), **arguments)


def test_a_model_that_may_overflow_is_refused():
    with pytest.raises(ta.ModelError, match="overflow"):
        ta.reduce(linear([1e30, 1.0]), ta.Domain([0, 0], [1e30, 1]), drop=[1])


def test_the_default_device_plays_no_part():
    model, domain = example()
    with torch.device("meta"):
        small = ta.reduce(model, domain, max_error=0.02)
        assert small.dropped == ["b", "e"] and ta.check(model, small.model, small.certificate)
        assert ta.training.impact_penalty(model, domain) > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(("home", "device"), [("cuda", None), ("cpu", "cuda"), ("cuda", "cpu")])
def test_on_a_gpu(home, device):
    model, domain = example()
    small = ta.reduce(model.to(home), domain, max_error=0.02, device=device)
    assert small.dropped == ["b", "e"]
    assert true_error(model, small, grid(domain).to(home)) <= small.error < math.inf


@needs_corpus
@pytest.mark.parametrize(("name", "counts"), [("cpu13", [9, 11, 12]), ("cpu17", [2, 6, 15])])
def test_binary_networks_lose_as_many_as_they_can(name, counts):
    """These are the ceilings that benchmarks/reduction.py enumerates, but for 6, whose ceiling is 7."""
    model, domain = ta.load(CORPUS / f"{name}.onnx"), ta.Domain.load(CORPUS / f"{name}.domain.json")
    for budget, count in zip((0.3, 0.6, 1.5), counts, strict=True):
        small = ta.reduce(model, domain, budget, timeout=None)
        assert true_error(model, small, grid(domain)) <= small.error <= budget
        assert len(small.fill) == count


@needs_corpus
def test_friedman_loses_its_noise_inputs():
    name = "friedman50_sparse"
    model, domain = ta.load(CORPUS / f"{name}.onnx"), ta.Domain.load(CORPUS / f"{name}.domain.json")
    small = ta.reduce(model, domain, 3.5, timeout=None, rtol=1.0)
    assert small.kept == [0, 1, 2, 3, 4]
    assert true_error(model, small, small.witness[None]) <= small.error <= 3.5
