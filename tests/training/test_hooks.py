import contextlib
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import torchabstract as ta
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


@pytest.fixture
def fit(tmp_path, monkeypatch):
    lightning = pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.steps = in_mid_training(), 0

        def training_step(self, x):
            self.steps += 1
            return self.net(x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    def fit(*callbacks):
        fit.task = Task()
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=list(callbacks), **quiet)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            trainer.fit(fit.task, DataLoader(torch.rand(24, 5), batch_size=8))
            return state(fit.task) | {"objects": None, "modules": [m.training for m in fit.task.modules()]}

    return fit


@pytest.mark.filterwarnings("ignore")
def test_the_callback_exports_and_leaves_training_as_it_was(fit):
    callback = ta.training.ReduceCallback(DOMAIN, 0.05, submodule="net", directory="run")
    assert fit() == fit(callback)
    assert callback.outcome.reduction.kept == [0, 2, 4]
    assert ta.check(fit.task.net, ta.load("run/reduced.onnx"), "run/reduced.certificate.json")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [{"keep": ["nothing"]}, {"output": 3}, {"submodule": "missing"}, {"submodule": ""}, {"budget": 1}],
)
def test_the_callback_finds_mistakes_before_training(fit, options):
    fit.task = None
    with pytest.raises(ta.Error):
        fit(ta.training.ReduceCallback(DOMAIN, **{"submodule": "net"} | options))
    assert fit.task is None or fit.task.steps == 0
