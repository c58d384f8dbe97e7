import math
import pickle

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import CURVES, JOINT, all_points, random_model
from tests.reduction.models import grid, mlp, true_error
from tests.reduction.test_predictions import seeded, twins
from torchabstract.capture import lower, to_module
from torchabstract.reduction.deviation import Tiers, deviation


def with_layer(name, faint=()):
    return mlp([3, 4, 2], faint=faint, activation=CURVES.get(name) or (lambda: JOINT[name](4)))


@pytest.mark.parametrize("name", [*CURVES, *JOINT])
@torch.no_grad()
def test_what_rounding_the_weights_changes(name):
    """bfloat16 makes the change large enough to see in float64."""
    domain = ta.Domain([-1] * 3, [1] * 3)
    network, x = lower(with_layer(name), domain).network, grid(domain, 15)
    rounded = to_module(network, torch.bfloat16).double()
    ranges = [(domain.lower, domain.upper), *network.intervals(domain.lower, domain.upper)]
    bound = deviation(network, ranges, Tiers.of(network).rounded(torch.bfloat16))
    assert ((network(x) - rounded(x)).abs().amax(0) <= bound).all() and (bound < math.inf).all()
    assert deviation(network, ranges, Tiers.of(network).rounded(torch.float32)).max() < 0.05


def test_gelu_passes_on_more_than_a_change():
    model, domain = mlp([1, 1, 1], activation=nn.GELU), ta.Domain([1.4], [1.42])
    for layer in model[::2]:
        layer.weight.data.fill_(1), layer.bias.data.zero_()
    network = lower(model, domain).network
    ranges = [(domain.lower, domain.upper), *network.intervals(domain.lower, domain.upper)]
    true = float(network(domain.lower + 1e-3) - network(domain.lower))
    assert 1.12e-3 < true <= deviation(network, ranges, Tiers.of(network), start=1e-3) < 1.14e-3


@pytest.mark.parametrize("name", ["tanh", "gelu", "silu", "selu", "log1p", "gate", "layer_norm", "rms_norm"])
def test_a_faint_input_goes(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, domain = with_layer(name, faint=[1]), ta.Domain([0, 0, 0], [1, 1, 3], integer=[False, False, True])
    small = ta.reduce(model, domain, max_error=0.04, keep=[0], rtol=3.0, timeout=None)
    x = grid(domain, 30).float()
    assert small.kept == [0, 2] and small.lower / 2 < true_error(model, small, x) <= small.error <= 0.04
    assert b"torchabstract" not in pickle.dumps(small.model)
    small.save(path := tmp_path / "small.onnx")
    assert ta.check(model, ta.load(path), small.certificate, domain=domain, max_error=0.04)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": x[:, small.kept].numpy()})
    assert (model(x) - torch.from_numpy(y)).abs().max() <= small.error


@pytest.mark.parametrize("seed", range(0, 20, 2))
def test_any_curved_model_stays_within_its_error(seed):
    model, domain = random_model(seed, curves=True)
    small = ta.reduce(model.eval(), domain, drop=[seed // 2 % len(domain)], rtol=0.5, timeout=None)
    assert true_error(model, small, all_points(domain)) <= small.error < math.inf
    assert ta.check(model, small.model, small.certificate)


@pytest.mark.parametrize(("name", "predicted"), [("silu", ["twin"]), ("layer_norm", ["twin"]), ("log1p", [])])
def test_a_prediction_needs_a_model_that_is_defined_beyond_the_ranges(name, predicted):
    model = with_layer(name)
    small = ta.reduce(model, twins(), drop=["twin"], rtol=3.0, timeout=None)
    assert small.predicted == predicted
    assert true_error(model, small, twins().sample(2000, seeded())) <= small.error < math.inf
    assert ta.check(model, small.model, small.certificate)


def test_another_curve_has_another_hash():
    model, domain = with_layer("tanh"), ta.Domain.binary(3)
    small = ta.reduce(model, domain, drop=[1])
    small.model[1] = nn.Sigmoid()
    assert "the reduced model is not" in ta.check(model, small.model, small.certificate).reason
