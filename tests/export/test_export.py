"""The exported files, as onnxruntime and Marabou read them."""

import json
import re
import time
from importlib.util import find_spec

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply
from tests.corpus import CORPUS, NAMES, needs_corpus
from tests.solvers import stubs
from tests.solvers.networks import chain, random_network
from torchabstract.capture import lower, to_module
from torchabstract.cli import main
from torchabstract.export import onnx_bytes, query_files, twin_network
from torchabstract.solvers.child import Child

needs_marabou = pytest.mark.skipif(not find_spec("maraboupy"), reason="no Marabou")
pytestmark = pytest.mark.filterwarnings("ignore:Tensorflow parser")


def run(file, x):
    return torch.from_numpy(onnxruntime.InferenceSession(file).run(None, {"x": x.numpy()})[0])


def operators(file):
    return [node.op_type for node in onnx.load_from_string(file).graph.node]


def seeded(widths, dtype=torch.float32, slopes=(0.0,)):
    return to_module(random_network(widths, torch.Generator().manual_seed(0), slopes), dtype)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.skip = seeded([3, 5, 3], slopes=(0.1,)), seeded([3, 2])

    def forward(self, x):
        x = (x - torch.tensor([1.0, 20.0, -3.0])) / torch.tensor([2.0, 5.0, 0.5])
        return self.skip(x + self.body(x))


def test_a_normalised_residual_model_becomes_one_plain_file(tmp_path):
    model, domain = Normalised(), ta.Domain([0, 10, -4], [2, 30, -2])
    x = domain.sample(7, torch.Generator().manual_seed(0)).float()
    for module, points in ((model, x), (ta.difference(model, domain, [1]), x[:, [0, 2]])):
        ta.export_onnx(module, tmp_path / "net.onnx")
        assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]
        file = (tmp_path / "net.onnx").read_bytes()
        onnx.checker.check_model(file, full_check=True)
        assert operators(file) == ["Gemm", "Relu", "Gemm"]
        for batch in (points, points[:1]):
            torch.testing.assert_close(run(file, batch), module(batch))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("head", [nn.Sigmoid(), nn.Tanh(), nn.Softmax(-1)])
def test_heads_and_slopes_survive(head, dtype):
    body = seeded([3, 6, 6, 2], dtype, slopes=(0.0, 0.2, 1.0, -1.0))
    x = torch.randn(9, 3, dtype=dtype, generator=torch.Generator().manual_seed(0))
    mixed = nn.Sequential(body, head, seeded([2, 1], dtype))
    for model in (nn.Sequential(body, head), mixed):
        torch.testing.assert_close(run(onnx_bytes(model), x), model(x))
        is_hidden = model is mixed and not isinstance(head, nn.Softmax)
        torch.testing.assert_close(run(onnx_bytes(model, logits=True), x), (model if is_hidden else body)(x))


def test_names_come_back_from_the_file(tmp_path):
    names = ["größe", 'a,"b"\n']
    ta.export_onnx(seeded([2, 3, 1]), tmp_path / "a.onnx", input_names=names)
    ta.export_onnx(ta.load(tmp_path / "a.onnx"), tmp_path / "b.onnx")
    assert list(ta.load(tmp_path / "b.onnx").input_names) == names
    with pytest.raises(ta.ArgumentError, match="2 strings"):
        onnx_bytes(seeded([2, 3, 1]), input_names=["only"])
    with pytest.raises(ta.FileError):
        ta.export_onnx(seeded([2, 3, 1]), tmp_path / "missing" / "a.onnx")


def test_a_module_without_inputs_is_a_readable_constant():
    constant = ta.difference(seeded([2, 3, 1]), ta.Domain.binary(2), None)
    torch.testing.assert_close(run(onnx_bytes(constant), torch.empty(2, 0)), constant(torch.empty(2, 0)))


@pytest.mark.parametrize("step", [None, 0.5])
def test_the_twin_computes_the_change(step):
    generator = torch.Generator().manual_seed(0)
    network = random_network([4, 5, 5, 2], generator, (0.0, 0.3))
    domain = ta.Domain([-1, -2, 0, 3], [1, 0, 2, 4], step=[None, step, None, None])
    twin = twin_network(network, domain, [1, 3])
    points = ta.Domain(twin.lower, twin.upper).sample(200, generator)
    x, other = points[:, :4], points[:, :4].clone()
    other[:, [1, 3]] = x[:, [1, 3]] - points[:, 4:] if step else points[:, 4:]
    other = other.clamp(domain.lower, domain.upper)
    assert (x - other)[:, 1].abs().max() == pytest.approx(step or 2, rel=0.1)
    torch.testing.assert_close(twin.network(points), network(x) - network(other))


def test_names_stay_comments_and_the_box_reads_back(tmp_path):
    domain = ta.Domain([1e-7, -3], [1e20, 0.1], names=["a\n(assert (<= X_0 0))", "b)"])
    files = query_files(seeded([2, 3, 2], torch.float64), domain, [1], 1e-9)
    assert len(files) == 2 + 3 * 2
    text = files["twin.fall.y1.vnnlib"].decode("ascii")
    assert text.count("(assert") == 7 and text.endswith("(assert (<= Y_1 -0.000000001))\n")
    assert not re.search(r"^;.*[()]", text, re.MULTILINE)
    (tmp_path / "q.vnnlib").write_text(text)
    box = ta.Domain.load(tmp_path / "q.vnnlib")
    assert (box.lower.tolist(), box.upper.tolist()) == ([1e-7, -3, -3], [1e20, 0.1, 0.1])
    with pytest.raises(ta.ArgumentError, match="threshold"):
        query_files(seeded([2, 3, 2]), ta.Domain.binary(2), [1], float("nan"))


@pytest.fixture(scope="module")
def verdict():
    """Marabou's answer to a query. It can hang whatever its timeout, so it gets a process of its own."""
    with Child() as child:
        yield lambda *files: child.call(stubs.marabou_on_files, *files, deadline=time.monotonic() + 60)[0]


@needs_marabou
@pytest.mark.parametrize(
    ("extra", "threshold", "twin", "difference"),
    [
        ([], 0.9, "sat", "sat"),
        ([], 1.1, "unsat", "sat"),
        ([], 2.1, "unsat", "unsat"),
        (["--step", "0.5"], 0.4, "sat", "sat"),
        (["--step", "0.5"], 0.6, "unsat", "sat"),
    ],
)
def test_marabou_decides_the_queries_of_the_command(verdict, tmp_path, extra, threshold, twin, difference):
    # |x0| + relu(x1) on [-1, 1]²: the impact of x0 is 1, and its difference network is 2 throughout.
    model = to_module(chain([([[1, 0], [-1, 0], [0, 1]], [0, 0, 0]), ([[1, 1, 1]], [0])]), torch.float32)
    ta.export_onnx(model, tmp_path / "net.onnx")
    out = tmp_path / "queries"
    options = ["--bounds", "-1", "1", "--inputs", "0", "--threshold", threshold, "--out", out, "--json", "-"]
    result = CliRunner().invoke(main, list(map(str, ["export", tmp_path / "net.onnx", *options, *extra])))
    assert result.exit_code == 0, result.output
    assert sorted(json.loads(result.stdout)["inputs"][0]["files"]) == sorted(map(str, out.iterdir()))
    assert verdict(out / "input0.difference.onnx", out / "input0.difference.vnnlib") == difference
    for direction in ("rise", "fall"):
        assert verdict(out / "input0.twin.onnx", out / f"input0.twin.{direction}.vnnlib") == twin


def test_the_command_does_not_overwrite_its_model(tmp_path):
    path = tmp_path / "input0.twin.onnx"
    ta.export_onnx(seeded([2, 3, 1]), path)
    before = path.read_bytes()
    options = ["--bounds", "0", "1", "--threshold", "1", "--out", str(tmp_path)]
    assert CliRunner().invoke(main, ["export", str(path), *options]).exit_code == 2
    assert path.read_bytes() == before


def marabou_evaluates(path, x):
    """Run the equations that Marabou's parser made of the file. Each defines its last variable."""
    from maraboupy import Marabou

    network = Marabou.read_onnx(str(path))
    values = dict(zip(network.inputVars[0].flatten().tolist(), x.tolist(), strict=True))
    relus = dict(network.reluList)
    for equation in network.equList:
        *terms, (factor, variable) = equation.addendList
        total = sum(float(weight) * values[source] for weight, source in terms if weight)
        values[variable] = (float(equation.scalar) - total) / factor
        if variable in relus:
            values[relus[variable]] = max(values[variable], 0.0)
    return [values[variable] for variable in network.outputVars[0].flatten()]


@needs_corpus
@needs_marabou
@pytest.mark.parametrize("name", NAMES)
def test_on_the_corpus_marabou_reads_the_export_as_onnxruntime_does(name, tmp_path):
    model, domain = ta.load(CORPUS / f"{name}.onnx"), ta.Domain.load(CORPUS / f"{name}.domain.json")
    x = domain.sample(16, torch.Generator().manual_seed(0)).to(lower(model).network.dtype)
    kept = x[:, [0, *range(2, len(domain))]]
    makers = ta.overapproximate, ta.underapproximate, ta.difference
    over, under, gap = (make(model, domain, [1], output=0) for make in makers)
    y = model(x)[:, :1]
    slack = 1e-4 * max(1.0, y.abs().max().item())
    assert (under(kept) - slack <= y).all() and (y <= over(kept) + slack).all()
    ta.export_onnx(gap, tmp_path / "gap.onnx")
    exported = run(tmp_path / "gap.onnx", kept)
    torch.testing.assert_close(exported, (over(kept) - under(kept)).detach(), rtol=1e-3, atol=slack)
    np.testing.assert_allclose(
        marabou_evaluates(tmp_path / "gap.onnx", kept[0]), exported[0], rtol=1e-3, atol=slack
    )


def test_a_mean_that_dwarfs_its_spread_is_not_folded():
    body, mean = seeded([2, 4, 1]), torch.tensor([1.7e9, 0.5])
    std = torch.tensor([300.0, 1.0])
    model = Apply(lambda x, body: body((x - mean) / std), body)
    x = mean + std * torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(run(onnx_bytes(model), x), model(x))
    torch.testing.assert_close(ta.trace(model)(x), model(x))
