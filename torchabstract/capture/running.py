"""The user's model as it really runs, for holding a witness against it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from .agreement import any_outputs_of, outputs_of
from .borrowing import borrowed
from .calling import Signature


class _LastSquash(TorchDispatchMode):
    """Keeps what went into the last sigmoid, tanh or softmax."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = torch.empty(0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__.strip("_") in ("sigmoid", "tanh", "softmax", "log_softmax"):
            self.logits = args[0].clone()
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True, eq=False)
class Runner:
    model: nn.Module
    signature: Signature
    logits: bool  # whether a final squashing function is to be left off

    def __call__(self, rows: Tensor) -> Tensor:
        """The outputs in float64 on the CPU, one row at a time.

        The logits are those of the last squashing call: too few, if the model has several final ones.
        """
        with borrowed(self.model):
            return outputs_of(self._one, rows.to(self.signature.device, self.signature.dtype).split(1))

    def together(self, rows: Tensor) -> Tensor:
        """The same for many rows, as one batch if the model takes that."""
        with borrowed(self.model):
            return any_outputs_of(self._one, rows.to(self.signature.device, self.signature.dtype))

    def _one(self, row: Tensor) -> Tensor:
        if not self.logits:
            return self.signature.call(self.model, row)
        with _LastSquash() as seen:
            self.signature.call(self.model, row)
        return seen.logits.reshape(len(row), -1)
