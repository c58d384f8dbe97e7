import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.reduction.models import linear, mlp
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
    bounds, report = path_bounds(model, domain), ta.impact(model, domain, timeout=0.3)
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
