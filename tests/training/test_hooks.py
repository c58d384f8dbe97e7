import contextlib
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply, exactly
from tests.reduction.models import mlp

DOMAIN = ta.Domain.binary(5)


def in_mid_training():
    model = nn.Sequential(mlp([5, 6], faint=[1, 3]), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(), mlp([6, 1]))
    model[2].eval()
    model[4][0].bias.requires_grad_(False)
    model[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    for parameter in list(model.parameters())[1:3]:
        parameter.grad = torch.ones_like(parameter)
    return model


def state(model):
    return {
        "values": {name: value.tolist() for name, value in model.state_dict().items()},
        "objects": [id(tensor) for tensor in (*model.parameters(), *model.buffers())],
        "gradients": [(p.requires_grad, p.grad is not None and p.grad.tolist()) for p in model.parameters()],
        "modules": [
            (m.training, list(m._forward_hooks), list(m._forward_pre_hooks)) for m in model.modules()
        ],
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "torch": (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_num_threads()),
    }


@pytest.fixture(scope="module")
def usual():
    return ta.training.after_training(in_mid_training(), DOMAIN, 0.05)


@pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_nothing_changes_and_the_result_is_the_same(mode, usual, tmp_path):
    model = in_mid_training()
    with mode():
        before = state(model)
        outcome = ta.training.after_training(model, DOMAIN, 0.05, directory=tmp_path / "new" / "run")
        ta.training.impact_penalty(model, DOMAIN)
        assert ta.check(model, ta.load(outcome.files[-2]), outcome.files[-1])
        with pytest.raises(ta.BudgetError):
            ta.training.after_training(model, DOMAIN, 1e-3, drop=[0])
        assert state(model) == before
    small = outcome.reduction
    assert (small.kept, small.fill, small.error) == ([0, 2, 4], usual.reduction.fill, usual.reduction.error)
    assert [entry.upper for entry in outcome.report] == [entry.upper for entry in usual.report]
    assert sorted(outcome.files) == sorted((tmp_path / "new" / "run").iterdir())
    small.model(torch.ones(1, 3)).sum().backward()  # it can be trained further


def test_a_report_alone_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = ta.training.after_training(in_mid_training(), DOMAIN)
    assert len(outcome.report) == 5 and outcome.reduction is None and not list(tmp_path.iterdir())


def test_without_lightning_only_the_callback_is_missing():
    script = "import sys, torchabstract as ta; sys.modules['lightning'] = None; ta.training.after_training; "
    script += "print('usable'); ta.training.ReduceCallback"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "usable\n" and "pip install 'torchabstract[lightning]'" in result.stderr
    assert "MissingPackageError" in result.stderr


@pytest.mark.parametrize("max_error", [None, 1e-12])
def test_an_earlier_reduced_model_is_set_aside(max_error, tmp_path):
    earlier = in_mid_training()
    ta.training.after_training(earlier, DOMAIN, 0.05, directory=tmp_path)
    outcome = ta.training.after_training(mlp([5, 4, 1], seed=3), DOMAIN, max_error, directory=tmp_path)
    kept = {tmp_path / f"previous.{ending}" for ending in ("onnx", "certificate.json", "html")}
    assert set(tmp_path.iterdir()) == {*outcome.files, *kept} and not (tmp_path / "reduced.onnx").exists()
    assert ta.check(earlier, ta.load(tmp_path / "previous.onnx"), tmp_path / "previous.certificate.json")


def test_a_failed_export_leaves_the_earlier_run_whole(tmp_path):
    ta.training.after_training(in_mid_training(), DOMAIN, 0.05, directory=tmp_path)
    (tmp_path / "reduced.certificate.json").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / "reduced.certificate.json").mkdir()
    with pytest.raises(ta.FileError):
        ta.training.after_training(mlp([5, 4, 1], seed=3), DOMAIN, 0.05, directory=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_fill_values_alone_ask_for_a_reduction():
    assert ta.training.after_training(in_mid_training(), DOMAIN, fill={"x1": 1}).reduction.fill == {1: 1}


@pytest.mark.parametrize(
    "middle", [nn.GELU(), nn.Sequential(nn.LayerNorm(4), nn.Tanh()), Apply(lambda h: h * h.flip(1).sigmoid())]
)
def test_curved_models_are_reported_and_reduced(middle, tmp_path):
    model = nn.Sequential(mlp([5, 4], faint=[1, 3]), middle, mlp([4, 1]))
    outcome = ta.training.after_training(model, DOMAIN, 0.05, directory=tmp_path, timeout=None)
    x, small = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 5), outcome.reduction
    assert {1, 3} <= set(small.fill) and (
        ta.load(outcome.files[-2])(x[:, small.kept]) - model(x)
    ).abs().max() <= small.error <= 0.05
    for i, entry in enumerate(outcome.report):
        truth = exactly(model, x).view([2] * 5).diff(dim=i).abs().max().item()
        assert truth <= entry.upper <= 1.01 * truth + outcome.report.atol
