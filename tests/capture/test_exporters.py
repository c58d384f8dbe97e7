"""Files as PyTorch writes them."""

import json
import pickle
import zipfile

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.graphs import assert_loads_as_it_runs
from tests.capture.zoo import BOX, GRID, MODELS, assert_lowered_gives, mlp, points_of, seeded
from torchabstract.capture import lower

pytestmark = pytest.mark.filterwarnings("ignore")
needs_torch_2_9 = pytest.mark.skipif(
    torch.__version__ < "2.9", reason="an older torch pickles .pt2 files, and its dynamo exporter fails here"
)

PARTS = "leaky prelu relu6 clamp norm_before no_bias scalers residual slices reshapes layer_hook weight_norm"
PARTS += " conv padded_pool global_pool conv1d embedding"


class Everything(nn.Module):
    """Many layers in one model, because an export takes a second."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList(MODELS[name]() for name in PARTS.split())

    def forward(self, a, b):
        x = torch.cat([a, b], 1)
        return (sum(part(x) for part in self.parts) / 50).sigmoid()


def export(model, inputs, how, dynamic, folder):
    shapes = [{0: torch.export.Dim.AUTO}] * len(inputs) if dynamic else None
    if how == "pt2":
        torch.export.save(torch.export.export(model, inputs, dynamic_shapes=shapes), folder / "model.pt2")
        return folder / "model.pt2"
    names = [f"input{i}" for i in range(len(inputs))]
    axes = {name: {0: "batch"} for name in names} if dynamic else None
    options = {"dynamic_shapes": shapes} if how == "dynamo" else {"dynamic_axes": axes}
    torch.onnx.export(
        model, inputs, folder / "model.onnx", input_names=names, dynamo=how == "dynamo", **options
    )
    return folder / "model.onnx"


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize(
    "how", ["legacy", *(pytest.param(x, marks=needs_torch_2_9) for x in ("dynamo", "pt2"))]
)
def test_pytorch(how, dynamic, tmp_path):
    model, x = seeded(Everything).eval(), points_of(GRID, 40)
    loaded = ta.load(export(model, (x[:3, :1].clone(), x[:3, 1:].clone()), how, dynamic, tmp_path))
    with torch.no_grad():
        expected = model(x[:, :1], x[:, 1:])
    torch.testing.assert_close(loaded(x), expected)
    assert_lowered_gives(lower(loaded, GRID), x, expected)


@pytest.mark.parametrize("how", ["legacy", "dynamo"])
def test_an_input_without_a_batch_axis(how, tmp_path):
    model = assert_loads_as_it_runs(export(seeded(mlp).eval(), (torch.ones(4),), how, False, tmp_path))
    torch.testing.assert_close(model(points_of(BOX)), seeded(mlp)(points_of(BOX)))


class Forward(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.norm, self.body = nn.Linear(4, 4), nn.BatchNorm1d(4), body

    def forward(self, x):
        return self.body(self, x)


def partly_frozen(m, x):
    with torch.no_grad():
        hidden, twice = m.a(x).relu(), 2 * x
    return torch.einsum("bi,ij->bj", hidden, m.a.weight).view(-1, 2, 2).reshape_as(x) + twice


@needs_torch_2_9
@pytest.mark.parametrize("dynamic", [True, False])
def test_an_archive_with_einsum_reshape_as_and_no_grad(dynamic, tmp_path):
    model, x = seeded(lambda: Forward(partly_frozen)).eval(), points_of(BOX, 40)
    loaded = ta.load(export(model, (x[:3].clone(),), "pt2", dynamic, tmp_path))
    torch.testing.assert_close(loaded(x), model(x))
    assert_lowered_gives(lower(loaded, BOX), x, model(x).detach())


@pytest.mark.parametrize("how", ["legacy", pytest.param("pt2", marks=needs_torch_2_9)])
def test_a_dropout_that_survives_eval_is_refused(how, tmp_path):
    model = Forward(lambda m, x: nn.functional.dropout(m.a(x))).eval()
    with pytest.raises(ta.ModelError, match="dropout that is switched on"):
        ta.load(export(model, (torch.ones(2, 4),), how, False, tmp_path))


@needs_torch_2_9
@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.norm(x),
        lambda m, x: nn.functional.batch_norm(x, m.norm.running_mean, m.norm.running_var, training=True),
    ],
)
def test_an_archive_with_batch_statistics_is_refused(body, tmp_path):
    with pytest.raises(ta.ModelError, match="statistics of its batch"):
        ta.load(export(Forward(body), (torch.ones(2, 4),), "pt2", False, tmp_path))


def test_ceil_mode_pooling(tmp_path):
    model = nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), nn.Flatten())
    assert_loads_as_it_runs(export(model, (torch.ones(1, 1, 5, 5),), "legacy", True, tmp_path))


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def rewritten(path, change):
    target = path.with_name("changed.pt2")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, change(name, source.read(name)))
    return target


@needs_torch_2_9
def test_an_archive_runs_no_code(tmp_path):
    path = export(seeded(mlp), (torch.ones(2, 4),), "pt2", True, tmp_path)
    sprung = tmp_path / "sprung"
    trap = pickle.dumps(Trap(sprung))
    code = json.dumps(f"open({str(sprung)!r}, 'w') and ")[1:-1].encode()

    def unread(name, data):
        return trap if "sample_inputs" in name else data.replace(b"Symbol(", code + b"Symbol(")

    def pickled(name, data):
        return trap if "weight_" in name else data.replace(b'"use_pickle": false', b'"use_pickle": true')

    assert ta.load(rewritten(path, unread)).n_inputs == 4
    with pytest.raises(ta.ModelError, match="stored as a pickle"):
        ta.load(rewritten(path, pickled))
    with pytest.raises(ta.ModelError, match=r"layer '1' \(ReLU\) uses from_file"):
        ta.load(rewritten(path, lambda _, data: data.replace(b"aten.relu.", b"aten.from_file.")))
    torch.save(Trap(sprung), tmp_path / "model.pt")
    with pytest.raises(ta.ModelError, match="never runs a pickle"):
        ta.load(tmp_path / "model.pt")
    assert not sprung.exists()
