"""`after_training` as a Lightning callback."""

import inspect
from typing import TYPE_CHECKING, Any

from torch import nn

from ..analysis.study import Study
from ..arguments import amount
from ..domain import Domain
from ..errors import ArgumentError
from ..optional import require
from ..reduction.api import units_to_drop
from .hook import Outcome, after_training, made

if TYPE_CHECKING:
    from lightning.pytorch import Callback, LightningModule, Trainer
else:
    Callback = require("lightning.pytorch", extra="lightning").Callback


class ReduceCallback(Callback):
    """Calls `after_training` when fitting ends, on the first process only, and keeps the result in `outcome`.

    `submodule` names the part of the LightningModule to analyse, if its own forward is not the model. The
    other options are those of `after_training`. A mistake in them shows when fitting starts, not hours later.

    >>> Trainer(callbacks=[ReduceCallback(domain, max_error=0.5, directory="run")])
    """

    def __init__(
        self, domain: Domain, max_error: float | None = None, *, submodule: str = "", **options: Any
    ) -> None:
        try:
            self.options = inspect.signature(after_training).bind(None, domain, max_error, **options)
        except TypeError as error:
            raise ArgumentError(f"ReduceCallback {error}; it takes the options of after_training") from error
        self.options.apply_defaults()
        self.submodule = submodule
        self.outcome: Outcome | None = None

    def _model(self, module: nn.Module) -> nn.Module:
        try:
            return module.get_submodule(self.submodule)
        except AttributeError as error:
            raise ArgumentError(f"submodule is {self.submodule!r}, but {error}") from error

    def on_fit_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        given, model = self.options.arguments, self._model(pl_module)
        budget = None if given["max_error"] is None else amount("max_error", given["max_error"])
        # Lazy layers get their weights from the first batch.
        if not any(map(nn.parameter.is_lazy, model.parameters())):
            shared = ("domain", "output", "timeout", "method", "logits", "device")
            Study(model, **{key: given[key] for key in shared})
        units_to_drop(given["domain"], given["keep"], given["drop"], budget)
        if given["directory"] is not None and trainer.is_global_zero:
            made(given["directory"])

    def on_fit_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        if trainer.is_global_zero:
            self.outcome = after_training(
                self._model(pl_module), *self.options.args[1:], **self.options.kwargs
            )
