"""`after_training` as a Lightning callback."""

import copy
import inspect
import logging
import os
import pickle
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import nn

from ..analysis.study import Study, start_clock
from ..arguments import amount, checked_device
from ..domain import Domain, checked_domain
from ..errors import ArgumentError, Error, FileError
from ..optional import require
from ..reduction.api import units_to_drop
from ..reduction.fills import Fills
from ..reduction.observed import Sample
from .hook import Outcome, after_training, exported, made

if TYPE_CHECKING:
    from lightning.pytorch import Callback, LightningModule, Trainer
else:
    Callback = require("lightning.pytorch", extra="lightning").Callback

_LOGGED_INPUTS = 100
_STUDY_OPTIONS = ("domain", "output", "timeout", "method", "logits", "device")


class ReduceCallback(Callback):
    """Calls `after_training` when fitting ends, on the first process only, and keeps the result in `outcome`.

    `submodule` names the part of the LightningModule to analyse, if its own forward is not the model. With
    `checkpoint="best"` it analyses the weights of the trainer's best checkpoint. The other options are those
    of `after_training`, with the CPU as the default device. A mistake in them raises when fitting starts.
    A failure at the end never raises out of `fit`: it gives a warning, and is kept in `error`.

    >>> Trainer(callbacks=[ReduceCallback(domain, max_error=0.5, directory="run")])
    """

    def __init__(
        self,
        domain: Domain,
        max_error: float | None = None,
        *,
        submodule: str = "",
        checkpoint: Literal["last", "best"] = "last",
        **options: Any,
    ) -> None:
        try:
            bound = inspect.signature(after_training).bind(None, domain, max_error, **options)
        except TypeError as error:
            raise ArgumentError(f"ReduceCallback {error}; it takes the options of after_training") from error
        if checkpoint not in ("last", "best"):
            raise ArgumentError(f"checkpoint is {checkpoint!r}; give 'last' or 'best'")
        bound.apply_defaults()
        self.options = {name: value for name, value in bound.arguments.items() if name != "model"}
        # Lightning moves the module between the start and the end, so the default cannot be the module's.
        if self.options["device"] is None:
            self.options["device"] = "cpu"
        self.directory = self.options.pop("directory")
        self.submodule, self.checkpoint = submodule, checkpoint
        self._result = _Handover()

    @property
    def outcome(self) -> Outcome | None:
        """None until fitting has ended, or if not even the report could be made."""
        return self._result.get()[0]

    @property
    def error(self) -> Exception | None:
        """What went wrong when fitting ended, if anything did."""
        return self._result.get()[1]

    def _model(self, module: nn.Module) -> nn.Module:
        try:
            return module.get_submodule(self.submodule)
        except AttributeError as error:
            raise ArgumentError(f"submodule is {self.submodule!r}, but {error}") from error

    def on_fit_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        given, model = self.options, self._model(pl_module)
        budget = None if given["max_error"] is None else amount("max_error", given["max_error"])
        checked_device(given["device"])
        filled: Collection[int] = ()
        # Lazy layers get their weights from the first batch.
        if not any(map(nn.parameter.is_lazy, model.parameters())):
            study = Study(model, **{key: given[key] for key in _STUDY_OPTIONS})
            filled = Fills(study.domain, study.network.dtype, study.lowered.indices, given["fill"]).given
            if given["data"] is not None:
                Sample(study, given["data"])
        units_to_drop(checked_domain(given["domain"]), given["keep"], given["drop"], budget, filled)
        if self.checkpoint == "best" and not getattr(trainer.checkpoint_callback, "save_top_k", 0):
            raise ArgumentError("checkpoint='best' needs a ModelCheckpoint(monitor=...) among the callbacks")
        if trainer.is_global_zero:
            self._result.put(None, None)
            if self.directory is not None:
                made(self.directory)

    def on_fit_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        if not trainer.is_global_zero:
            return
        outcome: Outcome | None = None
        failure: Exception | None = None
        try:
            with _best_weights(trainer, pl_module) if self.checkpoint == "best" else nullcontext():
                outcome, failure = self._analyse(self._model(pl_module))
            if self.directory is not None:
                outcome = exported(outcome, made(self.directory))
            for logger in trainer.loggers:
                logger.log_metrics(_figures(outcome), step=trainer.global_step)
        except Exception as error:  # hours of training are not saved yet
            failure = error
        self._result.put(outcome, failure)
        if failure is not None:
            _report(failure, outcome)

    def _analyse(self, model: nn.Module) -> tuple[Outcome, Error | None]:
        """A reduction that fails still leaves the report, which shows why."""
        budget = start_clock(self.options["timeout"])
        try:
            return after_training(model, **self.options), None
        except Error as error:
            options = {key: self.options[key] for key in _STUDY_OPTIONS}
            options["timeout"] = budget.remaining()
            return after_training(model, **options), error


class _Handover:
    """A result that gets back to the process that made the callback, when a copy runs in a spawned one."""

    def __init__(self) -> None:
        self.home, self.file = os.getpid(), Path(tempfile.mkdtemp(prefix="torchabstract-"), "result")
        weakref.finalize(self, shutil.rmtree, self.file.parent, ignore_errors=True)
        self.result: tuple[Outcome | None, Exception | None] = None, None

    def put(self, outcome: Outcome | None, error: Exception | None) -> None:
        self.result = outcome, error
        if os.getpid() == self.home:
            self.file.unlink(missing_ok=True)
        elif self.file.parent.is_dir():
            plain = error if error is None or isinstance(error, Error) else RuntimeError(repr(error))
            try:
                self.file.write_bytes(pickle.dumps((outcome, plain)))
            except OSError as failure:
                _report(failure, None)

    def get(self) -> tuple[Outcome | None, Exception | None]:
        if os.getpid() == self.home and self.file.exists():
            self.put(*pickle.loads(self.file.read_bytes()))  # only this user can write to its folder
        return self.result


@contextmanager
def _best_weights(trainer: "Trainer", module: nn.Module) -> Iterator[None]:
    import fsspec  # which Lightning writes checkpoints with

    if not (path := getattr(trainer.checkpoint_callback, "best_model_path", "")):
        raise FileError("the trainer saved no best checkpoint; was the monitored value ever logged?")
    with fsspec.open(path, "rb") as file:  # the trainer's own, which may hold any hyperparameters
        best = torch.load(file, map_location="cpu", weights_only=False)["state_dict"]
    final = copy.deepcopy(module.state_dict())
    try:
        module.load_state_dict(best)
        yield
    finally:
        module.load_state_dict(final)


def _figures(outcome: Outcome) -> dict[str, float]:
    figures: dict[str, float] = {}
    for entry in outcome.report.ranked()[:_LOGGED_INPUTS]:
        figures |= {f"impact_upper/{entry.name}": entry.upper, f"impact_lower/{entry.name}": entry.lower}
    if (small := outcome.reduction) is not None:
        dropped = len(outcome.report.domain) - len(small.kept)
        figures |= {"error": small.error, "inputs_kept": len(small.kept), "inputs_dropped": dropped}
        if (seen := small.observed) is not None:
            figures |= {"observed_rmse": seen.rmse, "observed_largest": seen.largest}
    return {f"torchabstract/{name}": float(value) for name, value in figures.items()}


def _report(failure: Exception, outcome: Outcome | None) -> None:
    stale = "" if outcome and outcome.files else " No file was written for this run."
    message = (
        f"ReduceCallback failed with {type(failure).__name__}: {failure}. Training is unaffected.{stale}"
    )
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # warnings are set to raise
        logging.getLogger(__name__).error(message)
