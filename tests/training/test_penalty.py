import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply
from tests.reduction.models import linear, mlp
from tests.search.oracles import after_rounds
from torchabstract.training.penalty import path_bounds


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.last = mlp([4, 6, 4], activation=nn.LeakyReLU), mlp([4, 2], seed=1)
        self.register_buffer("std", torch.tensor([0.5, -2.0, 1.0, 3.0]))

    def forward(self, x):
        h = (x - 7) / self.std
        h = h - self.inner(h)
        h *= -1.5
        return 3 - self.last(torch.relu(h))


def normalised():
    norm = nn.BatchNorm1d(5)
    norm.weight.data, norm.running_var = torch.tensor([-2.0, 1, 3, -1, 0.5]), torch.full((5,), 0.01)
    return nn.Sequential(mlp([4, 5]), norm, nn.ReLU(inplace=True), nn.Dropout(), mlp([5, 1]))


@pytest.mark.parametrize("build", [lambda: mlp([4, 6, 5, 2]), Residual, normalised])
def test_the_terms_bound_the_impact(build):
    model, domain = build(), ta.Domain([0, -3, 5, 7], [1, 3, 9, 7])
    bounds, report = path_bounds(model, domain), ta.impact(model, domain, progress=after_rounds(20))
    assert all(entry.lower <= bound * 1.0001 for entry, bound in zip(report, bounds.tolist(), strict=True))
    assert bounds[3] == 0 and 0 < ta.training.impact_penalty(model, domain) <= bounds.sum()


def test_the_bound_is_the_product_of_the_sizes_of_the_weights():
    model, domain = normalised(), ta.Domain([0] * 4, [1, 2, 3, 4])
    first, norm, last = model[0][0].weight, model[1], model[4][0].weight
    scale = norm.weight.abs() / (norm.running_var + norm.eps).sqrt()
    expected = ((last.abs() * scale) @ first.abs())[0] * torch.tensor([1, 2, 3, 4])
    torch.testing.assert_close(path_bounds(model, domain), expected)


def test_a_loaded_file_has_the_same_penalty(tmp_path):
    model, domain = mlp([4, 6, 5, 2]), ta.Domain.binary(4)
    ta.export_onnx(model, tmp_path / "net.onnx")
    torch.testing.assert_close(
        path_bounds(ta.load(tmp_path / "net.onnx"), domain), path_bounds(model, domain)
    )


def test_only_the_weights_that_read_the_chosen_inputs_are_pulled_to_zero():
    model = mlp([4, 6, 5, 2])
    domain = ta.Domain([0] * 4, [1] * 4, one_hot={"kind": [2, 3]})
    ta.training.impact_penalty(model, domain, inputs=[0, "kind"]).backward()
    expected = model[0].weight.sign() * torch.tensor([1, 0, 1, 1])
    assert torch.equal(model[0].weight.grad.sign(), expected)
    assert [name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()] == [
        "0.weight"
    ]


def test_a_model_of_zeros_has_finite_gradients():
    model = linear([0.0, 0.0])
    (penalty := ta.training.impact_penalty(model, ta.Domain.binary(2))).backward()
    assert penalty == 0 and model.weight.grad.isfinite().all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_value_is_the_same_in_every_mode(mode):
    model, domain = normalised(), ta.Domain.binary(4)
    expected = ta.training.impact_penalty(model, domain)
    with mode():
        penalty = ta.training.impact_penalty(model, domain)
        assert penalty == expected and penalty.requires_grad == torch.is_grad_enabled()


def test_a_domain_of_another_size_is_refused():
    with pytest.raises(ta.ModelError, match=r"\(batch, 3\)"):
        ta.training.impact_penalty(mlp([4, 1]), ta.Domain.binary(3))


class Tabular(nn.Module):
    """Columns 0 and 1 are categories that share one table, and column 2 is real."""

    def __init__(self, look_up):
        super().__init__()
        self.table, self.net, self.look_up = nn.Embedding(7, 2), mlp([5, 8, 1]), look_up

    def forward(self, x):
        codes = x[:, :2].long() + torch.tensor([0, 3])
        return self.net(torch.cat([self.look_up(self.table, codes).flatten(1), x[:, 2:]], 1))


@pytest.mark.parametrize(
    "look_up", [lambda table, codes: table(codes), lambda table, codes: table.weight[codes]]
)
def test_an_embedding_is_pulled_together_for_the_chosen_input(look_up):
    torch.manual_seed(0)
    model, domain = Tabular(look_up), ta.Domain([0, 0, 0], [2, 3, 1], integer=[True, True, False])
    bounds, report = path_bounds(model, domain), ta.impact(model, domain, timeout=None)
    assert all(0 < entry.lower <= bound for entry, bound in zip(report, bounds, strict=True))
    ta.training.impact_penalty(model, domain, inputs=[1]).backward()
    rows, gradient = model.table.weight[3:], model.table.weight.grad
    assert not gradient[:3].any() and torch.equal(gradient[3:].sign(), (rows - rows.mean(0)).sign())


def test_a_model_that_takes_integers():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Flatten(), mlp([6, 4, 1]))
    ta.training.impact_penalty(model, ta.Domain([0, 0], [4, 4], integer=True)).backward()
    assert model[0].weight.grad.all()


def gated(x, first, gate):
    return (first(x) * gate(x).relu()).sum(1, keepdim=True)


def spelled_out_norm(h):
    h = h - h.mean(-1, keepdim=True)
    return h / (h.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()


def written_in_place(h):
    out = torch.zeros(len(h), 8)
    out[:, :4], out[:, 4:] = h[:, 4:].tanh(), h[:, :4].exp()
    return out.mul_(2)


MIDDLES = {
    "gelu": nn.GELU,
    "silu": lambda: nn.SiLU(inplace=True),
    "elu": nn.ELU,
    "layer norm": lambda: nn.Sequential(nn.LayerNorm(8), nn.Tanh()),
    "rms norm": lambda: nn.RMSNorm(8),
    "spelled out": lambda: Apply(spelled_out_norm),
    "gate": lambda: Apply(lambda h, gate: h * gate(h).sigmoid(), nn.Linear(8, 8)),
    "glu": lambda: nn.Sequential(nn.GLU(), nn.Linear(4, 8)),
    "pool": lambda: nn.Sequential(nn.Unflatten(1, (1, 8)), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(4, 8)),
    "in place": lambda: Apply(written_in_place),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_training_takes_away_an_input_that_is_not_needed(name):
    torch.manual_seed(0)
    model, domain = (
        nn.Sequential(nn.Linear(3, 8), MIDDLES[name](), nn.Linear(8, 1)),
        ta.Domain([-1] * 3, [1] * 3),
    )
    x = 2 * torch.rand(64, 3) - 1
    x[:, 2] = 0  # so the data cannot teach the model to ignore it
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 80)
    for _ in range(80):
        fit = (model(x) - x[:, :1] + x[:, 1:2]).square().mean()
        optimizer.zero_grad()
        (fit + 0.1 * ta.training.impact_penalty(model, domain)).backward()
        optimizer.step()
        schedule.step()
    assert fit < 0.1 and (model(x + torch.tensor([0, 0, 1])) - model(x)).abs().max() < 0.02


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Linear(3, 2), nn.LayerNorm(2), nn.Linear(2, 1)),
        lambda: Apply(gated, nn.Linear(3, 4), nn.Linear(3, 4)),
    ],
)
def test_every_input_has_a_gradient(build):
    torch.manual_seed(0)
    model, domain = build(), ta.Domain([-1] * 3, [1] * 3)
    assert (path_bounds(model, domain) > 0.01).all()
    ta.training.impact_penalty(model, domain).backward()
    assert (next(model.parameters()).grad.abs().sum(0) > 1e-5).all()


def test_shrinking_the_weights_before_a_norm_gains_nothing():
    torch.manual_seed(0)
    model, domain = (
        nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Linear(8, 1)),
        ta.Domain([-1] * 3, [1] * 3),
    )
    path_bounds(model, domain).sum().backward()
    along = torch.cat([(p * p.grad).flatten() for p in model[0].parameters()])
    assert along.sum().abs() < 1e-3 * along.abs().sum()


def test_an_input_with_no_slope_is_refused():
    model = Apply(lambda x, net: net(torch.cat([x[:, :1], (x[:, 1:] > 0.5).float()], 1)), nn.Linear(2, 1))
    with pytest.raises(ta.ModelError, match="no gradient for 'x1'"):
        ta.training.impact_penalty(model, ta.Domain([0, 0], [1, 1]))


def test_a_model_that_takes_one_row_at_a_time():
    net, domain = mlp([4, 6, 1]), ta.Domain.binary(4)
    single = Apply(lambda x, net: net(x.view(1, 4)), net)
    torch.testing.assert_close(path_bounds(single, domain), path_bounds(net, domain))
