import json
import random

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

import torchabstract as ta
from tests.capture.graphs import build, saved
from tests.testers.nets import cube, outputs, random_net
from torchabstract import testers
from torchabstract.cli import main
from torchabstract.testers import families
from torchabstract.testers.sources import as_weights


class Custom(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, _, self.b = random_net([6, 6, 1], 0, bias=True)
        self.body = body

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.b(functional.dropout(functional.relu(m.a(x)), 0.5, m.training)),
        lambda m, x: m.b(m.a(m.a(x).relu_()).relu()).squeeze(-1),
        lambda m, x: m.b(functional.linear(x, m.a.weight)),
        lambda m, x: m.b(m.a(x.view(x.size(0), -1)).relu()).view(-1),
        lambda m, x: m.b((x.reshape(-1, 6) @ m.a.weight.T + m.a.bias).relu()),
        torch.inference_mode()(lambda m, x: m.b(m.a(x).relu())),
    ],
)
def test_a_custom_forward_is_read_in_place(body):
    model = Custom(body)
    weights = as_weights(model)
    assert model.training and weights.matrices[0].data_ptr() == model.a.weight.data_ptr()
    assert torch.equal(
        outputs(weights.to_module(), cube(6)).flatten(), outputs(model.eval(), cube(6)).flatten()
    )


def hooked(hook):
    model = random_net([6, 6, 1], 0)
    model[0].register_forward_hook(lambda module, args, out: hook(out))
    return model


def pruned():
    model = random_net([6, 6, 1], 0)
    prune.l1_unstructured(model[0], "weight", 0.5)
    return model


class Merging(nn.Sequential):
    def train(self, mode=True):
        self[0].weight.data += 1 if mode else -1
        return super().train(mode)


@pytest.mark.parametrize(
    "make",
    [
        lambda: hooked(lambda out: out + 1),
        pruned,
        lambda: Merging(*random_net([6, 6, 1], 0)),
        lambda: torch.jit.trace(random_net([6, 6, 1], 0, bias=True), torch.ones(1, 6)),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_hooks_scripts_and_eval_count_as_they_act(make):
    model, x = make(), cube(6).float()
    torch.testing.assert_close(as_weights(model).to_module()(x), model.eval()(x))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.Linear(3, 1)), r"layer '1' \(GELU\) uses gelu"),
        (nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()), "Sigmoid.*logit"),
        (Custom(lambda m, x: m.b(x + m.a(x))), "branches"),
        (Custom(lambda m, x: m.b(m.a(x).tanh())), "tanh"),
        (Custom(lambda m, x: m.b(functional.dropout(x))), "dropout"),
        (Custom(lambda m, x: m.b(x) if x.tolist() else x), "reads values that depend on the input"),
        (Custom(lambda m, x: m.b(m.a(x).view(-1, 2, 3).mT.flatten(1))), "rearranges"),
        (Custom(lambda m, x: m.b(m.a(x) + 1)), "uses add"),
        (Custom(lambda m, x: m.b(m.a(x).long().float())), "uses to_copy"),
        (Custom(lambda m, x: m.b.bias), "does not depend on its input"),
        (hooked(torch.sin), r"layer '0' \(Linear.* uses sin"),
        (nn.Linear(3, 1, device="meta"), "no values"),
        (nn.Linear(3, 5), "5 outputs"),
        ([torch.ones(3, 4), torch.ones(4)], "takes 4 inputs"),
        ([torch.full((3, 4), torch.nan), torch.ones(3)], "not finite"),
        (
            [testers.Lazy((3, 4), lambda r, c: torch.ones(len(r), len(c)), 0.5), torch.ones(3)],
            "declared bound",
        ),
        ([testers.Lazy((3, 4), lambda r, c: torch.ones(2, 2), 1), torch.ones(3)], "shape"),
        (lambda x: x, "function"),
    ],
)
def test_models_out_of_scope_are_refused_by_name(model, cause):
    with pytest.raises(ta.ModelError, match=cause):
        testers.check_zero(model)


@pytest.mark.parametrize(("operator", "name"), [("Gelu(h)", "gelu"), ("Mul(h, h)", "a product")])
def test_a_files_curves_are_refused_by_name(operator, name, tmp_path):
    text = f"(float[N, 4] x) => (float[N, 1] y) {{h = MatMul(x, w) a = {operator} y = MatMul(a, v)}}"
    with pytest.raises(ta.ModelError, match=name):
        testers.check_zero(saved(build(text, 20, w=(4, 4), v=(4, 1)), tmp_path))


@pytest.fixture
def files(tmp_path):
    model = families.needle(100, 80).to_module()
    np.save(tmp_path / "A.npy", np.asfortranarray(model[0].weight.detach().numpy().astype(">f4")))
    np.save(tmp_path / "w.npy", model[2].weight.detach()[0].numpy())
    save_file(model.state_dict(), tmp_path / "net.safetensors")
    ta.export_onnx(model, tmp_path / "net.onnx")
    return model, tmp_path


@pytest.mark.parametrize("names", [["A.npy", "w.npy"], ["net.safetensors"], ["net.onnx"]])
def test_the_command_reads_every_format(files, names):
    model, folder = files
    arguments = ["test", *(str(folder / name) for name in names), "--device", "cpu", "--property"]
    run = CliRunner().invoke(main, [*arguments, "zero", "--json", "-"])
    result = json.loads(run.stdout)
    assert (run.exit_code, result["verdict"]) == (1, "REJECT")
    assert ("with a ReLU between" in result["claim"]) == (names != ["net.onnx"])
    assert result["witness"] == testers.check_zero(model).witness.tolist()
    run = CliRunner().invoke(main, [*arguments, "0", "--method", "vanilla", "--samples", "1"])
    assert run.exit_code == 0 and "no bound" in run.stdout
    assert CliRunner().invoke(main, [*arguments, "zero", "--eps", "2"]).exit_code == 2


def test_a_files_layers_are_ordered_by_number_or_shape_and_never_by_guess(tmp_path):
    def widths(**shapes):
        save_file(
            {f"{name}.weight": torch.ones(shape) for name, shape in shapes.items()},
            tmp_path / "m.safetensors",
        )
        return testers.open_weights(tmp_path / "m.safetensors").widths

    assert widths(fc2=(3, 5), fc10=(5, 3)) == (5, 3, 5)
    assert widths(out=(1, 4), hidden=(4, 4), stem=(4, 9)) == (9, 4, 4, 1)
    with pytest.raises(ta.ModelError, match="order"):
        widths(out=(1, 4), hidden=(4, 4), stem=(4, 4))
    with pytest.raises(ta.ModelError, match="fc2.weight"):
        widths(fc1=(4, 4), fc2=(4,))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("names", [["A.npy", "w.npy"], ["net.safetensors"]])
def test_damaged_files_give_our_errors(files, names):
    paths = [files[1] / name for name in names]
    whole, rng, refused = paths[0].read_bytes(), random.Random(0), 0
    for index in range(300):
        data = bytearray(whole[: rng.randrange(200)] if index % 10 == 0 else whole)
        for _ in range(min(len(data), rng.randint(1, 3))):
            data[rng.randrange(min(len(data), 150))] = rng.choice(b"0123456789-(),[]{}'\"OUfbi\0\xff")
        damaged = paths[0].with_stem(f"damaged{index}")
        damaged.write_bytes(data)
        try:
            testers.check_zero(testers.open_weights(damaged, *paths[1:]), inputs=2)
        except ta.Error:
            refused += 1
    assert refused > 200
