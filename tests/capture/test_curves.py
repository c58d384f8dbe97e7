"""Curves, products, norms and max pooling: as modules, as files, and back."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchabstract as ta
from tests.capture.graphs import runtime_outputs
from tests.capture.models import CURVES, JOINT, Apply, exactly, random_model
from tests.capture.soundness import violations
from tests.capture.test_exporters import export, needs_torch_2_9
from tests.capture.zoo import BOX, between, image, mlp, points_of, seeded
from tests.corpus import EVERYDAY, needs_everyday
from torchabstract.capture import lower, to_module
from torchabstract.capture.tiers import alike
from torchabstract.export import file_form, onnx_bytes, query_files

pytestmark = pytest.mark.filterwarnings("ignore")


def by_variance(h):
    return 2 * (h - h.mean(1, keepdim=True)) / (h.var(1, keepdim=True) + 1e-3).sqrt()


def as_keras(h):
    v = h - h.mean(1, keepdim=True)
    variance = (v * v).mean(1, keepdim=True) - v.mean(1, keepdim=True) ** 2
    return v * ((variance.maximum(torch.zeros(())) + 1e-3).sqrt().reciprocal() * torch.linspace(0.25, 1, 4))


def attention(h):
    tokens = h.view(-1, 2, 2)
    return ((tokens @ tokens.mT / 4).softmax(2) @ tokens).flatten(1)


def policy(h):
    action = torch.distributions.Normal(h[:, :2].tanh(), h[:, 2:].clamp(-5, 1).exp())
    return torch.cat([action.mean, torch.distributions.Categorical(logits=h).logits[:, :2]], 1)


MODELS = {name: lambda make=make: mlp(make()) for name, make in CURVES.items()}
MODELS |= {name: lambda make=make: mlp(make(4)) for name, make in JOINT.items()}
MODELS |= {
    "in_place": lambda: between(lambda h: F.silu(F.elu(h, inplace=True), inplace=True).tanh_()),
    "glu": lambda: between(lambda h: F.glu(h).repeat(1, 2)),
    "powers": lambda: between(lambda h: (h.sigmoid() + 0.5) ** -2 + (h.tanh() + 2) ** 0.3 + 2 ** h.tanh()),
    "logarithms": lambda: between(lambda h: (h * h + 1).log2() + (h.abs() + 2).log10() + h.tanh().expm1()),
    "addcmul": lambda: between(lambda h: h.addcmul(h.flip(1), h.tanh(), value=0.3).addcdiv(h, h * h + 1)),
    "as_keras": lambda: between(as_keras),
    "by_variance": lambda: between(by_variance),
    "unit_length": lambda: between(lambda h: F.normalize(h, eps=0.5)),
    "two_norms": lambda: mlp(
        nn.GroupNorm(2, 4, eps=0.1), nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4, eps=0.1)
    ),
    "post_norm": lambda: between(
        lambda h, f, a, b: b(a(h) + f(a(h)).relu()), nn.Linear(4, 4), *map(nn.RMSNorm, [4, 4], [0.1, 0.1])
    ),
    "extremes": lambda: between(lambda h: h + h.amax(1, keepdim=True) - h.min(1, keepdim=True).values),
    "max_pool2d": lambda: image(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AdaptiveMaxPool2d(2), width=8),
    "attention": lambda: between(attention),
    "policy": lambda: between(policy),
    "head_on_some": lambda: Apply(
        lambda x, net: torch.cat([net(x).softmax(1), 3 * net(x).tanh(), x], 1), mlp()
    ),
}


def kinds(network):
    return [[(run.stop - run.start, kind) for run, kind in layer.runs] for layer in network.layers]


def same(a, b):
    return len(a.layers) == len(b.layers) and all(map(alike, a.layers, b.layers))


@pytest.mark.parametrize("name", MODELS)
def test_the_network_is_the_model_and_its_allowances_hold(name):
    model, x = seeded(MODELS[name]), points_of(BOX)
    lowered = lower(model, BOX)
    torch.testing.assert_close(lowered.network(x.double()), exactly(model, x), rtol=1e-7, atol=1e-7)
    assert violations(model, BOX) == ([], True)
    assert lowered.drift.max() < 1e-6 and lowered.rounding().max() < 0.05


@pytest.mark.parametrize("name", MODELS)
def test_modules_and_files_give_the_function_and_the_network_back(name, tmp_path):
    model, x = seeded(MODELS[name]), points_of(BOX, 20)
    network, expected = lower(model, BOX).network, exactly(model, x).float()
    module = to_module(network, torch.float32)
    assert b"torchabstract" not in pickle.dumps(module)
    ta.export_onnx(module, tmp_path / "model.onnx")
    copies = ta.trace(model)(x), pickle.loads(pickle.dumps(module))(x), runtime_outputs(onnx_bytes(model), x)
    for outputs in (*copies, runtime_outputs(tmp_path / "model.onnx", x)):
        torch.testing.assert_close(outputs, expected, rtol=1e-5, atol=2e-5)
    again = lower(module, BOX, balance=False).network
    assert kinds(again) == kinds(network) and same(again, lower(module).network)
    for layer, original in zip(again.layers, network.layers, strict=True):
        torch.testing.assert_close(layer.weight, original.weight, rtol=1e-6, atol=1e-6)
    assert same(file_form(again), lower(ta.load(tmp_path / "model.onnx"), BOX, balance=False).network)


@pytest.mark.parametrize("seed", range(40))
def test_random_models(seed):
    assert violations(*random_model(seed, curves=True), seed) == ([], True)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (CURVES["spelt_gelu"](), "gelu"),
        (lambda x: 0.5 * x * (1 + (x * 0.7071).erf()), "gelu"),
        (lambda x: x * (0.5 + 0.5 * (x / 2**0.5).erf()), "gelu"),
        (CURVES["spelt_gelu_tanh"](), "gelu_tanh"),
        (lambda x: 0.5 * x * (1 + (x * 0.7978845608 * (1 + 0.044715 * x * x)).tanh()), "gelu_tanh"),
        (lambda x: x.sigmoid() * x, "silu"),
        (CURVES["quick_gelu"](), "silu"),
        (CURVES["spelt_mish"](), "mish"),
        (CURVES["spelt_hardswish"](), "hardswish"),
        (lambda x: x * (F.relu6(x + 3) / 6), "hardswish"),
        (lambda x: (0.2 * x + 0.5).clamp(0, 1) * x, "hardswish"),
        (lambda x: torch.where(2 * x > 25, x, F.softplus(2 * x) / 2), "softplus"),
        (lambda x: -x * x, "square"),
    ],
)
def test_a_spelt_out_curve_is_one_neuron(function, kind):
    model, x = seeded(lambda: between(function)), points_of(BOX)
    network = lower(model, BOX).network
    assert [len(layer.bias) for layer in network.layers] == [4, 2] and network.curves == [kind]
    torch.testing.assert_close(network(x.double()), exactly(model, x), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x + 0.01).sigmoid(),
        lambda x: x * x.flip(1).sigmoid(),
        lambda x: x * (x.sigmoid() + 1),
        lambda x: x * F.relu6(x + 2),
        lambda x: x * x.half().sigmoid(),
        lambda x: x * ((x + 1e4) - 1e4).sigmoid(),
        lambda x: x * (1 + (0.8 * x + 0.05 * x**3).tanh()),
        lambda x: x * F.softplus(2 * x).tanh(),
        lambda x: x * (x.flip(1)[:, :2].square().mean(1, keepdim=True) + 0.1).rsqrt(),
    ],
)
def test_a_near_miss_stays_a_product(function):
    model = seeded(lambda: between(function))
    lowered = lower(model, BOX)
    assert sum(tier.products for tier in lowered.tiers) >= 4 and not any(tier.norms for tier in lowered.tiers)
    assert violations(model, BOX) == ([], True)


EXPORTED = "tanh sigmoid gelu gelu_tanh silu elu selu celu softplus sharp_softplus mish hardswish hardsigmoid"
EXPORTED += " square exp log log1p sqrt rsqrt layer_norm spelt_norm gate max_pool"


class Everything(nn.Module):
    def __init__(self, *more):
        super().__init__()
        self.parts = nn.ModuleList(MODELS[name]() for name in (*EXPORTED.split(), *more))

    def forward(self, x):
        return sum(part(x) for part in self.parts)


def counts(lowered):
    curves = torch.cat([tier.layer.kinds for tier in lowered.tiers])
    return curves.bincount()[1:].tolist(), [
        sum(len(t.norms) for t in lowered.tiers),
        sum(t.products for t in lowered.tiers),
    ]


@pytest.mark.parametrize(
    "how", ["opset 14", "legacy", *(pytest.param(x, marks=needs_torch_2_9) for x in ("dynamo", "pt2"))]
)
def test_files_lower_to_the_neurons_of_their_module(how, tmp_path):
    model = seeded(lambda: Everything(*["rms_norm"] * (how in ("dynamo", "pt2")))).eval()
    x, path = points_of(BOX, 20), tmp_path / "model.onnx"
    if how == "opset 14":  # has no operator for GELU, Mish or LayerNorm
        torch.onnx.export(model, (x[:1],), path, dynamo=False, opset_version=14)
    else:
        path = export(model, (x[:1].clone(),), how, False, tmp_path)
    lowered = lower(ta.load(path), BOX)
    assert counts(lowered) == counts(lower(model, BOX))
    run = model(x) if how == "pt2" else runtime_outputs(path, x)
    allowed = lowered.rounding() + lowered.drift
    assert ((lowered.network(x.double()) - run).abs() <= allowed).all() and allowed.isfinite().all()
    torch.testing.assert_close(lowered.network(x.double()), exactly(model, x), rtol=1e-5, atol=1e-5)


def test_a_norm_is_three_layers_and_limits_the_next():
    model = seeded(lambda: mlp(nn.LayerNorm(4), nn.Linear(4, 4), nn.ReLU()))
    network = lower(model, BOX).network
    assert [len(layer.bias) for layer in network.layers] == [8, 5, 8, 4, 2]
    assert network.layers[1].limits[0, 4] == network.layers[1].bias[4] > 0
    reach = 2 * model[2].weight.double().norm(dim=1)
    torch.testing.assert_close(network.layers[3].limits, model[2].bias + torch.stack([-reach, reach]))
    huge = torch.full((4,), 1e9, dtype=torch.float64)
    assert network.intervals(-huge, huge)[-1][1].max() < 10
    beside = lower(seeded(MODELS["norm_beside"]), BOX).network
    assert beside.intervals(-huge, huge)[-1][1].max() < 10


@pytest.mark.parametrize("name", ["rms_norm", "spelt_norm", "one_pass_norm", "by_variance", "as_keras"])
def test_a_spelt_out_norm_is_one_norm(name):
    tiers = lower(seeded(MODELS[name]), BOX).tiers
    assert [(len(tier.norms), tier.products, tier.plain) for tier in tiers] == [(1, 0, 0), (0, 0, 2)]


def test_factors_are_balanced():
    model = Apply(lambda x: (1e6 * x[:, :1]) * (1e-6 * x[:, 1:2]) + F.layer_norm(1e4 * x, (4,))[:, :1])
    network, x = lower(model, BOX).network, points_of(BOX)
    torch.testing.assert_close(network.to(torch.float32)(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.log, "logarithm.*above 0"),
        (lambda x: (x - 1e-9).sqrt(), "square root.*at least 0"),
        (torch.rsqrt, "divides by a square root"),
        (lambda x: 1 / (x - 0.5), "one side of 0"),
        (lambda x: (x - 0.5) ** 1.5, "fractional power"),
        (lambda x: (1 - (3 * x - 1).abs()).sqrt(), "square root"),
    ],
)
def test_what_may_be_undefined_is_refused(function, message):
    with pytest.raises(ta.DomainError, match=f"layer '0' \\(Apply.*{message}.*narrow the domain"):
        lower(nn.Sequential(Apply(function)), ta.Domain([0.0, 0.0], [1.0, 1.0]))


def test_what_the_domain_keeps_defined_is_limited():
    mask = torch.tensor([True, False])
    model = Apply(lambda x: torch.where(mask, x.log(), x) + (x[:, :1] - 0.25).relu().sqrt() + 1 / -x[:, :1])
    domain = ta.Domain([0.125, -1.0], [4.0, 1.0])
    network = lower(model, domain).network
    assert violations(model, domain) == ([], True)
    assert network.layers[0].limits[0].max() == pytest.approx(0.125)
    # Each value can be 0, but not all at once.
    length = Apply(lambda x: torch.stack([x[:, 1] - x[:, 0], x[:, 1] + 1 - x[:, 0]], 1).square().sum(1).log())
    assert lower(length, domain).network.layers[1].limits[0].item() == pytest.approx(0.5, rel=1e-3)


def test_only_a_scaler_of_a_final_squash_is_a_head():
    x = points_of(BOX).double()
    hidden = seeded(lambda: mlp(nn.Tanh())).double()
    assert lower(hidden, BOX).network.head is None and lower(hidden, BOX, mixed_head=True).network.head
    torch.testing.assert_close(lower(hidden, BOX, logits=True).network(x), hidden(x))
    both = nn.Sequential(hidden, nn.Tanh(), Apply(lambda y: 2 * y - 1))
    network = lower(both, BOX).network
    assert network.curves == ["tanh"] and network.head.kind == "tanh" and len(network.layers) == 2
    some = Apply(
        lambda x: torch.cat([x[:, :3].softmax(1), 2 * x[:, 3:].sigmoid() + 1, hidden(x)], 1),
    )
    some.example_input_array = x[:1]
    assert lower(some, BOX).network.head is None
    torch.testing.assert_close(lower(some, BOX, logits=True).network(x), torch.cat([x, hidden(x)], 1))


def test_what_cannot_express_a_curve_a_head_or_a_region_says_so():
    model, plain = seeded(MODELS["gelu"]), seeded(mlp)
    region = ta.Domain(BOX.lower, BOX.upper, constraints=[ta.Constraint({"x0": 1, "x1": 1}, upper=1)])
    for call in ta.difference, ta.overapproximate, ta.underapproximate, lambda *args: query_files(*args, 1.0):
        with pytest.raises(ta.ModelError, match="only piecewise linear.*gelu"):
            call(model, BOX, [0])
        with pytest.raises(ta.DomainError, match="only a box"):
            call(plain, region, [0])
    with pytest.raises(ta.ArgumentError, match="final sigmoid.*logits=True"):
        query_files(nn.Sequential(plain, nn.Sigmoid()), BOX, [0], 1.0)
    assert query_files(nn.Sequential(plain, nn.Sigmoid()), BOX, [0], 1.0, logits=True) == query_files(
        plain, BOX, [0], 1.0
    )


@needs_everyday
@pytest.mark.parametrize("path", sorted(EVERYDAY.glob("*.onnx")), ids=lambda path: path.stem)
def test_everyday_networks(path):
    domain = ta.Domain.load(path.with_suffix(".domain.json"))
    lowered, x = lower(ta.load(path), domain), points_of(domain, 20)
    expected = runtime_outputs(path, x)
    assert (lowered.network(x.double()) - expected).abs().max() < 1e-5 * expected.abs().max()
    assert lowered.drift < 1e-4 * expected.std()


def test_a_product_of_very_different_sizes_passes_the_self_check():
    model = Apply(lambda x: 1e8 * x[:, :1] * (1e-8 * x[:, 1:]))
    model.example_input_array = torch.zeros(1, 2).double()
    assert lower(model).tiers[0].products == 1


@pytest.mark.parametrize("name", ["hardswish", "gelu", "gelu_tanh", "mish", "softplus", "elu", "layer_norm"])
def test_float64_files_load_again(name, tmp_path):
    model, x = seeded(MODELS[name]).double(), points_of(BOX, 20).double()
    ta.export_onnx(model, tmp_path / "model.onnx")
    torch.testing.assert_close(ta.load(tmp_path / "model.onnx")(x), model(x), rtol=0, atol=1e-12)


def test_a_clamp_keeps_a_logarithm_defined_in_a_copy_too():
    model = seeded(
        lambda: between(lambda h: (300 * h).clamp(0.25, 2).log() + (300 * h.flip(1) + 1).clamp(-9, 1).exp())
    )
    copy = ta.trace(model)
    assert violations(copy, BOX) == ([], True)
    assert lower(copy, BOX).network.intervals(BOX.lower, BOX.upper)[-1][1].max() < 10
