"""What cannot be analysed is refused by name, and nothing is changed on the way."""

import contextlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply
from tests.capture.zoo import BOX, GRID, MODELS, between, mlp, seeded
from torchabstract.capture import fingerprint, limits, lower
from torchabstract.capture.operands import numbers
from torchabstract.export import query_files


def swallowed(h):
    try:
        return h * 2 if h[0, 0] > 1e9 else h
    except Exception:
        return h


def remembering(h, last):
    out = h + last
    last.copy_(h[0])
    return out


REFUSED = {
    r"layer '1' \(Hardshrink\) uses hardshrink.*replace it": lambda: mlp(nn.Hardshrink()),
    r"layer '1.0' \(Threshold\)": lambda: mlp(nn.Sequential(nn.Threshold(0.1, 2))),
    r"layer '1' \(Apply, line \d+ of test_refusals.py\) uses sin": lambda: between(lambda h: h.sin()),
    r"the model \(Apply, line \d+ of test_refusals.py\) uses cos": lambda: Apply(lambda x: x.cos()),
    r"uses erf outside a GELU": lambda: between(lambda h: h * (0.9 + h.erf())),
    r"second result of max": lambda: between(lambda h: h + h.max(1, keepdim=True).indices),
    r"eps is not positive": lambda: mlp(nn.LayerNorm(4, eps=0)),
    r"alpha is not positive": lambda: mlp(nn.CELU(-1.0)),
    r"compares values": lambda: between(lambda h: torch.where(h > 1e9, 0, h)),
    r"uses view|reinterprets": lambda: between(lambda h: h.view(torch.int32).float()),
    r"into Python \(bool\)": lambda: between(lambda h: h * 2 if h[0, 0] > 1e9 else h),
    r"layer '1' \(Apply, line \d+ of test_refusals.py\) reads values": lambda: between(swallowed),
    r"into Python \(item\)": lambda: between(lambda h: h + (h[0, 0].item() > 1e9)),
    r"into Python \(tolist\)": lambda: between(lambda h: h + (h.tolist()[0][0] > 1e9)),
    r"into Python \(numpy\)": lambda: between(lambda h: h + float(h.numpy().max() > 1e9)),
    r"into Python \(tensor of a list\)": lambda: between(lambda h: h + (torch.tensor([h[0, 0]]) > 1e9)),
    r"into Python \(equal\)": lambda: between(lambda h: h + torch.equal(h, h * 0)),
    r"picks elements by the input": lambda: between(lambda h: h + len(h[h > 1e9])),
    r"random.*training=self.training": lambda: between(lambda h: F.dropout(h, 1e-9)),
    r"layer '1' \(BatchNorm1d\)": lambda: mlp(nn.BatchNorm1d(4, track_running_stats=False)),
    r"depend on that row alone": lambda: between(lambda h: h - h.mean(0)),
    r"no state": lambda: between(remembering, torch.zeros(4)),
    r"changes its own weights": lambda: between(lambda h, layer: h + layer.bias.add_(1), nn.Linear(4, 4)),
    r"divides by zero.*std": lambda: between(lambda h, std: h / std, torch.tensor([1.0, 0, 1, 1])),
    r"has no values yet": lambda: mlp(nn.LazyLinear(4)),
    r"returns NoneType": lambda: Apply(lambda x: None),
}


def state_of(model):
    tensors = [*model.parameters(), *model.buffers()]
    return (
        [(id(t), t._version, t.requires_grad, id(t.grad)) for t in tensors if not nn.parameter.is_lazy(t)],
        [
            (m.training, {k: id(v) for k, v in vars(m).items()}, dict(m._forward_hooks))
            for m in model.modules()
        ],
        torch.get_rng_state().tolist(),
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")),
    )


@pytest.mark.parametrize("message", REFUSED)
def test_refused_by_name_and_left_alone(message):
    model = seeded(REFUSED[message]).train()
    before = state_of(model)
    with pytest.raises(ta.ModelError, match=message):
        lower(model, BOX)
    assert state_of(model) == before


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize(("index", "name"), [(0, "weight"), (1, "running_mean"), (4, "bias")])
def test_non_finite_weights_name_their_layer(index, name, value):
    model = seeded(MODELS["norm_before"])
    getattr(model[index], name).data.view(-1)[1] = value
    with pytest.raises(ta.ModelError, match=f"layer '{index}'.*not finite"):
        lower(model, BOX)


class Listing(nn.Module):
    def forward(self, x):
        values: list[list[float]] = x.tolist()
        return x * 2 if values[0][0] > 1e9 else x


class Branching(nn.Module):
    def forward(self, x):
        return x * 2 if bool(x[0, 0] > 1e9) else x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [Listing, Branching])
def test_scripted_control_flow_is_refused(kind):
    with pytest.raises(ta.ModelError, match="into Python"):
        lower(torch.jit.script(kind()), BOX)


def test_wrong_arguments():
    with pytest.raises(ta.DomainError, match="the domain has 3 inputs but the model takes 4"):
        lower(mlp(), ta.Domain.binary(3))
    with pytest.raises(ta.ModelError, match="is a str.*ta.load"):
        lower("net.onnx", BOX)
    with pytest.raises(ta.ArgumentError, match="domain"):
        lower(mlp()).rounding()
    model = mlp()
    model.input_names = ("a", "b", "c", "d")
    with pytest.raises(ta.DomainError, match="'b' is input 0 of the domain but input 1 of the model"):
        lower(model, BOX.replace(names=["b", "a", "c", "d"]))


@pytest.mark.parametrize(
    "change", [{"integer": [False] * 4}, {"upper": [5, 2, 1, 3]}, {"lower": [-1, 0, 0, 0]}]
)
def test_an_embedding_needs_indices_that_it_has(change):
    with pytest.raises(ta.DomainError, match="input 'x0' may be something else|Embedding.*IndexError"):
        lower(seeded(MODELS["embedding"]), GRID.replace(**change))


def test_truncation_is_not_taken_for_the_identity():
    with pytest.raises(ta.DomainError, match="whole numbers"):
        lower(Apply(lambda x: (x * 0.1 * 10).long().float()), GRID)
    with pytest.raises(ta.ModelError, match="give a domain"):
        ta.trace(nn.Sequential(Apply(lambda x: x.long().float()), mlp()))


@pytest.mark.parametrize("name", ["norm_before", "pruned", "root_hook"])
def test_a_model_in_training_is_left_alone_in_any_mode(name):
    model = seeded(MODELS[name]).train()
    model[0].eval()
    model(torch.ones(2, 4)).sum().backward()
    results = []
    for mode in contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"):
        with mode():
            before = state_of(model)
            lowered = lower(model, BOX)
            results.append((lowered.rounding().tolist(), fingerprint(model), fingerprint(ta.trace(model))))
            assert state_of(model) == before
    assert results == results[:1] * 4


def test_a_counter_and_an_input_written_in_place_are_put_back():
    model = Apply(lambda x, calls: (calls.add_(1), x.relu_())[1], torch.zeros(()))
    domain = ta.Domain(torch.full((2,), -1.0).double(), [1.0, 1.0])
    lower(model.double(), domain)
    assert model.part0 == 0
    assert domain.lower.tolist() == [-1, -1]


def test_limits(monkeypatch):
    with pytest.raises(ta.ModelError, match="more than 30,000,000 elements"):
        lower(Apply(lambda x: x.repeat(10**6, 10**6)), BOX)
    monkeypatch.setattr(limits, "WEIGHTS", 29)
    with pytest.raises(ta.ModelError, match="more than 29 weights"):
        lower(mlp(), BOX)


def test_lowering_imports_nothing_heavy():
    script = (
        "import sys, torch, torchabstract as ta; ta.trace(torch.nn.Linear(2, 1));"
        "print({'torch._dynamo', 'sympy', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_names_in_another_case_and_order_are_not_paired_by_position():
    model = nn.Linear(2, 1)
    model.input_names = ("Income", "Age")
    with pytest.raises(ta.DomainError, match="'age' is input 0 of the domain but input 1 of the model"):
        lower(model, ta.Domain([0, 0], [100, 1e7], names=["age", "income"]))
    assert lower(model, ta.Domain([0, 0], [1e7, 100], names=["income", "age"])).network.n_inputs == 2


def test_weights_are_moved_before_they_are_converted():
    """From Apple's MPS, a copy that does both writes nothing."""

    class Elsewhere(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func.__name__ == "cpu":
                return args[0].as_subclass(torch.Tensor)
            assert func.__name__ not in ("to", "double", "copy_")
            return super().__torch_function__(func, types, args, kwargs)

    assert numbers(torch.tensor([0.5, 2.0]).as_subclass(Elsewhere)).tolist() == [0.5, 2.0]


def test_what_would_take_a_square_of_the_width_is_refused():
    wide, domain = nn.Linear(1, 100_000), ta.Domain([0.0], [1.0])
    assert lower(wide, domain).rounding().max() < 1e-6
    with pytest.raises(ta.ModelError, match="30,000,000 weights"):
        lower(nn.Sequential(wide, nn.Sigmoid()), domain)
    for call in ta.difference, ta.overapproximate, lambda *args: query_files(*args, 1.0):
        with pytest.raises(ta.ModelError, match="at most 4,000.*outputs.*100,000"):
            call(wide, domain, [0])
