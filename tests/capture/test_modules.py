"""Modules as users write them."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply
from tests.capture.zoo import (
    BOX,
    GRID,
    MODELS,
    assert_lowered_gives,
    between,
    domain_of,
    mlp,
    points_of,
    seeded,
)
from torchabstract.capture import fingerprint, lower, to_module


def widths(model, domain=BOX):
    return [len(layer.bias) for layer in lower(model, domain).network.layers]


def run(model, *inputs):
    with torch.no_grad():
        return model.eval()(*inputs)


@pytest.mark.parametrize("name", MODELS)
def test_network_and_trace_give_the_eval_mode_function(name):
    model, domain = seeded(MODELS[name]).train(), domain_of(name)
    lowered, traced, x = lower(model, domain), ta.trace(model, domain), points_of(domain)
    assert_lowered_gives(lowered, x, run(model, x))
    torch.testing.assert_close(traced(x), run(model, x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["functional", "inplace", "bare_relu"])
def test_every_way_to_write_relu_gives_the_stored_weights(name):
    plain, lowered = seeded(mlp), lower(seeded(MODELS[name]), BOX)
    for layer, linear in zip(lowered.network.layers, plain[::2], strict=True):
        assert torch.equal(layer.weight, linear.weight.double())
        assert torch.equal(layer.bias, linear.bias.double())
    assert not lowered.drift.any()


def test_networks_have_no_needless_layers_or_neurons():
    assert widths(seeded(MODELS["scalers"])) == widths(seeded(MODELS["norm_after"])) == [4, 2]
    assert widths(seeded(MODELS["relu6"])) == [8, 2]
    assert widths(mlp(nn.Linear(4, 4))) == [2]
    parallel = Apply(lambda x, a, b: torch.cat([a(x), b(x)], -1).relu(), nn.Linear(4, 3), nn.Linear(4, 1))
    assert widths(nn.Sequential(parallel, nn.Linear(4, 1))) == [4, 1]
    # A skip connection is carried as its one sum, not as its four inputs.
    assert widths(Apply(lambda x, net: net(x)[:, :1] + x.sum(1, keepdim=True), mlp())) == [5, 1]


class TwoInputs(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.second, self.last = first, nn.Linear(3, 2), nn.Linear(4, 1)

    def forward(self, a, b, scale=2):
        return scale * self.last(torch.cat([self.first(a).flatten(1), self.second(b)], 1).relu())


def test_several_inputs_are_one_row():
    model, x = seeded(lambda: TwoInputs(nn.Linear(1, 2))), points_of(BOX)
    assert_lowered_gives(lower(model, BOX), x, run(model, x[:, :1], x[:, 1:]))
    torch.testing.assert_close(ta.trace(model)(x), run(model, x[:, :1], x[:, 1:]))


def test_integer_input_tensors_are_found():
    model, x = seeded(lambda: TwoInputs(nn.Embedding(4, 2))), points_of(GRID)
    assert_lowered_gives(lower(model, GRID), x, run(model, x[:, 0].long(), x[:, 1:]))
    model = seeded(lambda: nn.Sequential(nn.Embedding(4, 1), nn.Flatten(), mlp()))
    assert_lowered_gives(lower(model, GRID), x, run(model, x.long()))


def test_an_ambiguous_split_needs_an_example():
    class Sums(nn.Module):
        def forward(self, a, b):
            return a.sum(1) - b.sum(1)

    model = Sums()
    with pytest.raises(ta.ModelError, match="more than one way.*example_input_array"):
        lower(model, BOX)
    model.example_input_array = torch.zeros(1, 3), torch.zeros(1, 1)
    assert lower(model, BOX).network.layers[0].weight.tolist() == [[1, 1, 1, -1]]


def test_several_outputs_are_one_row():
    model, x = (
        seeded(lambda: Apply(lambda x, net: {"a": net(x), "b": (x[:, 0].relu(),)}, mlp())),
        points_of(BOX),
    )
    assert_lowered_gives(lower(model, BOX), x, torch.cat([run(model, x)["a"], x[:, :1].relu()], 1))


def test_a_convolution_takes_a_square_image_unless_told_otherwise():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(2, 1, 2), nn.ReLU(), nn.AdaptiveAvgPool2d((1, 2))))
    domain = ta.Domain([-1.0] * 32, [1.0] * 32)
    x = points_of(domain)
    assert_lowered_gives(lower(model, domain), x, run(model, x.view(-1, 2, 4, 4)).flatten(1))
    model.example_input_array = torch.zeros(5, 2, 2, 8)
    assert_lowered_gives(lower(model, domain), x, run(model, x.view(-1, 2, 2, 8)).flatten(1))


def test_a_row_is_not_taken_for_an_unbatched_sequence():
    model, x = seeded(lambda: Apply(lambda x, conv: conv(x).mean(1), nn.Conv1d(1, 2, 3))), points_of(BOX)
    assert_lowered_gives(lower(model, BOX), x, run(model, x[:, None]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_precisions(dtype):
    model, x = seeded(mlp).to(dtype), points_of(BOX).to(dtype)
    lowered = lower(model, ta.Domain(BOX.lower.float(), BOX.upper.float()))
    assert lowered.network.dtype == dtype
    assert ((lowered.network(x.double()) - run(model, x)).abs() <= lowered.rounding()).all()
    assert (lowered.rounding() < 100 * torch.finfo(dtype).eps).all()


def test_wrapped_and_legacy_modules():
    x, plain = points_of(BOX), seeded(MODELS["norm_before"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        old_norm = seeded(mlp)
        nn.utils.weight_norm(old_norm[0])
        scripted = torch.jit.script(plain)
    with torch.inference_mode():
        made_in_inference = seeded(mlp)
    inside_inference = Apply(torch.inference_mode()(lambda x, net: net(x)), plain)
    for model in old_norm, scripted, made_in_inference, inside_inference, torch.fx.symbolic_trace(plain):
        for _ in range(3):  # TorchScript optimises a graph after its first runs
            assert_lowered_gives(lower(model, BOX), x, run(model, x))


def test_logits_leave_the_head_off():
    x = points_of(BOX)
    for head in nn.Sigmoid(), nn.Tanh(), nn.Softmax(1), nn.LogSoftmax(1):
        model = seeded(lambda head=head: nn.Sequential(mlp(), head))
        assert_lowered_gives(lower(model, BOX, logits=True), x, run(model[0], x))
    with pytest.raises(ta.ModelError, match=r"layer '1' \(LogSoftmax\).*logits=True"):
        lower(model, BOX)


def test_a_thin_spike_from_a_hook_is_kept():
    model = seeded(mlp)
    model.register_forward_hook(lambda _, x, out: out + F.relu(1 - 2.0**20 * (x[0][:, :1] - 0.75).abs()))
    peak = torch.tensor([[0.75, 0, 0, 0]])
    assert_close = torch.testing.assert_close
    assert_close(lower(model, BOX).network(peak.double()).float(), seeded(mlp)(peak) + 1)


def test_unsupported_work_that_no_output_uses_is_ignored():
    model, seen = seeded(mlp), []
    model[1].register_forward_hook(lambda _, x, out: seen.append(out.var() * out.exp()))
    assert fingerprint(model) == fingerprint(seeded(mlp))
    assert seen


def test_a_model_without_inputs_is_a_constant():
    graph = to_module(lower(seeded(mlp)).network, torch.float32)
    graph[0].weight = nn.Parameter(torch.zeros(4, 0))
    network = lower(graph).network
    assert network.n_inputs == 0
    torch.testing.assert_close(network(torch.zeros(1, 0).double()).float(), graph(torch.zeros(1, 0)))


def test_trace_shares_nothing():
    model = seeded(mlp)
    traced = ta.trace(model)
    assert isinstance(traced, torch.fx.GraphModule)
    assert [type(module) for module in traced.children()] == [nn.Linear, nn.ReLU, nn.Linear]
    assert not {p.data_ptr() for p in traced.parameters()} & {p.data_ptr() for p in model.parameters()}
    assert not set(traced.modules()) & set(model.modules())


def test_fingerprint_follows_the_function():
    same = {fingerprint(seeded(MODELS[name]).train(name == "plain")) for name in ("plain", "functional")}
    assert len(same) == 1
    nudged = seeded(mlp)
    nudged[2].bias.data[0] += 1e-6
    others = [nudged, seeded(mlp).double(), *(seeded(MODELS[n]) for n in ("root_hook", "abs", "leaky"))]
    others += [seeded(lambda f=f: between(f)) for f in (F.gelu, F.silu, F.elu, F.selu, torch.tanh, torch.sin)]
    assert len(same | {fingerprint(model) for model in others}) == 1 + len(others)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_frozen_script():
    model, x = seeded(lambda: mlp(nn.BatchNorm1d(4), nn.ReLU())).eval(), points_of(BOX)
    frozen = torch.jit.freeze(torch.jit.script(model))
    assert_lowered_gives(lower(frozen, BOX), x, model(x).detach())
    assert not hasattr(frozen, "training")


def test_a_large_embedding():
    model = seeded(lambda: nn.Sequential(nn.Embedding(6000, 8), nn.Flatten(), nn.Linear(8, 1)))
    lowered = lower(model, ta.Domain([0], [5999], integer=[True]))
    rows = torch.arange(0, 6000, 7)[:, None]
    gap = (lowered.network(rows.double()) - run(model.double(), rows)).abs().max()
    assert gap <= lowered.drift < 1e-5 and lowered.indices == [0]


def test_indices_are_the_inputs_that_reach_a_table():
    assert lower(seeded(MODELS["fields"]), GRID).indices == [0, 1]
    assert lower(seeded(mlp), GRID).indices == []
