"""What is assumed of torch's and onnxruntime's errors in each curve, and the drift, against mpmath."""

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchabstract as ta
from tests.capture.graphs import build, runtime_outputs, saved
from tests.capture.models import CURVES, JOINT, Apply, exactly
from tests.capture.zoo import BOX, between, points_of, seeded
from torchabstract.activations import CURVES as KINDS
from torchabstract.capture import lower
from torchabstract.export import onnx_bytes

mp = mpmath.mp.clone()
mp.dps = 50


def softplus(z):
    return mp.log1p(mp.exp(z))


def gelu_tanh(z, slope=None, cubic="0.044715"):
    return z * (1 + mp.tanh((slope or mp.sqrt(2 / mp.pi)) * (z + mp.mpf(cubic) * z**3))) / 2


EXACT = {
    "tanh": (torch.tanh, mp.tanh),
    "sigmoid": (torch.sigmoid, mp.sigmoid),
    "gelu": (F.gelu, lambda z: z * mp.ncdf(z)),
    "gelu_tanh": (nn.GELU("tanh"), gelu_tanh),
    "silu": (F.silu, lambda z: z * mp.sigmoid(z)),
    "elu": (F.elu, lambda z: z if z > 0 else mp.expm1(z)),
    "softplus": (nn.Softplus(threshold=40), lambda z: z if z > 40 else softplus(z)),
    "mish": (F.mish, lambda z: z * mp.tanh(softplus(z))),
    "hardswish": (F.hardswish, lambda z: z * min(max(z + 3, 0), 6) / 6),
    "exp": (torch.exp, mp.exp),
    "square": (torch.square, lambda z: z * z),
    "log": (torch.log, mp.log),
    "sqrt": (torch.sqrt, mp.sqrt),
    "rsqrt": (torch.rsqrt, lambda z: 1 / mp.sqrt(z)),
    "reciprocal": (torch.reciprocal, lambda z: 1 / z),
}


def arguments(name, dtype, count):
    reach = 2 if dtype == torch.float16 else 8
    sizes = torch.logspace(
        -reach, 0.9 if name == "exp" and reach == 2 else 1.9, count // 4, dtype=torch.float64
    )
    if name in ("log", "sqrt", "rsqrt", "reciprocal"):
        return torch.logspace(-2 * reach, 2 * reach, count, dtype=torch.float64).to(dtype)[None]
    return torch.cat([sizes, -sizes, torch.linspace(-8, 8, count // 2)]).to(dtype)[None]


def allowance_at(model, x):
    model.example_input_array = x
    allowed = lower(model, ta.Domain(x[0].double(), x[0].double())).rounding()
    assert allowed.isfinite().all()
    return allowed


def test_every_curve_is_covered():
    assert set(EXACT) == {curve.name for curve in KINDS.values()}


@pytest.mark.parametrize("name", EXACT)
def test_libraries_stay_within_the_assumed_error(name):
    function, exact = EXACT[name]
    x = arguments(name, torch.float64, 120)
    errors = [
        abs(mp.mpf(y) - exact(mp.mpf(z))) for z, y in zip(x[0].tolist(), function(x)[0].tolist(), strict=True)
    ]
    assert (
        torch.tensor(list(map(float, errors)), dtype=torch.float64) <= allowance_at(Apply(function), x)
    ).all()
    for dtype in torch.float16, torch.bfloat16, torch.float32:
        x, model = arguments(name, dtype, 400), Apply(function)
        truth, allowed = function(x.double()), allowance_at(model, x)
        assert ((function(x) - truth).abs() <= allowed).all()
    assert ((runtime_outputs(onnx_bytes(model), x) - truth).abs() <= allowed).all()
    assert (allowed <= 2e-6 * (1 + x.abs() + truth.abs())).all()


@pytest.mark.parametrize(
    "name",
    [
        "spelt_gelu",
        "spelt_gelu_tanh",
        "quick_gelu",
        "spelt_mish",
        "spelt_hardswish",
        "selu",
        "celu",
        "hardsigmoid",
    ],
)
def test_spellings_stay_within_the_assumed_error(name):
    model, x = CURVES[name](), arguments(name, torch.float32, 400)
    assert ((model(x) - model(x.double())).abs() <= allowance_at(model, x)).all()


@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (0, 1e-3), (30, 1), (1e3, 0.1), (1, 1e-6), (1e6, 1e4)])
def test_layer_norms_stay_within_the_assumed_error(mean, spread, tmp_path):
    x = mean + spread * torch.randn(1, 32, generator=torch.Generator().manual_seed(0))
    file = build(
        "(float[N, 32] x) => (float[N, 32] y) {y = LayerNormalization(x, s)}", s=np.ones(32, np.float32)
    )
    model = nn.LayerNorm(32)
    for source, run in (
        (model, model(x)),
        (ta.load(saved(file, tmp_path)), runtime_outputs(file.SerializeToString(), x)),
    ):
        allowed = lower(source, ta.Domain(x[0], x[0])).rounding()
        assert ((run - exactly(source, x)).abs() <= allowed).all()
        assert allowed.max() < 1e-4 * (2 + mean / (spread + 1e-3)) or mean / spread > 1e3


@pytest.mark.parametrize("mean", [0, 3, 30, 3000])
def test_a_variance_in_one_pass_is_charged_for_what_it_cancels(mean):
    x = mean + 0.1 * torch.randn(1, 32, generator=torch.Generator().manual_seed(0))
    model = seeded(lambda: JOINT["one_pass_norm"](32))
    assert ((model(x) - exactly(model, x)).abs() <= allowance_at(model, x)).all()


def exact_layer(weight, bias, values):
    return [mp.fdot(row, values) + shift for row, shift in zip(weight.tolist(), bias.tolist(), strict=True)]


def exact_network(network, values):
    for layer in network.layers:
        rows = zip(exact_layer(layer.weight, layer.bias, values), layer.kinds.tolist(), strict=True)
        values = [
            z
            if not kind
            else softplus(z)
            if KINDS[kind].name == "softplus"
            else EXACT[KINDS[kind].name][1](z)
            for z, kind in rows
        ]
    return values


def exact_norm(h):
    centred = [z - mp.fsum(h[:3]) / 3 for z in h[:3]]
    return [z / mp.sqrt(mp.fdot(centred, centred) / 3 + 1e-5) for z in centred] + h[3:]


@pytest.mark.parametrize(
    ("function", "exact", "most"),
    [
        (CURVES["spelt_gelu"](), lambda h: [z * (1 + mp.erf(z / 1.4142135381698608)) / 2 for z in h], 1e-12),
        (
            CURVES["spelt_gelu_tanh"](),
            lambda h: [gelu_tanh(z, 0.7978845834732056, 0.044715) for z in h],
            1e-7,
        ),
        (nn.Softplus(2, 3), lambda h: [z if z > 1.5 else softplus(2 * z) / 2 for z in h], 0.1),
        (lambda h: h * h.roll(1, 1) / 3, lambda h: [h[i] * h[i - 1] / 3 for i in range(4)], 1e-11),
        (lambda h: torch.cat([F.layer_norm(h[:, :3], (3,)), h[:, 3:]], 1), exact_norm, 1e-9),
        (lambda h: h + h.softmax(1), lambda h: [z + mp.exp(z) / mp.fsum(map(mp.exp, h)) for z in h], 1e-11),
    ],
)
def test_drift_covers_the_distance_in_exact_arithmetic(function, exact, most):
    model = seeded(lambda: between(function)).double()
    for parameter in model.parameters():
        parameter.data *= 1.1  # fill all 53 bits
    lowered, gaps = lower(model, BOX), []
    for x in points_of(BOX, 12).tolist():
        truth = exact_layer(
            model[2].weight, model[2].bias, exact(exact_layer(model[0].weight, model[0].bias, x))
        )
        gaps.append(
            [float(abs(a - b)) for a, b in zip(exact_network(lowered.network, x), truth, strict=True)]
        )
    gap = torch.tensor(gaps, dtype=torch.float64).amax(0)
    assert (gap <= lowered.drift).all() and (lowered.drift < most).all()
