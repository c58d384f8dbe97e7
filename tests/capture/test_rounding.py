"""The drift and the rounding allowance, against exact rational arithmetic and against real runs."""

import copy
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply, all_points, random_model
from tests.capture.zoo import BOX, mlp, points_of, seeded
from torchabstract.capture import lower, propagation

UNIT_BOX = ta.Domain([0.0], [1.0])
rational = np.vectorize(Fraction, otypes=[object])


def linear(weight, bias=None):
    layer = nn.Linear(len(weight[0]), len(weight), bias=bias is not None)
    layer.weight.data = torch.tensor(weight)
    if bias is not None:
        layer.bias.data = torch.tensor(bias)
    return layer


def exact_logits(network, x):
    x = rational(x.double().numpy())
    for layer in network.layers:
        z = x @ rational(layer.weight.numpy()).T + rational(layer.bias.numpy())
        x = np.where(z > 0, z, z * rational(layer.slope.numpy()))
    return x


def assert_runs_within_allowance(model, domain, x):
    lowered = lower(model, domain)
    network, x = lowered.network, x.to(lowered.network.dtype)
    with torch.no_grad():
        outputs = model.eval()(x)
    exact = torch.from_numpy(exact_logits(network, x).astype(float))
    exact = network.head(exact) if network.head else exact
    wide = domain.outward(network.dtype)
    allowed = lowered.rounding(network.intervals(wide.lower, wide.upper)) + lowered.drift
    assert (((outputs - exact).abs() <= allowed + 2.0**-52 * exact.abs()) | allowed.isinf()).all()
    return allowed


@pytest.mark.parametrize("seed", range(120))
def test_random_models_run_within_their_allowance(seed):
    model, domain = random_model(seed)
    x = (
        all_points(domain)[::7][:8]
        if seed % 2 == 0
        else domain.sample(8, torch.Generator().manual_seed(seed))
    )
    assert assert_runs_within_allowance(model, domain, x).isfinite().all()
    if seed % 2 == 0 and all(
        t.abs().max() < 1e4 and t.abs().max() > 1e-4 for t in model.buffers() if t.any()
    ):
        assert_runs_within_allowance(model.to([torch.float16, torch.bfloat16][seed // 2 % 2]), domain, x)


def test_what_folds_away_still_rounds():
    lowered = lower(Apply(lambda x: (x + 1e4) - 1e4), UNIT_BOX)
    assert lowered.network.layers[0].weight.tolist() == [[1]]
    x = torch.linspace(0, 1, 5000)
    assert 4e-4 < (((x + 1e4) - 1e4) - x).abs().max() <= lowered.rounding() < 1.5e-3


def test_the_allowance_covers_every_order_and_is_nearly_reached():
    terms = np.float32([1.0] + [2.0**-24] * 5)
    exact = sum(map(Fraction, terms.tolist()))
    sums = {float(np.add.accumulate(order)[-1]) for order in itertools.permutations(terms)}
    worst = max(abs(Fraction(total) - exact) for total in sums)
    allowed = lower(linear([[1.0] * 6]), ta.Domain(terms, terms)).rounding().item()
    assert worst <= allowed <= 1.01 * worst


def test_drift_covers_folding_in_exact_arithmetic():
    model = seeded(lambda: nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)), nn.ReLU(), mlp(nn.Identity())))
    model, x = model.double(), points_of(BOX, 20)
    for parameter in model.parameters():
        parameter.data /= 3  # fill all 53 bits
    lowered, value = lower(model, BOX), rational(x.double().numpy())
    for module in model.modules():
        if isinstance(module, nn.Linear):
            value = value @ rational(module.weight.data.numpy()).T + rational(module.bias.data.numpy())
        elif isinstance(module, nn.ReLU):
            value = np.maximum(value, 0)
    gap = abs(exact_logits(lowered.network, x) - value).max(0)
    assert (gap > 0).all() and (gap <= rational(lowered.drift.numpy())).all()
    assert (lowered.drift < 1e-13).all()


@pytest.mark.parametrize("seed", range(40))
def test_drift_covers_scalers_in_exact_arithmetic(seed):
    """Round numbers make some steps exact, so that a step wrongly taken for exact has no cover."""
    rng = np.random.default_rng(seed)

    def numbers(*shape):
        return rng.choice([0.0, 1.0, -1.0, 1 / 3, 0.1], shape, p=[0.45, 0.25, 0.2, 0.05, 0.05])

    constants = [*numbers(6, 4), *numbers(2, 4, 4)]

    def function(x, a, b, c, d, e, f, first, second):
        x = (x * a + b) * c + d
        hidden = abs(x[:, [0, 1, 1, 3]] @ first) * e + f
        return hidden @ second + x

    x = points_of(BOX, 5).double()
    model = Apply(lambda x: function(x.double(), *map(torch.from_numpy, constants)))
    lowered = lower(model, BOX)
    exact = function(rational(x.numpy()), *map(rational, constants))
    assert (abs(exact_logits(lowered.network, x) - exact) <= rational(lowered.drift.numpy())).all()
    assert (lowered.drift < 1e-12).all()


def test_scalers_on_many_inputs_fold_into_the_first_layer():
    mean, std = torch.linspace(-1, 1, 50_000), torch.linspace(1, 2, 50_000)
    first = seeded(lambda: nn.Linear(50_000, 3))
    model = nn.Sequential(Apply(lambda x: (x - mean) / std), nn.BatchNorm1d(50_000, eps=3.0), first)
    lowered = lower(model, ta.Domain(mean - std, mean + std))
    (layer,) = lowered.network.layers
    torch.testing.assert_close(layer.weight, first.weight.double() / std / 2)
    assert lowered.drift.max() < 1e-7 and lowered.rounding().isfinite().all()


def test_zero_weights_and_dead_neurons_cost_nothing():
    alone = lower(linear([[0.3]], [0.7]), UNIT_BOX).rounding()
    padded = lower(linear([[0.3] + [0.0] * 99], [0.7]), ta.Domain([0.0] * 100, [1.0] * 100)).rounding()
    assert padded == pytest.approx(alone)
    dead = nn.Sequential(linear([[1e6]], [-2e6]), nn.ReLU(), linear([[1e6]], [0.7]))
    assert lower(dead, UNIT_BOX).rounding() < 1e-30


def test_errors_cancel_along_paths():
    model = nn.Sequential(Apply(lambda x: (x + 1e4) - 1e4), linear([[1.0], [1.0]]), linear([[1.0, -1.0]]))
    assert lower(model, UNIT_BOX).rounding() < 1e-6 < lower(model[:1], UNIT_BOX).rounding()


def test_tighter_bounds_tighten_it():
    # |x| − |x| is 0, but intervals put it in [−1, 1].
    model = nn.Sequential(
        linear([[1.0], [1.0]]), nn.ReLU(), linear([[1.0, -1.0]], [-0.5]), nn.ReLU(), linear([[1e3]])
    )
    lowered = lower(model, UNIT_BOX)
    bounds = lowered.network.intervals(UNIT_BOX.lower, UNIT_BOX.upper)
    bounds[1] = (torch.tensor([-0.5]), torch.tensor([-0.5]))
    assert lowered.rounding(bounds) < 1e-30 and lowered.rounding() > 1e-5


def test_falling_back_to_intervals_only_loosens_it(monkeypatch):
    lowered = lower(seeded(lambda: mlp(nn.ReLU(), nn.Linear(4, 4), nn.ReLU())), BOX)
    tight = lowered.rounding()
    monkeypatch.setattr(propagation, "MAX_WORK", 0)
    assert (lowered.rounding() > tight).all()


def test_overflow_in_half_precision_is_infinite():
    model = nn.Sequential(linear([[300.0]]), nn.ReLU(), linear([[300.0]]), linear([[1e-3]]))
    half = copy.deepcopy(model).half()
    assert half(torch.ones(1, 1).half()).isinf().all()
    assert lower(half, UNIT_BOX).rounding() == math.inf
    assert lower(half, ta.Domain([0.0], [0.5])).rounding() < 1
    assert lower(model, UNIT_BOX).rounding() < 1e-4


def test_a_check_for_nan_costs_nothing_unless_it_can_fire():
    def guarded(x):
        assert not x.isnan().any()
        return torch.where((x * 300 * 300).isinf(), 0, x.nan_to_num()) + linear_part(x)

    linear_part = linear([[1.0]]).half()
    model = Apply(lambda x, _: guarded(x), linear_part)
    lowered = lower(model, ta.Domain([0.0], [0.5]))
    assert lowered.network.layers[0].weight.tolist() == [[2]] and lowered.rounding() < 1e-2
    assert model(torch.ones(1, 1).half()) == 1 and lower(model, UNIT_BOX).rounding() == math.inf
    with pytest.raises(ta.ModelError, match="not finite"):
        lower(model, ta.Domain([1.0], [2.0]))


def test_underflow_and_narrowing_casts_count():
    x = torch.linspace(0, 1, 100)[:, None]
    assert assert_runs_within_allowance(Apply(lambda x: x * 1e-30 * 1e-30 * 1e30 * 1e30), UNIT_BOX, x) >= 1
    assert 2e-4 < assert_runs_within_allowance(Apply(lambda x: x.half().float()), UNIT_BOX, x) < 2e-3


def test_reduced_precision_products_count():
    model = seeded(lambda: nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64)))
    strict = lower(model, BOX).rounding()
    torch.set_float32_matmul_precision("medium")
    try:
        coarse = assert_runs_within_allowance(model, BOX, points_of(BOX, 20))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert (coarse > 1000 * strict).all()


def test_the_allowance_covers_a_constant_that_is_fused_into_the_layer_before():
    terms = np.float32([2.0**-24] * 8)
    model = nn.Sequential(linear([[1.0] * 8]), Apply(lambda y: y + 1))
    fused = np.add.accumulate(np.float32([1, *terms]))[-1]  # with the constant as the bias, and first
    assert (
        2.0**-21 == 1 + 2.0**-21 - float(fused) <= lower(model, ta.Domain(terms, terms)).rounding() < 2.0**-20
    )


def test_rounded_weights_count_on_request():
    wide = seeded(lambda: mlp(nn.LayerNorm(4, eps=0.1), nn.Linear(4, 4), nn.GELU())).double()
    for parameter in wide.parameters():
        parameter.data /= 3
    narrow, x = copy.deepcopy(wide).float(), points_of(BOX)
    lowered = lower(narrow, BOX)
    allowed = lowered.rounding(rounded_weights=True)
    assert ((narrow(x) - wide(x.double())).abs() <= allowed).all()
    assert (lowered.rounding() < allowed).all() and allowed.max() < 1e-4
