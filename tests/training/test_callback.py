import csv
import warnings
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import torchabstract as ta
from tests.reduction.models import mlp
from tests.training.test_hooks import DOMAIN, in_mid_training, state

lightning = pytest.importorskip("lightning.pytorch")
pytestmark = pytest.mark.filterwarnings("ignore")


class Task(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net, self.steps = net, 0

    def training_step(self, x):
        self.steps += 1
        self.log("age", float(self.current_epoch))
        return self.net(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-4)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(task, *callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "max_epochs": 1}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet | options)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        trainer.fit(task, DataLoader(torch.rand(24, 5), batch_size=8))
        return state(task) | {"objects": None, "modules": [m.training for m in task.modules()]}


def test_the_callback_exports_and_leaves_training_as_it_was():
    callback = ta.training.ReduceCallback(DOMAIN, 0.05, submodule="net", directory="run")
    assert fit(Task(in_mid_training())) == fit(task := Task(in_mid_training()), callback)
    assert callback.outcome.reduction.kept == [0, 2, 4] and callback.error is None
    assert ta.check(task.net, ta.load("run/reduced.onnx"), "run/reduced.certificate.json")


@pytest.mark.parametrize(
    "options",
    [
        {"keep": ["nothing"]},
        {"output": 3},
        {"fill": {"x0": 7}},
        {"data": torch.zeros(3, 2)},
        {"submodule": "missing"},
        {"submodule": ""},
        {"budget": 1},
        {"device": "abacus"},
        {"checkpoint": "best"},
        {"checkpoint": "first"},
    ],
)
def test_the_callback_finds_mistakes_before_training(options):
    task = Task(in_mid_training())
    with pytest.raises(ta.Error):
        fit(task, ta.training.ReduceCallback(DOMAIN, **{"submodule": "net"} | options))
    assert task.steps == 0


def test_a_missed_budget_is_reported_and_fitting_survives():
    fit(Task(in_mid_training()), ta.training.ReduceCallback(DOMAIN, 0.05, submodule="net", directory="run"))
    callback = ta.training.ReduceCallback(DOMAIN, 1e-3, drop=[0], submodule="net", directory="run")
    with pytest.warns(RuntimeWarning, match="BudgetError"):
        fit(Task(in_mid_training()), callback)
    assert isinstance(callback.error, ta.BudgetError) and callback.outcome.reduction is None
    assert callback.outcome.report[0].lower > 1e-3 and not Path("run/reduced.onnx").exists()


def test_a_failed_export_keeps_the_outcome_even_if_warnings_raise(caplog):
    Path("run/impact.json").mkdir(parents=True)
    callback = ta.training.ReduceCallback(DOMAIN, 0.05, submodule="net", directory="run")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "ReduceCallback")
        fit(Task(in_mid_training()), callback)
    assert isinstance(callback.error, ta.FileError) and "No file was written" in caplog.text
    assert callback.outcome.reduction.kept == [0, 2, 4] and callback.outcome.files == ()


def test_the_best_checkpoint_is_certified_and_the_figures_are_logged():
    saver = lightning.callbacks.ModelCheckpoint(monitor="age")
    callback = ta.training.ReduceCallback(DOMAIN, 0.05, submodule="net", checkpoint="best", data=torch.eye(5))
    logger, task = lightning.loggers.CSVLogger("logs"), Task(in_mid_training())
    final = fit(task, saver, callback, max_epochs=3, enable_checkpointing=True, logger=logger)
    assert final["values"] == fit(Task(in_mid_training()), max_epochs=3)["values"]
    small = callback.outcome.reduction
    assert not ta.check(task.net, small.model, small.certificate)
    task.load_state_dict(torch.load(saver.best_model_path)["state_dict"])
    assert ta.check(task.net, small.model, small.certificate)
    *_, row = csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    assert (
        float(row["torchabstract/error"]) == small.error and float(row["torchabstract/inputs_dropped"]) == 2
    )
    assert float(row["torchabstract/observed_largest"]) == small.observed.largest <= small.error
    assert float(row["torchabstract/impact_upper/x0"]) == callback.outcome.report[0].upper


def test_the_device_that_is_checked_is_the_one_that_is_used(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "torchabstract.analysis.study.checked_device", lambda device: asked.append(device) or "cpu"
    )
    fit(Task(in_mid_training()), ta.training.ReduceCallback(DOMAIN, submodule="net"))
    assert len(asked) >= 2 and set(asked) == {"cpu"}


def test_the_outcome_comes_back_from_a_spawned_process():
    callback, task = (
        ta.training.ReduceCallback(DOMAIN, 0.05, submodule="net"),
        Task(mlp([5, 6, 1], faint=[1, 3])),
    )
    fit(task, callback, strategy="ddp_spawn", devices=1)
    small = callback.outcome.reduction
    assert (
        task.steps == 0 and {1, 3} <= set(small.fill) and ta.check(task.net, small.model, small.certificate)
    )
